//! The cuDNN that loads does not support this GPU.

use super::{Gpus, capability, problem, tables};
use crate::evidence::environment::Loaded;
use crate::report::{Cause, Finding, Grade};

pub fn check(program: &Loaded, gpus: &Gpus) -> Option<Finding> {
    let pick = program.cudnn(None)?;
    let (cudnn, row) = (&pick.library, tables::cudnn(pick.library.version.as_ref()?)?);
    let too_old = || {
        let lowest = row.lowest_gpu?;
        let (which, grade) = gpus.failing(|sm| sm < lowest)?;
        let summary =
            format!("{cudnn} does not support {which}: it needs {} or later", capability(lowest));
        let next =
            "install a release of the framework that comes with an older cuDNN, or use a newer GPU";
        Some(problem(Cause::ArchMismatch, grade, summary, next))
    };
    // The driver may still compile its PTX for a later GPU, slowly.
    let too_new = || {
        let highest = row.highest_gpu?;
        let (which, _) = gpus.failing(|sm| sm / 10 > highest / 10)?;
        let summary =
            format!("{cudnn} is older than {which}: it supports up to {}", capability(highest));
        let next = "install a newer cuDNN, or a release of the framework that comes with one";
        Some(problem(Cause::ArchMismatch, Grade::Suspected, summary, next))
    };
    Some(too_old().or_else(too_new)?.because([pick.to_string()]))
}

#[cfg(test)]
mod tests {
    use super::super::examples::*;
    use super::*;

    fn grade(cudnn: &str, gpu: u32) -> Option<Grade> {
        check(&shadowed(cudnn), &gpus(&[gpu])).map(|finding| finding.grade)
    }

    #[test]
    fn a_gpu_outside_the_supported_range_is_a_problem() {
        assert_eq!(grade("9.11.0", 70), Some(Grade::Inferred));
        assert_eq!(grade("9.1.0", 120), Some(Grade::Suspected));
    }

    #[test]
    fn the_edges_of_the_range_and_releases_past_the_table_are_not() {
        assert_eq!(
            [grade("9.10.2", 70), grade("9.11.0", 75), grade("9.99.0", 70), grade("9", 120)],
            [None; 4]
        );
    }
}
