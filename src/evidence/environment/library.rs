//! One file of a GPU library.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Version;

const CUDNN_PARTS: [&str; 6] = ["graph", "ops", "cnn", "adv", "engines", "heuristic"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Library {
    /// Such as `libcudnn_graph`. A wheel's private copy keeps the hash in its name.
    pub name: String,
    pub family: Family,
    /// With links resolved.
    pub path: String,
    pub version: Option<Version>,
    pub version_source: Option<VersionSource>,
    /// The CUDA major version that this build of cuDNN or NCCL is for.
    pub for_cuda: Option<u32>,
    pub origin: Origin,
    /// The wheel that installed it.
    pub package: Option<String>,
    /// It is only for linking against, and does nothing.
    pub stub: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Family {
    Cudnn,
    Cublas,
    Cudart,
    Nccl,
    Nvrtc,
    Driver,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum VersionSource {
    /// The number that the library's own code or data holds.
    Contents,
    FileName,
    /// The record of the wheel that installed a file of this name and size.
    Package,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    Pip,
    Conda,
    System,
}

/// `libcudnn_ops` of `libcudnn_ops.so.9`.
pub fn stem(file_name: &str) -> Option<&str> {
    let (stem, rest) = file_name.split_once(".so")?;
    rest.chars().all(|c| c == '.' || c.is_ascii_digit()).then_some(stem)
}

impl Family {
    pub fn of_file(file_name: &str) -> Option<Self> {
        let mut stem = stem(file_name)?;
        // Wheels rename their private copies, as in libcudart-d0da41ae.so.11.0.
        while let Some((plain, hash)) = stem.rsplit_once(['-', '.'])
            && hash.len() == 8
            && hash.chars().all(|c| c.is_ascii_hexdigit())
        {
            stem = plain;
        }
        match stem {
            "libcuda" => Some(Self::Driver),
            "libcudart" => Some(Self::Cudart),
            "libcublas" | "libcublasLt" => Some(Self::Cublas),
            "libnccl" => Some(Self::Nccl),
            "libnvrtc" => Some(Self::Nvrtc),
            "libcudnn" => Some(Self::Cudnn),
            _ => {
                let part = stem.strip_prefix("libcudnn_")?;
                CUDNN_PARTS.iter().any(|known| part.starts_with(known)).then_some(Self::Cudnn)
            }
        }
    }

    /// The family whose interface a C function belongs to.
    pub fn of_symbol(symbol: &str) -> Option<Self> {
        let prefixes = [
            ("cudnn", Self::Cudnn),
            ("cublas", Self::Cublas),
            ("cuda", Self::Cudart),
            ("__cuda", Self::Cudart),
            ("nccl", Self::Nccl),
            ("nvrtc", Self::Nvrtc),
            ("cu", Self::Driver),
        ];
        let has = |prefix| {
            symbol.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(char::is_uppercase))
        };
        prefixes.into_iter().find(|(prefix, _)| has(*prefix)).map(|(_, family)| family)
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cudnn => "cuDNN",
            Self::Cublas => "cuBLAS",
            Self::Cudart => "cudart",
            Self::Nccl => "NCCL",
            Self::Nvrtc => "NVRTC",
            Self::Driver => "libcuda",
        })
    }
}

impl Library {
    pub fn folder(&self) -> &str {
        self.path.rsplit_once('/').map_or("", |(folder, _)| folder)
    }

    /// A renamed copy that serves one wheel, and that nothing else can ask for.
    pub fn is_private(&self) -> bool {
        self.name.contains(['-', '.'])
    }

    pub fn major(&self) -> Option<u32> {
        self.version.as_ref().map(Version::major)
    }
}

/// `cuDNN 9.19.0`
impl fmt::Display for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.version {
            _ if self.stub => write!(f, "{} stub", self.family),
            Some(version) if version.parts().count() == 1 => {
                write!(f, "{} {version}.x", self.family)
            }
            Some(version) => write!(f, "{} {version}", self.family),
            None => write!(f, "{} (version unknown)", self.family),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_libraries_from_their_look_alikes() {
        assert_eq!(Family::of_file("libcudnn_ops_infer.so.8.9.7"), Some(Family::Cudnn));
        assert_eq!(Family::of_file("libcudart.faf08d9a.so.13"), Some(Family::Cudart));
        assert_eq!(Family::of_file("libcuda.so"), Some(Family::Driver));
        for other in [
            "libcuda-injection.so",
            "libcudadebugger.so.1",
            "libnccl_static.a",
            "libnccl-net.so",
            "libnvrtc-builtins.so.13.0",
            "libcudnn.so.9.bak",
        ] {
            assert_eq!(Family::of_file(other), None, "{other}");
        }
    }

    #[test]
    fn tells_which_interface_a_symbol_is_of() {
        assert_eq!(Family::of_symbol("cublasLtMatmul"), Some(Family::Cublas));
        assert_eq!(Family::of_symbol("cuInit"), Some(Family::Driver));
        assert_eq!(["cufftPlan1d", "cuda_helper", "cuserid"].map(Family::of_symbol), [None; 3]);
    }
}
