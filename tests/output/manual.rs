//! Help, completions and the man page.

use crate::*;

fn printed(args: &[&str]) -> String {
    finish(&mut gpudiag(args)).exits(0).out
}

/// Each command that the help lists, with the flags that its own help lists.
fn commands() -> Vec<(String, Vec<String>)> {
    let flag = regex::Regex::new(r"(?m)^ {2,6}(?:-\w, )?(--[a-z-]+)").unwrap();
    let command = regex::Regex::new(r"(?m)^  ([a-z][a-z-]+)  ").unwrap();
    let with_flags = |name: &str| {
        let help = printed(&[name, "--help"]);
        (name.to_owned(), flag.captures_iter(&help).map(|it| it[1].to_owned()).collect())
    };
    let help = printed(&["--help"]);
    let names = command.captures_iter(&help).map(|it| it.extract::<1>().1[0]);
    let commands = Vec::from_iter(names.filter(|name| *name != "help").map(with_flags));
    assert!(commands.len() > 10);
    commands
}

#[test]
fn help() {
    insta::assert_snapshot!(printed(&["--help"]));
}

#[test]
fn the_man_page_has_every_command_with_its_flags() {
    let page = printed(&["man"]).replace("\\-", "-");
    assert_holds(&page, &[".TH gpudiag 1", ".SH EXIT STATUS"]);
    for (name, flags) in commands() {
        let part = page.split(".SS ").find(|part| part.starts_with(&format!("{name}\n")));
        assert_holds(part.expect(&name), &Vec::from_iter(flags.iter().map(String::as_str)));
    }
}

#[test]
fn bash_completes_commands_flags_and_values() {
    let script = printed(&["completions", "bash"]);
    let complete = |words: &str| {
        let ask = "COMP_WORDS=(gpudiag $0); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            _gpudiag gpudiag ${COMP_WORDS[-1]} ${COMP_WORDS[-2]}; echo ${COMPREPLY[@]}";
        support::succeed(Command::new("bash").arg("-c").arg(format!("{script}\n{ask}")).arg(words))
    };
    assert_eq!(complete("bu"), "bundle\n");
    assert_eq!(complete("report --format h"), "html\n");
    for (name, mut flags) in commands() {
        let offered = complete(&format!("{name} --"));
        let mut offered = Vec::from_iter(offered.split_whitespace());
        offered.sort();
        flags.sort();
        assert_eq!(offered, flags, "{name}");
    }
}

#[test]
fn other_shells_get_a_script_and_unknown_ones_a_list() {
    for shell in ["zsh", "fish", "powershell", "elvish"] {
        assert_holds(&printed(&["completions", shell]), &["env-report", "hang-timeout"]);
    }
    assert_holds(&finish(&mut gpudiag(&["completions", "csh"])).exits(2).err, &["bash"]);
}
