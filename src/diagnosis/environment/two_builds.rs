//! Two builds of one package are installed in one folder, where pip lets them overwrite each other.

use super::problem;
use super::tables::TABLES;
use crate::evidence::environment::Package;
use crate::report::{Cause, Finding, Grade};

pub fn check(packages: &[Package]) -> Vec<Finding> {
    let in_folders = packages.chunk_by(|one, other| one.folder == other.folder);
    let sets = in_folders.flat_map(|all| TABLES.exclusive.iter().map(move |set| (all, set)));
    sets.filter_map(|(all, set)| {
        let mut builds: Vec<&Package> =
            all.iter().filter(|package| set.includes(&package.name)).collect();
        builds.dedup();
        (builds.len() > 1).then(|| finding(&set.what, &builds))
    })
    .collect()
}

fn finding(what: &str, builds: &[&Package]) -> Finding {
    let listed: Vec<String> =
        builds.iter().map(|build| format!("{} {}", build.name, build.version)).collect();
    let mut names: Vec<&str> = builds.iter().map(|build| &*build.name).collect();
    names.dedup();
    let summary =
        format!("several builds of {what} are installed together: {}", listed.join(" and "));
    let next =
        format!("pip uninstall {}, until none is left; then install only one", names.join(" "));
    let evidence =
        format!("they are all in {}, where the files of one replace another's", builds[0].folder);
    problem(Cause::LibraryMismatch, Grade::Observed, summary, next).because([evidence])
}

#[cfg(test)]
mod tests {
    use super::super::examples::packages;
    use super::check;

    #[test]
    fn a_cpu_build_beside_a_gpu_build_is_a_problem() {
        let findings = check(&packages(&["mxnet 1.0.0", "mxnet-cu80 1.0.0"]));
        assert!(findings[0].summary.ends_with("mxnet 1.0.0 and mxnet-cu80 1.0.0"));
    }

    #[test]
    fn add_ons_and_builds_in_different_folders_are_not() {
        assert_eq!(check(&packages(&["nvidia-cudnn-cu13 9.19", "nvidia-cudnn-frontend 1.0"])), []);
        let mut apart = packages(&["torch 2.11.0", "torch 2.1.0"]);
        apart[1].folder = "/system".into();
        assert_eq!(check(&apart), []);
    }
}
