//! Undoes the way a log was saved: compression, UTF-16, a notebook's JSON.

use std::io::{self, Cursor, Read};

use anyhow::{Context, Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::notebook;

const SNIFFED: u64 = 4096;
const GZIP: &[u8] = b"\x1f\x8b";
const LITTLE_ENDIAN: &[u8] = b"\xff\xfe";
const BIG_ENDIAN: &[u8] = b"\xfe\xff";
const PACKED: [(&[u8], &str, &str); 4] = [
    (b"\x28\xb5\x2f\xfd", "zstd", "zstdcat"),
    (b"\xfd7zXZ\0", "xz", "xzcat"),
    (b"BZh9", "bzip2", "bzcat"),
    (b"PK\x03\x04", "zip", "unzip -p"),
];

type Source<'a> = Box<dyn Read + 'a>;

/// The log as UTF-8, or nearly: stray bytes are left for the line reader to replace.
pub fn text<'a>(source: impl Read + 'a) -> Result<Source<'a>> {
    let (mut start, mut source) = peek(Box::new(source))?;
    if start.starts_with(GZIP) {
        (start, source) =
            peek(Box::new(MultiGzDecoder::new(source))).context("its gzip data is damaged")?;
    }
    if let Some((_, format, tool)) = PACKED.iter().find(|(magic, ..)| start.starts_with(magic)) {
        bail!("it is packed with {format}. Unpack it first: {tool} FILE | gpudiag explain");
    }
    if let Some(missing_mark) = utf16(&start) {
        let marked = missing_mark.chain(source);
        (start, source) = peek(Box::new(DecodeReaderBytesBuilder::new().build(marked)))?;
    }
    if is_binary(&start) {
        bail!(
            "it is binary, not a log. Give the text that the program printed, or the path of an unpacked GPU core dump"
        );
    }
    Ok(match notebook::is_json(&start) {
        true => Box::new(notebook::Strings::new(source)),
        false => source,
    })
}

fn peek(mut source: Source<'_>) -> Result<(Vec<u8>, Source<'_>)> {
    let mut start = Vec::new();
    if let Err(error) = source.by_ref().take(SNIFFED).read_to_end(&mut start) {
        if start.is_empty() {
            return Err(error).context("it could not be read");
        }
        source = Box::new(Broken(Some(error)));
    }
    Ok((start.clone(), Box::new(Cursor::new(start).chain(source))))
}

/// The rest of a source that failed after it gave some bytes.
struct Broken(Option<io::Error>);

impl Read for Broken {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}

/// For UTF-16, the byte order mark that has to be put in front, which may be none.
fn utf16(start: &[u8]) -> Option<&'static [u8]> {
    if start.starts_with(LITTLE_ENDIAN) || start.starts_with(BIG_ENDIAN) {
        return Some(&[]);
    }
    let mostly_ascii = |low: usize| {
        let ascii = start.chunks_exact(2).filter(|unit| unit[low] != 0 && unit[1 - low] == 0);
        ascii.count() * 2 > start.len() * 3 / 4
    };
    [LITTLE_ENDIAN, BIG_ENDIAN].into_iter().enumerate().find(|m| mostly_ascii(m.0)).map(|m| m.1)
}

/// A log can hold a few stray bytes, or a run of zeros where a crash or a rotation left a hole.
fn is_binary(start: &[u8]) -> bool {
    let control = |byte: &&u8| matches!(byte, 1..=6 | 14..=26 | 28..=31);
    let zero_runs = start.windows(2).filter(|pair| pair[0] != 0 && pair[1] == 0).count();
    let odd = start.iter().filter(control).count() + zero_runs;
    start.starts_with(b"\x7fELF") || odd * 25 > start.len()
}
