//! The driver can no longer reach a GPU.

use crate::evidence::gpu::Gpu;
use crate::report::{Blame, Cause, Finding, Grade};

pub fn now(gpu: &Gpu) -> Option<Finding> {
    let summary = format!("{gpu} has fallen off the bus or stopped answering the driver");
    let next = "reboot the machine; if it happens again, have the card's power, cooling and \
                seating checked";
    gpu.lost.then(|| {
        Finding::new(Cause::Hardware, Grade::Observed, summary, next)
            .because(["NVML answers NVML_ERROR_GPU_IS_LOST for it".to_owned()])
            .blaming(Blame::Hardware)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lost_is_not_the_same_as_forbidden() {
        let lost = now(&Gpu { index: 3, lost: true, ..Gpu::default() }).unwrap();
        assert!(lost.summary.starts_with("GPU 3 has fallen off the bus"));
        assert_eq!(now(&Gpu { unreadable: Some("no permission".into()), ..Gpu::default() }), None);
    }
}
