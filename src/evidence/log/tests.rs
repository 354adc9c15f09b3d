use proptest::prelude::*;
use proptest::test_runner::RngSeed;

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
        ("CUDA error = 719at a.cu:9", "cudaErrorLaunchFailure"),
        ("CUDA error 77", "cudaErrorIllegalAddress"),
        ("cudaMallocAsync returned (0x2)", "cudaErrorMemoryAllocation"),
        ("cuLaunchKernel failed with error code 701", "cudaErrorLaunchOutOfResources"),
        ("cudaDeviceSynchronize returned error code 700 after launch", "cudaErrorIllegalAddress"),
        ("cuMemFree returned 4", "cudaErrorCudartUnloading"),
        ("cudaMalloc result = 2", "cudaErrorMemoryAllocation"),
        ("Failed to copy: CUDA result = 700", "cudaErrorIllegalAddress"),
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
        "CUDA result = 100",
        "CPU result: 7, cuBLAS result: 7",
        "cuda_result=2",
        "CUDA kernel result: 2, CPU result: 2",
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

#[test]
fn the_assert_that_carries_a_message_folds_too() {
    let line = |index| {
        format!(
            "[CUDA_KERNEL_ASSERT] a.cu:9: pick: block: [0,0,0], thread: [1,0,0]: Assertion failed: `i < n`: i is {index}\n"
        )
    };
    let log = read_output((line(7) + &line(80)).as_bytes());
    let [assert] = log.asserts.as_slice() else { panic!("{:?}", log.asserts) };
    assert_eq!(
        (assert.file.as_str(), assert.condition.as_str(), assert.count),
        ("a.cu", "i < n", 2)
    );
}

#[test]
fn tracebacks_of_notebooks_and_unknown_loggers_are_read() {
    for text in [
        "KeyError       Traceback (most recent call last)\nCell In[3], line 7\n----> 7 run()\nFile ~/a.py:5, in run()\n      4 x = 1\n----> 5 go()\nKeyError: 'x'",
        "<job 12> Traceback (most recent call last):\n<job 13>   File \"~/a.py\", line 5, in run\n<job 14>     go()\n<job 15> KeyError: 'x'",
        "╭── Traceback (most recent call last) ──╮\n│ ~/a.py:5 in run │\n│ ❱ 5 │   go()   │\n╰──╯\nKeyError: 'x'",
    ] {
        let exception = read_output(text.as_bytes()).exception.expect(text);
        assert_eq!(exception.text, "KeyError: 'x'");
        assert_eq!(exception.stack[0].to_string(), "~/a.py:5 in run");
        assert_eq!(exception.stack[0].source.as_deref(), Some("go()"));
    }
}

#[test]
fn an_exception_that_quotes_a_frame_still_ends_its_traceback() {
    let raised = "RuntimeError: it was overwritten. Stack trace: File \"b.py\", line 2, in g";
    for (before, frames) in [("", 0), ("  File \"a.py\", line 1, in f\n    g()\n", 1)] {
        let exception = read_output(format!("{before}{raised}").as_bytes()).exception.unwrap();
        assert_eq!((&*exception.text, exception.stack.len()), (raised, frames));
    }
}

#[test]
fn an_error_is_found_in_a_traceback_that_was_joined_into_one_line() {
    let text = "rpc failed: File \"m.py\", line 4, in run OutOfMemoryError: CUDA out of memory.";
    assert_eq!(read_output(text.as_bytes()).errors.len(), 1);
}

#[test]
fn a_new_traceback_is_read_after_a_flood_of_old_ones() {
    let traceback = |file, exception| {
        format!(
            "Traceback (most recent call last):\n  File \"{file}\", line 1, in f\n{exception}\n"
        )
    };
    let flood = traceback("old.py", "KeyError: 1").repeat(40_000);
    let log = read_output(
        [flood.as_str(), &traceback("new.py", "RuntimeError: CUDA out of memory"), &flood]
            .concat()
            .as_bytes(),
    );
    assert_eq!(
        (log.errors[0].stack[0].place(), log.errors[0].at),
        ("new.py:1".to_owned(), 120_003)
    );
}

#[test]
fn an_error_is_found_among_floods_of_alarming_and_of_grave_words() {
    // Letters that are no hexadecimal digits, so that no line repeats another.
    let id = |n: u32| {
        String::from_iter((0..4).map(|digit| char::from(b'g' + (n >> (4 * digit) & 15) as u8)))
    };
    let alarming = (0..1000).map(|n| format!("{} error=None {}\n", id(n), "-".repeat(7000)));
    let flood = String::from_iter(alarming) + &"kernel launch ok\nerror rate 0\n".repeat(2000);
    let text = format!("{flood}a.cu:3: CUDA: misaligned address\n{}", "kernel ok\n".repeat(9000));
    assert_eq!(names(&text), ["cudaErrorMisalignedAddress"]);
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Default::default()
    }
}

/// Pieces that the parsers react to, and bytes that they do not expect between them.
fn jumble() -> impl Strategy<Value = Vec<u8>> {
    #[rustfmt::skip]
    let pieces = vec![
        "\n", "\n", "\r", " ", "é", "│ ", "“", "\x1b[", "[rank1]: ", "99999999999999999999", "7", ": ",
        "Traceback (most recent call last)", "  File \"a\", line 3", "----> ", "RuntimeError: ",
        "CUDA error ", "invalid argument", "CUDNN_STATUS_", "Xid ", "{\"cells\": [\"", "\\u00",
        "block: [1,2,3], thread: [4,5,6] Assertion `", "========= Invalid __global__ read", "a.cu:",
        "=========     at ", "Address 0x", "Tried to allocate ", " GiB free", "step 1 mem ", "frame #1: ",
    ];
    let piece = prop::sample::select(pieces).prop_map(|piece| piece.as_bytes().to_vec());
    let part = prop_oneof![9 => piece, 1 => prop::collection::vec(any::<u8>(), 1..4)];
    prop::collection::vec(part, 0..60).prop_map(|parts| parts.concat())
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_text_gives_errors_in_order_or_a_refusal(text in jumble()) {
        let log = read(text.as_slice()).unwrap_or_else(|_| read_output(&text));
        prop_assert!(log.errors.is_sorted_by_key(|error| error.at));
        prop_assert!(log.lines.iter().all(|line| !line.text.contains(['\x1b', '\n'])));
    }
}

proptest! {
    #![proptest_config(seeded(8))]

    #[test]
    fn an_error_is_found_wherever_a_buffer_ends(before in 0usize..10_000, ending in "[\n ]") {
        let filler = format!("step 1{ending}").repeat(((9 << 18) - before) / 7);
        let text = format!("{filler}a.cu:3: CUDA: misaligned address{ending}{filler}");
        prop_assert_eq!(names(&text), ["cudaErrorMisalignedAddress"]);
    }
}

#[test]
fn an_ignored_traceback_that_is_cut_short_does_not_excuse_the_next() {
    let heading = "Traceback (most recent call last):\n  File \"a.py\", line 1, in f\n";
    let text = format!("Exception ignored in: <function f>\n{heading}{heading}KeyError: 1\n");
    assert!(!read_output(text.as_bytes()).exception.unwrap().handled);
}
