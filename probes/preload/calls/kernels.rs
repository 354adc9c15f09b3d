//! What is known of each kernel: its name, its parameters and the image that it came from.

use rustc_hash::FxHashMap;

use super::Invocation;
use super::action::Launch;
use crate::preload::driver::{Driver, Handle};
use crate::preload::peek;
use crate::preload::recorder::{CACHE_LIMIT, Log, Recorder, key_of};
use crate::preload::roles::ImageCall;
use crate::wire::event::{Event, Key};

/// Names run to kilobytes, so there is a limit on their total size too.
const NAME_BYTES_LIMIT: usize = 3 << 20;
const PARAMETER_BYTES_LIMIT: usize = 32 << 10;
const EXTRA_BUFFER: u64 = 1;
const EXTRA_SIZE: u64 = 2;

struct Kernel {
    key: Key,
    name: String,
    parameters: Vec<(u32, u32)>,
}

#[derive(Default)]
pub struct Kernels {
    known: FxHashMap<Handle, Kernel>,
    known_bytes: usize,
    /// The names that the program asked for, kept only if the driver cannot give them.
    asked: FxHashMap<Handle, String>,
    asked_bytes: usize,
    /// Where the image was that a module, library or kernel came from.
    images: FxHashMap<Handle, u64>,
    buffer: Vec<u8>,
}

impl Kernels {
    pub fn knows(&self, kernel: Handle) -> bool {
        self.known.contains_key(&kernel)
    }

    /// Handles are reused after an unload.
    pub fn forget(&mut self) {
        self.known.clear();
        self.known_bytes = 0;
    }

    /// Its name, and each parameter's offset and size.
    pub fn signature(&self, kernel: Handle) -> (String, Vec<(u32, u32)>) {
        let known = self.known.get(&kernel);
        known.map(|kernel| (kernel.name.clone(), kernel.parameters.clone())).unwrap_or_default()
    }

    pub fn image_of(&self, handle: Handle) -> Option<u64> {
        self.images.get(&handle).copied()
    }

    /// The kernel's key, defined in the log, and its parameters' bytes as the GPU will see them.
    #[inline]
    pub fn read(&mut self, launch: &Launch, log: &mut Log) -> (Key, &[u8]) {
        self.buffer.clear();
        let Some(kernel) = self.known.get(&launch.kernel) else { return (0, &[]) };
        if log.needs(kernel.key) {
            log.write(&Event::Kernel {
                key: kernel.key,
                name: &kernel.name,
                parameters: kernel.parameters.clone(),
            });
        }
        if launch.parameters != 0 {
            for (slot, &(offset, size)) in (launch.parameters..).step_by(8).zip(&kernel.parameters)
            {
                if offset as usize + size as usize > PARAMETER_BYTES_LIMIT {
                    break;
                }
                self.buffer.resize(offset as usize, 0);
                peek::argument_bytes(
                    peek::argument(slot).unwrap_or(0),
                    size as usize,
                    &mut self.buffer,
                );
            }
        } else if let Some((buffer, size)) = packed(launch.extra) {
            peek::argument_bytes(buffer, size.min(PARAMETER_BYTES_LIMIT), &mut self.buffer);
        }
        (kernel.key, &self.buffer)
    }
}

/// The buffer and its size, from a launch's list of extra options.
fn packed(extra: u64) -> Option<(u64, usize)> {
    let (mut buffer, mut size) = (None, None);
    for at in (extra..).step_by(16).take(8) {
        match peek::argument(at)? {
            EXTRA_BUFFER => buffer = peek::argument(at + 8),
            EXTRA_SIZE => size = peek::argument(peek::argument(at + 8)?),
            _ => break,
        }
    }
    buffer.zip(size)
}

/// The kernel's key, which comes from its name and so is the same in every run.
pub fn key(recorder: &Recorder, driver: &Driver, handle: Handle) -> Key {
    let known = || recorder.lock().kernels.known.get(&handle).map(|kernel| kernel.key);
    known().unwrap_or_else(|| {
        learn(recorder, driver, handle);
        known().unwrap_or(0)
    })
}

#[cold]
pub fn learn(recorder: &Recorder, driver: &Driver, handle: Handle) {
    if handle == 0 {
        return;
    }
    let (name, parameters) = driver.describe_kernel(handle);
    let kernels = &mut recorder.lock().kernels;
    let name = name.or_else(|| kernels.asked.get(&handle).cloned()).unwrap_or_default();
    if kernels.known_bytes > NAME_BYTES_LIMIT {
        kernels.forget();
    }
    kernels.known_bytes += name.len() + 8 * parameters.len() + size_of::<Kernel>();
    kernels.known.insert(handle, Kernel { key: key_of((&name, &parameters)), name, parameters });
}

pub fn note_image(call: &Invocation<'_>, driver: &Driver, what: ImageCall) {
    call.recorder.trial.iter().for_each(|trial| trial.image(call, what));
    let kernels = &mut call.recorder.lock().kernels;
    let ImageCall::Derive { named } = what else {
        return match what {
            ImageCall::Load => remember(kernels, call.returned(0), call.arguments.word(1)),
            ImageCall::Unload => kernels.forget(),
            _ => {}
        };
    };
    let (made, source) = (call.returned(0), call.arguments.word(1));
    if let Some(image) = kernels.image_of(source) {
        remember(kernels, made, image);
    }
    if !driver.names_kernels() {
        let name = if named {
            Some(peek::argument_text(call.arguments.word(2)))
        } else {
            kernels.asked.get(&source).cloned()
        };
        let Some(name) = name.filter(|name| kernels.asked.get(&made) != Some(name)) else { return };
        if kernels.asked_bytes > NAME_BYTES_LIMIT {
            kernels.asked.clear();
            kernels.asked_bytes = 0;
        }
        kernels.asked_bytes += name.len() + size_of::<String>();
        kernels.asked.insert(made, name);
        kernels.known.remove(&made);
    }
}

fn remember(kernels: &mut Kernels, handle: Handle, image: u64) {
    if kernels.images.len() >= CACHE_LIMIT {
        kernels.images.clear();
    }
    kernels.images.insert(handle, image);
}
