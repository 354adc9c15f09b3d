//! What reruns show, beyond what one run can.

pub mod same;
