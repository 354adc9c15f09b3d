//! The report on a log with no GPU fault that gpudiag knows.
//!
//! `clean` and `failed` are claims. `clean` needs a log whose every complaint is accounted for and
//! that does not break off. `failed` needs a failure that is plainly the host's.

use super::origin::Origin;
use super::search::{Pattern, quote, said, shorten};
use super::{peers, stop};
use crate::diagnosis::own_code::OwnCode;
use crate::evidence::log::{Exception, Line, LineKind, Log};
use crate::report::{Cause, Outcome, Platform, Report, StepKind};

const ABOUT_GPUS: &str = concat!(
    r"cuda|cudnn|cublas|cufft|cusolver|cusparse|curand|cutlass|cupy|cudf|nccl|nvidia|nvml|nvrm|nvcc|nvrtc|nvlink",
    r"|gpu|vram|ptx|cubin|triton|inductor|tensorrt|\btrt\b|xla|flash.?(?:attn|infer|attention)|xformers|bitsandbytes",
    r"|thrust|\bsm_?\d\d|\.cuh?\b|\bdevice|\bkernel(?: image| launch|s\b)|\bdriver\b|\b(?-i:cu[A-Z][a-z]+)",
);
/// A path in a package, a source tree or the system.
const INSTALLED: &str =
    r"-packages|/(?:usr|opt|dev|proc|sys|tmp|var)/|Toolkit|[/\\](?:cuda|nvidia|gpu|\.?triton)[/\\]";
/// A line that its writer marks as an error.
const MARKED: &str = concat!(
    r"(?:^|[ \[(*=|])(?-i:FATAL|ERROR|CRITICAL|PANIC|FAILED|FAIL)\b|\b(?:error|fatal|panic)(?: ?:|\]|!)|^\[?[EF](?:\d{3,4})? .*\]",
    r"|\[E[\]:]|(?:Error|Exception): |NCCL WARN|what\(\):|assertion .*failed|check failed",
);
const TROUBLE: &str = concat!(
    r"\b(?:failed|failure|fails|cannot|can.?t|could ?n.?t|could not|unable|not (?:found|supported|available|detected|compatible)",
    r"|unsupported|unavailable|invalid|illegal|mismatch\w*|incompatible|insufficient|out of memory|timed out|crash\w*|denied",
    r"|no such|undefined|too (?:old|many)|aborted|hangs?|stuck|deadlock|corrupt\w*|exception)\b|\berror\b(?: \w\w+ [a-z]|\W+\d+(?:[^.\d]|$))",
);
/// Counts of none, advice, and the headings that Hydra and Ninja put above the real error.
const NO_TROUBLE: &str = concat!(
    r"^Error executing job with overrides|^FAILED: .*\.o(?:bj)? *$|for bug reports|",
    r"\b(?:0|no) (?:errors?|fail\w+)|(?:error|fail\w*) ?[:=] ?(?:0\b|none|null|false|no\b|\d\.\d|\d+ ulp)|\bmax\w* error: \d|\bif (?:you|out|this|the)\b|PASSED|\[ +OK \]"
);
/// Python's own exceptions for a mistake in the program or its input, the frameworks' for shapes
/// and gradients, and the system's for files and ports.
const HOSTS_OWN: &str = concat!(
    r"^(?:[\w.]+\.)?(?:Key|Index|Name|UnboundLocal|Attribute|Type|Syntax|Indentation|ZeroDivision|Recursion|FileExists",
    r"|Permission|IsADirectory|NotADirectory|Unicode\w+|JSONDecode|(?:File|Module|Package|Dataset|Repository|Revision|\w*Entry)NotFound|GatedRepo|Unpickling|Parser|HTTP|URL|Value)Error\b",
    r"|shapes cannot be multiplied|size mismatch|must match the size|is invalid for input of size|loading state_dict|No space left",
    r"|Sizes of tensors must match|weight of size \[|Incompatible shapes|expects each tensor to be equal|must have the same dtype",
    r"|expected scalar type|modified by an inplace operation|does not require grad|through the graph a second time",
    r"|finished reduction in the prior iteration|PytorchStreamReader failed|while deserializing header|weights only load failed",
    r"|address already in use|Too many open files|Disk quota exceeded|name resolution|SSL: CERT|Connection(?:Refused)?Error: HTTP",
    r"|attempting to bind on address|cannot import name|version .GLIBC|received 0 items of ancdata|unexpected pos \d+ vs",
    r"|Expected \d+-dimensional input|Found dtype \w+ but expected|view size is not compatible|target tensor expected",
    r"|must match the existing size|one of the following scalar types|mark a variable ready only once|copy out of meta tensor",
    r"|not a valid model identifier|access a gated repo|does not appear to have a file named|unknown model architecture",
    r"|\.py: error: (?:unrecognized|the following|argument)|python[\d.]*: can.t open file",
    // Packages that have no GPU code.
    r"|^(?:sqlite3|shutil|zipfile|tarfile|yaml|omegaconf|pandas|PIL|requests|urllib3?|httpx|botocore|huggingface_hub|wandb|jinja2)\.[\w.]+: ",
);
/// What an empty list of GPUs, or a step that was skipped for want of one, can lead to.
const MAY_LACK_A_GPU: &str = r"\b(?:Index|ZeroDivision|Attribute|Name|UnboundLocal|Value|ModuleNotFound)Error\b|NoneType|dtype|scalar type";
/// A quiet stretch at the end that only a program in the middle of its work leaves.
const UNFINISHED: &str = r"\b\d?\d%(?: Completed )?\||NCCL INFO (?:Channel|Connected|comm .*Init|Using|Bootstrap|NET|Trees)|\bwaiting (?:for|on)\b|initializing (?:distributed|process group)";
const FRAMES_THAT_COUNT: usize = 3;
const HEADING: u64 = 3;
const WORKED_ON: usize = 3;

pub fn without_fault(log: &Log, platform: Platform) -> Report {
    let unknown = |what: &str, line: Option<(u64, &str)>| {
        let stopped = line.and_then(|(at, _)| stop::leading_to(log, at));
        let (stop, what, line) = match stopped {
            Some((stop, line)) => (Some(stop), stop.what, Some((line.at, &*line.text))),
            None => (None, what, line),
        };
        let line = line.map(|(at, text)| format!(" ({})", quote(log, at, text)));
        let mut report = Report::new(Outcome::Unknown, what.to_owned() + &line.unwrap_or_default());
        let step = StepKind::Run.step("watches the GPU itself, and needs no message to go by");
        report.notes.extend(stop.map(|stop| stop.next.to_owned()));
        report.notes.extend(step.kind.works_on(platform).then_some(step.text));
        report
    };
    let complaints = complaints(log);
    let on_gpu = complaints.iter().find(|line| is_about_gpus(&line.text));
    let exception = peers::own_exception(log).or(log.exception.as_ref());
    if let Some(line) = on_gpu.filter(|line| line.kind == LineKind::Message || exception.is_none())
    {
        let what = "the log has an error that gpudiag does not know, and it may be the GPU's";
        return unknown(what, Some((line.at, &line.text)));
    }
    if let Some(exception) = exception {
        if !is_the_hosts(exception) {
            let what = "the program raised an error that gpudiag does not know";
            return unknown(what, Some((exception.at, &exception.text)));
        }
        // Of several mistakes, the last to reach the top of a script is the one that ended the job.
        let last = log
            .exception
            .as_ref()
            .filter(|last| last.reached_top() && last.rank == exception.rank && is_the_hosts(last));
        return failed_of(last.filter(|last| last.at > exception.at).unwrap_or(exception));
    }
    if let Some(line) = complaints.first().filter(|line| !line.is_death()) {
        // A program that catches an exception often prints only its message, under a heading.
        let mut message =
            said(log).filter(|other| (line.at..=line.at + HEADING).contains(&other.at));
        if let Some(line) = message.find(|line| Pattern::new(HOSTS_OWN).matches(&line.text)) {
            let line = quote(log, line.at, &line.text);
            let summary = format!("the program failed, and nothing points at the GPU ({line})");
            return Report::new(Outcome::Failed, summary);
        }
        let what = "the log has an error that gpudiag does not know";
        return unknown(what, Some((line.at, &line.text)));
    }
    if let Some(line) = log.lines.iter().find(|line| line.is_death()) {
        return unknown(
            "the program died, and the log does not say why",
            Some((line.at, &line.text)),
        );
    }
    if let Some(line) = broken_off(log) {
        let what = "the log breaks off before the program's end: it was cut short, or the job hung or was killed";
        return unknown(what, Some((line.at, &line.text)));
    }
    // What a healthy program prints, or the work that it reports, is the evidence for `clean`.
    let looks_well = |line: &Line| line.is_progress() || matches!(line.kind, LineKind::Noise(_));
    if !log.lines.iter().any(looks_well)
        && let Some(line) = said(log).rfind(|line| is_about_gpus(&line.text))
    {
        let what = "the log shows no error that gpudiag knows, but no finished work either";
        return unknown(what, Some((line.at, &line.text)));
    }
    if !log.gaps.is_empty() {
        return unknown("what could be read shows no GPU error, but not all could be read", None);
    }
    let outlived = log.exceptions.iter().find(|exception| !exception.stack.is_empty());
    let note = outlived.map(|exception| {
        format!(
            "the log goes on after an exception ({})",
            quote(log, exception.at, &exception.text)
        )
    });
    let clean = Report::new(Outcome::Clean, "the log shows no GPU error and no crash");
    Report { notes: Vec::from_iter(note), ..clean }
}

/// Whether the program reports enough work after this line to have got over it.
pub fn works_on_after(log: &Log, line: &Line) -> bool {
    let mut work = log.lines.iter().rev().filter(|later| later.at > line.at && later.is_progress());
    work.nth(WORKED_ON - 1).is_some()
}

/// A program that was told that it has no usable GPU, went on without, and died of a plain mistake.
pub fn after_warning(log: &Log, origin: &Origin) -> Option<Report> {
    let (warning, exception) = (origin.findings.first()?, peers::own_exception(log)?);
    let is_about_set_up = matches!(
        warning.cause,
        Cause::NoDevice | Cause::DriverTooOld | Cause::DriverMismatch | Cause::MissingComponent
    );
    let was_raised = log.errors.iter().any(|error| error.raised)
        || log.exceptions.iter().any(|raised| raised.at == origin.at);
    let is_plain = is_the_hosts(exception)
        && Pattern::new(HOSTS_OWN).matches(&exception.text)
        && !Pattern::new(MAY_LACK_A_GPU).matches(&exception.text);
    (is_about_set_up && !was_raised && is_plain && exception.at > origin.at).then(|| {
        let note = format!("apart from that, {}; next: {}", warning.summary, warning.next);
        Report { notes: vec![note], ..failed_of(exception) }
    })
}

fn is_about_gpus(text: &str) -> bool {
    // The system's words for a full disk, and the type that PyTorch prints for any tensor.
    let text = text.replace("space left on device", "");
    let [tensor, installed] = [r"torch\.cuda\.\w+Tensor", INSTALLED].map(Pattern::new);
    // A user's folders are often named after GPUs.
    let words = text.split(' ').filter(|word| !tensor.matches(word)).map(|word| {
        let is_own_path = word.matches(['/', '\\']).count() > 1 && !installed.matches(word);
        word.rsplit(['/', '\\']).next().filter(|_| is_own_path).unwrap_or(word)
    });
    let about_gpus = Pattern::new(ABOUT_GPUS);
    about_gpus.matches(&text) && about_gpus.matches(&words.collect::<Vec<_>>().join(" "))
}

fn failed_of(exception: &Exception) -> Report {
    let place = OwnCode::default().location(&exception.stack);
    let place = place.map(|frame| format!(" at {}", frame.place())).unwrap_or_default();
    let text = shorten(&exception.text);
    let summary = format!("the program raised `{text}`{place}, and nothing points at the GPU");
    Report::new(Outcome::Failed, summary)
}

/// The lines that tell of trouble, and after which the program is not seen to work on.
fn complaints(log: &Log) -> Vec<&Line> {
    let [marked, trouble, no_trouble] = [MARKED, TROUBLE, NO_TROUBLE].map(Pattern::new);
    let is_accounted_for = |line: &Line| {
        log.errors
            .iter()
            .any(|error| error.harmless && (error.at..=error.last_at).contains(&line.at))
            || log.exceptions.iter().any(|exception| exception.handled && exception.at == line.at)
    };
    let (mut progress, mut found) = (0, Vec::new());
    for line in said(log).rev() {
        let text = &line.text;
        let is_marked = line.kind == LineKind::Message && marked.matches(text);
        let is_open = match line.kind {
            _ if !is_marked && !trouble.matches(text) => false,
            // A program may well go on after the GPU has failed it, on the CPU or with wrong results.
            LineKind::Message if is_about_gpus(text) => is_marked || progress < WORKED_ON,
            LineKind::Message => progress < if is_marked { WORKED_ON } else { 1 },
            _ => progress == 0 && is_about_gpus(text),
        };
        if is_open && !no_trouble.matches(text) && !is_accounted_for(line) {
            found.push((!is_marked, line));
        } else if progress < WORKED_ON && line.is_progress() {
            progress += 1;
        }
    }
    found.sort_by_key(|(is_unmarked, line)| (*is_unmarked, line.at));
    found.into_iter().map(|(_, line)| line).collect()
}

/// Whether it is a plain mistake, or one that the program's own code raised, far from any GPU code.
pub fn is_the_hosts(exception: &Exception) -> bool {
    let raised_here = exception.stack.first().is_some_and(|frame| {
        let source = frame.source.as_deref().unwrap_or_default().trim_start();
        (source.starts_with("raise ") || source.starts_with("assert "))
            && OwnCode::default().location(&exception.stack).is_some_and(|own| own == *frame)
    });
    // The folders above a package are the user's, and are often named after GPUs.
    let in_gpu_code = exception.stack.iter().take(FRAMES_THAT_COUNT).any(|frame| {
        let package = frame.file.as_deref().and_then(|file| file.split_once("-packages"));
        package.is_some_and(|(_, inside)| is_about_gpus(inside))
    });
    let checks_gpu = raised_here
        && exception.stack[0].source.as_ref().is_some_and(|source| is_about_gpus(source));
    (raised_here || Pattern::new(HOSTS_OWN).matches(&exception.text))
        && !(in_gpu_code || checks_gpu || is_about_gpus(&exception.text))
}

/// The line at which the log stops, if that is inside a stack or a piece of work.
fn broken_off(log: &Log) -> Option<&Line> {
    // Python's helper processes warn of leaks once the program itself has been killed.
    let is_aftermath = |line: &&Line| line.text.contains("resource_tracker");
    let last = log.lines.iter().rfind(|line| !is_aftermath(line))?;
    let ended = log.exceptions.last().map_or(0, |exception| exception.at);
    let since = log.lines.iter().rev().take_while(|line| line.at > ended && !line.is_progress());
    let mut stack = since.filter(|line| {
        line.kind == LineKind::Stack || line.text.contains("Traceback (most recent call")
    });
    let is_unfinished =
        Pattern::new(UNFINISHED).matches(&last.text) && !last.text.contains("100%|");
    stack.next().or(is_unfinished.then_some(last))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnosis::log::diagnose;
    use crate::evidence::log::read_output;

    fn raised(file: &str, source: &str, exception: &str) -> String {
        format!(
            "Traceback (most recent call last):\n  File \"{file}\", line 3, in f\n    {source}\n{exception}"
        )
    }

    fn assert_all(outcome: Outcome, logs: &[&str]) {
        for log in logs {
            assert_eq!(diagnose(&read_output(log.as_bytes())).outcome, outcome, "{log}");
        }
    }

    #[test]
    fn a_plain_mistake_on_the_host_has_failed() {
        assert_all(
            Outcome::Failed,
            &[
                &raised("/gpu-jobs/a.py", "x = batch['mask'].cuda()", "KeyError: 'mask'"),
                &raised("a.py", "f.write(x)", "OSError: [Errno 28] No space left on device"),
                &raised("a.py", "load()", "datasets.exceptions.DatasetNotFoundError: no 'x'"),
                &raised("a.py", "open(p)", "FileNotFoundError: '/home/a/gpu-jobs/data.csv'"),
                &raised("a.py", "db.execute(q)", "sqlite3.OperationalError: no such table: t"),
                "RuntimeError: x has been modified by an inplace operation: [torch.cuda.FloatTensor [4]]",
                "Error executing job with overrides: ['gpus=8']\nKeyError: 'lr'",
                "ImportError: cannot import name 'X' from 'torch.distributed'\nRuntimeError: no trl",
                "[2025-01-02 03:04] KeyError: 'lr'",
                "Error occurred in the sampler:\n\nSizes of tensors must match",
                "!!! Exception during processing !!! mat1 and mat2 shapes cannot be multiplied",
                &format!(
                    "WARNING: no GPU found, using CPU\n{}",
                    raised("a.py", "d[k]", "KeyError: 1")
                ),
                &raised("a.py", "raise RuntimeError('no data')", "RuntimeError: no data"),
                &raised(
                    "a.py",
                    "y = w @ x",
                    "RuntimeError: mat1 and mat2 shapes cannot be multiplied",
                ),
            ],
        );
    }

    #[test]
    fn a_warning_about_the_gpu_is_to_blame_only_for_what_could_follow_from_it() {
        for warning in [
            "a.py:1: UserWarning: CUDA initialization: The NVIDIA driver on your system is too old (found version 11040).",
            "E cuda_driver.cc:271] failed call to cuInit: CUDA_ERROR_NO_DEVICE: no CUDA-capable device is detected",
        ] {
            let then =
                |source, exception| format!("{warning}\n{}", raised("a.py", source, exception));
            let unrelated = diagnose(&read_output(then("d[k]", "KeyError: 'mask'").as_bytes()));
            assert_eq!(unrelated.outcome, Outcome::Failed, "{warning}");
            assert!(unrelated.notes[0].starts_with("apart from that, "), "{unrelated:?}");
            assert_all(
                Outcome::Fault,
                &[warning, &then("found[0]", "IndexError: list index out of range")],
            );
        }
    }

    #[test]
    fn an_error_that_is_not_understood_is_unknown() {
        let package = "/v/site-packages";
        assert_all(
            Outcome::Unknown,
            &[
                &raised("a.py", "y = op(x)", "RuntimeError: status 77"),
                &raised("a.py", "y = op(x)", "ValueError: the GPU flux is low"),
                &raised("a.py", "assert ok(cuda_result)", "AssertionError"),
                &raised(&format!("{package}/triton/compiler.py"), "f()", "KeyError: 'cubin'"),
                &format!("[E] cuda flux is low\n{}", raised("a.py", "e.run()", "TypeError: None")),
                "[ERROR] the GPU's flux is low\nstep 1 ok\nstep 2 ok\nstep 3 ok",
                "engine: could not bend the flux\nbye\n$",
                &raised("a.py", "open(p)", "FileNotFoundError: '/usr/local/cuda/version.txt'"),
                "the GPU says 17",
                "step 1 loss 0.5\nSegmentation fault (core dumped)",
                "step 1 loss 0.5\nProcess finished with exit code -1073741819 (0xC0000005)",
            ],
        );
    }

    #[test]
    fn the_mistake_that_ended_the_script_is_the_one_named() {
        let last = "  File \"a.py\", line 9, in <module>\nKeyError: 'lr'";
        let text = raised("plugin.py", "import x", "ModuleNotFoundError: no x\n") + last;
        assert!(diagnose(&read_output(text.as_bytes())).summary.contains("KeyError"));
    }

    #[test]
    fn the_line_is_quoted() {
        let report = diagnose(&read_output(b"starting\nFATAL: the flux is low\nbye"));
        assert!(report.summary.ends_with("(line 2: \"FATAL: the flux is low\")"), "{report:?}");
    }

    #[test]
    fn a_log_that_breaks_off_is_unknown() {
        assert_all(
            Outcome::Unknown,
            &[
                &format!("step 1 loss 0.5\n{}", raised("a.py", "loss.backward()", "")),
                "step 1 loss 0.5\nTraceback (most recent call last):",
                "epoch 1:  41%|####      | 41/100 [00:04<00:06]",
                "shards:  50% Completed | 1/2 [00:04<00:04]\nUserWarning: resource_tracker: 1 leaked",
                "n1:10:10 [0] NCCL INFO Channel 00 : 0[0] -> 1[1] via P2P/IPC",
            ],
        );
    }

    #[test]
    fn trouble_that_the_program_works_on_after_is_clean() {
        assert_all(
            Outcome::Clean,
            &[
                "could not read cache, rebuilding\nstep 1 loss 0.5",
                "ERROR: wandb is offline\nstep 1 loss 0.5\nstep 2 loss 0.4\nsaved model.pt",
                "cannot start a helper\n100%|##| 9/9 [00:18<00:00, 2.00s/it]",
                "Args(cuda_graph_batch_decode=8, seed=1)\nstep 1 loss 0.5",
                "cuda max error: 1\nCUDA is up, HTTP status 200\nstep 1 loss 0.5",
                "gpu_get_memory asks NVML for the total\nnvml: timeout 30s\nstep 1 loss 0.5",
                "a.py::test_text[CUDA error: invalid argument] PASSED\n1 passed",
                "the fast path needs compute capability 8\nstep 1 ok\nstep 2 ok\nstep 3 ok",
                "GPU max error: 0.0012\n12 passed, 0 failed",
            ],
        );
    }
}
