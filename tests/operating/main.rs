//! The real binary as its clients and its operator meet it: REST, history, files and signals.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[allow(dead_code)]
#[path = "../support/forge.rs"]
mod forge;
#[allow(dead_code)]
#[path = "../support/process.rs"]
mod process;

mod crowd;
mod feed;
mod files;
mod filesystems;
mod gate;
mod history;
mod library;
mod limits;
mod mounts;
mod outsiders;
mod pipes;
mod places;
mod records;
mod rest;
mod running;
mod served;
mod watching;
