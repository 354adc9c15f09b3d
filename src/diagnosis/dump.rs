//! What a GPU core dump says by itself.

use super::{address, names, own_code::OwnCode};
use crate::{
    evidence::dump::{self, Direction, Dump, Kind},
    human,
    report::{Blame, Cause, Certainty, Fault, Finding, Frame, Grade, Outcome, Report, Site},
};

const RERUN: &str = "run the program as `gpudiag run --dump -- CMD`";

pub fn diagnose(dump: &Dump) -> Report {
    let mut report = match &dump.faults[..] {
        [] => without_fault(dump),
        [first, ..] => with_fault(dump, first),
    };
    report.unseen.extend(dump.lost.iter().cloned());
    report
}

fn without_fault(dump: &Dump) -> Report {
    let summary = match dump.lost[..] {
        [] => "the core dump shows no fault: it may have been taken on request or at a breakpoint",
        _ => "the part of the core dump that could be read shows no fault",
    };
    Report { notes: describe(dump), ..Report::new(Outcome::Unknown, summary) }
}

fn with_fault(dump: &Dump, first: &dump::Fault) -> Report {
    let agree = dump.faults.iter().all(|fault| fault.exception == first.exception);
    let mut fault = Fault {
        error: if agree { first.exception.error.clone() } else { None },
        message: agree.then(|| first.exception.name.clone()),
        evidence: describe(dump),
        ..Fault::default()
    };
    let summary = if let Some(culprit) = dump.culprit() {
        fault.certainty = Certainty::Exact;
        fault.site = site(culprit);
        format!("{} stopped with {}", kernel_of(culprit), exception_of(culprit))
    } else if dump.faults.iter().all(dump::Fault::names_its_kernel) {
        fault.certainty = Certainty::Narrowed;
        fault.candidates = dump.faults.iter().map(site).collect();
        format!(
            "{} kernels faulted, and the core dump does not say which was first",
            dump.faults.len()
        )
    } else {
        "the GPU faulted, but the core dump does not say in which kernel".to_owned()
    };

    let mut report = Report::new(Outcome::Fault, summary);
    for finding in dump.faults.iter().flat_map(findings) {
        if !report.findings.iter().any(|f| (f.cause, f.grade) == (finding.cause, finding.grade)) {
            report.findings.push(finding);
        }
    }
    report.findings.sort_by_key(|finding| finding.grade);
    if dump.culprit().is_some_and(|culprit| culprit.frames.iter().all(|f| f.line.is_none())) {
        report.unseen.push("the kernel's source line: build it with `nvcc -lineinfo`".to_owned());
    }
    report.unseen.push(format!("the host code that launched the kernel: {RERUN}"));
    report.fault = Some(fault);
    report
}

/// The kernel and, if the faulting instruction is known, its source lines.
pub fn site(fault: &dump::Fault) -> Site {
    let stack = if fault.precise { frames(fault) } else { Vec::new() };
    let innermost = || stack.iter().find(|frame| frame.line.is_some()).cloned();
    Site {
        kernel: fault.symbol.as_deref().map(names::kernel),
        symbol: fault.symbol.clone(),
        location: OwnCode::default().location(&stack).or_else(innermost),
        stack,
        device: Some(fault.device),
        grid: fault.kernel.as_ref().map(|kernel| kernel.grid),
        block: fault.kernel.as_ref().map(|kernel| kernel.block),
        ..Site::default()
    }
}

fn frames(fault: &dump::Fault) -> Vec<Frame> {
    let frame = |frame: &dump::CodeFrame| Frame {
        file: frame.file.clone(),
        line: frame.line,
        function: frame.function.as_deref().map(names::kernel),
        ..Frame::default()
    };
    fault.frames.iter().map(frame).collect()
}

/// The causes that one fault shows or suggests, with no knowledge of the program's allocations.
pub fn findings(fault: &dump::Fault) -> Vec<Finding> {
    let kernel = kernel_of(fault);
    let place =
        site(fault).location.map_or("in that kernel".to_owned(), |at| format!("at {}", at.place()));
    let finding = |cause, grade, summary: &str, next: String| {
        let evidence =
            access_of(fault).unwrap_or_else(|| format!("the GPU reported {}", exception_of(fault)));
        let blame = (grade != Grade::Suspected).then_some(Blame::Program);
        let finding = Finding::new(cause, grade, format!("{kernel} {summary}"), next);
        Finding { blame, ..finding.because([evidence]) }
    };
    let suspect = |cause, summary| {
        finding(cause, Grade::Suspected, summary, format!("{RERUN} to see who owned the memory"))
    };
    let sanitize = || "run the program as `compute-sanitizer CMD`".to_owned();
    let lowest = fault.address_range().map(|(lowest, _)| lowest);
    match fault.kind() {
        Kind::Trap | Kind::Assert => {
            let next = format!("read the check {place}, then fix the input that fails it");
            vec![finding(
                Cause::DeviceAssert,
                Grade::Observed,
                "stopped itself: a check failed",
                next,
            )]
        }
        Kind::Misaligned => {
            let summary = "used an address that is not a multiple of the access's size";
            let next =
                format!("align the pointer used {place}, or access it through a smaller type");
            vec![finding(Cause::MisalignedAccess, Grade::Observed, summary, next)]
        }
        Kind::OutOfRange => {
            let summary = "went outside its shared or local memory";
            let next = format!(
                "check the index {place} against the array and the launch's shared memory size"
            );
            vec![finding(Cause::OutOfBounds, Grade::Inferred, summary, next)]
        }
        Kind::IllegalAddress if lowest.is_some_and(address::is_null) => {
            let next = format!("check that the pointer used {place} was allocated and passed in");
            vec![finding(Cause::NullPointer, Grade::Inferred, "used a null pointer", next)]
        }
        Kind::IllegalAddress => {
            let mut suspects = vec![
                suspect(Cause::OutOfBounds, "may have gone past the end of a buffer"),
                suspect(Cause::UseAfterFree, "may have used memory that was already freed"),
                suspect(Cause::HostPointer, "may have been given a pointer to host memory"),
            ];
            if lowest.is_none() {
                suspects.push(suspect(Cause::NullPointer, "may have used a null pointer"));
            }
            suspects
        }
        Kind::StackOverflow => {
            let next = "bound its recursion, or raise cudaLimitStackSize with cudaDeviceSetLimit";
            vec![finding(
                Cause::OutOfBounds,
                Grade::Inferred,
                "overflowed its stack",
                next.to_owned(),
            )]
        }
        Kind::Other if fault.exception.code.is_none() => {
            vec![finding(
                Cause::DeviceAssert,
                Grade::Suspected,
                "may have stopped itself",
                sanitize(),
            )]
        }
        Kind::Other => {
            let summary = "may have used a bad pointer, or memory that a stray write had changed";
            vec![finding(Cause::OutOfBounds, Grade::Suspected, summary, sanitize())]
        }
    }
}

/// What the dump shows, as sentences for a report's evidence.
pub fn describe(dump: &Dump) -> Vec<String> {
    let mut sentences = Vec::new();
    for fault in &dump.faults {
        let device = dump.devices.iter().find(|device| device.id == fault.device);
        let name = device.and_then(|device| device.name.as_ref());
        let gpu = format!(
            "CUDA device {}{}",
            fault.device,
            name.map_or(String::new(), |n| format!(" ({n})"))
        );
        let exception = exception_of(fault);
        sentences.push(match fault.names_its_kernel() {
            true => format!("the core dump shows {exception} in {} on {gpu}", kernel_of(fault)),
            false => format!("the core dump shows {exception} on {gpu}, but not in which kernel"),
        });
        if fault.names_its_kernel() {
            sentences.extend([instruction_of(fault), threads_of(fault)].into_iter().flatten());
        }
        sentences.extend(access_of(fault));
    }
    let bystanders = dump.faults.iter().filter(|fault| !fault.names_its_kernel());
    let running = bystanders.flat_map(|fault| &fault.kernel).chain(&dump.other_kernels);
    let name = |kernel: &dump::Kernel| {
        kernel.symbol.as_deref().map_or("an unnamed kernel".to_owned(), names::kernel)
    };
    let mut running: Vec<_> = running.map(name).collect();
    running.sort();
    running.dedup();
    if !running.is_empty() {
        let more = running.split_off(running.len().min(5)).len();
        let more = if more == 0 { String::new() } else { format!(" and {more} more") };
        let also = if dump.faults.iter().any(dump::Fault::names_its_kernel) { "also " } else { "" };
        sentences.push(format!("{also}on the GPU at the time: {}{more}", running.join(", ")));
    }
    sentences
}

fn kernel_of(fault: &dump::Fault) -> String {
    match fault.symbol.as_deref() {
        Some(symbol) if fault.names_its_kernel() => format!("kernel {}", names::kernel(symbol)),
        _ => "a kernel".to_owned(),
    }
}

fn exception_of(fault: &dump::Fault) -> String {
    match (fault.kind(), fault.exception.code) {
        (Kind::Trap, _) => "a trap".to_owned(),
        (Kind::Assert, _) => "a failed assert".to_owned(),
        (_, None) => "a trap or a breakpoint".to_owned(),
        (_, Some(_)) => format!("\"{}\"", fault.exception.name),
    }
}

fn instruction_of(fault: &dump::Fault) -> Option<String> {
    let frames = frames(fault);
    let mut lines = frames.iter().filter(|frame| frame.line.is_some()).map(Frame::place);
    let offset = fault.offset.map(|offset| format!("offset {offset:#x} of the kernel"));
    let place = match (lines.next(), lines.next_back()) {
        (None, _) => offset?,
        (Some(line), None) => line,
        (Some(line), Some(outermost)) => format!("{line}, reached from {outermost}"),
    };
    Some(match fault.precise {
        true => format!("the instruction that faulted is at {place}"),
        false => {
            format!("the warp halted at {place}, some time after the instruction that faulted")
        }
    })
}

fn threads_of(fault: &dump::Fault) -> Option<String> {
    let xyz = |[x, y, z]: [u32; 3]| format!("({x},{y},{z})");
    let block = xyz(fault.block?);
    let who = match &fault.threads[..] {
        [] => "a thread".to_owned(),
        [only] => format!("thread {}", xyz(only.index)),
        [first, .., last] => {
            let verb = match fault.kind() {
                Kind::Trap | Kind::Assert => "",
                _ => "one or more of ",
            };
            format!(
                "{verb}{} threads from {} to {}",
                fault.threads.len(),
                xyz(first.index),
                xyz(last.index)
            )
        }
    };
    Some(match fault.warps {
        0 | 1 => format!("{who} of block {block} faulted"),
        warps => format!(
            "{who} of block {block} faulted, as did {}",
            human::counted(warps - 1, "other warp")
        ),
    })
}

fn access_of(fault: &dump::Fault) -> Option<String> {
    let access = fault.access?;
    let verb = match access.direction {
        Direction::Read => "reads",
        Direction::Write => "writes",
        Direction::Atomic => "atomically updates",
    };
    let at = match fault.address_range() {
        None => "an address that the dump no longer shows".to_owned(),
        Some((lowest, highest)) if lowest == highest => format!("{lowest:#x}"),
        Some((lowest, highest)) => format!("addresses from {lowest:#x} to {highest:#x}"),
    };
    Some(format!("the instruction {verb} {} at {at}", human::counted(access.bytes.into(), "byte")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::dump::synthetic::*;

    fn report_on(scene: &Scene) -> Report {
        diagnose(&dump::parse(&scene.bytes()).unwrap())
    }

    fn bad_read(exception: u32, pointer: u64) -> Scene {
        Scene::faulting(exception, &[NOP, LOAD, USE, EXIT], 2, pointer)
    }

    fn top_cause(scene: &Scene) -> (Cause, Grade) {
        report_on(scene).findings.first().map(|finding| (finding.cause, finding.grade)).unwrap()
    }

    #[test]
    fn an_illegal_address_is_placed_exactly_and_its_cause_left_open() {
        let mut scene = bad_read(14, 0x7f00_0000_0000);
        scene.kernels.push(("_Z4fillPf", vec![EXIT]));
        let report = report_on(&scene);
        assert_eq!(report.summary, "kernel scale stopped with \"Warp Illegal Address\"");
        assert!(report.findings.iter().all(|finding| finding.grade == Grade::Suspected));
        let fault = report.fault.unwrap();
        assert_eq!(fault.certainty, Certainty::Exact);
        assert_eq!(fault.site.location.unwrap().to_string(), "/src/util.cuh:3 in fetch");
        let evidence = [
            "the core dump shows \"Warp Illegal Address\" in kernel scale on CUDA device 3 (Test GPU)",
            "the instruction that faulted is at util.cuh:3, reached from model.cu:11",
            "one or more of 32 threads from (64,0,0) to (95,0,0) of block (7,1,0) faulted",
            "the instruction reads 4 bytes at addresses from 0x7f000000000c to 0x7f0000000104",
            "also on the GPU at the time: fill",
        ];
        assert_eq!(fault.evidence, evidence);
    }

    #[test]
    fn causes_follow_the_exception_and_the_address() {
        assert_eq!(top_cause(&bad_read(14, 0x400)), (Cause::NullPointer, Grade::Inferred));
        assert_eq!(top_cause(&bad_read(14, 4 << 20)), (Cause::OutOfBounds, Grade::Suspected));
        assert_eq!(top_cause(&bad_read(6, 0x401)), (Cause::MisalignedAccess, Grade::Observed));
        assert_eq!(top_cause(&bad_read(5, 0)), (Cause::OutOfBounds, Grade::Inferred));
        assert_eq!(top_cause(&bad_read(99, 0)).1, Grade::Suspected);
        let overflow = report_on(&Scene::faulting(5, &[NOP, SPILL, EXIT], 2, 0));
        assert_eq!(overflow.findings[0].summary, "kernel scale overflowed its stack");
        let trapped = Warp { halted_at: 1, broken: true, ..Warp::default() };
        let trap = (Cause::DeviceAssert, Grade::Observed);
        assert_eq!(top_cause(&Scene::of(&[TRAP, EXIT], trapped)), trap);
        assert_eq!(top_cause(&Scene::faulting(4, &[NOP, TRAP, EXIT], 2, 0)), trap);
    }

    #[test]
    fn two_faulted_kernels_are_candidates() {
        let mut scene = bad_read(14, 0);
        scene.kernels.push(("_Z4fillPf", vec![TRAP, EXIT]));
        scene.warps.push(Warp { kernel: 1, halted_at: 1, broken: true, ..Warp::default() });
        let fault = report_on(&scene).fault.unwrap();
        assert_eq!((fault.certainty, fault.error), (Certainty::Narrowed, None));
        let kernels: Vec<_> = fault.candidates.into_iter().filter_map(|site| site.kernel).collect();
        assert_eq!(kernels, ["scale", "fill"]);
    }

    #[test]
    fn what_the_gpu_did_not_pin_down_is_not_claimed() {
        let mut scene = bad_read(14, 0);
        scene.warps[0].faulted_at = None;
        assert_eq!(report_on(&scene).fault.unwrap().site.location, None);
        scene.warps[0].exception = 10;
        let device_wide = report_on(&scene).fault.unwrap();
        assert_eq!((device_wide.certainty, device_wide.site.kernel), (Certainty::Unknown, None));
    }

    #[test]
    fn a_dump_without_a_fault_is_not_called_clean() {
        let report = report_on(&Scene::of(&[EXIT], Warp::default()));
        assert_eq!((report.outcome, report.fault), (Outcome::Unknown, None));
        assert_eq!(report.notes, ["on the GPU at the time: scale"]);
    }
}
