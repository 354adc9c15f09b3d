//! JAX, whose CUDA plugin opens libraries by name. Later releases open the wheels' copies first.

use std::path::{Path, PathBuf};

use super::{Context, Installed, Kind, package_beside};
use crate::capture::environment::host::{self, file_name};
use crate::capture::environment::process::Process;
use crate::evidence::environment::{Framework, Version};

pub const KIND: Kind =
    Kind { folder: "jax_plugins", describe, gpu_code: None, import, strict: false };

const PRELOADS: [(&str, &str); 6] = [
    ("cuda_runtime", "libcudart"),
    ("cuda_nvrtc", "libnvrtc"),
    ("cublas", "libcublas"),
    ("cublas", "libcublasLt"),
    ("nccl", "libnccl"),
    ("cudnn", "libcudnn"),
];

/// The plugin's folder, and the CUDA that its name gives.
fn plugin(folder: &Path) -> Option<(PathBuf, Version)> {
    host::children(folder).into_iter().rev().find_map(|plugin| {
        let cuda = Version::parse(file_name(&plugin).strip_prefix("xla_cuda")?)?;
        plugin.join("xla_cuda_plugin.so").is_file().then_some((plugin, cuda))
    })
}

fn describe(folder: &Path) -> Option<Framework> {
    let (_, cuda) = plugin(folder)?;
    let version = package_beside(folder, &format!("jax-cuda{cuda}-")).map(|(_, version)| version);
    Some(Framework { name: "JAX".into(), version, cuda: Some(cuda), ..Framework::default() })
}

fn import(jax: &Installed, process: &mut Process, context: &Context) {
    let Some((plugin, _)) = plugin(&jax.folder) else { return };
    let source = host::text(&plugin.join("__init__.py")).unwrap_or_default();
    if source.contains("_load_nvidia_libraries") {
        for (wheel, stem) in PRELOADS {
            context.preload(process, jax, wheel, stem);
        }
    }
    let caller = process.open_path(&plugin.join("xla_cuda_plugin.so"), "JAX");
    for stem in ["libcudart", "libcublas"] {
        jax.open_toolkit(process, stem, caller);
    }
    ["libcudnn.so.9", "libcudnn.so.8"].iter().find_map(|name| process.open_name(name, caller));
    process.open_name("libnccl.so.2", caller);
}
