//! The GPU's memory ran out, and most of it has none of this run's allocations behind it.

use super::out_of_memory::shortage;
use crate::diagnosis::run::incident::Case;
use crate::evidence::calls::Device;
use crate::render::words::{bytes, counted};
use crate::report::{Blame, Cause, Finding, Grade};

/// Contexts and loaded code take this much without any allocation.
const OVERHEAD: u64 = 2 << 30;

pub fn check(case: &Case<'_>) -> Option<Finding> {
    let shortage = shortage(case).filter(|shortage| !shortage.is_absurd() && !shortage.is_host)?;
    let (failure, run) = (shortage.failure, case.run);
    let device = failure.device.as_ref().filter(|_| !case.view.process.ledger.incomplete)?;
    let used = device.memory.checked_sub(failure.free_memory?)?;
    // A pool or a reserved range can hold more than its allocations do.
    let unexplained = used.saturating_sub(failure.held);
    if unexplained < (device.memory / 2).max(OVERHEAD) {
        return None;
    }
    let siblings = held_by_siblings(case, device, failure.call.ms);
    let gpu = run.gpus.latest.as_ref().and_then(|machine| machine.gpu_at(&device.bus_id));
    let samples = || {
        run.gpus.memory.iter().filter(|sample| {
            Some(sample.gpu) == gpu.map(|gpu| gpu.index) && sample.ms <= failure.call.ms
        })
    };
    let at_start = samples().next().map_or(0, |sample| sample.used_bytes);
    let ours = run
        .processes
        .iter()
        .filter(|process| !process.devices.is_empty() || process.pid == case.view.process.pid)
        .count();
    let strangers =
        samples().next_back().map_or(0, |sample| sample.processes.len().saturating_sub(ours));

    let gap = format!(
        "{} of the GPU's memory is in use, and this process's allocations account for {}",
        bytes(used),
        bytes(failure.held)
    );
    let (cause, grade, summary, why) = match () {
        () if siblings > unexplained / 2 => (
            Cause::DeviceContention,
            Grade::Inferred,
            "other processes of this run fill the same GPU",
            format!("they hold {}", bytes(siblings)),
        ),
        () if at_start > unexplained / 2 => (
            Cause::DeviceContention,
            Grade::Inferred,
            "another process holds most of the GPU's memory",
            format!("{} was in use when the run began", bytes(at_start)),
        ),
        () if strangers > 0 => (
            Cause::DeviceContention,
            Grade::Inferred,
            "another process holds most of the GPU's memory",
            format!("NVML lists {} beside this run's", counted(strangers as u64, "process")),
        ),
        () => (
            Cause::DeviceContention,
            Grade::Suspected,
            "the GPU's memory filled up with no allocation behind it",
            "that points at another process, the driver or an attached debugger".into(),
        ),
    };
    let next = "see who holds it with nvidia-smi, and give each process its own GPU with CUDA_VISIBLE_DEVICES; under cuda-gdb, try without it";
    Some(
        Finding::new(cause, grade, summary, next)
            .because([gap, why, shortage.evidence])
            .blaming(Blame::Environment),
    )
}

fn held_by_siblings(case: &Case<'_>, card: &Device, ms: u64) -> u64 {
    let others = case.run.processes.iter().filter(|process| {
        process.pid != case.view.process.pid && process.ended_ms.is_none_or(|ended| ended >= ms)
    });
    let totals = others.flat_map(|process| {
        // A process that has only allocated has not described its GPUs.
        let is_card = move |ordinal: u32| {
            process
                .devices
                .values()
                .find(|device| device.ordinal == ordinal)
                .map_or(ordinal == card.ordinal, |device| device.bus_id == card.bus_id)
        };
        process.ledger.totals.iter().filter(move |(ordinal, _)| is_card(*ordinal))
    });
    totals.fold(0, |sum, (_, total)| sum.saturating_add(total.at(ms)))
}
