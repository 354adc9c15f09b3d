use crate::harness::run;

#[test]
fn a_block_is_too_large() {
    let text = "CUresult error = cuLaunchKernel(gpu.noop, 8, 1, 1, 2048, 1, 1, 0, NULL, NULL, NULL); // here
        NOOP(NULL);
        MUST(error);";
    run(text)
        .is_placed("cudaErrorInvalidValue")
        .finds("invalid-launch", "observed")
        .says("2,048 threads is over the limit of 1,024")
        .blames(Some("program"));
}

#[test]
fn an_ops_grid_is_too_tall() {
    let text = "OP { MUST(cuLaunchKernel(gpu.noop, 1, 70000, 1, 1, 1, 1, 0, NULL, NULL, NULL)); }
        SCENE { op(); }";
    run(text)
        .finds("invalid-launch", "observed")
        .says("grid.y is 70,000")
        .says("this op's input")
        .blames(Some("library"));
}

#[test]
fn an_unchecked_empty_grid_and_a_silent_failure() {
    let text = "cuLaunchKernel(gpu.noop, 0, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL); // here
        NOOP(NULL);
        return 1;";
    run(text)
        .is_placed("cudaErrorInvalidValue")
        .finds("invalid-launch", "inferred")
        .says("is zero");
}

#[test]
fn not_a_search_for_the_largest_block() {
    let text = "for (int threads = 4096; cuLaunchKernel(gpu.noop, 1, 1, 1, threads, 1, 1, 0, NULL, NULL, NULL);) threads /= 2;
        return 1;";
    run(text).finds_nothing();
}
