//! Loads the two tables of status codes.

use std::sync::LazyLock;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Library {
    Cuda,
    Cudnn,
    /// cuDNN 8 and earlier.
    Cudnn8,
    Cublas,
    Cufft,
    Cusolver,
    Cusparse,
    Curand,
    Nvrtc,
    Nccl,
    Nvml,
}

const LIBRARIES: [(Library, &str, &str); 11] = [
    (Library::Cuda, "cuda", "CUDA"),
    (Library::Cudnn, "cudnn", "cuDNN"),
    (Library::Cudnn8, "cudnn8", "cuDNN"),
    (Library::Cublas, "cublas", "cuBLAS"),
    (Library::Cufft, "cufft", "cuFFT"),
    (Library::Cusolver, "cusolver", "cuSOLVER"),
    (Library::Cusparse, "cusparse", "cuSPARSE"),
    (Library::Curand, "curand", "cuRAND"),
    (Library::Nvrtc, "nvrtc", "NVRTC"),
    (Library::Nccl, "nccl", "NCCL"),
    (Library::Nvml, "nvml", "NVML"),
];

impl Library {
    /// The library with this name, in any case.
    pub fn called(name: &str) -> Option<Self> {
        LIBRARIES.iter().find(|(_, key, _)| key.eq_ignore_ascii_case(name)).map(|entry| entry.0)
    }

    pub fn title(self) -> &'static str {
        LIBRARIES.iter().find(|entry| entry.0 == self).map_or("", |entry| entry.2)
    }
}

/// One status code of one library.
#[derive(Debug, PartialEq, Eq)]
pub struct Code {
    pub library: Library,
    pub number: u32,
    /// Its number in the CUDA runtime up to 10.0.
    pub old_number: Option<u32>,
    pub name: &'static str,
    /// Its name in the CUDA driver API.
    pub driver_name: Option<&'static str>,
    pub text: &'static str,
}

static CODES: LazyLock<Vec<Code>> = LazyLock::new(|| {
    let cuda = rows(include_str!("cuda.tsv")).filter_map(|row| {
        let [number, old_number, name, driver_name, text] = row.try_into().ok()?;
        Some(Code {
            library: Library::Cuda,
            number: number.parse().ok()?,
            old_number: old_number.parse().ok(),
            name,
            driver_name: Some(driver_name).filter(|&name| name != "-"),
            text,
        })
    });
    let others = rows(include_str!("libraries.tsv")).filter_map(|row| {
        let [library, number, name, text] = row.try_into().ok()?;
        let (library, number) = (Library::called(library)?, number.parse().ok()?);
        Some(Code { library, number, old_number: None, name, driver_name: None, text })
    });
    cuda.chain(others).collect()
});

fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table.lines().filter(|row| !row.starts_with('#')).map(|row| row.split('\t').collect())
}

pub fn all() -> &'static [Code] {
    &CODES
}

pub fn numbered(library: Library, number: u32) -> Option<&'static Code> {
    all().iter().find(|code| code.library == library && code.number == number)
}

/// The code with this runtime, driver or library name, in any case.
pub fn named(name: &str) -> Option<&'static Code> {
    let is = |known: &str| known.eq_ignore_ascii_case(name);
    all().iter().find(|code| is(code.name) || code.driver_name.is_some_and(is))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_loads() {
        let tables = [include_str!("cuda.tsv"), include_str!("libraries.tsv")];
        assert_eq!(all().len(), tables.iter().map(|table| rows(table).count()).sum::<usize>());
    }

    #[test]
    fn driver_names_lead_to_runtime_names() {
        assert_eq!(named("CUDA_ERROR_LAUNCH_FAILED").unwrap().name, "cudaErrorLaunchFailure");
        assert_eq!(named("cudaErrorAssert").unwrap().old_number, Some(59));
        assert_eq!(named("cudaErrorNothing"), None);
    }
}
