//! The tables of messages. Of two entries that fit a line equally well, the earlier is used.

macro_rules! tables {
    ($($folder:literal: [$($name:literal,)*])*) => {
        /// Each table's name and text.
        pub const TABLES: &[(&str, &str)] =
            &[$($(($name, include_str!(concat!("data/", $folder, "/", $name, ".toml"))),)*)*];
    };
}

tables! {
    "products": [
        "comfyui",
        "containers",
        "deepspeed",
        "driver",
        "extensions",
        "hpc",
        "inference",
        "julia",
        "kernel-compilers",
        "llama",
        "mps",
        "nccl",
        "others",
        "paddle",
        "pytorch",
        "rapids",
        "schedulers",
        "sglang",
        "tensorflow",
        "tensorrt",
        "training",
        "triton",
        "vllm",
        "windows",
        "xla",
    ]
    "messages": [
        "cuda",
        "libraries",
        "host",
        "any",
    ]
}

#[cfg(test)]
mod tests {
    use std::fs;

    #[test]
    fn every_table_is_listed() {
        for folder in ["products", "messages"] {
            let folder = format!("{}/src/diagnosis/log/data/{folder}", env!("CARGO_MANIFEST_DIR"));
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                let is_it = |table: &(&str, &str)| path.file_stem().unwrap() == table.0;
                assert!(super::TABLES.iter().any(is_it), "{}", path.display());
            }
        }
    }
}
