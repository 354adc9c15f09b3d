//! The verdicts on what is installed.

use crate::tree::{Lib, Tree};
use crate::workstation::{SYSTEM, TOOLKIT};

#[test]
fn the_workstation_is_healthy() {
    let report = Tree::workstation().report(&[]);
    assert_eq!(report.verdicts(), [""; 0]);
    assert_eq!(report.text("/summary"), "no problem found; PyTorch loads cuDNN 9.19.0");
    assert_eq!(report.pick("PyTorch", "libcudnn"), "9.19.0 pip opened-by-path");
    assert_eq!(report.pick("JAX", "libcudnn_heuristic"), "9.19.0 pip runpath");
    assert_eq!(report.pick("CuPy", "libnvrtc"), "13.0.88 pip opened-by-path");
    assert_eq!(report.pick("PyTorch", "libcuda"), "580.178.04 system ld-library-path");
    let copies = report.0["environment"]["libraries"].as_array().unwrap();
    let versions = |name: &str| -> Vec<_> {
        copies
            .iter()
            .filter(|copy| copy["name"] == name)
            .map(|copy| copy["version"].as_str())
            .collect()
    };
    assert_eq!(versions("libcudnn_ops"), [Some("9.14.0"), Some("9.19.0")]);
    assert_eq!(versions("libcuda"), [Some("580.95.05"), None, Some("580.178.04")]);
}

#[test]
fn the_systems_cudnn_shadows_the_wheels() {
    let mut tree = Tree::workstation();
    tree.search_first(SYSTEM);
    let report = tree.report(&[]);
    let expected = "inferred library-mismatch: PyTorch loads cuDNN 9.14.0 through LD_LIBRARY_PATH, but it \
                    was built for cuDNN 9.19.0";
    assert_eq!(report.verdicts(), [expected]);
    assert!(report.text("/findings/0/next").starts_with(&format!("take {} out", tree.at(SYSTEM))));
    tree.search_first("SITE/nvidia/cudnn/lib");
    assert_eq!(tree.report(&[]).verdicts(), [""; 0], "the advice must work");
}

#[test]
fn a_newer_cudnn_and_the_same_toolkit_on_the_path_are_fine() {
    let mut tree = Tree::workstation();
    tree.cudnn("opt/new", 22, 13);
    tree.search_first("opt/new");
    tree.search_first(TOOLKIT);
    let report = tree.report(&[]);
    assert_eq!(report.verdicts(), [""; 0]);
    assert!(report.text("/notes/0").starts_with("PyTorch loads cuDNN 9.22.0"));
}

#[test]
fn one_stray_part_mixes_two_releases() {
    let mut tree = Tree::workstation();
    tree.link("stray/libcudnn_ops.so.9", tree.at(&format!("{SYSTEM}/libcudnn_ops.so.9")));
    tree.search_first("stray");
    let expected =
        "inferred library-mismatch: PyTorch loads parts of both cuDNN 9.19.0 and cuDNN 9.14.0";
    assert_eq!(tree.report(&[]).verdicts(), [expected]);
}

#[test]
fn another_cublas_on_the_path_splits_the_one_that_jax_opens() {
    let mut tree = Tree::workstation();
    tree.cublas("opt/cuda", "13.4.0.1");
    tree.search_first("opt/cuda");
    let expected =
        "suspected library-mismatch: JAX loads parts of both cuBLAS 13.1.0 and cuBLAS 13.4.0";
    assert_eq!(tree.report(&[]).verdicts(), [expected]);
}

#[test]
fn a_cudnn_wheel_for_cuda_12_overwrites_the_one_for_13() {
    let tree = Tree::workstation();
    tree.package("nvidia_cudnn_cu12-9.19.0.56", &tree.cudnn("SITE/nvidia/cudnn/lib", 19, 12));
    tree.package("nvidia_cuda_runtime_cu12-12.9.79", &[]);
    assert_eq!(
        tree.report(&[]).verdicts(),
        [
            "observed library-mismatch: several builds of cuDNN are installed together: \
             nvidia-cudnn-cu12 9.19.0.56 and nvidia-cudnn-cu13 9.19.0.56",
            "inferred library-mismatch: PyTorch is built for CUDA 13, but loads a cuDNN 9.19.0 that is built for CUDA 12",
            "suspected library-mismatch: wheels for CUDA 12 and 13 are installed together",
        ]
    );
}

#[test]
fn two_builds_of_mxnet() {
    let tree = Tree::with_driver();
    tree.package("mxnet-1.0.0", &[]);
    assert_eq!(tree.report(&[]).verdicts(), [""; 0]);
    tree.package("mxnet_cu80-1.0.0", &[]);
    assert!(tree.report(&[]).verdicts()[0].ends_with("mxnet 1.0.0 and mxnet-cu80 1.0.0"));
}

#[test]
fn an_old_nccl_lacks_what_pytorch_calls() {
    let tree = Tree::workstation();
    tree.remove("SITE/nvidia/nccl");
    let report = tree.report(&[]);
    let expected =
        "inferred library-mismatch: libtorch_cuda.so needs ncclCommShrink, which NCCL 2.28.3 lacks";
    assert_eq!(report.verdicts(), [expected]);
    assert_eq!(report.pick("PyTorch", "libnccl"), "2.28.3 system ld-cache");
    tree.remove(&format!("{SYSTEM}/libnccl.so.2"));
    assert!(
        tree.report(&[]).verdicts()[0]
            .ends_with("needs libnccl.so.2, which the loader does not find")
    );
}

#[test]
fn a_gpu_that_is_too_new_or_too_old() {
    let mut tree = Tree::workstation();
    tree.set("FAKE_SM", "120");
    let expected = "inferred arch-mismatch: PyTorch 2.11.0+cu130 has no code for this machine's GPU \
                    (compute capability 12.0)";
    assert_eq!(tree.report(&[]).verdicts(), [expected]);
    tree.set("FAKE_SM", "70");
    assert!(
        tree.report(&[]).verdicts()[1].contains("cuDNN 9.19.0 does not support this machine's GPU")
    );
}

#[test]
fn conda_tensorflow_and_onnx_runtime_are_read() {
    let tree = Tree::with_driver();
    tree.write("venv/conda-meta/cudnn-9.1.0-h1_0.json", "{}");
    tree.cudnn("venv/lib", 1, 12);
    let info = "build_info = collections.OrderedDict([('cuda_compute_capabilities', ['sm_60', 'compute_80']), \
                ('cuda_version', '12.5.1'), ('cudnn_version', '9'), ('is_cuda_build', True)])";
    tree.write("SITE/tensorflow/python/platform/build_info.py", info);
    let core = Lib { runpath: "$ORIGIN/../../..", ..Lib::default() };
    tree.library("SITE/tensorflow/libtensorflow_framework.so.2", core);
    let provider = Lib { needs: &["libcudart.so.11.0"], ..Lib::default() };
    tree.library("SITE/onnxruntime/capi/libonnxruntime_providers_cuda.so", provider);
    let report = tree.report(&[]);
    assert_eq!(report.pick("TensorFlow", "libcudnn"), "9.1.0 conda runpath");
    assert_eq!(report.text("/environment/python/conda_packages/0/version"), "9.1.0 h1_0");
    let expected = "inferred library-mismatch: ONNX Runtime needs libcudart.so.11.0, which the loader does not find";
    assert_eq!(report.verdicts(), [expected]);
}

#[test]
fn a_broken_framework_is_never_imported() {
    let tree = Tree::workstation();
    tree.write("SITE/torch/__init__.py", "import os; os.abort()");
    tree.write("SITE/torch/lib/libtorch_cuda.so", "\x7fELF cut short");
    tree.link("SITE/nvidia/cu13/lib/libcudart.so.99", "libcudart.so.99");
    assert_eq!(tree.report(&[]).pick("PyTorch", "libcudart"), "13.0.96 pip rpath");
}
