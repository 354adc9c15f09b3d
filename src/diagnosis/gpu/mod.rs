//! What NVML's readings mean: the health of a machine, and what happened to it during a run.

mod ecc;
mod lost;
mod recovery;
mod repair;
mod slowdown;
mod unusable;

use crate::evidence::gpu::{Gpu, Machine};
use crate::report::Finding;

/// The machine's real problems, strongest first. A healthy machine has none.
pub fn health(machine: &Machine) -> Vec<Finding> {
    let rules =
        [lost::now, repair::failed, ecc::now, repair::pending, recovery::now, slowdown::now];
    let of_gpus = rules.iter().flat_map(|rule| machine.gpus.iter().filter_map(rule));
    let mut findings: Vec<Finding> = of_gpus.chain(unusable::now(machine)).collect();
    findings.sort_by_key(|finding| finding.grade);
    findings
}

fn reset_step(gpu: &Gpu) -> String {
    format!(
        "stop the jobs on this GPU and have it reset (sudo nvidia-smi --gpu-reset -i {}) or the \
         machine rebooted; then run gpudiag check",
        gpu.index
    )
}

const VENDOR_STEP: &str = "move the job to another GPU, and give the machine's owner or vendor \
                           the output of: sudo nvidia-bug-report.sh";

/// The H100 that these rules were checked against, at rest.
#[cfg(test)]
fn healthy() -> Gpu {
    use crate::evidence::gpu::{ComputeMode, Ecc, Recovery, Repairs};
    let (zero, no) = (Some(0), Some(false));
    Gpu {
        name: Some("NVIDIA H100 80GB HBM3".into()),
        pci_bus_id: Some("00000000:00:06.0".into()),
        ecc: Ecc {
            enabled: Some(true),
            corrected: zero,
            uncorrected: zero,
            lifetime_corrected: zero,
            lifetime_uncorrected: zero,
        },
        remapped_rows: Repairs { correctable: zero, uncorrectable: zero, pending: no, failed: no },
        recovery_action: Some(Recovery::None),
        throttling: Some(Vec::new()),
        temperature_celsius: Some(33),
        compute_mode: Some(ComputeMode::Default),
        mig_enabled: no,
        display_attached: Some(true),
        display_active: no,
        ..Gpu::default()
    }
}

#[cfg(test)]
fn machine_of(gpus: impl Into<Vec<Gpu>>) -> Machine {
    Machine { gpus: gpus.into(), ..Machine::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_healthy_gpu_and_one_with_no_readings_have_no_problem() {
        assert_eq!(health(&machine_of([healthy(), Gpu::default()])), []);
    }
}
