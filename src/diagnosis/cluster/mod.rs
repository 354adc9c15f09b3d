//! Merges the ranks of a job, and compares jobs.
