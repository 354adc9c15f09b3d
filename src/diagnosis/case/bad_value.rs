//! The one value that explains a kernel's fault, among the entries of its buffers.
//!
//! The op's own arguments say it best, then replays, and last the saved memory by itself.

use std::ops::Range;

use super::Case;
use super::buffers::Buffer;
use super::op::{self, BadIndex};
use super::outliers::{self, Outlier};
use super::parameters::{self, Parameter};
use crate::diagnosis::asserts::assert_meaning;
use crate::evidence::replay::{Decider, Limit};
use crate::evidence::scene::Moment;
use crate::human::{count, counted, ordinal, signed};
use crate::report::{Cause, Grade};

pub struct BadValue {
    /// The argument or parameter that holds it.
    pub name: String,
    /// From 0, counted from that pointer.
    entry: u64,
    pub addresses: Range<u64>,
    pub value: i64,
    /// The kernel reads whole numbers there, and the bytes are those of floats.
    pub is_overwritten: bool,
    /// The kernel reads one 64-bit number there, and the bytes are those of two 32-bit indices.
    pub is_paired: bool,
    pub shown: Shown,
}

/// What shows that a value is bad.
pub enum Shown {
    ByOp(BadIndex),
    /// The kernel passes once it is changed, with all entries like it if `is_only_one`.
    ByReplay {
        passes_with: i64,
        is_only_one: bool,
        limit: Option<Limit>,
        is_float: bool,
    },
    /// It is far larger than the rest of its list, and than any buffer of the launch.
    Wild {
        others: u64,
    },
    /// It alone reaches a size among the parameters. That is the limit, if no other size fits too.
    OverSize {
        others: u64,
        size: Option<i64>,
    },
    /// It is lower than the entry before it, in a list that must rise.
    OutOfOrder {
        previous: i64,
        by: Order,
    },
    /// An inf or a NaN among ordinary floats. The value is its bits.
    NonFinite,
}

/// What shows that a list must rise.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    /// All the rest of it does.
    Rest,
    /// It is an op's offsets, of which this many fall.
    Name {
        falls: u64,
    },
    Replay,
}

impl Case<'_> {
    pub fn bad_value(&self) -> Option<&BadValue> {
        self.code()?;
        let find = || {
            in_op(self)
                .or_else(|| by_replay(self))
                .or_else(|| match (in_memory(self), in_offsets_of_op(self)) {
                    // A NaN may be left over in an output.
                    (Some(BadValue { shown: Shown::NonFinite, .. }), Some(offset)) => Some(offset),
                    (found, offset) => found.or(offset),
                })
                .or_else(|| in_offsets(self))
        };
        self.bad_value.get_or_init(find).as_ref()
    }
}

impl BadValue {
    pub fn grade(&self) -> Grade {
        match self.shown {
            Shown::ByOp(_)
            | Shown::ByReplay { .. }
            | Shown::OutOfOrder { by: Order::Replay, .. } => Grade::Observed,
            _ => Grade::Inferred,
        }
    }

    pub fn width(&self) -> usize {
        (self.addresses.end - self.addresses.start) as usize
    }

    /// None for an index.
    pub fn float(&self) -> Option<f32> {
        let is_float =
            matches!(self.shown, Shown::NonFinite | Shown::ByReplay { is_float: true, .. });
        is_float.then(|| f32::from_bits(self.value as u32))
    }

    /// `1,207`, or `NaN`
    pub fn text(&self) -> String {
        // The type is not known, and nobody means an index that is this far below zero.
        let may_be_unsigned = self.width() == 4 && self.value < i16::MIN.into();
        match self.float() {
            Some(float) => float.to_string(),
            None if may_be_unsigned => format!(
                "{} ({} if unsigned)",
                signed(self.value),
                count((self.value as u32).into())
            ),
            None => signed(self.value),
        }
    }

    /// `it takes 0 to 999`
    pub fn limit(&self) -> Option<String> {
        match &self.shown {
            Shown::ByOp(index) => Some(index.limit.clone()),
            Shown::ByReplay { limit, is_float: false, .. } => {
                limit.map(|it| format!("it takes 0 to {}", signed(it.passes)))
            }
            Shown::OverSize { size, .. } => {
                size.map(|size| format!("it takes 0 to {}", signed(size - 1)))
            }
            _ => None,
        }
    }

    pub fn evidence(&self, case: &Case<'_>) -> Vec<String> {
        let when = match case.saved().map(|(scene, _)| scene.moment) {
            Some(Moment::AfterFault) => "when the GPU stopped",
            _ => "just before the launch",
        };
        let entry =
            format!("entry {} of {} was {} {when}", count(self.entry), self.name, self.text());
        match &self.shown {
            Shown::ByOp(BadIndex { element, allowed, .. }) => {
                let repeat = case.only().and_then(|only| only.work.repeat);
                let call = repeat.map(|it| format!(" in the {} call from that line", ordinal(it)));
                let [low, high] = [allowed.start, allowed.end - 1].map(signed);
                let (name, call) = (&self.name, call.unwrap_or_default());
                vec![format!(
                    "it was at {:?} of {name}{call}; the indices that fit are {low} to {high}",
                    element.index
                )]
            }
            Shown::ByReplay { passes_with, is_only_one, limit, is_float } => {
                let which = if *is_only_one {
                    "that value is"
                } else {
                    "the list ends there and that entry is"
                };
                let change = match limit {
                    _ if *is_float => f32::from_bits(*passes_with as u32).to_string(),
                    Some(Limit { passes, fails }) => {
                        format!("{}, but not with {}", signed(*passes), signed(*fails))
                    }
                    None => signed(*passes_with),
                };
                vec![
                    entry,
                    format!(
                        "replayed alone, the kernel fails again on that memory, and passes once {which} {change}"
                    ),
                ]
            }
            Shown::Wild { others } => vec![format!(
                "{entry}, among numbers that are otherwise at most {}",
                count(*others)
            )],
            Shown::OverSize { others, size } => {
                let given = size
                    .map(|size| format!(", and the kernel was given the size {}", signed(size)));
                vec![format!(
                    "{entry}; the entries around it are at most {}{}",
                    count(*others),
                    given.unwrap_or_default()
                )]
            }
            Shown::OutOfOrder { previous, by } => {
                let entry = format!("{entry}, after {}", signed(*previous));
                match by {
                    Order::Rest => vec![format!("{entry}: the list is otherwise sorted, as offsets are, so a length taken from these two is negative")],
                    Order::Name { falls } => vec![format!("{entry}: offsets must be sorted, and these fall in {}", counted(*falls, "place"))],
                    Order::Replay => vec![entry, "replayed alone, the kernel fails if that one fall is left in the list, and passes once the list is sorted, as offsets must be".into()],
                }
            }
            Shown::NonFinite => vec![format!("{entry}, among ordinary 32-bit floats")],
        }
    }
}

fn in_op(case: &Case<'_>) -> Option<BadValue> {
    let bad = op::bad_index(case.op()?)?;
    let start = bad.element.address;
    Some(BadValue {
        name: format!("`{}`", bad.argument),
        entry: 0,
        addresses: start..start.saturating_add(bad.width),
        value: bad.value,
        is_overwritten: bad.width == 8 && outliers::is_float(bad.value, 8),
        is_paired: false,
        shown: Shown::ByOp(bad),
    })
}

fn in_offsets_of_op(case: &Case<'_>) -> Option<BadValue> {
    let (name, tensor) = op::unsorted(case.op().filter(|_| !case.passes_alone())?)?;
    let order = tensor.order.as_ref()?;
    let first = order.first.as_ref()?;
    Some(BadValue {
        name: format!("`{name}`"),
        entry: first.index.first()?.unsigned_abs(),
        addresses: first.address..first.address.saturating_add(tensor.element),
        value: first.value.parse().ok()?,
        is_overwritten: false,
        is_paired: false,
        shown: Shown::OutOfOrder {
            previous: order.previous?,
            by: Order::Name { falls: order.falls },
        },
    })
}

fn by_replay(case: &Case<'_>) -> Option<BadValue> {
    let (entry, shown) = match case.decider()? {
        Decider::Entry { entry, passes_with, only_bad_value: is_only_one, limit } => (
            entry,
            Shown::ByReplay { passes_with, is_only_one, limit, is_float: entry.buffer.floats },
        ),
        Decider::Order { dip, previous } => {
            (dip, Shown::OutOfOrder { previous, by: Order::Replay })
        }
        _ => return None,
    };
    let mut arguments = case.op().into_iter().flat_map(|op| op.tensors());
    let argument = arguments.find(|(_, tensor)| tensor.address == entry.buffer.address);
    let pointers = parameters::pointers(case.view, case.only()?.inner());
    let pointer = pointers.into_iter().find(|it| it.offset == entry.buffer.offset as usize);
    Some(BadValue {
        name: match (argument, pointer) {
            (Some((name, _)), _) => format!("`{name}`"),
            (_, Some(pointer)) => format!("the buffer in {}", pointer.name),
            _ => "one of its buffers".into(),
        },
        entry: entry.index,
        addresses: entry.address()..entry.address().saturating_add(entry.buffer.width.into()),
        value: entry.value,
        is_overwritten: entry.buffer.overwritten,
        is_paired: entry.buffer.paired,
        shown,
    })
}

fn in_memory(case: &Case<'_>) -> Option<BadValue> {
    if case.replays_have_decided() {
        return None;
    }
    let (work, (scene, launch)) = (case.only()?.inner(), case.saved()?);
    let buffers = case.buffers(work);
    let room = buffers.iter().map(Buffer::room).max()?;
    let sure = buffers.iter().filter(|buffer| !buffer.pointer.may_be_stale());
    let saved = sure.map(|buffer| (buffer, buffer.saved_in(scene)));
    if case.is_wild_access() {
        let numbers = parameters::of(case.view, work);
        let numbers = numbers.iter().filter_map(Parameter::integer).map(i64::unsigned_abs);
        let row = numbers.filter(|&width| width <= room).max().unwrap_or(1).max(1);
        let (buffer, wild) =
            { saved }.find_map(|(it, saved)| Some((it, outliers::wild(&saved, room / row)?)))?;
        return Some(found(buffer, wild, Shown::Wild { others: wild.others }));
    }
    if assert_meaning(case.assert()?).cause != Cause::IndexOutOfRange {
        let (buffer, (at, float)) =
            { saved }.find_map(|(it, saved)| Some((it, outliers::non_finite(&saved)?)))?;
        return Some(found(
            buffer,
            Outlier { at, width: 4, value: float.to_bits().into(), others: 0 },
            Shown::NonFinite,
        ));
    }
    // A kernel that checks an index is given the size to check it against.
    let mut sizes = outliers::integers(&launch.launch.parameters, 4);
    sizes.retain(|&size| size > 1 && size.unsigned_abs() <= room);
    sizes.sort_unstable();
    sizes.dedup();
    let mut fits = Vec::new();
    for (buffer, saved) in saved {
        let first = outliers::integers(&saved[..saved.len().min(128)], 8);
        let is_wide = first.iter().filter(|&it| it >> 32 == 0).count() * 4 >= first.len() * 3;
        let width = if is_wide { 8 } else { 4 };
        let numbers = outliers::integers(&saved, width);
        fits.extend(
            sizes
                .iter()
                .filter_map(|&size| Some((buffer, size, outliers::beyond(&numbers, width, size)?))),
        );
    }
    let &(buffer, size, first) = fits.first()?;
    let agree = fits
        .iter()
        .all(|(other, _, it)| (other.pointer.address, it.at) == (buffer.pointer.address, first.at));
    let size = fits.iter().all(|&(_, other, _)| other == size).then_some(size);
    agree.then(|| found(buffer, first, Shown::OverSize { others: first.others, size }))
}

fn in_offsets(case: &Case<'_>) -> Option<BadValue> {
    let is_index =
        case.assert().is_some_and(|it| assert_meaning(it).cause == Cause::IndexOutOfRange);
    if is_index
        || case.passes_alone()
        || case.decider().is_some()
        || !case.code()?.can_come_from_data()
    {
        return None;
    }
    let (work, (scene, _)) = (case.only()?.inner(), case.saved()?);
    case.buffers(work).iter().filter(|buffer| !buffer.pointer.may_be_stale()).find_map(|buffer| {
        let dip = outliers::out_of_order(&buffer.saved_in(scene))?;
        Some(found(buffer, dip, Shown::OutOfOrder { previous: dip.others as i64, by: Order::Rest }))
    })
}

fn found(buffer: &Buffer, Outlier { at, width, value, .. }: Outlier, shown: Shown) -> BadValue {
    let start = buffer.pointer.address + (at * width) as u64;
    let name = format!("the buffer in {}", buffer.pointer.name);
    let is_overwritten = !matches!(shown, Shown::NonFinite) && outliers::is_float(value, width);
    BadValue {
        name,
        entry: at as u64,
        addresses: start..start + width as u64,
        value,
        is_overwritten,
        is_paired: false,
        shown,
    }
}
