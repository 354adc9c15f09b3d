//! Launches a captured kernel again.

pub mod format;
#[allow(unsafe_code)]
mod gpu;
mod place;

use std::ffi::CString;
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use format::{Kind, Replay};
use gpu::{Gpu, Kernel};

use crate::codes;
use crate::evidence::check::Problem;
use crate::wire::capture::{Chunk, words};

const LARGEST_CODE: u64 = 1 << 30;

/// Gives the launch's error, if it had one. An `Err` means that it never came to the launch.
pub fn run(
    folder: &Path,
    replay: &Replay,
    device: u32,
    tell: &dyn Fn(&str),
) -> Result<Option<String>> {
    let failed = |problem: Problem| anyhow!(describe(&problem));
    let gpu =
        Gpu::open(device).map_err(failed).context("cannot open the GPU; try `gpudiag check`")?;
    // Before the module takes any of the addresses.
    let moves = place::place(&gpu, &replay.regions, replay.placement, tell)
        .map_err(failed)
        .context("cannot get the memory that the kernel had")?;
    let kernel = load(&gpu, folder, replay)?;
    let mut starts = Vec::new();
    for region in &replay.regions {
        starts.push(match &region.kind {
            Kind::Global(name) => gpu
                .global(kernel, &CString::new(name.as_str())?)
                .map_err(failed)
                .with_context(|| format!("cannot find the variable {name}"))?,
            _ => moves.of(region.address).unwrap_or(region.address),
        });
    }
    let moved = |address| {
        replay.region_at(address).map(|at| starts[at] + (address - replay.regions[at].address))
    };
    if let Some(name) = &replay.contents {
        let mut file = BufReader::new(format::open(&folder.join("data").join(name))?);
        let damaged = || format!("data/{name} is damaged. Copy the folder again");
        while let Some(chunk) = Chunk::read(&mut file).with_context(damaged)? {
            let mut bytes = chunk.bytes().with_context(damaged)?;
            if replay.embeds_pointers {
                relocate(chunk.address, &mut bytes, moved);
            }
            let start = moved(chunk.address).with_context(damaged)?;
            gpu.write(start, &bytes).map_err(failed).context("cannot fill the memory")?;
        }
    }
    let mut parameters = replay.parameters.clone();
    relocate(0, &mut parameters, moved);
    gpu.synchronize().map_err(failed).context("cannot fill the memory")?;
    match gpu.launch(kernel, replay, &parameters).and_then(|()| gpu.synchronize()) {
        Ok(()) => Ok(None),
        Err(Problem::Call { code, .. }) => Ok(Some(codes::driver(code).name)),
        Err(problem) => Err(failed(problem)),
    }
}

fn load(gpu: &Gpu, folder: &Path, replay: &Replay) -> Result<Kernel> {
    let (name, mut refusals) = (CString::new(replay.kernel.as_str())?, Vec::new());
    for file in &replay.code {
        match gpu.load(&format::read(&folder.join("code").join(file), LARGEST_CODE)?, &name) {
            Ok(kernel) => return Ok(kernel),
            Err(problem) => refusals.push(format!("code/{file}: {}", describe(&problem))),
        }
    }
    bail!(
        "cannot load the kernel ({}). It may need the GPU model it came from",
        refusals.join("; ")
    )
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

        #[test]
        fn chunks_come_back_and_cut_ones_are_refused(
            bytes in prop::collection::vec(1..4u8, 1..300),
            cut in any::<prop::sample::Index>(),
        ) {
            let mut file = Vec::new();
            Chunk::write(&mut file, 77, &bytes).unwrap();
            let chunk = Chunk::read(&mut &file[..]).unwrap().unwrap();
            prop_assert_eq!((chunk.address, chunk.bytes().unwrap()), (77, bytes));
            prop_assert!(Chunk::read(&mut &file[..1 + cut.index(file.len() - 1)]).is_err());
        }
    }
}
