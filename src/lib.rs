//! Ting: a proof-of-work blockchain node that never loses what it acknowledged.
//!
//! Each module imports only from those declared above it.

pub mod error;

pub mod protocol;

pub mod vm;

pub mod programs;
