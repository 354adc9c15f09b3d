//! Judges an allocator's figures at a failed allocation, whether a run or a log gave them.

use crate::human::bytes;
use crate::report::{Blame, Cause, Finding, Grade};

/// A caching allocator asks the driver for up to this much more than its caller wanted.
const ROUNDING: u64 = 20 << 20;
/// A context and its loaded code take up to this much without any allocation.
pub const OVERHEAD: u64 = 2 << 30;
const FIND_THE_NEIGHBOUR: &str = "`nvidia-smi` lists the processes on the GPU: stop them, or choose a free GPU with CUDA_VISIBLE_DEVICES";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Allocator {
    PyTorch,
    /// The pool of XLA, under JAX.
    Bfc,
    /// The same pool, which TensorFlow sizes by what is free at its start.
    TensorFlow,
    #[default]
    Other,
}

/// Bytes, each None if it is not known.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Shortage {
    pub allocator: Allocator,
    pub requested: Option<u64>,
    /// The card's size, and what was free on it.
    pub total: Option<u64>,
    pub free: Option<u64>,
    /// All that the process used on the card. Without it, no neighbour is blamed.
    pub own: Option<u64>,
    /// What the allocator had handed out, and what it had taken from the driver.
    pub allocated: Option<u64>,
    pub reserved: Option<u64>,
    /// The most that the allocator may take: PyTorch's memory fraction, or the size of XLA's pool.
    pub cap: Option<u64>,
    /// The allocator is known to have refused without asking the driver.
    pub driver_not_asked: bool,
    /// PyTorch's expandable segments are known to be on.
    pub expandable: bool,
}

/// What the request ran into.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    /// It would not fit on an empty card.
    Request,
    /// The allocator's own cap, where the card had room.
    Cap,
    /// Most of the card is held outside the process: this many bytes.
    Neighbour(u64),
    Card,
    /// The card had room, and no cap is known.
    Unknown,
}

impl Shortage {
    pub fn limit(&self) -> Limit {
        let requested = self.requested.unwrap_or(0);
        let needed = requested.saturating_add(ROUNDING);
        let card_has_room = self.free.map(|free| free >= needed);
        let taken = self.reserved.or(self.allocated);
        let passes_cap = |cap| taken.is_none_or(|taken| taken.saturating_add(needed) > cap);
        let neighbour = self.elsewhere().filter(|&held| Some(held) >= self.total.map(|it| it / 2));
        if self.total.is_some_and(|total| requested > total) {
            Limit::Request
        } else if let (Some(held), Some(false)) = (neighbour, card_has_room) {
            Limit::Neighbour(held)
        } else if card_has_room == Some(false) {
            Limit::Card
        } else if self.driver_not_asked || self.cap.is_some_and(passes_cap) {
            Limit::Cap
        } else if card_has_room.is_some() && self.requested.is_some() {
            Limit::Unknown
        } else {
            neighbour.map_or(Limit::Card, Limit::Neighbour)
        }
    }

    /// What is neither free nor the process's.
    fn elsewhere(&self) -> Option<u64> {
        self.total?.checked_sub(self.free?)?.checked_sub(self.own?)
    }

    /// The bytes that lay unused in the pool, if in one piece they would have met the request.
    pub fn fragmented(&self) -> Option<u64> {
        let reserved = self.reserved?;
        let unused = reserved.checked_sub(self.allocated?)?;
        let below_cap = self.cap.map(|cap| cap.saturating_sub(reserved));
        let room = match self.limit() {
            Limit::Cap => below_cap,
            _ => self.free.into_iter().chain(below_cap).min(),
        };
        // Every pool has some gaps, and a last small request would fit into their sum.
        let matters = unused >= reserved / 8;
        (matters && unused.saturating_add(room.unwrap_or(0)) >= self.requested?).then_some(unused)
    }

    fn name(&self) -> &'static str {
        match self.allocator {
            Allocator::PyTorch => "PyTorch",
            Allocator::Bfc => "XLA",
            Allocator::TensorFlow => "TensorFlow",
            Allocator::Other => "the allocator",
        }
    }

    /// What ran out: `the 4 GiB that the program allows PyTorch`.
    pub fn supply(&self) -> String {
        let cap = self.cap.map_or("memory".into(), bytes);
        match (self.limit(), self.allocator) {
            (Limit::Cap, Allocator::Bfc | Allocator::TensorFlow) => {
                format!("the {cap} of {}'s pool", self.name())
            }
            (Limit::Cap, _) => format!("the {cap} that the program allows {}", self.name()),
            _ => format!("the GPU's {}", self.total.map_or("memory".into(), bytes)),
        }
    }

    /// The figures in words.
    pub fn evidence(&self) -> Vec<String> {
        let request = self.requested.map_or("the request".into(), |requested| {
            format!("a request for {}", bytes(requested))
        });
        let card = self.free.map(|free| {
            let total = self.total.map_or("memory".into(), bytes);
            format!("{request} failed with {} of the GPU's {total} free", bytes(free))
        });
        let pool = self.allocated.map(|allocated| {
            let reserved =
                self.reserved.map(|it| format!(", of the {} it had reserved", bytes(it)));
            let cap = self.cap.map(|cap| format!("; it may take {}", bytes(cap)));
            let rest: String = reserved.into_iter().chain(cap).collect();
            format!("{} had {} in use{rest}", self.name(), bytes(allocated))
        });
        let is_notable = |&held: &u64| held >= OVERHEAD.max(self.total.unwrap_or(0) / 10);
        let elsewhere = match self.limit() {
            Limit::Card => self.elsewhere().filter(is_notable),
            _ => None,
        };
        let elsewhere =
            elsewhere.map(|held| format!("{} was held outside this process", bytes(held)));
        [card, pool, elsewhere].into_iter().flatten().collect()
    }

    pub fn finding(&self) -> Finding {
        let request = self.requested.map_or("an allocation".into(), bytes);
        let (supply, limit) = (self.supply(), self.limit());
        let summary = match (limit, self.fragmented()) {
            (Limit::Request, _) => {
                format!("one allocation of {request} is larger than the whole GPU")
            }
            (Limit::Neighbour(held), _) => format!(
                "{} of {supply} is held outside this process, most likely by another one",
                bytes(held)
            ),
            (_, Some(unused)) => format!(
                "fragmentation: {request} did not fit into {supply}, though {} lay unused in {}'s pool in smaller pieces",
                bytes(unused),
                self.name()
            ),
            (Limit::Unknown, _) => {
                format!("a request for {request} was refused, though the GPU had room for it")
            }
            (Limit::Cap | Limit::Card, _) => {
                format!("out of memory: {request} did not fit into what was left of {supply}")
            }
        };
        let (cause, blame) = match limit {
            Limit::Neighbour(_) => (Cause::DeviceContention, Some(Blame::Environment)),
            Limit::Request | Limit::Cap => (Cause::OutOfMemory, Some(Blame::Program)),
            Limit::Card | Limit::Unknown => (Cause::OutOfMemory, None),
        };
        let finding = Finding::new(cause, Grade::Inferred, summary, self.cure());
        Finding { blame, ..finding.because(self.evidence()) }
    }

    fn cure(&self) -> String {
        use Allocator::{Bfc, Other, PyTorch, TensorFlow};
        let hold_less = match self.allocator {
            PyTorch => {
                "use a smaller batch, torch.no_grad() wherever no gradient is needed, or activation checkpointing"
            }
            Bfc => {
                "use a smaller batch, donate buffers to jitted functions, or rematerialise with `jax.checkpoint`"
            }
            TensorFlow | Other => "use a smaller batch, or free what is no longer needed",
        };
        match (self.limit(), self.fragmented().is_some(), self.allocator) {
            (Limit::Request, ..) => {
                "check how that size is computed: a shape may be wrong, or broadcast by mistake. If it is right, work in chunks".into()
            }
            (Limit::Neighbour(_), ..) => FIND_THE_NEIGHBOUR.into(),
            (_, true, PyTorch) if self.expandable => {
                "expandable segments are on already: use fewer streams and CUDA graphs, which each keep a pool of their own".into()
            }
            (_, true, PyTorch) => {
                "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, which lets PyTorch join the free pieces".into()
            }
            (_, true, Bfc) => {
                "set XLA_PYTHON_CLIENT_ALLOCATOR=cuda_async".into()
            }
            (_, true, TensorFlow) => format!("set TF_GPU_ALLOCATOR=cuda_malloc_async, or {hold_less}"),
            (_, true, Other) => "allocate long-lived buffers first, and reuse them".into(),
            (Limit::Cap, _, PyTorch) => {
                format!("raise torch.cuda.set_per_process_memory_fraction(), or {hold_less}")
            }
            (Limit::Cap, _, Bfc) => format!(
                "raise XLA_PYTHON_CLIENT_MEM_FRACTION, which is 0.75 by default, or {hold_less}. If TensorFlow only loads data, hide the GPU from it"
            ),
            (Limit::Cap, _, TensorFlow) => format!(
                "{hold_less}. If the pool is far smaller than the card, raise its memory_limit, or stop the other processes that `nvidia-smi` lists"
            ),
            (Limit::Cap, _, Other) => format!("raise the allocator's limit, or {hold_less}"),
            (Limit::Unknown, ..) => format!(
                "look for a limit on the process: a memory fraction, `ulimit -v`, a shared GPU's quota or, on Windows, the page file. Otherwise {hold_less}"
            ),
            (Limit::Card, ..) => hold_less.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// PyTorch alone on a card of 80,000 MiB.
    fn pytorch(requested: u64, allocated: u64, reserved: u64) -> Shortage {
        Shortage {
            allocator: Allocator::PyTorch,
            requested: Some(requested * MIB),
            total: Some(80_000 * MIB),
            free: Some((79_500 - reserved) * MIB),
            own: Some((reserved + 500) * MIB),
            allocated: Some(allocated * MIB),
            reserved: Some(reserved * MIB),
            ..Shortage::default()
        }
    }

    #[test]
    fn the_limit_is_the_one_that_the_request_met() {
        let cap = Some(4096 * MIB);
        assert_eq!(pytorch(90_000, 10, 20).limit(), Limit::Request);
        assert_eq!(pytorch(1000, 79_000, 79_100).limit(), Limit::Card);
        assert_eq!(Shortage { cap, ..pytorch(16, 4000, 4090) }.limit(), Limit::Cap);
        assert_eq!(Shortage { driver_not_asked: true, ..pytorch(16, 40, 40) }.limit(), Limit::Cap);
        assert_eq!(pytorch(16, 4000, 4090).limit(), Limit::Unknown);
        let crowded = Shortage { cap, free: Some(MIB), ..pytorch(16, 1000, 1000) };
        assert_eq!(crowded.limit(), Limit::Neighbour(78_499 * MIB));
        assert_eq!(crowded.finding().cause, Cause::DeviceContention);
        assert_eq!(Shortage { own: None, ..crowded }.limit(), Limit::Card);
    }

    #[test]
    fn fragmentation_takes_gaps_that_are_large_and_would_have_been_enough() {
        let split = Shortage { cap: Some(4608 * MIB), ..pytorch(1536, 770, 3650) };
        assert_eq!(split.fragmented(), Some(2880 * MIB));
        assert!(split.cure().contains("expandable_segments:True"));
        assert!(!Shortage { expandable: true, ..split }.cure().contains("expandable_segments"));
        assert_eq!(pytorch(20, 79_000, 79_490).fragmented(), None);
        assert_eq!(pytorch(40_000, 50_000, 70_000).fragmented(), None);
    }
}
