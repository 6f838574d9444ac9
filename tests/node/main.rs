//! The real binary, with real files and loopback sockets.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[allow(dead_code)]
#[path = "../support/forge.rs"]
mod forge;
#[allow(dead_code)]
#[path = "../support/process.rs"]
mod process;

mod first_run;
