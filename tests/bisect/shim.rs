//! The Python shim, with real PyTorch on the CPU.

use std::process::Command;

use crate::support::succeed;

#[test]
#[ignore = "needs GPUDIAG_TEST_TORCH, a Python that has PyTorch"]
fn the_shim_describes_the_failing_op() {
    let python = std::env::var_os("GPUDIAG_TEST_TORCH").expect("GPUDIAG_TEST_TORCH is not set");
    succeed(
        Command::new(python)
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/bisect/shim_cases.py")),
    );
}
