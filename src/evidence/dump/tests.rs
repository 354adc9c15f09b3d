use std::path::PathBuf;

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::{synthetic::*, *};

const ILLEGAL_ADDRESS: u32 = 14;
const MISALIGNED: u32 = 6;
const POINTER: u64 = 0x7f12_3400_0000;

fn bad_read() -> Scene {
    Scene::faulting(ILLEGAL_ADDRESS, &[NOP, LOAD, USE, EXIT], 2, POINTER)
}

fn only_fault(scene: &Scene) -> Fault {
    parse(&scene.bytes()).unwrap().culprit().expect("one fault").clone()
}

fn places(fault: &Fault) -> Vec<String> {
    let text = |text: &Option<String>| text.clone().unwrap_or_default();
    let place =
        |f: &CodeFrame| format!("{} {}:{}", text(&f.function), text(&f.file), f.line.unwrap_or(0));
    fault.frames.iter().map(place).collect()
}

fn addresses(code: &[u128], halted_at: u64) -> Option<(u64, u64)> {
    only_fault(&Scene::faulting(ILLEGAL_ADDRESS, code, halted_at, POINTER)).address_range()
}

fn refusal(bytes: &[u8]) -> String {
    parse(bytes).unwrap_err().to_string()
}

/// Overwrites a 64-bit field in the header of the first section of this kind.
fn with_section_field(mut bytes: Vec<u8>, kind: u8, field: usize, value: u64) -> Vec<u8> {
    let table = usize::from_le_bytes(bytes[40..48].try_into().unwrap());
    let header = bytes[table..].chunks_mut(64).find(|header| header[4..8] == [kind, 0, 0, 0x80]);
    header.unwrap()[field..field + 8].copy_from_slice(&value.to_le_bytes());
    bytes
}

#[test]
fn an_illegal_read_is_pinned_to_its_launch_line_and_addresses() {
    let dump = parse(&bad_read().bytes()).unwrap();
    assert_eq!(dump.driver.as_deref(), Some("580.95"));
    assert_eq!(dump.devices, [Device { id: 3, name: Some("Test GPU".into()), sm: 90 }]);
    assert!(dump.lost.is_empty() && dump.other_kernels.is_empty());
    let fault = dump.culprit().unwrap();
    assert_eq!(fault.exception.error.as_deref(), Some("cudaErrorIllegalAddress"));
    let kernel = Kernel {
        symbol: Some("_Z5scalePf".into()),
        device: 3,
        context: CONTEXT,
        function: 0xf0,
        grid_id: 100,
        grid: [64, 2, 1],
        block: [256, 1, 1],
        parameters: Some(vec![1, 2, 3, 4]),
        host_thread: 4242,
    };
    assert_eq!(fault.kernel, Some(kernel));
    assert_eq!((fault.block, fault.offset, fault.precise), (Some([7, 1, 0]), Some(0x10), true));
    assert_eq!(places(fault), ["_Z5fetchPf /src/util.cuh:3", "_Z5scalePf /src/model.cu:11"]);
    assert_eq!(fault.access, Some(Access { direction: Direction::Read, bytes: 4 }));
    assert_eq!(fault.threads[31], Thread { index: [95, 0, 0], address: Some(POINTER + 248 + 12) });
    let saved = serde_json::to_string(&dump).unwrap();
    assert_eq!(serde_json::from_str::<Dump>(&saved).unwrap(), dump);
}

#[test]
fn an_old_drivers_shorter_rows_give_the_same_fault() {
    assert_eq!(only_fault(&Scene { old_driver: true, ..bad_read() }), only_fault(&bad_read()));
}

#[test]
fn without_line_information_the_kernel_and_offset_remain() {
    let fault = only_fault(&Scene { line_info: false, ..bad_read() });
    assert_eq!((places(&fault), fault.offset), (vec!["_Z5scalePf :0".into()], Some(0x10)));
}

#[test]
fn an_address_is_only_given_if_its_registers_are_untouched() {
    let stored = Some((POINTER, POINTER + 248));
    assert_eq!(addresses(&[NOP, STORE, clear(4), COMPARE, EXIT], 4), stored);
    assert_eq!(addresses(&[NOP, STORE, clear(3), EXIT], 2), stored);
    assert_eq!(addresses(&[NOP, STORE, clear(3), EXIT], 3), None, "upper half overwritten");
    assert_eq!(addresses(&[NOP, LOAD | 2 << 16, USE, EXIT], 2), None, "loads into its address");
    assert_eq!(addresses(&[NOP, STORE, 0x71ff, EXIT], 3), None, "unknown instruction");
    assert_eq!(addresses(&[NOP, STORE, EXIT], 0), None, "halted before the fault");
}

#[test]
fn an_address_is_not_given_if_the_warp_can_have_come_another_way() {
    assert_eq!(addresses(&[NOP, STORE, NOP, branch(-4), EXIT], 2), None, "loop");
    assert_eq!(addresses(&[branch(1), STORE, NOP, EXIT], 2), None, "jump past the store");
    assert_eq!(addresses(&[NOP, STORE, branch(0), EXIT], 3), None, "branch in between");
    assert!(addresses(&[NOP, STORE, NOP, NOP, branch(-2), EXIT], 2).is_some(), "a later loop");
    assert!(addresses(&[NOP, LOAD, USE, branch(-4), EXIT], 2).is_some(), "waits for the load");
    assert_eq!(addresses(&[NOP, LOAD, NOP, branch(-4), EXIT], 2), None, "does not wait for it");
}

#[test]
fn lanes_that_a_predicate_turned_off_did_not_fault() {
    let in_odd_lanes = STORE & !0xf000;
    assert_eq!(addresses(&[NOP, in_odd_lanes, EXIT], 2), Some((POINTER + 8, POINTER + 248)));
    assert_eq!(addresses(&[NOP, in_odd_lanes, COMPARE, EXIT], 3), None);
}

#[test]
fn a_uniform_base_is_added() {
    let from_base = STORE & !(1 << 76);
    assert_eq!(addresses(&[NOP, from_base, EXIT], 2), Some((POINTER + 0x1000, POINTER + 0x10f8)));
    let set_uniform = 0x000fe20000000a00_0000880000047ab9;
    assert_eq!(addresses(&[NOP, from_base, set_uniform, EXIT], 3), None);
}

#[test]
fn a_misaligned_access_keeps_only_the_misaligned_threads() {
    let sixteen_bytes = STORE ^ 3 << 73;
    let fault = only_fault(&Scene::faulting(MISALIGNED, &[NOP, sixteen_bytes, EXIT], 2, POINTER));
    assert_eq!((fault.threads.len(), fault.threads[0].index), (16, [65, 0, 0]));
    let aligned = only_fault(&Scene::faulting(MISALIGNED, &[NOP, STORE, EXIT], 2, POINTER));
    assert_eq!((aligned.threads.len(), aligned.address_range()), (32, None));
}

#[test]
fn without_an_error_address_the_place_is_only_near() {
    let mut scene = bad_read();
    scene.warps[0].faulted_at = None;
    let fault = only_fault(&scene);
    assert_eq!((fault.precise, fault.offset, fault.access), (false, Some(0x20), None));
}

#[test]
fn a_trap_is_found_without_an_exception_code_and_a_breakpoint_is_no_trap() {
    let warp = Warp { halted_at: 3, broken: true, inactive_lanes: !0 >> 3, ..Warp::default() };
    let mut scene = Scene::of(&[NOP, NOP, TRAP, EXIT], warp.clone());
    scene.warps.insert(0, Warp { halted_at: 3, ..Warp::default() });
    let fault = only_fault(&scene);
    assert_eq!((fault.kind(), fault.block, fault.warps), (Kind::Trap, Some([8, 1, 0]), 1));
    assert_eq!((fault.threads.len(), fault.threads[0].index), (3, [93, 0, 0]));
    assert_eq!(places(&fault), ["_Z5scalePf /src/model.cu:12"]);

    let at_breakpoint = parse(&Scene::of(&[NOP, NOP, NOP, EXIT], warp).bytes()).unwrap();
    assert_eq!((at_breakpoint.faults.len(), at_breakpoint.other_kernels.len()), (0, 1));
}

#[test]
fn an_assert_is_traced_to_its_caller_with_or_without_a_code() {
    for exception in [0, 12] {
        let (halted_at, return_addresses) = (KERNEL_SPACING / 16 + 1, vec![ENTRY + 0x30]);
        let warp = Warp { halted_at, exception, broken: true, return_addresses, ..Warp::default() };
        let mut scene = Scene::of(&[NOP, NOP, NOP, EXIT], warp);
        scene.kernels.push(("__assertfail", vec![TRAP, EXIT]));
        let fault = only_fault(&scene);
        assert_eq!(fault.exception.error.as_deref(), Some("cudaErrorAssert"));
        assert_eq!(places(&fault), ["__assertfail :0", "_Z5scalePf /src/model.cu:12"]);
        assert_eq!(fault.symbol.as_deref(), Some("_Z5scalePf"));
    }
}

#[test]
fn a_fault_whose_warp_has_exited_is_placed_by_its_address() {
    let mut scene = Scene::of(&[NOP, EXIT], Warp::default());
    scene.kernels.push(("_Z4fillPf", vec![NOP, NOP, STORE, EXIT]));
    scene.orphan = Some((ILLEGAL_ADDRESS, Some(ENTRY + KERNEL_SPACING + 0x20)));
    let fault = only_fault(&scene);
    assert_eq!(places(&fault), ["_Z4fillPf /src/model.cu:12"]);
    assert_eq!((fault.kernel.unwrap().grid_id, fault.block), (101, None));

    scene.orphan = Some((ILLEGAL_ADDRESS, None));
    let dump = parse(&scene.bytes()).unwrap();
    assert_eq!((dump.faults.len(), dump.other_kernels.len(), dump.culprit()), (1, 2, None));
}

#[test]
fn a_damaged_section_costs_only_itself() {
    let dump = parse(&with_section_field(bad_read().bytes(), 7, 24, u64::MAX)).unwrap();
    assert_eq!(dump.culprit().unwrap().kernel.as_ref().unwrap().grid_id, 100);
    assert_eq!(dump.lost.len(), 1);
    assert!(
        dump.lost[0].starts_with("a module's code in the core dump could not be read: section 4")
    );

    let dump = parse(&with_section_field(bad_read().bytes(), 12, 56, 3)).unwrap();
    assert_eq!(dump.culprit().unwrap().symbol.as_deref(), Some("_Z5scalePf"));
    assert!(dump.lost[0].starts_with("a table of grids"));
}

#[test]
fn files_that_cannot_be_read_say_why() {
    let whole = bad_read().bytes();
    assert!(is_dump(&whole[..20]));
    for length in [20, 64, whole.len() - 1] {
        assert!(refusal(&whole[..length]).contains(&format!("cut short after {length} bytes")));
    }
    let mut host_core = whole.clone();
    host_core[18] = 62;
    assert!(refusal(&host_core).contains("host process"));
    assert!(refusal(b"").contains("empty"));
    assert!(refusal(b"\xfd7zXZ\0").contains("compressed"));
    assert!(refusal(b"CUDA error: unknown").contains("not a GPU core dump"));
    assert!(refusal(&with_section_field(whole.clone(), 9, 32, 88 << 40)).contains("device table"));

    let mut huge = whole.clone();
    let table = usize::from_le_bytes(whole[40..48].try_into().unwrap());
    huge[table + 32..table + 40].fill(0xff);
    assert!(refusal(&huge).contains("the limit is"));
    let folder = read(&std::env::temp_dir()).unwrap_err();
    assert!(format!("{folder:#}").contains("not a plain file"));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_changed_dump_is_refused_or_diagnosed(changes: Vec<(prop::sample::Index, u8)>) {
        let mut bytes = bad_read().bytes();
        for (at, value) in changes {
            *at.get_mut(&mut bytes) = value;
        }
        if let Ok(dump) = parse(&bytes) {
            let report = crate::diagnosis::dump::diagnose(&dump);
            prop_assert_eq!(report.fault.is_some(), !dump.faults.is_empty());
        }
    }
}

#[test]
#[ignore = "writes the fuzzer's first inputs to fuzz/corpus/dump"]
fn write_fuzzing_seeds() {
    let trapped =
        Warp { halted_at: 1, broken: true, return_addresses: vec![ENTRY + 32], ..Warp::default() };
    let orphan =
        Scene { orphan: Some((MISALIGNED, Some(ENTRY + 16))), warps: vec![], ..bad_read() };
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/corpus/dump");
    fs::create_dir_all(&folder).unwrap();
    for (index, scene) in [bad_read(), Scene::of(&[TRAP, EXIT], trapped), orphan].iter().enumerate()
    {
        assert_eq!(parse(&scene.bytes()).unwrap().faults.len(), 1);
        fs::write(folder.join(format!("seed-{index}")), scene.bytes()).unwrap();
    }
}

/// Real dumps hold driver code, so they cannot be part of the project. The values expected of them
/// are what cuda-gdb reads.
fn real(name: &str) -> Result<Dump> {
    let folder = std::env::var_os("GPUDIAG_TEST_DUMPS").expect("GPUDIAG_TEST_DUMPS is not set");
    read(&PathBuf::from(folder).join(name))
}

#[test]
#[ignore = "needs real dumps in the folder that GPUDIAG_TEST_DUMPS names"]
fn real_trap() {
    let dump = real("trap.core").unwrap();
    let fault = dump.culprit().unwrap();
    let kernel = fault.kernel.as_ref().unwrap();
    assert_eq!((fault.kind(), fault.symbol.as_deref()), (Kind::Trap, Some("_Z4takePfPKfii")));
    assert_eq!((kernel.grid_id, kernel.grid, kernel.block), (24518, [2048, 1, 1], [256, 1, 1]));
    assert_eq!((fault.block, fault.threads[0].index), (Some([2047, 0, 0]), [253, 0, 0]));
    assert_eq!((fault.offset, fault.frames[0].line), (Some(0x90), Some(10)));
    assert!(dump.lost.is_empty());
}

#[test]
#[ignore = "needs real dumps in the folder that GPUDIAG_TEST_DUMPS names"]
fn real_illegal_address() {
    let dump = real("illegal_address_full_gpu.core").unwrap();
    let fault = dump.culprit().unwrap();
    let kernel = fault.kernel.as_ref().unwrap();
    assert_eq!((fault.exception.code, fault.symbol.as_deref()), (Some(14), Some("_Z5decayPff")));
    assert_eq!((kernel.grid_id, fault.offset, fault.frames[0].line), (124, Some(0x80), Some(4)));
    // The kernel reads w[blockIdx.x * 256 + threadIdx.x], and `w` is its first parameter.
    let w = u64::from_le_bytes(*kernel.parameters.as_ref().unwrap().first_chunk().unwrap());
    assert_eq!(fault.threads.len(), 32);
    for thread in &fault.threads {
        let element = fault.block.unwrap()[0] * 256 + thread.index[0];
        assert_eq!(thread.address, Some(w + 4 * u64::from(element)));
    }
    assert!(dump.lost.is_empty());
}

#[test]
#[ignore = "needs real dumps in the folder that GPUDIAG_TEST_DUMPS names"]
fn real_cut_short() {
    let error = format!("{:#}", real("cut_short.core").unwrap_err());
    assert!(error.contains("cut short after 68672 bytes"), "{error}");
}
