//! Why a kernel whose pointers were all good reached a bad address.

use super::{BadInput, Look};
use crate::diagnosis::run::incident::Case;
use crate::diagnosis::run::parameters::{self, Parameter};
use crate::diagnosis::run::running::ILLEGAL_ADDRESS;
use crate::evidence::run::work::Work;
use crate::render::words::{bytes, count};
use crate::report::{Blame, Cause, Finding, Grade};

/// The driver's code for a stray address that lands in the window of shared or local memory.
const WRONG_SPACE: u32 = 717;
const WRAP: u64 = 1 << 31;
/// An index is out of line if it is this many times every other.
const FAR: u64 = 64;
const FEWEST_INDICES: usize = 16;
const MOST_STRAYS: usize = 4;

/// A pointer among the parameters, and the bytes from there to the end of its allocation.
struct Buffer {
    name: String,
    address: u64,
    room: u64,
}

struct Launched<'a> {
    case: &'a Case<'a>,
    work: &'a Work,
    name: String,
    buffers: Vec<Buffer>,
    /// The most room in any of them.
    room: u64,
}

pub fn check(case: &Case<'_>, look: &Look) -> Option<(Finding, Option<BadInput>)> {
    let work =
        case.only().filter(|_| matches!(case.code(), Some(ILLEGAL_ADDRESS | WRONG_SPACE)))?.inner();
    let ledger = &case.view.process.ledger;
    let buffers = parameters::pointers(case.view, work).into_iter().filter_map(|pointer| {
        let region =
            ledger.region_at(pointer.address, u64::MAX).filter(|region| region.freed.is_none())?;
        // Mapped memory comes in pieces, and a tensor can span many.
        let tensor =
            look.op.iter().flat_map(|op| op.tensors()).map(|(_, tensor)| tensor.storage.range());
        let end = tensor.into_iter().find(|range| range.contains(&pointer.address));
        let end = end.map_or(region.address.saturating_add(region.size), |range| range.end);
        Some(Buffer { name: pointer.name, address: pointer.address, room: end - pointer.address })
    });
    let buffers: Vec<Buffer> = buffers.collect();
    let room = buffers.iter().map(|buffer| buffer.room).max()?;
    let launched = Launched { case, work, name: case.view.name(work), buffers, room };
    let found = [
        launched.wrapped().map(|finding| (finding, None)),
        launched.wild_number().map(|finding| (finding, None)),
        launched.wild_index(look).map(|(finding, input)| (finding, Some(input))),
    ];
    found.into_iter().flatten().min_by_key(|(finding, _)| finding.grade)
}

impl Launched<'_> {
    fn finding(
        &self,
        cause: Cause,
        is_firm: bool,
        what: &str,
        next: &str,
        evidence: String,
    ) -> Finding {
        let (grade, verb) =
            if is_firm { (Grade::Inferred, "went") } else { (Grade::Suspected, "may have gone") };
        let finding = Finding::new(
            cause,
            grade,
            format!("{} {verb} outside its buffers {what}", self.name),
            next,
        );
        Finding { blame: is_firm.then_some(Blame::Program), ..finding.because([evidence]) }
    }

    /// An offset that was computed in 32 bits and passed 2^31.
    fn wrapped(&self) -> Option<Finding> {
        let threads = self.case.dumped().into_iter().flat_map(|fault| &fault.threads);
        let addresses: Vec<u64> = threads.filter_map(|thread| thread.address).collect();
        let (is_firm, evidence) = match addresses.is_empty() {
            false => (true, addresses.iter().find_map(|&address| self.wrapped_address(address))?),
            true => self.wrapped_size()?,
        };
        let next = "compute the offset in 64 bits: cast the block index before multiplying, as in `tl.program_id(0).to(tl.int64)` or `(size_t)blockIdx.x`";
        Some(self.finding(
            Cause::IntegerOverflow,
            is_firm,
            "because a 32-bit offset wrapped",
            next,
            evidence,
        ))
    }

    fn wrapped_address(&self, address: u64) -> Option<String> {
        self.buffers.iter().find_map(|buffer| {
            let below = buffer.address.checked_sub(address)?;
            let meant = |element: u64| (2 * WRAP * element).checked_sub(below);
            let fits = |&element: &u64| meant(element).is_some_and(|at| (WRAP * element..buffer.room).contains(&at));
            let element = [1, 2, 4, 8, 16].into_iter().find(fits)?;
            Some(format!(
                "the bad address lies {} below {}. That is where offset {} lands as a signed 32-bit number of {element}-byte elements, and that offset is inside the buffer of {}",
                bytes(below),
                buffer.name,
                count(meant(element)? / element),
                bytes(buffer.room)
            ))
        })
    }

    /// With no address, the launch's own sizes can show that it was the first to pass 2^31.
    fn wrapped_size(&self) -> Option<(bool, String)> {
        let reach = |work: &Work| {
            let launch = work.kernel()?;
            let product = |sizes: [u32; 3]| {
                sizes.iter().fold(1u64, |all, &size| all.saturating_mul(size.into()))
            };
            let (blocks, threads) = (product(launch.grid), product(launch.block));
            let numbers =
                parameters::of(self.case.view, work).into_iter().filter(|number| number.size == 4);
            let steps = numbers.filter_map(|number| Some((number.name(), number.value?)));
            let steps = steps.chain([("the threads of a block".to_owned(), threads)]);
            let spans = steps.map(|(name, step)| (blocks.saturating_mul(step), blocks, name, step));
            Some(spans.collect::<Vec<_>>())
        };
        let passes = |span: u64| span > WRAP && span <= self.room;
        let (at, (span, blocks, name, step)) =
            reach(self.work)?.into_iter().enumerate().find(|(_, spans)| passes(spans.0))?;
        let before = parameters::last_good(self.case.view, self.work)
            .and_then(|good| Some(reach(good)?.get(at)?.0));
        if before.is_some_and(|before| before > WRAP) {
            return None;
        }
        let last = before
            .map(|before| format!("; the last launch that finished reached {}", count(before)));
        let evidence = format!(
            "{} blocks times {name}, {}, is {}: inside its buffer of {}, but past 2^31{}",
            count(blocks),
            count(step),
            count(span),
            bytes(self.room),
            last.unwrap_or_default()
        );
        Some((before.is_some(), evidence))
    }

    /// A number among the parameters that is larger than any buffer, and was not when it last worked.
    fn wild_number(&self) -> Option<Finding> {
        let view = self.case.view;
        let before = parameters::of(view, parameters::last_good(view, self.work)?);
        let (now, then, name) =
            parameters::of(view, self.work).iter().zip(&before).find_map(|(now, then)| {
                let (value, earlier) = (integer(now)?, integer(then)?);
                // Without a type, zero and a large number could be a null pointer and a good one, or floats.
                let is_number = now.declared.is_some() || earlier != 0;
                let jumped = value.unsigned_abs()
                    > self.room.max(earlier.unsigned_abs().saturating_mul(FAR));
                (is_number && jumped && earlier.unsigned_abs() <= self.room)
                    .then(|| (value, earlier, now.name()))
            })?;
        let evidence = format!(
            "{name} was {now}, where the last launch that finished had {then}. Its largest buffer has {}",
            bytes(self.room)
        );
        let next =
            format!("find out why the caller passed {now}, and check it against the buffer's size");
        Some(self.finding(
            Cause::OutOfBounds,
            true,
            &format!("when {name} became {now}"),
            &next,
            evidence,
        ))
    }

    /// A buffer of small whole numbers, a few of which are far larger than the rest.
    fn wild_index(&self, look: &Look) -> Option<(Finding, BadInput)> {
        let windows = &look.glance.as_ref()?.windows;
        let numbers = parameters::of(self.case.view, self.work);
        let widths = numbers
            .iter()
            .filter_map(integer)
            .map(i64::unsigned_abs)
            .filter(|&width| width <= self.room);
        let row = widths.max().unwrap_or(1).max(1);
        self.buffers.iter().find_map(|buffer| {
            let (_, window) = windows.iter().find(|(address, _)| *address == buffer.address)?;
            let window = &window[..window.len().min(buffer.room as usize)];
            let (size, stray) = [8, 4].into_iter().find_map(|size| Some((size, stray(window, size, self.room / row)?)))?;
            let evidence = format!(
                "just before the launch, {} held {} at element {}, among {}-bit numbers that are otherwise at most {}",
                buffer.name,
                stray.value,
                count(stray.at as u64),
                8 * size,
                count(stray.others)
            );
            let next = "fix the code that makes that index, and check it in the kernel";
            let finding = self.finding(Cause::OutOfBounds, true, &format!("by following index {}", stray.value), next, evidence);
            let start = buffer.address + (stray.at * size) as u64;
            Some((finding, BadInput { name: buffer.name.clone(), addresses: start..start + size as u64 }))
        })
    }
}

fn integer(parameter: &Parameter) -> Option<i64> {
    let declared = parameter.declared.as_deref().unwrap_or("int");
    let unused = 64 - 8 * parameter.size.clamp(1, 8) as u32;
    let is_integer = ["int", "long", "short"].iter().any(|word| declared.ends_with(word));
    is_integer.then_some((parameter.value? << unused) as i64 >> unused)
}

#[derive(Debug, PartialEq)]
struct Stray {
    at: usize,
    value: i64,
    /// The largest of the rest.
    others: u64,
}

/// The first number above `limit` in a list that is otherwise far below it. A window may run on
/// into other data, so the list ends where large numbers come in a row.
fn stray(window: &[u8], size: usize, limit: u64) -> Option<Stray> {
    let number = |bytes: &[u8]| match size {
        8 => bytes.try_into().map_or(0, i64::from_le_bytes),
        _ => bytes.try_into().map_or(0, i32::from_le_bytes).into(),
    };
    let numbers: Vec<i64> = window.chunks_exact(size).map(number).collect();
    let is_large = |number: &i64| number.unsigned_abs() > limit;
    let end =
        numbers.windows(2).position(|pair| pair.iter().all(is_large)).unwrap_or(numbers.len());
    let list = &numbers[..end];
    let small: std::collections::BTreeSet<u64> =
        list.iter().filter(|n| !is_large(n)).map(|n| n.unsigned_abs()).collect();
    let (at, others) = (list.iter().position(is_large)?, *small.last()?);
    let strays = list.iter().filter(|number| is_large(number)).count();
    let is_list =
        list.len() >= FEWEST_INDICES && small.len() > MOST_STRAYS && strays <= MOST_STRAYS;
    (is_list && list[at].unsigned_abs() / FAR > others).then(|| Stray {
        at,
        value: list[at],
        others,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes_of(numbers: impl Iterator<Item = i64>) -> Vec<u8> {
        numbers.flat_map(i64::to_le_bytes).collect()
    }

    #[test]
    fn one_huge_index_stands_out() {
        let window = bytes_of((0..100).map(|at| if at == 77 { -1 << 40 } else { at }));
        assert_eq!(stray(&window, 8, 1 << 20), Some(Stray { at: 77, value: -1 << 40, others: 99 }));
    }

    #[test]
    fn floats_and_the_data_after_a_list_are_no_indices() {
        let floats: Vec<u8> = (0..100).flat_map(|at| (at as f32).to_le_bytes()).collect();
        let sparse: Vec<u8> =
            (0..100).flat_map(|at| f32::from(u8::from(at == 50)).to_le_bytes()).collect();
        let followed = [bytes_of(0..100), floats[4..].to_vec()].concat();
        for (window, size) in
            [&floats, &sparse, &followed].into_iter().flat_map(|window| [(window, 8), (window, 4)])
        {
            assert_eq!(stray(window, size, 1 << 20), None);
        }
    }
}
