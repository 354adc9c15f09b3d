use super::*;

fn names(text: &str) -> Vec<String> {
    let errors = read_output(text.as_bytes()).errors;
    errors.into_iter().map(|error| error.name.unwrap_or_else(|| "?".to_owned())).collect()
}

#[test]
fn errors_are_found_by_name_message_or_number() {
    let cases = [
        ("program.cu:12: CUDA: invalid argument", "cudaErrorInvalidValue"),
        ("free failed: driver shutting down", "cudaErrorCudartUnloading"),
        ("torch.OutOfMemoryError: CUDA out of memory. Tried", "cudaErrorMemoryAllocation"),
        ("GPUassert: out of memory src/a.cu 31", "cudaErrorMemoryAllocation"),
        ("CUDA_ERROR_LAUNCH_FAILED: unspecified launch failure", "cudaErrorLaunchFailure"),
        ("Check failed: e == CUDNN_STATUS_SUCCESS (8 vs. 0)", "CUDNN_STATUS_EXECUTION_FAILED"),
        ("cuDNN error 3000 at conv.cpp:12", "CUDNN_STATUS_NOT_SUPPORTED"),
        ("CUBLAS error: 7", "CUBLAS_STATUS_INVALID_VALUE"),
        ("CUDA error 77", "cudaErrorIllegalAddress"),
        ("cudaMallocAsync returned (0x2)", "cudaErrorMemoryAllocation"),
        ("cuLaunchKernel failed with error code 701", "cudaErrorLaunchOutOfResources"),
        ("cuMemFree returned 4", "cudaErrorCudartUnloading"),
        ("CUDA error 4", "?"),
        ("using CUDA 9.0\nCUDA error 4", "cudaErrorLaunchFailure"),
        ("using CUDA 12.4\nCUDA error 4", "cudaErrorCudartUnloading"),
        ("NCCL error in: a.cpp:12, invalid usage, NCCL version 2.7.8", "ncclInvalidUsage"),
        ("NCCL WARN Cuda failure 'invalid argument'", "cudaErrorInvalidValue"),
        ("Failed to initialize NVML: Unknown Error", "NVML_ERROR_UNKNOWN"),
        ("pynvml.NVMLError_DriverNotLoaded: Driver Not Loaded", "NVML_ERROR_DRIVER_NOT_LOADED"),
        ("NVRM: Xid (PCI:0000:3b:00): 79, pid=1, GPU has fallen off the bus.", "Xid 79"),
        ("RuntimeError: CUDA error: something new", "?"),
    ];
    for (text, name) in cases {
        assert_eq!(names(text), [name], "{text}");
    }
}

#[test]
fn other_software_saying_the_same_words_is_no_gpu_error() {
    for text in [
        "OSError: [Errno 22] Invalid argument: 'cuda.log'",
        "open /home/me/cuda/data: invalid argument",
        "Out of memory: Killed process 4410 (python)",
        "fatal: out of memory",
        "if the GPU runs out of memory, lower the batch size",
        "cudaMalloc returned 0",
        "CUDA error: no error",
        "cuda max error: 0.0012",
        "cuda test failed 3 of 12",
        "nvcc for CUDA failed with exit code 2",
        "status CUDNN_STATUS_SUCCESS",
        "ncclCommInitRank comm 0x55 rank 0",
    ] {
        assert_eq!(names(text), [""; 0], "{text}");
    }
}

#[test]
fn a_check_macro_gives_the_place() {
    for text in [
        "src/a.cu:12: CUDA: invalid argument",
        "GPUassert: invalid argument src/a.cu 12",
        "CUDA error at src/a.cu:12 code=1(cudaErrorInvalidValue)",
        "CUDA error: invalid argument at line 12 in file src/a.cu",
    ] {
        let log = read_output(text.as_bytes());
        assert_eq!(log.errors[0].stack[0].to_string(), "src/a.cu:12", "{text}");
    }
}

#[test]
fn interleaved_ranks_keep_their_own_tracebacks() {
    let log = read_output(
        b"[rank0]: Traceback (most recent call last):
[rank1]: Traceback (most recent call last):
[rank1]:   File \"a.py\", line 1, in <module>
[rank0]:   File \"b.py\", line 9, in wait
[rank1]:     step()
[rank1]:   File \"a.py\", line 5, in step
[rank1]:     if 'CUDA out of memory' in x.item():
[rank1]: RuntimeError: CUDA error: misaligned address
[rank0]: KeyError: 'x'",
    );
    let [error] = log.errors.as_slice() else { panic!("{:?}", log.errors) };
    assert_eq!((error.rank, error.raised, error.stack.len()), (Some(1), true, 2));
    assert_eq!(error.stack[0].to_string(), "a.py:5 in step");
    assert_eq!(error.stack[1].source.as_deref(), Some("step()"));
    let exception = log.exception.unwrap();
    assert_eq!((exception.text.as_str(), exception.stack[0].line), ("KeyError: 'x'", Some(9)));
}

#[test]
fn asserts_fold_to_one_for_each_site() {
    let line = |thread| {
        format!(
            "/a/Loss.cu:245: nll: block: [1,0,0], thread: [{thread},0,0] Assertion `t < n` failed.\n"
        )
    };
    let triton = "unknown:0: unknown: block: [2,0,0], thread: [0,0,0] Assertion `index out of bounds: 0 <= tmp4 < 50` failed.";
    let log = read_output(((5..40_005).map(line).collect::<String>() + triton).as_bytes());
    let [loss, triton] = log.asserts.as_slice() else { panic!("{:?}", log.asserts) };
    assert_eq!((loss.file.as_str(), loss.line, loss.function.as_str()), ("/a/Loss.cu", 245, "nll"));
    assert_eq!((loss.count, loss.block, loss.thread), (40_000, [1, 0, 0], [5, 0, 0]));
    assert_eq!(triton.condition, "index out of bounds: 0 <= tmp4 < 50");
}
