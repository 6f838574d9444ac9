//! What the threads of `mempool` and `miner` receive.

use std::sync::Weak;

use crate::mempool::{self, Instruction, Lookup, Sent, Submitted};
use crate::protocol::{Block, Transaction};
use crate::query::Answer;
use crate::signal::Reply;
use crate::store::BlockKey;

pub enum PoolCommand {
    /// From a client.
    Submit(Transaction, Reply<Answer<Submitted>>),
    Obey(Instruction, Reply<Answer<Sent>>),
    /// From `net`, which does not wait for the reply. The reply has those that must wait for the budget.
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
