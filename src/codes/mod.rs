//! The status codes of CUDA and its libraries, and the driver's Xid numbers.
//!
//! Numbers come in raw, because a newer library can return one that no table here has.

mod table;
mod xid;

pub use table::{Code, Library, all, named, numbered};
pub use xid::{Xid, XidClass, xid};

/// A status code in words.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Status {
    pub name: String,
    pub text: String,
}

const CUDNN_FAMILIES: [&str; 4] = [
    "CUDNN_STATUS_BAD_PARAM",
    "CUDNN_STATUS_NOT_SUPPORTED",
    "CUDNN_STATUS_INTERNAL_ERROR",
    "CUDNN_STATUS_EXECUTION_FAILED",
];

/// The errors after which cuda.h says that the process must be restarted to use CUDA again.
const POISONOUS: [&str; 14] = [
    "cudaErrorIllegalAddress",
    "cudaErrorLaunchTimeout",
    "cudaErrorAssert",
    "cudaErrorHardwareStackError",
    "cudaErrorIllegalInstruction",
    "cudaErrorMisalignedAddress",
    "cudaErrorInvalidAddressSpace",
    "cudaErrorInvalidPc",
    "cudaErrorLaunchFailure",
    "cudaErrorTensorMemoryLeak",
    "cudaErrorContained",
    "cudaErrorExternalDevice",
    // These two end the context as well, though the header is silent about it.
    "cudaErrorECCUncorrectable",
    "cudaErrorNvlinkUncorrectable",
];

/// A `CUresult`, under the name that the runtime gives the same error.
pub fn driver(code: u32) -> Status {
    status(Library::Cuda, code)
}

/// A `cudnnStatus_t` from this major version of cuDNN, which renumbered them in 9.
pub fn cudnn(code: u32, major: u32) -> Status {
    let library = if major >= 9 { Library::Cudnn } else { Library::Cudnn8 };
    let category =
        numbered(library, code / 1000 * 1000).filter(|known| CUDNN_FAMILIES.contains(&known.name));
    match (numbered(library, code), category) {
        (None, Some(category)) => Status {
            name: category.name.to_owned(),
            text: format!("its sub-code {code} is newer than this gpudiag"),
        },
        _ => status(library, code),
    }
}

/// A `cublasStatus_t`.
pub fn cublas(code: u32) -> Status {
    status(Library::Cublas, code)
}

fn status(library: Library, code: u32) -> Status {
    match numbered(library, code) {
        Some(known) => Status { name: known.name.to_owned(), text: known.text.to_owned() },
        None => Status {
            name: format!("{} error {code}", library.title()),
            text: "unrecognized error code".to_owned(),
        },
    }
}

/// The category of a cuDNN 9 sub-code. Any other name comes back unchanged.
pub fn family(name: &str) -> &str {
    CUDNN_FAMILIES.into_iter().find(|family| name.starts_with(family)).unwrap_or(name)
}

/// Whether every later call in the context fails too, so that later errors are only echoes.
pub fn poisons_context(name: &str) -> bool {
    POISONOUS.contains(&name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn driver_codes_take_their_runtime_names() {
        assert_eq!(
            [700, 2, 4, 209, 123_456].map(|code| driver(code).name),
            [
                "cudaErrorIllegalAddress",
                "cudaErrorMemoryAllocation",
                "cudaErrorCudartUnloading",
                "cudaErrorNoKernelImageForDevice",
                "CUDA error 123456"
            ]
        );
        assert_eq!(driver(719).text, "unspecified launch failure");
    }

    #[test]
    fn cudnn_numbers_depend_on_the_version() {
        assert_eq!(cudnn(3, 8).name, "CUDNN_STATUS_BAD_PARAM");
        assert_eq!(cudnn(2000, 9).name, "CUDNN_STATUS_BAD_PARAM");
        assert_eq!(cudnn(3, 9).name, "cuDNN error 3");
        assert_eq!(cudnn(3099, 9).name, "CUDNN_STATUS_NOT_SUPPORTED");
        assert_eq!(cublas(13).name, "CUBLAS_STATUS_EXECUTION_FAILED");
    }

    #[test]
    fn sub_codes_have_a_family() {
        assert_eq!(family("CUDNN_STATUS_BAD_PARAM_NULL_POINTER"), "CUDNN_STATUS_BAD_PARAM");
        assert_eq!(family("CUBLAS_STATUS_NOT_SUPPORTED"), "CUBLAS_STATUS_NOT_SUPPORTED");
    }

    #[test]
    fn every_poisonous_error_is_in_the_table() {
        assert!(POISONOUS.iter().all(|name| named(name).is_some()));
        assert!(!poisons_context("cudaErrorMemoryAllocation"));
    }
}
