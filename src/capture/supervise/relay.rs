//! Passes the command's output on unchanged, and keeps a copy.
//!
//! A terminal is stood in for by a terminal, so colours and progress bars stay. Where both streams
//! lead to one place they share one channel, so their order stays too.

use std::fs::File;
use std::io::{self, IsTerminal, Seek};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions, OutputModes, Termios};

use super::keeper::Keeper;
use super::output::Output;

/// How much is still passed on after the command has ended, if its children keep writing.
const LAST_BYTES: usize = 2 << 20;

/// One of gpudiag's own output streams, and the command's stand-in for it.
struct Channel {
    /// 0 for standard output, 1 for standard error.
    stream: usize,
    source: OwnedFd,
}

/// A pseudo-terminal that follows the size of the real one, which follows its modes.
pub struct Terminal {
    stream: usize,
    master: OwnedFd,
    modes: Mutex<Termios>,
}

#[derive(Default)]
pub struct Relays {
    channels: Vec<Channel>,
    terminals: Vec<Arc<Terminal>>,
    /// Standard output where it is a file of its own, which the command keeps, and its start.
    file: Option<(File, u64)>,
    output: Arc<Mutex<Output>>,
    threads: Vec<JoinHandle<Option<String>>>,
    /// Closed to tell the threads that the command has ended.
    running: Option<UnixStream>,
}

pub fn destination(stream: usize) -> BorrowedFd<'static> {
    if stream == 0 { rustix::stdio::stdout() } else { rustix::stdio::stderr() }
}

impl Relays {
    pub fn attach(command: &mut Command, gaps: &mut Vec<String>) -> Self {
        let mut relays = Self::default();
        let identity = |stream| {
            rustix::fs::fstat(destination(stream)).ok().map(|file| (file.st_dev, file.st_ino))
        };
        let shared = identity(0) == identity(1);
        relays.file = if shared { None } else { readable_file() };
        for stream in usize::from(shared || relays.file.is_some())..2 {
            let attached = relays.open(stream).and_then(|(source, end)| {
                if stream == 0 || shared {
                    command.stdout(end.try_clone()?);
                }
                if stream == 1 {
                    command.stderr(end);
                }
                relays.channels.push(Channel { stream, source });
                Ok(())
            });
            gaps.extend(attached.err().map(|error| {
                format!("some of the program's output, which could not be relayed ({error})")
            }));
        }
        relays
    }

    /// The end to read from, and the end for the command.
    fn open(&mut self, stream: usize) -> io::Result<(OwnedFd, OwnedFd)> {
        let real = destination(stream);
        if !real.is_terminal() {
            return io::pipe().map(|(reader, writer)| (reader.into(), writer.into()));
        }
        let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        pty::grantpt(&master).and_then(|()| pty::unlockpt(&master))?;
        let end = rustix::fs::open(
            pty::ptsname(&master, Vec::new())?,
            OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        // The real terminal turns line feeds into line breaks; doing it twice would change the bytes.
        let mut modes = termios::tcgetattr(real)?;
        modes.output_modes.remove(OutputModes::OPOST);
        termios::tcsetattr(&end, OptionalActions::Now, &modes)?;
        let terminal = Terminal {
            stream,
            master: master.try_clone()?,
            modes: Mutex::new(termios::tcgetattr(&master)?),
        };
        terminal.resize();
        self.terminals.push(Arc::new(terminal));
        Ok((master, end))
    }

    pub fn terminals(&self) -> Vec<Arc<Terminal>> {
        self.terminals.clone()
    }

    pub fn mirror_modes(&self) {
        self.terminals.iter().for_each(|terminal| terminal.mirror_modes());
    }

    pub fn start(&mut self) -> Option<Arc<Keeper>> {
        let sources: Vec<_> =
            self.channels.iter().map(|channel| (channel.stream, channel.source.as_fd())).collect();
        let keeper = Keeper::start(&sources).ok().map(Arc::new);
        let (running, ended) =
            UnixStream::pair().ok().map(|(ours, theirs)| (ours, Arc::new(theirs))).unzip();
        self.running = running;
        for Channel { stream, source } in self.channels.drain(..) {
            let (output, keeper, ended, terminals) =
                (self.output.clone(), keeper.clone(), ended.clone(), self.terminals.clone());
            self.threads.push(thread::spawn(move || {
                let seen = |bytes: &[u8]| {
                    terminals.iter().for_each(|terminal| terminal.mirror_modes());
                    lock(&output).add(stream, bytes);
                };
                let error = copy(&source, stream, ended.as_deref(), seen).err()?;
                if error != Errno::PIPE {
                    return Some(format!("the program's output could not all be passed on ({error}); the run folder has its head and tail"));
                }
                // With the last reader gone the command gets SIGPIPE, as it would have.
                keeper.inspect(|keeper| keeper.let_go(stream));
                None
            }));
        }
        keeper
    }

    /// The output so far, and whether some is left out.
    pub fn output(&self, pin: bool) -> (String, bool) {
        let mut relayed = lock(&self.output);
        if pin {
            relayed.pin();
        }
        let filed = self
            .file
            .as_ref()
            .map(|(file, start)| Output::of_file(file, *start))
            .unwrap_or_default();
        let mut text = filed.text();
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        (text + &relayed.text(), filed.cut || relayed.cut)
    }

    /// Passes on what the command wrote before it ended, and says what went wrong.
    pub fn finish(&mut self) -> Vec<String> {
        self.running = None;
        let problems =
            self.threads.drain(..).filter_map(|thread| thread.join().ok().flatten()).collect();
        self.mirror_modes();
        problems
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A program may seek in a file, which a pipe would not allow.
fn readable_file() -> Option<(File, u64)> {
    let stdout = destination(0);
    let status = rustix::fs::fstat(stdout)
        .ok()
        .filter(|file| FileType::from_raw_mode(file.st_mode).is_file())?;
    let appends = rustix::fs::fcntl_getfl(stdout).ok()?.contains(OFlags::APPEND);
    let position = File::from(stdout.try_clone_to_owned().ok()?).stream_position().ok()?;
    let file = File::open(format!("/proc/self/fd/{}", stdout.as_raw_fd())).ok()?;
    Some((file, if appends { status.st_size as u64 } else { position }))
}

/// Copies until the source ends, or until `ended` is closed and nothing is waiting.
///
/// Only a reader that has gone away stops it early. After any other error the output is still
/// drained, or the command would block.
pub fn copy(
    source: &OwnedFd,
    stream: usize,
    ended: Option<&UnixStream>,
    seen: impl Fn(&[u8]),
) -> Result<(), Errno> {
    rustix::io::ioctl_fionbio(source, true)?;
    let (mut buffer, mut left, mut result) = (vec![0; 64 << 10], None, Ok(()));
    while left != Some(0) {
        if left.is_none() {
            let mut waits = vec![PollFd::new(source, PollFlags::IN)];
            waits.extend(ended.map(|ended| PollFd::new(ended, PollFlags::IN)));
            let _ = poll(&mut waits, None);
            left = waits.get(1).filter(|ended| !ended.revents().is_empty()).map(|_| LAST_BYTES);
        }
        let length = match rustix::io::read(source, &mut buffer) {
            Ok(length @ 1..) => length,
            Err(Errno::INTR) => continue,
            Err(Errno::AGAIN) if left.is_none() => continue,
            _ => break,
        };
        left = left.map(|left| left.saturating_sub(length));
        seen(&buffer[..length]);
        match write_all(destination(stream), &buffer[..length]) {
            Err(Errno::PIPE) => return Err(Errno::PIPE),
            written => result = result.and(written),
        }
    }
    result
}

fn write_all(to: BorrowedFd<'_>, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        match rustix::io::write(to, bytes) {
            Ok(length) => bytes = &bytes[length..],
            Err(Errno::AGAIN | Errno::INTR) => {
                drop(poll(&mut [PollFd::new(&to, PollFlags::OUT)], None))
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

impl Terminal {
    pub fn resize(&self) {
        let _ = termios::tcgetwinsize(destination(self.stream))
            .and_then(|size| termios::tcsetwinsize(&self.master, size));
    }

    /// Curses sets the keyboard's modes through standard output.
    fn mirror_modes(&self) {
        let Ok(now) = termios::tcgetattr(&self.master) else { return };
        let before = std::mem::replace(&mut *lock(&self.modes), now.clone());
        let real = destination(self.stream);
        if (before.input_modes, before.local_modes) != (now.input_modes, now.local_modes)
            && let Ok(mut modes) = termios::tcgetattr(real)
        {
            (modes.input_modes, modes.local_modes, modes.special_codes) =
                (now.input_modes, now.local_modes, now.special_codes);
            let _ = termios::tcsetattr(real, OptionalActions::Now, &modes);
        }
    }
}
