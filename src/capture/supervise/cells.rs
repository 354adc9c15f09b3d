//! The source of a notebook's cells, which are in no file.

use std::collections::VecDeque;

use serde::Deserialize;

use crate::redact::Redactor;
use crate::report::Frame;

const MOST_BYTES: usize = 32 << 20;
const MOST_CELLS: usize = 20_000;
const LONGEST_LINE: usize = 240;

#[derive(Deserialize)]
pub struct Cell {
    /// The made-up name that its frames have.
    file: String,
    number: u64,
    pub source: String,
}

#[derive(Default)]
pub struct Cells {
    /// Newest first.
    cells: VecDeque<Cell>,
    bytes: usize,
}

impl Cell {
    pub fn label(&self) -> String {
        format!("Cell In[{}]", self.number)
    }

    fn line(&self, number: Option<u32>) -> Option<&str> {
        Some(self.source.lines().nth(number?.checked_sub(1)? as usize)?.trim())
    }
}

impl Cells {
    pub fn add(&mut self, cell: Cell) {
        self.bytes += cell.source.len();
        self.cells.push_front(cell);
        while self.bytes > MOST_BYTES || self.cells.len() > MOST_CELLS {
            self.bytes -= self.cells.pop_back().map_or(0, |old| old.source.len());
        }
    }

    fn in_file(&self, file: &str) -> Option<&Cell> {
        self.cells.iter().find(|cell| cell.file == file)
    }

    /// Gives a cell's frames the name that the notebook shows, and their source.
    pub fn name_frames(&self, frames: &mut [Frame], redactor: &Redactor) {
        for frame in frames.iter_mut().filter(|frame| frame.library.is_none()) {
            if let Some(cell) = frame.file.as_deref().and_then(|file| self.in_file(file)) {
                frame.file = Some(cell.label());
                frame.source = cell
                    .line(frame.line)
                    .map(|line| redactor.secrets(line).chars().take(LONGEST_LINE).collect());
            }
        }
    }

    /// The same names, in a Python traceback.
    pub fn name_traceback(&self, traceback: &str) -> String {
        let rename = |line: &str| {
            let cell = line.split('"').nth(1).and_then(|file| self.in_file(file));
            cell.map_or(line.to_owned(), |cell| line.replacen(&cell.file, &cell.label(), 1))
        };
        traceback.split_inclusive('\n').map(rename).collect()
    }

    /// The cell of a named frame. Code that an editor or a magic runs shares a cell's number.
    pub fn holding(&self, frame: &Frame) -> Option<&Cell> {
        let mut numbered = self
            .cells
            .iter()
            .filter(|cell| Some(cell.label()) == frame.file && cell.line(frame.line).is_some());
        let same_text =
            numbered.clone().find(|cell| cell.line(frame.line) == frame.source.as_deref());
        same_text.or_else(|| numbered.next_back())
    }
}
