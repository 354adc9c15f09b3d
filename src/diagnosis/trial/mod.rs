//! What a rerun shows.
