//! Colour, width and closed pipes.

use std::fs::{File, OpenOptions};
use std::io::Read;

use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::*;

const LOG: &str = "tests/gpu/logs/torch1-embedding-as-cublas.log";

/// What a terminal of this width is sent.
fn on_terminal(columns: u16, args: &[&str], variables: &[(&str, &str)]) -> String {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags).unwrap();
    pty::unlockpt(&master).unwrap();
    let size = Winsize { ws_row: 24, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    tcsetwinsize(&master, size).unwrap();
    let name = pty::ptsname(&master, []).unwrap().into_string().unwrap();
    let screen = OpenOptions::new().write(true).open(name).unwrap();
    let mut command = gpudiag(args);
    command.env("TERM", "xterm").envs(variables.iter().copied()).stdout(screen);
    let mut child = command.spawn().unwrap();
    drop(command);
    let mut shown = Vec::new();
    // Reading ends with an error once the other side has closed.
    let _ = File::from(master).read_to_end(&mut shown);
    child.wait().unwrap();
    String::from_utf8(shown).unwrap().replace('\r', "")
}

/// The longest line that wrapping could have shortened. Places, source and long words stay whole.
fn widest(text: &str) -> usize {
    let is_code = |line: &&str| line.contains("-->") || line.contains(" | ");
    let wrapped = text.lines().filter(|line| !is_code(line) && line.split_whitespace().count() > 2);
    wrapped.map(|line| line.chars().count()).max().unwrap()
}

#[test]
fn colour_is_for_terminals_that_want_it() {
    let log = file(LOG);
    for args in [&["explain", &log][..], &["demo", "--recorded"], &["env-report"], &["--help"]] {
        let coloured =
            |variables: &[(&str, &str)]| on_terminal(80, args, variables).contains('\x1b');
        for other in [("CI", "true"), ("CLICOLOR", "0"), ("CLICOLOR_FORCE", "1")] {
            let with = |variable| coloured(&[other, variable]);
            assert!(coloured(&[other]) && with(("NO_COLOR", "")), "{args:?} {other:?}");
            assert!(!with(("NO_COLOR", "1")) && !with(("TERM", "dumb")), "{args:?} {other:?}");
            let piped = finish(gpudiag(args).envs([other]));
            assert!(!piped.out.contains('\x1b'), "{args:?} {other:?}");
        }
    }
    for format in ["json", "markdown", "html"] {
        assert!(!on_terminal(80, &["explain", "--format", format, &log], &[]).contains('\x1b'));
    }
}

#[test]
fn reports_and_help_wrap_to_the_terminal() {
    let log = file(LOG);
    for args in [&["explain", &log][..], &["--help"]] {
        for columns in [48, 72] {
            let text = on_terminal(columns, args, &[("NO_COLOR", "1")]);
            let columns = usize::from(columns);
            assert!((columns - 12..=columns).contains(&widest(&text)), "{columns}:\n{text}");
        }
    }
    for columns in [0, 1] {
        assert_holds(&on_terminal(columns, &["explain", &log], &[]), &["index-out-of-range"]);
    }
}

#[test]
fn in_a_pipe_the_width_is_that_of_columns() {
    let width =
        |columns| widest(&finish(gpudiag(&["explain", &file(LOG)]).env("COLUMNS", columns)).out);
    assert!(width("50") <= 50 && width("wide") > 90 && width("0") > 90);
}

#[test]
fn a_closed_pipe_is_silent_and_keeps_the_status() {
    let (log, demo) = (file(LOG), file("reports/demo"));
    for (args, status) in [
        (&["explain", &log][..], 1),
        (&["report", "--format", "html", &demo], 1),
        (&["demo", "--recorded"], 0),
        (&["completions", "zsh"], 0),
        (&["man"], 0),
        (&["schema"], 0),
        (&["--help"], 0),
    ] {
        let (_, writer) = std::io::pipe().unwrap();
        assert_eq!(finish(gpudiag(args).stdout(writer)).exits(status).err, "", "{args:?}");
    }
    let (_, writer) = std::io::pipe().unwrap();
    finish(gpudiag(&["explain", "/no/such.log"]).stderr(writer)).exits(2);
}

#[test]
fn a_full_disk_is_an_error() {
    for args in [&["demo", "--recorded"][..], &["--help"]] {
        let full = OpenOptions::new().write(true).open("/dev/full").unwrap();
        let ended = finish(gpudiag(args).stdout(full)).exits(2);
        assert_holds(&ended.err, &["could not write to standard output"]);
    }
}
