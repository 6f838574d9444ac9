//! Executing a block, and checking all that it commits to.

use super::pending::Pending;
use crate::error::Result;
use crate::protocol::{Capacity, CheckedBlock, Hash, Header, Limits};
use crate::vm::{Applied, BlockContext, Run, Vm};

/// What executing a block found. A local failure is an `Err` around this, never a verdict.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub enum Verdict {
    Valid,
    Invalid(Fault),
}

/// Why a block is invalid.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("it passes its {0} limit")]
    OverLimit(Capacity),
    #[error("it has {receipts} receipts for {transactions} transactions")]
    ReceiptCount { receipts: usize, transactions: usize },
    #[error("executing its transaction {0} gives another receipt than it has")]
    Receipt(usize),
    #[error("executing it gives state root {found}, not the {committed} of its header")]
    StateRoot { found: Hash, committed: Hash },
}

/// What the programs in a block see of it.
pub fn context<'a>(header: &Header, producer_data: &'a [u8], limits: Limits) -> BlockContext<'a> {
    let Header { chain_id, height, time_ms, .. } = *header;
    BlockContext { chain_id, height, time_ms, producer_data, limits }
}

impl Pending<'_> {
    /// Executes the next block. The state has its changes only if it is valid.
    pub fn execute(&mut self, vm: &Vm, block: &CheckedBlock, limits: Limits) -> Result<Verdict> {
        let invalid = |fault| Ok(Verdict::Invalid(fault));
        let (receipts, transactions) = (block.receipts.len(), block.transactions.len());
        if receipts != transactions {
            return invalid(Fault::ReceiptCount { receipts, transactions });
        }
        // The receipts may lie, but then they differ from ours below.
        if let Some(capacity) = block.usage().exceeded(&limits) {
            return invalid(Fault::OverLimit(capacity));
        }
        let mut run = Run::new(vm, self, context(&block.header, &block.producer_data, limits));
        for (position, (transaction, receipt)) in
            block.transactions.iter().zip(&block.receipts).enumerate()
        {
            match run.apply(transaction)? {
                Applied::Done(outcome) if outcome.receipt == *receipt => {}
                Applied::Done(_) => return invalid(Fault::Receipt(position)),
                Applied::BlockFull(capacity) => return invalid(Fault::OverLimit(capacity)),
            }
        }
        let (values, committed) = (run.finish(), block.header.state_root);
        match self.apply(values, Some(&committed))? {
            found if found == committed => Ok(Verdict::Valid),
            found => invalid(Fault::StateRoot { found, committed }),
        }
    }
}
