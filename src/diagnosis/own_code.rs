//! Picks, from a stack, the frame that the user can do something about.

use std::sync::LazyLock;

use regex::Regex;

use crate::report::Frame;

/// Packages that only pass work on to the GPU, by prefix of their import name.
const FRAMEWORKS: &[&str] = &[
    "torch",
    "triton",
    "cupy",
    "cupyx",
    "cupy_backends",
    "jax",
    "jaxlib",
    "jax_plugins",
    "tensorflow",
    "keras",
    "mxnet",
    "cntk",
    "numba",
    "numba_cuda",
    "numpy",
    "cuda",
    "pycuda",
    "warp",
    "nvidia",
    "onnxruntime",
];
/// Folders of toolkits, system headers and code that a compiler wrote.
const FOREIGN_FOLDERS: &[&str] = &[
    "/usr/include/",
    "/usr/lib/",
    "/usr/local/cuda",
    "/targets/x86_64-linux/",
    "/targets/sbsa-linux/",
    "/targets/aarch64-linux/",
    "/include/c++/",
    "/include/crt/",
    "/rustc/",
    "/.cargo/registry/",
    "/torchinductor_",
    "/torch_compile_cache/",
    "/torch_extensions/",
    "/.triton/",
    "/pyg/message_passing/",
    "/.cupy/",
    "/libstdc++-v3/",
    "/aten/src/",
    "/c10/core/",
    "/c10/cuda/",
    "/c10/util/",
];
/// The folders of glibc's sources that show in stacks. Programs use these names too.
const GLIBC_FOLDERS: &[&str] = &["sysdeps", "csu", "nptl", "stdlib", "signal"];
/// Whole file names, so that `python_bridge` and `libcudamodel.so` stay their authors' own.
static FOREIGN_BINARY: LazyLock<Regex> = LazyLock::new(|| {
    let names = r"(?x-u) ^ (?: python[0-9.]*[dmt]* $ | ld-linux | linux-vdso | _ctypes\. | __triton_launcher | libgpudiag
      | lib (?: c | pthread | stdc\+\+ | gcc_s | gomp | ffi | python[0-9.]*[dmt]*
          | cuda(?:rt|debugger)? | cublas(?:Lt|Mp)? | cufft(?:w|Mp)? | curand | cusolver(?:Mg|Mp)?
          | cudnn(?:_(?:ops|cnn|adv|graph|engines|heuristic)\w*)? | cusparse(?:Lt)? | cupti | nccl
          | nv(?:idia|rtc|vm|JitLink|fatbin|ToolsExt|tx3interop|blas|cuvid|comp|onnxparser)
          | nv(?:infer|jpeg|shmem|perf|fuser)\w*
          | torch(?:_(?:cpu|cuda\w*|python|nvshmem))? | c10(?:_cuda)?
        ) (?:-[\w.-]+)? \.so )";
    Regex::new(names).expect("the pattern is valid")
});
/// Modules that PyTorch Geometric and TensorFlow write into the temporary folder.
static GENERATED_MODULE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)(_propagate_|_edge_updater_|^__autograph_generated_file)[a-z0-9_]{8}\.py$")
        .expect("the pattern is valid")
});
/// Packages and functions that only wrap a model's code.
const WRAPPING_PACKAGES: &[&str] = &["accelerate", "wrapt", "decorator", "einops"];
const WRAPPING_FUNCTIONS: &[&str] = &["wrap", "decorat", "inner"];
/// Where the graphs of torch.compile are entered.
const COMPILER: &[&str] =
    &["torch/_functorch/", "torch/_inductor/", "torch/_dynamo/", "torch/fx/", "<eval_with_key>"];
/// The CUDA runtime and nvcc's stubs, which are linked into the user's own binary.
const RUNTIME_FUNCTIONS: &[&str] = &[
    "cuda",
    "__cuda",
    "libcudart_static",
    "__device_stub",
    "__wrapper__device_stub",
    "_start",
    "__libc_",
];

/// Tells the user's own code from installed packages, the standard library and generated code.
#[derive(Debug, Clone, Default)]
pub struct OwnCode {
    packages: Vec<String>,
}

/// How much a frame has to do with the user. The best one is reported.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Chosen,
    Own,
    /// Code given with `python -c` or on standard input, which looks like generated code.
    Typed,
    /// A function that torch.compile has replaced. Its line says nothing of the work.
    Compiled,
    Package,
    /// The user's binary, without line numbers.
    OwnBinary,
}

impl OwnCode {
    /// Counts these installed packages as the user's own, ahead of any other code.
    pub fn with_packages(packages: &[String]) -> Self {
        Self { packages: packages.iter().map(|name| name.replace('-', "_")).collect() }
    }

    /// The innermost frame of the user's own code, in a stack that lists the innermost first.
    pub fn location(&self, stack: &[Frame]) -> Option<Frame> {
        self.best(stack).map(|(_, at)| with_package(&stack[at]))
    }

    /// The innermost Python frame of a library that the user's line called, such as the model's
    /// `forward` below `trainer.train()`. Frameworks and wrappers say nothing of the model.
    pub fn library_location(&self, stack: &[Frame]) -> Option<Frame> {
        let (_, own) = self.best(stack)?;
        let is_python = |at: &usize| stack[*at].library.is_none();
        let is_library = |at: &usize| self.standing(stack, *at) == Some(Standing::Package);
        let frames = (0..own).filter(is_python).filter(is_library);
        frames.map(|at| with_package(&stack[at])).find(|frame| !is_wrapper(frame))
    }

    fn best(&self, stack: &[Frame]) -> Option<(Standing, usize)> {
        (0..stack.len()).filter_map(|at| Some((self.standing(stack, at)?, at))).min()
    }

    fn standing(&self, stack: &[Frame], at: usize) -> Option<Standing> {
        let frame = &stack[at];
        if let Some(library) = &frame.library {
            // nvcc gives a kernel's host-side twin the kernel's own name and line.
            let is_twin = at > 0 && is_stub(&stack[at - 1]);
            if is_twin || is_stub(frame) || is_runtime(frame) || is_foreign_library(library) {
                return None;
            }
            if frame.file.is_none() || package_of(library).is_some() {
                return package_of(library).is_none().then_some(Standing::OwnBinary);
            }
        }
        let file = frame.file.as_deref()?.replace('\\', "/");
        if is_compiled(stack, at) && package_of(&file).is_none() {
            return Some(Standing::Compiled);
        }
        if let Some(package) = package_of(&file) {
            return match () {
                () if self.packages.iter().any(|own| own == package) => Some(Standing::Chosen),
                () if FRAMEWORKS.contains(&package) => None,
                () => Some(Standing::Package),
            };
        }
        if file.starts_with('<') && !file.starts_with("<ipython-input") {
            let outermost = stack[at..].iter().all(|f| f.library.is_some() || f.file == frame.file);
            return (outermost && !file.starts_with("<frozen")).then_some(Standing::Typed);
        }
        (!is_foreign_file(&file)).then_some(Standing::Own)
    }
}

/// The function that torch.compile had replaced with the code that issued the work, if it lies
/// between that work and the line that is reported.
pub fn compiled_from<'a>(stack: &'a [Frame], line: &Frame) -> Option<&'a Frame> {
    let end =
        stack.iter().position(|frame| (&frame.file, frame.line) == (&line.file, line.line))?;
    (0..=end).rfind(|&at| is_compiled(stack, at)).map(|at| &stack[at])
}

/// Whether the frame calls a graph in place of its own lines, or the part of itself that does so
/// after a graph break.
fn is_compiled(stack: &[Frame], at: usize) -> bool {
    let is_in = |frame: &Frame, parts: &[&str]| {
        frame.file.as_deref().is_some_and(|file| parts.iter().any(|part| file.contains(part)))
    };
    let is_resumed = |frame: &&Frame| {
        frame.function.as_deref().is_some_and(|name| name.contains("torch_dynamo_resume_in_"))
    };
    let caller = at - stack[..at].iter().rev().take_while(is_resumed).count();
    let [.., graph, wrapper] = &stack[..caller] else { return false };
    is_in(wrapper, &["torch/_dynamo/eval_frame.py"])
        && is_in(graph, COMPILER)
        && !is_in(&stack[at], &["/torch/"])
}

/// The import name of the installed package that holds this file.
pub fn package_of(path: &str) -> Option<&str> {
    let start = ["site-packages", "dist-packages"]
        .iter()
        .filter_map(|folder| Some(path.rfind(folder)? + folder.len() + 1))
        .max()?;
    path.get(start..)?.split(['/', '\\', '.']).next()
}

fn with_package(frame: &Frame) -> Frame {
    let package = frame.file.as_deref().and_then(package_of).map(String::from);
    Frame { package, ..frame.clone() }
}

fn is_wrapper(frame: &Frame) -> bool {
    let function = frame.function.as_deref().and_then(|name| name.rsplit('.').next());
    let function = function.unwrap_or_default().trim_start_matches('_');
    WRAPPING_FUNCTIONS.iter().any(|start| function.starts_with(start))
        || frame.package.as_deref().is_some_and(|package| WRAPPING_PACKAGES.contains(&package))
}

fn is_stub(frame: &Frame) -> bool {
    frame.function.as_deref().is_some_and(|name| name.contains("__device_stub_"))
}

fn is_runtime(frame: &Frame) -> bool {
    let named_so = |name: &str| {
        let name = name.trim_start_matches("cudaError ");
        // `cudaMalloc` is the runtime's; `cuda_forward` is somebody's own.
        !name.starts_with("cuda_") && RUNTIME_FUNCTIONS.iter().any(|start| name.starts_with(start))
    };
    match &frame.file {
        Some(file) => file.contains("cuda_runtime") || file.contains(".cudafe1."),
        None => frame.function.as_deref().is_some_and(named_so),
    }
}

fn is_foreign_library(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    FOREIGN_BINARY.is_match(name) || FOREIGN_FOLDERS.iter().any(|folder| path.contains(folder))
}

fn is_foreign_file(file: &str) -> bool {
    let (folder, name) = file.rsplit_once('/').unwrap_or(("", file));
    let standard_library = ["/lib/python3", "/lib64/python3", "/lib/python2"];
    let windows_library = file.get(1..3) == Some(":/") && file.contains("/Lib/");
    let console_script = folder.ends_with("/bin") && !name.contains('.');
    // Cython names its sources relative to the package that was built.
    let cython =
        name.ends_with(".pyx") && FRAMEWORKS.contains(&file.split('/').next().unwrap_or(""));
    console_script
        || cython
        || GENERATED_MODULE.is_match(name)
        || standard_library.iter().any(|part| file.contains(part))
        || windows_library
        || is_glibc_source(file)
        || FOREIGN_FOLDERS.iter().any(|folder| file.contains(folder))
}

/// Distributions record them as `./nptl/pthread_create.c`, `../sysdeps/…` or `…/glibc-2.34/csu/…`.
fn is_glibc_source(file: &str) -> bool {
    let mut folders = file.split('/').skip_while(|part| matches!(*part, "." | ".."));
    let is_relative = file.starts_with('.')
        && folders.next().is_some_and(|folder| GLIBC_FOLDERS.contains(&folder));
    (is_relative || file.contains("/glibc-")) && (file.ends_with(".c") || file.ends_with(".S"))
        || file.contains("/../sysdeps/")
}

#[cfg(test)]
mod tests;
