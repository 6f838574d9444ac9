//! What the roles' threads receive.

use crossbeam::channel::{Receiver, Sender};

use crate::chain::{Accepted, Arrival, BlockRef, MarkError, Source};
use crate::mempool::{self, DeferredItem, Rejection, Submitted};
use crate::protocol::{Block, BlockId, Transaction, TxId};
use crate::query::Answer;
use crate::store::{BlockKey, Cursor};

/// Has room for its one answer, so no role ever waits to give it.
pub type Reply<T> = Sender<T>;

/// Blocks for `chain`. A sender waits for the reply before it sends more, and so the queue holds
/// at most one batch, of bounded size, for each of a bounded number of senders.
pub struct BlockBatch {
    pub blocks: Vec<Arrival>,
    pub source: Source,
    pub reply: Reply<Vec<Accepted>>,
}

/// Taken before any block.
pub enum ChainCommand {
    Invalidate(BlockRef, Reply<Result<BlockId, MarkError>>),
    Reconsider(BlockRef, Reply<Result<BlockId, MarkError>>),
    /// The commit interval has passed.
    Force,
    /// Force, and wait until `release` disconnects.
    HoldCommits {
        release: Receiver<()>,
        reply: Reply<Cursor>,
    },
}

pub enum PoolCommand {
    Submit(Transaction, mempool::Sender, Reply<Answer<Result<Submitted, Rejection>>>),
    Template(Reply<Block>),
    /// Answers once the pool has caught up with the chain.
    Deferred(Reply<Vec<DeferredItem>>),
    DropDeferred(TxId, Reply<bool>),
}

/// Mine one block.
pub struct MineCommand(pub Reply<Answer<BlockKey>>);
