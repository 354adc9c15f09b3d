//! The shim's description of the op that failed.

use std::ops::Range;
use std::path::Path;

use serde::Deserialize;

use crate::diagnosis::own_code::OwnCode;
use crate::report::Frame;

const TENSORS_SHOWN: usize = 6;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Op {
    pub name: String,
    pub arguments: Vec<Argument>,
    pub module: Option<String>,
    /// For a backward op, the stack of the forward op that made it.
    pub forward: Vec<Frame>,
    /// The memory of every tensor that an op has returned.
    pub storages: Vec<Storage>,
}

#[derive(Debug, Deserialize)]
pub struct Argument {
    pub name: String,
    pub tensor: Option<Tensor>,
    /// As Python prints it.
    pub value: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Tensor {
    pub shape: Vec<i64>,
    pub strides: Vec<i64>,
    pub dtype: String,
    /// Bytes.
    pub element: u64,
    pub storage: Storage,
    pub low: Option<Element>,
    pub high: Option<Element>,
}

#[derive(Debug, Deserialize)]
pub struct Element {
    pub value: String,
    pub index: Vec<i64>,
    pub address: u64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Storage {
    pub address: u64,
    pub bytes: u64,
    /// Microseconds on the machine's monotonic clock.
    pub born: u64,
    pub freed: bool,
    pub stack: Vec<Frame>,
}

impl Op {
    /// The thread's last call that did not end well. Earlier ones raised errors that were handled.
    pub fn read(folder: &Path, pid: u32, thread: u32) -> Option<Self> {
        let start = format!("op-{pid}-{thread}-");
        let names = std::fs::read_dir(folder).ok()?.flatten().map(|entry| entry.file_name());
        let last = names.filter(|name| name.to_string_lossy().starts_with(&start)).max()?;
        serde_json::from_slice(&std::fs::read(folder.join(last)).ok()?).ok()
    }

    pub fn tensors(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.arguments
            .iter()
            .filter_map(|argument| Some((&*argument.name, argument.tensor.as_ref()?)))
    }

    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.tensors().find(|&(own, _)| own == name).map(|(_, tensor)| tensor)
    }

    pub fn integer(&self, name: &str) -> Option<i64> {
        self.arguments.iter().find(|argument| argument.name == name)?.value.as_ref()?.parse().ok()
    }

    /// Sentences for a report.
    pub fn facts(&self, own: &OwnCode) -> Vec<String> {
        let tensors = self
            .tensors()
            .take(TENSORS_SHOWN)
            .map(|(name, tensor)| format!("{name}: {}", tensor.describe()));
        let tensors: Vec<String> = tensors.collect();
        let module =
            self.module.as_ref().map(|module| format!(" in module {module}")).unwrap_or_default();
        let given = (!tensors.is_empty())
            .then(|| format!("{}{module} was given {}", self.name, tensors.join("; ")));
        let forward = own.location(&self.forward).map(|frame| {
            let source =
                frame.source.as_ref().map(|source| format!(": `{source}`")).unwrap_or_default();
            format!("its forward op ran at {}{source}", frame.place())
        });
        given.into_iter().chain(forward).collect()
    }
}

impl Tensor {
    /// `int64 [512, 128], from 0 to 5003`
    fn describe(&self) -> String {
        let strides = if self.is_contiguous() {
            String::new()
        } else {
            format!(" with strides {:?}", self.strides)
        };
        let values =
            self.low.as_ref().zip(self.high.as_ref()).map(|(low, high)| match &*low.value {
                "nan" => format!(", with a NaN at {:?}", low.index),
                _ => format!(", from {} to {}", low.value, high.value),
            });
        format!("{} {:?}{strides}{}", self.dtype, self.shape, values.unwrap_or_default())
    }

    fn is_contiguous(&self) -> bool {
        let mut dimensions =
            self.shape.iter().zip(&self.strides).rev().filter(|&(&size, _)| size != 1);
        dimensions
            .try_fold(1i64, |wanted, (size, &stride)| {
                (stride == wanted).then(|| wanted.saturating_mul(*size))
            })
            .is_some()
    }
}

impl Storage {
    pub fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.bytes)
    }
}
