#![doc = include_str!("../docs/library.md")]
// Some items serve only tests and benchmarks, which reach them through `internals`.
#![cfg_attr(not(feature = "internals"), allow(dead_code, unused_imports))]

// Each module imports only from the groups above its own. Those that tests reach are declared twice,
// because rustfmt would not find a module that a macro declares.

#[cfg(feature = "internals")]
pub mod error;
#[cfg(not(feature = "internals"))]
mod error;

mod buffered;
mod meters;
mod parallel;
#[cfg(feature = "internals")]
pub mod protocol;
#[cfg(not(feature = "internals"))]
mod protocol;
#[cfg(feature = "internals")]
pub mod signal;
#[cfg(not(feature = "internals"))]
mod signal;
#[cfg(feature = "internals")]
pub mod warning;
#[cfg(not(feature = "internals"))]
mod warning;

#[cfg(feature = "internals")]
pub mod disk;
#[cfg(not(feature = "internals"))]
mod disk;
pub mod programs;
#[cfg(feature = "internals")]
pub mod tree;
#[cfg(not(feature = "internals"))]
mod tree;
#[cfg(feature = "internals")]
pub mod vm;
#[cfg(not(feature = "internals"))]
mod vm;

#[cfg(feature = "internals")]
pub mod config;
#[cfg(not(feature = "internals"))]
mod config;
mod socket;

#[cfg(feature = "internals")]
pub mod execute;
#[cfg(not(feature = "internals"))]
mod execute;

#[cfg(feature = "internals")]
pub mod store;
#[cfg(not(feature = "internals"))]
mod store;

#[cfg(feature = "internals")]
pub mod chain;
#[cfg(not(feature = "internals"))]
mod chain;

#[cfg(feature = "internals")]
pub mod query;
#[cfg(not(feature = "internals"))]
mod query;

#[cfg(feature = "internals")]
pub mod mempool;
#[cfg(not(feature = "internals"))]
mod mempool;
#[cfg(feature = "internals")]
pub mod p2p;
#[cfg(not(feature = "internals"))]
mod p2p;

#[cfg(feature = "internals")]
pub mod api;
#[cfg(not(feature = "internals"))]
mod api;
#[cfg(feature = "internals")]
pub mod repair;
#[cfg(not(feature = "internals"))]
mod repair;

#[cfg(feature = "internals")]
pub mod control;
#[cfg(not(feature = "internals"))]
mod control;
mod metrics;
mod miner;
#[cfg(feature = "internals")]
pub mod net;
#[cfg(not(feature = "internals"))]
mod net;
mod rest;

#[cfg(feature = "internals")]
pub mod node;
#[cfg(not(feature = "internals"))]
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
