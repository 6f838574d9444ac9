//! The `mempool` role: transactions that wait for a block, and the templates made of them.
//!
//! All of it is policy, none of it consensus. It reads the chain through views only.

mod admit;
mod deferred;
mod follow;
mod pool;
mod template;

use std::num::NonZeroUsize;
use std::sync::Arc;

pub use admit::{Rejection, Sender, Submitted};
pub use deferred::{DEFERRED_FILE, DeferredItem};
use lru::LruCache;
use parking_lot::RwLock;
pub use pool::Pool;

use crate::chain::Setup;
use crate::config::Config;
use crate::error::Result;
use crate::protocol::{ContractId, Hash, Limits, TxId};
use crate::store::{BlockKey, Reader};

/// How many of the operator's mined transactions are still known as the operator's if a
/// reorganization brings them back.
const OPERATORS_REMEMBERED: NonZeroUsize = NonZeroUsize::new(4_096).unwrap();

pub struct Mempool {
    setup: Setup,
    reader: Reader,
    min_fee: u64,
    reward_to: Option<Hash>,
    votes: Limits,
    /// The genesis program that takes fees and pays rewards, if the network has it.
    coin: Option<ContractId>,
    /// Others read it without waiting for this role.
    pool: Arc<RwLock<Pool>>,
    deferred: deferred::Deferred,
    budget: admit::Budget,
    operators_mined: LruCache<TxId, ()>,
    /// The block that the pool has caught up with.
    tip: BlockKey,
}

impl Mempool {
    pub fn open(setup: Setup, reader: Reader, config: &Config) -> Result<Self> {
        let view = reader.view()?;
        let genesis = &setup.network.genesis;
        let mut mempool = Self {
            min_fee: config.min_fee(genesis),
            reward_to: config.reward_to,
            votes: config.votes.into(),
            coin: setup.network.coin(),
            pool: Arc::new(RwLock::new(Pool::new(config.mempool_mib.bytes()))),
            deferred: deferred::Deferred::load(&setup.dir, &view)?,
            budget: admit::Budget::new(setup.dir.uptime()),
            operators_mined: LruCache::new(OPERATORS_REMEMBERED),
            tip: view.metadata.tip,
            setup,
            reader,
        };
        mempool.release_deferred(&view)?;
        Ok(mempool)
    }

    pub fn pool(&self) -> Arc<RwLock<Pool>> {
        self.pool.clone()
    }
}
