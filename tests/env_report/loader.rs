//! What env-report predicts must be what the system's real loader then does.

use crate::tree::{Lib, Tree};
use crate::workstation::{SYSTEM, TOOLKIT, WHEELS};

/// Runs `script`, and compares the GPU libraries that it maps with PyTorch's predicted ones.
fn agrees(tree: &Tree, script: &str) {
    let maps = tree.python(&format!("{script}\nprint(open('/proc/self/maps').read())"));
    let names = ["/libcudnn", "/libcublas", "/libcudart", "/libnccl", "/libnvrtc.so"];
    let wanted = |path: &&str| names.iter().any(|name| path.contains(name));
    let mut mapped: Vec<&str> = maps.split_whitespace().filter(wanted).collect();
    mapped.sort_unstable();
    mapped.dedup();
    let report = tree.report(&[]);
    let paths = report.picks("PyTorch").iter().filter_map(|pick| pick["library"]["path"].as_str());
    let mut predicted: Vec<&str> = paths.filter(wanted).collect();
    predicted.sort_unstable();
    assert_eq!(predicted, mapped);
}

const USE_CUDNN: &str = "import torch; torch.module.open_parts()";

/// The system's folders are on LD_LIBRARY_PATH, and its NCCL is new enough.
fn with_rivals() -> Tree {
    let mut tree = Tree::workstation();
    tree.library(&format!("{SYSTEM}/libnccl.so.2.28.3"), Lib::code("void ncclCommShrink(void) {}"));
    tree.search_first(SYSTEM);
    tree.search_first(TOOLKIT);
    tree
}

#[test]
fn with_nothing_in_the_way() {
    agrees(&Tree::workstation(), USE_CUDNN);
}

#[test]
fn rpath_beats_the_library_path_and_runpath_does_not() {
    let tree = with_rivals();
    agrees(&tree, USE_CUDNN);
    assert_eq!(tree.report(&[]).pick("PyTorch", "libnccl"), "2.28.9 pip rpath");
    tree.torch(Lib { runpath: WHEELS, ..Lib::default() });
    agrees(&tree, USE_CUDNN);
    assert_eq!(tree.report(&[]).pick("PyTorch", "libnccl"), "2.28.3 system ld-library-path");
}

#[test]
fn rpath_is_inherited() {
    let tree = with_rivals();
    tree.torch(Lib::default());
    let rpath = "$ORIGIN/lib:${ORIGIN}/../nvidia/nccl/lib";
    tree.library(
        "SITE/torch/_C.abi3.so",
        Lib { needs: &["libtorch_cuda.so"], rpath, ..Lib::default() },
    );
    agrees(&tree, USE_CUDNN);
    assert_eq!(tree.report(&[]).pick("PyTorch", "libnccl"), "2.28.9 pip rpath");
}

#[test]
fn preloading_beats_everything() {
    let mut tree = with_rivals();
    tree.set("LD_PRELOAD", "libnccl.so.2");
    agrees(&tree, USE_CUDNN);
    assert_eq!(tree.report(&[]).pick("PyTorch", "libnccl"), "2.28.3 system ld-preload");
}

#[test]
fn cudnn_takes_parts_of_its_exact_release_from_anywhere() {
    let mut tree = Tree::workstation();
    tree.cudnn("opt/same", 19, 13);
    tree.search_first("opt/same");
    tree.search_first(SYSTEM);
    agrees(&tree, USE_CUDNN);
    assert_eq!(tree.report(&[]).verdicts(), [""; 0]);
}

#[test]
fn a_library_for_another_processor_is_passed_over() {
    let mut tree = Tree::workstation();
    let mut foreign = std::fs::read(tree.at(&format!("{SYSTEM}/libcudnn_graph.so.9"))).unwrap();
    foreign[18] = 183;
    tree.write("arm/libcudnn_graph.so.9", foreign);
    tree.search_first("arm");
    agrees(&tree, USE_CUDNN);
}
