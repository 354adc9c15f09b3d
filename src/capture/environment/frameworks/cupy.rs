//! CuPy. Where it uses cuda-pathfinder, the wheels' copies come before the loader's search.

use std::path::Path;

use super::{Context, Installed, Kind, package_beside};
use crate::capture::environment::host;
use crate::capture::environment::process::Process;
use crate::evidence::environment::{Framework, Version};

pub const KIND: Kind = Kind { folder: "cupy", describe, gpu_code: None, import, strict: false };

const LIBRARIES: [(&str, &str); 3] =
    [("cuda_nvrtc", "libnvrtc"), ("cublas", "libcublasLt"), ("cublas", "libcublas")];

fn describe(folder: &Path) -> Option<Framework> {
    let (name, version) = folder.is_dir().then(|| package_beside(folder, "cupy-cuda"))??;
    Some(Framework {
        name: "CuPy".into(),
        version: Some(version),
        cuda: Some(cuda_of(name.strip_prefix("cupy-cuda")?)?),
        ..Framework::default()
    })
}

/// `13x` is any CUDA 13, and `102` is 10.2.
fn cuda_of(tag: &str) -> Option<Version> {
    match tag.strip_suffix('x') {
        Some(major) => Version::parse(major),
        None => tag.parse().ok().map(|number: u32| Version::new(&[number / 10, number % 10])),
    }
}

fn import(cupy: &Installed, process: &mut Process, context: &Context) {
    let uses_pathfinder =
        package_beside(&cupy.folder, "cupy-cuda").is_some_and(|(name, version)| {
            let metadata = format!("{}-{version}.dist-info/METADATA", name.replace('-', "_"));
            let metadata = host::text(&cupy.folder.with_file_name(metadata)).unwrap_or_default();
            metadata.contains("Requires-Dist: cuda-pathfinder")
        });
    for (wheel, stem) in LIBRARIES {
        if uses_pathfinder {
            context.preload(process, cupy, wheel, stem);
        }
        cupy.open_toolkit(process, stem, None);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_the_cuda_version_from_the_package_name() {
        let read = |tag| super::cuda_of(tag).unwrap().to_string();
        assert_eq!(["13x", "102", "80"].map(read), ["13", "10.2", "8.0"]);
    }
}
