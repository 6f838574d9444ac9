//! Ting: a proof-of-work blockchain node that never loses what it acknowledged.
//!
//! Each module imports only from the groups above its own.

pub mod error;

mod meters;
mod parallel;
pub mod protocol;
pub mod signal;

pub mod disk;
pub mod programs;
pub mod tree;
pub mod vm;

pub mod config;
mod socket;

pub mod execute;

pub mod store;

pub mod chain;

pub mod query;

pub mod mempool;

pub mod api;
pub mod repair;

pub mod control;
mod metrics;
mod miner;
mod rest;

pub mod node;

pub mod cli;
