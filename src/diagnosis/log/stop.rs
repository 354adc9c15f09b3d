//! Lines that tell how a job was stopped, but not whether anything was wrong with it.

use super::search::{Pattern, said};
use crate::evidence::log::{Line, Log};

/// For how many lines a program that was stopped goes on printing errors.
const AFTERMATH: u64 = 30;

pub struct Stop {
    pattern: &'static str,
    pub what: &'static str,
    pub next: &'static str,
}

/// The first that matches is used.
const STOPS: &[Stop] = &[
    Stop {
        pattern: r"CANCELLED AT .* DUE TO TIME LIMIT|job killed: walltime|TERM_RUNLIMIT",
        what: "the scheduler stopped the job at its time limit",
        next: "if it was still printing its work then, ask for more time or resume from a checkpoint; if its output had stopped long before, it hung",
    },
    Stop {
        pattern: r"CANCELLED AT .* DUE TO (?:PREEMPTION|JOB REQUEUE)",
        what: "Slurm took the job's nodes back",
        next: "resume from a checkpoint; `sbatch --requeue` lets Slurm start the job again",
    },
    Stop {
        pattern: r"CANCELLED AT .* DUE TO NODE FAILURE",
        what: "Slurm lost one of the job's nodes",
        next: "`sinfo -R` names the node and the reason; rerun with `--exclude`, and give that node's kernel log to `gpudiag explain`",
    },
    Stop {
        pattern: r"\*\*\* JOB .* CANCELLED AT",
        what: "the job was cancelled",
        next: "`sacct -X -o State%30 -j JOB` shows by whom",
    },
    Stop {
        pattern: r"^KeyboardInterrupt",
        what: "the program was interrupted, as by Ctrl-C",
        next: "if it had hung, the traceback shows where it was waiting",
    },
    Stop {
        pattern: r"DataLoader worker .*(?:exited unexpectedly|killed by signal)",
        what: "a DataLoader worker died",
        next: "rerun with `num_workers=0` to see its error; if that passes, the workers lacked RAM or room in /dev/shm",
    },
    Stop {
        pattern: r"^ray\.exceptions\.(?:Actor(?:Died|Unavailable)|RayActor|WorkerCrashed)Error|A worker died or was killed",
        what: "a Ray worker died",
        next: "give its log, under /tmp/ray/session_latest/logs on its node, to `gpudiag explain` with that node's kernel log",
    },
    Stop {
        pattern: r"SIGTERM received|received (?:signal.)?SIGTERM|got signal: 15|.Termination signal. is detected",
        what: "the program was told to stop with SIGTERM",
        next: "a scheduler, a user, or a launcher that saw another rank fail sends that signal: give every rank's log to `gpudiag explain` at once",
    },
];

/// The stop that is told of on line `at` or just before it, with its line.
pub fn leading_to(log: &Log, at: u64) -> Option<(&'static Stop, &Line)> {
    let lines = || said(log).filter(|line| line.at <= at && at <= line.at + AFTERMATH);
    STOPS.iter().find_map(|stop| {
        let pattern = Pattern::new(stop.pattern);
        Some((stop, lines().find(|line| pattern.matches(&line.text))?))
    })
}

#[cfg(test)]
mod tests {
    use crate::diagnosis::log::diagnose;
    use crate::evidence::log::read_output;
    use crate::report::Outcome;

    #[test]
    fn a_stop_is_named_and_is_no_fault() {
        let slurm = |why| format!("slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 09:00 {why}***");
        for (line, said) in [
            (&*slurm("DUE TO TIME LIMIT "), "time limit"),
            (&slurm("DUE TO PREEMPTION "), "nodes back"),
            (&slurm("DUE TO NODE FAILURE "), "lost one"),
            (&slurm(""), "was cancelled"),
            ("KeyboardInterrupt", "interrupted"),
            ("RuntimeError: DataLoader worker (pid(s) 9) exited unexpectedly", "worker died"),
            ("ray.exceptions.ActorDiedError: the actor is gone", "Ray worker"),
            ("SIGTERM received\nRuntimeError: the engine is gone", "told to stop"),
            ("ERROR: the order was CANCELLED AT noon", "does not know"),
        ] {
            let text = format!("step 9 | allreduce: 0.02 | loss 0.5\n{line}");
            let report = diagnose(&read_output(text.as_bytes()));
            assert_eq!(report.outcome, Outcome::Unknown, "{line}");
            assert!(report.summary.contains(said), "{}", report.summary);
        }
    }
}
