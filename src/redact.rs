//! The one redactor. Everything that is stored passes `secrets`; everything shared passes `public`.

use std::borrow::Cow;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use regex::{Captures, Regex};

/// What stands in a secret's place.
pub const REDACTED: &str = "<redacted>";
/// A shorter value would match ordinary text. It is still removed where its name is beside it.
const SHORTEST_LEARNT: usize = 6;
const JUDGED_CHARACTERS: usize = 64;

const USER_VARIABLES: &str = "USER LOGNAME USERNAME SUDO_USER SLURM_JOB_USER";
const HOST_VARIABLES: &str = "HOSTNAME HOST COMPUTERNAME MASTER_ADDR SLURMD_NODENAME \
    SLURM_SUBMIT_HOST SLURM_JOB_NODELIST SLURM_NODELIST";
/// Names that identify nobody, and that ordinary text is full of.
const COMMON_NAMES: &str = "root user admin ubuntu debian localhost 127.0.0.1 0.0.0.0 gpu cuda \
    nvidia torch python test app dev main host node local default docker lib run";

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x) (?-u:\b) (?:
            hf_[A-Za-z0-9]{30,} | gh[pousr]_[A-Za-z0-9]{30,} | github_pat_[A-Za-z0-9_]{30,}
          | (?:glpat|nvapi|pypi|xox[abeprs]) - [A-Za-z0-9_-]{20,} | wandb_v1_[A-Za-z0-9_]{30,}
          | sk-(?:ant|proj|svcacct|or)-[A-Za-z0-9_-]{20,} | sk[-_](?:live_|test_)?[A-Za-z0-9]{20,}
          | (?:AKIA|ASIA)[A-Z0-9]{16}(?-u:\b) | AIza[A-Za-z0-9_-]{35} | ya29\.[A-Za-z0-9_-]{20,}
          | eyJ[A-Za-z0-9_-]{8,} \. [A-Za-z0-9_-]{8,} \. [A-Za-z0-9_-]*
        )
        | -----BEGIN[A-Z\ ]*PRIVATE\ KEY----- (?:[A-Za-z0-9+/=\r\n]|\\n)* (?:-----END[A-Z\ ]*-----)?",
    )
});
/// Secrets that are known by what precedes them, which is group 1. Group 2 is the secret.
static INTRODUCED: LazyLock<[Regex; 4]> = LazyLock::new(|| {
    [
        r#"(://[^\s/:@"']*:)([^\s/"']+)(@)"#,
        r"(://)([A-Za-z0-9_-]{20,})(@)",
        r"((?-u:\b)(?:Bearer|(?i-u:authorization: *(?:basic|token|bearer))) +)([A-Za-z0-9._~+/=-]{12,})()",
        r#"([?&](?i-u:sig|signature|x-amz-signature|x-goog-signature|key)=)([^\s&"']{8,})()"#,
    ]
    .map(pattern)
});
/// `NAME=value`, `"name": "value"` and `--name value`, for names that may be a secret's.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?x) ( [A-Za-z0-9_.-]* (?i-u:token|secret|pass|pwd|key|credential|auth|cookie) [A-Za-z0-9_-]* )
        ( ["']?\ ?=\ ?["'] | ["']?:\ ?["'] | = | :\ | \ ["']? )"#,
    )
});
static IDENTIFYING: LazyLock<[(Regex, &str); 5]> = LazyLock::new(|| {
    [
        (r"(?-u:\b)(GPU|MIG)-[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4,12})*", "$1-<uuid>"),
        (r#"((?i-u:serial(?:[ _]number)?)["']? *[:=]? *["']?)[0-9]{10,}"#, "$1<serial>"),
        (r#"((?:^|[^A-Za-z0-9_.~-])/(?:home|Users)/)[^/\s:;,"'<>()]+"#, "$1<user>"),
        (r#"(:\\+Users\\+)[^\\\s"'<>]+"#, "$1<user>"),
        (r"[A-Za-z0-9._+-]+@[A-Za-z0-9.-]+\.(?:com|org|net|edu|gov|io|ai)(?-u:\b)", "<email>"),
    ]
    .map(|(text, replacement)| (pattern(text), replacement))
});

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the redactor's patterns are valid")
}

fn listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|item| item.eq_ignore_ascii_case(word))
}

/// Whether a variable holds a secret, by its name or by the look of its value.
pub fn is_secret_variable(name: &str, value: &str) -> bool {
    named_secret(name, value) || by_shape(value) != value
}

fn named_secret(name: &str, value: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let words: Vec<&str> = name.split(['_', '-', '.']).filter(|word| !word.is_empty()).collect();
    let Some(&last) = words.last() else { return false };
    let has = |list| words.iter().any(|word| listed(list, word));
    let ends = |list: &str| words.iter().any(|word| list.split(' ').any(|end| word.ends_with(end)));
    let switch = listed("0 1 true false yes no on off none null", value);
    let about_one = listed("file path dir sock url name type stdin length size limit", last);
    if value.is_empty() || value == REDACTED || switch || about_one {
        return false;
    }
    if ends("password passwd passphrase secret apikey") {
        return true;
    }
    // Language models have tokens too, and tables have keys.
    let small_number = value.len() < 8 && value.parse::<f64>().is_ok();
    let of_a_model = has("bos eos pad unk sep cls mask start end stop special image next per");
    let of_a_table = has("sort cache primary public text label input output json metric");
    let file = value.starts_with(['/', '~', '.']) && value.contains('.');
    let qualified = words.len() > 1;
    !small_number
        && !file
        && (ends("token") && !of_a_model && last != "id" && last != "ids"
            || qualified && has("key") && !of_a_table && (last == "key" || has("api access"))
            || qualified && listed("pass pwd pat auth dsn", last) && !has("forward backward")
            || has("credential credentials cookie jwt webhook secrets"))
}

/// Removes what looks like a secret whatever its value.
fn by_shape(text: &str) -> String {
    let mut text = TOKEN.replace_all(text, REDACTED).into_owned();
    for introduced in &*INTRODUCED {
        let hide = |found: &Captures| format!("{}{REDACTED}{}", &found[1], &found[3]);
        if let Cow::Owned(changed) = introduced.replace_all(&text, hide) {
            text = changed;
        }
    }
    let (mut kept, mut done) = (String::with_capacity(text.len()), 0);
    for found in ASSIGNMENT.captures_iter(&text) {
        let (name, joint, start) = (&found[1], &found[2], found.get_match().end());
        if start > done
            && let Some(length) = assigned_secret(name, joint, &text[start..])
        {
            kept.extend([&text[done..start], REDACTED]);
            done = start + length;
        }
    }
    kept + &text[done..]
}

/// The length of the secret that `rest` starts with, if `name` and `joint` introduce one.
fn assigned_secret(name: &str, joint: &str, rest: &str) -> Option<usize> {
    let flag = name.starts_with("--");
    if !flag && joint.starts_with(' ') && !joint.contains('=') {
        return None;
    }
    let quote = joint.chars().last().filter(|c| matches!(c, '"' | '\''));
    let ends = |c: char| match quote {
        Some(quote) => c == quote || c == '\n',
        None => c.is_whitespace() || matches!(c, '"' | '\'' | '&' | ',' | ';' | ')'),
    };
    // Its start is enough to judge by, and keeps a long line of such names from taking squared time.
    let mut start = rest.char_indices().enumerate();
    let end = start.find(|&(count, (_, c))| count == JUDGED_CHARACTERS || ends(c));
    let value = &rest[..end.map_or(rest.len(), |(_, (at, _))| at)];
    // Prose ("unexpected token: foo") and code (`token=token`) have this form too.
    let certain = match joint {
        ": " => false,
        _ => flag || quote.is_some() || !name.contains(|c: char| c.is_ascii_lowercase()),
    };
    let random = value.len() >= 8
        && value.contains(|c: char| c.is_ascii_digit())
        && !value.contains(['(', '[']);
    let password = joint == "=" && name.ends_with("password") && !value.contains("password");
    let next_flag = joint == " " && value.starts_with('-');
    ((certain || random || password) && !next_flag && named_secret(name, value))
        .then(|| rest.find(ends).unwrap_or(rest.len()))
}

/// Removes secrets, and on request whatever identifies a person or a machine.
pub struct Redactor {
    secrets: Literals,
    identity: Literals,
}

impl Redactor {
    /// Learns the secret values, the user, the home folder and the hosts from these variables.
    pub fn new(variables: impl IntoIterator<Item = (String, String)>) -> Self {
        let (mut secrets, mut identity) = (Vec::new(), Vec::new());
        for (name, value) in variables {
            if named_secret(&name, &value) {
                secrets.push(value.trim().to_owned());
            }
            let inner = INTRODUCED.iter().flat_map(|pattern| pattern.captures_iter(&value));
            secrets.extend(inner.map(|found| found[2].to_owned()));
            if listed("HOME USERPROFILE", &name) {
                identity.push((value.trim_end_matches(['/', '\\']).to_owned(), "~"));
            } else if listed(USER_VARIABLES, &name) {
                identity.push((value, "<user>"));
            } else if listed(HOST_VARIABLES, &name) {
                let short = value.split('.').next().filter(|short| short.parse::<u8>().is_err());
                identity.extend(short.map(|short| (short.to_owned(), "<host>")));
                identity.push((value, "<host>"));
            }
        }
        secrets.retain(|secret| secret.len() >= SHORTEST_LEARNT);
        identity.retain(|(name, _)| name.len() > 1 && !listed(COMMON_NAMES, name));
        let secrets = secrets.into_iter().map(|secret| (secret, REDACTED)).collect();
        Self { secrets: Literals::new(secrets), identity: Literals::new(identity) }
    }

    /// Learns from this process's variables, and from the system's own user and host names.
    pub fn for_this_process() -> Self {
        Self::for_this_process_and([])
    }

    /// Learns from these variables too.
    pub fn for_this_process_and(others: impl IntoIterator<Item = (String, String)>) -> Self {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        let variables = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
        Self::new(variables.chain(system_identity()).chain(others))
    }

    /// Removes known secret values, and text that has the shape of a secret.
    pub fn secrets(&self, text: &str) -> String {
        // A long value is no coincidence, wherever it stands.
        let applies = |before: &str, found: &str, after: &str| {
            found.len() >= 12 || stands_alone(before, after)
        };
        by_shape(&self.secrets.replace(text, applies))
    }

    /// `secrets` for a command line, where a flag's value may be the next argument.
    pub fn arguments(&self, arguments: &[String]) -> Vec<String> {
        let is_name = |text: &str| text.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
        let hide = |(index, argument): (usize, &String)| {
            let flag = arguments[..index].last().filter(|f| f.starts_with('-') && is_name(f));
            if flag.is_some_and(|f| !argument.starts_with("--") && named_secret(f, argument)) {
                return REDACTED.to_owned();
            }
            match argument.split_once('=') {
                Some((name, value)) if is_name(name) && named_secret(name, value) => {
                    format!("{name}={REDACTED}")
                }
                _ => self.secrets(argument),
            }
        };
        arguments.iter().enumerate().map(hide).collect()
    }

    /// Also removes user and host names, home folders, GPU UUIDs and serial numbers.
    pub fn public(&self, text: &str) -> String {
        let mut text = self.secrets(text);
        text = self.identity.replace(&text, |before, found, after| {
            let longer_folder = found.starts_with('/') && after.starts_with(['-', '_']);
            stands_alone(before, after) && !longer_folder
        });
        for (pattern, replacement) in &*IDENTIFYING {
            if let Cow::Owned(changed) = pattern.replace_all(&text, *replacement) {
                text = changed;
            }
        }
        text
    }
}

fn stands_alone(before: &str, after: &str) -> bool {
    !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric)
}

/// This machine's name.
pub fn this_host() -> Option<String> {
    #[cfg(unix)]
    return Some(rustix::system::uname().nodename().to_string_lossy().into_owned());
    #[cfg(not(unix))]
    std::env::var("COMPUTERNAME").ok()
}

#[cfg(unix)]
fn system_identity() -> Vec<(String, String)> {
    let mut identity = Vec::from_iter(this_host().map(|host| ("HOSTNAME".to_owned(), host)));
    let id = rustix::process::getuid().as_raw().to_string();
    for line in std::fs::read_to_string("/etc/passwd").unwrap_or_default().lines() {
        if let [name, _, user, _, _, home, ..] = line.split(':').collect::<Vec<_>>()[..]
            && user == id
        {
            identity.extend([("USER".into(), name.into()), ("HOME".into(), home.into())]);
        }
    }
    identity
}

#[cfg(not(unix))]
fn system_identity() -> Vec<(String, String)> {
    Vec::new()
}

/// Exact texts, each with its replacement.
struct Literals {
    finder: AhoCorasick,
    replacements: Vec<&'static str>,
}

impl Literals {
    fn new(pairs: Vec<(String, &'static str)>) -> Self {
        let (texts, replacements): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(texts);
        Self { finder: finder.expect("an environment is far below the size limit"), replacements }
    }

    fn replace(&self, text: &str, applies: impl Fn(&str, &str, &str) -> bool) -> String {
        let mut kept = String::with_capacity(text.len());
        self.finder.replace_all_with(text, &mut kept, |at, found, kept| {
            let applies = applies(&text[..at.start()], found, &text[at.end()..]);
            kept.push_str(if applies { self.replacements[at.pattern()] } else { found });
            true
        });
        kept
    }
}

#[cfg(test)]
mod tests;
