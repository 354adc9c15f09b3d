//! A failed assert in GPU code: a bounds check, or any other.

use std::sync::LazyLock;

use regex::Regex;

use crate::diagnosis::names;
use crate::evidence::log::DeviceAssert;
use crate::human::counted;
use crate::report::{Blame, Cause, Finding, Frame, Grade, StepKind};

static SAYS_INDEX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)out.of.(bound|range)|n_classes|SelectDimSize|invalid (input_)?ind|ind(ex|ices).*(bound|range)")
        .expect("the pattern is valid")
});
/// An index compared with a size.
static COMPARES_INDEX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(concat!(
        r"(?i)(idx|ind(ex|ices)|label|target|token|class|offset|slot|\b(i|j|k|t|ind|ids?|row|col|pos)\b|_ids?\b)",
        r"[A-Za-z0-9_\[\]]*\)* *<=? *[^ 01=<o]|>= *0 *&& *[^ ]+ *< *[a-z(]|0 *<= *[^ ]+ *(&& *[^ ]+ *)?< *[a-z0-9]",
    ))
    .expect("the pattern is valid")
});

/// One of PyTorch's checks on values, by words in its condition or its function's name.
pub struct Check {
    words: &'static [&'static str],
    summary: &'static str,
    pub next: &'static str,
}

const NOT_PROBABILITIES: Check = Check {
    words: &["multinomial"],
    summary: "a kernel was given values that are infinite, NaN or negative",
    next: "test the kernel's input with isfinite(); if the model runs in float16, try bfloat16 or float32",
};
const CHECKS: [Check; 7] = [
    Check {
        words: &["sum of probabilities <= 0"],
        summary: "a row of the probabilities to sample from is all zero",
        next: "look for a row that a mask or a filter has left all zero, and leave it at least one choice",
    },
    NOT_PROBABILITIES,
    Check {
        words: &["input_val", "target_val", "input >= 0"],
        summary: "binary cross entropy was given a value that is NaN or outside 0 to 1",
        next: "test the loss's input for NaN and its targets for their range, or pass logits to BCEWithLogitsLoss",
    },
    Check {
        words: &["bernoulli", "0 <= p1 &&", "0 <= p2 &&", "0 <= p3 &&", "0 <= p4 &&"],
        summary: "a probability to draw with is NaN or outside 0 to 1",
        next: "test the probabilities for NaN and for their range; pass logits through a sigmoid first",
    },
    Check {
        words: &["totalelements <= srcsize"],
        summary: "masked_scatter's mask selects more elements than its source has",
        next: "compare mask.sum() with source.numel(); in a multimodal model, the prompt has more placeholder tokens than there are features",
    },
    Check {
        words: &["result_size == cumsum_ptr"],
        summary: "repeat_interleave's output_size is not the sum of its repeats",
        next: "pass repeats.sum() as output_size, or leave it out",
    },
    Check {
        words: &["repeat >= 0"],
        summary: "repeat_interleave was given a negative count",
        next: "check the repeats' min(); counts that are differences of offsets need those sorted",
    },
];

pub fn known_check(assert: &DeviceAssert) -> Option<&'static Check> {
    CHECKS.iter().find(|check| mentions(assert, check.words))
}

fn mentions(assert: &DeviceAssert, words: &[&str]) -> bool {
    let lower = format!("{} {}", assert.condition, assert.function).to_ascii_lowercase();
    words.iter().any(|word| lower.contains(word))
}

/// An index must stay below a size. What may reach its bound is a count or a value.
pub fn is_of_a_value(assert: &DeviceAssert) -> bool {
    let is_strict = assert.condition.split(' ').any(|word| matches!(word, "<" | ">"));
    known_check(assert).is_some() || !is_strict && assert.condition.contains(" <= ")
}

pub fn assert_finding(assert: &DeviceAssert) -> Finding {
    let finding = assert_meaning(assert);
    let find_the_op = StepKind::Run.step("names the line that launched this kernel");
    Finding { next: finding.next.then(find_the_op), ..finding }
}

/// The finding for a reader who knows which line launched the kernel.
pub fn assert_meaning(assert: &DeviceAssert) -> Finding {
    let condition = assert.condition.as_str();
    let about = |words: &[&str]| mentions(assert, words);
    let (cause, grade) = match () {
        () if SAYS_INDEX.is_match(condition) => (Cause::IndexOutOfRange, Grade::Observed),
        () if COMPARES_INDEX.is_match(condition) => (Cause::IndexOutOfRange, Grade::Inferred),
        () if about(&["isinf", "isnan", "isfinite", "probability tensor"]) => {
            (Cause::NonFiniteValues, Grade::Inferred)
        }
        () => (Cause::DeviceAssert, Grade::Observed),
    };
    let (summary, check) = match cause {
        Cause::IndexOutOfRange if about(&["n_classes", "nll_loss"]) => (
            "a label passed to the loss is outside its range of classes",
            "compare the labels' min() and max() with the number of classes, which they must stay below; give padding as `ignore_index`",
        ),
        Cause::IndexOutOfRange
            if about(&["selectdimsize", "indexselect", "embedding", "vectorized_gather"]) =>
        {
            (
                "an index is outside the tensor or table that it selects from",
                "compare the indices' min() and max() with the size that they index; for an embedding, check the vocabulary (resize it after adding tokens) and the longest sequence",
            )
        }
        Cause::IndexOutOfRange => (
            "an index is outside the tensor or table that it selects from",
            "compare the indices' min() and max() with the size that they index",
        ),
        Cause::NonFiniteValues => (NOT_PROBABILITIES.summary, NOT_PROBABILITIES.next),
        _ => known_check(assert).map_or(
            ("the kernel stopped itself with an assert", "find what makes the condition false"),
            |known| (known.summary, known.next),
        ),
    };
    let finding = Finding::new(cause, grade, summary, check).because([evidence(assert)]);
    if !is_generated(assert) {
        return finding.blaming(Blame::Program);
    }
    let eagerly = "run it in eager mode (TORCH_COMPILE_DISABLE=1): if that passes, the fault is the compiler's";
    Finding { next: finding.next.clone().then(StepKind::Eager.step(eagerly)), ..finding }
}

/// Whether a compiler wrote the kernel, and so may itself have got the index wrong.
fn is_generated(assert: &DeviceAssert) -> bool {
    static TEMPORARY: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?-u)\btmp\d+\b").expect("the pattern is valid"));
    ["torchinductor", "torch_compile_cache"].iter().any(|cache| assert.file.contains(cache))
        || TEMPORARY.is_match(&assert.condition)
}

/// The kernel or device function that holds the assert, where the line names one.
pub fn kernel(assert: &DeviceAssert) -> Option<String> {
    let signature = assert.function.split(" [with ").next()?;
    let name = signature.split('(').next()?.trim_start_matches("void ");
    let anonymous = ["", "unknown", "operator", "lambda []", "<module>"];
    (!anonymous.contains(&name)).then(|| names::kernel(name))
}

/// Where the assert is written, where the line says.
pub fn place(assert: &DeviceAssert) -> Option<Frame> {
    let (file, line) = (Some(assert.file.clone()), Some(assert.line));
    (assert.line > 0).then(|| Frame { file, line, function: kernel(assert), ..Frame::default() })
}

pub fn evidence(assert: &DeviceAssert) -> String {
    let place = place(assert).map(|place| format!(" at {}", place.place())).unwrap_or_default();
    let [block, thread] = [assert.block, assert.thread].map(|[x, y, z]| format!("({x},{y},{z})"));
    let condition = match &*assert.condition {
        "" => String::new(),
        condition => format!(" `{condition}`"),
    };
    format!(
        "the kernel's own assert{condition}{place} failed in {}, first in block {block}, thread {thread}",
        counted(assert.count, "thread")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cause(condition: &str) -> Cause {
        assert_finding(&DeviceAssert { condition: condition.into(), ..Default::default() }).cause
    }

    #[test]
    fn bounds_checks_of_any_wording_are_about_an_index() {
        for condition in [
            "srcIndex < srcSelectDimSize",
            "t >= 0 && t < n_classes",
            "index out of bounds: 0 <= tmp4 < 50257",
            "indexValue >= 0 && indexValue < tensor.sizes[dim]",
            "ids[i] < rows",
            "v >= 0 && v < vocab",
            "dstIndex < dstAddDimSize",
        ] {
            assert_eq!(cause(condition), Cause::IndexOutOfRange, "{condition}");
        }
    }

    #[test]
    fn checks_of_values_are_not() {
        for condition in [
            "input_val >= zero && input_val <= one",
            "target_val >= zero && target_val <= one",
            "input >= 0. && input <= 1.",
            "0 <= p && p <= 1",
            "false",
        ] {
            assert_eq!(cause(condition), Cause::DeviceAssert, "{condition}");
        }
        for condition in
            ["!isinf(sum)", "probability tensor contains either `inf`, `nan` or element < 0"]
        {
            assert_eq!(cause(condition), Cause::NonFiniteValues, "{condition}");
        }
    }

    #[test]
    fn a_bound_that_may_be_reached_is_not_that_of_an_index() {
        let conditions = ["used <= room", "q >= 0 && q <= 255", "k < K", "0 <= k && K > k", "ok"];
        let found = conditions.map(|condition| {
            is_of_a_value(&DeviceAssert { condition: condition.into(), ..Default::default() })
        });
        assert_eq!(found, [true, true, false, false, false]);
    }

    #[test]
    fn the_program_is_not_blamed_for_an_assert_that_a_compiler_wrote() {
        let blame = |condition: &str| {
            assert_finding(&DeviceAssert { condition: condition.into(), ..Default::default() })
                .blame
        };
        assert_eq!(blame("index out of bounds: 0 <= tmp4 < 48"), None);
        assert_eq!(blame("srcIndex < srcSelectDimSize"), Some(Blame::Program));
    }
}
