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
