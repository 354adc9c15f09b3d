//! NVIDIA's wheels for two major versions of CUDA are installed together.
//!
//! That can work, but frameworks search these folders by pattern and may take the wrong one.

use std::collections::BTreeMap;

use super::problem;
use crate::evidence::environment::{Package, Version};
use crate::report::{Cause, Finding, Grade};

/// From CUDA 13 on they have no suffix, and their own major version is CUDA's.
const CORE: [&str; 3] = ["nvidia-cuda-runtime", "nvidia-cublas", "nvidia-cuda-nvrtc"];

pub fn check(packages: &[Package]) -> Option<Finding> {
    packages.chunk_by(|one, other| one.folder == other.folder).find_map(in_one_folder)
}

fn in_one_folder(packages: &[Package]) -> Option<Finding> {
    let mut by_cuda: BTreeMap<u32, Vec<&str>> = BTreeMap::new();
    for package in packages {
        if let Some(cuda) = cuda_of(package) {
            by_cuda.entry(cuda).or_default().push(&package.name);
        }
    }
    let majors: Vec<String> = by_cuda.keys().map(u32::to_string).collect();
    let summary = format!("wheels for CUDA {} are installed together", majors.join(" and "));
    let next = "unless two frameworks need both, make a fresh environment with one; uninstalling a set \
                also removes files of the other";
    let evidence =
        by_cuda.iter().map(|(cuda, names)| format!("for CUDA {cuda}: {}", names.join(", ")));
    (majors.len() > 1)
        .then(|| problem(Cause::LibraryMismatch, Grade::Suspected, summary, next).because(evidence))
}

fn cuda_of(package: &Package) -> Option<u32> {
    match CORE.iter().find_map(|core| package.name.strip_prefix(core))? {
        "" => Some(Version::parse(&package.version)?.major()).filter(|&major| major >= 13),
        suffix => suffix.strip_prefix("-cu")?.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::super::examples::packages;
    use super::check;

    #[test]
    fn twelve_beside_thirteen_is_a_problem() {
        let finding =
            check(&packages(&["nvidia-cublas 13.1.0.3", "nvidia-cuda-runtime-cu12 12.9.79"]));
        assert_eq!(finding.unwrap().summary, "wheels for CUDA 12 and 13 are installed together");
    }

    #[test]
    fn libraries_with_their_own_numbering_are_not() {
        let list =
            ["nvidia-cublas 13.1.0.3", "nvidia-cufft 12.0.0.61", "nvidia-cuda-runtime 0.0.1.dev5"];
        assert_eq!(check(&packages(&list)), None);
    }
}
