//! Describes a failed library call: its tensors, its sizes and the library's own reason.

use super::view::clip;
use crate::evidence::calls::{Library, Shape};
use crate::evidence::run::process::Failure;
use crate::render::words::count;

const SIGNATURES: &str = include_str!("../../../probes/calls/libraries.txt");
const CUDNN_TYPES: [&str; 14] = [
    "float32", "float64", "float16", "int8", "int32", "int8x4", "uint8", "uint8x4", "int8x32",
    "bfloat16", "int64", "bool", "fp8_e4m3", "fp8_e5m2",
];
const CUDA_TYPES: [(u32, &str); 10] = [
    (0, "float32"),
    (1, "float64"),
    (2, "float16"),
    (3, "int8"),
    (4, "complex64"),
    (5, "complex128"),
    (10, "int32"),
    (14, "bfloat16"),
    (28, "fp8_e4m3"),
    (29, "fp8_e5m2"),
];
const MOST_TENSORS: usize = 6;
const MOST_REASONS: usize = 2;

pub struct Argument {
    pub name: &'static str,
    pub value: i64,
    pub is_pointer: bool,
}

/// The call's arguments by name. Empty for a function whose signature is not known.
pub fn named(failure: &Failure) -> Vec<Argument> {
    let signature = SIGNATURES
        .lines()
        .find_map(|line| line.strip_prefix(&*failure.call.api)?.strip_prefix(' '))
        .unwrap_or_default();
    let argument = |(declared, &word): (&'static str, &u64)| {
        let (name, class) = declared.split_once(':')?;
        Some(Argument {
            name,
            value: if class == "i" { (word as i32).into() } else { word as i64 },
            is_pointer: class == "p",
        })
    };
    signature.split(' ').zip(&failure.arguments).filter_map(argument).collect()
}

/// The tensors that the call was given, with their arguments' names.
pub fn shapes(failure: &Failure) -> Vec<(&'static str, &Shape)> {
    let arguments = named(failure);
    let shapes = failure.shapes.iter().filter(|(_, shape)| !shape.dimensions.is_empty());
    shapes
        .filter_map(|(position, shape)| Some((arguments.get(*position as usize)?.name, shape)))
        .collect()
}

pub fn number(value: i64) -> String {
    format!("{}{}", if value < 0 { "-" } else { "" }, count(value.unsigned_abs()))
}

fn type_name(library: Library, data_type: u32) -> String {
    let name = match library {
        Library::Cudnn => CUDNN_TYPES.get(data_type as usize).copied(),
        _ => CUDA_TYPES.iter().find(|(known, _)| *known == data_type).map(|&(_, name)| name),
    };
    name.map_or_else(|| format!("type {data_type}"), String::from)
}

/// `xDesc float32 140,000×1×1×1; workSpaceSizeInBytes 0`
pub fn arguments(failure: &Failure) -> Option<String> {
    let mut parts: Vec<String> = Vec::new();
    for (name, shape) in shapes(failure) {
        let sizes: Vec<String> = shape.dimensions.iter().map(|&size| number(size)).collect();
        let part =
            format!("{name} {} {}", type_name(failure.library, shape.data_type), sizes.join("×"));
        if parts.len() < MOST_TENSORS && !parts.contains(&part) {
            parts.push(part);
        }
    }
    let numbers = named(failure).into_iter().filter(|argument| !argument.is_pointer).map(
        |Argument { name, value, .. }| match name {
            "dataType" | "Atype" | "Btype" | "Ctype" | "type" => {
                format!("{name} {}", type_name(failure.library, value as u32))
            }
            _ => format!("{name} {}", number(value)),
        },
    );
    parts.extend(numbers);
    (!parts.is_empty()).then(|| format!("its arguments: {}", parts.join("; ")))
}

/// The most specific things that the library or driver logged during the call.
pub fn reasons(failure: &Failure) -> Vec<String> {
    let lines = failure
        .reason
        .lines()
        .filter(|line| !line.contains("STATUS_SUCCESS"))
        .map(|line| line.split_once("Reason: ").map_or(line, |(_, reason)| reason).trim());
    // Outer layers of a library only repeat that the call beneath them failed.
    let is_relay = |line: &&str| {
        line.ends_with(')') && !line.contains(['<', '>', '='])
            || line.starts_with("Returning ")
            || line.contains("Traceback")
    };
    let (relays, mut telling): (Vec<&str>, Vec<&str>) =
        lines.filter(|line| !line.is_empty()).partition(is_relay);
    telling.extend(
        relays.into_iter().filter(|line| line.ends_with(')')).take(usize::from(telling.is_empty())),
    );
    telling.dedup();
    let who = match failure.library {
        Library::Driver => "the driver",
        Library::Cudnn => "cuDNN",
        Library::Cublas => "cuBLAS",
    };
    telling
        .into_iter()
        .take(MOST_REASONS)
        .map(|reason| format!("{who}'s own reason: {}", clip(reason, 240)))
        .collect()
}
