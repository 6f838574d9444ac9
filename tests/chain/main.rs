//! The protocol, the stores and the chain, in process and on a simulated disk.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[allow(dead_code)]
#[path = "../support/forge.rs"]
mod forge;
#[path = "../support/image.rs"]
mod image;
#[allow(dead_code)]
#[path = "../support/process.rs"]
mod process;
#[path = "../support/rig.rs"]
mod rig;
#[path = "../support/sim_disk.rs"]
mod sim_disk;

// As in the binary. It also makes the long runs a fifth faster.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

mod absences;
mod branches;
mod codecs;
mod conversion;
mod crash;
mod damage;
mod deep;
mod flips;
mod forcing;
mod format;
mod hangs;
mod invalid;
mod model;
mod opening;
mod pacing;
mod restarts;
mod room;
mod segments;
mod steps;
mod stores;
mod tamper;
mod timers;
mod torn;
mod tree;
mod turns;
mod unforced;
mod vectors;
