//! The GPU's stack in a report of compute-sanitizer or cuda-memcheck.

use super::search::Pattern;
use crate::diagnosis::names;
use crate::diagnosis::own_code::OwnCode;
use crate::report::{Frame, Site};

/// The kernel, which is the outermost frame, and the innermost line that is not the toolkit's.
pub fn site<'a>(lines: impl Iterator<Item = &'a str>) -> Site {
    let innermost = Pattern::new(r"\bat (.*\+0x.*|0x[0-9a-f]+ in .*)");
    let mut texts = Vec::new();
    for line in lines {
        match line.strip_prefix("Device Frame:") {
            Some(caller) => texts.push(caller.trim().to_owned()),
            // A race has a second access, which is no caller of the first.
            None if texts.is_empty() => texts.extend(innermost.groups(line).map(|[text]| text)),
            None => {}
        }
    }
    let (mut frames, places) = (Vec::new(), Pattern::new(r"(?:^| in )((?:[a-z]:)?[^ :]+):(\d+)"));
    for [file, line] in texts.iter().filter_map(|text| places.groups(text)) {
        frames.push(Frame { file: Some(file), line: line.parse().ok(), ..Frame::default() });
    }
    // Newer versions print no folders, so the intrinsics' headers are known by name.
    let intrinsics =
        Pattern::new(r"^(?:device_\w*functions|sm_\d+_\w+|cuda_(?:bf|fp)\d+)\.h(?:pp)?$");
    let mut own = frames.clone();
    own.retain(|frame| !frame.file.as_deref().is_some_and(|file| intrinsics.matches(file)));
    let location = OwnCode::default().location(&own).or(frames.into_iter().next());
    Site { kernel: texts.last().and_then(|text| function(text)), location, ..Site::default() }
}

/// The name comes after any offset, place and return type.
fn function(frame: &str) -> Option<String> {
    let name = r"^(?:0x\w+ in )?(?:\S+?:\d+:)?(?:\w+ )*?([\w:]+)(?:[<(+]| [\[(]|$)";
    let [name] = Pattern::new(name).groups(&frame.replace("<unnamed>::", ""))?;
    Some(names::kernel(&name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_is_outermost_and_the_line_is_the_users() {
        for (report, kernel, place) in [
            ("at fill(float *, int)+0x70 in /src/fill.cu:12", "fill", Some("fill.cu:12")),
            ("at void ns::fill<float>(T1 *)+0x70", "fill", None),
            ("at <unnamed>::fill(float *)+0x70", "fill", None),
            ("at __half sum<int>(T1)+0x70 in sum.cuh:3", "sum", Some("sum.cuh:3")),
            ("at 0x3b0 in _Z4fillPfi", "fill", None),
            (
                "at atomicAdd(int *, int)+0xa0 in device_atomic_functions.hpp:107
                by thread (0,0,0) in block (0,0,0)
                Device Frame: bump(int *)+0x80 in bins.cuh:2
                Device Frame: histogram(int *, const float *)+0x70 in count.cu:5",
                "histogram",
                Some("bins.cuh:2"),
            ),
            (
                "at 0x250 in /usr/local/cuda/include/cub/load.cuh:81:load(int*)
                Device Frame:/src/scan.cu:9:void scan<int>(int*) [0x130]",
                "scan",
                Some("scan.cu:9"),
            ),
            (
                "at 0x000000d0 in __cuda_syscall_check
                Device Frame:/src/draw.cu:67:_Z4drawPf (_Z4drawPf : 0x3d0)",
                "draw",
                Some("draw.cu:67"),
            ),
            (
                "Race reported between Write access at swap()+0x10 in swap.cu:4
                and Read access at other()+0x20 in swap.cu:9",
                "swap",
                Some("swap.cu:4"),
            ),
        ] {
            let site = site(report.lines().map(str::trim));
            assert_eq!(site.kernel.as_deref(), Some(kernel), "{report}");
            assert_eq!(site.location.map(|frame| frame.place()).as_deref(), place, "{report}");
        }
    }
}
