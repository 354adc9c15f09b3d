//! Jobs of several ranks: who died first, and who waited in which collective.

use super::by_code;
use super::messages::is_echo;
use super::search::{Pattern, find, quote, said};
use crate::evidence::log::{Exception, Log};
use crate::report::{Cause, Finding, Grade};

/// For a log whose only GPU errors are echoes: the death, with no GPU error, that they follow from.
/// The first echo is on line `at`, from `rank`.
pub fn dead_peer(log: &Log, at: u64, rank: Option<u32>) -> Option<Finding> {
    // What a rank raises once it has lost the others is no death of its own.
    let is_earlier = |exception: &&Exception| exception.at < at || exception.rank != rank;
    let (summary, next, evidence) = match own_exception(log).filter(is_earlier) {
        Some(exception) => {
            let who =
                exception.rank.map_or("one process".to_owned(), |rank| format!("rank {rank}"));
            (
                format!("{who} died of an exception of its own, and the others lost it"),
                "fix that exception; the errors of the other ranks follow from it",
                quote(log, exception.at, &exception.text),
            )
        }
        None => {
            let line = find(
                log,
                r"failed \(exitcode: -(9|11|7)\)|oom.kill|task \d+: (Killed|Out Of Memory|Segm)|exited on signal (9|11)|NODE.FAIL",
            )?;
            (
                "one process was killed or crashed, and the others lost it".to_owned(),
                "read that rank's log; after signal 9, look in `dmesg` for the kernel's out-of-memory killer",
                quote(log, line.at, &line.text),
            )
        }
    };
    let finding = Finding {
        grade: Grade::Inferred,
        summary,
        next: next.into(),
        ..by_code::suspect(Cause::PeerFailure)
    };
    Some(finding.because([evidence]))
}

/// The first exception that is neither an echo nor a launcher's summary.
pub fn own_exception(log: &Log) -> Option<&Exception> {
    let relayed = Pattern::new(
        r"nccl|gloo|torch\.distributed|torch\.multiprocessing|Rendezvous|Engine|Timeout|Connection|BrokenPipe|Interrupt|CalledProcess|Cancelled|^\S+$",
    );
    let mistake = Pattern::new(r"^(?:Import|ModuleNotFound|Name|Attribute|Key|Type)Error: ");
    // PyTorch raises a worker's exception again, with the worker's own traceback below it.
    let is_wrapper = |exception: &Exception| {
        Pattern::new(r"Error: Caught \w+ in ").matches(&exception.text)
            && log.exceptions.last().is_some_and(|last| last.at > exception.at)
    };
    let mut uncaught =
        log.exceptions.iter().filter(|exception| !exception.handled && !is_wrapper(exception));
    uncaught.find(|Exception { text, .. }| {
        (mistake.matches(text) || !relayed.matches(text)) && !is_echo(text)
    })
}

/// Ranks that timed out at the same step in different collectives, which can never meet.
pub fn mismatch(log: &Log) -> Option<String> {
    let work = Pattern::new(r"Rank (\d+)\].*SeqNum=(\d+), OpType=(\w+)(?:, NumelIn=(\d+))?");
    let waits: Vec<[String; 4]> = said(log).filter_map(|line| work.groups(&line.text)).collect();
    let first = waits.first()?;
    // In the other collectives, each rank may rightly give a size of its own.
    let sizes_must_agree =
        ["ALLREDUCE", "BROADCAST", "REDUCE", "_ALLGATHER_BASE", "_REDUCE_SCATTER_BASE"]
            .contains(&first[2].as_str());
    let is_collective = |op: &str| !["SEND", "RECV", "COALESCED"].contains(&op);
    let other = waits.iter().find(|[_, step, op, size]| {
        let differs = *op != first[2] || sizes_must_agree && *size != first[3];
        *step == first[1] && differs && is_collective(op) && is_collective(&first[2])
    })?;
    let describe = |[rank, _, op, size]: &[String; 4]| match size.as_str() {
        "" => format!("rank {rank} waits in {op}"),
        _ => format!("rank {rank} waits in {op} of size {size}"),
    };
    Some(format!("at collective {}, {} but {}", first[1], describe(first), describe(other)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::log::read_output;

    #[test]
    fn different_collectives_at_one_step_are_a_mismatch() {
        let log = |op| {
            let text = format!(
                "[Rank 0] WorkNCCL(SeqNum=7, OpType=BROADCAST)\n[Rank 1] WorkNCCL(SeqNum=7, OpType={op})"
            );
            mismatch(&read_output(text.as_bytes()))
        };
        let expected = "at collective 7, rank 0 waits in BROADCAST but rank 1 waits in ALLREDUCE";
        assert_eq!(log("ALLREDUCE").as_deref(), Some(expected));
        assert_eq!(log("BROADCAST"), None);
    }

    #[test]
    fn sizes_may_differ_in_an_all_to_all_and_a_send_meets_a_receive() {
        let differ = |ops: [&str; 2]| {
            let wait =
                |n: usize| format!("[Rank {n}] WorkNCCL(SeqNum=7, OpType={}, NumelIn={n}", ops[n]);
            mismatch(&read_output([wait(0), wait(1)].join("\n").as_bytes())).is_some()
        };
        assert!(differ(["ALLREDUCE"; 2]));
        assert!(!differ(["ALLTOALL_BASE"; 2]) && !differ(["SEND", "RECV"]));
    }

    #[test]
    fn a_workers_own_exception_is_preferred_to_its_wrapper() {
        let log = read_output(
            b"KeyError: Caught KeyError in DataLoader worker process 0.\nKeyError: 'id'",
        );
        assert_eq!(own_exception(&log).unwrap().text, "KeyError: 'id'");
    }

    #[test]
    fn only_an_exception_of_its_own_makes_a_rank_the_first_to_die() {
        let summary =
            |text: &str| dead_peer(&read_output(text.as_bytes()), 9, None).map(|f| f.summary);
        assert!(summary("[rank2]: KeyError: 'mask'").unwrap().starts_with("rank 2 died"));
        assert_eq!(summary("[rank2]: RuntimeError: Connection closed by peer"), None);
    }
}
