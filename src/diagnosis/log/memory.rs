//! Why memory ran out: it grew step by step, another process holds it, or the job is too big.

use std::collections::BTreeMap;

use super::by_code;
use super::search::{Pattern, find, quote, said};
use crate::diagnosis::shortage::{Allocator, Shortage};
use crate::evidence::log::{Line, LineKind, Log};
use crate::report::{Cause, Finding, Grade};

const AMOUNT: &str = r"([\d.]+) ?([KMG]i?B|bytes)";
const READINGS_FOR_A_TREND: usize = 3;

/// What the log adds to a failed allocation on line `at`.
pub fn explain(log: &Log, at: u64) -> Option<Finding> {
    growth(log, at).or_else(|| preallocated(log, at)).or_else(|| judged(log, at))
}

/// The figures that an allocator printed at its last failure.
pub fn shortage(log: &Log) -> Option<Shortage> {
    figures(log, u64::MAX).map(|(shortage, _)| shortage)
}

fn judged(log: &Log, at: u64) -> Option<Finding> {
    let (shortage, line) = figures(log, at)?;
    let mut finding = shortage.finding().because([quote(log, line.at, &line.text)]);
    // What PyTorch does not hold may be another framework's, in the same process.
    let has_company = || find(log, r"tensorflow|jaxlib|xla|onnxruntime|cupy").is_some();
    if finding.cause == Cause::DeviceContention && has_company() {
        finding.grade = Grade::Suspected;
    }
    Some(finding)
}

/// The figures that were printed nearest to line `at`, and the line with the request.
fn figures(log: &Log, at: u64) -> Option<(Shortage, &Line)> {
    let request = Pattern::new(
        r"Tried to allocate .*total capac|\(GPU\w+\) ran out of memory trying|Out of memory (?:while trying to allocate|allocating) \d",
    );
    let requests =
        log.lines.iter().filter(|line| line.kind != LineKind::Stack && request.matches(&line.text));
    let line = requests.min_by_key(|line| line.at.abs_diff(at))?;
    let shortage = match line.text.contains("Tried to") {
        true => of_pytorch(&line.text),
        false => of_bfc(log, line)?,
    };
    Some((shortage, line))
}

fn of_pytorch(text: &str) -> Shortage {
    let first = |forms: &[&str]| forms.iter().find_map(|form| figure(text, form));
    let allocated = first(&["@ already allocated", "@ is allocated by"]);
    let unused = first(&["@ is reserved by", "@ cached"]);
    let reserved = first(&["@ reserved in total"])
        .or(allocated.map(|it| it.saturating_add(unused.unwrap_or(0))));
    // Inside a container PyTorch lists its own process under the host's id, as if it were another.
    let processes = Pattern::new(&format!(r"Process \d+ has {AMOUNT}"));
    let listed = processes.each(text).filter_map(|[number, unit]| amount(&number, &unit));
    let listed = listed.map(|held| held as u64).filter(|&held| Some(held) >= reserved).min();
    Shortage {
        allocator: Allocator::PyTorch,
        requested: first(&["Tried to allocate @"]),
        total: first(&["@ total capacity", r"total capac\w+ of @"]),
        free: first(&["@ (?:is )?free"]),
        own: first(&["this process has @"]).or(listed).or(reserved),
        allocated,
        reserved,
        cap: first(&["@ allowed"]),
        ..Shortage::default()
    }
}

/// The pool of XLA and TensorFlow prints its state over the lines after a request that fails.
fn of_bfc(log: &Log, request: &Line) -> Option<Shortage> {
    let count = |label: &str| {
        let pattern = Pattern::new(label);
        let found =
            log.lines.iter().filter_map(|line| Some((line.at, pattern.groups(&line.text)?)));
        let (_, [digits]) = found.min_by_key(|(at, _)| at.abs_diff(request.at))?;
        digits.parse::<u64>().ok()
    };
    let granted =
        || count(r"device:GPU:\d+ with (\d+) MB memory").map(|mb| mb.saturating_mul(1 << 20));
    let cap = count(r"(?:memory_limit_|\bLimit): +(\d+)").or_else(granted);
    let allocated = count(r"\bInUse: +(\d+)");
    let is_jax = find(log, r"jaxlib|jax\.errors|JaxRuntimeError").is_some();
    let is_xla = is_jax || find(log, "tensorflow|gpu_device").is_none();
    // CuPy words a failure in the same way.
    if cap.is_none() && !is_jax && find(log, "bfc|RESOURCE_EXHAUSTED").is_none() {
        return None;
    }
    Some(Shortage {
        allocator: if is_xla { Allocator::Bfc } else { Allocator::TensorFlow },
        requested: figure(&request.text, "allocat(?:e|ing) @"),
        allocated,
        reserved: count(r"(?:total_region_allocated_bytes_|Total bytes in pool): (\d+)")
            .or(allocated.and(cap)),
        cap,
        driver_not_asked: true,
        ..Shortage::default()
    })
}

fn amount(number: &str, unit: &str) -> Option<f64> {
    let power = unit.chars().next().and_then(|unit| "BKMG".find(unit.to_ascii_uppercase()))?;
    Some(number.parse::<f64>().ok()? * 1024f64.powi(power as i32))
}

/// The amount that stands where `@` does in `form`.
fn figure(text: &str, form: &str) -> Option<u64> {
    let [number, unit] = Pattern::new(&form.replace('@', AMOUNT)).groups(text)?;
    amount(&number, &unit).map(|bytes| bytes as u64)
}

/// Readings of memory in use that rise at every step, while the work stays the same.
fn growth(log: &Log, at: u64) -> Option<Finding> {
    let step = Pattern::new(
        r"\b(?:step|it|iter\w*|epoch|request|req|frame|batch|round|trial|fold|episode|call|pass|run|image|job)s?\W{0,3}\d|^\W*\d+\W",
    );
    let other_work = Pattern::new(
        r"batch.?size|\bbs\b|seq|resolution|shard|layer|load|tried to|b/s|saved|wrote|tokens|params|\bcpu\b|\brss\b|\bram\b",
    );

    // A bare "m" is minutes, and a bare "M" is as often a count.
    let reading = Pattern::new(
        r"([a-z_ ]*)[ =:]*(\d+(?:\.\d+)?) ?(?:/ ?[\d.]+ ?)?([MG]i?B|(?-i:G))\b( free)?",
    );
    let mut series: BTreeMap<(String, usize), Vec<(f64, &Line)>> = BTreeMap::new();
    for line in said(log).filter(|line| line.at < at) {
        let text = &line.text;
        if step.matches(text) && !other_work.matches(text) {
            for (column, [label, number, unit, free]) in reading.each(text).enumerate() {
                let falls = !free.is_empty() || label.to_ascii_lowercase().contains("free");
                let value = amount(&number, &unit)? * if falls { -1.0 } else { 1.0 };
                series.entry((label.trim().to_owned(), column)).or_default().push((value, line));
            }
        }
    }
    let rising = series.into_values().find(|readings| {
        let rises = readings.windows(2).filter(|pair| pair[1].0 > pair[0].0).count();
        let (first, last) = (readings[0].0, readings[readings.len() - 1].0);
        readings.len() >= READINGS_FOR_A_TREND
            && rises * 10 >= (readings.len() - 1) * 9
            && last - first > first.abs() * 0.1
    })?;
    let evidence =
        [rising.first()?, rising.last()?].map(|(_, line)| quote(log, line.at, &line.text));
    let summary = "memory in use grew from step to step until an allocation failed";
    let next = by_code::suspect(Cause::MemoryLeak).next;
    Some(Finding::new(Cause::MemoryLeak, Grade::Inferred, summary, next).because(evidence))
}

/// TensorFlow takes nearly the whole card, and a library then cannot get its handle.
fn preallocated(log: &Log, at: u64) -> Option<Finding> {
    let failed = log.errors.iter().find(|error| error.at == at && error.text.contains("_ALLOC"))?;
    let line = find(log, r"Created (TensorFlow )?device .* with \d+ MB memory")
        .filter(|line| line.at < at)?;
    let summary =
        "TensorFlow reserved nearly all GPU memory at its start, and left too little for a library";
    let next =
        "set TF_FORCE_GPU_ALLOW_GROWTH=true, and for JAX XLA_PYTHON_CLIENT_PREALLOCATE=false";
    let evidence = [quote(log, line.at, &line.text), quote(log, at, &failed.text)];
    Some(Finding::new(Cause::OutOfMemory, Grade::Inferred, summary, next).because(evidence))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnosis::log::diagnose;
    use crate::diagnosis::shortage::Limit;
    use crate::evidence::log::read_output;

    fn cause(text: &str) -> Option<Cause> {
        explain(&read_output(text.as_bytes()), 99).map(|finding| finding.cause)
    }

    #[test]
    fn steady_growth_is_a_leak_and_a_plateau_or_a_larger_batch_is_not() {
        let log = |label: &str, figures: [u32; 4]| {
            (1..)
                .zip(figures)
                .map(|(n, mb)| format!("step {n} {label} {mb} MiB\n"))
                .collect::<String>()
        };
        assert_eq!(cause(&log("allocated", [900, 1800, 2700, 3600])), Some(Cause::MemoryLeak));
        assert_eq!(cause(&log("free", [3600, 2700, 1800, 900])), Some(Cause::MemoryLeak));
        assert_eq!(cause(&log("allocated", [900, 1800, 1800, 1800])), None);
        assert_eq!(cause("step 1 took 5m\nstep 2 took 10m\nstep 3 took 15m"), None);
        assert_eq!(cause(&log("batch size x2, allocated", [900, 1800, 3600, 7200])), None);
    }

    #[test]
    fn pytorchs_figures_tell_a_fraction_and_fragmentation_from_a_full_card() {
        let figures = |free, allowed, allocated, unused| {
            let text = format!(
                "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 80.00 GiB of which {free} GiB is free. Process 7 has 79.00 GiB memory in use. {allowed}Of the allocated memory {allocated} GiB is allocated by PyTorch, and {unused} GiB is reserved by PyTorch but unallocated."
            );
            let shortage = shortage(&read_output(text.as_bytes())).unwrap();
            (shortage.limit(), shortage.fragmented())
        };
        assert_eq!(figures(1, "", 77, 1), (Limit::Card, None));
        assert_eq!(figures(1, "", 58, 20), (Limit::Card, Some(20 << 30)));
        assert_eq!(figures(70, "8.00 GiB allowed; ", 7, 0), (Limit::Cap, None));
    }

    #[test]
    fn the_bfc_pool_is_read_from_its_statistics() {
        let text = "Allocator (GPU_0_bfc) ran out of memory trying to allocate 2.00GiB (rounded to 2147483648)
Limit:  17179869184\nInUse:  8589934592";
        let shortage = shortage(&read_output(text.as_bytes())).unwrap();
        assert_eq!((shortage.limit(), shortage.fragmented()), (Limit::Cap, Some(8 << 30)));
    }

    #[test]
    fn a_warning_of_the_bfc_pool_is_not_harmless_once_the_job_dies_of_it() {
        let text = "Allocator (GPU_0_bfc) ran out of memory trying to allocate 9.31GiB with freed_by_count=0. The caller indicates that this is not a failure
jaxlib.xla_extension.XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 10000000000 bytes.";
        let report = diagnose(&read_output(text.as_bytes()));
        assert_eq!((report.findings[0].cause, report.notes), (Cause::OutOfMemory, vec![]));
        let next = report.findings[0].next.to_string();
        assert_eq!(next.matches("XLA_PYTHON_CLIENT_MEM_FRACTION").count(), 1, "{next}");
    }

    #[test]
    fn memory_that_is_neither_free_nor_ours_is_another_process() {
        let message = |own| {
            format!(
                "Tried to allocate 2.00 MiB (GPU 0; 24.00 GiB total capacity; {own} GiB already allocated; 1.00 MiB free; {own} GiB reserved in total by PyTorch)"
            )
        };
        assert_eq!(cause(&message(1)), Some(Cause::DeviceContention));
        assert_eq!(cause(&message(22)), Some(Cause::OutOfMemory));
    }
}
