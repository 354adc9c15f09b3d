//! `gpudiag notebook`

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::output;
use crate::evidence::run::manifest::Mode;
use crate::render::{self, printable};
use crate::report::name_of;

const LAUNCHER: (&str, &str) =
    ("gpudiag_ipykernel.py", include_str!("../../probes/notebook/gpudiag_ipykernel.py"));
const SPEC: &str = "kernel.json";

#[derive(clap::Args)]
pub struct Args {
    /// The Python that runs the cells. It must have ipykernel
    #[arg(long, value_name = "PATH", default_value = "python3")]
    python: PathBuf,
    /// The kernel's name, to keep several side by side
    #[arg(long, default_value = "gpudiag", value_parser = kernel_name)]
    name: String,
    /// Install under DIR/share/jupyter, such as a virtual environment's [default: for this user]
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
    /// How closely to watch
    #[arg(long, value_enum, default_value_t)]
    mode: Mode,
    /// Count an installed package as your own code
    #[arg(long, value_name = "PACKAGE")]
    own: Vec<String>,
    /// Remove the kernel again
    #[arg(long, conflicts_with_all = ["python", "mode", "own"])]
    remove: bool,
}

pub fn main(args: Args) -> Result<ExitCode> {
    let folder =
        std::path::absolute(data_folder(args.prefix.as_deref())?.join("kernels").join(&args.name))?;
    let (place, is_ours) = (folder.display(), folder.join(LAUNCHER.0).exists());
    ensure!(
        is_ours || !folder.join(SPEC).exists(),
        "{place} holds a kernel that gpudiag did not install. Choose another --name"
    );
    let news = if args.remove {
        ensure!(
            is_ours,
            "there is no kernel in {place}. Give the --name and --prefix that it was installed with"
        );
        for name in [SPEC, LAUNCHER.0] {
            fs::remove_file(folder.join(name))
                .with_context(|| format!("cannot remove {name} from {place}"))?;
        }
        let _ = fs::remove_dir(&folder);
        format!("removed the kernel from {place}")
    } else {
        let title = format!("Python ({})", args.name);
        let spec = json!({
            "argv": command(&args, &folder)?,
            "display_name": title,
            "language": "python",
            "metadata": {"debugger": true},
        });
        fs::create_dir_all(&folder)
            .and_then(|()| fs::write(folder.join(LAUNCHER.0), LAUNCHER.1))
            .and_then(|()| fs::write(folder.join(SPEC), render::json(&spec)))
            .with_context(|| {
                format!("cannot write to {place}. Choose another place with --prefix")
            })?;
        format!("installed in {place}. Choose the kernel \"{title}\" in Jupyter")
    };
    output::print(&(printable(&news) + "\n"))?;
    Ok(ExitCode::SUCCESS)
}

fn command(args: &Args, folder: &Path) -> Result<Vec<String>> {
    let text = |path: &Path| {
        path.to_str()
            .map(String::from)
            .with_context(|| format!("Jupyter cannot name {}, which is not UTF-8", path.display()))
    };
    let own = std::env::current_exe().context("cannot find gpudiag's own file")?;
    let mut words = vec![
        text(&own)?,
        "run".into(),
        "--notebook".into(),
        format!("--mode={}", name_of(args.mode)),
    ];
    words.extend(args.own.iter().map(|package| format!("--own={package}")));
    words.extend(["--".into(), interpreter(&args.python)?, text(&folder.join(LAUNCHER.0))?]);
    words.extend(["-f".into(), "{connection_file}".into()]);
    Ok(words)
}

/// Its full path, since Jupyter may have another PATH.
fn interpreter(python: &Path) -> Result<String> {
    let shown = python.display();
    let asked = Command::new(python)
        .args(["-c", "import sys, ipykernel; print(sys.executable)"])
        .stdin(Stdio::null())
        .output();
    let answer =
        asked.with_context(|| format!("cannot run {shown}. Name a Python with --python"))?;
    let printed = String::from_utf8_lossy(&answer.stdout);
    let path =
        printed.lines().last().filter(|path| answer.status.success() && path.starts_with('/'));
    path.map(String::from).with_context(|| {
        format!("{shown} cannot import ipykernel. Run `{shown} -m pip install ipykernel`, or name another with --python")
    })
}

/// Where Jupyter looks on Linux.
fn data_folder(prefix: Option<&Path>) -> Result<PathBuf> {
    let variable =
        |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let shared =
        || variable("XDG_DATA_HOME").or_else(|| Some(variable("HOME")?.join(".local/share")));
    prefix
        .map(|prefix| prefix.join("share/jupyter"))
        .or_else(|| variable("JUPYTER_DATA_DIR"))
        .or_else(|| Some(shared()?.join("jupyter")))
        .context("HOME is not set. Say where to install with --prefix")
}

fn kernel_name(text: &str) -> Result<String, &'static str> {
    let fits = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    fits.then(|| text.to_ascii_lowercase())
        .ok_or("use letters and digits, and after the first also '-', '.' and '_'")
}
