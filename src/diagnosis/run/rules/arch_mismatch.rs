//! The code that failed to load holds nothing that this GPU, or this driver, can run.

use crate::diagnosis::run::incident::Case;
use crate::diagnosis::run::tensors;
use crate::evidence::calls::Library;
use crate::evidence::fatbin::{self, Kind};
use crate::report::{Blame, Cause, Finding, Grade};

const NO_IMAGE: u32 = 209;
const PTX_TOO_NEW: u32 = 222;

pub fn check(case: &Case<'_>) -> Option<Finding> {
    let failure = case.failure().filter(|failure| failure.library == Library::Driver)?;
    let targets = &failure.targets;
    let mut names: Vec<String> = targets.iter().map(ToString::to_string).collect();
    names.dedup();
    let holds = (!names.is_empty()).then(|| format!("the code holds {}", names.join(", ")));
    if failure.code == PTX_TOO_NEW {
        let newest = targets
            .iter()
            .filter(|target| target.kind == Kind::Ptx)
            .map(|target| target.version)
            .max();
        let driver = case.view.process.driver_version.map(|version| {
            format!("the driver supports CUDA {}.{}", version / 1000, version % 1000 / 10)
        });
        let evidence = [
            newest.map(|(major, minor)| format!("the code is PTX {major}.{minor}")),
            driver,
            holds,
        ]
        .into_iter()
        .flatten();
        let next = "update the driver, or build for this GPU's own architecture so that no PTX has to be compiled";
        return Some(
            Finding::new(
                Cause::DriverTooOld,
                Grade::Observed,
                "the PTX comes from a newer toolkit than the driver can compile",
                next,
            )
            .because(evidence)
            .blaming(Blame::Environment),
        );
    }
    let device = failure.device.as_ref().filter(|device| device.capability > 0);
    let runs = device
        .filter(|_| !targets.is_empty())
        .and_then(|device| fatbin::runs_on(targets, device.capability));
    if failure.code != NO_IMAGE && runs != Some(false) {
        return None;
    }
    let card = device.map(|device| {
        format!("GPU {} ({}) is sm_{}", device.ordinal, device.name, device.capability)
    });
    let next = match device.map(|device| device.capability) {
        Some(sm) => format!("rebuild with -gencode arch=compute_{sm},code=sm_{sm} (TORCH_CUDA_ARCH_LIST={}.{}), or install a build that has it", sm / 10, sm % 10),
        None => "rebuild for this GPU, or install a build that supports it: `gpudiag env-report --for FILE` lists what a file holds".into(),
    };
    let grade = if runs == Some(false) { Grade::Observed } else { Grade::Inferred };
    let facts: Vec<String> = holds.into_iter().chain(card).collect();
    let evidence = (!facts.is_empty())
        .then(|| facts.join(", and "))
        .into_iter()
        .chain(tensors::reasons(failure).into_iter().take(1));
    Some(
        Finding::new(Cause::ArchMismatch, grade, "the GPU code was not built for this GPU", next)
            .because(evidence)
            .blaming(Blame::Environment),
    )
}
