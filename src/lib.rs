#![doc = include_str!("../docs/library.md")]

// Each module imports only from the groups above its own.

mod buffered;
mod byte_cache;
mod clock;
mod error;
mod meters;
mod parallel;
mod protocol;
mod signal;
mod warning;

mod disk;
pub mod programs;
mod tree;
mod vm;

mod config;
mod execute;
mod socket;

mod store;

mod chain;

mod query;

mod mempool;
mod p2p;

mod api;
mod repair;

mod control;
mod metrics;
mod miner;
mod net;
mod rest;

mod node;

// For `main.rs`.
#[doc(hidden)]
pub mod cli;
mod library;

pub use api::PushResult as Submitted;
pub use chain::BlockRef;
pub use execute::dev_genesis;
pub use library::{Chain, View};
pub use protocol::{
    Action, BlockId, ChainId, CodeHash, ContractId, Genesis, Hash, Hex, Limits, RecordKey,
    Transaction, TxId,
};
pub use query::{
    BlockStatus, BlockSummary, EventFilter, EventItem, Failure as Error, FeedItem, FeedKind,
    Kind as ErrorKind, List, Occurrence, Page, ReceiptJson, Record, Status,
};
pub use tree::{Proof, ProofError, ProofLeaf};

/// The private modules, for this crate's tests, benchmarks and fuzz targets.
#[cfg(feature = "internals")]
pub mod internals {
    macro_rules! open {
        ($($module:ident)*) => { $(pub mod $module { pub use crate::$module::*; })* };
    }
    open!(api chain clock config control disk error execute mempool net node p2p parallel protocol);
    open!(query repair rest signal store tree vm warning);
}
