//! Memory errors that ECC could not correct. Corrected ones harm no result.

use crate::evidence::gpu::Gpu;
use crate::render::words::counted;
use crate::report::{Blame, Cause, Finding, Grade};

/// Errors from before the last reset are left out: that reset put their memory out of use.
pub fn now(gpu: &Gpu) -> Option<Finding> {
    let errors = gpu.ecc.uncorrected.filter(|&errors| errors > 0)?;
    let summary = format!("{gpu} has had uncorrectable memory errors since its last reset");
    let evidence = format!("NVML counts {}", counted(errors, "uncorrectable ECC error"));
    let finding = Finding::new(Cause::Hardware, Grade::Observed, summary, super::reset_step(gpu));
    Some(finding.because([evidence]).blaming(Blame::Hardware))
}

#[cfg(test)]
mod tests {
    use super::super::healthy;
    use super::*;

    #[test]
    fn only_uncorrected_errors_since_the_reset_count() {
        let mut gpu = healthy();
        (gpu.ecc.corrected, gpu.ecc.lifetime_uncorrected) = (Some(40), Some(2));
        assert_eq!(now(&gpu), None);
        gpu.ecc.uncorrected = Some(1);
        assert_eq!(now(&gpu).unwrap().evidence, ["NVML counts 1 uncorrectable ECC error"]);
    }
}
