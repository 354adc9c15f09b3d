//! The hardware has cut the clocks to protect itself. Idling and the power cap are normal.

use crate::evidence::gpu::{Gpu, Throttle};
use crate::report::{Blame, Cause, Finding, Grade};

pub fn now(gpu: &Gpu) -> Option<Finding> {
    let (why, part) = gpu.throttling.iter().flatten().find_map(|reason| match reason {
        Throttle::HardwareThermal => Some(("it is too hot", "cooling")),
        Throttle::PowerBrake => Some(("the machine has pulled its power brake", "power supply")),
        _ => None,
    })?;
    let summary = format!("{gpu} runs at half speed or less because {why}");
    let temperature = gpu.temperature_celsius.map(|c| format!(", at {c} C")).unwrap_or_default();
    let next = format!(
        "have the machine's {part} checked; to watch it: nvidia-smi -q -d PERFORMANCE -i {}",
        gpu.index
    );
    let finding = Finding::new(Cause::Hardware, Grade::Observed, summary, next);
    let evidence = format!("NVML says that hardware slowdown is active{temperature}");
    Some(finding.because([evidence]).blaming(Blame::Hardware))
}

#[cfg(test)]
mod tests {
    use super::super::healthy;
    use super::*;

    #[test]
    fn only_an_emergency_is_a_problem() {
        use Throttle::*;
        let with = |reasons: &[_]| now(&Gpu { throttling: Some(reasons.to_vec()), ..healthy() });
        assert_eq!(with(&[Idle, PowerCap, ClockSetting, SoftwareThermal, HardwareSlowdown]), None);
        assert!(with(&[HardwareSlowdown, HardwareThermal]).unwrap().next.contains("cooling"));
        assert!(with(&[PowerBrake]).unwrap().next.contains("power supply"));
    }
}
