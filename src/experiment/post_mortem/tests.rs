//! The search, on kernels that are closures over a model of the memory.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Inputs;
use super::search::{Replaying, Search};
use crate::capture::replay::change;
use crate::capture::replay::format::{Placement, Replay as Description};
use crate::evidence::calls::Memory;
use crate::evidence::replay::*;
use crate::evidence::run::work::Launch;
use crate::evidence::scene::{self, Allocation, Bounds, Chunk, SavedLaunch, Scene};

const ASSERT: &str = "cudaErrorAssert";
const ILLEGAL: &str = "cudaErrorIllegalAddress";
const BASE: u64 = 0x7f00_0000_0000;
const APART: u64 = 1 << 36;

/// What a kernel is given. Its parameters are a pointer to each buffer, then the scalars.
struct Given {
    buffers: Vec<Vec<u8>>,
    scalars: Vec<i64>,
    blocks: u32,
}

impl Given {
    fn longs(&self, buffer: usize) -> Vec<i64> {
        self.buffers[buffer].chunks_exact(8).map(super::array::signed).collect()
    }
}

struct Model<'a> {
    scene: Scene,
    sizes: Vec<usize>,
    fails: &'a dyn Fn(&Given) -> bool,
    replays: Replays,
}

impl Replaying for Model<'_> {
    fn replay(&mut self, change: Change) -> Result<Outcome, Stopped> {
        let saved = &self.scene.launches[0];
        let mut launch: Description = change::describe(&self.scene, saved, Placement::Original);
        change::change_launch(&mut launch, &change);
        let mut buffers: Vec<_> = self.sizes.iter().map(|&size| vec![0; size]).collect();
        for (address, bytes) in change::memory(&self.scene, saved, &launch, &change).flatten() {
            let (buffer, offset) = ((address - BASE) / APART, (address - BASE) % APART);
            buffers[buffer as usize][offset as usize..][..bytes.len()].copy_from_slice(&bytes);
        }
        let numbers = launch.parameters.chunks(8).skip(buffers.len());
        let scalars = numbers.map(super::array::signed).collect();
        let ending = match (self.fails)(&Given { buffers, scalars, blocks: launch.grid[0] }) {
            true => Ending::Failed(self.replays.original.clone()),
            false => Ending::Passed,
        };
        let outcome = self.replays.original.outcome_of(&ending);
        self.replays.list.push(Replay { launch: 0, change, moved: false, ending, ms: 0 });
        Ok(outcome)
    }

    fn is_decided(&self) -> bool {
        self.replays.conclusion().decider.is_some_and(|(_, decider)| decider.is_firm())
    }
}

#[derive(Default)]
struct Fault {
    error: &'static str,
    buffers: Vec<Vec<u8>>,
    /// The size of the first buffer, if more than its start was not saved.
    size: u64,
    scalars: Vec<i64>,
    last_good: Option<Vec<i64>>,
    blocks: u32,
}

impl Fault {
    fn launch(&self, scalars: &[i64]) -> Launch {
        let pointers = (0..self.buffers.len() as u64).map(|at| (BASE + at * APART) as i64);
        let parameters = pointers.chain(scalars.iter().copied()).flat_map(i64::to_le_bytes);
        let shape = serde_json::json!({"kernel": 1, "grid": [self.blocks.max(1), 1, 1],
            "block": [256, 1, 1], "shared": 0, "parameters": "", "early": false});
        Launch { parameters: parameters.collect(), ..serde_json::from_value(shape).unwrap() }
    }

    fn scene(&self) -> Scene {
        let mut scene = Scene::default();
        for (at, bytes) in self.buffers.iter().enumerate() {
            let address = BASE + at as u64 * APART;
            let size = if at == 0 { self.size } else { 0 }.max(bytes.len() as u64);
            let (bounds, points_to) = (Bounds::Allocation, Vec::new());
            scene.buffers.push(scene::Buffer { address, size, bounds, points_to, left_out: None });
            let memory = Memory::Device;
            scene.allocations.push(Allocation { address, size, memory, identity: None });
            for (part, start) in bytes.chunks(1024).zip((address..).step_by(1024)) {
                scene.contents.insert(Chunk::pack(start, part));
            }
        }
        scene.launches.push(SavedLaunch {
            tick: 1,
            node: None,
            name: "kernel".into(),
            launch: self.launch(&self.scalars),
            offsets: (0..self.buffers.len() + self.scalars.len()).map(|n| 8 * n as u32).collect(),
            module: None,
            buffers: (0..self.buffers.len()).collect(),
        });
        scene
    }

    /// The firm decider, if one is found, and how many replays failed in all.
    fn search(&self, fails: impl Fn(&Given) -> bool) -> (Option<Decider>, usize) {
        let failure = Failure { error: self.error.into(), assert: None };
        let replays = Replays { original: failure.clone(), candidates: vec![0], ..<_>::default() };
        let (scene, sizes) = (self.scene(), self.buffers.iter().map(Vec::len).collect());
        let mut model = Model { scene: scene.clone(), sizes, fails: &fails, replays };
        assert_eq!(model.replay(Change::Nothing), Ok(Outcome::SameFault));
        let good = self.last_good.as_ref().map(|scalars| self.launch(scalars));
        let layout: Vec<_> = scene.launches[0].offsets.iter().map(|&offset| (offset, 8)).collect();
        let inputs = &Inputs::with(&scene, &scene.launches[0], &layout, good.as_ref());
        Search { replays: &mut model, inputs, failure: &failure, pointers: &<_>::default() }
            .run()
            .unwrap();
        let failures = model.replays.list.iter().filter(|replay| replay.ending != Ending::Passed);
        let decider = model.replays.conclusion().decider.map(|(_, decider)| decider);
        (decider.filter(Decider::is_firm), failures.count())
    }
}

fn longs(values: &[i64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn floats(count: usize) -> Vec<u8> {
    (0..count).flat_map(|at| (at as f32 + 0.5).sin().to_le_bytes()).collect()
}

/// The entry's index and value, and the highest value that passes.
fn entry_of(decider: Option<Decider>) -> Option<(u64, i64, Option<i64>)> {
    let Decider::Entry { entry, limit, .. } = decider? else { return None };
    Some((entry.index, entry.value, limit.map(|limit| limit.passes)))
}

/// Good indices into a table of `rows`, and a place among them.
fn indices() -> impl Strategy<Value = (i64, Vec<i64>, usize)> {
    (10..60_000i64, 40..400usize).prop_flat_map(|(rows, count)| {
        (Just(rows), prop::collection::vec(0..rows, count), 0..count)
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

    #[test]
    fn a_checked_index_gives_its_place_and_the_limit_in_few_failures(
        (rows, mut ids, at) in indices(),
        beyond in prop_oneof![0..300i64, Just(1 << 33)],
        is_negative: bool,
    ) {
        ids[at] = if is_negative { -1 - beyond } else { rows + beyond };
        let buffers = vec![floats(500), longs(&ids)];
        let fault = Fault { error: ASSERT, buffers, size: 1 << 20, scalars: vec![256, rows], ..<_>::default() };
        let (decider, failures) =
            fault.search(|given| given.longs(1).iter().any(|id| !(0..rows).contains(id)));
        prop_assert_eq!(entry_of(decider), Some((at as u64, ids[at], Some(rows - 1))));
        prop_assert!(failures <= 4, "{failures}");
    }

    #[test]
    fn lengths_in_place_of_offsets_are_out_of_order_and_a_forbidden_value_is_not(
        mut lengths in prop::collection::vec(10..40i64, 40..200),
        at in 2..30usize,
    ) {
        lengths[at] = 7;
        let buffers = vec![floats(500), longs(&lengths)];
        let fault = Fault { error: ASSERT, buffers, size: 1 << 20, ..<_>::default() };
        // As in PyTorch's EmbeddingBag, the first bag starts at 0 whatever its offset.
        let (decider, _) = fault.search(|given| !given.longs(1)[1..].is_sorted());
        let first = (2..).find(|&at| lengths[at] < lengths[at - 1]).unwrap();
        prop_assert!(
            matches!(decider, Some(Decider::Order { dip, previous })
                if (dip.index, previous) == (first as u64, lengths[first - 1])),
            "{decider:?}"
        );
        let (decider, _) = fault.search(|given| given.longs(1).contains(&7));
        prop_assert!(!matches!(decider, Some(Decider::Order { .. })), "{decider:?}");
    }

    #[test]
    fn leftovers_behind_the_indices_are_never_blamed(
        (rows, mut ids, at) in indices(),
        leftovers in prop::collection::vec(any::<i64>(), 1..40),
    ) {
        ids[at] = rows + 3;
        let buffers = vec![floats(500), longs(&[&ids[..], &leftovers].concat())];
        let fault = Fault { error: ASSERT, buffers, size: 1 << 20, ..<_>::default() };
        let (decider, failures) = fault
            .search(|given| given.longs(1)[..ids.len()].iter().any(|id| !(0..rows).contains(id)));
        prop_assert_eq!(entry_of(decider), Some((at as u64, rows + 3, Some(rows - 1))));
        prop_assert!(failures <= 10, "{failures}");
    }

    #[test]
    fn a_wild_index_is_blamed_and_the_lengths_that_lead_to_it_are_not((_, mut ids, at) in indices()) {
        ids[at] = u32::MAX.into();
        let buffers = vec![floats(500), longs(&[ids.len() as i64; 8]), longs(&ids)];
        let fault = Fault { error: ILLEGAL, buffers, size: 1 << 20, ..<_>::default() };
        let (decider, failures) = fault.search(|given| {
            given.longs(2)[..given.longs(1)[0] as usize].iter().any(|&id| id > 1 << 24)
        });
        prop_assert_eq!(entry_of(decider), Some((at as u64, u32::MAX.into(), None)));
        prop_assert!(failures <= 2, "{failures}");
    }

    #[test]
    fn nothing_is_blamed_for_a_launch_that_always_fails(
        buffers in prop::collection::vec(prop::collection::vec(any::<u8>(), 1..200), 0..5),
        scalars in prop::collection::vec(prop_oneof![any::<i64>(), -9..5000i64], 0..5),
        error in prop::sample::select(vec![ASSERT, ILLEGAL]),
        size in 0..APART,
        blocks: u32,
    ) {
        let (decider, failures) =
            Fault { error, buffers, size, scalars, blocks, last_good: None }.search(|_| true);
        prop_assert_eq!(decider, None);
        prop_assert!(failures <= 9, "{failures}");
    }
}

#[test]
fn an_array_of_nothing_but_wild_numbers_is_found_among_others() {
    let starts = (0..300i32).flat_map(|row| (8 * row).to_le_bytes()).collect();
    let columns =
        (0..2400).flat_map(|at| (1_500_000_000i32 + at * 7 % 600).to_le_bytes()).collect();
    let buffers = vec![floats(5000), starts, columns];
    let (decider, _) = Fault { error: ILLEGAL, buffers, ..<_>::default() }.search(|given| {
        let mut columns = given.buffers[2].chunks(4).map(super::array::signed);
        given.buffers[1].iter().any(|&byte| byte != 0) && columns.any(|column| column > 1 << 24)
    });
    assert_eq!(entry_of(decider), Some((0, 1_500_000_000, None)));
}

#[test]
fn indices_that_floats_were_written_over_are_told_from_floats() {
    let fault = Fault {
        error: ASSERT,
        buffers: vec![floats(900), floats(512)],
        scalars: vec![256],
        ..<_>::default()
    };
    for width in [4, 8] {
        let (decider, _) = fault.search(|given| {
            given.buffers[1]
                .chunks(width)
                .map(super::array::signed)
                .any(|id| !(0..256).contains(&id))
        });
        let Some(Decider::Entry { entry, limit, .. }) = decider else { panic!("{decider:?}") };
        assert_eq!((entry.buffer.overwritten, usize::from(entry.buffer.width)), (true, width));
        assert_eq!(limit, Some(Limit { passes: 255, fails: 256 }));
    }
    let is_high = |bytes: &[u8]| f32::from_bits(super::array::signed(bytes) as u32) > 0.9;
    assert_eq!(fault.search(|given| given.buffers[1].chunks(4).any(is_high)).0, None);
}

#[test]
fn a_float_outside_a_checked_range_is_blamed_unless_it_is_two_narrower_ones() {
    let bytes = (0..400).flat_map(|at| if at == 77 { 255.0f32 } else { 0.3 }.to_le_bytes());
    let fault = Fault { error: ASSERT, buffers: vec![bytes.collect()], ..<_>::default() };
    let is_bad = |bits: u32| !(-1.0..=1.0).contains(&f32::from_bits(bits));
    let singles = |given: &Given| {
        given.buffers[0].as_chunks().0.iter().any(|&it| is_bad(u32::from_le_bytes(it)))
    };
    assert_eq!(entry_of(fault.search(singles).0), Some((77, 255f32.to_bits().into(), None)));
    let brain_floats = |given: &Given| {
        let halves = given.buffers[0].as_chunks().0.iter();
        { halves }.any(|&it| is_bad(u32::from(u16::from_le_bytes(it)) << 16))
    };
    assert_eq!(fault.search(brain_floats).0, None);
}

#[test]
fn narrow_indices_are_blamed_only_if_the_kernel_reads_them_as_wide_ones() {
    let ids = (1..400i32).flat_map(|at| (at * 37 % 900 + 1).to_le_bytes()).collect();
    let fault = Fault { error: ILLEGAL, buffers: vec![floats(900), ids], ..<_>::default() };
    let (decider, _) = fault.search(|given| given.longs(1).iter().any(|&id| id > 1 << 24));
    let Some(Decider::Entry { entry, .. }) = decider else { panic!("{decider:?}") };
    assert_eq!((entry.index, entry.value, entry.buffer.paired), (0, 75 << 32 | 38, true));
    let is_far = |bytes: &[u8]| super::array::signed(bytes) > 60;
    assert_eq!(fault.search(|given| given.buffers[1].chunks(4).any(is_far)).0, None);
}

#[test]
fn offsets_are_not_taken_for_narrow_indices() {
    let rising = |at| if at == 90 { 880 } else { 10 * at };
    let lengths = |at| if at == 0 { 0 } else { at * 37 % 90 + 1 };
    for offset in [&rising as &dyn Fn(i32) -> i32, &lengths] {
        let buffers = vec![(0..200).map(offset).flat_map(i32::to_le_bytes).collect()];
        let fault = Fault { error: ILLEGAL, buffers, ..<_>::default() };
        let (decider, _) =
            fault.search(|given| !given.buffers[0].chunks(4).map(super::array::signed).is_sorted());
        assert!(matches!(decider, Some(Decider::Order { .. })), "{decider:?}");
    }
}

#[test]
fn the_end_of_offsets_that_are_too_large_is_no_fall() {
    let offsets = (0..128).map(|at| if at < 33 { 1000 * at } else { 0 });
    let buffers = vec![offsets.flat_map(i32::to_le_bytes).collect()];
    let (decider, _) = Fault { error: ILLEGAL, buffers, ..<_>::default() }.search(|given| {
        given.buffers[0].chunks(4).take(33).any(|it| super::array::signed(it) > 900)
    });
    assert_eq!(decider, None);
}

#[test]
fn offsets_that_must_rise_are_given_no_range() {
    let buffers = vec![floats(5000), longs(&[17, 30, 4, 22, 9, 31])];
    let fault = Fault { error: ASSERT, buffers, ..<_>::default() };
    let decider = fault.search(|given| !given.longs(1).is_sorted()).0;
    assert!(matches!(decider, Some(Decider::Order { previous: 30, .. })), "{decider:?}");
}

#[test]
fn a_scalar_that_jumped_gives_its_limit() {
    let (buffers, last_good) = (vec![floats(100)], Some(vec![2717, 1 << 20]));
    let (error, scalars) = ("cudaErrorLaunchFailure", vec![524_291, 1 << 20]);
    let fault = Fault { error, buffers, size: 4 << 20, scalars, last_good, blocks: 2048 };
    let (decider, failures) = fault.search(|given| given.scalars[0] + (2048 << 8) > 1 << 20);
    let Some(Decider::Scalar { scalar, limit, .. }) = decider else { panic!("{decider:?}") };
    assert_eq!((scalar.offset, limit), (8, Some(Limit { passes: 524_288, fails: 524_289 })));
    assert_eq!(failures, 3);
}

#[test]
fn a_count_that_grew_is_not_blamed_for_the_entry_that_it_reaches() {
    let mut ids: Vec<i64> = (0..4096).map(|at| at * 7 % 1000).collect();
    ids[2000] = 3000;
    for (error, found) in [(ASSERT, Some((2000, 3000, Some(1999)))), (ILLEGAL, None)] {
        let (buffers, last_good) = (vec![floats(500), longs(&ids)], Some(vec![16]));
        let fault =
            Fault { error, buffers, size: 1 << 20, scalars: vec![4096], last_good, blocks: 1 };
        let (decider, _) = fault.search(|given| {
            given.longs(1)[..given.scalars[0] as usize].iter().any(|&id| id >= 2000)
        });
        assert_eq!((decider.is_some(), entry_of(decider)), (found.is_some(), found));
    }
}

#[test]
fn a_scalar_that_must_be_aligned_gives_the_multiple() {
    let (buffers, last_good) = (vec![floats(1000)], Some(vec![224]));
    let error = "cudaErrorIllegalInstruction";
    let fault = Fault { error, buffers, scalars: vec![267], last_good, ..<_>::default() };
    let (decider, _) = fault.search(|given| given.scalars[0] % 8 != 0);
    assert!(matches!(decider, Some(Decider::Scalar { multiple_of: Some(8), .. })), "{decider:?}");
}

#[test]
fn an_overflow_is_told_from_an_overrun() {
    let search = |size, first_bad_block| {
        let (buffers, scalars) = (vec![floats(100)], vec![500, 500, 32]);
        let fault =
            Fault { error: ILLEGAL, buffers, size, scalars, last_good: None, blocks: 10_240 };
        fault.search(|given| given.blocks > first_bad_block)
    };
    let stride = Stride { axis: 0, blocks: 10_240, elements: 250_000 };
    let overflow = Decider::Overflow(stride, Limit { passes: 8589, fails: 8591 });
    assert_eq!(search(10_240 * 1_000_000, 8590), (Some(overflow), 2));
    assert_eq!(search(10_000 * 1_000_000, 10_000).0, None);
    assert_eq!(search(4 << 31, 8590).0, None);
}

#[test]
fn a_launch_is_cleared_only_by_passing_and_accused_only_by_the_same_fault() {
    let failure = |error: &str| Failure { error: error.into(), assert: None };
    let conclude = |endings: Vec<Ending>| {
        let replay = |(launch, ending)| Replay {
            launch,
            change: Change::Nothing,
            moved: false,
            ending,
            ms: 0,
        };
        let list = endings.into_iter().enumerate().map(replay).collect();
        Replays { original: failure(ILLEGAL), candidates: vec![0, 1], list, ..<_>::default() }
            .conclusion()
    };
    let same = || Ending::Failed(failure("cudaErrorInvalidAddressSpace"));
    let found = conclude(vec![Ending::Passed, same()]);
    assert_eq!((found.passing, found.failing), (vec![0], vec![1]));
    assert!(conclude(vec![Ending::Passed, Ending::Passed]).all_pass());
    for other in [Ending::TimedOut, Ending::Failed(failure(ASSERT))] {
        assert_eq!(conclude(vec![same(), other]).undecided, [1]);
    }
    assert!(!conclude(vec![Ending::Passed]).all_pass());
}

#[test]
fn the_same_assert_is_the_same_fault_whatever_its_error() {
    let failure = |error: &str, line| {
        let (file, condition, at) = (String::new(), format!("i < {line}"), [0; 3]);
        let assert = Assert { file, line, condition, threads: 1, block: at, thread: at };
        Failure { error: error.into(), assert: Some(assert) }
    };
    let outcome = |other| failure(ASSERT, 9).outcome_of(&Ending::Failed(other));
    assert_eq!(outcome(failure("cudaErrorIllegalInstruction", 9)), Outcome::SameFault);
    assert_eq!(outcome(failure(ASSERT, 12)), Outcome::Other);
}
