//! An index among a PyTorch op's arguments lies outside what it indexes.

use super::BadInput;
use super::op::{Op, Tensor};
use crate::report::{Blame, Cause, Finding, Grade};

/// An argument that holds indices, and what they must fit.
struct Bound<'a> {
    name: &'a str,
    size: i64,
    /// `the table has 5000 rows`
    words: String,
    /// Negative indices count from the end.
    wraps: bool,
}

pub fn check(op: &Op) -> Option<(Finding, BadInput)> {
    bounds(op)?.into_iter().find_map(|bound| {
        let tensor = op.tensor(bound.name)?;
        let allowed = if bound.wraps { -bound.size } else { 0 }..bound.size;
        let mut extremes = tensor.high.iter().chain(&tensor.low);
        let bad = extremes
            .find(|element| element.value.parse().is_ok_and(|value| !allowed.contains(&value)))?;
        let summary = format!(
            "{} was given index {} at {:?}; {}",
            op.name, bad.value, bad.index, bound.words
        );
        let evidence = format!(
            "read from `{}` just before the op failed; the indices that fit are {} to {}",
            bound.name,
            allowed.start,
            allowed.end - 1
        );
        let next =
            "fix the data or the code that makes that index, or make what it indexes large enough";
        let finding = Finding::new(Cause::IndexOutOfRange, Grade::Observed, summary, next);
        let addresses = bad.address..bad.address.saturating_add(tensor.element);
        Some((
            finding.because([evidence]).blaming(Blame::Program),
            BadInput { name: format!("`{}`", bound.name), addresses },
        ))
    })
}

fn bounds(op: &Op) -> Option<Vec<Bound<'_>>> {
    let family = op.name.strip_prefix("aten::")?.trim_matches('_').trim_start_matches("unsafe_");
    let one = |name, size, words, wraps| Some(vec![Bound { name, size, words, wraps }]);
    let along = |name, dimension: i64, wraps| {
        let size = size_of(op.tensor("self")?, dimension)?;
        Some(Bound { name, size, words: format!("dimension {dimension} has size {size}"), wraps })
    };
    match family {
        "embedding" | "embedding_bag" | "embedding_bag_forward_only" => {
            let rows = size_of(op.tensor("weight")?, 0)?;
            one("indices", rows, format!("the table has {rows} rows"), false)
        }
        _ if family.starts_with("nll_loss") => {
            let scores = op.tensor("self")?;
            let classes = size_of(scores, i64::from(scores.shape.len() > 1))?;
            one("target", classes, format!("there are {classes} classes"), false)
        }
        "take" | "put" => {
            let count = op
                .tensor("self")?
                .shape
                .iter()
                .try_fold(1i64, |count, &size| count.checked_mul(size))?;
            one("index", count, format!("the tensor has {count} elements"), true)
        }
        "index" | "index_put" | "index_put_impl" => {
            let lists = op.tensors().filter(|(name, _)| name.starts_with("indices["));
            // A mask stands for as many dimensions as it has.
            let lists = lists.take_while(|(_, tensor)| !matches!(&*tensor.dtype, "bool" | "uint8"));
            lists
                .map(|(name, _)| {
                    along(name, name["indices[".len()..].trim_end_matches(']').parse().ok()?, true)
                })
                .collect()
        }
        "index_select" | "gather" | "index_add" | "index_copy" | "index_reduce" | "index_fill"
        | "scatter" | "scatter_add" | "scatter_reduce" => {
            Some(vec![along("index", op.integer("dim")?, family == "index_fill")?])
        }
        _ => None,
    }
}

fn size_of(tensor: &Tensor, dimension: i64) -> Option<i64> {
    let rank = tensor.shape.len() as i64;
    tensor
        .shape
        .get(usize::try_from(if dimension < 0 { dimension + rank } else { dimension }).ok()?)
        .copied()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn tensor(name: &str, shape: &[i64], range: Option<(i64, i64)>) -> Value {
        let element =
            |value: i64| json!({"value": value.to_string(), "index": [3], "address": 4096});
        json!({"name": name, "tensor": {
            "shape": shape, "strides": [], "dtype": "int64", "element": 8, "address": 0, "storage": {},
            "low": range.map(|range| element(range.0)), "high": range.map(|range| element(range.1)),
        }})
    }

    fn said(name: &str, arguments: &[Value]) -> Option<String> {
        let op = serde_json::from_value(json!({"name": name, "arguments": arguments}))
            .expect("a record");
        check(&op).map(|(finding, _)| finding.summary)
    }

    #[test]
    fn a_table_takes_every_row_but_no_other() {
        let with = |range| {
            said(
                "aten::embedding",
                &[tensor("weight", &[50, 8], None), tensor("indices", &[9], Some(range))],
            )
        };
        assert_eq!(with((0, 49)), None);
        assert_eq!(
            with((0, 50)).as_deref(),
            Some("aten::embedding was given index 50 at [3]; the table has 50 rows")
        );
        assert!(with((-1, 49)).is_some_and(|text| text.contains("index -1")));
    }

    #[test]
    fn subscripts_may_count_from_the_end() {
        let with = |range| {
            said(
                "aten::index_put_",
                &[tensor("self", &[2, 7], None), tensor("indices[1]", &[9], Some(range))],
            )
        };
        assert_eq!(with((-7, 6)), None);
        assert!(with((-8, 6)).is_some_and(|text| text.ends_with("dimension 1 has size 7")));
    }

    #[test]
    fn a_dimension_may_be_negative() {
        let dim = json!({"name": "dim", "value": "-1"});
        let with = |high| {
            said(
                "aten::gather",
                &[
                    tensor("self", &[90, 7], None),
                    dim.clone(),
                    tensor("index", &[9], Some((0, high))),
                ],
            )
        };
        assert_eq!((with(6).is_some(), with(7).is_some()), (false, true));
    }
}
