//! A healthy environment, for each rule's tests to spoil in one way.

use super::Gpus;
use crate::evidence::environment::*;
use crate::evidence::fatbin::Target;

pub fn version(text: &str) -> Option<Version> {
    Version::parse(text)
}

pub fn gpus(capabilities: &[u32]) -> Gpus {
    Gpus(capabilities.iter().copied().collect())
}

pub fn pick(name: &str, number: &str, folder: &str) -> Pick {
    let library = Library {
        name: name.into(),
        family: Family::of_file(&format!("{name}.so")).unwrap(),
        path: format!("{folder}/{name}.so"),
        version: version(number),
        version_source: None,
        for_cuda: None,
        origin: Origin::System,
        package: None,
        stub: false,
    };
    let reason = match folder {
        "/wheel" => Reason::Rpath { of: "libtorch.so".into() },
        _ => Reason::LdLibraryPath { entry: folder.into() },
    };
    Pick { library, reason }
}

/// Its libraries are libcudnn, libcudnn_graph, libcudnn_ops and libcuda, in that order.
pub fn torch() -> Loaded {
    let framework = Framework {
        name: "PyTorch".into(),
        cuda: version("13.0"),
        cudnn: version("9.19.0"),
        targets: ["sm_80", "sm_90"].into_iter().filter_map(Target::named).collect(),
        ..Framework::default()
    };
    let cudnn =
        ["libcudnn", "libcudnn_graph", "libcudnn_ops"].map(|name| pick(name, "9.19.0", "/wheel"));
    let libraries = cudnn.into_iter().chain([pick("libcuda", "580.65.06", "/driver")]).collect();
    let kernel_module = version("580.65.06");
    Loaded { frameworks: vec![framework], libraries, kernel_module, ..Loaded::default() }
}

/// cuDNN's parts come from LD_LIBRARY_PATH.
pub fn shadowed(number: &str) -> Loaded {
    let mut program = torch();
    for part in &mut program.libraries[1..3] {
        program.passed_over.push(part.library.clone());
        *part = pick(&part.library.name, number, "/system");
    }
    program
}

pub fn healthy() -> Environment {
    let answer =
        CudaAnswer { highest_cuda: version("13.0"), init_status: 0, capabilities: vec![(9, 0)] };
    let driver = Driver {
        gpus_on_bus: 1,
        kernel_module: version("580.65.06"),
        library: torch().libraries.pop(),
        cuda: Some(answer),
        ..Driver::default()
    };
    Environment { driver, programs: vec![torch()], ..Environment::default() }
}

pub fn failing_with(init_status: u32) -> Environment {
    let mut environment = healthy();
    environment.driver.cuda = Some(CudaAnswer { init_status, ..CudaAnswer::default() });
    environment
}

/// From `name version` pairs.
pub fn packages(list: &[&str]) -> Vec<Package> {
    let pairs = list.iter().filter_map(|pair| pair.split_once(' '));
    let package = |(name, version): (&str, &str)| Package {
        name: name.into(),
        version: version.into(),
        folder: "/site".into(),
    };
    pairs.map(package).collect()
}
