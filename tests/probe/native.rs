//! Native stacks in optimised and stripped code.

use std::path::Path;

use crate::scene::build;
use crate::support::{Driver, run::Run};

fn run_built_with(flags: &[&str]) -> Run {
    let text = "static inline __attribute__((always_inline)) void inlined(void) {
            DOOMED(NULL); // culprit
        }
        __attribute__((noinline, noclone)) void outer(int size) {
            volatile char sized_at_run_time[size];
            sized_at_run_time[0] = 1;
            inlined(); // inlined here
            sized_at_run_time[0] = 2;
        }
        SCENE {
            outer(getpid() % 7 + 1); // called here
            return finish();
        }";
    let driver = Driver::current();
    driver.run(&[], build(&driver, text, flags), &[])
}

#[test]
fn inlined_functions_keep_their_frames() {
    for flags in [&["-O2"][..], &["-O2", "-no-pie", "-fno-pie"], &["-O2", "-fno-plt", "-gdwarf-4"]]
    {
        let run = run_built_with(flags);
        run.assert_exact();
        run.assert_is("/fault/location/function", "inlined");
        run.assert_on_line("/fault/stack/1", "// inlined here");
        run.assert_on_line("/fault/stack/2", "// called here");
    }
}

/// The stacks have one depth and one kernel, and differ only in a caller far out.
#[test]
fn stacks_that_start_alike_are_told_apart() {
    let callers: String = (0..12).map(|n| format!("CALLER(caller_{n})\n")).collect();
    let list: String = (0..12).map(|n| format!("caller_{n}, ")).collect();
    for doomed in [0, 3, 11] {
        let text = format!(
            "__attribute__((noinline)) void inner(int doomed) {{ LAUNCH(gpu.fault, NULL, &(int){{doomed ? 700 : 0}}); }}
            #define CALLER(name) void name(int doomed) {{ inner(doomed); }}
            {callers}
            SCENE {{
                void (*callers[])(int) = {{{list}}};
                for (int at = 0; at < 48; at++) callers[at % 12](at == 36 + {doomed});
                return finish();
            }}"
        );
        let driver = Driver::current();
        let run = driver.run(&[], build(&driver, &text, &[]), &[]);
        run.assert_is("/fault/stack/1/function", format!("caller_{doomed}"));
    }
}

#[test]
fn a_stripped_program_gives_an_offset_and_advice() {
    let (run, whole) = (run_built_with(&["-O2", "-s"]), run_built_with(&["-O2"]));
    run.assert_is("/fault/certainty", "exact");
    run.assert_is("/fault/location/line", None::<u32>);
    run.assert_says("/fault/location/library", "/scene");
    run.assert_says("/fault/location/offset", "0x");
    run.assert_is("/fault/location/offset", whole.at("/fault/location/offset").clone());
    run.assert_says("/unseen", "-g");
}

#[test]
fn a_program_that_the_loader_is_told_to_start_keeps_its_lines() {
    let driver = Driver::current();
    let program = build(&driver, "DOOMED(NULL); // culprit\nreturn finish();", &[]);
    let (loader, folder) = (Path::new("/lib64/ld-linux-x86-64.so.2"), tempfile::tempdir().unwrap());
    let renamed = folder.path().join("start");
    std::fs::copy(loader, &renamed).unwrap();
    for loader in [loader, &renamed] {
        driver.run(&[], loader, &[program.to_str().unwrap()]).assert_exact();
        let arguments = ["--argv0", "another-name", program.to_str().unwrap()];
        driver.run(&[], loader, &arguments).assert_exact();
    }
}
