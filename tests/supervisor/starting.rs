//! Finding the command, and what it is started with.

use crate::harness::{Scratch, assert_fault};
use crate::support;

#[test]
fn a_command_that_cannot_start_gets_a_shells_status_and_leaves_no_run() {
    let scratch = Scratch::new();
    scratch.sh("echo true > plain; echo '#!/no/such' > orphan; chmod +x orphan").exits(0);
    for (command, status, phrase) in [
        ("no-such-command", 127, "no such command"),
        ("./missing", 127, "no such command"),
        ("''", 127, "no such command"),
        ("job", 127, "./job"),
        ("'A=1 python'", 127, "sh -c"),
        ("./orphan", 127, "interpreter"),
        ("./plain", 126, "not executable"),
        ("/", 126, "folder"),
    ] {
        scratch.sh(&format!("run -- {command}")).exits(status).says(phrase).prints("");
        assert!(!scratch.path("out").exists(), "{command}");
    }
}

#[test]
fn a_failed_start_keeps_the_users_own_folder() {
    let scratch = Scratch::new();
    scratch.sh("mkdir out; echo '#!/no/such' > orphan; chmod +x orphan; run ./orphan").exits(127);
    assert!(scratch.files("out").is_empty());
}

#[test]
fn a_wrong_command_line_is_125() {
    let scratch = Scratch::new();
    for (arguments, phrase) in [
        ("", "CMD"),
        ("--mode fast true", "--mode"),
        ("--keep-dump true", "--dump"),
        ("--on-hang kill true", "--hang-timeout"),
        ("--hang-timeout 0 true", "above 0"),
    ] {
        scratch.sh(&format!("run {arguments}")).exits(125).says(phrase);
    }
}

#[test]
fn arguments_arrive_unchanged() {
    let line = r"run printf '[%s]' '' 'a b' --out -- $'\xff' | od -An -c | tr -d ' \n'";
    Scratch::new().sh(line).prints("[][ab][--out][--][377]");
}

#[test]
fn a_script_without_a_first_line_runs() {
    Scratch::new().sh("echo 'echo hi' > s; chmod +x s; run ./s").exits(0).prints("hi\n");
}

#[test]
fn an_existing_preload_still_loads() {
    let scratch = Scratch::new();
    let source = "#include <stdlib.h>\n\
        __attribute__((constructor)) static void mark(void) { setenv(\"MARK\", getenv(\"GPUDIAG\") ? \"loaded\" : \"\", 1); }";
    let library = scratch.driver.compile_text("mark", source, &["-shared", "-fPIC"]);
    support::succeed(scratch.command("cp").arg(library).arg("mark.so"));
    scratch.sh(r"cp mark.so $'\xff.so'").exits(0);
    for name in ["mark.so", r"$'\xff.so'"] {
        let line = format!("rm -rf out; LD_PRELOAD=./{name} run sh -c 'echo $MARK; ./job fault'");
        scratch.sh(&line).prints("loaded\n");
        assert_fault(&scratch.report());
    }
}

#[test]
fn every_mode_places_a_fault_and_only_sync_sets_the_frameworks_switches() {
    for (mode, engine) in [("record", "\n"), ("stream-sync", "\n"), ("sync", "NaiveEngine\n")] {
        let scratch = Scratch::new();
        let line = format!("run --mode {mode} sh -c 'echo $MXNET_ENGINE_TYPE; ./job work fault'");
        scratch.sh(&line).prints(engine);
        assert_fault(&scratch.report());
    }
    let line = "MXNET_ENGINE_TYPE=Mine run --mode sync printenv MXNET_ENGINE_TYPE";
    Scratch::new().sh(line).prints("Mine\n");
}

#[test]
fn a_json_report_is_all_that_gpudiag_prints() {
    let scratch = Scratch::new();
    assert_eq!(scratch.sh("run --format json ./job fault 2>&1").json(), scratch.report());
}
