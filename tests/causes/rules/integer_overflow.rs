use crate::harness::{FAR, run, run_dumping};

#[test]
fn a_dump_shows_an_offset_that_wrapped() {
    let text = "CUdeviceptr x = ALLOC_AT(FAR, 5 * GIB);
        FAIL_WITH(700);
        LAUNCH_DUMPED(SCRIPTED(\"scale\", 8), &x);
        return dump();";
    run_dumping("scale", FAR - (4 << 30) + 4096, text)
        .finds("integer-overflow", "inferred")
        .says("elements of 2 bytes");
}

#[test]
fn a_launch_that_first_reaches_past_the_limit() {
    let text = "CUdeviceptr x = ALLOC(5 * GIB);
        CUfunction scale = SCRIPTED(\"scale_rows\", 8, 4);
        for (int step = 0; step < 2; step++) {
            FAIL_WITH(step ? 700 : 0);
            cuLaunchKernel(scale, step ? 528384 : 32768, 1, 1, 128, 1, 1, 0, NULL, (void *[]){&x, &(int){4096}}, NULL);
        }
        SYNC();";
    run(text).finds("integer-overflow", "suspected").says("2,164,260,864");
}

#[test]
fn a_negative_size() {
    let text = "ALLOC((size_t)(int)(3 * GIB));";
    run(text).finds("integer-overflow", "inferred").says("-1,073,741,824 bytes");
}

#[test]
fn not_an_address_below_a_small_buffer() {
    let text = "CUdeviceptr x = ALLOC_AT(FAR, MIB);
        FAIL_WITH(700);
        LAUNCH_DUMPED(SCRIPTED(\"scale\", 8), &x);
        return dump();";
    run_dumping("scale", FAR - (4 << 30) + 4096, text)
        .finds("out-of-bounds", "inferred")
        .shows_no_sign_of("integer-overflow");
}

#[test]
fn not_a_large_launch_on_a_small_buffer() {
    let text = "CUdeviceptr x = ALLOC(MIB);
        CUfunction scale = SCRIPTED(\"scale_rows\", 8, 4);
        for (int step = 0; step < 2; step++) {
            FAIL_WITH(step ? 700 : 0);
            cuLaunchKernel(scale, step ? 528384 : 32768, 1, 1, 128, 1, 1, 0, NULL, (void *[]){&x, &(int){4096}}, NULL);
        }
        SYNC();";
    run(text).shows_no_sign_of("integer-overflow");
}
