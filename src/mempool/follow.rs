//! Catching up with the chain: mined transactions leave the pool, and disconnected ones return.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Mempool;
use super::admit::Sender;
use super::check::find_occurrence;
use super::debit::Debit;
use super::deferred::{Item, Mined, NonceUse};
use crate::error::{Result, StorageError};
use crate::programs::coin::{self, PublicKey};
use crate::protocol::{CheckedBlock, Receipt, Transaction, TxId, encoded_len};
use crate::store::{BlockKey, View};

/// How many blocks are read from one view, and how deep strangers' transactions are taken back from.
const BLOCKS_AT_A_TIME: u64 = 256;

/// Strangers' transactions out of disconnected blocks, oldest first.
type Returning = Vec<(TxId, Transaction)>;

impl Mempool {
    /// Follows the chain to its tip, and returns a view of that tip.
    pub fn catch_up(&mut self) -> Result<View> {
        let (mut returning, mut view) = (vec![], self.reader.view()?);
        if self.tip == view.metadata.tip {
            return Ok(view);
        }
        let (mut spenders, mut went_back) = (BTreeSet::new(), false);
        loop {
            self.setup.vm.check_stop()?;
            went_back |= !view.is_canonical(&self.tip)?;
            let tip = view.metadata.tip;
            self.step_back(&view, &mut returning)?;
            for height in self.tip.height + 1..=tip.height.min(self.tip.height + BLOCKS_AT_A_TIME) {
                if returning.is_empty() && self.has_nothing_waiting() {
                    self.tip = tip;
                    break;
                }
                let block = view.canonical_at(height)?;
                match readable(&view, &block)? {
                    Some(body) => self.take_out_mined(block, &body, &mut returning, &mut spenders),
                    None => self.take_out_indexed(&view, block)?,
                }
                self.tip = block;
            }
            if self.tip == tip {
                break;
            }
            view = self.reader.view()?;
        }
        // A returning transaction may need an earlier nonce that is the operator's, so the
        // operator's are offered first.
        for (_, transaction) in returning {
            if let Some(debit) = Debit::of(self.coin, &transaction) {
                self.offer_signed(&view, &debit.sender)?;
            }
            _ = self.admit(&view, Arc::new(transaction), Sender::Chain)?;
        }
        self.offer(&view)?;
        self.drop_uncovered(&view, (!went_back).then_some(spenders))?;
        self.pool.write().renew_operators();
        Ok(view)
    }

    fn has_nothing_waiting(&self) -> bool {
        self.pool.read().is_empty() && self.deferred.unmined().next().is_none()
    }

    /// Drops the transactions that these keys (all keys, for `None`) can no longer pay for. Their
    /// fees would otherwise keep them a place in the pool.
    fn drop_uncovered(&self, view: &View, senders: Option<BTreeSet<PublicKey>>) -> Result<()> {
        for sender in senders.unwrap_or_else(|| self.pool.read().senders()) {
            let (at_tip, mut pool) = (self.account(view, &sender)?, self.pool.write());
            let covered = pool.account_after(&sender, at_tip, u64::MAX);
            let first = pool.of_sender(&sender, covered.nonce).next().map(|(rank, _)| rank);
            first.inspect(|rank| pool.remove_with_later(rank));
        }
        Ok(())
    }

    /// Goes back to the canonical chain, and takes back the transactions on the way.
    fn step_back(&mut self, view: &View, returning: &mut Returning) -> Result<()> {
        let claim = self.coin.map(coin::claim_reward);
        let (mut room, mut depth) = (self.pool.read().largest_transaction_bytes(), 0);
        while !view.is_canonical(&self.tip)? {
            let Some(row) = view.stored(&self.tip)? else { return self.guess_fork(view) };
            let has_own = self.deferred.mined_from(self.tip.height).next().is_some();
            let takes_others = depth < BLOCKS_AT_A_TIME && room > 0;
            let block = if has_own || takes_others { readable(view, &self.tip)? } else { None };
            let own = self.take_back_from(self.tip.height, block.as_ref());
            if let Some(block) = block.filter(|_| takes_others) {
                let all = (0..).zip(receipted(&block));
                let others = all.filter(|(position, (_, other, receipt))| {
                    // A payer who has seen a transaction trap may have paid another way.
                    let is_unpaid = receipt.status != 0 && Debit::of(self.coin, other).is_some();
                    !own.contains(position) && Some(*other) != claim.as_ref() && !is_unpaid
                });
                returning.splice(..0, others.map(|(_, (id, other, _))| (id, other.clone())));
                room = room.saturating_sub(encoded_len(&block.transactions));
            }
            (self.tip, depth) = (BlockKey::parent_of(&row.header), depth + 1);
        }
        Ok(())
    }

    /// The operator's transactions from this height up are no longer mined. Returns their positions.
    fn take_back_from(&mut self, height: u64, block: Option<&CheckedBlock>) -> BTreeSet<u32> {
        let own: Vec<_> =
            self.deferred.mined_from(height).map(|(item, mined)| (item.serial, mined)).collect();
        for &(serial, mined) in &own {
            let in_block = block.and_then(|block| block.transactions.get(mined.position as usize));
            self.deferred.update(serial, |item| {
                item.mined = None;
                if let (None, Some(transaction)) = (&item.transaction, in_block) {
                    item.replace(transaction.clone());
                }
            });
        }
        own.into_iter().map(|(_, mined)| mined.position).collect()
    }

    /// The block followed last is gone, as after `ting reindex --discard`, so the fork is unknown.
    /// This goes well back, but not below a transaction of the operator's that is still mined.
    fn guess_fork(&mut self, view: &View) -> Result<()> {
        let (mut top, mut floor) = (self.tip.height.min(view.metadata.tip.height), 0);
        while let Some(block) = self.deferred.last_block() {
            if view.is_canonical(&block)? {
                floor = block.height;
                break;
            }
            top = top.min(block.height);
            self.take_back_from(block.height, None);
        }
        self.tip = view.canonical_at(top.saturating_sub(BLOCKS_AT_A_TIME).max(floor))?;
        Ok(())
    }

    /// Takes what a connected block has mined out of all that waits. `spenders` gains the keys that
    /// paid in it and still have transactions in the pool.
    fn take_out_mined(
        &mut self,
        key: BlockKey,
        block: &CheckedBlock,
        returning: &mut Returning,
        spenders: &mut BTreeSet<PublicKey>,
    ) {
        for (position, (id, transaction, receipt)) in (0..).zip(receipted(block)) {
            let debit = Debit::of(self.coin, transaction);
            // A signed transaction that trapped has spent no nonce, and may yet be mined.
            let spent = debit.filter(|_| receipt.status == 0);
            let mined = Mined { id, block: key, position, cancelled: false };
            let is_own = spent.is_some_and(|debit| self.nonce_is_spent(&debit, transaction, mined))
                || self.occurs(mined, spent == debit);
            let mut pool = self.pool.write();
            if let Some(debit) = spent {
                pool.remove_spent(&debit);
                spenders.extend(pool.of_sender(&debit.sender, 0).next().map(|_| debit.sender));
            }
            if !is_own {
                pool.remove_strangers(&id);
            }
        }
        let mined: BTreeSet<_> = block.transaction_ids().iter().collect();
        returning.retain(|(id, _)| !mined.contains(id));
    }

    /// For a block whose frame is damaged. The transaction index still tells which of the
    /// operator's it has, and `offer` later finds the nonces that it spent.
    fn take_out_indexed(&mut self, view: &View, block: BlockKey) -> Result<()> {
        for id in self.deferred.unmined().map(|item| item.id).collect::<BTreeSet<_>>() {
            if let Some(place) = find_occurrence(view, id, (block.height, block.height))? {
                self.occurs(Mined { id, block, position: place.position, cancelled: false }, false);
            }
        }
        Ok(())
    }

    /// Settles the operator's transaction with the nonce that a mined one has spent. True if that
    /// is the same payment, though perhaps with a fee that this node never knew of.
    fn nonce_is_spent(&mut self, debit: &Debit, transaction: &Transaction, mined: Mined) -> bool {
        let is_alike = |item: &&Item| item.has_purpose_of(self.coin, transaction);
        let rivals = || self.deferred.of_sender(&debit.sender, debit.nonce..=debit.nonce);
        let exact = rivals().find(|item| item.ids().any(|id| id == mined.id));
        // An item that has failed gave up its nonce, so a like transaction with that nonce is
        // another payment.
        let same = exact.or_else(|| rivals().filter(|item| item.failure.is_none()).find(is_alike));
        // If this node was restored from a backup, the original may have signed an open item again.
        let same = same.or_else(|| self.deferred.open_of(&debit.sender).find(is_alike));
        let same = same.map(|item| (item.serial, item.cancels && debit.is_empty()));
        let others: Vec<_> = rivals()
            .map(|item| (item.serial, item.id))
            .filter(|(serial, _)| same.is_none_or(|(same, _)| same != *serial))
            .collect();
        let (spender, height) = (mined.id, mined.block.height);
        for (serial, id) in others {
            let reason = match id == spender {
                true => "it was sent twice with one nonce, and only the first is paid".into(),
                false => {
                    format!("its nonce was spent by transaction {spender}, at height {height}")
                }
            };
            self.fail(serial, reason);
        }
        same.map(|(serial, cancelled)| self.settle(serial, Mined { cancelled, ..mined })).is_some()
    }

    /// Settles the first of the operator's items that is finished by being in a block, whatever its
    /// nonce. False if there is none with this id.
    fn occurs(&mut self, mined: Mined, has_paid: bool) -> bool {
        let is_met = |item: &&Item| {
            item.by_nonce().is_none() && (item.offered || item.at_height <= mined.block.height)
        };
        let Some(&Item { serial, debit, .. }) = self.deferred.with_id(mined.id, false).find(is_met)
        else {
            return false;
        };
        if debit.is_none() || has_paid {
            self.settle(serial, mined);
        } else {
            // Its nonce is followed from here on, so that a later success shows.
            self.deferred.update(serial, |item| item.nonce = NonceUse::Held);
            let height = mined.block.height;
            self.fail(serial, format!("it trapped at height {height}. Anyone can have it mined again until its nonce is spent"));
        }
        true
    }

    /// Notes where an item is mined.
    pub(super) fn settle(&mut self, serial: u64, mined: Mined) {
        self.withdraw(serial);
        self.deferred.update(serial, |item| {
            (item.mined, item.offered, item.obstacle) = (Some(mined), true, None)
        });
    }

    /// Notes that an item can no longer be mined. The first reason stands.
    pub(super) fn fail(&mut self, serial: u64, reason: String) {
        self.withdraw(serial);
        self.deferred.update(serial, |item| _ = item.failure.get_or_insert(reason));
    }
}

/// A block's transactions, each with its id and its receipt.
fn receipted(block: &CheckedBlock) -> impl Iterator<Item = (TxId, &Transaction, &Receipt)> {
    let all = block.transaction_ids().iter().zip(&block.transactions).zip(&block.receipts);
    all.map(|((id, transaction), receipt)| (*id, transaction, receipt))
}

/// A block, unless its frame is damaged.
fn readable(view: &View, block: &BlockKey) -> Result<Option<CheckedBlock>> {
    match view.block(block) {
        Err(StorageError::Unreadable { .. }) => Ok(None),
        block => block.map(Some),
    }
}
