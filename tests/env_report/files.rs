//! `--for FILE` and `--python PATH`.

use std::process::Command;

use crate::support::succeed;
use crate::tree::{Lib, Tree};

/// C for a fatbin section with one container for each capability, each holding one cubin.
fn gpu_code(capabilities: &[u32]) -> String {
    let container =
        |sm| format!("0xba55ed50, 0x100001, 64, 0, 2, 64, 0, 0, 0, 0, 0, {sm}, 0,0,0,0,0,0,0,0,");
    let words: String = capabilities.iter().map(container).collect();
    format!(
        r#"__attribute__((section(".nv_fatbin"), aligned(8))) const unsigned code[] = {{{words}}};"#
    )
}

#[test]
fn a_library_is_judged_by_its_gpu_code() {
    let tree = Tree::with_driver();
    tree.library("app/libold.so", Lib::code(&gpu_code(&[70, 80])));
    let report = tree.report(&["--for", "app/libold.so"]);
    assert!(report.verdicts()[0].starts_with("inferred arch-mismatch: libold.so has no code"));
    assert_eq!(report.text("/findings/0/evidence/0"), "it holds code for sm_70, sm_80");
    tree.library("app/libnew.so", Lib::code(&gpu_code(&[80, 90])));
    assert_eq!(tree.report(&["--for", "app/libnew.so"]).verdicts(), [""; 0]);
}

#[test]
fn ptx_that_is_newer_than_the_driver() {
    let tree = Tree::with_driver();
    tree.write("new.ptx", ".version 9.2\n.target sm_80\n");
    assert!(
        tree.report(&["--for", "new.ptx"]).verdicts()[0].starts_with("inferred driver-too-old")
    );
    tree.write("old.ptx", ".version 8.0\n.target sm_80\n");
    assert_eq!(tree.report(&["--for", "old.ptx"]).verdicts(), [""; 0]);
}

#[test]
fn a_function_that_cudnn_dropped() {
    let mut tree = Tree::with_driver();
    tree.library("lib/libcudnn.so.8.9.7", Lib::code("void cudnnCreate(void) {}"));
    tree.library("lib/libcudnn_ops_infer.so.8.9.7", Lib::default());
    tree.search_first("lib");
    let code = "void cudnnCreate(), cudnnGetConvolutionForwardAlgorithm(), other();
        __attribute__((weak)) void cudnnOptional();
        void use(void) { cudnnCreate(); cudnnGetConvolutionForwardAlgorithm(); cudnnOptional(); other(); }";
    tree.library("app/libnet.so", Lib { code, needs: &["libcudnn.so.8"], ..Lib::default() });
    let expected = "inferred library-mismatch: libnet.so needs cudnnGetConvolutionForwardAlgorithm, which \
                    cuDNN 8.9.7 lacks";
    assert_eq!(tree.report(&["--for", "app/libnet.so"]).verdicts(), [expected]);
}

#[test]
fn an_extension_gets_the_libraries_of_pytorch() {
    let tree = Tree::workstation();
    tree.library("app/ext.so", Lib { needs: &["libc10.so", "libcudnn.so.9"], ..Lib::default() });
    assert_eq!(
        tree.report(&["--for", "app/ext.so"]).pick("ext.so", "libcudnn"),
        "9.19.0 pip opened-by-path"
    );
    tree.library("app/own.so", Lib { needs: &["libcudnn.so.9"], ..Lib::default() });
    assert_eq!(
        tree.report(&["--for", "app/own.so"]).pick("own.so", "libcudnn"),
        "9.14.0 system ld-cache"
    );
}

#[test]
fn bad_input_is_refused_with_the_cause() {
    let tree = Tree::bare();
    tree.write("empty", "");
    succeed(Command::new("mkfifo").arg(tree.at("pipe")));
    for (arguments, expected) in [
        (["--for", "absent"], "cannot read absent"),
        (["--for", "venv"], "not a regular file"),
        (["--for", "pipe"], "not a regular file"),
        (["--for", "empty"], "neither a 64-bit ELF file nor GPU code"),
        (["--python", "./absent"], "was not found"),
        (["--python", "./empty"], "could not be started"),
        (["--python", "true"], "did not answer as Python does"),
        (["--timeout", "0"], "--timeout"),
    ] {
        let output = tree.run(&arguments);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(2) && said.contains(expected),
            "{arguments:?}: {said}"
        );
    }
}

#[test]
fn python_is_chosen_or_done_without() {
    let mut tree = Tree::bare();
    tree.package("torch-2.11.0", &[]);
    tree.set("PATH", "/nowhere");
    assert!(
        tree.report(&[]).text("/unseen/0").starts_with("Python packages: python3 was not found")
    );
    assert_eq!(
        tree.report(&["--python", "venv"]).text("/environment/python/packages/0/name"),
        "torch"
    );
}
