//! Launches a saved kernel again, from a reproducer's folder or from a scene.

pub mod change;
pub mod format;
#[allow(unsafe_code)]
mod gpu;
mod place;
pub mod worker;

use std::ffi::CString;
use std::io::BufReader;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use format::{Kind, Placement, Region, Replay};
use gpu::{Gpu, Kernel};
use place::Moves;

use crate::capture::check::driver::Driver;
use crate::codes;
use crate::evidence::calls::Device;
use crate::evidence::check::Problem;
use crate::evidence::replay::WIDEST_MARGIN;
use crate::evidence::scene::{Chunk, words};

const LARGEST_CODE: u64 = 1 << 30;
const LONGEST_LIST: usize = 1 << 20;

/// Replays a reproducer's folder, and gives what `Engine::launch` does.
pub fn run(
    folder: &Path,
    replay: &Replay,
    device: u32,
    tell: &dyn Fn(&str),
) -> Result<Option<String>> {
    let engine = Engine::open(device, &replay.regions, replay.placement, tell)?;
    let code = replay.code.iter().map(|name| folder.join("code").join(name));
    let kernel = engine.load(&replay.kernel, code.map(|file| format::read(&file, LARGEST_CODE)))?;
    let Some(name) = &replay.contents else { return engine.launch(kernel, replay, []) };
    let mut file = BufReader::new(format::open(&folder.join("data").join(name))?);
    let chunks = std::iter::from_fn(|| Chunk::read(&mut file).transpose());
    let memory = chunks.map(|chunk| {
        let piece = chunk.and_then(|chunk| Ok((chunk.address, chunk.bytes()?)));
        piece.with_context(|| format!("data/{name} is damaged. Copy the folder again"))
    });
    engine.launch(kernel, replay, memory)
}

/// The ordinal of the same card if this machine has it, or else the same ordinal, or else 0.
pub fn device_like(wanted: &Device) -> u32 {
    let cards = Driver::start().and_then(Driver::cards).unwrap_or_default();
    let same = cards.iter().find(|card| card.pci_bus_id == wanted.bus_id);
    same.or(cards.get(wanted.ordinal as usize)).map_or(0, |card| card.ordinal)
}

/// A GPU with the program's memory laid out on it.
struct Engine {
    gpu: Gpu,
    moves: Moves,
    /// Buffers that the next launch finds in another place, each with where it starts there.
    copies: Vec<(Range<u64>, u64)>,
}

impl Engine {
    /// The memory is placed before any module can take its addresses.
    fn open(
        device: u32,
        regions: &[Region],
        placement: Placement,
        tell: &dyn Fn(&str),
    ) -> Result<Self> {
        let gpu = Gpu::open(device).map_err(failed);
        let gpu = gpu.context("cannot open the GPU; try `gpudiag check`")?;
        let moves = place::place(&gpu, regions, placement, tell).map_err(failed);
        let moves = moves.context("cannot get the memory that the kernel had")?;
        Ok(Self { gpu, moves, copies: Vec::new() })
    }

    fn has_moved_memory(&self) -> bool {
        !self.moves.is_identity()
    }

    /// Takes the kernel from the first image that has it.
    fn load(
        &self,
        name: &str,
        images: impl IntoIterator<Item = Result<Vec<u8>>>,
    ) -> Result<Kernel> {
        let (name, mut refusals) = (CString::new(name)?, Vec::new());
        for image in images {
            match self.gpu.load(&image?, &name) {
                Ok(kernel) => return Ok(kernel),
                Err(problem) => refusals.push(describe(&problem)),
            }
        }
        refusals.dedup();
        let refusals = refusals.join("; ");
        bail!("cannot load the kernel ({refusals}). It may need the GPU model it came from")
    }

    /// The address of a new buffer of zeros.
    fn zeros(&self, size: u64) -> Result<u64> {
        let start = self.gpu.allocate(size).map_err(failed)?;
        self.gpu.clear(start, size).map(|()| start).map_err(failed)
    }

    /// The address of a new list of pointers, all with this value.
    fn pointers_to(&self, address: u64) -> Result<u64> {
        let list = address.to_le_bytes().repeat(LONGEST_LIST);
        let start = self.gpu.allocate(list.len() as u64).map_err(failed)?;
        self.gpu.write(start, &list).map(|()| start).map_err(failed)
    }

    /// Makes a variable of the kernel's module point to an address.
    fn set_pointer(&self, kernel: Kernel, name: &str, address: u64) -> Result<()> {
        let variable = self.gpu.global(kernel, &CString::new(name)?).map_err(failed)?;
        self.gpu.write(variable, &address.to_le_bytes()).map_err(failed)
    }

    /// New memory of at least this size, between two unmapped pages.
    fn island(&self, size: u64) -> Result<Range<u64>> {
        let map = |page: u64| {
            let size = size.next_multiple_of(page);
            let gap = u64::from(WIDEST_MARGIN).next_multiple_of(page);
            let start = self.gpu.reserve(size + 2 * gap, 0)? + gap;
            self.gpu.map(start, size).map(|()| start..start + size)
        };
        self.gpu.page().and_then(map).map_err(failed)
    }

    fn beside(&self, other: Kernel, name: &str) -> Result<Kernel> {
        self.gpu.beside(other, &CString::new(name)?).map_err(failed)
    }

    /// Gives the launch's error, if it had one. An `Err` means that it never came to the launch.
    /// `memory` is in pieces at the program's addresses, and the rest is zeroed.
    fn launch(
        &self,
        kernel: Kernel,
        replay: &Replay,
        memory: impl IntoIterator<Item = Result<(u64, Vec<u8>)>>,
    ) -> Result<Option<String>> {
        let (gpu, unfilled) = (&self.gpu, "cannot fill the memory");
        let mut starts = Vec::new();
        for region in &replay.regions {
            let start = match &region.kind {
                Kind::Global(name) => gpu
                    .global(kernel, &CString::new(name.as_str())?)
                    .map_err(failed)
                    .with_context(|| format!("cannot find the variable {name}"))?,
                _ => self.moves.of(region.address).unwrap_or(region.address),
            };
            if region.kind == Kind::Live {
                gpu.clear(start, region.size).map_err(failed).context(unfilled)?;
            }
            starts.push(start);
        }
        let moved = |address| {
            replay.region_at(address).map(|at| starts[at] + (address - replay.regions[at].address))
        };
        let given = |address| {
            let copy = self.copies.iter().find(|(old, _)| (old.start..=old.end).contains(&address));
            copy.map(|(old, start)| start + (address - old.start)).or_else(|| moved(address))
        };
        for piece in memory {
            let (address, mut bytes) = piece?;
            if replay.embeds_pointers {
                relocate(address, &mut bytes, given);
            }
            let start = moved(address).context("the saved memory is damaged")?;
            gpu.write(start, &bytes).map_err(failed).context(unfilled)?;
        }
        for (old, start) in &self.copies {
            let from = moved(old.start).context("the buffer was not saved")?;
            gpu.copy(*start, from, old.end - old.start).map_err(failed).context(unfilled)?;
        }
        let mut parameters = replay.parameters.clone();
        relocate(0, &mut parameters, given);
        gpu.synchronize().map_err(failed).context(unfilled)?;
        match gpu.launch(kernel, replay, &parameters).and_then(|()| gpu.synchronize()) {
            Ok(()) => Ok(None),
            Err(Problem::Call { code, .. }) => Ok(Some(codes::driver(code).name)),
            Err(problem) => Err(failed(problem)),
        }
    }
}

fn failed(problem: Problem) -> anyhow::Error {
    anyhow!(describe(&problem))
}

/// Rewrites the addresses among bytes that were at `address`.
fn relocate(address: u64, bytes: &mut [u8], moved: impl Fn(u64) -> Option<u64>) {
    let changes = words(address, bytes).filter_map(|(at, word)| Some((at, moved(word)?)));
    for (at, word) in changes.collect::<Vec<_>>() {
        bytes[at..at + 8].copy_from_slice(&word.to_le_bytes());
    }
}

fn describe(problem: &Problem) -> String {
    match problem {
        Problem::Call { function, code, .. } => {
            format!("{function} returned {}", codes::driver(*code).name)
        }
        Problem::Unavailable(why) => why.clone(),
        other => format!("{other:?}"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const SAVED: &str = r#"{"format": 1, "kernel": "crop", "code": ["0.cubin"], "grid": [1, 1, 1],
        "block": [256, 1, 1], "shared": 0, "cluster": null, "cooperative": false,
        "parameters": "10200000000000000700000000000000", "offsets": [0, 8], "placement": "guarded",
        "regions": [{"address": "0x2000", "size": 64, "kind": "live"},
                    {"address": "0x9000", "size": 8, "kind": {"global": "bias"}}],
        "contents": null, "embeds_pointers": false}"#;

    #[test]
    fn format_1_is_read_and_only_its_addresses_move() {
        let mut replay = Replay::parse(SAVED.as_bytes()).unwrap();
        let known = replay.clone();
        relocate(0, &mut replay.parameters, |word| known.region_at(word).map(|_| word + 0x1000));
        assert_eq!(words(0, &replay.parameters).collect::<Vec<_>>(), [(0, 0x3010), (8, 7)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_changed_description_is_refused_or_sound(at in 0..SAVED.len(), text in "[0-9a-f]{0,18}") {
            let changed = [&SAVED[..at], &text, &SAVED[at + 1..]].concat();
            if let Ok(replay) = Replay::parse(changed.as_bytes()) {
                prop_assert!(replay.regions.iter().all(|r| replay.region_at(r.address).is_some()));
                prop_assert!(replay.offsets.iter().all(|&o| o as usize <= replay.parameters.len()));
            }
        }
    }
}
