//! `gpudiag bundle`

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::os::unix::fs::symlink;

use serde_json::Value;

use crate::*;

pub struct Bundle {
    printed: String,
    /// Each file's mode and contents.
    files: BTreeMap<String, (u32, Vec<u8>)>,
}

impl Bundle {
    pub fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(&self.files[name].1).into_owned()
    }

    fn names(&self) -> String {
        Vec::from_iter(self.files.keys().cloned()).join(" ")
    }
}

fn bundle(run: &Run, flags: &[&str]) -> Ended {
    finish(gpudiag(&["bundle", text(&run.folder)]).args(flags).env("LATER_TOKEN", "planted-later"))
}

pub fn unpacked(run: &Run, flags: &[&str]) -> Bundle {
    let printed = bundle(run, flags).exits(0).out;
    let file = fs::File::open(run.folder.join("gpudiag-bundle.tar.gz")).unwrap();
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(file));
    let mut files = BTreeMap::new();
    for mut entry in archive.entries().unwrap().map(Result::unwrap) {
        let name = text(entry.path().unwrap().strip_prefix("gpudiag-bundle").unwrap()).to_owned();
        assert_eq!(entry.header().username().unwrap(), Some(""));
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes).unwrap();
        files.insert(name, (entry.header().mode().unwrap(), bytes));
    }
    Bundle { printed, files }
}

fn write(folder: &Path, files: &[(&str, &str)]) {
    for (name, text) in files {
        fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        fs::write(folder.join(name), text).unwrap();
    }
}

#[test]
fn it_holds_the_report_and_the_environment_and_lists_the_source_in_them() {
    let run = job(&["one"], &[]);
    let bundle = unpacked(&run, &[]);
    assert_eq!(
        bundle.names(),
        "CONTENTS.txt environment.json environment.md report.html report.json report.txt"
    );
    let report: Value = serde_json::from_str(&bundle.text("report.json")).unwrap();
    assert_eq!(&report["fault"]["launch"], run.at("/fault/launch"));
    assert_holds(&bundle.text("environment.md"), &["libcuda"]);
    assert!(bundle.printed.ends_with(&bundle.text("CONTENTS.txt")));

    let job = fs::read_to_string(file("tests/output/job.c")).unwrap();
    let page = bundle.text("report.html");
    let quoted = (1..).zip(job.lines()).filter(|(_, line)| {
        line.trim().len() > 12 && page.contains(&minijinja::HtmlEscape(line.trim()).to_string())
    });
    let numbers = Vec::from_iter(quoted.map(|(number, _)| format!("{number}"))).join(", ");
    let listed = format!("job.c: lines {numbers}\n");
    let rest = [
        "only the error messages",
        "no files of tensor or memory contents",
        "there is no reproducer",
    ];
    assert_holds(&bundle.printed, &[&[listed.as_str()][..], &rest].concat());
}

#[test]
fn planted_secrets_and_names_reach_no_file() {
    let token = format!("hf_planted{}", "a1".repeat(14));
    let arguments = [
        "one",
        "--password",
        "planted-1",
        "--api-key=planted-2",
        "postgres://me:planted3@db/x",
        &token,
        "by",
        "zanzibar",
        "/home/someone/data",
    ];
    let run = job(
        &arguments,
        &[("WANDB_API_KEY", "planted-4"), ("CUDA_LICENSE_KEY", "planted-5"), ("USER", "zanzibar")],
    );
    assert_eq!(run.stdout.matches("planted").count(), 6, "{run}");
    // Secrets that the run could not know of, or that were added since.
    let late = "Bearer planted0123456789 MY_SECRET=planted planted-later zanzibar";
    let saved = fs::read_to_string(run.folder.join("output.log")).unwrap();
    let json = serde_json::json!({"notes": [late, "password=\"planted-6\""]}).to_string();
    write(
        &run.folder,
        &[
            (
                "output.log",
                &format!("{saved}RuntimeError: CUDA error: misaligned address {late}\n"),
            ),
            ("repro/run.sh", "python3 repro.py\n"),
            ("repro/repro.py", "login(token=\"planted-7\")\n"),
            ("repro/ISSUE.md", late),
            ("repro/report.json", &json),
        ],
    );
    let bundle = unpacked(&run, &["--with-output"]);
    for name in bundle.files.keys() {
        let text = bundle.text(name);
        for private in ["planted", "zanzibar", "someone"] {
            assert!(!text.contains(private), "{private} in {name}:\n{text}");
        }
    }
    assert_holds(&bundle.text("output.log"), &["--api-key=<redacted>", "misaligned address"]);
    assert_holds(&bundle.text("report.html"), &["--password &#x27;&lt;redacted&gt;"]);
    assert_holds(&bundle.printed, &["output.log: 12 lines", "redaction changed repro/repro.py"]);
    assert!(!bundle.printed.contains("redaction changed repro/run.sh"));
    serde_json::from_str::<Value>(&bundle.text("repro/report.json")).unwrap();
}

#[test]
fn a_reproducer_is_packed_whole_and_its_data_is_declared() {
    let run = job(&["one"], &[]);
    let elsewhere = tempfile::tempdir().unwrap();
    let folder = elsewhere.path();
    write(
        folder,
        &[
            ("run.sh", "#!/bin/sh\n"),
            ("replay.json", "{\"grid\":[1,2,3]}"),
            ("code/module.cubin", "\x7fELF\0"),
            ("data/0.bin", "password=\0\x01"),
            ("data/more/1.bin", "12"),
            (".env", "private"),
            ("trial-1/run.json", "private"),
        ],
    );
    symlink(folder.join(".env"), folder.join("data/link")).unwrap();
    symlink(folder.join(".env"), folder.join("ISSUE.md")).unwrap();
    let bundle = unpacked(&run, &["--repro", text(folder)]);
    let packed = Vec::from_iter(bundle.files.keys().filter_map(|name| name.strip_prefix("repro/")));
    assert_eq!(
        packed,
        ["code/module.cubin", "data/0.bin", "data/more/1.bin", "replay.json", "run.sh"]
    );
    for name in packed {
        let (mode, bytes) = &bundle.files[&format!("repro/{name}")];
        assert_eq!(bytes, &fs::read(folder.join(name)).unwrap());
        assert_eq!(mode & 0o100 != 0, name == "run.sh");
    }
    assert_holds(
        &bundle.printed,
        &[
            "repro/data: contents of tensors or memory (2 files, 13 bytes), NOT redacted",
            "repro/code: GPU code (1 file, 5 bytes)",
            "  repro/.env\n  repro/ISSUE.md\n  repro/trial-1\n  repro/data/link\n",
        ],
    );

    write(&run.folder, &[("repro/run.sh", "")]);
    assert!(unpacked(&run, &[]).names().contains("repro/"));
    assert!(!unpacked(&run, &["--no-repro"]).names().contains("repro/"));
}

#[test]
fn a_damaged_bisection_and_another_host_are_noted() {
    let run = job(&["one"], &[]);
    let mut manifest: Value =
        serde_json::from_slice(&fs::read(run.folder.join("run.json")).unwrap()).unwrap();
    manifest["host"] = "faraway7".into();
    write(&run.folder, &[("bisect/report.json", "{"), ("run.json", &manifest.to_string())]);
    let bundle = unpacked(&run, &[]);
    assert_holds(&bundle.printed, &["the bisection's report is damaged", "made on another host"]);
    assert!(!bundle.text("report.html").contains("faraway7"));
}

#[test]
fn bad_places_are_refused_and_nothing_is_lost() {
    let run = job(&["one"], &[]);
    let (here, log) = (text(&run.folder), run.folder.join("output.log"));
    let before = fs::read(&log).unwrap();
    for (flags, status, message) in [
        (["--out", text(&log)], 2, "is not an earlier bundle"),
        (["--out", here], 2, "is not an earlier bundle"),
        (["--out", &format!("{here}/no/such.tgz")], 1, "could not be written"),
        (["--repro", here], 2, "it has no run.sh"),
        (["--bisect", &format!("{here}/none")], 2, "is not a report of `gpudiag bisect`"),
    ] {
        assert_holds(&bundle(&run, &flags).exits(status).err, &[message]);
    }
    assert_eq!(fs::read(&log).unwrap(), before);
    assert!(!run.folder.join("gpudiag-bundle.tar.gz").exists());
    assert_holds(
        &finish(gpudiag(&["bundle"]).current_dir(here)).exits(2).err,
        &["there is no run"],
    );
}
