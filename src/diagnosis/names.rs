//! Readable names for kernels, functions and framework ops.

use std::sync::LazyLock;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};
use regex::Regex;

use crate::evidence::demangle::{RECURSION_LIMIT, demangle, fold_templates};
use crate::report::Frame;

const LONGEST_KERNEL_NAME: usize = 100;
/// Lower-case overload names that PyTorch joins to an op's name with an underscore.
const OVERLOADS: &[&str] = &[
    "out",
    "int",
    "dim",
    "dtype",
    "layout",
    "device",
    "other",
    "self",
    "input",
    "data",
    "vec",
    "generator",
    "src",
    "value",
    "low",
    "start",
    "step",
    "tensor",
];

/// Numba follows a kernel's name with ABI tags: a serial number, and about 100 characters that
/// encode the compiler's options. Its types come next, and may not demangle.
static NUMBA_TAGS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(_ZN.+?)B[0-9]v[0-9]+B[0-9].*|\[abi:v[0-9]+\].*").expect("the pattern is valid")
});

/// The types of a function's parameters, which a mangled name holds.
pub fn parameter_types(symbol: &str) -> Option<Vec<String>> {
    let parse = ParseOptions::default().recursion_limit(RECURSION_LIMIT);
    let print = DemangleOptions::new().no_return_type().recursion_limit(RECURSION_LIMIT);
    let full = Symbol::new_with_options(symbol, &parse).ok()?.demangle_with_options(&print).ok()?;
    let (mut types, mut depth, mut end) = (Vec::new(), 0usize, full.strip_suffix(')')?.len());
    for (at, c) in full[..end].char_indices().rev() {
        match c {
            ')' | '>' | '}' => depth += 1,
            '(' | '<' | '{' if depth > 0 => depth -= 1,
            ',' | '(' if depth == 0 => {
                types.insert(0, full[at + 1..end].trim().to_owned());
                end = at;
                if c == '(' {
                    return Some(types);
                }
            }
            _ => {}
        }
    }
    None
}

/// A kernel's name as a person would say it: no namespace and no wall of template arguments.
pub fn kernel(symbol: &str) -> String {
    let untagged = NUMBA_TAGS.replace(symbol, |found: &regex::Captures| {
        found.get(1).map(|name| format!("{}Ev", name.as_str())).unwrap_or_default()
    });
    let full = demangle(&untagged).replace("(anonymous namespace)::", "");
    let folded = fold_templates(&full);
    let bare_end = folded.find('<').unwrap_or(folded.len());
    let name = &folded[folded[..bare_end].rfind("::").map_or(0, |at| at + 2)..];
    let name = match (name.strip_suffix("<…>"), subject(&full)) {
        (Some(generic), Some(subject)) => format!("{generic}<{subject}>"),
        _ => name.to_owned(),
    };
    match name.char_indices().nth(LONGEST_KERNEL_NAME) {
        Some((end, _)) => format!("{}…", &name[..end]),
        None => name,
    }
}

/// What a generic kernel was instantiated for: the functor or the function that holds its lambda.
fn subject(full: &str) -> Option<&str> {
    let arguments = &full[full.find('<')?..];
    let telling = |word: &&str| {
        let generic = ["gpu_", "launch_", "Binary", "Unary", "AUnary", "BUnary", "func_wrapper"];
        let lower = word.to_ascii_lowercase();
        !generic.iter().any(|start| word.starts_with(start))
            && (["functor", "kernel", "cutlass_"].iter().any(|part| lower.contains(part))
                || word.ends_with("Ops"))
    };
    arguments.split(|c: char| !c.is_alphanumeric() && c != '_').find(telling)
}

/// The PyTorch op or backward node that native frames, innermost first, belong to.
///
/// Ops call other ops, and the outermost is the one that the user wrote.
pub fn op(frames: &[Frame]) -> Option<String> {
    let functions = || frames.iter().rev().filter_map(|frame| frame.function.as_deref());
    let between = |prefix: &'static str, suffix: &'static str| {
        functions().find_map(|name| name.strip_prefix(prefix)?.strip_suffix(suffix))
    };
    let op = between("at::_ops::", "::call").or_else(|| between("at::_ops::", "::redispatch"));
    let op = op.map(|name| format!("aten::{}", without_overload(name)));
    let node = between("torch::autograd::generated::", "::apply")
        .or_else(|| between("torch::autograd::Accumulate", "::apply").map(|_| "AccumulateGrad"));
    match (node, op) {
        (Some(node), Some(op)) => Some(format!("{node} ({op})")),
        (node, op) => op.or(node.map(String::from)),
    }
}

/// Whether the frames are those of an op that neither works in place nor takes `out=`.
pub fn is_functional_op(frames: &[Frame]) -> bool {
    let functions = frames.iter().rev().filter_map(|frame| frame.function.as_deref());
    let outermost =
        { functions }.find_map(|name| name.strip_prefix("at::_ops::")?.split_once("::"));
    outermost.is_some_and(|(name, _)| {
        let takes_out = ["out", "values", "output"].iter().any(|word| name.contains(word));
        !name.ends_with('_') && !name.contains("__") && !takes_out
    })
}

/// `add__Tensor` is the `Tensor` overload of `add_`.
fn without_overload(name: &str) -> &str {
    let capital = name
        .match_indices('_')
        .map(|(at, _)| at)
        .find(|&at| at > 0 && name[at + 1..].starts_with(char::is_uppercase));
    let mut name = &name[..capital.unwrap_or(name.len())];
    while let Some((rest, last)) = name.rsplit_once('_')
        && !rest.is_empty()
        && OVERLOADS.contains(&last)
    {
        name = rest;
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_are_shortened() {
        assert_eq!(kernel("_Z4takePfPKfii"), "take");
        assert_eq!(kernel("scale_rows"), "scale_rows");
        assert_eq!(kernel("_Z5scaleIfLi4EEvPT_"), "scale<float, 4>");
        let add = "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEESt5arrayIPcLm3EEEEviT0_T1_";
        assert_eq!(kernel(add), "vectorized_elementwise_kernel<CUDAFunctor_add>");
        assert_eq!(kernel("_Zbroken"), "_Zbroken");
    }

    #[test]
    fn numbas_kernels_have_their_python_names() {
        let options = "cw51cXTLSUwv1sCUt9Ww0FEw0NRRQPKiLTj0gIGI";
        let array = "5ArrayIfLi1E1C7mutable7alignedE";
        for symbol in [
            format!("_ZN6cudapy8__main__6smoothB2v1B40{options}E{array}{array}"),
            format!("_ZN8__main__4make12_3clocals_3e6smoothB3v12B40{options}E{array}x"),
            format!("cudapy::filters::smooth[abi:v3][abi:{options}](Array<float, 1, C>)"),
        ] {
            assert_eq!(kernel(&symbol), "smooth");
        }
    }

    #[test]
    fn parameters_have_types() {
        assert_eq!(
            parameter_types("_Z4takePfPKfSt4pairIiiEx").unwrap(),
            ["float*", "float const*", "std::pair<int, int>", "long long"]
        );
        assert_eq!(parameter_types("scale_rows"), None);
    }

    #[test]
    fn the_outermost_op_is_named() {
        let frames = |names: &[&str]| -> Vec<Frame> {
            names
                .iter()
                .map(|name| Frame { function: Some((*name).into()), ..Frame::default() })
                .collect()
        };
        let nested = frames(&["at::_ops::index_select::call", "at::_ops::embedding::call"]);
        assert_eq!(op(&nested).unwrap(), "aten::embedding");
        let backward =
            frames(&["at::_ops::mm::call", "torch::autograd::generated::AddmmBackward0::apply"]);
        assert_eq!(op(&backward).unwrap(), "AddmmBackward0 (aten::mm)");
        assert_eq!(op(&frames(&["main"])), None);
        let is_functional = |name| is_functional_op(&frames(&["at::_ops::copy_::call", name]));
        assert!(is_functional("at::_ops::index_Tensor::call"));
        for name in ["at::_ops::add__Tensor::call", "at::_ops::add_out::call", "main"] {
            assert!(!is_functional(name), "{name}");
        }
    }

    #[test]
    fn overloads_are_dropped() {
        let names = [
            "add__Tensor",
            "sum_dim_IntList",
            "to_dtype_layout",
            "index_select",
            "copy_",
            "_softmax",
        ];
        assert_eq!(
            names.map(without_overload),
            ["add_", "sum", "to", "index_select", "copy_", "_softmax"]
        );
    }
}
