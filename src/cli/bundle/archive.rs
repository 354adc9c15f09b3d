//! Writes the bundle as a gzipped tar file that names no user.

use std::fs::File;
use std::io::{self, BufWriter, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use flate2::{Compression, GzBuilder};

/// The folder that the archive unpacks to, and the comment that marks it as gpudiag's.
const NAME: &str = "gpudiag-bundle";

pub struct Entry {
    pub name: String,
    pub size: u64,
    body: Body,
}

enum Body {
    Text(String),
    File(PathBuf),
}

impl Entry {
    pub fn text(name: impl Into<String>, text: String) -> Self {
        Self { name: name.into(), size: text.len() as u64, body: Body::Text(text) }
    }

    /// A file that is packed as it is.
    pub fn file(name: String, path: PathBuf, size: u64) -> Self {
        Self { name, size, body: Body::File(path) }
    }
}

/// Only an earlier bundle may be replaced.
pub fn check_target(path: &Path) -> Result<()> {
    let marked =
        |file| GzDecoder::new(file).header().and_then(|it| it.comment()) == Some(NAME.as_bytes());
    ensure!(
        !path.exists() || path.is_file() && File::open(path).is_ok_and(marked),
        "{} exists, and is not an earlier bundle. Name a new file with --out",
        path.display()
    );
    Ok(())
}

/// Returns the archive's size. It appears whole, or not at all.
pub fn write(path: &Path, entries: &[Entry]) -> Result<u64> {
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let draft = tempfile::NamedTempFile::new_in(folder).map_err(|it| io::Error::from(it.kind()))?;
    let file = BufWriter::new(draft.as_file());
    let mut tar =
        tar::Builder::new(GzBuilder::new().comment(NAME).write(file, Compression::fast()));
    let now = jiff::Timestamp::now().as_second().unsigned_abs();
    for entry in entries {
        let mut header = tar::Header::new_gnu();
        header.set_size(entry.size);
        header.set_mode(if entry.name.ends_with(".sh") { 0o755 } else { 0o644 });
        header.set_mtime(now);
        header.set_uid(0);
        header.set_gid(0);
        let name = format!("{NAME}/{}", entry.name);
        match &entry.body {
            Body::Text(text) => tar.append_data(&mut header, name, text.as_bytes())?,
            Body::File(path) => {
                let file = File::open(path).with_context(|| entry.name.clone())?;
                let mut body = file.take(entry.size);
                tar.append_data(&mut header, name, &mut body)?;
                ensure!(body.limit() == 0, "{} shrank while it was read", entry.name);
            }
        }
    }
    tar.into_inner()?.finish()?.into_inner().map_err(io::IntoInnerError::into_error)?;
    Ok(draft.persist(path).map_err(|it| it.error)?.metadata()?.len())
}
