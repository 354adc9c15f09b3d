//! The dump's ELF shell: finds sections and reads them, within limits.
//!
//! A full GPU gives close to a million sections, nearly all of them one thread's registers. Only
//! the others are indexed; the few that matter are found by a second pass over the section table.

use std::io::{Read, Seek, SeekFrom};

use anyhow::{Result, bail, ensure};

const HEADER_SIZE: usize = 64;
const SECTION_HEADER_SIZE: u64 = 64;
const MAX_SECTIONS: u64 = 1 << 25;
const MAX_INDEXED: usize = 1 << 21;
const MAX_TABLE_SIZE: u64 = 1 << 20;
const MAX_BYTES_READ: u64 = 8 << 30;
const MAX_LOST: usize = 10;

const DAMAGED: &str = "the file is damaged, so make a new dump";

/// The `sh_type` of each kind of section that is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Part {
    Strings = 3,
    Registers = 0x8000_0005,
    Cubin = 0x8000_0007,
    CallStack = 0x8000_0008,
    Devices = 0x8000_0009,
    Contexts = 0x8000_000a,
    Multiprocessors = 0x8000_000b,
    Grids = 0x8000_000c,
    Blocks = 0x8000_000d,
    Warps = 0x8000_000e,
    Lanes = 0x8000_000f,
    Modules = 0x8000_0010,
    Predicates = 0x8000_0011,
    Parameters = 0x8000_0012,
    UniformRegisters = 0x8000_0013,
    Metadata = 0x8000_0016,
}

const INDEXED: [Part; 13] = [
    Part::Strings,
    Part::Cubin,
    Part::Devices,
    Part::Contexts,
    Part::Multiprocessors,
    Part::Grids,
    Part::Blocks,
    Part::Warps,
    Part::Lanes,
    Part::Modules,
    Part::Parameters,
    Part::UniformRegisters,
    Part::Metadata,
];

/// One row of one table. Every section says which row it belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub table: u32,
    pub row: u32,
}

impl Place {
    /// The owner of the sections that describe the whole dump.
    pub const TOP: Self = Self { table: 0, row: 0 };
}

#[derive(Debug, Clone, Copy)]
pub struct Section {
    pub owner: Place,
    kind: u32,
    index: u32,
    offset: u64,
    size: u64,
    row_size: u64,
}

impl Section {
    pub fn is(&self, part: Part) -> bool {
        self.kind == part as u32
    }
}

/// Little-endian fields. One past the end reads as 0, since older drivers write shorter rows.
#[derive(Clone, Copy)]
pub struct Row<'a>(pub &'a [u8]);

impl Row<'_> {
    fn bytes<const N: usize>(self, at: usize) -> [u8; N] {
        self.0.get(at..).and_then(|rest| rest.first_chunk().copied()).unwrap_or([0; N])
    }

    pub fn u16(self, at: usize) -> u16 {
        u16::from_le_bytes(self.bytes(at))
    }

    pub fn u32(self, at: usize) -> u32 {
        u32::from_le_bytes(self.bytes(at))
    }

    pub fn u64(self, at: usize) -> u64 {
        u64::from_le_bytes(self.bytes(at))
    }

    pub fn xyz(self, at: usize) -> [u32; 3] {
        [self.u32(at), self.u32(at + 4), self.u32(at + 8)]
    }
}

#[derive(Default)]
pub struct Table {
    index: u32,
    bytes: Vec<u8>,
    row_size: usize,
}

impl Table {
    pub fn rows(&self) -> impl Iterator<Item = (Place, Row<'_>)> {
        let rows = self.bytes.chunks_exact(self.row_size.max(1)).zip(0..);
        rows.map(|(bytes, row)| (Place { table: self.index, row }, Row(bytes)))
    }
}

/// Whether a file that starts with these bytes is a GPU core dump. It takes 20 to tell.
pub fn is_dump(first_bytes: &[u8]) -> bool {
    const CORE: u16 = 4;
    const CUDA: u16 = 190;
    let header = Row(first_bytes);
    first_bytes.starts_with(b"\x7fELF") && (header.u16(16), header.u16(18)) == (CORE, CUDA)
}

fn what_it_is_instead(start: &[u8]) -> &'static str {
    const PACKED: [&[u8]; 3] = [b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"];
    match start {
        [] => "it is empty: the driver wrote nothing, so check that the disk has room",
        _ if PACKED.iter().any(|magic| start.starts_with(magic)) => "it is compressed: unpack it",
        [0x7f, b'E', b'L', b'F', ..] if Row(start).u16(16) == 4 => {
            "it is a core dump of the host process, not of the GPU: open it with gdb"
        }
        _ => "it is not a GPU core dump: `gpudiag run --dump` makes one",
    }
}

pub trait Source: Read + Seek {}
impl<T: Read + Seek> Source for T {}

pub struct Container<'a> {
    source: &'a mut dyn Source,
    length: u64,
    table_offset: u64,
    section_count: u64,
    /// Sorted by owner, then kind.
    sections: Vec<Section>,
    /// Sections can overlap, so this is what keeps the work in proportion to the file.
    bytes_left: u64,
    lost: Vec<String>,
}

impl<'a> Container<'a> {
    pub fn open(source: &'a mut dyn Source) -> Result<Self> {
        let mut start = Vec::new();
        source.take(HEADER_SIZE as u64).read_to_end(&mut start)?;
        ensure!(is_dump(&start), what_it_is_instead(&start));
        let length = source.seek(SeekFrom::End(0))?;
        let header = Row(&start);
        let table_offset = header.u64(40);
        let require_sections = |count: u64| {
            let end = table_offset.saturating_add(count * SECTION_HEADER_SIZE);
            ensure!(
                table_offset != 0 && end <= length,
                "it is cut short after {length} bytes, before the end of its section table: the \
                 driver stopped writing or a copy is incomplete. Check that the disk has room and \
                 that nothing kills the process while it dumps, then make a new dump"
            );
            Ok(())
        };
        require_sections(1)?;
        ensure!(
            start[4..6] == [2, 1] && u64::from(header.u16(58)) == SECTION_HEADER_SIZE,
            "it is not laid out as 64-bit little-endian ELF: open it with cuda-gdb"
        );

        let mut file = Self {
            source,
            length,
            table_offset,
            section_count: header.u16(60).into(),
            sections: Vec::new(),
            bytes_left: length.saturating_mul(8).min(MAX_BYTES_READ),
            lost: Vec::new(),
        };
        // Values that do not fit the header's 16 bits are in the first section's header.
        let first = file.read_at(table_offset, SECTION_HEADER_SIZE)?;
        if file.section_count == 0 {
            file.section_count = Row(&first).u64(32);
        }
        let section_names = match header.u16(62) {
            u16::MAX => Row(&first).u32(40),
            index => index.into(),
        };
        ensure!(
            file.section_count <= MAX_SECTIONS,
            "it claims {} sections, and the limit is {MAX_SECTIONS}: open it with cuda-gdb",
            file.section_count
        );
        require_sections(file.section_count)?;

        file.sections = file.scan(|section| {
            section.index != section_names && INDEXED.iter().any(|&part| section.is(part))
        })?;
        file.sections.sort_unstable_by_key(|section| (section.owner, section.kind, section.index));
        Ok(file)
    }

    /// Goes through the whole section table.
    pub fn scan(&mut self, wanted: impl Fn(&Section) -> bool) -> Result<Vec<Section>> {
        const BATCH: u64 = 4096;
        let mut found = Vec::new();
        for first in (0..self.section_count).step_by(BATCH as usize) {
            let size = BATCH.min(self.section_count - first) * SECTION_HEADER_SIZE;
            let batch = self.read_at(self.table_offset + first * SECTION_HEADER_SIZE, size)?;
            let headers = batch.chunks_exact(SECTION_HEADER_SIZE as usize).map(Row);
            let sections = headers.zip(first as u32..).map(|(header, index)| Section {
                owner: Place { table: header.u32(40), row: header.u32(44) },
                kind: header.u32(4),
                index,
                offset: header.u64(24),
                size: header.u64(32),
                row_size: header.u64(56),
            });
            found.extend(sections.filter(&wanted));
            ensure!(found.len() <= MAX_INDEXED, "it has over {MAX_INDEXED} tables: {DAMAGED}");
        }
        Ok(found)
    }

    pub fn find(&self, owner: Place, part: Part) -> Option<Section> {
        let key = (owner, part as u32);
        let at = self.sections.partition_point(|section| (section.owner, section.kind) < key);
        self.sections.get(at).filter(|section| (section.owner, section.kind) == key).copied()
    }

    pub fn bytes(&mut self, section: Section, limit: u64) -> Result<Vec<u8>> {
        let Section { index, offset, size, .. } = section;
        ensure!(
            offset.checked_add(size).is_some_and(|end| end <= self.length),
            "section {index} ({size} bytes at offset {offset}) lies outside the file"
        );
        ensure!(size <= limit, "section {index} has {size} bytes, and the limit is {limit}");
        let Some(left) = self.bytes_left.checked_sub(size) else {
            bail!("the dump's sections overlap or are too large to read them all");
        };
        self.bytes_left = left;
        self.read_at(offset, size)
    }

    /// `oldest_row_size` is the size of a row in the first version of the format.
    pub fn table(&mut self, section: Section, oldest_row_size: u64) -> Result<Table> {
        let Section { index, size, row_size, .. } = section;
        if size == 0 {
            return Ok(Table::default());
        }
        ensure!(
            row_size >= oldest_row_size && size.is_multiple_of(row_size),
            "section {index} has {size} bytes in rows of {row_size}"
        );
        let bytes = self.bytes(section, MAX_TABLE_SIZE)?;
        Ok(Table { index, bytes, row_size: row_size as usize })
    }

    /// The table that belongs to a row. It is empty if it is absent or lost.
    pub fn table_of(&mut self, owner: Place, part: Part, oldest_row_size: u64) -> Table {
        let Some(section) = self.find(owner, part) else { return Table::default() };
        let table = self.table(section, oldest_row_size);
        let what = || format!("a table of {}", format!("{part:?}").to_lowercase());
        table.inspect_err(|error| self.lose(&what(), error)).unwrap_or_default()
    }

    /// The device table, without which nothing can be read.
    pub fn device_table(&mut self, oldest_row_size: u64) -> Result<Table> {
        let Some(section) = self.find(Place::TOP, Part::Devices) else {
            bail!("it has no device table: {DAMAGED}");
        };
        let table = self.table(section, oldest_row_size);
        table.or_else(|error| bail!("its device table cannot be read ({error}): {DAMAGED}"))
    }

    /// Notes the failure, if it is one, as something that the extract lacks.
    pub fn salvage<T>(&mut self, what: &str, result: Result<T>) -> Option<T> {
        result.inspect_err(|error| self.lose(what, error)).ok()
    }

    fn lose(&mut self, what: &str, error: &anyhow::Error) {
        if self.lost.len() < MAX_LOST && !self.lost.iter().any(|lost| lost.starts_with(what)) {
            self.lost.push(format!("{what} in the core dump could not be read: {error:#}"));
        }
    }

    pub fn into_lost(self) -> Vec<String> {
        self.lost
    }

    fn read_at(&mut self, offset: u64, size: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; usize::try_from(size)?];
        self.source.seek(SeekFrom::Start(offset))?;
        self.source.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

/// The NUL-terminated text at this offset of a string table, cut to a length fit for a report.
pub fn string_at(strings: &[u8], offset: u64) -> Option<String> {
    let rest = strings.get(usize::try_from(offset).ok()?..)?;
    let rest = &rest[..rest.len().min(16 << 10)];
    let text = rest.split(|&byte| byte == 0).next().filter(|text| !text.is_empty())?;
    Some(String::from_utf8_lossy(text).into_owned())
}
