//! Real torchrun, Open MPI and Slurm, on loopback.

use crate::harness::{Live, Scratch, assert_fault, eventually};
use crate::job::{assert_blames, assert_has, assert_states, merged, scratch};

const TRAIN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/train.py");
const TORCHRUN: &str = "env GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1 ${GPUDIAG_TEST_TORCH:=python3} -m torch.distributed.run \
    --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1 --rdzv-conf is_host=1 --rdzv-id job7";
const MPIRUN: &str = "mpirun --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo -n 4";
const SRUN: &str = "srun --overcommit --ntasks 4";

/// With gpudiag outside torchrun, and inside it.
fn under_torchrun(scene: &str) -> [Scratch; 2] {
    let outside = format!("$G run --out out {TORCHRUN} --nproc-per-node 2");
    let inside = format!(
        "{TORCHRUN} --nproc-per-node 2 --no-python $G run --out out/%j/%r $GPUDIAG_TEST_TORCH"
    );
    [outside, inside].map(|launcher| {
        let scratch = scratch();
        scratch.sh(&format!("{launcher} {TRAIN} {scene}")).exits(1);
        scratch
    })
}

#[test]
#[ignore = "needs PyTorch"]
fn torchrun_with_a_fault() {
    let [outside, inside] = under_torchrun("fault");
    assert!(inside.path("out/job7/1").exists());
    for report in [outside.report(), merged(&inside, "out")] {
        assert_fault(&report);
        assert_states(&report, "victim failed*");
        assert_has(&report["fault"]["stack"], "# culprit");
    }
}

#[test]
#[ignore = "needs PyTorch"]
fn torchrun_with_an_exception() {
    for scratch in under_torchrun("raise") {
        let report = merged(&scratch, "out");
        assert_states(&report, "victim failed*");
        assert_has(&report["summary"], "rank 1 raised KeyError: 'mask' at train.py:");
    }
}

#[test]
#[ignore = "needs PyTorch and mount namespaces"]
fn eight_ranks_with_loader_workers_fit_in_a_small_dev_shm() {
    let scratch = scratch();
    let job = format!(
        "{TORCHRUN} --nproc-per-node 8 --no-python $G run --out out/%r $GPUDIAG_TEST_TORCH {TRAIN} loaders"
    );
    scratch.write("small", format!("mount -t tmpfs -o size=64m x /dev/shm && {job}"));
    let ended = scratch.sh("unshare --user --map-root-user --mount bash small").exits(0);
    assert!(!ended.err.contains("gpudiag:"), "{}", ended.err);
    let report = merged(&scratch, "out");
    assert_states(&report, &["clean"; 8].join(" "));
    assert_eq!(report["launches"], 80);
}

#[test]
#[ignore = "needs Open MPI"]
fn mpirun_with_a_fault() {
    for line in [format!("$G run --out out {MPIRUN}"), format!("{MPIRUN} $G run --out out/%h-%r")] {
        let scratch = scratch();
        scratch.sh(&format!("{line} ./rank 2:fault"));
        let report = merged(&scratch, "out");
        assert_blames(&report, 2);
        assert_eq!(report["ranks"].as_array().map(Vec::len), Some(4));
    }
}

#[test]
#[ignore = "needs Open MPI"]
fn mpirun_says_which_rank_was_killed() {
    let scratch = scratch();
    scratch.sh(&format!("$G run --out out {MPIRUN} ./rank 3:vanish"));
    assert_states(&scratch.report(), "victim victim victim failed*");
    assert_has(&scratch.report()["summary"], "rank 3 died of SIGKILL");
}

#[test]
#[ignore = "needs Slurm"]
fn srun_with_a_healthy_job_and_a_fault() {
    let scratch = scratch();
    let job = format!("rm -f board; {SRUN} --quiet $G run --out out/%j/%h/%r ./rank");
    assert_eq!(scratch.sh(&job).exits(0).prints("").err, "");
    scratch.sh(&format!("{job} 1:fault")).exits(1);
    let table = merged(&scratch, "out");
    assert_eq!([&table["jobs"][0]["outcome"], &table["jobs"][1]["outcome"]], ["clean", "fault"]);
    let report = merged(&scratch, &format!("out/{}", table["jobs"][1]["name"].as_str().unwrap()));
    assert_blames(&report, 1);
    assert_states(&report, "victim failed* victim victim");
}

#[test]
#[ignore = "needs Slurm"]
fn srun_with_a_hang_that_the_scheduler_ends_with_sigkill() {
    let scratch = scratch();
    let job = "$G run --hang-timeout 2s --out out/%r ./rank 2:linger";
    let mut live = Live::start(scratch.bash(&format!("{SRUN} {job}")));
    live.ready();
    eventually("the hang is saved", || {
        let report = merged(&scratch, "out");
        report["ranks"][2]["collectives"] == 4
            && report.to_string().matches("only waited").count() == 3
    });
    let id = scratch.json("out/0/run.json")["variables"]["SLURM_JOB_ID"].clone();
    scratch.sh(&format!("scancel --signal KILL {id}.0")).exits(0);
    live.finish();
    let report = merged(&scratch, "out");
    assert_eq!(report["ranks"][2]["state"], "behind", "{report:#}");
    assert_has(&report["findings"][0]["summary"], "rank 2 never reached the AllReduce");
}
