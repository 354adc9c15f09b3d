//! The versions of software that a log names.

use serde::Deserialize;

use super::search::Pattern;
use crate::evidence::environment::Version;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Software {
    Pytorch,
    Python,
    Cudnn,
    CudaGdb,
}

impl Software {
    /// Every version of it in these lines. A machine can have several.
    pub fn versions<'a>(self, lines: impl Iterator<Item = &'a str>) -> Vec<Version> {
        let pattern = Pattern::new(match self {
            Self::Pytorch => r"\b(?:py)?torch(?:[ .]_*version_*)?[ :=(v-]+(\d+\.\d+)",
            Self::Python => r"\bpython(?: version)?[ :/]*([23]\.\d+)",
            Self::Cudnn => {
                r"cudnn(?:\.so\.|64_|(?:[ .]version(?:\(\))?| library)?[ :=(v-]+)(\d+\.\d+|\d{4,5}\b|[5-9]\b)"
            }
            Self::CudaGdb => r"(?:cuda-gdb|CUDA Debugger)[ :v]+(\d+\.\d+)|^(\d+\.\d+) release$",
        });
        let found = lines.flat_map(|line| pattern.each(line).collect::<Vec<[String; 2]>>());
        found.filter_map(|groups| self.version(&groups.concat())).collect()
    }

    fn version(self, text: &str) -> Option<Version> {
        match (self, text.parse::<u32>()) {
            // cuDNN's own count: 7605 is 7.6.5, and 91900 is 9.19.0.
            (Self::Cudnn, Ok(count @ 90_000..)) => {
                Some(Version::new(&[count / 10_000, count / 100 % 100]))
            }
            (Self::Cudnn, Ok(count @ 1000..)) => {
                Some(Version::new(&[count / 1000, count / 100 % 10]))
            }
            _ => Version::parse(text),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Software::*;

    #[test]
    fn versions_are_read_in_their_usual_spellings() {
        for (software, line, expected) in [
            (Pytorch, "PyTorch 2.11.0+cu130", "2.11"),
            (Pytorch, "PyTorch version: 1.7.1", "1.7"),
            (Pytorch, "torch==2.1.0 torchvision==0.16.0", "2.1"),
            (Pytorch, "torch.__version__ = 0.2.0_3", "0.2"),
            (Pytorch, "Python-3.10.12 torch-2.1.0+cu121", "2.1"),
            (Pytorch, "torch.Size([4, 2]) torch.float32 0.5", ""),
            (Python, "/v/lib/python3.12/site-packages/torch/a.py", "3.12"),
            (Cudnn, "CuDNN (v91900 56) function", "9.19"),
            (Cudnn, "Loaded cuDNN version 7605", "7.6"),
            (Cudnn, "cuDNN: 7.3.1", "7.3"),
            (Cudnn, "opened libcudnn.so.8", "8"),
            (Cudnn, "cuDNN error 8, CUDNN error(9)", ""),
            (CudaGdb, "12.4 release", "12.4"),
        ] {
            let found = software.versions(line.lines());
            let found: Vec<String> = found.iter().map(ToString::to_string).collect();
            assert_eq!(found.join(" "), expected, "{line}");
        }
    }
}
