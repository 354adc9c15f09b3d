//! The exception codes of `cudadebugger.h`, and the errors that programs get for them.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Exception {
    /// A `CUDBGException_t`. A trap has none.
    pub code: Option<u32>,
    pub name: String,
    pub kind: Kind,
    /// The runtime's name for the error that the program gets, where that is known.
    pub error: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Trap,
    Assert,
    IllegalAddress,
    /// Outside the block's shared memory or the thread's local memory.
    OutOfRange,
    Misaligned,
    StackOverflow,
    Other,
}

const ASSERT: u32 = 12;
const DEVICE_WIDE: [u32; 2] = [3, 10];

const KNOWN: [(u32, &str, Kind, Option<&str>); 22] = [
    (1, "Lane Illegal Address", Kind::IllegalAddress, Some("cudaErrorIllegalAddress")),
    (2, "Lane User Stack Overflow", Kind::StackOverflow, None),
    (3, "Device Hardware Stack Overflow", Kind::StackOverflow, Some("cudaErrorHardwareStackError")),
    (4, "Warp Illegal Instruction", Kind::Other, Some("cudaErrorIllegalInstruction")),
    (5, "Warp Out-of-range Address", Kind::OutOfRange, Some("cudaErrorIllegalAddress")),
    (6, "Warp Misaligned Address", Kind::Misaligned, Some("cudaErrorMisalignedAddress")),
    (7, "Warp Invalid Address Space", Kind::Other, Some("cudaErrorInvalidAddressSpace")),
    (8, "Warp Invalid PC", Kind::Other, Some("cudaErrorInvalidPc")),
    (9, "Warp Hardware Stack Overflow", Kind::StackOverflow, Some("cudaErrorHardwareStackError")),
    (10, "Device Illegal Address", Kind::IllegalAddress, Some("cudaErrorIllegalAddress")),
    (11, "Lane Misaligned Address", Kind::Misaligned, Some("cudaErrorMisalignedAddress")),
    (ASSERT, "Warp Assert", Kind::Assert, Some("cudaErrorAssert")),
    (13, "Lane Syscall Error", Kind::Other, None),
    (14, "Warp Illegal Address", Kind::IllegalAddress, Some("cudaErrorIllegalAddress")),
    (15, "Lane Non-migratable System Atomic", Kind::Other, None),
    (16, "Lane Invalid System Atomic", Kind::Other, None),
    (17, "Cluster Out-of-range Address", Kind::OutOfRange, None),
    (18, "Cluster Block Not Present", Kind::Other, None),
    (19, "Warp Stack Canary", Kind::Other, None),
    (20, "Warp Tensor Memory Access Check", Kind::Other, None),
    (21, "Warp Tensor Memory Leak", Kind::Other, Some("cudaErrorTensorMemoryLeak")),
    (22, "Warp Call Requires Newer Driver", Kind::Other, None),
];

impl Exception {
    pub fn numbered(code: u32) -> Self {
        match KNOWN.iter().find(|known| known.0 == code) {
            Some(&(_, name, kind, error)) => Self::new(Some(code), name, kind, error),
            None => Self::new(Some(code), &format!("Exception {code}"), Kind::Other, None),
        }
    }

    pub fn trap() -> Self {
        Self::new(None, "Trap", Kind::Trap, Some("cudaErrorLaunchFailure"))
    }

    /// A trap inside the function that a failed `assert` calls.
    pub fn trap_in_assert() -> Self {
        Self { code: None, ..Self::numbered(ASSERT) }
    }

    /// A halted warp whose code could not be read.
    pub fn trap_or_breakpoint() -> Self {
        Self::new(None, "Trap or Breakpoint", Kind::Other, None)
    }

    /// These are reported for the whole GPU, so the warps that carry them may be bystanders.
    pub fn is_device_wide(&self) -> bool {
        self.code.is_some_and(|code| DEVICE_WIDE.contains(&code))
    }

    fn new(code: Option<u32>, name: &str, kind: Kind, error: Option<&str>) -> Self {
        Self { code, name: name.to_owned(), kind, error: error.map(String::from) }
    }
}
