//! What the roles' threads receive.

use std::sync::{Arc, Weak};

use crossbeam::channel::{Receiver, Sender};

use crate::chain::{Accepted, Arrival, BlockRef, MarkError, PeerBatch, PeerReport, Source, Tip};
use crate::mempool::{self, Instruction, Lookup, Sent, Submitted};
use crate::protocol::{Block, BlockId, Transaction};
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

/// From `net`, which has one out at a time, of bounded size. It does not wait for the reply, so
/// `Peers::answered` is rung after it.
pub struct PeerCommand {
    pub batch: PeerBatch,
    pub reply: Reply<PeerReport>,
}

/// The operator's: taken before any block, and a long step gives way to one.
pub enum ChainCommand {
    Invalidate(BlockRef, Reply<Result<BlockId, MarkError>>),
    Reconsider(BlockRef, Reply<Result<BlockId, MarkError>>),
    /// Force, and wait a moment for `release`. A message gets through only while the hold lasts.
    HoldCommits {
        release: Receiver<()>,
        reply: Reply<Cursor>,
    },
}

/// Work for `chain` that can wait for the end of a step.
pub enum Chore {
    /// The commit interval has passed.
    Force,
    ListTips(Reply<Arc<[Tip]>>),
}

pub enum PoolCommand {
    /// From a client.
    Submit(Transaction, Reply<Answer<Submitted>>),
    Obey(Instruction, Reply<Answer<Sent>>),
    /// From `net`, like a [`PeerCommand`]. The reply has those that must wait for the budget.
    Relayed(Vec<Transaction>, Reply<Vec<Transaction>>),
    Template(Reply<Block>),
    /// Answers once the pool has caught up with the chain.
    Report(Lookup, Reply<Vec<mempool::Report>>),
}

/// Mine one block.
pub struct MineCommand {
    pub reply: Reply<Answer<BlockKey>>,
    /// The work is given up once this has gone.
    pub asker: Weak<()>,
}
