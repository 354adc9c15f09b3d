//! The search that glibc's dynamic loader makes for a library, as ld.so(8) describes it.

use std::path::{Path, PathBuf};

use super::host::{self, Host, file_name, resolved};
use crate::evidence::environment::elf::{Elf, Links};
use crate::evidence::environment::{Reason, ld_cache};

/// The ELF number of the processor that gpudiag runs on.
const MACHINE: Option<u16> = if cfg!(target_arch = "x86_64") {
    Some(62)
} else if cfg!(target_arch = "aarch64") {
    Some(183)
} else {
    None
};

pub struct Loader {
    pub preload: Vec<String>,
    library_path: Vec<String>,
    cache: Vec<(String, PathBuf)>,
    defaults: Vec<PathBuf>,
}

/// A program or library that the loader would accept.
#[derive(Debug, Clone)]
pub struct Object {
    /// As it was found, which is what `$ORIGIN` refers to.
    pub path: PathBuf,
    pub real_path: PathBuf,
    pub links: Links,
}

/// Opens a file unless it is for another processor, which the loader passes over.
pub fn open_native(path: &Path) -> Option<Elf> {
    Elf::open(path).filter(|elf| MACHINE.is_none_or(|machine| elf.machine == machine))
}

impl Object {
    pub fn open(path: &Path) -> Option<Self> {
        let links = open_native(path)?.links();
        Some(Self { path: path.to_owned(), real_path: resolved(path), links })
    }

    pub fn name(&self) -> &str {
        self.links.soname.as_deref().unwrap_or_else(|| file_name(&self.path))
    }

    fn folders(&self, list: Option<&String>) -> Vec<PathBuf> {
        let origin = self.path.parent().unwrap_or(Path::new("")).to_string_lossy();
        let expand =
            |entry: &str| entry.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", &origin);
        list.iter().flat_map(|list| list.split(':')).map(|entry| expand(entry).into()).collect()
    }
}

impl Loader {
    pub fn new(host: &Host) -> Self {
        let preload =
            [host.variable("LD_PRELOAD").map(String::from), host.text("/etc/ld.so.preload")];
        let preload = preload.iter().flatten().flat_map(|list| list.split([':', ' ', '\t', '\n']));
        let library_path = host.variable("LD_LIBRARY_PATH").into_iter();
        let cache = host::bytes(&host.path("/etc/ld.so.cache")).unwrap_or_default();
        let cache = ld_cache::entries(&cache).unwrap_or_default();
        // Debian and its kin name the folders after the processor; the others use lib64.
        let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
        let defaults = match host.path("/usr").join(&multiarch).is_dir() {
            true => {
                vec![multiarch.clone(), format!("usr/{multiarch}"), "lib".into(), "usr/lib".into()]
            }
            false => vec!["lib64".into(), "usr/lib64".into()],
        };
        Self {
            preload: preload.filter(|name| !name.is_empty()).map(String::from).collect(),
            library_path: library_path
                .flat_map(|list| list.split([':', ';']))
                .map(Into::into)
                .collect(),
            cache: cache.into_iter().map(|(name, path)| (name.into(), path.into())).collect(),
            defaults: defaults.iter().map(|folder| host.path(folder)).collect(),
        }
    }

    /// Finds `name` for the first of `chain`, which goes on with what needed that, up to the program.
    pub fn search(&self, name: &str, chain: &[&Object]) -> Option<(Object, Reason)> {
        let mut places: Vec<(PathBuf, Reason)> = Vec::new();
        let has_runpath = |object: &&&Object| object.links.runpath.is_some();
        let runpath_of = chain.first().filter(has_runpath);
        for object in chain.iter().filter(|object| runpath_of.is_none() && !has_runpath(object)) {
            let reason = Reason::Rpath { of: object.name().to_owned() };
            let folders = object.folders(object.links.rpath.as_ref());
            places.extend(folders.iter().map(|folder| (folder.join(name), reason.clone())));
        }
        for entry in &self.library_path {
            let reason = Reason::LdLibraryPath { entry: entry.clone() };
            places.push((Path::new(entry).join(name), reason));
        }
        if let Some(object) = runpath_of {
            let reason = Reason::Runpath { of: object.name().to_owned() };
            let folders = object.folders(object.links.runpath.as_ref());
            places.extend(folders.iter().map(|folder| (folder.join(name), reason.clone())));
        }
        let cached = self.cache.iter().filter(|(cached, _)| cached == name);
        places.extend(cached.map(|(_, path)| (path.clone(), Reason::LdCache)));
        places
            .extend(self.defaults.iter().map(|folder| (folder.join(name), Reason::DefaultFolder)));
        places.into_iter().find_map(|(path, reason)| Some((Object::open(&path)?, reason)))
    }

    /// The folders that any program's search can reach.
    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        let cached = self.cache.iter().filter_map(|(_, path)| path.parent());
        let defaults = self.defaults.iter().map(PathBuf::as_path);
        self.library_path.iter().map(Path::new).chain(cached).chain(defaults)
    }
}
