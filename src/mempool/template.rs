//! A block template: the best transactions that fit, executed on the tip.
//!
//! A transaction may use far more in a block than when it was checked, by chance or by design. So
//! a paying one first gets no more than twice what it used then, and if it needs more it goes to
//! the back. Nothing that waits can thus use up the time or the room of one that behaves.

use std::collections::BTreeSet;

use super::Mempool;
use super::admit::Sender;
use super::check::usage_of;
use super::pool::{Entry, Rank};
use super::rejection::Rejection;
use super::weight::weight;
use crate::error::Result;
use crate::execute::{Proved, context};
use crate::programs::coin::PublicKey;
use crate::protocol::{Block, Capacity, Header, Limits, Transaction, Usage, encoded_len};
use crate::store::Lineage;
use crate::store::View;
use crate::vm::{Applied, Run};

/// How many transactions may run with all that is left of the block, and then not get in. Each may
/// waste a whole block's time.
const MISFITS_TRIED: usize = 8;

/// A block being filled.
struct Draft<'a> {
    run: Run<'a>,
    block: Block,
    usage: Usage,
    limits: Limits,
    /// How many transactions it had before any from the pool.
    alone: usize,
    misfits: usize,
    /// Keys with a transaction that was left out, so that their later ones cannot run.
    left_out: BTreeSet<PublicKey>,
}

#[derive(PartialEq)]
enum Fit {
    Added,
    /// It would take the block past this limit.
    NoRoom(Capacity),
    /// It trapped, or pays too little for what it took.
    Unpaid,
}

impl Draft<'_> {
    /// Runs a transaction within `most`, and adds it if it fits and `pays` accepts its status and usage.
    fn add(
        &mut self,
        transaction: &Transaction,
        most: Option<Usage>,
        pays: impl FnOnce(u8, &Usage) -> bool,
    ) -> Result<Fit> {
        if self.usage.data + encoded_len(transaction) > self.limits.data {
            return Ok(Fit::NoRoom(Capacity::Data));
        }
        let (compute, state) = most.map_or((u64::MAX, u64::MAX), |most| (most.compute, most.state));
        let receipt = match self.run.apply_within(transaction, compute, state)? {
            Applied::Done(outcome) => outcome.receipt,
            Applied::BlockFull(capacity) => return Ok(Fit::NoRoom(capacity)),
        };
        let used = usage_of(transaction, &receipt);
        let fit = match self.usage.plus(&used).exceeded(&self.limits) {
            Some(capacity) => Fit::NoRoom(capacity),
            None if pays(receipt.status, &used) => Fit::Added,
            None => Fit::Unpaid,
        };
        if fit == Fit::Added {
            self.usage = self.usage.plus(&used);
            self.block.transactions.push(transaction.clone());
            self.block.receipts.push(receipt);
        } else {
            self.run.revert_last();
        }
        Ok(fit)
    }

    /// Adds an entry unless it takes more than twice what it did when it was checked.
    fn add_as_checked(&mut self, entry: &Entry) -> Result<Fit> {
        let limits = self.limits;
        self.add(&entry.transaction, Some(entry.usage.plus(&entry.usage)), |status, used| {
            entry.may_end_with(status) && weight(used, &limits) / 2 <= entry.weight
        })
    }

    fn is_empty(&self) -> bool {
        self.block.transactions.len() == self.alone
    }

    /// Whether an entry fits, by what it used when it was checked. An empty draft tries any entry.
    fn has_room_for(&self, entry: &Entry) -> bool {
        self.is_empty() || self.usage.plus(&entry.usage).exceeded(&self.limits).is_none()
    }

    fn can_follow(&self, entry: &Entry) -> bool {
        entry.sender().is_none_or(|sender| !self.left_out.contains(&sender))
    }

    fn leave_out(&mut self, entry: &Entry) {
        self.left_out.extend(entry.sender());
    }
}

impl Mempool {
    /// A child of the tip that lacks only its nonce.
    pub fn template(&mut self) -> Result<Block> {
        let view = self.catch_up()?;
        let (empty, limits) = (self.empty_block(&view)?, self.next_block(&view)?.limits);
        // A damaged record must not make this node publish an invalid block.
        let state = Proved::new(&view, view.metadata.state_root);
        let (vm, producer_data) = (self.setup.vm.clone(), empty.producer_data.clone());
        let mut draft = Draft {
            run: Run::new(&vm, &state, context(&empty.header, &producer_data, limits)),
            usage: Usage { data: encoded_len(&empty), ..Usage::default() },
            block: empty,
            limits,
            alone: 0,
            misfits: 0,
            left_out: BTreeSet::new(),
        };
        if let Some(claim) = self.claim() {
            draft.add(&claim, None, |status, _| status == 0)?;
        }
        draft.alone = draft.block.transactions.len();
        let unruly = self.fill(&view, &mut draft)?;
        self.try_unruly(&view, &mut draft, unruly)?;

        let Draft { run, mut block, .. } = draft;
        block.header.state_root = state.root_after(&run.finish())?;
        block.commit_to_body();
        Ok(block)
    }

    fn empty_block(&self, view: &View) -> Result<Block> {
        let (genesis, parent) = (&self.setup.network.genesis, view.metadata.tip);
        let ancestry = view.ancestry(&parent)?;
        let earliest_ms = ancestry.earliest_time_ms(genesis).try_into().unwrap_or(u64::MAX);
        let header = Header {
            height: parent.height + 1,
            parent: parent.id,
            time_ms: self.setup.clock.time_ms().max(earliest_ms),
            target: ancestry.target(genesis),
            votes: self.votes,
            nonce: 0,
            ..ancestry.parent
        };
        let producer_data = self.producer_data();
        Ok(Block { header, producer_data, transactions: vec![], receipts: vec![] })
    }

    /// Goes through the whole pool. Returns the paying transactions that did not behave as when
    /// they were checked, with the later ones of their keys.
    fn fill(&mut self, view: &View, draft: &mut Draft<'_>) -> Result<Vec<(Rank, Entry)>> {
        let (mut unruly, mut unruly_keys, mut operators_wait) = (vec![], BTreeSet::new(), false);
        let order = self.pool.read().mining_order();
        for (rank, entry) in order {
            if entry.sender().is_some_and(|sender| unruly_keys.contains(&sender)) {
                unruly.push((rank, entry));
            } else if !draft.can_follow(&entry) {
                continue;
            } else if let Some(serial) = entry.serial {
                // The operator's transactions run in the order sent, so none may pass one that
                // waits for the next block.
                operators_wait =
                    operators_wait || self.add_operators(view, draft, serial, &entry)?;
                if operators_wait {
                    draft.leave_out(&entry);
                }
            } else if !draft.has_room_for(&entry) {
                draft.leave_out(&entry);
            } else if entry.fee() == 0 && draft.misfits < MISFITS_TRIED {
                // Free transactions come last. One may depend on an earlier one, and so use more
                // than when it was checked alone.
                self.add_with_all_that_is_left(draft, rank, &entry)?;
            } else if draft.add_as_checked(&entry)? != Fit::Added {
                unruly_keys.extend(entry.sender());
                unruly.push((rank, entry));
            }
        }
        Ok(unruly)
    }

    /// Adds a transaction of the operator's, or withdraws it if it can never be added. True if it
    /// has to wait for the next block.
    fn add_operators(
        &mut self,
        view: &View,
        draft: &mut Draft<'_>,
        serial: u64,
        entry: &Entry,
    ) -> Result<bool> {
        let fit = draft.add(&entry.transaction, None, |status, _| entry.may_end_with(status))?;
        let rejection = match fit {
            Fit::Added => return Ok(false),
            Fit::NoRoom(_) if !draft.is_empty() => return Ok(true),
            Fit::NoRoom(capacity) => Rejection::NeverFits(capacity),
            Fit::Unpaid => Rejection::Traps("it would pay nothing in the next block".into()),
        };
        draft.leave_out(entry);
        self.withdraw(serial);
        self.note_outcome(view, serial, Err(rejection.into()))?;
        self.update_warnings();
        Ok(false)
    }

    /// Tries a stranger's transaction with all that is left of the block, and drops it if it shows
    /// that it can never be mined. `None` if `MISFITS_TRIED` leaves no time for it.
    fn add_with_all_that_is_left(
        &self,
        draft: &mut Draft<'_>,
        rank: Rank,
        entry: &Entry,
    ) -> Result<Option<Fit>> {
        let limits = draft.limits;
        let pays = |status, used: &Usage| {
            entry.may_end_with(status) && self.check_fee(entry.fee(), weight(used, &limits)).is_ok()
        };
        let has_time = draft.misfits < MISFITS_TRIED;
        let fit = has_time.then(|| draft.add(&entry.transaction, None, pays)).transpose()?;
        if fit != Some(Fit::Added) {
            draft.leave_out(entry);
            draft.misfits += 1;
        }
        if fit == Some(Fit::Unpaid) || (matches!(fit, Some(Fit::NoRoom(_))) && draft.is_empty()) {
            self.pool.write().remove_with_later(&rank);
        }
        Ok(fit)
    }

    /// Gives the transactions that `fill` put back what is left of the block. One that does not get
    /// in is checked again, within the budget, so that it is ranked by what it uses now.
    fn try_unruly(
        &mut self,
        view: &View,
        draft: &mut Draft<'_>,
        unruly: Vec<(Rank, Entry)>,
    ) -> Result<()> {
        for (rank, entry) in unruly.into_iter().filter(|(_, entry)| entry.serial.is_none()) {
            let is_tried = draft.can_follow(&entry) && draft.has_room_for(&entry);
            let fit =
                if is_tried { self.add_with_all_that_is_left(draft, rank, &entry)? } else { None };
            if fit == Some(Fit::Added) {
                continue;
            }
            draft.leave_out(&entry);
            if self.pool.write().remove(&rank).is_some() {
                _ = self.admit(view, entry.transaction, Sender::Client)?;
            }
            // If the new check finds it no heavier, it uses more only inside a block, and would
            // waste the time of every template.
            let mut pool = self.pool.write();
            let is_no_heavier = pool.entry(&entry.id).is_some_and(|new| new.weight <= entry.weight);
            if fit.is_some() && is_no_heavier {
                pool.remove_strangers(&entry.id);
            }
        }
        Ok(())
    }
}
