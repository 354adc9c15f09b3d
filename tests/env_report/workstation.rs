//! The layout of a real H100 machine: NVIDIA's CUDA 13.0 image with cuDNN 9.14, stubs and a `compat`
//! driver, and a virtual environment with PyTorch 2.11, JAX, CuPy and the wheels of cuDNN 9.19.

use crate::nvml;
use crate::support::cc;
use crate::tree::{Lib, Tree, source};

pub const DRIVER: &str = "usr/local/nvidia/lib64";
pub const SYSTEM: &str = "usr/lib/x86_64-linux-gnu";
pub const TOOLKIT: &str = "usr/local/cuda-13.0/targets/x86_64-linux/lib";
pub const COMPAT: &str = "usr/local/cuda-13.0/compat";
pub const WHEELS: &str = "$ORIGIN/../../nvidia/cudnn/lib:$ORIGIN/../../nvidia/nccl/lib:$ORIGIN/../../nvidia/cu13/lib:$ORIGIN";

/// What PyTorch 2.11 does on import, as far as these libraries go.
const IMPORT: &str = r#"
import ctypes, glob, os
here = os.path.dirname(__file__)
def _preload_cuda_deps():
    for name in ["cublasLt", "cublas", "cudnn", "nvrtc"]:
        for path in glob.glob(f"{here}/../nvidia/*/lib/lib{name}.so.*"):
            ctypes.CDLL(path)
ctypes.CDLL(f"{here}/lib/libtorch_global_deps.so")
_preload_cuda_deps()
module = ctypes.CDLL(f"{here}/_C.abi3.so")
"#;

/// As in cuDNN, a file asks for the exact release of a part before its major version.
fn opener(function: &str, parts: &[&str], minor: u32) -> String {
    let open = |part| format!(r#"open_part("libcudnn_{part}.so");"#);
    format!(
        r#"static void open_part(const char *part) {{
            char name[99];
            sprintf(name, "%s.%d.%d.%d", part, 9, {minor}, 0);
            if (dlopen(name, RTLD_NOW)) return;
            sprintf(name, "%s.9", part);
            if (!dlopen(name, RTLD_NOW)) puts(dlerror());
        }}
        {function} void open_parts(void) {{ {} }}"#,
        parts.iter().map(open).collect::<String>()
    )
}

impl Tree {
    pub fn workstation() -> Self {
        let mut tree = Self::with_driver();
        tree.system_libraries();
        tree.wheels();
        tree.torch(Lib { rpath: WHEELS, ..Lib::default() });
        tree.other_frameworks();
        tree.set("CUDA_HOME", &tree.at("usr/local/cuda"));
        tree.set("LIBRARY_PATH", &tree.at("usr/local/cuda/lib64/stubs"));
        tree
    }

    pub fn with_driver() -> Self {
        let mut tree = Self::bare();
        tree.libcuda(DRIVER, "580.178.04");
        nvml::build(tree.at(DRIVER).as_ref());
        let banner =
            "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.178.04  Release Build";
        tree.write("proc/driver/nvidia/version", banner);
        tree.write("sys/bus/pci/devices/0000:00:06.0/vendor", "0x10de\n");
        tree.write("sys/bus/pci/devices/0000:00:06.0/class", "0x030200\n");
        tree.write("dev/kmsg", "4,9,1482015,-;NVRM: FBHUB Interrupt detected. Clearing it.\n");
        tree.search_first("usr/local/nvidia/lib");
        tree.search_first(DRIVER);
        tree
    }

    pub fn libcuda(&self, folder: &str, version: &str) {
        let flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"];
        let name = format!("libcuda.so.{version}");
        self.copy(cc("libcuda.so.1", &[source("libcuda.c")], &flags), &format!("{folder}/{name}"));
        self.link(&format!("{folder}/libcuda.so.1"), name);
    }

    /// Installs cuDNN 9.`minor`, and gives its files. A system's copy has full versions in its names.
    pub fn cudnn(&self, folder: &str, minor: u32, cuda: u32) -> Vec<String> {
        let suffix =
            if folder.starts_with("SITE") { "9".to_owned() } else { format!("9.{minor}.0") };
        let marker =
            |name| format!("const unsigned char cudnn_{name}_version[4] = {{0, {minor}, 9, 0}};");
        let engines = ["engines_precompiled", "engines_runtime_compiled", "heuristic"];
        let graph = marker("graph")
            + &format!("long cudnnGetCudartVersion(void) {{ return {cuda}010; }}")
            + &opener("__attribute__((constructor)) static", &engines, minor);
        let front = "void cudnnCreate(void) {}".to_owned()
            + &opener("", &["graph", "ops", "cnn", "adv"], minor);
        let mut files = vec![
            ("libcudnn".to_owned(), front),
            ("libcudnn_graph".to_owned(), graph),
            ("libcudnn_ops".to_owned(), marker("ops_infer")),
        ];
        files.extend(
            ["cnn", "adv"]
                .iter()
                .chain(&engines)
                .map(|part| (format!("libcudnn_{part}"), String::new())),
        );
        let install = |(index, (stem, code)): (usize, &(String, String))| {
            let needs: &[&str] = if index < 2 { &[] } else { &["libcudnn_graph.so.9"] };
            let path = format!("{folder}/{stem}.so.{suffix}");
            self.library(&path, Lib { code, needs, runpath: "$ORIGIN", ..Lib::default() });
            path.replace("SITE/", "")
        };
        files.iter().enumerate().map(install).collect()
    }

    pub fn cublas(&self, folder: &str, suffix: &str) {
        let front = Lib { needs: &["libcublasLt.so.13"], runpath: "$ORIGIN", ..Lib::default() };
        self.library(&format!("{folder}/libcublas.so.{suffix}"), front);
        self.library(&format!("{folder}/libcublasLt.so.{suffix}"), Lib::default());
    }

    fn system_libraries(&self) {
        self.cudnn(SYSTEM, 14, 13);
        self.library(&format!("{SYSTEM}/libnccl.so.2.28.3"), Lib::default());
        self.cublas(TOOLKIT, "13.1.0.3");
        for name in ["libcudart.so.13.0.96", "libnvrtc.so.13.0.88", "stubs/libcublas.so"] {
            self.library(&format!("{TOOLKIT}/{name}"), Lib::default());
        }
        self.library(
            &format!("{TOOLKIT}/stubs/libcuda.so"),
            Lib::code("int cuInit(int f) { return 34; }"),
        );
        self.libcuda(COMPAT, "580.95.05");
        self.link("usr/local/cuda", "cuda-13.0");
        self.link("usr/local/cuda-13.0/lib64", "targets/x86_64-linux/lib");
        self.link("usr/lib/libcuda.so.1", self.at(&format!("{DRIVER}/libcuda.so.1")));
        self.ldconfig(&["usr/local/cuda/lib64", DRIVER, SYSTEM]);
    }

    fn wheels(&self) {
        self.package("nvidia_cudnn_cu13-9.19.0.56", &self.cudnn("SITE/nvidia/cudnn/lib", 19, 13));
        self.cublas("SITE/nvidia/cu13/lib", "13");
        let cublas = ["", "Lt"].map(|name| format!("nvidia/cu13/lib/libcublas{name}.so.13"));
        self.package("nvidia_cublas-13.1.0.3", &cublas);
        let nccl =
            "int ncclGetVersion(int *out) { *out = 22809; return 0; } void ncclCommShrink(void) {}";
        for (package, file, code) in [
            ("nvidia_cuda_runtime-13.0.96", "nvidia/cu13/lib/libcudart.so.13", ""),
            ("nvidia_cuda_nvrtc-13.0.88", "nvidia/cu13/lib/libnvrtc.so.13", ""),
            ("nvidia_nccl_cu13-2.28.9", "nvidia/nccl/lib/libnccl.so.2", nccl),
        ] {
            self.library(&format!("SITE/{file}"), Lib::code(code));
            self.package(package, &[file.to_owned()]);
        }
    }

    /// `paths` says how its libraries find NVIDIA's.
    pub fn torch(&self, paths: Lib) {
        self.write("SITE/torch/__init__.py", IMPORT);
        let versions =
            "__version__ = '2.11.0+cu130'\ndebug = False\ncuda: Optional[str] = '13.0'\n";
        self.write("SITE/torch/version.py", versions);
        self.write(
            "SITE/torch/include/caffe2/core/macros.h",
            r#"  {"CUDNN_VERSION", "9.19.0"}, \"#,
        );
        let flags =
            [75, 80, 90].map(|sm| format!("-gencode;arch=compute_{sm},code=sm_{sm}")).join(";");
        self.write(
            "SITE/torch/include/ATen/cuda/CUDAConfig.h",
            format!("#define NVCC_FLAGS_EXTRA \"{flags}\""),
        );
        self.library(
            "SITE/torch/lib/libtorch_global_deps.so",
            Lib { needs: &["libcudart.so.13"], ..paths },
        );
        let needs = &["libcudart.so.13", "libnccl.so.2", "libcublas.so.13", "libcudnn.so.9"];
        let code = "void cudnnCreate(), ncclCommShrink(); void use(void) { cudnnCreate(); ncclCommShrink(); }";
        self.library("SITE/torch/lib/libtorch_cuda.so", Lib { needs, code, ..paths });
        let module = Lib { needs: &["libtorch_cuda.so"], rpath: "$ORIGIN/lib", ..Lib::default() };
        self.library("SITE/torch/_C.abi3.so", module);
        self.package("torch-2.11.0", &[]);
    }

    fn other_frameworks(&self) {
        self.write("SITE/jax_plugins/xla_cuda13/__init__.py", "def _load_nvidia_libraries(): ...");
        self.library("SITE/jax_plugins/xla_cuda13/xla_cuda_plugin.so", Lib::default());
        self.write("SITE/cupy/__init__.py", "");
        self.write(
            "SITE/cupy_cuda13x-14.2.0.dist-info/METADATA",
            "Requires-Dist: cuda-pathfinder>=1.3",
        );
        self.library("SITE/torchvision.libs/libcudart.faf08d9a.so.13", Lib::default());
        self.library("SITE/onnxruntime/capi/libonnxruntime_providers_shared.so", Lib::default());
        let others = "jax-0.11.2 jax_cuda13_pjrt-0.11.2 jax_cuda13_plugin-0.11.2 jaxlib-0.11.2 numba_cuda-0.30.4 \
            onnxruntime-1.30.0 nvidia_cufft-12.0.0.61 nvidia_cusparse-12.6.3.3 nvidia_ml_py-13.610.43 \
            nvidia_cusparselt_cu13-0.8.0 nvidia_nvshmem_cu13-3.4.5 cuda_bindings-13.3.1 torchvision-0.26.0";
        for package in others.split(' ') {
            self.package(package, &[]);
        }
    }
}
