//! Trying a transaction at the tip, to learn whether it can be mined and what it takes of a block.

use std::ops::{ControlFlow, Range};

use super::Mempool;
use super::debit::Debit;
use super::pool::Entry;
use super::rejection::{NotTaken, Rejection, Verdict};
use crate::error::{Result, StorageError};
use crate::programs::coin::{self, Account, PublicKey};
use crate::protocol::{
    Action, Capacity, EMPTY_BLOCK_BYTES, Limits, Receipt, RecordKey, Transaction, TxId, Usage,
    encode, encoded_len,
};
use crate::store::Lineage;
use crate::store::{BlockKey, Place, Subject, View};
use crate::vm::{Applied, BlockContext, Outcome, Run, Slice, State, Trap, status_name};

/// The block after a tip.
#[derive(Clone, Copy)]
pub(super) struct NextBlock {
    parent: BlockKey,
    pub height: u64,
    pub limits: Limits,
    /// What the block uses with nothing in it but this node's reward.
    empty: Usage,
}

/// The tip's state, but for one record, which is given with its value.
struct Assuming<'a>(&'a View, Option<(RecordKey, Vec<u8>)>);

impl State for Assuming<'_> {
    fn length(&self, key: &RecordKey) -> Result<Option<u64>> {
        match &self.1 {
            Some((assumed, value)) if assumed == key => Ok(Some(value.len() as u64)),
            _ => State::length(self.0, key),
        }
    }

    fn read(&self, key: &RecordKey, range: Range<u64>) -> Result<Option<Slice>> {
        match &self.1 {
            Some((assumed, value)) if assumed == key => Ok(Some(Slice::of(value, range))),
            _ => State::read(self.0, key, range),
        }
    }
}

pub(super) fn usage_of(transaction: &Transaction, receipt: &Receipt) -> Usage {
    let mut usage =
        Usage { data: encoded_len(transaction) + encoded_len(receipt), ..Usage::default() };
    usage.add(receipt);
    usage
}

/// The first canonical place of a transaction at these heights, nearly always by the index alone.
/// Only one whose id was ground to begin with the same 64 bits could be taken for it.
pub(super) fn find_occurrence(view: &View, id: TxId, heights: (u64, u64)) -> Result<Option<Place>> {
    let mut found = None;
    view.blocks_with(&Subject::Transaction(id), heights, u64::MAX, |block, position| {
        found = match view.shares_history(&block)?.then(|| view.block(&block)) {
            None => Some(Place { block, position, index: 0 }),
            Some(Err(StorageError::Unreadable { .. })) => None,
            Some(body) => Subject::Transaction(id).places(&body?).next(),
        };
        Ok(if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    Ok(found)
}

pub(super) fn is_on_chain(view: &View, id: TxId) -> Result<bool> {
    Ok(find_occurrence(view, id, (0, u64::MAX))?.is_some())
}

/// Where a signed transaction spent its nonce, if it has. A miner can include it as a trap any
/// number of times, so this gives up after `most_blocks`.
pub(super) fn find_success(view: &View, id: TxId, most_blocks: usize) -> Verdict<Option<Place>> {
    let (subject, mut found, mut blocks) = (Subject::Transaction(id), None, 0);
    view.blocks_with(&subject, (0, u64::MAX), u64::MAX, |block, _| {
        let block = view.block(&block)?;
        found = subject
            .places(&block)
            .find(|place| block.receipts[place.position as usize].status == 0);
        blocks += 1;
        Ok(if found.is_some() || blocks > most_blocks {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        })
    })?;
    Ok(if blocks > most_blocks { Err(Rejection::Untraced) } else { Ok(found) })
}

impl Mempool {
    pub(super) fn next_block(&mut self, view: &View) -> Result<NextBlock> {
        let parent = view.metadata.tip;
        if let Some(next) = self.next_block.filter(|next| next.parent == parent) {
            return Ok(next);
        }
        let limits = view.child_limits(&self.setup.network.genesis, &parent)?;
        let data = EMPTY_BLOCK_BYTES + self.producer_data().len() as u64;
        let empty = Usage { data, ..Usage::default() };
        let mut next = NextBlock { parent, height: parent.height + 1, limits, empty };
        if let Some(claim) = self.claim()
            && let Ok(outcome) = self.run(view, &next, &claim, None, u64::MAX)?
        {
            next.empty = next.empty.plus(&usage_of(&claim, &outcome.receipt));
        }
        if self.next_block.replace(next).is_some_and(|last| last.limits != limits) {
            self.pool.write().weigh_again(&limits);
        }
        Ok(next)
    }

    pub(super) fn producer_data(&self) -> Vec<u8> {
        self.reward_to.map_or(vec![], Vec::from)
    }

    /// The transaction that this node's blocks begin with.
    pub(super) fn claim(&self) -> Option<Transaction> {
        self.coin.filter(|_| self.reward_to.is_some()).map(coin::claim_reward)
    }

    pub(super) fn account(&self, view: &View, key: &PublicKey) -> Result<Account> {
        self.coin.map_or(Ok(Account::default()), |coin| crate::query::account(view, &coin, key))
    }

    /// Runs a transaction alone, with its sender's account as given. The inner error is the block
    /// limit that it passes.
    fn run(
        &self,
        view: &View,
        next: &NextBlock,
        transaction: &Transaction,
        sender: Option<(PublicKey, Account)>,
        most_compute: u64,
    ) -> Result<Result<Outcome, Capacity>> {
        // Whoever mines a signed transaction takes its fee, which has a cost of its own.
        let producer_data = match sender {
            Some(_) => self.reward_to.unwrap_or_default().into(),
            None => self.producer_data(),
        };
        let context = BlockContext {
            chain_id: self.setup.network.chain_id,
            height: next.height,
            time_ms: self.setup.clock.time_ms(),
            producer_data: &producer_data,
            limits: next.limits,
        };
        let record = |(coin, (key, account))| (Account::record_key(&coin, &key), encode(&account));
        let state = Assuming(view, self.coin.zip(sender).map(record));
        let mut run = Run::new(&self.setup.vm, &state, context);
        Ok(match run.apply_within(transaction, most_compute, u64::MAX)? {
            Applied::Done(outcome) => Ok(outcome),
            Applied::BlockFull(capacity) => Err(capacity),
        })
    }

    /// Refuses a transaction that is too long for the pool or for a block, without running it.
    pub(super) fn check_size(
        &mut self,
        view: &View,
        transaction: &Transaction,
    ) -> Result<(), NotTaken> {
        let (bytes, limit) =
            (encoded_len(transaction), self.pool.read().largest_transaction_bytes());
        let next = self.next_block(view)?;
        if bytes > limit {
            Err(Rejection::TooLarge { bytes, limit }.into())
        } else if next.empty.data + bytes > next.limits.data {
            Err(Rejection::NeverFits(Capacity::Data).into())
        } else {
            Ok(())
        }
    }

    /// Runs an entry's transaction, and gives the entry with what it used. `signed` has the
    /// sender's account after its earlier transactions. A signed one must not trap.
    pub(super) fn check(
        &mut self,
        view: &View,
        entry: Entry,
        signed: Option<(Debit, Account)>,
    ) -> Result<Entry, NotTaken> {
        self.check_size(view, &entry.transaction)?;
        if let Some((debit, account)) = signed {
            debit.check_against(account)?;
        }
        let next = self.next_block(view)?;
        // Where blocks are huge, a call that pays nothing is not worth running to its end twice.
        let most_compute = match (signed, &entry.transaction.action) {
            (None, Action::Call { .. }) => next.limits.compute.min(Limits::PRODUCTION.compute),
            _ => next.limits.compute,
        };
        let sender = signed.map(|(debit, account)| (debit.sender, account));
        let ran = self.run(view, &next, &entry.transaction, sender, most_compute)?;
        if entry.serial.is_none() {
            self.budget.spend(ran.as_ref().map_or(most_compute, |outcome| outcome.receipt.compute));
        }
        if ran == Err(Capacity::Compute) && most_compute < next.limits.compute {
            return Ok(entry);
        }
        let Outcome { receipt, trap, .. } = ran.map_err(Rejection::NeverFits)?;
        let usage = usage_of(&entry.transaction, &receipt);
        if let Some(capacity) = next.empty.plus(&usage).exceeded(&next.limits) {
            return Err(Rejection::NeverFits(capacity).into());
        }
        if receipt.status != 0 && (signed.is_some() || receipt.status == Trap::ModuleRefused as u8)
        {
            let cause = trap.unwrap_or_else(|| status_name(receipt.status).into());
            return Err(Rejection::Traps(cause).into());
        }
        let mut entry = entry.using(usage, &next.limits);
        entry.debit = signed.map(|(debit, _)| debit);
        Ok(entry)
    }

    /// A wrong signature explains whatever else seemed wrong with a signed transaction.
    pub(super) fn blame_signature(&self, transaction: &Transaction, cause: NotTaken) -> NotTaken {
        let chain_id = self.setup.network.chain_id;
        let is_forged = |coin| !coin::is_signed(chain_id, coin, transaction);
        match cause {
            NotTaken::Rejected(_) if self.coin.is_some_and(is_forged) => {
                Rejection::BadSignature.into()
            }
            cause => cause,
        }
    }
}
