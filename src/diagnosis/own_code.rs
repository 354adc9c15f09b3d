//! Picks, from a stack, the frame that the user can do something about.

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
    "/include/c++/",
    "/include/crt/",
    "/sysdeps/",
    "/csu/",
    "/nptl/",
    "/stdlib/",
    "/signal/",
    "/rustc/",
    "/.cargo/registry/",
    "/torchinductor_",
    "/torch_compile_cache/",
    "/torch_extensions/",
    "/.triton/",
    "/.cupy/",
    "/libstdc++-v3/",
    "/aten/src/",
    "/c10/",
];
const FOREIGN_LIBRARIES: &[&str] = &[
    "libc.so",
    "libc-",
    "libpthread",
    "libstdc++",
    "libgcc_s",
    "libgomp",
    "ld-linux",
    "libffi",
    "libpython",
    "python",
    "_ctypes",
    "libcuda",
    "libcudnn",
    "libcublas",
    "libcufft",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libnccl",
    "libnv",
    "libcupti",
    "libtorch",
    "libc10",
    "libgpudiag",
    "__triton_launcher",
];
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
        let ranked = (0..stack.len()).filter_map(|at| Some((self.standing(stack, at)?, at)));
        let frame = &stack[ranked.min()?.1];
        let package = frame.file.as_deref().and_then(package_of).map(String::from);
        Some(Frame { package, ..frame.clone() })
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
        (!is_foreign_file(&file, frame.library.is_some())).then_some(Standing::Own)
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
    FOREIGN_LIBRARIES.iter().any(|start| name.starts_with(start))
        || FOREIGN_FOLDERS.iter().any(|folder| path.contains(folder))
}

fn is_foreign_file(file: &str, native: bool) -> bool {
    let (folder, name) = file.rsplit_once('/').unwrap_or(("", file));
    let standard_library = ["/lib/python3", "/lib64/python3", "/lib/python2", "/Lib/"];
    let console_script = folder.ends_with("/bin") && !name.contains('.');
    // Cython names its sources relative to the package that was built.
    let cython =
        name.ends_with(".pyx") && FRAMEWORKS.contains(&file.split('/').next().unwrap_or(""));
    let generic = |folder: &&&str| native || !matches!(**folder, "/stdlib/" | "/signal/");
    console_script
        || cython
        || standard_library.iter().any(|part| file.contains(part))
        || FOREIGN_FOLDERS.iter().filter(generic).any(|folder| file.contains(folder))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn python(file: &str) -> Frame {
        Frame { file: Some(file.into()), line: Some(1), ..Frame::default() }
    }

    fn native(library: &str, function: &str, file: Option<&str>) -> Frame {
        let (library, function) = (Some(library.into()), Some(function.into()));
        Frame { library, function, file: file.map(String::from), ..Frame::default() }
    }

    const TORCH: &str = "/v/lib/python3.12/site-packages/torch/nn/functional.py";
    const VLLM: &str = "/v/lib/python3.12/site-packages/vllm/worker.py";

    #[test]
    fn packages_and_generated_code_are_passed_over() {
        let files = [
            TORCH,
            "/tmp/torchinductor_u/ab/cab.py",
            "<string>",
            "/usr/lib/python3.12/contextlib.py",
            VLLM,
            "/app/model.py",
            "/app/train.py",
        ];
        let stack = files.map(python);
        assert_eq!(OwnCode::default().location(&stack), Some(python("/app/model.py")));
        let chosen = OwnCode::with_packages(&["vllm".into()]).location(&stack).unwrap();
        assert_eq!(chosen.file.as_deref(), Some(VLLM));
    }

    #[test]
    fn with_no_own_frame_the_package_is_named() {
        let location =
            OwnCode::default().location(&[TORCH, VLLM, "/v/bin/vllm"].map(python)).unwrap();
        assert_eq!(
            (location.file.as_deref(), location.package.as_deref()),
            (Some(VLLM), Some("vllm"))
        );
    }

    #[test]
    fn code_typed_on_the_command_line_counts() {
        assert_eq!(
            OwnCode::default().location(&[TORCH, "<string>"].map(python)),
            Some(python("<string>"))
        );
    }

    #[test]
    fn a_compiled_function_gives_way_to_its_caller() {
        let torch = |file| python(&format!("/v/lib/python3.12/site-packages/torch/{file}"));
        let (graph, wrapper) =
            (torch("_functorch/aot_autograd.py"), torch("_dynamo/eval_frame.py"));
        let (model, train) = (python("/app/model.py"), python("/app/train.py"));
        let name = Some("torch_dynamo_resume_in_forward_at_7".into());
        let resumed = Frame { function: name, ..model.clone() };
        for (stack, line, is_noted) in [
            (vec![&graph, &wrapper, &model, &wrapper, &train], &train, true),
            (vec![&graph, &wrapper, &resumed, &resumed, &model, &wrapper, &train], &train, true),
            (vec![&graph, &wrapper, &model], &model, true),
            // Work at a graph break, and in a function that is kept from the compiler, has its line.
            (vec![&torch("nn/functional.py"), &resumed, &model, &wrapper, &train], &resumed, false),
            (vec![&torch("nn/functional.py"), &wrapper, &model, &train], &model, false),
        ] {
            let stack: Vec<Frame> = stack.into_iter().cloned().collect();
            assert_eq!(OwnCode::default().location(&stack).as_ref(), Some(line));
            assert_eq!(compiled_from(&stack, line), is_noted.then_some(&model));
        }
    }

    #[test]
    fn launch_stubs_are_passed_over() {
        let stack = [
            native("/app/a", "cudaLaunchKernel", None),
            native("/app/a", "__device_stub__Z4takePf", Some("/tmp/tmpxft_1.cudafe1.stub.c")),
            native("/app/a", "take", Some("/app/a.cu")),
            native("/app/a", "worker", Some("/app/a.cu")),
        ];
        assert_eq!(OwnCode::default().location(&stack).as_ref(), Some(&stack[3]));
    }
}
