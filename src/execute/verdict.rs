//! Executing a block, and checking all that it commits to.

use super::pending::Pending;
use super::proved::Proved;
use crate::error::Result;
use crate::protocol::{Capacity, CheckedBlock, Hash, Header, Limits, Receipt};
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

impl Proved<'_> {
    /// Executes a block alone, and checks all of it. Only this can find a block invalid.
    pub fn judge(&self, vm: &Vm, block: &CheckedBlock, limits: Limits) -> Result<Verdict> {
        let mut run = Run::new(vm, self, context(&block.header, &block.producer_data, limits));
        if let Err(fault) = apply(&mut run, block, &limits, |ours, theirs| ours == *theirs)? {
            return Ok(Verdict::Invalid(fault));
        }
        let (found, committed) = (self.root_after(&run.finish())?, block.header.state_root);
        Ok(match found == committed {
            true => Verdict::Valid,
            false => Verdict::Invalid(Fault::StateRoot { found, committed }),
        })
    }
}

impl Pending<'_> {
    /// Executes the next block, and takes its changes unless it looks invalid. It reads no row of
    /// the tree: the state root and the receipts' growth go into the effects as claims, which the
    /// store checks before it commits them.
    pub fn execute(&mut self, vm: &Vm, block: &CheckedBlock, limits: Limits) -> Result<bool> {
        let context = context(&block.header, &block.producer_data, limits);
        // A bad signature usually makes its transaction trap. One that does not costs a second run.
        let mut assuming = block.receipts.iter().all(|receipt| receipt.status == 0);
        loop {
            let (mut run, mut footprints) = (Run::unmeasured(vm, self, context), vec![]);
            if std::mem::take(&mut assuming) {
                run.assume_signatures();
            }
            let applied = apply(&mut run, block, &limits, |ours, theirs| {
                footprints.push(ours.growth.wrapping_sub(theirs.growth));
                Receipt { growth: theirs.growth, ..ours } == *theirs
            })?;
            if !run.confirm_signatures() {
                continue;
            }
            if applied.is_ok() {
                let written = run.into_written();
                self.push(written, block.header.state_root, &footprints);
            }
            return Ok(applied.is_ok());
        }
    }
}

/// Runs a block's transactions. `agrees` compares each receipt of ours with the block's.
fn apply(
    run: &mut Run<'_>,
    block: &CheckedBlock,
    limits: &Limits,
    mut agrees: impl FnMut(Receipt, &Receipt) -> bool,
) -> Result<Result<(), Fault>> {
    let (receipts, transactions) = (block.receipts.len(), block.transactions.len());
    if receipts != transactions {
        return Ok(Err(Fault::ReceiptCount { receipts, transactions }));
    }
    // The receipts may lie, but then they differ from ours below.
    if let Some(capacity) = block.usage().exceeded(limits) {
        return Ok(Err(Fault::OverLimit(capacity)));
    }
    for (position, (transaction, receipt)) in
        block.transactions.iter().zip(&block.receipts).enumerate()
    {
        let ours = match run.apply(transaction)? {
            Applied::Done(outcome) => outcome.receipt,
            Applied::BlockFull(capacity) => return Ok(Err(Fault::OverLimit(capacity))),
        };
        if !agrees(ours, receipt) {
            return Ok(Err(Fault::Receipt(position)));
        }
    }
    Ok(Ok(()))
}
