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
        "/tmp/model_EdgeConv_propagate_j1c1ckho.py",
        "/tmp/__autograph_generated_file8w_3kq0z.py",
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
    let location = OwnCode::default().location(&[TORCH, VLLM, "/v/bin/vllm"].map(python)).unwrap();
    assert_eq!((location.file.as_deref(), location.package.as_deref()), (Some(VLLM), Some("vllm")));
}

#[test]
fn below_the_users_line_the_librarys_model_code_is_found() {
    let frame = |file: &str, function: &str| Frame {
        function: Some(function.into()),
        ..python(&format!("/v/lib/python3.12/site-packages/{file}"))
    };
    let stack = [
        python(TORCH),
        frame("accelerate/hooks.py", "add_hook_to_module.<locals>.new_forward"),
        frame("transformers/utils/generic.py", "check_inputs.<locals>.wrapper"),
        frame("transformers/models/llama/modeling_llama.py", "LlamaModel.forward"),
        frame("transformers/trainer.py", "Trainer.train"),
        python("/app/train.py"),
    ];
    let found = OwnCode::default().library_location(&stack).unwrap();
    assert_eq!((&found.file, found.package.as_deref()), (&stack[3].file, Some("transformers")));
    // The user's own model, and a library's line that is the location already.
    let own_model = [&[python(TORCH), python("/app/model.py")], &stack[4..]].concat();
    for stack in [&own_model, &stack[3..5]] {
        assert_eq!(OwnCode::default().library_location(stack), None);
    }
}

#[test]
fn names_that_resemble_the_systems_are_still_the_users() {
    let is_own = |binary: &str, file: &str| {
        let frame = native(&format!("/app/{binary}"), "solve", Some(file));
        OwnCode::default().location(&[frame]).is_some()
    };
    for file in ["/app/signal/fft.c", "/app/stdlib/io.cu", "/app/Lib/a.c", "/runs/c10/a.cu"] {
        assert!(is_own("a", file), "{file}");
    }
    for file in ["./nptl/pthread_create.c", "../sysdeps/start.S", "/b/glibc-2.34/csu/init.c"] {
        assert!(!is_own("a", file), "{file}");
    }
    for binary in "python_bridge libcudamodel.so libnvh.so.2 libtorchsim.so libc.a.so".split(' ') {
        assert!(is_own(binary, "/app/a.c"), "{binary}");
    }
    let foreign = "python3.13t libc.so.6 libc-2.17.so libpython3.9.so.1.0 libcublasLt.so.12 \
        libcudart-d0da41ae.so.11.0 libnvidia-ml.so.1 libcudnn_engines_precompiled.so.9 libc10.so";
    for binary in foreign.split(' ') {
        assert!(!is_own(binary, "/app/a.c"), "{binary}");
    }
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
    let (graph, wrapper) = (torch("_functorch/aot_autograd.py"), torch("_dynamo/eval_frame.py"));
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
