//! The GPU libraries that a process really had, and why it got those copies.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::host::{Host, file_name, resolved};
use super::identify::Identifier;
use super::loader::{Loader, Object};
use super::{driver, frameworks};
use crate::evidence::environment::{Family, Library, Loaded, Pick, Reason};

/// Describes the GPU libraries among the files that a process had mapped. It only reads files.
///
/// cuDNN opens its parts on first use, so the list should be from as late as possible.
pub fn of_loaded(libraries: &[PathBuf], variables: &BTreeMap<String, String>) -> Loaded {
    let host = Host { root: "/".into(), variables: variables.clone(), limit: Duration::ZERO };
    let (loader, identifier) = (Loader::new(&host), Identifier::default());
    let mut files: Vec<PathBuf> = libraries.to_vec();
    files.sort();
    files.dedup();
    let found: Vec<Library> = files.iter().filter_map(|file| identifier.library(file)).collect();
    if found.is_empty() {
        return Loaded { observed: true, ..Loaded::default() };
    }
    // Devices and data are mapped too, and a device must not be opened.
    let objects: Vec<Object> = files.iter().filter_map(|file| Object::open(file)).collect();
    let pick = |library: Library| Pick { reason: reason(&library, &objects, &loader), library };
    let picks: Vec<Pick> = found.into_iter().map(pick).collect();
    let installed = frameworks::owning(&files);
    let mut passed_over: Vec<Library> =
        installed.iter().flat_map(|framework| framework.passed_over(&picks, &identifier)).collect();
    passed_over.sort_by(|a, b| a.path.cmp(&b.path));
    passed_over.dedup();
    Loaded {
        observed: true,
        frameworks: installed.into_iter().map(|installed| installed.framework).collect(),
        libraries: picks,
        passed_over,
        kernel_module: driver::module_in_sysfs(&host),
        ..Loaded::default()
    }
}

/// Repeats the search for each file that could have asked, until one leads to this copy.
fn reason(library: &Library, objects: &[Object], loader: &Loader) -> Reason {
    let path = Path::new(&library.path);
    let Some(own) = objects.iter().find(|object| object.real_path == path) else {
        return Reason::Unknown;
    };
    let name = own.name();
    if loader.preload.iter().any(|entry| entry == name || resolved(Path::new(entry)) == path) {
        return Reason::LdPreload;
    }
    let is_part = library.family == Family::Cudnn && library.name != "libcudnn";
    let opens_it = |object: &&Object| is_part && file_name(&object.path).starts_with("libcudnn.so");
    let needs_it = |object: &&Object| object.links.needed.iter().any(|needed| needed == name);
    let has_a_path =
        |object: &&Object| object.links.rpath.is_some() || object.links.runpath.is_some();
    let likely = objects.iter().filter(opens_it).chain(objects.iter().filter(needs_it));
    let chains = likely.map(|object| vec![object]).chain([Vec::new()]);
    let chains = chains.chain(objects.iter().filter(has_a_path).map(|object| vec![object]));
    let mut found = chains.filter_map(|chain| loader.search(name, &chain));
    found.find(|(object, _)| object.real_path == path).map_or(Reason::Unknown, |(_, reason)| reason)
}
