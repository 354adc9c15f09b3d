//! Source lines from a cubin's `.debug_line`.
//!
//! With `-lineinfo` there is no `.debug_info`. Inlining is instead recorded in the line program,
//! by an opcode of NVIDIA's that names the earlier row which made the call.

use anyhow::{Result, anyhow};
use gimli::{
    AttributeValue, DebugLine, DebugLineOffset, DwLne, EndianSlice, IncompleteLineProgram,
    LineInstruction, LineProgramHeader, LineRow, LittleEndian, Reader,
};

use super::{
    CodeFrame,
    container::{Row, string_at},
};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

const INLINED_CALL: DwLne = DwLne(0x90);
const SET_FUNCTION_NAME: DwLne = DwLne(0x91);
const MAX_INLINED: usize = 64;
const MAX_ROWS: usize = 1 << 21;

#[derive(Clone, Copy, Default)]
struct Line {
    address: u64,
    file: u64,
    line: u64,
    /// The number of the calling row in the sequence, from 1; 0 where nothing is inlined.
    caller: u64,
    /// The inlined function's name, as an offset into `.debug_str`.
    name: u64,
}

/// Innermost first. The outermost frame has no name here: it is the function that holds the code.
pub fn at(debug_line: &[u8], debug_str: &[u8], address: u64) -> Result<Vec<CodeFrame>> {
    let damaged = |error: gimli::Error| anyhow!("{error}");
    let section = DebugLine::new(debug_line, LittleEndian);
    let mut offset = 0;
    while offset < debug_line.len() {
        let mut program =
            section.program(DebugLineOffset(offset), 8, None, None).map_err(damaged)?;
        let chain = chain_at(&mut program, address).map_err(damaged)?;
        let header = program.header();
        let end =
            offset + usize::from(header.format().initial_length_size()) + header.unit_length();
        if chain.is_empty() {
            offset = end;
            continue;
        }
        // Where there is inlining, the header's last four bytes say where its names start.
        let header_end = end - header.raw_program_buf().len();
        let names = u64::from(Row(debug_line).u32(header_end.saturating_sub(4)));
        let frame = |line: &Line| CodeFrame {
            function: (line.caller != 0)
                .then(|| string_at(debug_str, names.checked_add(line.name)?))
                .flatten(),
            file: path(header, line.file),
            line: u32::try_from(line.line).ok().filter(|&line| line != 0),
        };
        return Ok(chain.iter().map(frame).collect());
    }
    Ok(Vec::new())
}

/// The row that covers the address, then the rows of the calls that it is inlined into.
fn chain_at(program: &mut IncompleteLineProgram<Bytes>, address: u64) -> gimli::Result<Vec<Line>> {
    let mut instructions = program.header().instructions();
    let mut row = LineRow::new(program.header());
    let mut sequence: Vec<Line> = Vec::new();
    let (mut caller, mut name) = (0, 0);
    while let Some(instruction) = instructions.next_instruction(program.header())? {
        match instruction {
            LineInstruction::UnknownExtended(INLINED_CALL, mut operands) => {
                (caller, name) = (operands.read_uleb128()?, operands.read_uleb128()?);
            }
            LineInstruction::UnknownExtended(SET_FUNCTION_NAME, mut operands) => {
                name = operands.read_uleb128()?;
            }
            _ => {}
        }
        if !row.execute(instruction, program)? {
            continue;
        }
        if sequence.last().is_some_and(|last| (last.address..row.address()).contains(&address)) {
            return Ok(callers(&sequence));
        }
        if row.end_sequence() {
            sequence.clear();
            (caller, name) = (0, 0);
        } else if sequence.len() < MAX_ROWS {
            let line = row.line().map_or(0, u64::from);
            sequence.push(Line {
                address: row.address(),
                file: row.file_index(),
                line,
                caller,
                name,
            });
        } else {
            break;
        }
        row.reset(program.header());
    }
    Ok(Vec::new())
}

fn callers(sequence: &[Line]) -> Vec<Line> {
    let caller_of = |&at: &usize| {
        let caller = usize::try_from(sequence[at].caller).ok()?.checked_sub(1)?;
        (caller < at).then_some(caller)
    };
    let chain = std::iter::successors(sequence.len().checked_sub(1), caller_of);
    chain.take(MAX_INLINED).map(|at| sequence[at]).collect()
}

fn path(header: &LineProgramHeader<Bytes>, file: u64) -> Option<String> {
    let text = |value| match value {
        AttributeValue::<Bytes>::String(text) => string_at(text.slice(), 0),
        _ => None,
    };
    let file = header.file(file)?;
    let name = text(file.path_name())?;
    match file.directory(header).and_then(text) {
        Some(folder) if !name.starts_with('/') => {
            Some(format!("{}/{name}", folder.trim_end_matches('/')))
        }
        _ => Some(name),
    }
}
