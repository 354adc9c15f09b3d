//! The trials so far, on disk, so that a search that was cut short can go on.
//!
//! A search asks for the same trials when it is given the same results. To resume, it starts again
//! and is answered from here for as long as its questions match.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{FlockOperation, flock};
use serde::{Deserialize, Serialize};

use super::Experiment;
use crate::report::Trial;

const FILE: &str = "journal.json";

pub struct Journal {
    folder: PathBuf,
    saved: Saved,
    _lock: File,
}

#[derive(Default, Serialize, Deserialize)]
struct Saved {
    /// What was rerun, and how.
    subject: String,
    finished: bool,
    entries: Vec<(Experiment, Trial)>,
}

impl Journal {
    /// Keeps the trials of an unfinished search of the same subject, and drops any others.
    pub fn open(folder: &Path, subject: String) -> Result<Self> {
        let place = folder.display();
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        let lock = made.and_then(|()| File::open(folder));
        let lock =
            lock.with_context(|| format!("cannot write to {place}; choose a folder with --out"))?;
        ensure!(
            flock(&lock, FlockOperation::NonBlockingLockExclusive)
                != Err(rustix::io::Errno::WOULDBLOCK),
            "another gpudiag is working in {place}. Wait for it, or choose a folder with --out"
        );
        let found = fs::read(folder.join(FILE)).ok();
        ensure!(
            found.is_some() || fs::read_dir(folder)?.next().is_none(),
            "{place} holds other files. Choose a new folder with --out"
        );
        let saved = found.and_then(|bytes| serde_json::from_slice::<Saved>(&bytes).ok());
        let saved = saved.filter(|saved| !saved.finished && saved.subject == subject);
        let saved = saved.unwrap_or(Saved { subject, ..Saved::default() });
        let mut journal = Self { folder: std::path::absolute(folder)?, saved, _lock: lock };
        journal.keep(journal.len())?;
        Ok(journal)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn len(&self) -> usize {
        self.saved.entries.len()
    }

    pub fn folder_of(&self, number: usize) -> PathBuf {
        self.folder.join(number.to_string())
    }

    /// The trial of that number, if it was this experiment.
    pub fn recall(&self, number: usize, experiment: &Experiment) -> Option<&Trial> {
        let (asked, trial) = self.saved.entries.get(number - 1)?;
        (asked == experiment).then_some(trial)
    }

    /// Drops all trials but the first `count`.
    pub fn keep(&mut self, count: usize) -> Result<()> {
        self.saved.entries.truncate(count);
        self.save()?;
        for entry in fs::read_dir(&self.folder)?.flatten() {
            if entry.file_name().to_string_lossy().parse().is_ok_and(|number: usize| number > count)
            {
                fs::remove_dir_all(entry.path())?;
            }
        }
        Ok(())
    }

    pub fn add(&mut self, experiment: Experiment, trial: Trial) -> Result<()> {
        self.saved.entries.push((experiment, trial));
        self.save()
    }

    pub fn finish(&mut self) -> Result<()> {
        self.saved.finished = true;
        self.save()
    }

    fn save(&self) -> Result<()> {
        let write = || {
            let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
            std::io::Write::write_all(&mut draft, &serde_json::to_vec(&self.saved)?)?;
            anyhow::Ok(draft.persist(self.folder.join(FILE))?)
        };
        write()
            .map(drop)
            .with_context(|| format!("cannot save the trials in {}", self.folder.display()))
    }
}
