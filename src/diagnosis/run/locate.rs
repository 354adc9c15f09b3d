//! Says where the incident happened, and how that is known.

use crate::codes::{self, CudaError};
use crate::diagnosis;
use crate::diagnosis::case::failed_call::Link;
use crate::diagnosis::case::running::{self, Running};
use crate::diagnosis::case::view::{self, View};
use crate::diagnosis::case::{Case, What, Witness};
use crate::diagnosis::case::{library_call, parameters};
use crate::evidence::calls::Library;
use crate::evidence::run::manifest::signal_name;
use crate::evidence::run::process::{Crash, Failure};
use crate::human::{count, counted};
use crate::report::{Blame, Certainty, Fault, Finding, Frame, Grade, Site};

const MOST_CANDIDATES: usize = 32;

pub fn fault(case: &Case<'_>) -> Fault {
    let mut fault = match case.what {
        What::Fatal(_) | What::Hang(_) => of_work(case),
        What::Call(failure, link) => of_call(case, failure, link),
        What::Logged => of_output(case),
        What::Crash(crash) => of_crash(case.view, crash),
    };
    fault.error = case.error.clone();
    fault.message =
        fault.message.or_else(|| Some(codes::named(case.error.as_deref()?)?.text.to_owned()));
    fault.rank = case.view.process.rank.or(fault.rank);
    fault
}

/// Unfinished is not guilty: withdraws the claim where something other than a kernel may be at fault.
pub fn weigh(fault: &mut Fault, case: &Case<'_>, findings: &[Finding]) {
    let What::Fatal(code) = case.what else { return };
    let confessed =
        case.witness.is_some() || code == Some(CudaError::ASSERT) && case.assert().is_some();
    let doubt = match () {
        () if code.is_some_and(CudaError::is_hardware) => "no kernel causes this error",
        () if confessed => return,
        () if findings.iter().any(|finding| {
            finding.blame == Some(Blame::Hardware) && finding.grade != Grade::Suspected
        }) =>
        {
            "the hardware failed at about the same time"
        }
        () if case.view.process.devices.values().any(|device| device.shared_by_mps) => {
            "under MPS, another process's fault ends this one's work too"
        }
        () => return,
    };
    if fault.certainty == Certainty::Exact {
        fault.candidates = vec![std::mem::take(&mut fault.site)];
    }
    (fault.certainty, fault.site) = (Certainty::Unknown, Site::default());
    fault.evidence = vec![format!("{doubt}, so the work that was running may be innocent")];
}

fn site_of(view: View<'_>, suspect: Running<'_>) -> Site {
    let launch = view.work_site(suspect.work, Some(suspect.stream));
    let Some(node) = suspect.node else { return launch };
    let node = view.work_site(node, None);
    Site {
        api: launch.api,
        launch: launch.launch,
        repeat: launch.repeat,
        stream: launch.stream,
        device: launch.device,
        replayed_at: launch.location,
        ..node
    }
}

fn of_work(case: &Case<'_>) -> Fault {
    let view = case.view;
    let mut fault = Fault::default();
    if let What::Hang(_) = case.what {
        fault.message = Some("the GPU stopped making progress".into());
    }
    let only = case.only();
    if let Some(only) = only {
        (fault.certainty, fault.site) = (Certainty::Exact, site_of(view, only));
        fault.evidence.push(how_known(case, only));
        fault.evidence.extend(open_graph(view, only));
        fault.evidence.extend(compiled(&fault.site));
        if case.is_wild_access() {
            fault.evidence.extend(parameters::changes(view, only.inner()));
        }
    } else {
        fault.candidates = case
            .suspects
            .iter()
            .take(MOST_CANDIDATES)
            .map(|&suspect| site_of(view, suspect))
            .collect();
        let narrowed = case.complete && (2..=MOST_CANDIDATES).contains(&case.suspects.len());
        if narrowed {
            (fault.certainty, fault.site) = (Certainty::Narrowed, common(&fault.candidates));
        }
        fault.evidence.push(why_open(case).into());
    }
    if let Some(dump) = &view.process.dump {
        fault.evidence.extend(diagnosis::dump::describe(dump));
    } else if let Some(dump) = case.replays_dump() {
        let facts = diagnosis::dump::describe(dump).into_iter();
        fault.evidence.extend(facts.map(|fact| format!("in a replay, {fact}")));
    }
    fault.device_location = case.dumped().and_then(|dumped| diagnosis::dump::site(dumped).location);
    fault.evidence.extend(replayed(case));
    if let Some(Fault { message: Some(access), site, .. }) = case.sanitized() {
        let place = site.location.as_ref().map(|line| format!(" at {}", line.place()));
        fault.evidence.push(format!("compute-sanitizer: {access}{}", place.unwrap_or_default()));
        fault.device_location.clone_from(&site.location);
    }
    surfaced(case, &mut fault, only);
    fault
}

/// What replays showed, where no cause's evidence says it.
fn replayed(case: &Case<'_>) -> Option<String> {
    if case.passes_alone() {
        let which = if case.parts().len() > 1 { "each of these kernels" } else { "the kernel" };
        return Some(format!(
            "observed: replayed alone on the saved memory, {which} passes. So the failure is not in that kernel and that memory alone: suspect a race, an input that was overwritten since, or the hardware"
        ));
    }
    (case.fails_alone() && case.decider().is_none()).then(|| {
        "observed: replayed alone on the saved memory, the kernel fails in the same way, but no one value was found to decide it".into()
    })
}

fn compiled(site: &Site) -> Option<String> {
    let function = diagnosis::own_code::compiled_from(&site.stack, site.location.as_ref()?)?;
    Some(format!(
        "torch.compile made this work from {} at {}, or from what that calls. For the line itself, run with TORCHDYNAMO_DISABLE=1",
        function.function.as_deref().unwrap_or("the function"),
        function.place()
    ))
}

fn how_known(case: &Case<'_>, only: Running<'_>) -> String {
    let waited = case.run.manifest.settings.mode.waits();
    match case.witness {
        Some(Witness::Dump) => "observed: the core dump's kernel, launch shape and parameters fit this unfinished launch alone".into(),
        Some(Witness::AssertsFile) => "observed: the assert that failed is PyTorch's own, and all other unfinished kernels were those of cuDNN or cuBLAS".into(),
        Some(Witness::Replay) => "observed: of the launches that could have been running, only this one fails when replayed alone".into(),
        Some(Witness::Assert) => "observed: this launch was unfinished, and the assert that failed is in its kernel".into(),
        None if waited => "observed: all earlier work had finished, and this did not".into(),
        None => {
            let earlier = case.view.process.finished.iter().filter_map(|work| work.launch).max().filter(|&last| last.checked_add(1).is_some_and(|next| Some(next) == only.work.launch));
            let earlier = earlier.map_or("the work before it had finished".into(), |launch| format!("launch {} finished", count(launch)));
            match running::is_shown_unfinished(only.stream, only.work) {
                true => format!("observed: {earlier}, this one did not, and nothing else could have been running"),
                false => format!("observed: {earlier}, and nothing else could have been running"),
            }
        }
    }
}

fn open_graph(view: View<'_>, only: Running<'_>) -> Option<String> {
    let graph = view
        .graph(only.work)
        .filter(|graph| only.node.is_none() && !graph.edited && !graph.nodes.is_empty())?;
    Some(format!(
        "the graph has {}; --dump shows which one faulted",
        counted(graph.nodes.len() as u64 + graph.repeats, "node")
    ))
}

fn why_open(case: &Case<'_>) -> &'static str {
    let mut streams = case.suspects.iter().map(|suspect| suspect.stream.id);
    let first = streams.next();
    match () {
        () if !case.complete => {
            "some work that may have been running was not recorded, or its record was lost"
        }
        () if first.is_none() => {
            "none of this process's recorded work was running: the cause may lie outside it"
        }
        () if streams.any(|id| Some(id) != first) => {
            "several streams were busy; --mode sync or --dump tells their work apart"
        }
        () if case.suspects.iter().all(|suspect| suspect.node.is_some()) => {
            "several nodes of the graph run this kernel"
        }
        () => {
            "these could overlap on their stream, or had no breadcrumb between them; --mode sync tells them apart"
        }
    }
}

/// What all candidates share.
fn common(sites: &[Site]) -> Site {
    fn shared<T: PartialEq + Clone>(
        sites: &[Site],
        part: impl Fn(&Site) -> &Option<T>,
    ) -> Option<T> {
        let first = part(sites.first()?);
        if sites.iter().all(|site| part(site) == first) { first.clone() } else { None }
    }
    Site {
        kernel: shared(sites, |site| &site.kernel),
        op: shared(sites, |site| &site.op),
        api: shared(sites, |site| &site.api),
        location: shared(sites, |site| &site.location),
        library_location: shared(sites, |site| &site.library_location),
        device: shared(sites, |site| &site.device),
        ..Site::default()
    }
}

/// Where the program's own output puts the error.
fn printed_place(case: &Case<'_>) -> Option<Frame> {
    let (Some(said), None) = (case.printed(), case.sanitized()) else { return None };
    said.surfaced.clone().or(said.site.location.clone())
}

/// Says where the program met the error, which is what misleads its user.
fn surfaced(case: &Case<'_>, fault: &mut Fault, only: Option<Running<'_>>) {
    let echoes = || case.view.process.failures.iter().filter(|failure| failure.echo);
    let printed = printed_place(case);
    let who = if printed.is_some() {
        "the program's own message points at"
    } else {
        "the program first got the error at"
    };
    fault.surfaced = printed.or_else(|| case.view.location(&echoes().next()?.call));
    if let Some(place) = &fault.surfaced {
        let later = only
            .and_then(|only| echoes().next()?.launches.checked_sub(only.work.launch?))
            .filter(|&later| later > 0);
        let delay =
            later.map(|later| format!(", {} later", counted(later, "launch"))).unwrap_or_default();
        let suspected = |site: &Site| {
            [&site.location, &site.replayed_at, &site.backward_from]
                .into_iter()
                .flatten()
                .any(|own| own.place() == place.place())
        };
        let innocent = fault.certainty != Certainty::Unknown
            && !suspected(&fault.site)
            && !fault.candidates.iter().any(suspected);
        if innocent || later.is_some() {
            fault.evidence.push(format!(
                "{who} {}{delay}{}",
                place.place(),
                if innocent { ": that line is not at fault" } else { "" }
            ));
        }
    }
    if let Some(victim) = echoes().find(|failure| failure.library != Library::Driver) {
        let own_kernel = only.is_some_and(|only| only.work.call.in_library);
        let relation = if own_kernel {
            "is the same fault, reported by the library"
        } else {
            "only passed this fault on"
        };
        fault.evidence.push(format!(
            "{} from {} {relation}",
            view::status(victim).name,
            victim.call.api
        ));
    }
}

fn of_call(case: &Case<'_>, failure: &Failure, link: Link) -> Fault {
    let view = case.view;
    let site = failure
        .work
        .as_ref()
        .map_or_else(|| view.call_site(&failure.call), |work| view.work_site(work, None));
    let site = Site { device: failure.device.as_ref().map(|device| device.ordinal), ..site };
    let mut fault = Fault {
        certainty: Certainty::Exact,
        site,
        message: Some(view::status(failure).text),
        ..Fault::default()
    };
    let times = if failure.count > 1 {
        format!(" ({} times)", count(failure.count))
    } else {
        String::new()
    };
    fault.evidence.push(match link {
        Link::Named => format!("observed: this call failed{times}, and the program ended with its error"),
        Link::Last => format!("inferred: this call failed{times}, and the program failed right after it without saying why"),
        Link::Refused => format!("inferred: this launch never ran{times}, and the program later failed without saying why"),
    });
    fault.evidence.extend(library_call::arguments(failure));
    let is_elsewhere = |printed: &Frame| {
        fault.site.stack.iter().all(|frame| frame.place() != printed.place())
            && fault.site.location.as_ref().is_some_and(|own| own.line.is_some())
    };
    fault.surfaced = printed_place(case).filter(is_elsewhere);
    let later = fault.surfaced.as_ref().map(|place| {
        format!(
            "the program's own message points at {}, where it checked for errors later",
            place.place()
        )
    });
    fault.evidence.extend(later);
    fault
}

fn of_output(case: &Case<'_>) -> Fault {
    let mut fault = case.said.fault.clone().unwrap_or_default();
    if !fault.site.stack.is_empty() {
        fault.site.location = case.view.own.location(&fault.site.stack).or(fault.site.location);
    }
    let (view, printed) = (case.view, printed_place(case));
    let aborted = view
        .process
        .crash
        .as_ref()
        .filter(|crash| signal_name(crash.signal) == "SIGABRT")
        .map(|crash| &crash.call);
    // The runtime refuses some calls itself. A check macro then names the line, and the program ends there.
    let last_stack = aborted
        .or(view.process.exited_at.as_ref())
        .map(|call| view.stack(call))
        .unwrap_or_default();
    let is_own_call = |frame: &&Frame| {
        frame
            .source
            .as_ref()
            .is_some_and(|source| !source.contains("LastError") && !source.contains("Synchronize"))
    };
    let named = last_stack
        .iter()
        .find(|frame| printed.as_ref().is_some_and(|printed| printed.place() == frame.place()));
    let place = match (&printed, aborted) {
        _ if fault.certainty == Certainty::Exact || codes::poisons_context(case.family()) => None,
        (Some(_), _) => named.filter(is_own_call).cloned(),
        (None, aborted) => aborted.and_then(|call| view.location(call)),
    };
    if let Some(location) = place {
        fault = Fault {
            certainty: Certainty::Exact,
            site: Site { location: Some(location), stack: last_stack, ..Site::default() },
            message: fault.message,
            ..Fault::default()
        };
        fault.evidence.push("observed: the program printed this error and ended here".into());
    }
    fault
        .evidence
        .push("the error is known from the output alone: no recorded call returned it".into());
    fault
}

fn of_crash(view: View<'_>, crash: &Crash) -> Fault {
    let site = view.call_site(&crash.call);
    let top = site.stack.first().map(|frame| {
        format!(
            "observed: the signal came in {}",
            Frame { file: None, ..frame.clone() }
                .to_string()
                .rsplit('/')
                .next()
                .unwrap_or_default()
        )
    });
    let address =
        matches!(&*signal_name(crash.signal), "SIGSEGV" | "SIGBUS").then_some(crash.address);
    let evidence = top.map(|top| {
        top + &address.map(|address| format!(", at address {address:#x}")).unwrap_or_default()
    });
    let certainty = if site.stack.is_empty() { Certainty::Unknown } else { Certainty::Exact };
    Fault {
        certainty,
        site,
        message: Some(signal_name(crash.signal)),
        evidence: Vec::from_iter(evidence),
        ..Fault::default()
    }
}
