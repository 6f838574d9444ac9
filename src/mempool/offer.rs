//! Keeping the operator's transactions in the pool while they can be mined, and out of it otherwise.

use std::collections::BTreeSet;

use super::Mempool;
use super::check::find_success;
use super::debit::Debit;
use super::deferred::{Item, Mined, NonceUse, Obstacle};
use super::pool::Entry;
use super::rejection::{NotTaken, Rejection, impossible, verdict};
use super::report::Stage;
use crate::error::{Result, StorageError};
use crate::programs::coin::{Account, PublicKey};
use crate::protocol::{Action, TxId};
use crate::store::{Place, View};

impl Mempool {
    /// Puts each waiting item in the pool, or notes why not. Call it after the tip has moved, or an
    /// item has changed.
    pub(super) fn offer(&mut self, view: &View) -> Result<()> {
        let waiting = || self.deferred.unmined().filter(|item| item.failure.is_none());
        let senders: BTreeSet<_> =
            waiting().filter_map(Item::by_nonce).map(|debit| debit.sender).collect();
        let others: Vec<_> = waiting().filter(|item| item.by_nonce().is_none()).cloned().collect();
        senders.iter().try_for_each(|sender| self.offer_signed(view, sender))?;
        let mut is_full = false;
        for item in others {
            let next = self.next_block(view)?;
            let offered = match item.nonce {
                _ if !item.is_due(next.height, &next.limits) => {
                    self.withdraw(item.serial);
                    Ok(())
                }
                // Items run in the order sent, so none may pass one that found no room.
                _ if is_full => Err(Rejection::Full.into()),
                NonceUse::Open => self.renumber(view, item.clone()),
                _ => self.put_in_pool(view, &item, None),
            };
            is_full = matches!(offered, Err(NotTaken::Rejected(Rejection::Full)));
            self.note_outcome(view, item.serial, offered)?;
        }
        if let Err(full) = verdict(self.deferred.reach(self.tip))? {
            log::debug!("{full}");
        }
        self.update_warnings();
        Ok(())
    }

    /// Goes through one key's transactions by nonce, as a block would.
    pub(super) fn offer_signed(&mut self, view: &View, sender: &PublicKey) -> Result<()> {
        let items =
            self.deferred.of_sender(sender, 0..=u64::MAX).filter(|item| item.failure.is_none());
        let items: Vec<_> = items.filter_map(|item| Some((item.clone(), item.debit?))).collect();
        if items.is_empty() {
            return Ok(());
        }
        let (at_tip, next) = (self.account(view, sender)?, self.next_block(view)?);
        let (mut account, mut in_the_way) = (at_tip, None);
        for (item, debit) in items {
            account = self.pool.read().account_after(sender, account, debit.nonce);
            let holder = self.deferred.holder(sender, debit.nonce);
            let rival = holder.filter(|holder| holder.serial != item.serial).map(|rival| rival.id);
            let comes_first = rival.or(in_the_way.filter(|_| debit.nonce > account.nonce));
            if debit.nonce < at_tip.nonce {
                self.find_spender(view, &item, &debit)?;
            } else if !item.is_due(next.height, &next.limits) {
                self.withdraw(item.serial);
                self.deferred.set_obstacle(item.serial, None);
            } else if let Some(first) = comes_first {
                self.withdraw(item.serial);
                self.deferred.set_obstacle(item.serial, Some(self.behind(first)));
            } else {
                let offered = self.put_in_pool(view, &item, Some((debit, account)));
                self.note_outcome(view, item.serial, offered)?;
            }
            let needs_its_turn = |item: &Item| item.mined.is_none() && item.holds_nonce();
            let is_held_back = self.deferred.get(item.serial).is_some_and(needs_its_turn)
                && !self.pool.read().has_serial(item.serial);
            in_the_way = in_the_way.or(is_held_back.then_some(item.id));
        }
        Ok(())
    }

    /// The obstacle of an item that has to wait for transaction `first`, and is stuck if that is.
    fn behind(&self, first: TxId) -> Obstacle {
        let reason = format!("transaction {first} of the same key comes first");
        match self.deferred.find(first).map(|first| self.stage(first).0) {
            Some(Stage::Stuck) => Obstacle::Stuck(reason),
            _ => Obstacle::Turn(reason),
        }
    }

    /// Takes an item out of the pool.
    pub(super) fn withdraw(&self, serial: u64) {
        self.pool.write().remove_serial(serial);
    }

    fn put_in_pool(
        &mut self,
        view: &View,
        item: &Item,
        signed: Option<(Debit, Account)>,
    ) -> Result<(), NotTaken> {
        let can_pay = signed.is_none_or(|(debit, account)| debit.after(account).is_some());
        if can_pay && self.pool.read().has_serial(item.serial) {
            return Ok(());
        }
        self.withdraw(item.serial);
        let entry = self.entry_of(view, item, signed)?;
        if !item.offered || item.limits.is_some() {
            // From here on, only a transaction with its nonce can cancel it.
            self.deferred.store(Item { offered: true, limits: None, ..item.clone() }, self.tip)?;
        }
        let mut pool = self.pool.write();
        if item.offered {
            // A copy may have come back from a peer, and must not be mined as well.
            pool.remove_strangers(&item.id);
        }
        Ok(pool.insert(entry)?)
    }

    /// An item's entry, if it can be mined and the pool has room for it.
    pub(super) fn entry_of(
        &mut self,
        view: &View,
        item: &Item,
        signed: Option<(Debit, Account)>,
    ) -> Result<Entry, NotTaken> {
        let Some(transaction) = item.transaction.clone() else {
            return Err(impossible("only a block had it, and that block is lost"));
        };
        let entry = Entry::new(item.id, transaction, Some(item.serial));
        self.check_size(view, &entry.transaction)?;
        if !self.pool.read().has_room_for(&entry.transaction) {
            return Err(Rejection::Full.into());
        }
        // A call may depend on those sent before it, so only a template can tell whether it fits.
        let is_call = matches!(entry.transaction.action, Action::Call { .. });
        if is_call && signed.is_none() && self.pool.read().has_operators() {
            return Ok(entry);
        }
        self.check(view, entry, signed)
    }

    /// Notes why an item is not in the pool, or that it is.
    pub(super) fn note_outcome(
        &mut self,
        view: &View,
        serial: u64,
        offered: Result<(), NotTaken>,
    ) -> Result<()> {
        let obstacle = match verdict(offered)? {
            Ok(()) => None,
            Err(Rejection::NeverFits(_)) => {
                let limits = self.next_block(view)?.limits;
                self.deferred.update(serial, |item| item.limits = Some(limits));
                None
            }
            Err(Rejection::Full) => {
                Some(Obstacle::Turn("the mempool is full (mempool_mib)".into()))
            }
            Err(rejection) => Some(Obstacle::Stuck(rejection.to_string())),
        };
        self.deferred.set_obstacle(serial, obstacle);
        Ok(())
    }

    /// Settles or fails an item whose nonce is spent, where following the chain did not show by
    /// what. The transaction index tells whether it was one of the item's ids.
    fn find_spender(&mut self, view: &View, item: &Item, debit: &Debit) -> Result<()> {
        for id in item.ids() {
            let Place { block, position, .. } = match find_success(view, id, usize::MAX) {
                Ok(Ok(Some(place))) => place,
                Ok(_) => continue,
                Err(unreadable @ StorageError::Unreadable { .. }) => {
                    self.withdraw(item.serial);
                    let unknown = format!("it may have been mined, but {unreadable}");
                    self.deferred.set_obstacle(item.serial, Some(Obstacle::Turn(unknown)));
                    return Ok(());
                }
                Err(error) => return Err(error),
            };
            // Only the block tells whether this id was a cancellation: the item keeps just the last.
            let body = view.block(&block)?;
            let mined = body.transactions.get(position as usize);
            let spent = mined.and_then(|mined| Debit::of(self.coin, mined));
            let cancelled = item.cancels && spent.is_some_and(|spent| spent.is_empty());
            self.settle(item.serial, Mined { id, block, position, cancelled });
            return Ok(());
        }
        let reason = format!("its nonce, {}, was spent by another transaction", debit.nonce);
        self.fail(item.serial, reason);
        Ok(())
    }
}
