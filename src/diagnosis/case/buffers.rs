//! The buffers that a piece of work was given, and what was saved of them.

use std::ops::Range;

use super::Case;
use super::parameters::{self, Pointer};
use crate::diagnosis::address::{Class, Surroundings, Target};
use crate::evidence::run::op::Op;
use crate::evidence::run::work::Work;
use crate::evidence::scene::{SavedLaunch, Scene, words};

/// Lists of indices and tables of pointers are far smaller. Replays search the rest.
const MOST_BYTES_READ: u64 = 4 << 20;
const MOST_LINKS: usize = 1 << 16;

/// A pointer among the parameters that leads into live memory.
pub struct Buffer {
    pub pointer: Pointer,
    /// The tensor where that is known, and otherwise the whole allocation.
    pub extent: Range<u64>,
}

pub struct BrokenLink<'a> {
    /// The parameter that holds the array.
    name: String,
    entry: usize,
    address: u64,
    pub class: Class<'a>,
}

impl BrokenLink<'_> {
    pub fn describe(&self) -> String {
        let Self { name, entry, address, .. } = self;
        format!(
            "{name} is an array of pointers to GPU memory, but its entry {entry} was {address:#x}"
        )
    }
}

impl Buffer {
    /// The bytes from the pointer to the end.
    pub fn room(&self) -> u64 {
        self.extent.end - self.pointer.address
    }

    /// Its bytes from the pointer on, as far as they were saved.
    pub fn saved_in(&self, scene: &Scene) -> Vec<u8> {
        let start = self.pointer.address;
        scene.contents.read_prefix(start..start + self.room().min(MOST_BYTES_READ))
    }
}

impl<'a> Case<'a> {
    /// The shim's description of the op that failed.
    pub fn op(&self) -> Option<&'a Op> {
        let call = self.only().map(|only| &only.work.call).or(self.failure().map(|it| &it.call))?;
        self.run.ops.get(&(self.view.process.pid, call.thread))
    }

    /// Whether the shim would see the program's ops.
    pub fn runs_pytorch(&self) -> bool {
        self.view.process.libraries.iter().any(|path| path.contains("libtorch_python"))
    }

    pub fn scene(&self) -> Option<&'a Scene> {
        self.run.scenes.iter().find(|scene| scene.pid == self.view.process.pid)
    }

    /// The launch at fault, if that is settled and was saved.
    pub fn saved(&self) -> Option<(&'a Scene, &'a SavedLaunch)> {
        let only = self.only()?;
        self.run.saved_launch(self.view.process.pid, only.work, only.node)
    }

    pub fn buffers(&self, work: &Work) -> Vec<Buffer> {
        let (ledger, tick) = (&self.view.process.ledger, work.call.tick);
        let buffer = |pointer: Pointer| {
            let allocated = ledger.buffer_at(pointer.address, tick)?.range();
            // Mapped memory comes in pieces, and a tensor can span many.
            let tensors = self.op().into_iter().flat_map(Op::tensors);
            let mut storages = tensors.map(|(_, tensor)| tensor.storage.range());
            let storage = storages.find(|range| range.contains(&pointer.address));
            Some(Buffer { pointer, extent: storage.unwrap_or(allocated) })
        };
        let mut pointers = parameters::pointers(self.view, work);
        pointers.sort_by_key(Pointer::may_be_stale);
        pointers.into_iter().filter_map(buffer).collect()
    }

    /// An entry that leads to no GPU memory, in a saved array whose other entries all do.
    pub fn broken_link(&self) -> Option<BrokenLink<'a>> {
        let (work, (scene, _)) = (self.wild_access()?.inner(), self.saved()?);
        let around = self.surroundings(&[]);
        let is_live = |word: &u64| scene.allocation_at(*word).is_some();
        self.buffers(work).into_iter().find_map(|buffer| {
            let saved = buffer.saved_in(scene);
            let entries: Vec<u64> = words(buffer.pointer.address, &saved)
                .map(|(_, word)| word)
                .take(MOST_LINKS)
                .collect();
            // What follows the last good entry may never have been filled in.
            let entries = &entries[..entries.iter().rposition(is_live)?];
            let mut broken = entries.iter().enumerate().filter(|(_, word)| !is_live(word));
            let (entry, &address) = broken.next()?;
            let is_table = broken.all(|(_, other)| *other == address)
                && entries.iter().filter(|word| is_live(word)).count() * 4 >= entries.len() * 3;
            is_table.then(|| BrokenLink {
                name: buffer.pointer.name,
                entry,
                address,
                class: around.classify(address),
            })
        })
    }

    /// For the classifier of addresses.
    pub fn surroundings(&self, buffers: &[Buffer]) -> Surroundings<'a> {
        let process = self.view.process;
        let target =
            |it: &Buffer| Target { pointer: it.pointer.address, extent: Some(it.extent.clone()) };
        Surroundings {
            ledger: Some(&process.ledger),
            host: process.fatal.as_ref().map_or(&[], |fatal| &fatal.host_memory),
            buffers: buffers.iter().map(target).collect(),
        }
    }

    /// The lowest address that the faulting instruction used. Only a core dump gives it.
    pub fn bad_address(&self) -> Option<u64> {
        Some(self.dumped()?.address_range()?.0)
    }
}
