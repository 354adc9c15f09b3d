//! NVIDIA's real wheels, read and loaded with no GPU. docs/env-report.md says how to get them.

use std::path::{Path, PathBuf};

use crate::tree::{Lib, Tree};

fn wheels(set: &str) -> PathBuf {
    let folder = std::env::var_os("GPUDIAG_TEST_WHEELS").expect("GPUDIAG_TEST_WHEELS is not set");
    Path::new(&folder).join(set).canonicalize().expect("a set of wheels is missing")
}

/// The workstation, with the real cuDNN 9.19 in place of the made-up one.
fn workstation() -> Tree {
    let tree = Tree::workstation();
    for name in ["nvidia/cudnn", "nvidia_cudnn_cu13-9.19.0.56.dist-info"] {
        tree.remove(&format!("SITE/{name}"));
        tree.link(&format!("SITE/{name}"), wheels("new").join(name));
    }
    tree
}

fn search_first(tree: &mut Tree, folder: PathBuf) {
    tree.link("other", folder);
    tree.search_first("other");
}

/// Makes cuDNN open its parts, and prints its version.
const USE_CUDNN: &str = "import torch
for part in ['Graph', 'Ops', 'Cnn', 'Adv']:
    getattr(torch.module, f'cudnn{part}VersionCheck')()
print(torch.module.cudnnGetVersion())";

/// The version that cuDNN itself reports must be the predicted one, from the predicted file.
fn reports(tree: &Tree, number: &str) {
    let said = tree.python(&format!("{USE_CUDNN}\nprint(open('/proc/self/maps').read())"));
    assert_eq!(said.lines().next(), Some(number));
    let report = tree.report(&[]);
    for pick in report.picks("PyTorch").iter().map(|pick| &pick["library"]) {
        let name = pick["name"].as_str().unwrap();
        if said.contains(&format!("/{name}.so")) {
            assert!(said.contains(pick["path"].as_str().unwrap()), "{pick}");
        }
    }
}

#[test]
#[ignore = "needs NVIDIA's wheels in $GPUDIAG_TEST_WHEELS"]
fn the_real_cudnn_is_healthy_until_it_is_shadowed() {
    let mut tree = workstation();
    reports(&tree, "91900");
    assert_eq!(tree.report(&[]).text("/summary"), "no problem found; PyTorch loads cuDNN 9.19.0");
    search_first(&mut tree, wheels("old").join("nvidia/cudnn/lib"));
    reports(&tree, "91400");
    let [verdict] = &tree.report(&[]).verdicts()[..] else { panic!("not one finding") };
    assert!(verdict.contains("PyTorch loads cuDNN 9.14.0 through LD_LIBRARY_PATH"));
}

#[test]
#[ignore = "needs NVIDIA's wheels in $GPUDIAG_TEST_WHEELS"]
fn a_copied_part_is_known_by_its_contents() {
    let mut tree = workstation();
    tree.copy(wheels("old").join("nvidia/cudnn/lib/libcudnn_ops.so.9"), "stray/libcudnn_ops.so.9");
    tree.search_first("stray");
    let expected =
        "inferred library-mismatch: PyTorch loads parts of both cuDNN 9.19.0 and cuDNN 9.14.0";
    assert_eq!(tree.report(&[]).verdicts(), [expected]);
}

#[test]
#[ignore = "needs NVIDIA's wheels in $GPUDIAG_TEST_WHEELS"]
fn the_real_cudnn_is_for_cuda_13_and_later_gpus() {
    let mut tree = workstation();
    tree.write("SITE/torch/version.py", "__version__ = '2.8.0'\ncuda = '12.8'\n");
    assert!(tree.report(&[]).verdicts()[0].ends_with("a cuDNN 9.19.0 that is built for CUDA 13"));
    let ops = ["--for", &tree.at("SITE/nvidia/cudnn/lib/libcudnn_ops.so.9")];
    assert_eq!(tree.report(&ops).verdicts(), [""; 0]);
    tree.set("FAKE_SM", "70");
    let verdicts = tree.report(&ops).verdicts();
    assert!(
        verdicts[0].contains("libcudnn_ops.so.9 has no code") && verdicts[1].contains("needs 7.5")
    );
}

#[test]
#[ignore = "needs NVIDIA's wheels in $GPUDIAG_TEST_WHEELS"]
fn the_real_cudnn_lacks_a_dropped_function() {
    let mut tree = Tree::with_driver();
    search_first(&mut tree, wheels("new").join("nvidia/cudnn/lib"));
    let code = "void cudnnCreate(), cudnnGetConvolutionForwardAlgorithm();
        void use(void) { cudnnCreate(); cudnnGetConvolutionForwardAlgorithm(); }";
    tree.library("app/libnet.so", Lib { code, needs: &["libcudnn.so.9"], ..Lib::default() });
    let [verdict] = &tree.report(&["--for", "app/libnet.so"]).verdicts()[..] else {
        panic!("not one")
    };
    assert!(
        verdict.ends_with("needs cudnnGetConvolutionForwardAlgorithm, which cuDNN 9.19.0 lacks")
    );
}

#[test]
#[ignore = "needs NVIDIA's wheels in $GPUDIAG_TEST_WHEELS"]
fn real_runtimes_for_two_cudas() {
    let mut tree = Tree::with_driver();
    tree.set("PYTHONPATH", wheels("old").to_str().unwrap());
    let report = tree.report(&[]);
    assert_eq!(
        report.verdicts(),
        ["suspected library-mismatch: wheels for CUDA 12 and 13 are installed together"]
    );
    let copies = report.0["environment"]["libraries"].as_array().unwrap();
    let runtimes = copies.iter().filter(|copy| copy["family"] == "cudart");
    assert_eq!(runtimes.map(|copy| &copy["version"]).collect::<Vec<_>>(), ["13.0.96", "12.9.79"]);
}
