//! Reads what a process left behind at a crash or a fatal error.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::arch::unwind::{Registers, Rule};
use crate::capture::symbols::elf::Unwinder;
use crate::capture::symbols::raw::{Binary, RawStack};
use crate::wire::PROBE_NAME;
use crate::wire::maps::{Mapping, mappings};
use crate::wire::python::Code;
use crate::wire::shared::Crash;

const DEEPEST: usize = 128;

/// The host's private data, with neighbours joined. A GPU's addresses are either inaccessible or
/// shared mappings of a device.
pub fn host_memory(maps: &[u8]) -> Vec<(u64, u64)> {
    let mut ranges: Vec<(u64, u64)> = Vec::new();
    for mapping in mappings(&String::from_utf8_lossy(maps)).filter(|mapping| {
        matches!(mapping.access, "rw-p" | "r--p") && !mapping.path.starts_with("/dev/")
    }) {
        match ranges.last_mut() {
            Some((_, end)) if *end == mapping.start => *end = mapping.end,
            _ => ranges.push((mapping.start, mapping.end)),
        }
    }
    ranges
}

/// The native and Python stacks of the thread that crashed.
pub fn stacks(crash: &Crash) -> (RawStack, RawStack) {
    let records = crash.python.to_vec();
    let (mut rest, mut python) = (&records[..], Vec::new());
    while let Ok(((code, offset), after)) = postcard::take_from_bytes::<(Code<'_>, u32)>(rest) {
        python.push((Arc::new(code.into()), offset));
        rest = after;
    }
    (RawStack::Native(unwind(crash)), RawStack::Python(python))
}

fn unwind(crash: &Crash) -> Vec<(Arc<Binary>, u64)> {
    let (stack, maps) = (crash.stack.to_vec(), crash.maps.to_vec());
    let maps = String::from_utf8_lossy(&maps);
    let code: Vec<Mapping<'_>> =
        mappings(&maps).filter(|mapping| mapping.access.contains('x')).collect();
    let start = Registers::from_words(crash.registers.each_ref().map(|word| word.load(Relaxed)));
    let read = |address: u64| {
        Some(u64::from_le_bytes(
            *stack.get(address.checked_sub(start.sp)? as usize..)?.first_chunk()?,
        ))
    };
    let mut modules: Vec<(Arc<Binary>, Option<Unwinder>)> = Vec::new();
    let (mut frames, mut next) = (Vec::new(), Some(start));
    for depth in 0..DEEPEST {
        let Some(now) = next else { break };
        // Above the first frame the address is that of the instruction after a call.
        let pc = now.pc.saturating_sub(u64::from(depth > 0));
        let Some(mapping) = code.iter().find(|mapping| (mapping.start..mapping.end).contains(&pc))
        else {
            // A call through a wild pointer has only left its return address.
            next = if depth == 0 { Rule::ENTRY.step(now, read) } else { None };
            continue;
        };
        let index = modules
            .iter()
            .position(|(binary, _)| binary.path == mapping.path)
            .unwrap_or_else(|| {
                let binary = Binary::open(mapping.path);
                let unwinder = binary.file.as_ref().and_then(Unwinder::read);
                modules.push((binary, unwinder));
                modules.len() - 1
            });
        let (binary, Some(unwinder)) = &modules[index] else { break };
        let Some(address) = unwinder.address_of(pc - mapping.start + mapping.offset) else { break };
        if !binary.path.contains(PROBE_NAME) {
            frames.push((binary.clone(), address));
        }
        next = unwinder.rule(address).and_then(|rule| rule.step(now, read));
    }
    frames
}
