//! Xid reports from the kernel log.

use super::search::{Pattern, quote};
use super::{Origin, usual};
use crate::codes::{self, Xid, XidClass};
use crate::evidence::log::{Log, LoggedError};
use crate::report::{Blame, Cause, Fault, Finding, Grade};

/// The number of an error named like "Xid 79".
pub fn number(name: &str) -> Option<u32> {
    name.strip_prefix("Xid ")?.parse().ok()
}

fn reports(log: &Log) -> impl Iterator<Item = (&LoggedError, u32)> {
    let errors = log.errors.iter().filter(|error| !error.harmless);
    errors.filter_map(|error| Some((error, number(error.name.as_deref()?)?)))
}

/// The first Xid that no program can cause. It explains whatever the programs then saw.
pub fn machine_origin(log: &Log) -> Option<Origin> {
    let of_class =
        |class| reports(log).find(|r| codes::xid(r.1).is_some_and(|xid| xid.class == class));
    of_class(XidClass::Hardware).map(|(error, number)| origin(log, error, number))
}

/// The first Xid of any kind, for a log with nothing else.
pub fn any_origin(log: &Log) -> Option<Origin> {
    let informational =
        |number| codes::xid(number).is_some_and(|xid| xid.class == XidClass::Informational);
    reports(log)
        .min_by_key(|report| informational(report.1))
        .map(|(error, number)| origin(log, error, number))
}

fn origin(log: &Log, error: &LoggedError, number: u32) -> Origin {
    let xid = codes::xid(number);
    let evidence = quote(log, error.at, &error.text);
    let findings =
        xid.and_then(|xid| finding(xid, &error.text)).map(|f| f.because([evidence.clone()]));
    let mut fault = Fault {
        error: error.name.clone(),
        message: Some(xid.map_or("gpudiag does not know this Xid", |xid| xid.meaning).to_owned()),
        ..Fault::default()
    };
    if findings.is_none() {
        fault.evidence.push(evidence);
    }
    if xid.is_some_and(|xid| xid.class == XidClass::Application) {
        fault.evidence.push(
            "ordinary faults of programs cause this Xid, so alone it is no sign of bad hardware"
                .into(),
        );
    }
    Origin { at: error.at, fault, findings: findings.into_iter().collect(), causes: causes(number) }
}

/// The usual causes of an Xid, likeliest first.
pub fn causes(number: u32) -> Vec<Cause> {
    use Cause::*;
    match (number, codes::xid(number).map(|xid| xid.class)) {
        (8, _) => vec![WatchdogTimeout, Hang, Hardware],
        (109, _) => vec![Hang, WatchdogTimeout, Hardware, OutOfBounds],
        (13, _) => vec![OutOfBounds, UseAfterFree, MisalignedAccess, Hardware],
        (43, _) => vec![OutOfBounds, DeviceAssert, IndexOutOfRange, Hardware],
        (_, Some(XidClass::Application)) => vec![OutOfBounds, UseAfterFree, HostPointer, Hardware],
        (_, Some(XidClass::Hardware | XidClass::Informational)) => vec![Hardware],
        _ => vec![Hardware, DriverMismatch, Hang],
    }
}

fn finding(xid: &Xid, text: &str) -> Option<Finding> {
    let says = |pattern| Pattern::new(pattern).matches(text);
    let inferred = |cause| Finding { grade: Grade::Inferred, ..usual::suspect(cause) };
    let summary = format!("the driver reports Xid {}: {}", xid.number, xid.meaning);
    let hardware = |grade| Finding::new(Cause::Hardware, grade, summary, xid.action);
    match xid.class {
        XidClass::Hardware => Some(hardware(Grade::Inferred).blaming(Blame::Hardware)),
        XidClass::Driver | XidClass::Informational => Some(hardware(Grade::Suspected)),
        _ if says("Misaligned Address") => Some(inferred(Cause::MisalignedAccess)),
        _ if says("Out Of Range Address") => Some(inferred(Cause::OutOfBounds)),
        _ if says(r"faulted @ 0x0_0000[0-9a-f]{4}\b") => Some(inferred(Cause::NullPointer)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::log::read_output;

    #[test]
    fn a_page_fault_is_not_hardware_and_a_lost_gpu_is() {
        let fault =
            "NVRM: Xid (PCI:0000:01:00): 31, pid=9, MMU Fault: faulted @ 0x0_00000000. Fault\n";
        let log = read_output(fault.as_bytes());
        assert!(machine_origin(&log).is_none());
        assert_eq!(any_origin(&log).unwrap().findings[0].cause, Cause::NullPointer);
        let log = read_output(format!("{fault}NVRM: Xid (PCI:0000:01:00): 79, pid=9").as_bytes());
        assert_eq!(machine_origin(&log).unwrap().fault.error.unwrap(), "Xid 79");
    }
}
