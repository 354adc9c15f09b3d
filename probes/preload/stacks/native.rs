//! Takes native stacks as addresses. The supervisor finds their names later.

use std::ffi::CStr;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use crate::arch::unwind::{self, Registers, Rule};
use crate::preload::host::loader;
use crate::preload::host::thread::Thread;
use crate::preload::log::{CACHE_LIMIT, Log, key_of, mix};
use crate::wire::PROBE_NAME;
use crate::wire::event::{Event, Key};

const DEEPEST: usize = 160;
/// How many known stacks are tried before one is unwound afresh.
const FORKS: usize = 6;
const WALKS_LIMIT: usize = 7000;
const WALKED_FRAMES_LIMIT: usize = 150_000;

/// What is known of one return address.
#[derive(Clone, Copy, Default)]
struct Site {
    rule: Option<Rule>,
    /// One more than the module's index, or zero.
    module: u16,
    in_evaluator: bool,
    frameworks: Frameworks,
}

/// The libraries that hold frameworks' allocators.
const POOLS: [&str; 4] = ["libc10_cuda", "xla_", "libtensorflow", "librmm"];

/// Which frameworks a stack passes through.
#[derive(Clone, Copy, Default)]
pub struct Frameworks {
    pub torch: bool,
    pub xla: bool,
    pub nccl: bool,
    /// An allocator that cuts what it gets into many buffers.
    pub pool: bool,
}

struct Module {
    /// A hash of its path and address.
    place: Key,
    key: Key,
    bias: u64,
    path: String,
    is_probe: bool,
}

/// A stack that was unwound before. Finding its return addresses where they were is several times
/// quicker than looking each one up again, in tables that the program has pushed out of the cache.
#[derive(Default)]
struct Walk {
    key: Key,
    frameworks: Frameworks,
    /// The eighth of the ring in which its definition was last found to be recent.
    checked: u64,
    /// Where each return address lay, and what it was.
    returns: Vec<(u64, u64)>,
}

pub struct NativeStacks {
    walks: FxHashMap<Key, Walk>,
    walked_frames: usize,
    sites: FxHashMap<u64, Site>,
    modules: Vec<Module>,
    frames: Vec<(u16, u64)>,
    /// CPython's evaluation loop. Beyond it the Python stack says more, at far less cost.
    evaluator: Option<u64>,
    program: String,
    unloads: u64,
    loads: u64,
}

impl NativeStacks {
    pub fn new(evaluator: Option<u64>) -> Self {
        let (sites, modules, frames, walks) = Default::default();
        let (walked_frames, unloads, loads) = (0, 0, 0);
        let program = loader::program().unwrap_or_default();
        Self { sites, modules, frames, walks, walked_frames, evaluator, program, unloads, loads }
    }

    /// `hint` is anything that tends to go with one stack, such as the kernel being launched.
    pub fn capture(
        &mut self,
        log: &mut Log,
        start: Registers,
        thread: &Thread,
        in_python: bool,
        hint: u64,
    ) -> (Key, Frameworks) {
        let unloads = loader::UNLOADS.load(Relaxed);
        if unloads != self.unloads
            || self.sites.len() + DEEPEST >= CACHE_LIMIT
            || self.walked_frames > WALKED_FRAMES_LIMIT
        {
            self.sites.clear();
            self.modules.clear();
            self.walks.clear();
            (self.unloads, self.walked_frames) = (unloads, 0);
        }
        let stack = thread.stack_above(start.sp);
        let read = |address: u64| {
            let inside = stack.contains(&address) && stack.end - address >= 8;
            // SAFETY: the word lies in this thread's stack, above its stack pointer.
            inside.then(|| unsafe { (address as *const u64).read_unaligned() })
        };
        let mut place = mix(mix(start.pc ^ u64::from(in_python), start.sp), hint);
        for _ in 0..FORKS {
            let Some(walk) = self.walks.get_mut(&place) else { break };
            let returns_to = |slot| read(slot).map(unwind::return_address);
            match walk.returns.iter().find(|&&(slot, address)| returns_to(slot) != Some(address)) {
                // Two stacks that start alike are kept apart by the caller at which they differ.
                Some(&(slot, _)) => place = mix(place, returns_to(slot).unwrap_or(0)),
                None if walk.checked == log.eighth() => return (walk.key, walk.frameworks),
                None if log.holds(walk.key) => {
                    walk.checked = log.eighth();
                    return (walk.key, walk.frameworks);
                }
                None => break,
            }
        }

        let mut walk = self.walks.remove(&place).unwrap_or_default();
        self.walked_frames -= walk.returns.capacity();
        (walk.key, walk.frameworks) = (mix(1, unloads), Frameworks::default());
        walk.returns.clear();
        self.frames.clear();
        let mut next = Some(start);
        while let Some(now) = next
            && self.frames.len() < DEEPEST
        {
            let site = self.sites.get(&now.pc).copied().unwrap_or_else(|| self.learn(now.pc));
            if site.in_evaluator && in_python {
                break;
            }
            self.frames.push((site.module, now.pc));
            walk.key = mix(walk.key, now.pc);
            walk.frameworks.torch |= site.frameworks.torch;
            walk.frameworks.xla |= site.frameworks.xla;
            walk.frameworks.nccl |= site.frameworks.nccl;
            walk.frameworks.pool |= site.frameworks.pool;
            next = site.rule.and_then(|rule| rule.step(now, read));
            walk.returns.extend(next.map(|caller| (caller.return_slot(), caller.pc)));
        }
        let found = (walk.key, walk.frameworks);
        if log.needs(walk.key) {
            self.define(log, walk.key);
        }
        if self.walks.len() < WALKS_LIMIT {
            self.walked_frames += walk.returns.capacity();
            self.walks.insert(place, walk);
        }
        found
    }

    #[cold]
    fn learn(&mut self, return_address: u64) -> Site {
        let pc = return_address - 1;
        let found = loader::search(|module| {
            module.segment_at(pc)?;
            Some((
                module.bias(),
                module.path().to_owned(),
                module.unwind_tables().and_then(|tables| tables.rule(pc)),
            ))
        });
        let site = found.map_or_else(Site::default, |(bias, path, rule)| {
            let (place, name) = (key_of((bias, &path)), loader::file_name(&path));
            let index =
                self.modules.iter().position(|module| module.place == place).unwrap_or_else(|| {
                    let path = full_path(&path, &self.program);
                    // A plugin can be rebuilt and loaded again at the same address.
                    let edition = std::fs::metadata(&path)
                        .ok()
                        .map(|file| (file.ino(), file.mtime(), file.mtime_nsec()));
                    self.modules.push(Module {
                        place,
                        key: key_of((place, edition)),
                        bias,
                        path,
                        is_probe: name.starts_with(PROBE_NAME.as_bytes()),
                    });
                    self.modules.len() - 1
                });
            Site {
                rule: rule.map(|(rule, _)| rule),
                module: index as u16 + 1,
                in_evaluator: rule.is_some_and(|(_, function)| Some(function) == self.evaluator),
                frameworks: Frameworks {
                    torch: name.starts_with(b"libtorch"),
                    xla: name.starts_with(b"xla_"),
                    nccl: name.starts_with(b"libnccl"),
                    pool: POOLS.iter().any(|start| name.starts_with(start.as_bytes())),
                },
            }
        });
        self.sites.insert(return_address, site);
        site
    }

    #[cold]
    fn define(&mut self, log: &mut Log, key: Key) {
        let mut frames = Vec::new();
        for &(module, return_address) in &self.frames {
            let module = usize::from(module).checked_sub(1).map(|index| &self.modules[index]);
            let Some(module) = module.filter(|module| !module.is_probe) else { continue };
            if log.needs(module.key) {
                log.write(&Event::Module { key: module.key, path: &module.path });
            }
            frames.push((module.key, return_address - 1 - module.bias));
        }
        log.write(&Event::NativeStack { key, frames });
        self.list_libraries(log);
    }

    /// Writes the list of loaded libraries, if it has changed.
    pub fn list_libraries(&mut self, log: &mut Log) {
        let loads = loader::search(|module| Some(module.loads())).unwrap_or(0);
        if std::mem::replace(&mut self.loads, loads) != loads {
            let paths: Vec<String> =
                loader::paths().iter().map(|path| full_path(path, &self.program)).collect();
            for paths in paths.chunks(128) {
                log.write(&Event::Libraries { paths: paths.to_vec() });
            }
        }
    }
}

fn full_path(path: &CStr, program: &str) -> String {
    if path.is_empty() {
        return program.to_owned();
    }
    let path = path.to_string_lossy();
    std::path::absolute(&*path)
        .map_or_else(|_| path.to_string(), |full| full.to_string_lossy().into_owned())
}
