//! The Xid numbers that the NVIDIA kernel module logs. Meanings follow NVIDIA's Xid catalog.

use XidClass::{Application, Driver, FollowOn, Hardware, Informational};

#[derive(Debug, PartialEq, Eq)]
pub struct Xid {
    pub number: u32,
    pub meaning: &'static str,
    pub class: XidClass,
    /// The first thing to do about it.
    pub action: &'static str,
}

/// What an Xid usually points at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum XidClass {
    /// A program can cause it, so alone it says nothing against the machine.
    Application,
    /// The driver or the GPU's firmware.
    Driver,
    Hardware,
    /// The driver's response to an earlier event.
    FollowOn,
    Informational,
}

const DEBUG: &str = "rerun the program with `gpudiag run -- CMD` to name the kernel";
const RESTART: &str = "restart the job; if it comes back, run `gpudiag check`";
const RESET: &str = "stop the jobs on this GPU and have it reset or the machine rebooted, then run \
                     `gpudiag check`";
const VENDOR: &str = "take this GPU out of service and send the output of \
                      `nvidia-bug-report.sh` to its vendor";
const LINKS: &str = "read `nvidia-smi nvlink --errorcounters`, then have the GPUs reset";
const REBOOT: &str = "reboot the machine, then check the GPU's power, cooling and seating";

const fn row(number: u32, meaning: &'static str, class: XidClass, action: &'static str) -> Xid {
    Xid { number, meaning, class, action }
}

static XIDS: &[Xid] = &[
    row(8, "the GPU stopped making progress", Application, RESTART),
    row(13, "a kernel raised an exception", Application, DEBUG),
    row(31, "GPU memory page fault", Application, DEBUG),
    row(32, "corrupt command stream", Driver, RESTART),
    row(43, "a channel was stopped after a fault in a program", Application, DEBUG),
    row(45, "clean-up after an earlier error or a kill", FollowOn, "read the Xid before it"),
    row(48, "double-bit ECC error", Hardware, RESET),
    row(61, "internal micro-controller warning", Driver, RESET),
    row(62, "internal micro-controller halted", Driver, RESET),
    row(
        63,
        "a memory row was marked for remapping",
        Informational,
        "reset the GPU when it is idle",
    ),
    row(64, "a memory row could not be remapped", Hardware, VENDOR),
    row(69, "graphics engine class error", Application, RESTART),
    row(74, "NVLink error", Hardware, LINKS),
    row(79, "the GPU has fallen off the bus", Hardware, REBOOT),
    row(92, "high rate of single-bit ECC errors", Hardware, VENDOR),
    row(94, "contained memory error", Hardware, RESTART),
    row(95, "uncontained memory error", Hardware, RESET),
    // Faulting programs that share a healthy GPU can raise it.
    row(109, "context switch timed out", Application, RESTART),
    row(110, "security fault", Hardware, RESET),
    row(119, "a call to the GPU's GSP firmware timed out", Driver, RESET),
    row(120, "error in the GPU's GSP firmware", Driver, RESET),
    row(137, "NVLink privilege error", Application, DEBUG),
    row(140, "unrecovered ECC error", Hardware, RESET),
    row(143, "the GPU failed to initialise", Hardware, RESET),
    row(144, "NVLink error", Hardware, LINKS),
    row(149, "NVLink error", Hardware, LINKS),
    row(154, "the GPU's recovery action changed", Informational, "do what the line's text says"),
];

pub fn xid(number: u32) -> Option<&'static Xid> {
    XIDS.iter().find(|xid| xid.number == number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn faults_that_programs_cause_are_not_hardware() {
        assert_eq!([13, 31, 43, 109].map(|n| xid(n).unwrap().class), [Application; 4]);
        assert_eq!(xid(79).unwrap().class, Hardware);
        assert_eq!(xid(9999), None);
    }
}
