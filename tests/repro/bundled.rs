//! A reproducer that has travelled in a bundle.

use crate::case::Case;
use crate::kernels::CROP;
use crate::support::succeed;

#[test]
fn it_still_fails_where_it_is_unpacked() {
    let case = Case::of_c(CROP);
    assert_eq!(case.gpudiag(&["repro", "--tries", "1", "run"], "run/repro").code, Some(0));
    let bundle = case.gpudiag(&["bundle", "run", "--out", "bug.tgz"], "run");
    assert_eq!(bundle.code, Some(0), "{bundle}");
    assert!(bundle.said.contains("in the reproducer: the compiled module of"), "{bundle}");
    assert!(!bundle.said.contains("Left out") && !bundle.said.contains("changed"), "{bundle}");
    succeed(case.command("sh").args(["-c", "rm -r run program* && tar -xzf bug.tgz"]));
    let again = case.gpudiag(&["run", "--out", "again", "gpudiag-bundle/repro/run.sh"], "again");
    assert_eq!(again.report["fault"]["kernel"], "crop", "{again}");
}
