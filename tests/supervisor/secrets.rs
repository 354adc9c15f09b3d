//! Planted secrets reach no saved file and no report, and the job still gets them.

use crate::harness::Scratch;

/// Each secret holds `planted`. The job prints them bare, and in an error that the report quotes.
fn assert_hidden(variables: &str, arguments: &str, printed: &str) {
    for redirect in ["| cat > shown", "> shown"] {
        let scratch = Scratch::new();
        let error = "RuntimeError: CUDA error: an illegal memory access was encountered";
        let script = format!("echo {printed}; echo {error} {printed}; ./job fault \"$@\" fail");
        scratch.write("script", script);
        let run = format!("{variables} run --format markdown sh script {arguments} {redirect}");
        let ended = scratch.sh(&run);
        assert!(scratch.text("shown").contains("planted"), "{ended:#?}");
        assert!(!ended.err.contains("planted"), "{}", ended.err);
        assert_eq!(scratch.sh("grep -ro '.\\{0,40\\}planted' out").out, "");
        let markdown = scratch.sh("$G report --format markdown out").exits(1).out;
        assert!(!markdown.contains("planted"), "{markdown}");
    }
}

#[test]
fn in_variables() {
    let variables = "HF_TOKEN=planted-one CUDA_LICENSE_KEY=planted-two COPY=x:planted-one \
        DB=postgres://me:planted3@db/x";
    assert_hidden(variables, "", "$HF_TOKEN $CUDA_LICENSE_KEY $DB planted3");
}

#[test]
fn in_arguments() {
    let arguments = "--password planted-1 --api-key=planted-2 WANDB_API_KEY=planted-3 \
        postgres://me:planted4@db/x 'train --token planted-5 --secret=planted-6 now'";
    assert_hidden(
        "COPY=planted-1",
        arguments,
        "$2 planted-2 planted-3 planted4 planted-5 planted-6",
    );
}

#[test]
fn in_output() {
    let token = format!("hf_planted{}", "a1".repeat(14));
    assert_hidden("", "", &format!("{token} Bearer planted0123456789 MY_SECRET=planted"));
}

#[test]
fn markdown_names_no_user_of_the_machine_that_made_the_run() {
    let scratch = Scratch::new();
    scratch.sh("USER=zanzibar run ./job fail");
    scratch.write("out/output.log", "Traceback (most recent call last):\nOSError: zanzibar\n");
    assert!(scratch.sh("$G report out").out.contains("zanzibar"));
    assert!(!scratch.sh("$G report --format markdown out").out.contains("zanzibar"));
}
