//! Every form of work, through every route to the driver.

use crate::scene::run;
use crate::support::run::Run;

/// Each defines `FIND(base, symbol, flag)`, and `flag` asks for the per-thread stream.
const ROUTES: [&str; 5] = [
    "#define FIND(base, symbol, flag) symbol",
    "#define FIND(base, symbol, flag) ((typeof(&symbol))dlsym(dlopen(\"libcuda.so.1\", RTLD_NOW), #symbol))",
    "#define FIND(base, symbol, flag) ((typeof(&symbol))dlsym(RTLD_DEFAULT, #symbol))",
    "#define FIND(base, symbol, flag) ({ typeof(&symbol) f; CHECK(cuGetProcAddress(#base, (void **)&f, 12000, flag)); f; })",
    // As libcudart does it: the look-up function is itself looked up.
    "#define FIND(base, symbol, flag) ({ typeof(&symbol) f; \
        typeof(&cuGetProcAddress_v2) get = dlsym(dlopen(\"libcuda.so.1\", RTLD_NOW), \"cuGetProcAddress_v2\"); \
        CHECK(get(\"cuGetProcAddress\", (void **)&get, 12000, 0, NULL)); \
        CHECK(get(#base, (void **)&f, 12000, flag, NULL)); f; })",
];

/// What the calls below take as arguments.
const SET_UP: &str = "CUdeviceptr good, address;
    CHECK(cuMemAlloc_v2(&good, 4));
    CHECK(cuMemsetD32_v2(good, 0, 1));
    void *params[] = {&address};
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &address, CU_LAUNCH_PARAM_BUFFER_SIZE, &(size_t){8}, NULL};
    CUlaunchConfig config = {2, 3, 4, 5, 6, 7};
    CUstream captured = apart();
    int host = 0;";

const LAUNCHES: [(&str, &str); 4] = [
    ("cuLaunchKernel", "gpu.touch, 2, 3, 4, 5, 6, 7, 0, NULL, params, NULL"),
    ("cuLaunchKernel", "gpu.touch, 2, 3, 4, 5, 6, 7, 0, NULL, NULL, extra"),
    ("cuLaunchKernelEx", "&config, gpu.touch, params, NULL"),
    ("cuLaunchCooperativeKernel", "gpu.touch, 2, 3, 4, 5, 6, 7, 0, NULL, params"),
];

fn call(base: &str, suffix: &str, arguments: &str) -> String {
    let flag = if suffix.contains("_pt") { 2 } else { 0 };
    format!("FIND({base}, {base}{suffix}, {flag})({arguments})")
}

#[test]
fn each_launch_is_run_once_and_counted_once_by_every_route() {
    let forms = LAUNCHES.into_iter().chain([("cuGraphLaunch", "graph, NULL")]);
    let calls: String = forms
        .flat_map(|(base, arguments)| ["", "_ptsz"].map(|suffix| call(base, suffix, arguments)))
        .map(|call| format!("CHECK({call});\n"))
        .collect();
    for route in ROUTES {
        run(&format!(
            "{route}
            {SET_UP}
            address = good;
            CHECK(cuStreamBeginCapture_v2(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
            CHECK(LAUNCH(gpu.touch, captured, &address));
            CUgraphExec graph = end_capture(captured, 1);
            {calls}
            CHECK(cuMemcpyDtoH_v2(&host, good, 4));
            EXPECT(host, 10);
            return finish();"
        ))
        .assert_clean(10);
    }
}

/// Makes one call after `harm` is done to `address`, taking the routes in turn.
fn faulting(turn: usize, harm: &str, base: &str, suffix: &str, arguments: &str) -> Run {
    let (route, call) = (ROUTES[turn % ROUTES.len()], call(base, suffix, arguments));
    let run = run(&format!(
        "{route}
        {SET_UP}
        NOOP(NULL);
        CHECK(cuCtxSynchronize());
        CHECK(cuMemAlloc_v2(&address, 4));
        {harm}(address);
        {call}; // culprit
        LAUNCH(gpu.noop, NULL);
        return finish();"
    ));
    run.assert_exact();
    run.assert_is("/fault/api", base);
    assert_eq!(run.at("/fault/stream") == "default", !suffix.contains("_pt"), "{run}");
    run
}

#[test]
fn a_fault_in_each_launch_form_is_placed_with_its_shape_and_parameters() {
    let forms = ["", "_ptsz"].into_iter().flat_map(|suffix| LAUNCHES.map(|form| (suffix, form)));
    for (turn, (suffix, (base, arguments))) in forms.enumerate() {
        let run = faulting(turn, "cuMemFree_v2", base, suffix, arguments);
        run.assert_is("/fault/kernel", "touch");
        run.assert_is("/fault/grid", [2, 3, 4]);
        run.assert_is("/fault/block", [5, 6, 7]);
        run.assert_is("/findings/0/cause", "use-after-free");
    }
}

#[test]
fn a_fault_in_a_copy_or_a_fill_is_placed() {
    let forms = [
        ("cuMemcpy", "", "address, good, 4"),
        ("cuMemcpyAsync", "_ptsz", "address, good, 4, NULL"),
        ("cuMemcpyDtoD", "_v2_ptds", "good, address, 4"),
        ("cuMemcpyDtoDAsync", "_v2", "address, good, 4, NULL"),
        ("cuMemcpyHtoD", "_v2", "address, &host, 4"),
        ("cuMemcpyHtoDAsync", "_v2_ptsz", "address, &host, 4, NULL"),
        ("cuMemcpyDtoH", "_v2", "&host, address, 4"),
        ("cuMemcpyDtoHAsync", "_v2", "&host, address, 4, NULL"),
        ("cuMemsetD8", "_v2_ptds", "address, 1, 4"),
        ("cuMemsetD32Async", "", "address, 1, 1, NULL"),
    ];
    for (turn, (base, suffix, arguments)) in forms.into_iter().enumerate() {
        faulting(turn, "fakeSpoil", base, suffix, arguments)
            .assert_is("/fault/kernel", None::<&str>);
    }
}

#[test]
fn a_copy_that_waits_for_a_faulting_kernel_is_not_blamed() {
    run("CUdeviceptr memory;
        int host;
        CHECK(cuMemAlloc_v2(&memory, 4));
        CHECK(LAUNCH(gpu.fault, NULL, &(int){700})); // culprit
        return cuMemcpyDtoH_v2(&host, memory, 4) ? 3 : 0;")
    .assert_exact();
}

#[test]
fn a_copy_to_the_host_that_has_returned_is_no_candidate() {
    run("CUdeviceptr memory;
        CUstream stream = apart();
        int host;
        CHECK(cuMemAlloc_v2(&memory, 4));
        DOOMED(stream); // culprit
        CHECK(cuMemcpyDtoH_v2(&host, memory, 4));
        return finish();")
    .assert_exact();
}

#[test]
fn a_librarys_kernel_has_a_name_too() {
    let run = run("CUlibrary library;
        CUkernel kernel;
        CHECK(cuLibraryLoadData(&library, fakeKernels(), NULL, NULL, 0, NULL, NULL, 0));
        CHECK(cuLibraryGetKernel(&kernel, library, \"wait_flag\"));
        START((CUfunction)kernel, NULL, &go, 700); // culprit
        return finish();");
    run.assert_exact();
    run.assert_is("/fault/kernel", "wait_flag");
}
