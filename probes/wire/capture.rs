//! What the probe saves of a launch so that `repro` can make it again.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};

/// The most memory in one chunk of a file of contents.
pub const CHUNK: usize = 1 << 20;
pub const PREFIX: &str = "capture-";

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// The most bytes of contents, after compression.
    pub limit: u64,
    /// Read large allocations in full, and not just a stretch at each pointer.
    pub whole: bool,
}

/// One launch. The file is removed if the launch ends well.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Capture {
    pub kernel: u64,
    pub name: String,
    /// As in `Target`.
    pub nth: (u64, u64),
    /// The file with its module, if the probe saw that load.
    pub code: Option<String>,
    /// Grid, block and dynamic shared memory.
    pub sizes: [u32; 7],
    pub cluster: Option<[u32; 3]>,
    pub cooperative: bool,
    pub parameters: Vec<u8>,
    pub offsets: Vec<u32>,
    /// The memory that it can reach, and what lies next to that.
    pub regions: Vec<Region>,
    /// The file with the contents.
    pub memory: String,
    pub contents: Contents,
    /// The contents hold addresses of regions.
    pub embeds_pointers: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Contents {
    #[default]
    Unread,
    Partial,
    Whole,
    TooLarge,
    Failed(String),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Region {
    pub address: u64,
    pub size: u64,
    pub kind: Kind,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Live,
    Freed,
    /// The module's variable of this name.
    Global(String),
}

/// A stretch of memory. In a file it is its address, its two lengths and an LZ4 block.
pub struct Chunk {
    pub address: u64,
    pub length: usize,
    packed: Vec<u8>,
}

impl Chunk {
    /// Gives the bytes written. Zeros take none, since a replay starts from them.
    pub fn write(to: &mut impl Write, address: u64, bytes: &[u8]) -> io::Result<u64> {
        static ZEROS: [u8; 4096] = [0; 4096];
        if bytes.chunks(ZEROS.len()).all(|part| part == &ZEROS[..part.len()]) {
            return Ok(0);
        }
        let packed = lz4_flex::block::compress(bytes);
        let lengths = bytes.len() as u64 | (packed.len() as u64) << 32;
        to.write_all([address, lengths].map(u64::to_le_bytes).as_flattened())?;
        to.write_all(&packed).map(|()| 16 + packed.len() as u64)
    }

    /// None at the end of the file.
    pub fn read(from: &mut impl Read) -> io::Result<Option<Self>> {
        let mut header = [[0; 8]; 2];
        if from.read(&mut header[0][..1])? == 0 {
            return Ok(None);
        }
        from.read_exact(&mut header.as_flattened_mut()[1..])?;
        let [address, lengths] = header.map(u64::from_le_bytes);
        let (length, packed) = (lengths as u32 as usize, (lengths >> 32) as usize);
        if length > CHUNK || packed > 2 * CHUNK || address.checked_add(length as u64).is_none() {
            return Err(io::Error::other("a chunk's header is damaged"));
        }
        let mut packed = vec![0; packed];
        from.read_exact(&mut packed)?;
        Ok(Some(Self { address, length, packed }))
    }

    pub fn bytes(&self) -> io::Result<Vec<u8>> {
        let bytes = lz4_flex::block::decompress(&self.packed, self.length).ok();
        bytes
            .filter(|bytes| bytes.len() == self.length)
            .ok_or_else(|| io::Error::other("a chunk is damaged"))
    }
}

/// The aligned 64-bit words of memory that starts at `address`, each with its offset.
pub fn words(address: u64, bytes: &[u8]) -> impl Iterator<Item = (usize, u64)> {
    let skipped = (address.wrapping_neg() % 8) as usize;
    let words = bytes.get(skipped..).unwrap_or_default().as_chunks::<8>().0.iter();
    words.enumerate().map(move |(index, word)| (skipped + 8 * index, u64::from_le_bytes(*word)))
}
