//! The real binary, with real files and loopback sockets.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[allow(dead_code)]
#[path = "../support/forge.rs"]
mod forge;
#[allow(dead_code)]
#[path = "../support/image.rs"]
mod image;
#[allow(dead_code)]
#[path = "../support/process.rs"]
mod process;
#[allow(dead_code)]
#[path = "../support/rig.rs"]
mod rig;
#[allow(dead_code)]
#[path = "../support/sim_disk.rs"]
mod sim_disk;

mod audit;
mod bad_input;
mod blocks;
mod first_run;
mod kills;
mod lifecycle;
mod offline;
mod repair;
