//! Peers, transactions, mining and votes: in simulation, and between real processes on loopback.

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

mod bank;
mod cable;
mod puppet;
mod server;
mod world;

mod addresses;
mod convergence;
mod deferred;
mod fees;
mod five_nodes;
mod mempool;
mod money;
mod offences;
mod payments;
mod payroll;
mod sockets;
mod stuck;
mod syncing;
mod walkthrough;
mod wire;
