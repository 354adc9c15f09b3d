//! Reads a GPU core dump into a small extract, with no debugger.
//!
//! The format is the one that NVIDIA's `cudacoredump.h` describes: an ELF file whose sections are
//! tables of devices, grids, multiprocessors, blocks, warps and threads.

mod access;
mod container;
mod cubin;
mod exception;
mod extract;
mod faults;
mod lines;
mod modules;
mod sass;
mod stops;
#[cfg(test)]
pub mod synthetic;
mod tables;
#[cfg(test)]
mod tests;

use std::{
    fs::{self, File},
    io::{Read, Seek},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use container::Container;
pub use container::is_dump;
pub use exception::Kind;
pub use extract::{Access, CodeFrame, Device, Direction, Dump, Fault, Kernel, Thread};

/// Reads the dump at `path`. Memory use does not grow with the GPU memory that it holds.
pub fn read(path: &Path) -> Result<Dump> {
    let attempt = || {
        // Opening a pipe would wait for a writer, and the reader has to seek.
        ensure!(fs::metadata(path)?.is_file(), "it is not a plain file: save the dump to one");
        extract(File::open(path)?)
    };
    attempt().with_context(|| format!("cannot read the GPU core dump {}", path.display()))
}

/// Reads a dump that is already in memory.
#[cfg(any(test, fuzzing))]
pub fn parse(bytes: &[u8]) -> Result<Dump> {
    extract(std::io::Cursor::new(bytes))
}

fn extract(mut source: impl Read + Seek) -> Result<Dump> {
    let mut file = Container::open(&mut source)?;
    let mut dump = Dump { driver: tables::driver_version(&mut file), ..Dump::default() };
    for (place, device) in tables::devices(&mut file)? {
        let (faults, others) = faults::on_device(&mut file, place, &device);
        dump.faults.extend(faults);
        dump.other_kernels.extend(others);
        dump.devices.push(device);
    }
    dump.lost = file.into_lost();
    Ok(dump)
}
