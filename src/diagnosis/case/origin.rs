//! Where a bad value came from, by the work that was given its buffer.
//!
//! A kernel's parameters show no direction. So a launch counts as the writer only if it was the
//! first to get the tensor, if it was given that very entry and no other buffer, or if it declares
//! this pointer alone as one that it writes through.

use super::bad_value::BadValue;
use super::{Case, outliers, parameters};
use crate::diagnosis::names;
use crate::evidence::run::ledger::{Direction, Pointer, Region, Use, UseKind};
use crate::human::{counted, ordinal};
use crate::report::Culprit;

const MOST_STEPS: usize = 6;
/// PyTorch's ops that hand values on unchanged.
const COPIES: [&str; 6] = [
    "aten::contiguous",
    "aten::clone",
    "aten::copy_",
    "aten::_to_copy",
    "aten::to",
    "aten::reshape",
];

#[derive(Default)]
pub struct Origin<'a> {
    pub evidence: Vec<String>,
    /// Where the value began. Work that only passed it on is no culprit.
    pub culprit: Option<Culprit>,
    /// Nothing has written the entry since the culprit made its tensor.
    pub is_unwritten: bool,
    /// The line that copied it from the host.
    pub upload: Option<String>,
    /// The launch that computed it from other buffers.
    pub computed_by: Option<&'a Use>,
    /// The work on another stream that was to write it, and is not known to have finished.
    pub overtaken: Option<&'a Use>,
}

/// The last work that is known to have written an address.
struct Written<'a> {
    by: &'a Use,
    pointer: Pointer,
    /// How much work has had the buffer since, and may have written it too.
    rivals: u64,
}

pub fn of<'a>(case: &Case<'a>, bad: &BadValue) -> Origin<'a> {
    let mut origin = Origin::default();
    if let Some(tensor) = unwritten(case, bad.addresses.start) {
        origin.evidence.push(format!(
            "no recorded copy or launch has written that entry since its tensor was made at {}, so it holds what was there before",
            case.view.place(&tensor.allocated)
        ));
        origin.culprit = case.view.culprit("made without being filled", &tensor.allocated);
        origin.is_unwritten = true;
    } else if bad.is_overwritten {
        let floats = outliers::floats_of(bad.value, bad.width());
        origin.evidence.push(format!(
            "as floats its bytes are {floats:?}, so other work may have written over the indices, or the buffer has the wrong type"
        ));
    } else if let Some(only) = case.only() {
        trace(case, bad, only.work.call.tick, &mut origin);
    }
    origin
}

/// The tensor at an address, if every use of it is known and none can have written there.
fn unwritten<'a>(case: &Case<'a>, address: u64) -> Option<&'a Region> {
    let (ledger, only) = (&case.view.process.ledger, case.only().filter(|it| it.node.is_none())?);
    let tick = only.work.call.tick;
    let tensor = ledger.tensor_at(address, tick).filter(|tensor| tensor.is_live_at(tick))?;
    let uses: Vec<&Use> = ledger.uses_of(tensor).collect();
    let failing = uses.iter().position(|used| used.call.tick == tick)?;
    let is_whole = uses[failing].pointers_into(tensor).all(|it| it.nth == failing as u64 + 1);
    let misses = |used: &&Use| match used.kind {
        UseKind::Kernel(_) => false,
        // Its rows lie apart, so it reaches further than its size.
        _ if ["2D", "3D"].iter().any(|shape| used.call.api.contains(shape)) => false,
        // The copy that made the tensor filled it, and the rest of the block is padding.
        _ if case.view.place(&used.call) == case.view.place(&tensor.allocated) => false,
        _ => !used.pointers_into(tensor).any(|pointer| used.writes(pointer, address)),
    };
    // Later work on another stream may have been meant to fill it.
    let is_ordered = uses.iter().all(|used| used.stream == uses[failing].stream);
    // A collective can fill a tensor that is not among its kernel's parameters.
    let may_be_received = failing == 0 && case.view.process.rank.is_some();
    let is_in_sight = !ledger.incomplete && !ledger.tensors_incomplete && !may_be_received;
    (is_in_sight && is_whole && is_ordered && uses[..failing].iter().all(misses)).then_some(tensor)
}

fn trace<'a>(
    case: &Case<'a>,
    bad: &BadValue,
    mut tick: u64,
    origin: &mut Origin<'a>,
) -> Option<()> {
    let (view, ledger) = (case.view, &case.view.process.ledger);
    let mut address = bad.addresses.start;
    let mut buffer = ledger.buffer_at(address, tick)?;
    for _ in 0..MOST_STEPS {
        let Written { by, pointer, rivals } = last_written(case, bad, buffer, address, tick)?;
        let (name, place) = (name_of(case, by), view.place(&by.call));
        let nth = by.repeat.filter(|&it| it > 1).map(|it| {
            format!(
                " (the {} {} from there)",
                ordinal(it),
                if by.kernel().is_some() { "launch" } else { "copy" }
            )
        });
        let at = format!("at {place}{}", nth.unwrap_or_default());
        let is_upload = matches!(by.kind, UseKind::Copy { direction: Direction::HostToDevice, .. });
        let verb = if is_upload {
            "copied from the host".to_owned()
        } else {
            format!("written by {name}")
        };
        if rivals > 0 {
            let since = counted(rivals, "other launch");
            origin.evidence.push(format!("the buffer was {verb} {at}; it has since been given to {since}, which may have changed it"));
            return None;
        }
        let reader = case.only()?.stream.id;
        let others = view.process.streams.iter().filter(|stream| stream.id != reader);
        if others.flat_map(|it| &it.unfinished).any(|work| work.call.tick == by.call.tick) {
            origin.evidence.push(format!(
                "the buffer was to be {verb} {at}, on another stream and with no wait for it"
            ));
            origin.overtaken = Some(by);
            return None;
        }
        let mut sources = by.pointers.iter().filter(|it| it.buffer != pointer.buffer);
        let is_copy = matches!(by.kind, UseKind::Copy { .. }) || COPIES.contains(&&*name);
        match (sources.next(), sources.next()) {
            (Some(source), None) if is_copy && !is_upload => {
                origin.evidence.push(format!("{name} {at} only copied or converted it"));
                // A kernel's copy may change the layout, and then only the buffer is known.
                let offset = if by.kernel().is_none() { address - pointer.address } else { 0 };
                (buffer, address, tick) =
                    (ledger.buffer_of(source)?, source.address + offset, by.call.tick);
            }
            (Some(_), _) if !is_upload => {
                origin.computed_by = Some(by);
                origin.evidence.push(format!(
                    "{name} computed that buffer {at}; the value began there, or in that op's input"
                ));
                return None;
            }
            _ => {
                origin.evidence.push(format!("the value was {verb} {at}"));
                origin.culprit = view
                    .culprit(if is_upload { "copied from the host" } else { "written" }, &by.call);
                origin.upload = is_upload.then_some(place);
                return None;
            }
        }
    }
    None
}

fn last_written<'a>(
    case: &Case<'a>,
    bad: &BadValue,
    buffer: &'a Region,
    address: u64,
    tick: u64,
) -> Option<Written<'a>> {
    let ledger = &case.view.process.ledger;
    let failing = case.only().and_then(|only| only.inner().kernel()).map(|launch| launch.kernel);
    let is_tensor = ledger.tensors.iter().any(|tensor| std::ptr::eq(tensor, buffer));
    let (mut rivals, mut next) = (0, None);
    for used in ledger.uses_of(buffer).rev() {
        let pointers: Vec<Pointer> = used.pointers_into(buffer).copied().collect();
        let nth = pointers.first()?.nth;
        // Uses that were not kept lie between this one and the next.
        let unkept = next.replace(nth).map_or(0, |next: u64| next.saturating_sub(nth + 1));
        if used.call.tick >= tick {
            continue;
        }
        rivals += unkept;
        let writes = |pointer: &&Pointer| match used.kind {
            UseKind::Copy { .. } | UseKind::Fill { .. } => used.writes(pointer, address),
            UseKind::Kernel(kernel) => {
                let has_no_other = pointers.len() == used.pointers.len();
                let mut others =
                    used.pointers.iter().filter(|other| other.buffer != pointer.buffer);
                let is_the_output = !has_no_other
                    && pointer.address <= address
                    && others.all(|it| only_reads(case, kernel, it));
                (nth == 1 && is_tensor
                    || has_no_other && pointer.address == address
                    || is_the_output)
                    && Some(kernel) != failing
                    && !only_reads(case, kernel, pointer)
            }
        };
        if let Some(&pointer) = pointers.iter().find(writes) {
            return Some(Written { by: used, pointer, rivals });
        }
        // Earlier launches of the kernel that failed read it, as that did.
        let may_write = |kernel| {
            Some(kernel) != failing && !pointers.iter().all(|it| only_reads(case, kernel, it))
        };
        // Some ops update floats in passing, as batch norm does its statistics.
        let is_read = is_tensor && bad.float().is_none() && is_input_of_op(case, used, buffer);
        rivals += u64::from(used.kernel().is_some_and(may_write) && !is_read);
    }
    None
}

/// Whether another line made the tensor, and this launch is of a PyTorch op that returns new ones.
fn is_input_of_op(case: &Case<'_>, used: &Use, tensor: &Region) -> bool {
    let view = case.view;
    used.call.python != 0
        && view.place(&used.call) != view.place(&tensor.allocated)
        && names::is_functional_op(&view.process.stack(used.call.native))
}

/// Whether the kernel declares the pointer as one to constants.
pub fn only_reads(case: &Case<'_>, kernel: u64, pointer: &Pointer) -> bool {
    parameters::declared_at(case.view, kernel, pointer.offset)
        .is_some_and(|it| parameters::points_to_const(&it))
}

pub fn name_of(case: &Case<'_>, used: &Use) -> String {
    let kernel = used.kernel().and_then(|kernel| case.view.process.kernels.get(&kernel));
    let mut site = case.view.call_site(&used.call);
    site.kernel = kernel.map(|kernel| names::kernel(&kernel.name));
    super::view::subject(&site)
}
