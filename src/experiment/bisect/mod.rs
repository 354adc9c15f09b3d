//! Plans the experiments.
