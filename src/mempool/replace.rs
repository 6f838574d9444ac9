//! Bumping, cancelling and dropping a transaction of the operator's.

use std::sync::Arc;

use super::Mempool;
use super::debit::Debit;
use super::deferred::Item;
use super::pool::Entry;
use super::rejection::{NotTaken, Rejection, impossible};
use super::report::Stage;
use super::send::Sent;
use crate::programs::coin::{self, Account};
use crate::protocol::{Transaction, TxId};
use crate::store::View;

impl Mempool {
    /// The item that has had this id, unless it is mined.
    pub(super) fn unmined(&self, id: TxId) -> Result<Item, NotTaken> {
        let item = self.deferred.with_id(id, false).next_back().or(self.deferred.find(id));
        let item = item.ok_or(Rejection::NotOwn(id))?;
        match item.mined {
            Some(mined) if mined.cancelled => {
                Err(impossible(format!("transaction {id} is cancelled already")))
            }
            Some(mined) => Err(impossible(format!(
                "transaction {} is mined already, at height {}",
                mined.id, mined.block.height
            ))),
            None => Ok(item.clone()),
        }
    }

    pub(super) fn bump(&mut self, view: &View, id: TxId, fee: u64) -> Result<Sent, NotTaken> {
        let item = self.unmined(id)?;
        if let Some(reason) = &item.failure {
            return Err(impossible(format!("transaction {id} has failed: {reason}")));
        }
        if item.cancels && item.id != id {
            return Err(impossible(format!(
                "transaction {id} is being cancelled; to hurry that, `ting tx bump {}`",
                item.id
            )));
        }
        let Some(debit) = item.by_nonce().filter(|_| item.holds_nonce()) else {
            return Err(impossible(format!(
                "no fee can hurry transaction {id}; `ting tx cancel` it, and send it again with --fee"
            )));
        };
        let transaction = self.sign_again(&item, &debit.sender, debit.nonce, fee)?;
        self.replace(view, item, transaction)
    }

    pub(super) fn cancel(
        &mut self,
        view: &View,
        id: TxId,
        fee: Option<u64>,
    ) -> Result<Sent, NotTaken> {
        let mut item = self.unmined(id)?;
        // A transaction that trapped can be mined again by anyone until its nonce is spent, so it
        // takes a real cancellation.
        if let Some(debit) = item.by_nonce().filter(|_| item.failure.is_some())
            && debit.nonce == self.account(view, &debit.sender)?.nonce
            && self.deferred.holder(&debit.sender, debit.nonce).is_none()
            && self.pool.read().rival(&debit).is_none_or(|(_, rival)| rival.id == item.id)
        {
            (item.failure, item.cancels) = (None, false);
        }
        let is_bound = item.holds_nonce() && (item.offered || self.follower(&item).is_some());
        let Some(debit) = item.debit.filter(|_| is_bound) else {
            return self.drop_item(view, &item);
        };
        if item.cancels && fee.is_none() {
            return Ok(Sent::known(item.id, self.stage(&item).0, None));
        }
        let fee = fee.unwrap_or(debit.fee.saturating_add(1).max(self.min_fee));
        let terms = self.terms(debit.nonce, fee, (coin::COMPUTE_LIMIT, coin::STATE_LIMIT))?;
        let nothing = terms.transfer(&self.key_of(&debit.sender)?, &debit.sender, 0);
        self.replace(view, Item { cancels: true, ..item }, nothing).map_err(|cause| match cause {
            NotTaken::Rejected(Rejection::LowBalance { .. }) => impossible(format!(
                "the key cannot pay the {fee} that a cancellation costs. Send it coins, or `ting deferred drop` its \
                 transactions, from the last that `ting tx list` shows to the first"
            )),
            cause => cause,
        })
    }

    /// Stores a transaction in place of an item's, with the same nonce and a higher fee.
    pub(super) fn replace(
        &mut self,
        view: &View,
        mut item: Item,
        transaction: Transaction,
    ) -> Result<Sent, NotTaken> {
        let (old, new) =
            item.debit.zip(Debit::of(self.coin, &transaction)).ok_or(Rejection::NotOwn(item.id))?;
        if new.fee <= old.fee {
            return Err(Rejection::Underbid(old.fee).into());
        }
        // The key's later transactions must stay covered too.
        let left = self.account_at(view, &new.sender, u64::MAX)?.balance;
        new.check_in_place_of(&old, left)?;
        let account =
            Account { nonce: new.nonce, ..self.account_at(view, &new.sender, new.nonce)? };
        let entry = Entry::new(transaction.id(), Arc::new(transaction.clone()), Some(item.serial));
        let entry = self.check(view, entry, Some((new, account)))?;
        item.replace(transaction);
        self.deferred.store(Item { obstacle: None, limits: None, ..item.clone() }, self.tip)?;
        self.withdraw(item.serial);
        self.offer_signed(view, &new.sender)?;
        let stage =
            self.deferred.get(item.serial).map_or(Stage::Waiting, |item| self.stage(item).0);
        Ok(Sent::known(item.id, stage, self.fee_note(&entry)))
    }

    /// A later transaction of the same key, which needs this one's nonce spent.
    fn follower(&self, item: &Item) -> Option<TxId> {
        let debit = item.debit.filter(|_| item.holds_nonce())?;
        let mut later =
            self.deferred.of_sender(&debit.sender, debit.nonce.checked_add(1)?..=u64::MAX);
        later.find(|later| later.holds_nonce()).map(|later| later.id)
    }

    pub(super) fn drop_item(&mut self, view: &View, item: &Item) -> Result<Sent, NotTaken> {
        if let Some(later) = self.follower(item) {
            return Err(impossible(format!(
                "transaction {later} of the same key comes after it, and would be stuck; `ting tx cancel {}` replaces it instead",
                item.id
            )));
        }
        let is_spent = match item.debit.filter(|_| item.failure.is_some()) {
            Some(debit) => debit.nonce < self.account(view, &debit.sender)?.nonce,
            None => false,
        };
        self.deferred.discard(item.serial, self.tip)?;
        self.withdraw(item.serial);
        let may_be_mined = item.offered && !is_spent;
        let note = may_be_mined.then(|| "a peer that has it already may still mine it".into());
        Ok(Sent::known(item.id, Stage::Dropped, note))
    }
}
