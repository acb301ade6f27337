//! Counters and sensors, one module a source. A failed read is an error, never a value.

#![forbid(unsafe_code)]

pub mod nvml;
