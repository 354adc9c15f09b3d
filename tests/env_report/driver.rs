//! The verdicts on the driver, the GPUs and the machine.

use serde_json::json;

use crate::nvml;
use crate::tree::Tree;
use crate::workstation::{COMPAT, DRIVER, TOOLKIT};

#[test]
fn an_old_driver() {
    let mut tree = Tree::workstation();
    tree.set("FAKE_CUDA", "12020");
    let expected = "observed driver-too-old: PyTorch 2.11.0+cu130 is built for CUDA 13.0, but the driver \
                    supports up to 12.2";
    assert_eq!(tree.report(&[]).verdicts(), [expected]);
}

#[test]
fn a_compat_driver_is_a_problem_only_where_it_fails() {
    let mut tree = Tree::workstation();
    tree.search_first(COMPAT);
    assert_eq!(tree.report(&[]).verdicts(), [""; 0]);
    tree.set("FAKE_INIT", "803");
    let expected = "observed driver-mismatch: libcuda is 580.95.05, but the NVIDIA kernel module is 580.178.04";
    assert_eq!(tree.report(&[]).verdicts(), [expected]);
}

#[test]
fn nvml_reports_a_mismatch_or_a_sick_gpu() {
    let tree = Tree::with_driver();
    nvml::set(tree.at(DRIVER).as_ref(), &["UNCORRECTED=2"]);
    assert!(tree.report(&[]).verdicts()[0].contains(" hardware: "));
    nvml::set(tree.at(DRIVER).as_ref(), &["INIT=18"]);
    assert!(tree.report(&[]).verdicts()[0].starts_with("observed driver-mismatch"));
}

#[test]
fn a_stub_counts_only_under_the_name_that_programs_ask_for() {
    let mut tree = Tree::workstation();
    tree.search_first(&format!("{TOOLKIT}/stubs"));
    assert_eq!(tree.report(&[]).verdicts(), [""; 0]);
    tree.copy(tree.at(&format!("{TOOLKIT}/stubs/libcuda.so")), "copied/libcuda.so.1");
    tree.search_first("copied");
    let expected = "observed driver-mismatch: the libcuda that loads is the toolkit's stub, in which every call fails";
    assert_eq!(tree.report(&[]).verdicts(), [expected]);
}

#[test]
fn a_wedged_or_crashing_driver_gives_a_finding() {
    let mut tree = Tree::with_driver();
    tree.set("FAKE_CRASH", "1");
    assert!(tree.report(&[]).text("/findings/0/evidence/0").contains("SIGABRT"));
    tree.set("FAKE_HANG", "1");
    nvml::set(tree.at(DRIVER).as_ref(), &["HANG=nvmlInit_v2"]);
    let report = tree.report(&["--timeout", "1"]);
    assert!(report.verdicts()[0].starts_with("suspected hang"));
    assert_eq!(report.0["environment"]["driver"]["timed_out"], json!(["libcuda", "NVML"]));
}

#[test]
fn a_machine_with_no_gpu_has_no_problem() {
    assert_eq!(Tree::bare().report(&[]).verdicts(), [""; 0]);
}

#[test]
fn a_hardware_xid_in_the_kernel_log() {
    let tree = Tree::with_driver();
    tree.write("proc/uptime", "700.5 1.0");
    nvml::set(tree.at(DRIVER).as_ref(), &["BUS=00000000:00:06.0"]);
    let line =
        |code| format!("4,1,100000000,-;NVRM: Xid (PCI:0000:00:06): {code}, pid=9, name=private\n");
    tree.write("dev/kmsg", line(31));
    assert_eq!(tree.report(&[]).verdicts(), [""; 0]);
    tree.write("dev/kmsg", line(31) + &line(48));
    let report = tree.report(&[]);
    assert!(report.verdicts()[0].ends_with("raised Xid 48: double-bit ECC error"));
    assert_eq!(
        report.text("/findings/0/evidence/0"),
        "the kernel log has it 1 time, last 10 minutes ago"
    );
    assert!(!report.0.to_string().contains("private"));
}

#[test]
fn a_containers_limits_and_its_small_shared_memory() {
    let mut tree = Tree::workstation();
    tree.write(".dockerenv", "");
    tree.write("dev/shm/file", "");
    tree.write("proc/self/mounts", "shm /dev/shm tmpfs rw,nosuid,size=65536k 0 0\n");
    tree.write("proc/self/cgroup", "0::/job/step\n");
    tree.write("sys/fs/cgroup/job/memory.max", "1073741824\n");
    tree.write("sys/fs/cgroup/job/step/memory.max", "max\n");
    tree.write("sys/fs/cgroup/job/step/cpu.max", "250000 100000\n");
    tree.set("SLURM_CPUS_PER_TASK", "4");
    tree.set("SLURM_JOB_NAME", "private");
    let report = tree.report(&[]);
    assert!(
        report.verdicts()[0].starts_with("suspected shared-memory-exhausted: /dev/shm has 64 MiB")
    );
    assert!(report.text("/findings/0/next").contains("--shm-size"));
    let system = &report.0["environment"]["system"];
    assert_eq!(
        json!([system["cgroup_memory_bytes"], system["cgroup_cpus"], system["slurm"]]),
        json!([1 << 30, 2.5, {"cpus_per_task": "4"}])
    );
}
