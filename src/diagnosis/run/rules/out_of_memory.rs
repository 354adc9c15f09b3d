//! The GPU had too little free memory, whatever the status said.

use crate::diagnosis::run::incident::Case;
use crate::diagnosis::run::view;
use crate::evidence::calls::Library;
use crate::evidence::run::ledger::Holder;
use crate::evidence::run::process::Failure;
use crate::render::words::{bytes, counted};
use crate::report::{Blame, Cause, Finding, Grade};

/// Less than a library needs for its handle and kernels.
const NEARLY_NOTHING: u64 = 128 << 20;
const OUT_OF_MEMORY: u32 = 2;
const HOLDERS_SHOWN: usize = 2;

/// A failure for want of memory.
pub struct Shortage<'a> {
    pub failure: &'a Failure,
    pub grade: Grade,
    pub wanted: Option<u64>,
    pub is_host: bool,
    pub evidence: String,
}

pub fn shortage<'a>(case: &Case<'a>) -> Option<Shortage<'a>> {
    let failure = case.failure()?;
    let is_refusal =
        |other: &Failure| other.library == Library::Driver && other.code == OUT_OF_MEMORY;
    let inner = case.view.process.failures.iter().rfind(|inner| {
        is_refusal(inner)
            && inner.call.in_library
            && inner.call.thread == failure.call.thread
            && inner.launches == failure.launches
            && inner.call.tick < failure.call.tick
    });
    let name = view::status(failure).name;
    let grade = match () {
        () if is_refusal(failure) => Grade::Observed,
        () if failure.library == Library::Driver => return None,
        () if inner.is_some() && failure.free_memory.is_some() => Grade::Observed,
        () if name.contains("DEVICE_ALLOC")
            || name.ends_with("ALLOC_FAILED")
            || failure.free_memory.is_some_and(|free| free < NEARLY_NOTHING) =>
        {
            Grade::Inferred
        }
        () => return None,
    };
    let refusal = Some(failure).filter(|failure| is_refusal(failure)).or(inner);
    let allocation = refusal.filter(|refusal| {
        ["cuMemAlloc", "cuMemCreate", "cuMemHostAlloc"]
            .iter()
            .any(|start| refusal.call.api.starts_with(start))
            && !refusal.call.api.ends_with("Pitch")
    });
    let wanted = allocation.and_then(|allocation| allocation.arguments.get(1).copied());
    let is_host = refusal.is_some_and(|refusal| refusal.call.api.contains("Host"));
    let asked = wanted.map_or("failed".into(), |wanted| format!("asked for {}", bytes(wanted)));
    let card = failure.free_memory.zip(failure.device.as_ref()).filter(|_| !is_host).map(
        |(free, device)| {
            format!(" with {} of the GPU's {} free", bytes(free), bytes(device.memory))
        },
    );
    Some(Shortage {
        failure,
        grade,
        wanted,
        is_host,
        evidence: format!("{} {asked}{}", failure.call.api, card.unwrap_or_default()),
    })
}

impl<'a> Shortage<'a> {
    /// Who held the memory that ran out, largest first.
    pub fn holders(&self) -> impl Iterator<Item = &'a Holder> {
        let device =
            self.failure.device.as_ref().map(|device| device.ordinal).filter(|_| !self.is_host);
        self.failure.holders.iter().filter(move |holder| holder.device == device)
    }

    /// The request could not be met even by an empty GPU.
    pub fn is_absurd(&self) -> bool {
        !self.is_host
            && self
                .wanted
                .zip(self.failure.device.as_ref())
                .is_some_and(|(wanted, device)| device.memory > 0 && wanted > device.memory)
    }
}

pub fn check(case: &Case<'_>) -> Option<Finding> {
    let shortage = shortage(case)?;
    let (view, failure) = (case.view, shortage.failure);
    if shortage.is_absurd() {
        let finding = Finding::new(
            Cause::OutOfMemory,
            shortage.grade,
            "one allocation is larger than the whole GPU",
            "check how its size is computed: a shape may be wrong, or a count negative",
        );
        return Some(finding.because([shortage.evidence]).blaming(Blame::Program));
    }
    let summary = match failure.library {
        Library::Driver if shortage.is_host => "the host has no more memory to pin".to_owned(),
        Library::Driver => "the GPU ran out of memory".to_owned(),
        _ => format!(
            "the GPU ran out of memory, which {} reported as {}",
            failure.call.api,
            view::status(failure).name
        ),
    };
    let shares = shortage
        .holders()
        .take(HOLDERS_SHOWN)
        .filter(|holder| holder.bytes.now() >= failure.held / 20)
        .map(|holder| {
            format!(
                "{} holds {} in {}",
                view.path(&holder.call),
                bytes(holder.bytes.now()),
                counted(holder.allocations.saturating_sub(holder.frees), "allocation")
            )
        });
    let next = match failure.library {
        Library::Driver => "hold less: use a smaller batch, or free what is no longer needed",
        _ => {
            "leave the library some room: hold less, or call torch.cuda.empty_cache() first if a framework caches the memory"
        }
    };
    // A holder is to blame only if it has most of the memory and more than the request.
    let largest = shortage
        .holders()
        .next()
        .filter(|holder| holder.bytes.now() > (failure.held / 2).max(shortage.wanted.unwrap_or(0)));
    let finding = Finding::new(Cause::OutOfMemory, shortage.grade, summary, next)
        .because([shortage.evidence.clone()].into_iter().chain(shares));
    Some(Finding {
        culprit: largest.and_then(|holder| view.culprit("most of it was allocated", &holder.call)),
        ..finding.blaming(Blame::Program)
    })
}
