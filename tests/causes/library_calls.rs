//! Calls of cuDNN and cuBLAS: whose failure it is, what is known of it, and what the program still sees.

use crate::harness::{Program, program, run, run_python};

#[test]
fn a_call_that_inherits_a_kernels_fault_is_not_blamed() {
    let text = "CUdeviceptr x = ALLOC(MIB);
        DOOMED(NULL); // here
        raise_flag(&go);
        for (;; usleep(1000)) DNN(ADD(NULL, x));";
    for cudnn in [8, 9] {
        let run = Program { cudnn, ..program(text) }.run();
        run.is_placed("cudaErrorIllegalAddress").does_not_claim("out-of-memory");
        run.assert_says(
            "/fault/evidence",
            "EXECUTION_FAILED from cudnnAddTensor only passed this fault on",
        );
    }
}

#[test]
fn a_fault_in_the_librarys_own_kernel_is_placed_on_its_call() {
    let text = "CUdeviceptr x = ALLOC(8 * MIB);
        CHECK(cuMemFree_v2(x)); // culprit
        BLAS(GEMM(NULL, x, 512, 512)); // here
        SYNC();";
    let run = run(text);
    run.is_placed("cudaErrorIllegalAddress")
        .finds("use-after-free", "inferred")
        .names_the_culprit();
    run.assert_is("/fault/kernel", "library_kernel");
}

#[test]
fn a_refusal_that_the_program_handled_is_no_fault() {
    let handled = "CUdeviceptr x = ALLOC(MIB);
        EXPECT(CONVOLVE(NULL, x, ALGORITHM_FFT, 0, 0), 2000);
        DNN(CONVOLVE(NULL, x, ALGORITHM_IMPLICIT, 0, 0));
        SYNC();";
    run(&format!("{handled} return 0;")).assert_is("/outcome", "clean");
    run(&format!("{handled} return 1;")).finds_nothing();
}

#[test]
fn the_reason_is_that_of_the_call_that_failed() {
    let text = "CUdeviceptr x = ALLOC(MIB);
        CONVOLVE(NULL, x, ALGORITHM_FFT, 0, 0);
        fakeCudnnRefuse(2000, NULL);
        DNN(ADD(NULL, x)); // here";
    let run = run(text);
    run.is_placed("CUDNN_STATUS_BAD_PARAM");
    run.assert_says("/fault/evidence", "aDesc float16 1×16×1×1; cDesc float16 8×16×1×1");
    assert!(!run.report.to_string().contains("requiredWorkspace"), "{run}");
}

#[test]
fn the_program_still_gets_the_last_error_string() {
    let text = "char text[512];
        int status = SOFTMAX(NULL, ALLOC(MIB), 140000);
        cudnnGetLastErrorString(text, sizeof text);
        puts(text);
        DNN(status);";
    let run = run(text);
    run.says("own reason: nBlocks.y > 65535");
    assert!(run.stdout.contains("nBlocks.y > 65535"), "{run}");
}

#[test]
fn the_programs_own_loggers_keep_working() {
    let text = "static void logged(int severity, void *data, const void *details, const char *message) { puts(\"cuDNN logged\"); }
        SCENE {
            CUdeviceptr x = ALLOC(MIB);
            MATMUL(x, NULL, 0, 4096);
            cublasLtLoggerSetLevel(1);
            MATMUL(x, NULL, x + 4, 4096);
            tensor(1, 1);
            cudnnSetCallback(6, NULL, logged);
            DNN(SOFTMAX(NULL, x, 140000));
        }";
    let run = run(text);
    run.finds("unsupported-shape", "inferred");
    let logged =
        ["cannot be NULL", "must be aligned", "cuDNN logged"].map(|text| run.stdout.contains(text));
    assert_eq!(logged, [false, true, true], "{run}");
}

#[test]
fn a_graph_api_plan_carries_its_tensors() {
    let text = "Handle x, operation, heuristics, engine, plan;
        Handle *all[] = {&x, &operation, &heuristics, &engine, &plan};
        for (int at = 0; at < 5; at++) CHECK(cudnnBackendCreateDescriptor(0, all[at]));
        cudnnBackendSetAttribute(x, ATTRIBUTE_DATA_TYPE, TYPE_DATA_TYPE, 1, &(int){9});
        cudnnBackendSetAttribute(x, ATTRIBUTE_DIMENSIONS, TYPE_INT64, 4, (int64_t[]){70000, 64, 32, 32});
        cudnnBackendSetAttribute(operation, ATTRIBUTE_OPERATION_X, TYPE_DESCRIPTOR, 1, &x);
        cudnnBackendSetAttribute(heuristics, 201, TYPE_DESCRIPTOR, 1, &operation);
        cudnnBackendGetAttribute(heuristics, ATTRIBUTE_HEURISTIC_RESULTS, TYPE_DESCRIPTOR, 1, &(int64_t){0}, &engine);
        cudnnBackendSetAttribute(plan, 401, TYPE_DESCRIPTOR, 1, &engine);
        fakeCudnnRefuse(cudnnGetVersion() < 9000 ? 9 : 3000, NULL);
        DNN(cudnnBackendExecute(NULL, plan, NULL)); // here";
    for cudnn in [8, 9] {
        let run = Program { cudnn, ..program(text) }.run();
        run.is_placed("CUDNN_STATUS_NOT_SUPPORTED")
            .finds("unsupported-shape", "inferred")
            .says("32-bit indices");
        run.assert_says("/fault/evidence", "executionPlan bfloat16 70,000×64×32×32");
    }
}

#[test]
fn a_cublas_lt_call_carries_its_matrices() {
    let text = "Handle layout;
        CHECK(cublasLtMatrixLayoutCreate(&layout, 28, 4096, 17, 4096));
        fakeCublasRefuse(15, \"FP8 needs sizes that are multiples of 16\");
        BLAS(MATMUL(ALLOC(MIB), layout, 0, 0)); // here";
    let run = run(text);
    run.is_placed("CUBLAS_STATUS_NOT_SUPPORTED")
        .finds("unsupported-shape", "inferred")
        .says("multiples of 16");
    run.assert_says("/fault/evidence", "Adesc fp8_e4m3 4,096×17");
}

#[test]
fn an_unknown_status_is_placed_and_its_cause_left_open() {
    for status in [98, 99] {
        let run = run(&format!(
            "fakeCublasRefuse({status}, NULL);\nBLAS(GEMM(NULL, ALLOC(MIB), 512, 512)); // here"
        ));
        run.is_placed(&format!("cuBLAS error {status}"))
            .assert_is("/findings/0/grade", "suspected");
    }
}

#[test]
fn a_newer_librarys_sub_code_is_read_by_its_category() {
    let text = "fakeCudnnRefuse(3099, NULL);
        DNN(ADD(NULL, ALLOC(MIB))); // here";
    let run = Program { cudnn: 10, ..program(text) }.run();
    run.is_placed("CUDNN_STATUS_NOT_SUPPORTED").finds("unsupported-shape", "inferred");
    run.assert_says("/fault/message", "3099");
}

#[test]
fn a_newer_librarys_failure_to_execute_may_be_inherited() {
    let text = "CUdeviceptr x = ALLOC(MIB);
        NOOP(NULL);
        DOOMED(NULL); // here
        NOOP(NULL);
        CHECK(fakePoison(NULL, 700));
        fakeCudnnRefuse(5099, NULL);
        DNN(ADD(NULL, x));";
    let run = Program { cudnn: 10, ..program(text) }.run();
    run.is_placed("cudaErrorIllegalAddress");
}

#[test]
fn a_script_checks_the_status_on_its_next_line() {
    let text = r#"
dnn.fakeCudnnRefuse(3000, b"Warning: CUDNN_STATUS_NOT_SUPPORTED; Reason: groups > 65535")
status = dnn.cudnnBackendFinalize(None)  # here
if status:
    raise RuntimeError("CUDNN_STATUS_NOT_SUPPORTED")
"#;
    run_python(text).is_placed("CUDNN_STATUS_NOT_SUPPORTED").finds("unsupported-shape", "observed");
}

#[test]
fn a_vague_status_on_a_healthy_gpu_with_room_clears_those_suspects() {
    let run = run("fakeCudnnRefuse(5000, NULL);\nDNN(ADD(NULL, ALLOC(MIB))); // here");
    run.is_placed("CUDNN_STATUS_EXECUTION_FAILED").finds("library-mismatch", "suspected");
    let findings = run.at("/findings").to_string();
    assert!(!findings.contains("out-of-") && !findings.contains("stream-race"), "{run}");
}

#[test]
fn a_framework_that_rewords_the_status() {
    let text = r#"
dnn.fakeCudnnRefuse(3000, b"Warning: CUDNN_STATUS_NOT_SUPPORTED; Reason: groups > 65535")
def convolve():
    if dnn.cudnnBackendFinalize(None): raise RuntimeError("GET was unable to find an engine to execute this computation")  # here
convolve()
"#;
    run_python(text)
        .is_placed("CUDNN_STATUS_NOT_SUPPORTED")
        .finds("unsupported-shape", "suspected")
        .says("groups > 65535");
}

#[test]
fn a_plan_that_was_refused_is_not_blamed_for_another_exception_on_its_line() {
    let text = r#"
dnn.fakeCudnnRefuse(3000, None)
{}[dnn.cudnnBackendFinalize(None)]
"#;
    run_python(text).finds_nothing();
}

#[test]
fn an_error_that_python_caught_is_not_tied_to_a_later_one_of_its_name() {
    let text = r#"
try:
    gpu.alloc(1 << 40)
except CudaError:
    pass
raise RuntimeError("CUDA out of memory")
"#;
    let run = run_python(text);
    run.assert_is("/fault/location/line", 9);
    run.assert_says("/fault/evidence", "no recorded call returned it");
}
