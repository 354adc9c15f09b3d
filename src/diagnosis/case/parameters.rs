//! Reads a kernel's parameters from their bytes.

use super::view::View;
use crate::diagnosis::names;
use crate::evidence::run::work::Work;
use crate::human::{count, signed};

/// GPU and host mappings lie above this, and counts and sizes below.
const LOWEST_ADDRESS: u64 = 1 << 32;
/// No count or size comes near this, and most mappings lie above it.
const SURE_ADDRESS: u64 = 1 << 40;
/// Larger structures hold arrays that are only partly filled, with old addresses in the rest.
const TIDY_STRUCTURE: usize = 256;
/// The bits of a `float` between 2^-40 and 2^40 in size, which few integers have.
const FLOAT_BITS: std::ops::Range<u64> = 0x2b80_0000..0x5380_0000;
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
    /// It is a whole parameter, or the first word of one.
    pub leads: bool,
    /// Its C++ type, if it is declared as a pointer.
    pub declared: Option<String>,
}

impl Pointer {
    /// Whether it may be a leftover that the kernel never follows.
    pub fn may_be_stale(&self) -> bool {
        !self.leads && self.inside.is_some_and(|size| size > TIDY_STRUCTURE)
    }

    /// Whether it may be a large count, as in a kernel whose name does not give its types.
    pub fn may_be_number(&self) -> bool {
        self.declared.is_none() && self.address < SURE_ADDRESS
    }

    pub fn is_read_only(&self) -> bool {
        self.declared.as_deref().is_some_and(points_to_const)
    }
}

/// The C++ type of the kernel's parameter that starts at an offset, where its name holds that.
pub fn declared_at(view: View<'_>, kernel: u64, offset: usize) -> Option<String> {
    let kernel = view.process.kernels.get(&kernel)?;
    let position = kernel.parameters.iter().position(|&(start, _)| start as usize == offset)?;
    names::parameter_types(&kernel.name)?.into_iter().nth(position)
}

pub fn points_to_const(declared: &str) -> bool {
    declared.rsplit_once('*').is_some_and(|(target, _)| target.trim_end().ends_with("const"))
}

/// The size of what a pointer of this type points to, which is its alignment too. 1 if unknown.
pub fn element_size(declared: &str) -> u64 {
    match declared.trim_start_matches("unsigned ").split([' ', '*']).next() {
        Some("float4" | "int4" | "uint4" | "double2" | "longlong2") => 16,
        Some("float2" | "int2" | "uint2" | "double" | "long") => 8,
        Some("float" | "int" | "__half2") => 4,
        Some("short" | "__half" | "__nv_bfloat16") => 2,
        _ => 1,
    }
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

    /// Its value, unless it is, or may be, an address or a floating-point number.
    pub fn integer(&self) -> Option<i64> {
        let (value, bits) = (self.value?, 64 - 8 * self.size.clamp(1, 8) as u32);
        let signed = (value << bits) as i64 >> bits;
        match self.declared.as_deref() {
            None if self.size == 8 => (signed < LOWEST_ADDRESS as i64
                && signed > -(SURE_ADDRESS as i64))
                .then_some(signed),
            None => (!FLOAT_BITS.contains(&(value & 0x7fff_ffff))).then_some(signed),
            Some(_) if !self.is_integer() => None,
            Some(declared) if declared.starts_with("unsigned") => Some(value as i64),
            Some(_) => Some(signed),
        }
    }

    /// Whether it is declared as a number, or as a pointer to numbers.
    pub fn is_arithmetic(&self) -> bool {
        self.declared.as_deref().is_some_and(|declared| {
            let is_byte = declared.split([' ', '*']).any(|word| matches!(word, "char" | "bool"));
            declared.matches('*').count() <= 1 && (is_byte || element_size(declared) > 1)
        })
    }

    fn is_integer(&self) -> bool {
        let declared = self.declared.as_deref().unwrap_or_default();
        ["int", "long", "short"].contains(&declared.rsplit(' ').next().unwrap_or_default())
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
        let bytes = launch.parameters.get(offset..offset + size).filter(|bytes| bytes.len() <= 8);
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
        let whole = |name: &str, declared: Option<String>| Pointer {
            address,
            offset,
            name: name.to_owned(),
            inside: None,
            leads: true,
            declared,
        };
        let part = |name: String, start: usize, size: usize| Pointer {
            inside: Some(size),
            leads: offset == start,
            ..whole(&name, None)
        };
        Some(match (work.kernel(), holder) {
            (None, _) if offset == 0 => whole("its destination", Some("void*".into())),
            (None, _) => whole("its source", Some("void const*".into())),
            (_, Some(holder)) if holder.size == 8 && holder.is_pointer() != Some(false) => {
                whole(&holder.name(), holder.declared.clone())
            }
            (_, Some(holder)) if holder.declared.as_deref() == Some("double") => return None,
            // Addresses are also passed as integers.
            (_, Some(holder)) if holder.is_integer() => {
                (address >= SURE_ADDRESS).then(|| part(holder.name(), offset, 8))?
            }
            (_, Some(holder)) => {
                part(format!("a field of parameter {}", holder.number), holder.offset, holder.size)
            }
            (Some(launch), None) if parameters.is_empty() => {
                part(format!("the parameter at byte {offset}"), 0, launch.parameters.len())
            }
            _ => return None,
        })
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

/// The same, if it came from the same line. Other callers may use the kernel in other ways.
pub fn last_good_here<'a>(view: View<'a>, work: &Work) -> Option<&'a Work> {
    last_good(view, work).filter(|good| view.place(&good.call) == view.place(&work.call))
}

/// The word that a piece of work had at an offset.
pub fn word_at(work: &Work, offset: usize) -> Option<u64> {
    work.words().into_iter().find(|&(at, _)| at == offset).map(|(_, word)| word)
}

pub fn product(sizes: [u32; 3]) -> u64 {
    sizes.iter().fold(1u64, |product, &size| product.saturating_mul(size.into()))
}

/// How a launch differs from the last good one of its kernel, other than in its addresses.
pub fn changes(view: View<'_>, work: &Work) -> Option<String> {
    let good = last_good_here(view, work)?;
    let (then, now) = (good.kernel()?, work.kernel()?);
    let grid = (then.grid != now.grid).then(|| {
        let [then, now] = [then.grid, now.grid].map(product).map(count);
        format!("the grid went from {then} to {now} blocks")
    });
    let numbers = of(view, good).into_iter().zip(of(view, work)).filter_map(|(then, now)| {
        let (before, after) = (then.integer()?, now.integer()?);
        (before != after)
            .then(|| format!("{} went from {} to {}", now.name(), signed(before), signed(after)))
    });
    let changes: Vec<String> = grid.into_iter().chain(numbers).take(MOST_CHANGES).collect();
    (!changes.is_empty())
        .then(|| format!("since this kernel last finished, {}", changes.join(", and ")))
}
