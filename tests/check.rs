//! `gpudiag check` against a fake driver, cuBLAS, cuDNN and NVML.
#![cfg(all(feature = "cli", target_os = "linux"))]

#[path = "fake/check/mod.rs"]
mod fake;

use std::os::unix::fs::PermissionsExt;

use fake::Machine;
use serde_json::Value;

/// One letter for each test of a GPU: passed, failed or not tested.
fn marks(report: &Value, gpu: usize) -> String {
    let checks = report["gpus"][gpu]["checks"].as_array().unwrap();
    checks.iter().map(|check| &check["result"].as_str().unwrap()[..1]).collect()
}

fn verdict(report: &Value) -> String {
    let finding = &report["findings"][0];
    format!("{} {}", finding["grade"].as_str().unwrap(), finding["cause"].as_str().unwrap())
}

#[track_caller]
fn assert_says(value: &Value, words: &str) {
    assert!(value.to_string().contains(words), "no {words:?} in {value:#}");
}

fn without_times(text: &str) -> String {
    regex::Regex::new(r"\d+\.\d\d s +").unwrap().replace_all(text, "0.00 s  ").into_owned()
}

#[test]
fn a_healthy_machine_passes_in_every_format() {
    let machine = Machine::new();
    let (status, text) = machine.text("");
    assert_eq!(status, 0);
    insta::assert_snapshot!(without_times(&text), @"
    clean: 1 GPU passed
    note: a pass does not rule out an intermittent fault; to test longer: gpudiag check --duration 10m

    GPU 0 (Fake GPU) at 0000:3B:00.0, driver 580.178.04
      context            passed  0.00 s  capability 9.0, driver for CUDA 13.0
      allocation         passed  0.00 s  8 MiB free of 8 MiB
      copy               passed  0.00 s  8 MiB to, within and from the GPU
      PTX compilation    passed  0.00 s  2 kernels compiled and run
      memory pattern     passed  0.00 s  7.2 MiB written and read twice
      cuBLAS product     passed  0.00 s  cuBLAS 13.1 from the library path
      cuDNN convolution  passed  0.00 s  cuDNN 9.14 from the library path
    ");
    let (_, markdown) = machine.text("--format markdown");
    let expected = format!("### gpudiag check: clean\n\n```text\n{}```\n", without_times(&text));
    assert_eq!(without_times(&markdown), expected);
    let (_, report) = machine.json("");
    assert_eq!((&report["schema_version"], &report["outcome"]), (&1.into(), &"clean".into()));
    assert_eq!(
        (marks(&report, 0).as_str(), report["findings"].to_string().as_str()),
        ("ppppppp", "[]")
    );
}

#[test]
fn a_stuck_bit_fails_its_own_gpu_alone() {
    let machine = Machine::new().with_nvml(&["GPUS=2"]);
    let (status, text) = machine.text("GPUS=2 CORRUPT=fill ONLY_GPU=1");
    assert_eq!(status, 1);
    insta::assert_snapshot!(without_times(&text), @"
    error[hardware]: GPU 1 (Fake GPU) failed the memory pattern test
       = inferred: 1 word in 7.2 MiB read back wrong, in the bits 0x0000000000000080
       = at fault: the hardware
    next: run gpudiag check again, after undoing any overclocking; if it fails again, take this GPU out of service
          and send its vendor this report

    GPU 0 (Fake GPU) at 0000:3B:00.0, driver 580.178.04
      context            passed  0.00 s  capability 9.0, driver for CUDA 13.0
      allocation         passed  0.00 s  8 MiB free of 8 MiB
      copy               passed  0.00 s  8 MiB to, within and from the GPU
      PTX compilation    passed  0.00 s  2 kernels compiled and run
      memory pattern     passed  0.00 s  7.2 MiB written and read twice
      cuBLAS product     passed  0.00 s  cuBLAS 13.1 from the library path
      cuDNN convolution  passed  0.00 s  cuDNN 9.14 from the library path

    GPU 1 (Fake GPU) at 0000:3C:00.0, driver 580.178.04
      context            passed      0.00 s  capability 9.0, driver for CUDA 13.0
      allocation         passed      0.00 s  8 MiB free of 8 MiB
      copy               passed      0.00 s  8 MiB to, within and from the GPU
      PTX compilation    passed      0.00 s  2 kernels compiled and run
      memory pattern     FAILED      0.00 s  1 word in 7.2 MiB read back wrong, in the bits 0x0000000000000080
      cuBLAS product     not tested          an earlier test failed
      cuDNN convolution  not tested          an earlier test failed
    ");
}

#[test]
fn every_result_is_compared_with_the_cpus() {
    let machine = Machine::new();
    for (fault, expected_marks, expected) in [
        ("CORRUPT=cuMemcpyHtoD_v2", "ppfnnnn", "inferred hardware"),
        ("CORRUPT=cuMemcpyDtoD_v2", "ppfnnnn", "inferred hardware"),
        ("CORRUPT=verify", "pppfnnn", "suspected hardware"),
        ("CORRUPT=cublasSgemm_v2", "pppppfn", "suspected hardware"),
        ("CORRUPT=cublasSgemm_v2 AFTER=1", "pppppfn", "suspected hardware"),
        ("CORRUPT=cudnnConvolutionForward", "ppppppf", "suspected hardware"),
    ] {
        let (status, report) = machine.json(fault);
        assert_eq!(
            (status, &*marks(&report, 0), &*verdict(&report)),
            (1, expected_marks, expected)
        );
    }
}

#[test]
fn a_failed_call_is_named_even_with_a_status_from_the_future() {
    let machine = Machine::new();
    for (fault, at, error, expected) in [
        ("cuDevicePrimaryCtxRetain:214", 0, "cudaErrorECCUncorrectable", "observed hardware"),
        ("cuModuleLoadData:221", 3, "cudaErrorJitCompilerNotFound", "observed driver-mismatch"),
        ("cuCtxSynchronize:31337", 3, "CUDA error 31337", "suspected hardware"),
        ("cublasCreate_v2:1", 5, "CUBLAS_STATUS_NOT_INITIALIZED", "suspected library-mismatch"),
    ] {
        let (_, report) = machine.json(&format!("FAIL={fault}"));
        assert_eq!(report["gpus"][0]["checks"][at]["error"], error);
        assert_eq!(verdict(&report), expected);
    }
}

#[test]
fn a_hang_is_a_finding_that_names_the_test() {
    let machine = Machine::new();
    let (status, report) = machine.json("HANG=cuMemAlloc_v2 --timeout 3s");
    assert_eq!((status, &*marks(&report, 0), &*verdict(&report)), (1, "pfnnnnn", "suspected hang"));
    assert_says(&machine.json("HANG=cuInit --timeout 1s").1["summary"], "does not answer CUDA");
}

#[test]
fn a_crash_is_a_finding_whose_last_words_stay_text() {
    let (status, text) = Machine::new().text("CRASH=cudnnCreate");
    assert_eq!(status, 1);
    assert!(text.contains("suspected[library-mismatch]") && text.contains("SIGABRT"), "{text}");
    assert!(text.contains("cudnnCreate\\u{1b}[2J") && !text.contains('\x1b'), "{text}");
}

#[test]
fn cuda_that_cannot_start_says_why() {
    let machine = Machine::new();
    assert_eq!(verdict(&machine.json("FAIL=cuInit:803").1), "observed driver-mismatch");
    assert_eq!(verdict(&machine.json("FAIL=cuInit:999").1), "suspected no-device");
    let (_, hidden) = machine.json("GPUS=0 CUDA_VISIBLE_DEVICES=");
    assert_says(&hidden["findings"][0]["next"], "CUDA_VISIBLE_DEVICES");
    let (status, report) = machine.spoil("lib").json("");
    assert_eq!((status, &*verdict(&report)), (1, "observed no-device"));
}

#[test]
fn a_stub_under_the_unversioned_name_is_not_used() {
    let machine = Machine::new();
    std::fs::copy(machine.path("libnvidia-ml.so.1"), machine.path("libcuda.so")).unwrap();
    assert_eq!(machine.json("").0, 0);
}

#[test]
fn a_busy_gpu_is_skipped_unless_asked_for() {
    let machine = Machine::new().with_nvml(&["GPUS=2", "PROCESSES_0=41:512"]);
    let (status, report) = machine.json("GPUS=2 ONLY_GPU=0 CRASH=cuDevicePrimaryCtxRetain");
    assert_eq!((status, &report["summary"]), (0, &"1 GPU passed, 1 skipped".into()));
    assert_eq!(report["gpus"][0]["skipped"], "it is busy with 1 process");
    let (status, report) = machine.json("");
    assert_eq!((status, &report["outcome"]), (2, &"unknown".into()));
    let (_, report) = machine.json("--include-busy");
    assert_eq!(report["gpus"][0]["checks"][4]["detail"], "2 MiB written and read twice");
}

#[test]
fn without_nvml_the_gpu_is_still_tested_and_a_busy_one_skipped() {
    let machine = Machine::new().spoil("libnvidia-ml");
    let (status, report) = machine.json("USED_MIB=600");
    assert_eq!((status, &*marks(&report, 0)), (0, "ppppppp"));
    assert_says(&report["unseen"], "libnvidia-ml.so.1");
    assert_says(&machine.json("USED_MIB=9000").1["gpus"][0]["skipped"], "8.8 GiB");
}

#[test]
fn nvml_problems_count_only_on_gpus_that_cuda_offers() {
    let machine = Machine::new().with_nvml(&["GPUS=2", "UNCORRECTED_1=2"]);
    assert_eq!(machine.json("GPUS=1").0, 0);
    assert_says(&machine.json("GPUS=2").1["summary"], "uncorrectable memory errors");
    let machine = machine.with_nvml(&["LOST_1=1"]);
    assert_says(&machine.json("GPUS=1").1["summary"], "GPU 1 has fallen off the bus");
}

#[test]
fn a_library_that_does_not_load_or_suit_is_not_tested() {
    let machine = Machine::new();
    for (setting, why) in [
        ("CUDA=12040 CUDNN_CUDA=13000", "needs CUDA 13, and the driver has 12"),
        ("CAPABILITY=61", "does not support GPUs this old"),
    ] {
        let (status, report) = machine.json(setting);
        assert_eq!((status, &*marks(&report, 0)), (0, "ppppppn"));
        assert_says(&report["gpus"][0]["checks"][6], why);
    }
    assert_eq!(marks(&machine.json("FAIL=cuModuleLoadData:223").1, 0), "pppnnpp");
    let (status, report) = machine.spoil("libcublas").json("");
    assert_eq!(
        (status, &report["summary"]),
        (0, &"1 GPU passed; not tested: cuBLAS product".into())
    );
    assert_says(&report["gpus"][0]["checks"][5], "file too short");
}

#[test]
fn a_library_that_lacks_a_function_is_not_tested() {
    let machine = Machine::new().spoil("libcudnn");
    std::fs::copy(machine.path("libnvidia-ml.so.1"), machine.path("libcudnn.so.9")).unwrap();
    let (status, report) = machine.json("");
    assert_eq!((status, &*marks(&report, 0)), (0, "ppppppn"));
    assert_says(&report["gpus"][0]["checks"][6], "cudnnGetVersion");
}

#[test]
fn cuda_12_and_cudnn_8_pass_with_whichever_algorithm_is_supported() {
    let machine = Machine::new().spoil("libcudnn.so.9").spoil("libcublas.so.13");
    let (_, report) = machine.json("CUDA=12000 CUDNN=8907 ALGORITHM=2 CAPABILITY=70");
    assert_eq!(marks(&report, 0), "ppppppp");
    assert_says(&report["gpus"][0]["checks"][6], "cuDNN 8.9 ");
    assert_eq!(marks(&machine.json("ALGORITHM=0").1, 0), "ppppppp");
}

#[test]
fn wheels_stand_in_for_system_libraries_and_the_home_folder_is_not_named() {
    let machine = Machine::new().spoil("libcublas").spoil("libcudnn");
    let site = machine.path("home/someone/site-packages");
    machine.install(&site.join("nvidia/cu13/lib/libcublas.so.13"));
    machine.install(&site.join("nvidia/cudnn/lib/libcudnn.so.9"));
    let python = machine.path("python3");
    std::fs::write(&python, format!("#!/bin/sh\necho; echo '{}'\n", site.display())).unwrap();
    std::fs::set_permissions(&python, PermissionsExt::from_mode(0o755)).unwrap();
    let (_, report) = machine.json("");
    assert_eq!(marks(&report, 0), "ppppppp");
    assert_says(&report["gpus"][0]["checks"][6], "site-packages/nvidia/cudnn/lib");
    assert!(!report.to_string().contains("someone"), "{report:#}");
}

#[test]
fn a_duration_catches_a_fault_that_one_round_misses_and_stops_there() {
    let machine = Machine::new();
    let fault = "CORRUPT=cudnnConvolutionForward AFTER=2";
    assert_eq!(machine.json(fault).0, 0);
    let (status, report) = machine.json(&format!("{fault} --duration 1h"));
    assert_eq!((status, &report["gpus"][0]["checks"][6]["rounds"]), (1, &3.into()));
    assert_eq!(machine.json("--duration 1s").0, 0);
}
