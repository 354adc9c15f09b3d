//! C++ symbols as readable names.

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

pub const RECURSION_LIMIT: u32 = 160;
/// Template arguments are kept where they are as short as `<float, 4>`.
const LONGEST_ARGUMENTS: usize = 20;

/// A function's qualified name without its parameters. Other names come back unchanged.
pub fn demangle(symbol: &str) -> String {
    let parse = ParseOptions::default().recursion_limit(RECURSION_LIMIT);
    let print =
        DemangleOptions::new().no_params().no_return_type().recursion_limit(RECURSION_LIMIT);
    symbol
        .starts_with("_Z")
        .then(|| Symbol::new_with_options(symbol, &parse).ok()?.demangle_with_options(&print).ok())
        .flatten()
        .unwrap_or_else(|| symbol.to_owned())
}

/// A function's name, with long template arguments left out.
pub fn function(symbol: &str) -> String {
    fold_templates(&demangle(symbol).replace("(anonymous namespace)::", ""))
}

/// Puts `<…>` in place of long template arguments.
pub fn fold_templates(name: &str) -> String {
    let (mut folded, mut arguments, mut depth) = (String::new(), String::new(), 0usize);
    for c in name.chars() {
        if c == '<' && (depth > 0 || !folded.trim_end_matches('<').ends_with("operator")) {
            depth += 1;
        }
        if depth == 0 {
            folded.push(c);
            continue;
        }
        arguments.push(c);
        depth -= usize::from(c == '>');
        if depth == 0 {
            folded += if arguments.len() <= LONGEST_ARGUMENTS { &arguments } else { "<…>" };
            arguments.clear();
        }
    }
    folded + &arguments
}
