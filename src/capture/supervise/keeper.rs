//! A second, sleeping process with two jobs.
//!
//! It takes over the relaying of output when gpudiag is gone, so that neither a killed gpudiag nor
//! a finished one breaks the pipes of a process that still runs. And it says which signals it gets:
//! one that reached both it and gpudiag went to the whole group, so the command already has it.

use std::io::{self, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use signal_hook::iterator::Signals;

use super::{listener, relay, signals};

/// The hidden command. Neither it nor the process's name says "gpudiag", so `pkill` passes it by.
pub const COMMAND: &str = "relay-output";
const WITNESS_WITHIN: Duration = Duration::from_millis(50);

pub struct Keeper {
    line: UnixStream,
}

impl Keeper {
    #[allow(clippy::zombie_processes, reason = "it is meant to outlive gpudiag")]
    pub fn start(sources: &[(usize, BorrowedFd<'_>)]) -> io::Result<Self> {
        let (line, far_end) = UnixStream::pair()?;
        let (streams, files): (Vec<u8>, Vec<_>) =
            sources.iter().map(|&(stream, file)| (stream as u8, file)).unzip();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&files));
        let message = [streams.first().copied().unwrap_or(1), streams.last().copied().unwrap_or(1)];
        rustix::net::sendmsg(&line, &[IoSlice::new(&message)], &mut control, SendFlags::NOSIGNAL)?;
        Command::new("/proc/self/exe")
            .arg0("keeper")
            .arg(COMMAND)
            .stdin(OwnedFd::from(far_end))
            .spawn()?;
        Ok(Self { line })
    }

    pub fn let_go(&self, stream: usize) {
        let _ = (&self.line).write_all(&[stream as u8]);
    }

    /// Whether the keeper has had this signal too, or does so in a moment.
    pub fn witnessed(&self, signal: i32, seen: &mut Vec<(i32, Instant)>) -> bool {
        let deadline = Instant::now() + WITNESS_WITHIN;
        seen.retain(|(_, when)| when.elapsed() < 20 * WITNESS_WITHIN);
        loop {
            if seen.iter().any(|&(number, _)| number == signal) {
                seen.retain(|&(number, _)| number != signal);
                return true;
            }
            let mut numbers = [0; 64];
            let waited = self
                .line
                .set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())));
            match waited.and_then(|()| (&self.line).read(&mut numbers)) {
                Ok(count @ 1..) => seen
                    .extend(numbers[..count].iter().map(|&number| (number.into(), Instant::now()))),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => return false,
            }
        }
    }
}

/// The keeper's own life.
pub fn main() -> io::Result<()> {
    let mut caught = Signals::new(signals::FORWARDED)?;
    let mut line = UnixStream::from(rustix::stdio::stdin().try_clone_to_owned()?);
    let mut streams = [0; 2];
    let (_, files) = listener::receive_with_files(&line, &mut streams)?;
    let mut sources: Vec<(u8, OwnedFd)> = streams.into_iter().zip(files).collect();
    let mut witness = line.try_clone()?;
    thread::spawn(move || {
        caught.forever().for_each(|signal| drop(witness.write_all(&[signal as u8])))
    });

    let mut released = [0];
    while line.read_exact(&mut released).is_ok() {
        sources.retain(|&(stream, _)| stream != released[0]);
    }
    thread::scope(|scope| {
        for (stream, source) in sources {
            scope.spawn(move || relay::copy(&source, stream.into(), None, |_| {}));
        }
    });
    Ok(())
}
