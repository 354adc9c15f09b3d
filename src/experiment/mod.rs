//! Loops that ask for more runs: `bisect` and `repro`.
