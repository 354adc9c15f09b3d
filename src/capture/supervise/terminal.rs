//! A pseudo-terminal that follows the size of the real one, which follows its modes.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Mutex, PoisonError};

use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions, OutputModes, SpecialCodeIndex, Termios};

pub struct Terminal {
    real: BorrowedFd<'static>,
    pub master: OwnedFd,
    /// As they were when last mirrored.
    modes: Mutex<Termios>,
}

impl Terminal {
    /// Also gives the command's end.
    pub fn standing_in_for(real: BorrowedFd<'static>) -> io::Result<(Self, OwnedFd)> {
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
        let terminal = Self { real, modes: Mutex::new(termios::tcgetattr(&master)?), master };
        terminal.resize();
        Ok((terminal, end))
    }

    /// True if the size changed.
    pub fn resize(&self) -> bool {
        let Ok(size) = termios::tcgetwinsize(self.real) else { return false };
        termios::tcgetwinsize(&self.master) != Ok(size)
            && termios::tcsetwinsize(&self.master, size).is_ok()
    }

    /// Curses sets the keyboard's modes, and the meaning of a line feed, through standard output.
    pub fn mirror_modes(&self) {
        let mut before = self.modes.lock().unwrap_or_else(PoisonError::into_inner);
        let Ok(now) = termios::tcgetattr(&self.master) else { return };
        let essence = |modes: &Termios| {
            let reads = [SpecialCodeIndex::VMIN, SpecialCodeIndex::VTIME];
            let reads = reads.map(|index| modes.special_codes[index]);
            (modes.input_modes, modes.output_modes, modes.local_modes, reads)
        };
        if essence(&before) != essence(&now)
            && let Ok(mut modes) = termios::tcgetattr(self.real)
        {
            (modes.input_modes, modes.local_modes, modes.special_codes) =
                (now.input_modes, now.local_modes, now.special_codes.clone());
            modes.output_modes =
                (now.output_modes - OutputModes::OPOST) | (modes.output_modes & OutputModes::OPOST);
            let _ = termios::tcsetattr(self.real, OptionalActions::Now, &modes);
        }
        *before = now;
    }
}
