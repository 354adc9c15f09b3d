//! Reads a kernel's parameters from their bytes.

use super::view::View;
use crate::diagnosis::names;
use crate::evidence::run::work::Work;
use crate::render::words::count;

/// GPU and host mappings lie above this, and counts and sizes below.
const LOWEST_ADDRESS: u64 = 1 << 32;
const MOST_CHANGES: usize = 3;

pub struct Parameter {
    /// From 1.
    pub number: usize,
    pub offset: usize,
    pub size: usize,
    /// The C++ type, where the kernel's name holds it.
    pub declared: Option<String>,
    /// For one of at most eight bytes.
    pub value: Option<u64>,
}

/// A word that a piece of work was given, and which may be an address.
pub struct Pointer {
    pub address: u64,
    pub offset: usize,
    /// `parameter 2 (float*)`
    pub name: String,
    /// The size of the structure that it is part of. Such a word may be padding, or left unset.
    pub inside: Option<usize>,
}

impl Parameter {
    pub fn is_pointer(&self) -> Option<bool> {
        let declared = self.declared.as_ref()?.replace("restrict", "").replace("const", "");
        Some(declared.trim_end().ends_with('*'))
    }

    pub fn name(&self) -> String {
        let declared = self
            .declared
            .as_ref()
            .filter(|declared| declared.len() < 30)
            .map(|declared| format!(" ({declared})"));
        format!("parameter {}{}", self.number, declared.unwrap_or_default())
    }

    fn number_shown(&self) -> Option<String> {
        let declared = self.declared.as_deref().unwrap_or("int");
        let bits = 64 - 8 * self.size.clamp(1, 8) as u32;
        let signed = (self.value? << bits) as i64 >> bits;
        let is_integer = ["int", "long", "short"].iter().any(|word| declared.ends_with(word));
        is_integer.then(|| match declared.starts_with("unsigned") || signed >= 0 {
            true => count(self.value.unwrap_or(0)),
            false => format!("-{}", count(signed.unsigned_abs())),
        })
    }
}

pub fn of(view: View<'_>, work: &Work) -> Vec<Parameter> {
    let (Some(launch), Some(kernel)) = (work.kernel(), view.kernel(work)) else {
        return Vec::new();
    };
    let types =
        names::parameter_types(&kernel.name).filter(|types| types.len() == kernel.parameters.len());
    let parameter = |(index, &(offset, size)): (usize, &(u32, u32))| {
        let (offset, size) = (offset as usize, size as usize);
        let bytes = launch.parameters.get(offset..offset + size).filter(|_| size <= 8);
        let value = bytes
            .map(|bytes| bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)));
        Parameter {
            number: index + 1,
            offset,
            size,
            declared: types.as_ref().map(|types| types[index].clone()),
            value,
        }
    };
    kernel.parameters.iter().enumerate().map(parameter).collect()
}

pub fn pointers(view: View<'_>, work: &Work) -> Vec<Pointer> {
    let parameters = of(view, work);
    let pointer = |(offset, address): (usize, u64)| {
        let holder = parameters.iter().find(|parameter| {
            parameter.offset <= offset && offset + 8 <= parameter.offset + parameter.size
        });
        let (name, inside) = match (work.kernel(), holder) {
            (None, _) => {
                (if offset == 0 { "its destination" } else { "its source" }.to_owned(), None)
            }
            (Some(_), Some(holder)) if holder.size == 8 && holder.is_pointer() != Some(false) => {
                (holder.name(), None)
            }
            (Some(_), Some(holder)) if holder.size > 8 || holder.number_shown().is_none() => {
                (format!("a field of parameter {}", holder.number), Some(holder.size))
            }
            (Some(launch), None) if parameters.is_empty() => {
                (format!("the parameter at byte {offset}"), Some(launch.parameters.len()))
            }
            _ => return None,
        };
        Some(Pointer { address, offset, name, inside })
    };
    work.words().into_iter().filter(|&(_, word)| word >= 4096).filter_map(pointer).collect()
}

/// The last launch of the same kernel that finished.
pub fn last_good<'a>(view: View<'a>, work: &Work) -> Option<&'a Work> {
    let kernel = work.kernel()?.kernel;
    view.process
        .last_good
        .iter()
        .find(|good| good.kernel().is_some_and(|launch| launch.kernel == kernel))
}

/// How a launch differs from the last good one of its kernel, other than in its addresses.
pub fn changes(view: View<'_>, work: &Work) -> Option<String> {
    let good =
        last_good(view, work).filter(|good| view.place(&good.call) == view.place(&work.call))?;
    let (then, now) = (good.kernel()?, work.kernel()?);
    let blocks = |grid: [u32; 3]| {
        count(grid.iter().fold(1u64, |product, &size| product.saturating_mul(size.into())))
    };
    let grid = (then.grid != now.grid).then(|| {
        format!("the grid went from {} to {} blocks", blocks(then.grid), blocks(now.grid))
    });
    let numbers = of(view, good).into_iter().zip(of(view, work)).filter_map(|(then, now)| {
        let may_be_address = now.declared.is_none() && then.value? >= LOWEST_ADDRESS;
        (then.value != now.value && !may_be_address).then_some(format!(
            "{} went from {} to {}",
            now.name(),
            then.number_shown()?,
            now.number_shown()?
        ))
    });
    let changes: Vec<String> = grid.into_iter().chain(numbers).take(MOST_CHANGES).collect();
    (!changes.is_empty())
        .then(|| format!("since this kernel last finished, {}", changes.join(", and ")))
}
