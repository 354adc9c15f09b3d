//! The command's descriptors work as they would without gpudiag.

use crate::harness::{Live, Scratch, assert_unseen};

#[test]
fn binary_data_passes_from_standard_input_to_standard_output() {
    let scratch = Scratch::new();
    let data: Vec<u8> = (0..3_000_000u32).map(|at| (at.wrapping_mul(at) >> 5) as u8).collect();
    scratch.write("data", data);
    scratch.sh("set -o pipefail; cat data | run cat | cmp - data").exits(0);
    scratch.sh("run cat < data > copy && cmp copy data").exits(0);
}

#[test]
fn gpudiag_reads_none_of_standard_input() {
    Scratch::new().sh("printf 'a\\nb\\n' | { run sh -c 'read x'; cat; }").prints("b\n");
}

#[test]
fn a_file_stays_seekable_and_only_what_the_command_wrote_is_saved() {
    let scratch = Scratch::new();
    let program = "import os; os.write(1, b'....later'); os.lseek(1, -9, 1); os.write(1, b'head')";
    scratch.sh(&format!("{{ echo earlier; run python3 -c \"{program}\"; }} > file")).exits(0);
    assert_eq!(scratch.text("file"), "earlier\nheadlater");
    assert_eq!(scratch.text("out/output.log"), "headlater\n");
}

#[test]
fn streams_that_lead_to_one_place_keep_their_order() {
    let scratch = Scratch::new();
    let expected: String = (0..2000).map(|at| format!("o{at}\ne{at}\n")).collect();
    let run = "run sh -c 'for i in $(seq 0 1999); do echo o$i; echo e$i >&2; done'";
    assert!(scratch.sh(&format!("{run} 2>&1")).out.starts_with(&expected));
    assert!(scratch.sh(&format!("{run} > log 2>&1; cat log")).out.starts_with(&expected));
}

#[test]
fn separate_streams_stay_apart() {
    let ended = Scratch::new().sh("run sh -c 'printf out; echo err >&2'").exits(0).prints("out");
    assert!(ended.err.starts_with("err\n"));
}

#[test]
fn a_reader_that_leaves_gives_sigpipe() {
    let scratch = Scratch::new();
    scratch.sh("run yes | head -1; echo ${PIPESTATUS[0]}").prints("y\n141\n");
    assert_eq!(scratch.json("out/run.json")["exit"]["signal"], 13);
    scratch.sh("run yes 2>&1 | head -1; echo ${PIPESTATUS[0]}").prints("y\n141\n");
}

#[test]
fn closed_streams_do_no_harm() {
    let scratch = Scratch::new();
    scratch.sh("run ./job work hello <&- >&- 2>&-").exits(0);
    assert_eq!(scratch.report()["launches"], 3);
}

#[test]
fn output_that_cannot_be_written_is_reported() {
    let scratch = Scratch::new();
    scratch.sh("run seq 200000 > /dev/full");
    assert_unseen(&scratch.report(), "could not all be passed on");
}

#[test]
fn the_command_has_the_descriptors_that_it_was_given_and_no_others() {
    let scratch = Scratch::new();
    let list = "ls /proc/self/fd 3</dev/null 7>/dev/null";
    scratch.sh(&format!("run {list}")).prints(&scratch.sh(list).out);
    scratch.sh("run sh -c 'echo seven >&7' 7>&1 >/dev/null").prints("seven\n");
}

#[test]
fn a_descriptor_that_the_command_closes_is_closed() {
    let scratch = Scratch::new();
    for line in [
        "$G run sh -c 'exec 7>&-; read x' 7>&1 >/dev/null | { cat; echo closed; }",
        "$G run sh -c 'exec >&-; read x' | { cat; echo closed; }",
        "exec 8<&0; { yes; echo closed >&2; } | $G run sh -c 'exec <&-; read x <&8'",
    ] {
        let mut live = Live::start(scratch.bash(line));
        live.expect("closed");
        live.press_enter();
        assert!(live.finish().success(), "{line}");
    }
}
