//! The variables that change how GPU software behaves.

use std::collections::BTreeMap;

use crate::redact::{REDACTED, is_secret_variable};

/// TensorFlow's are spelt out because Terraform keeps secrets under TF_ too.
const PREFIXES: &str = "CUDA_ CUDNN_ CUBLAS CUDBG_ NCCL_ TORCH_ TORCHINDUCTOR_ PYTORCH_ XLA_ JAX_ \
    MXNET_ CUPY_ TRITON_ NVSHMEM_ NUMBA_CUDA TF_CPP_ TF_CUDNN_ TF_GPU_ TF_FORCE_ TF_XLA_ TF_ENABLE_";
const NAMES: &str = "LD_LIBRARY_PATH LD_PRELOAD PYTHONPATH CONDA_PREFIX VIRTUAL_ENV OMP_NUM_THREADS \
    NVIDIA_VISIBLE_DEVICES NVIDIA_DRIVER_CAPABILITIES NVIDIA_TF32_OVERRIDE NVIDIA_DISABLE_REQUIRE";
/// Parts of the names of those that point at other machines.
const ADDRESSES: &str = "ADDR HOST COMM_ID ENDPOINT SERVER _URL";

pub fn that_matter(variables: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let matters = |name: &str| {
        NAMES.split(' ').any(|known| known == name)
            || PREFIXES.split(' ').any(|p| name.starts_with(p))
    };
    let shown = |(name, value): (&String, &String)| {
        let hidden =
            is_secret_variable(name, value) || ADDRESSES.split(' ').any(|p| name.contains(p));
        (name.clone(), if hidden { REDACTED.to_owned() } else { value.clone() })
    };
    variables.iter().filter(|(name, _)| matters(name)).map(shown).collect()
}
