//! A process that replays a scene's launches on request, until one fails and takes its context.
//!
//! Requests and answers are lines of JSON on a socket that is the worker's standard input, since
//! kernels and the driver print to the other two streams.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::format::{Kind, Placement};
use super::gpu::Kernel;
use super::{Engine, change, relocate};
use crate::capture::child;
use crate::capture::supervise::dumps;
use crate::evidence::calls::Device;
use crate::evidence::dump::{self, Dump};
use crate::evidence::log;
use crate::evidence::replay::{Change, Ending, Failure, LARGE_HEAP, Margin, WIDEST_MARGIN};
use crate::evidence::run::work::Launch;
use crate::evidence::scene::Scene;

const OUTPUT: &str = "output";
const DUMP: &str = "core.nvcudmp";
/// What stands in for a bad pointer is as large as the launch's other buffers, and at least this.
const SMALLEST_GIVEN_BUFFER: u64 = 64 << 20;
const POLL: Duration = Duration::from_millis(20);
/// How long an ended worker gets to give its GPU memory back.
const EXIT_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Setup {
    /// The run folder, and the number of the scene in it.
    #[serde(skip)]
    pub folder: PathBuf,
    pub scene: usize,
    /// Those of its launches that may be asked for.
    pub launches: Vec<usize>,
    pub placement: Placement,
    /// The one on which the program failed.
    pub device: Device,
    /// Images to try for a kernel whose module the scene lacks.
    pub spare_code: Vec<PathBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    pub launch: usize,
    pub change: Change,
    /// The shape and parameters to use in place of the saved ones.
    pub instead: Option<Launch>,
}

pub struct Answer {
    pub ending: Ending,
    /// The memory was not at the program's addresses.
    pub moved: bool,
    pub dump: Option<Dump>,
}

pub struct Worker {
    child: Option<Child>,
    socket: BufReader<UnixStream>,
    /// Holds its output and its core dump.
    scratch: TempDir,
    moved: bool,
}

/// Why no answer came.
enum Silence {
    Ended,
    TooSlow,
}

impl Worker {
    /// Waits until it has its context and memory, for as long as `waits` agrees.
    pub fn start(setup: &Setup, dumps: bool, waits: &dyn Fn() -> bool) -> Result<Self, String> {
        let mut worker = Self::spawn(&setup.folder, dumps)
            .map_err(|error| format!("gpudiag could not start itself ({error})"))?;
        let ready: Result<Result<bool, String>, _> = worker.ask(setup, waits);
        worker.moved = ready.map_err(|_| worker.why_it_ended())??;
        Ok(worker)
    }

    fn spawn(folder: &Path, dumps: bool) -> io::Result<Self> {
        let (scratch, (ours, theirs)) = (tempfile::tempdir()?, UnixStream::pair()?);
        ours.set_read_timeout(Some(POLL))?;
        let output = File::create(scratch.path().join(OUTPUT))?;
        let mut command = child::own_binary(["replay", "--serve"])?;
        command.arg(folder).stdin(OwnedFd::from(theirs)).process_group(0);
        command.stdout(output.try_clone()?).stderr(output);
        command.env_remove(dumps::SWITCH);
        if dumps {
            dumps::enable(&mut command, &scratch.path().join(DUMP));
        }
        let child = Some(command.spawn()?);
        Ok(Self { child, socket: BufReader::new(ours), scratch, moved: false })
    }

    pub fn replay(&mut self, request: &Request, waits: &dyn Fn() -> bool) -> Answer {
        let answer = self.ask(request, waits);
        let dump = dump::read(&self.scratch.path().join(DUMP)).ok();
        let dumped = dump.as_ref().and_then(|dump| dump.culprit()?.exception.error.clone());
        let mut ending = match (answer, dumped) {
            (Ok(ending), _) => ending,
            (Err(_), Some(error)) => Ending::Failed(Failure { error, assert: None }),
            (Err(Silence::TooSlow), None) => Ending::TimedOut,
            (Err(Silence::Ended), None) => Ending::NotLaunched(self.why_it_ended()),
        };
        if let Ending::Failed(failure) = &mut ending {
            failure.assert = log::read_output(&self.output()).asserts.first().map(Into::into);
        }
        Answer { ending, moved: self.moved, dump }
    }

    pub fn is_running(&mut self) -> bool {
        self.child.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None)))
    }

    fn ask<T: DeserializeOwned>(
        &mut self,
        question: &impl Serialize,
        waits: &dyn Fn() -> bool,
    ) -> Result<T, Silence> {
        send(self.socket.get_ref(), question).map_err(|_| Silence::Ended)?;
        let mut line = Vec::new();
        while let Err(error) = self.socket.read_until(b'\n', &mut line) {
            match error.kind() {
                ErrorKind::WouldBlock if waits() => {}
                ErrorKind::WouldBlock => return Err(Silence::TooSlow),
                _ => break,
            }
        }
        serde_json::from_slice(&line).map_err(|_| {
            self.end();
            Silence::Ended
        })
    }

    fn output(&self) -> Vec<u8> {
        fs::read(self.scratch.path().join(OUTPUT)).unwrap_or_default()
    }

    fn why_it_ended(&self) -> String {
        let output = String::from_utf8_lossy(&self.output()).into_owned();
        let last = output.lines().rfind(|line| !line.trim().is_empty());
        format!("the replay's process ended early ({})", last.unwrap_or("it printed nothing"))
    }

    /// A process that is stuck in the driver may never end, and is not waited for.
    fn end(&mut self) {
        let since = Instant::now();
        self.child.iter_mut().for_each(|child| drop(child.kill()));
        while self.is_running() && since.elapsed() < EXIT_TIME {
            std::thread::sleep(POLL / 10);
        }
        self.child = None;
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.end();
    }
}

fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    socket.write_all(&[serde_json::to_vec(message)?, vec![b'\n']].concat())
}

/// The worker's own side.
pub fn serve(folder: &Path) -> Result<()> {
    // A kernel that never ends must not outlive gpudiag.
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    // The driver aborts the process after a GPU core dump, which must leave no core of its own.
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut lines = BufReader::new(&socket).lines();
    let setup: Setup = serde_json::from_str(&lines.next().context("nothing was asked")??)?;
    let mut server = Server::open(folder, setup).map_err(|error| format!("{error:#}"));
    send(&socket, &server.as_ref().map(|server| server.engine.has_moved_memory()))?;
    let Ok(server) = &mut server else { return Ok(()) };
    for line in lines {
        let ending = match server.replay(serde_json::from_str(&line?)?) {
            Ok(None) => Ending::Passed,
            Ok(Some(error)) => Ending::Failed(Failure { error, assert: None }),
            Err(error) => Ending::NotLaunched(format!("{error:#}")),
        };
        send(&socket, &ending)?;
    }
    Ok(())
}

struct Server {
    setup: Setup,
    scene: Scene,
    engine: Engine,
    /// One of each module that is loaded.
    kernels: HashMap<usize, Kernel>,
    /// Where each buffer that has been given a margin is copied to, by its address.
    islands: HashMap<u64, Range<u64>>,
}

impl Server {
    fn open(folder: &Path, setup: Setup) -> Result<Self> {
        let scene = Scene::read(setup.scene, |name| fs::read(folder.join(name)))
            .map_err(|why| anyhow!("the scene cannot be read ({why})"))?;
        let launches = setup.launches.iter().filter_map(|&launch| scene.launches.get(launch));
        let regions = launches.flat_map(|l| change::describe(&scene, l, setup.placement).regions);
        let mut regions: Vec<_> = regions.collect();
        regions.sort_by_key(|region| (region.address, region.size));
        regions.dedup();
        let device = super::device_like(&setup.device);
        let engine = Engine::open(device, &regions, setup.placement, &|_| {})?;
        Ok(Self { setup, scene, engine, kernels: HashMap::new(), islands: HashMap::new() })
    }

    /// Gives each buffer with its new start, so many bytes from an unmapped page.
    fn give_margin(&mut self, margin: &Margin, bytes: u64) -> Result<Vec<(Range<u64>, u64)>> {
        let place = |buffer: &Range<u64>| {
            let size = buffer.end - buffer.start;
            let island = match self.islands.entry(buffer.start) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    new.insert(self.engine.island(size + u64::from(WIDEST_MARGIN))?)
                }
            };
            self.engine
                .gpu
                .clear(island.start, island.end - island.start)
                .map_err(super::failed)?;
            let start =
                if margin.at_start { island.start + bytes } else { island.end - bytes - size };
            Ok((buffer.clone(), start))
        };
        margin.buffers.iter().map(place).collect()
    }

    fn replay(&mut self, request: Request) -> Result<Option<String>> {
        self.engine.copies = match &request.change {
            Change::Margin(margin, bytes) => self.give_margin(margin, u64::from(*bytes))?,
            _ => Vec::new(),
        };
        let Self { setup, scene, engine, kernels, .. } = self;
        let saved = scene.launches.get(request.launch).context("the scene has no such launch")?;
        let mut replay = change::describe(scene, saved, setup.placement);
        if let Some(Launch { grid, block, shared, parameters, .. }) = request.instead {
            (replay.grid, replay.block) = (grid, block);
            (replay.shared, replay.parameters) = (shared, parameters);
        }
        change::change_launch(&mut replay, &request.change);
        let sizes = || scene.reach(saved).into_iter().map(|buffer| buffer.size);
        let zeros = || engine.zeros(sizes().fold(SMALLEST_GIVEN_BUFFER, u64::max));
        let (mut host, mut stand_in) = (&[][..], 0);
        match &request.change {
            Change::GiveBuffer(at) => change::set_parameter(&mut replay, *at, 8, zeros()? as i64),
            Change::Repoint { host: ranges, to_pointers } => {
                // The program's kernel could then follow them, and only its replay cannot.
                ensure!(!engine.gpu.reads_host_memory(), "this GPU can read host memory");
                host = ranges;
                stand_in = if *to_pointers { engine.pointers_to(zeros()?)? } else { zeros()? };
            }
            Change::LargeHeap => engine.gpu.set_heap(LARGE_HEAP).map_err(super::failed)?,
            _ => {}
        }
        let repointed = |word| {
            let is_host = host.iter().any(|range| range.contains(&word));
            (is_host && scene.allocation_at(word).is_none()).then_some(stand_in)
        };
        relocate(0, &mut replay.parameters, repointed);
        // Only a fresh module has its variables as they were at first.
        let has_variables = replay.regions.iter().any(|r| matches!(r.kind, Kind::Global(_)));
        let loaded = saved.module.and_then(|module| kernels.get(&module));
        let kernel = match (loaded, scene.image(saved)) {
            (Some(&kernel), _) if !has_variables => engine.beside(kernel, &saved.name)?,
            (_, Some(image)) => engine.load(&saved.name, [Ok(image.to_vec())])?,
            (_, None) if setup.spare_code.is_empty() => {
                return Err(anyhow!("the kernel's module was not seen to load"));
            }
            (_, None) => {
                engine.load(&saved.name, setup.spare_code.iter().map(|file| Ok(fs::read(file)?)))?
            }
        };
        if let Change::SetVariable(name) = &request.change {
            engine.set_pointer(kernel, name, zeros()?)?;
        }
        kernels.extend(saved.module.map(|module| (module, kernel)));
        let memory = change::memory(scene, saved, &replay, &request.change).map(|piece| {
            let (address, mut bytes) = piece.context("the scene is damaged")?;
            if !host.is_empty() {
                relocate(address, &mut bytes, repointed);
            }
            Ok((address, bytes))
        });
        engine.launch(kernel, &replay, memory)
    }
}
