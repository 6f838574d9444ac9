//! Signing with the operator's keys. Nonces are handed out here and nowhere else.

use super::Mempool;
use super::debit::Debit;
use super::deferred::{Item, NonceUse};
use super::rejection::{NotTaken, Rejection, impossible};
use super::report::Stage;
use crate::config::{list_keys, load_key};
use crate::error::Result;
use crate::programs::coin::{self, Account, CheckedKey, PublicKey, Purpose, SigningKey, Terms};
use crate::protocol::Transaction;
use crate::store::View;

/// A key's account after its waiting transactions.
struct Standing {
    account: Account,
    /// Why a transaction for the next block could not follow them.
    obstacle: Option<Rejection>,
}

impl Mempool {
    /// Goes through a key's waiting transactions up to the nonce `below`, or to the first gap.
    /// `at_height` is the lowest height of the transaction that is to follow them.
    fn standing(
        &self,
        view: &View,
        sender: &PublicKey,
        below: u64,
        at_height: u64,
    ) -> Result<Standing> {
        let (mut account, mut obstacle, pool) =
            (self.account(view, sender)?, None, self.pool.read());
        let height = at_height.max(view.metadata.tip.height + 1);
        loop {
            account = pool.account_after(sender, account, below);
            let Some(item) =
                self.deferred.holder(sender, account.nonce).filter(|_| account.nonce < below)
            else {
                return Ok(Standing { account, obstacle });
            };
            match self.stage(item) {
                _ if matches!(obstacle, Some(Rejection::BehindStuck { .. })) => {}
                (Stage::Stuck, Some(reason)) => {
                    obstacle = Some(Rejection::BehindStuck { id: item.id, reason })
                }
                _ if item.at_height > height => {
                    obstacle =
                        Some(Rejection::BehindScheduled { id: item.id, at_height: item.at_height });
                }
                _ => {}
            }
            let spent = Account { balance: 0, nonce: account.nonce + 1 };
            account = item.debit.and_then(|debit| debit.after(account)).unwrap_or(spent);
        }
    }

    /// A key's account as the transaction with this nonce would find it.
    pub(super) fn account_at(&self, view: &View, key: &PublicKey, nonce: u64) -> Result<Account> {
        Ok(self.standing(view, key, nonce, 0)?.account)
    }

    pub(super) fn next_nonce(
        &self,
        view: &View,
        sender: &PublicKey,
        at_height: u64,
    ) -> Result<u64, NotTaken> {
        let Standing { account, obstacle } = self.standing(view, sender, u64::MAX, at_height)?;
        obstacle.map_or(Ok(account.nonce), |obstacle| Err(obstacle.into()))
    }

    pub(super) fn terms(
        &self,
        nonce: u64,
        fee: u64,
        (compute_limit, state_limit): (u64, u64),
    ) -> Result<Terms, NotTaken> {
        let coin = self.coin.ok_or_else(|| impossible("this network has no `coin` program"))?;
        let chain_id = self.setup.network.chain_id;
        Ok(Terms { chain_id, coin, nonce, fee, compute_limit, state_limit })
    }

    pub(super) fn key_of(&self, sender: &PublicKey) -> Result<SigningKey, NotTaken> {
        let dir = &self.setup.dir;
        let names = list_keys(dir).map_err(impossible)?;
        let mut failure = impossible(format!("its key, {}, is not in keys/", CheckedKey(*sender)));
        for name in names {
            match load_key(dir, &name) {
                Ok(key) if coin::public_key(&key) == *sender => return Ok(key),
                Ok(_) => {}
                // It may be the one.
                Err(unreadable) => failure = impossible(unreadable),
            }
        }
        Err(failure)
    }

    /// The item's transaction, signed again with another nonce or fee.
    pub(super) fn sign_again(
        &self,
        item: &Item,
        sender: &PublicKey,
        nonce: u64,
        fee: u64,
    ) -> Result<Transaction, NotTaken> {
        let (coin, old) =
            self.coin.zip(item.transaction.as_deref()).ok_or(Rejection::NotOwn(item.id))?;
        let purpose = Purpose::of(&coin, old).ok_or(Rejection::NotOwn(item.id))?;
        let terms = self.terms(nonce, fee, (old.compute_limit, old.state_limit))?;
        Ok(terms.sign_for(&self.key_of(sender)?, &purpose))
    }

    /// Gives a transaction that waited for higher limits its key's next nonce, if it now fits.
    pub(super) fn renumber(&mut self, view: &View, mut item: Item) -> Result<(), NotTaken> {
        let debit = item.debit.ok_or(Rejection::NotOwn(item.id))?;
        let nonce = match self.nonce_of_copy(&item, &debit.sender) {
            Some(nonce) => nonce,
            None => self.next_nonce(view, &debit.sender, 0)?,
        };
        item.replace(self.sign_again(&item, &debit.sender, nonce, debit.fee)?);
        let account = self.account_at(view, &debit.sender, nonce)?;
        let entry = self.entry_of(view, &item, Some((Debit { nonce, ..debit }, account)))?;
        let item = Item { nonce: NonceUse::Renumbered, limits: None, offered: true, ..item };
        self.deferred.store(item, self.tip)?;
        // If the pool has no room after all, the next `offer` tries again.
        _ = self.pool.write().insert(entry);
        Ok(())
    }

    /// The nonce under which a peer has brought the same payment. If this node was restored from a
    /// backup, the original may have signed the item again already.
    fn nonce_of_copy(&self, item: &Item, sender: &PublicKey) -> Option<u64> {
        let pool = self.pool.read();
        let (_, copy) = pool.of_sender(sender, 0).find(|(_, entry)| {
            entry.serial.is_none() && item.has_purpose_of(self.coin, &entry.transaction)
        })?;
        Some(copy.debit?.nonce)
    }
}
