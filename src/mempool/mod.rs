//! The `mempool` role: transactions that wait for a block, and the templates made of them.
//!
//! All of it is policy, none of it consensus. It reads the chain through views only.
//!
//! ```text
//! admit     what strangers send ─────────────────────────┐
//! send      what the operator sends ─▶ deferred ─▶ offer ─┴▶ pool ─▶ template
//! follow    takes what is mined out of both, and puts back what a reorganization undoes
//! ```
//!
//! Only `deferred` is stored. It has each of the operator's transactions until it is well confirmed.

mod admit;
mod check;
mod debit;
mod deferred;
mod follow;
mod offer;
mod pool;
mod rejection;
mod replace;
mod report;
mod send;
mod sign;
mod template;
mod weight;

use std::sync::Arc;

pub use admit::{Sender, Submitted};
pub use deferred::{
    DEFERRED_FILE, MAX_DEFERRED_FILE_BYTES, check_deferred_file, set_aside_warning,
};
use parking_lot::RwLock;
pub use pool::Pool;
#[cfg(feature = "internals")]
pub use rejection::Rejection;
pub use report::{Lookup, Report, Stage};
pub use send::{Draft, Instruction, Sending, Sent};

use crate::chain::Setup;
use crate::config::Config;
use crate::error::Result;
use crate::programs::coin::PublicKey;
use crate::protocol::{ContractId, Limits};
use crate::store::{BlockKey, Reader};

pub struct Mempool {
    setup: Setup,
    reader: Reader,
    min_fee: u64,
    reward_to: Option<PublicKey>,
    votes: Limits,
    /// The genesis program that takes fees and pays rewards, if the network has it.
    coin: Option<ContractId>,
    /// Others read it without waiting for this role.
    pool: Arc<RwLock<Pool>>,
    deferred: deferred::Deferred,
    budget: admit::Budget,
    next_block: Option<check::NextBlock>,
    /// The block that the pool and the deferred transactions have caught up with.
    tip: BlockKey,
    /// About the operator's transactions that are stuck or have failed.
    warnings: Arc<RwLock<Vec<String>>>,
}

impl Mempool {
    pub fn open(setup: Setup, reader: Reader, config: &Config) -> Result<Self> {
        let (coin, pool_bytes) = (setup.network.coin(), config.mempool_mib.bytes());
        let (deferred, tip) =
            deferred::Deferred::load(&setup.dir, coin, pool_bytes, &reader.view()?)?;
        let mut mempool = Self {
            min_fee: config.min_fee(&setup.network.genesis),
            reward_to: config.reward_to.map(|key| key.0),
            votes: config.votes.into(),
            coin,
            pool: Arc::new(RwLock::new(Pool::new(pool_bytes))),
            deferred,
            budget: admit::Budget::new(setup.clock.uptime()),
            next_block: None,
            tip,
            warnings: Arc::default(),
            setup,
            reader,
        };
        let view = mempool.catch_up()?;
        mempool.offer(&view)?;
        Ok(mempool)
    }

    /// For a clean stop. Nothing is lost without it.
    pub fn close(self) -> Result<()> {
        rejection::verdict(self.deferred.close(self.tip)).map(drop)
    }

    pub fn pool(&self) -> Arc<RwLock<Pool>> {
        self.pool.clone()
    }

    pub fn warnings(&self) -> Arc<RwLock<Vec<String>>> {
        self.warnings.clone()
    }
}
