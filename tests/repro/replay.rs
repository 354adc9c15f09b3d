//! `replay` on folders that are damaged, or that someone else made.

use std::fs;

use serde_json::{Value, json};

use crate::case::Case;
use crate::kernels::CROP;

#[test]
fn a_damaged_folder_is_refused_with_the_cause() {
    let case = Case::of_c(CROP);
    case.reproduced(&[], "cudaErrorIllegalAddress");
    let sound: Value = serde_json::from_str(&case.read("repro/replay.json")).unwrap();
    fs::create_dir(case.path("repro/data")).unwrap();
    fs::write(case.path("repro/data/cut"), [0xff; 20]).unwrap();
    std::os::unix::fs::symlink("../../program.c", case.path("repro/code/link")).unwrap();
    let region = |address, size: u64| json!([{"address": address, "size": size, "kind": "live"}]);
    let changes = [
        ("format", json!(2), "format 2, and this gpudiag reads format 1"),
        ("code", json!(["../run.sh"]), "not a plain file name"),
        ("code", json!(["link"]), "not a plain file"),
        ("contents", json!("cut"), "data/cut is damaged"),
        ("offsets", json!([4_000_000]), "offsets lie outside"),
        ("parameters", json!("zz"), "expected hex digits"),
        ("regions", region("0xffffffffffffff00", 4096), "beyond all addresses"),
        ("regions", region("0x1000", 1 << 50), "cannot get the memory"),
        ("kernel", json!("other"), "cuModuleGetFunction returned"),
    ];
    for (key, value, why) in changes {
        let mut damaged = sound.clone();
        damaged[key] = value;
        fs::write(case.path("repro/replay.json"), damaged.to_string()).unwrap();
        let replay = case.gpudiag(&["replay", "repro"], "repro");
        assert!(replay.code == Some(2) && replay.said.contains(why), "{key}: {replay}");
    }
}

#[test]
fn it_says_what_it_will_run_and_exits_as_the_kernel_did() {
    let case = Case::of_c(CROP);
    case.reproduced(&[], "cudaErrorIllegalAddress");
    let shown = case.gpudiag(&["replay", "--dry-run", "repro"], "repro");
    assert!(
        shown.code == Some(0) && shown.said.contains("will launch crop from code/0"),
        "{shown}"
    );
    assert_eq!(case.gpudiag(&["replay", "repro"], "repro").code, Some(1));

    let mut mended: Value = serde_json::from_str(&case.read("repro/replay.json")).unwrap();
    mended["parameters"] = json!(format!("{:0<32}", &mended["parameters"].as_str().unwrap()[..16]));
    fs::write(case.path("repro/replay.json"), mended.to_string()).unwrap();
    let replay = case.gpudiag(&["replay", "repro"], "repro");
    assert!(replay.code == Some(0) && replay.said.contains("crop ended well"), "{replay}");
}
