//! Takes native stacks as addresses. The supervisor finds their names later.

use std::ffi::CStr;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use super::loader;
use super::recorder::{CACHE_LIMIT, Log, key_of, mix};
use super::thread::Thread;
use crate::wire::PROBE_NAME;
use crate::wire::event::{Event, Key};
use crate::wire::unwind::{Registers, Rule};

const DEEPEST: usize = 160;

/// What is known of one return address.
#[derive(Clone, Copy, Default)]
struct Site {
    rule: Option<Rule>,
    /// One more than the module's index, or zero.
    module: u16,
    in_evaluator: bool,
    frameworks: Frameworks,
}

/// Which frameworks a stack passes through.
#[derive(Clone, Copy, Default)]
pub struct Frameworks {
    pub torch: bool,
    pub xla: bool,
}

struct Module {
    /// A hash of its path and address.
    place: Key,
    key: Key,
    bias: u64,
    path: String,
    is_probe: bool,
}

pub struct NativeStacks {
    sites: FxHashMap<u64, Site>,
    modules: Vec<Module>,
    frames: Vec<(u16, u64)>,
    /// CPython's evaluation loop. Beyond it the Python stack says more, at far less cost.
    evaluator: Option<u64>,
    unloads: u64,
    loads: u64,
}

impl NativeStacks {
    pub fn new(evaluator: Option<u64>) -> Self {
        let (sites, modules, frames) = Default::default();
        Self { sites, modules, frames, evaluator, unloads: 0, loads: 0 }
    }

    pub fn capture(
        &mut self,
        log: &mut Log,
        start: Registers,
        thread: &Thread,
        in_python: bool,
    ) -> (Key, Frameworks) {
        let unloads = loader::UNLOADS.load(Relaxed);
        if unloads != self.unloads || self.sites.len() + DEEPEST >= CACHE_LIMIT {
            self.sites.clear();
            self.modules.clear();
            self.unloads = unloads;
        }
        let stack = thread.stack_above(start.sp);
        let read = |address: u64| {
            let inside = stack.contains(&address) && stack.end - address >= 8;
            // SAFETY: the word lies in this thread's stack, above its stack pointer.
            inside.then(|| unsafe { (address as *const u64).read_unaligned() })
        };
        let (mut key, mut frameworks, mut next) =
            (mix(1, unloads), Frameworks::default(), Some(start));
        self.frames.clear();
        while let Some(now) = next.filter(|_| self.frames.len() < DEEPEST) {
            let site = self.sites.get(&now.pc).copied().unwrap_or_else(|| self.learn(now.pc));
            if site.in_evaluator && in_python {
                break;
            }
            self.frames.push((site.module, now.pc));
            key = mix(key, now.pc);
            frameworks.torch |= site.frameworks.torch;
            frameworks.xla |= site.frameworks.xla;
            next = site.rule.and_then(|rule| rule.step(now, read));
        }
        if log.needs(key) {
            self.define(log, key);
        }
        (key, frameworks)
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
                    let path = full_path(&path);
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
            let paths: Vec<String> = loader::paths().iter().map(|path| full_path(path)).collect();
            for paths in paths.chunks(128) {
                log.write(&Event::Libraries { paths: paths.to_vec() });
            }
        }
    }
}

fn full_path(path: &CStr) -> String {
    let path = path.to_string_lossy();
    let full = match path.is_empty() {
        true => std::env::current_exe(),
        false => std::path::absolute(&*path),
    };
    full.map_or_else(|_| path.to_string(), |full| full.to_string_lossy().into_owned())
}
