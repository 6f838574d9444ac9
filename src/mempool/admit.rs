//! Which transactions of clients and peers may wait.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Mempool;
use super::check::{find_success, is_on_chain};
use super::debit::Debit;
use super::pool::{Entry, MAX_PER_SENDER};
use super::rejection::{NotTaken, Rejection, Verdict, verdict};
use super::weight::least_fee;
use crate::error::Result;
use crate::programs::coin::{self, Account};
use crate::protocol::{Action, Limits, Transaction, TxId};
use crate::store::View;

/// Checking strangers' transactions gets this much compute a second, and may save up a few
/// seconds' worth. At worst that is a quarter of one core.
const COMPUTE_PER_SECOND: i64 = Limits::PRODUCTION.compute as i64 / 4;
const SAVED_COMPUTE: i64 = 8 * COMPUTE_PER_SECOND;

/// How many blocks are read to tell a client whether a spent nonce was spent by its own
/// transaction.
const BLOCKS_SEARCHED: usize = 100;

/// Who a transaction comes from, if not from the operator.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sender {
    /// Over REST.
    Client,
    Peer,
    /// A disconnected block had it.
    Chain,
}

/// Whether a transaction that is not refused was new.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "code")]
pub enum Arrived {
    Accepted,
    AlreadyWaiting,
    AlreadyMined { height: u64 },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Submitted {
    pub id: TxId,
    #[serde(flatten)]
    pub arrived: Arrived,
}

/// The compute that checks may still spend. It goes below zero by at most one check.
pub(super) struct Budget {
    compute: i64,
    refilled_at: Duration,
}

impl Budget {
    pub fn new(now: Duration) -> Self {
        Self { compute: SAVED_COMPUTE, refilled_at: now }
    }

    fn has_any(&mut self, now: Duration) -> bool {
        let earned = now.saturating_sub(self.refilled_at).as_secs_f64() * COMPUTE_PER_SECOND as f64;
        self.compute = SAVED_COMPUTE.min(self.compute.saturating_add(earned as i64));
        self.refilled_at = now;
        self.compute > 0
    }

    /// The debt is bounded, or one check on a network with high limits would stop all for minutes.
    pub fn spend(&mut self, compute: u64) {
        self.compute =
            self.compute.saturating_sub_unsigned(compute.max(coin::RESERVE)).max(-SAVED_COMPUTE);
    }
}

impl Mempool {
    pub fn submit(&mut self, transaction: Transaction, sender: Sender) -> Verdict<Submitted> {
        let view = self.catch_up()?;
        self.admit(&view, Arc::new(transaction), sender)
    }

    /// Takes peers' transactions in order, and returns those that the budget did not reach.
    pub fn relayed(&mut self, mut transactions: Vec<Transaction>) -> Result<Vec<Transaction>> {
        for (position, transaction) in transactions.iter().enumerate() {
            match self.submit(transaction.clone(), Sender::Peer)? {
                Err(Rejection::Busy) => return Ok(transactions.split_off(position)),
                Err(rejection) => log::debug!("a peer's transaction is refused: {rejection}"),
                Ok(_) => {}
            }
        }
        Ok(vec![])
    }

    pub(super) fn admit(
        &mut self,
        view: &View,
        transaction: Arc<Transaction>,
        sender: Sender,
    ) -> Verdict<Submitted> {
        let (id, debit) = (transaction.id(), Debit::of(self.coin, &transaction));
        if self.pool.read().get(&id).is_some() {
            return Ok(Ok(Submitted { id, arrived: Arrived::AlreadyWaiting }));
        }
        let has_budget = sender == Sender::Chain || self.budget.has_any(self.setup.clock.uptime());
        let entry = Entry::new(id, transaction.clone(), None);
        let arrived = match debit {
            None => self.admit_unsigned(view, entry, sender, has_budget),
            Some(_) if !has_budget => Err(Rejection::Busy.into()),
            Some(debit) => self.admit_signed(view, entry, debit, sender).map_err(|cause| {
                // Only a client is told the cause, so only for a client is the signature checked.
                if sender != Sender::Client {
                    return cause;
                }
                self.budget.spend(coin::COMPUTE_LIMIT);
                self.blame_signature(&transaction, cause)
            }),
        };
        verdict(arrived.map(|arrived| Submitted { id, arrived }))
    }

    fn admit_unsigned(
        &mut self,
        view: &View,
        entry: Entry,
        sender: Sender,
        has_budget: bool,
    ) -> Result<Arrived, NotTaken> {
        self.check_size(view, &entry.transaction)?;
        self.check_fee(0, entry.weight)?;
        // A client that posts a mined transaction means to repeat it. A peer only passes on what it
        // heard.
        if sender == Sender::Peer && is_on_chain(view, entry.id)? {
            return Err(Rejection::OnChain.into());
        }
        let entry = match entry.transaction.action {
            _ if has_budget => self.check(view, entry, None)?,
            // A call can wait unchecked: it pays nothing, so it comes last and keeps nothing out of
            // a block.
            Action::Call { .. } => entry,
            Action::Deploy { .. } => return Err(Rejection::Busy.into()),
        };
        self.insert(entry)
    }

    fn admit_signed(
        &mut self,
        view: &View,
        entry: Entry,
        debit: Debit,
        sender: Sender,
    ) -> Result<Arrived, NotTaken> {
        let at_tip = self.account(view, &debit.sender)?;
        if debit.nonce < at_tip.nonce {
            if sender == Sender::Client
                && let Some(place) = find_success(view, entry.id, BLOCKS_SEARCHED)??
            {
                self.budget.spend(coin::COMPUTE_LIMIT);
                return Ok(Arrived::AlreadyMined { height: place.block.height });
            }
            self.budget.spend(coin::RESERVE);
            return Err(Rejection::SpentNonce { nonce: debit.nonce, next: at_tip.nonce }.into());
        }
        self.check_fee(debit.fee, entry.weight)?;
        // A failed payment of the operator's comes back only if a client posts it on purpose.
        let has_failed = sender != Sender::Client
            && self.deferred.with_id(entry.id, false).any(|item| item.failure.is_some());
        if has_failed || self.deferred.holder(&debit.sender, debit.nonce).is_some() {
            return Err(Rejection::NonceTaken.into());
        }
        self.check_bid(&debit)?;
        let account = self.pool.read().account_after(&debit.sender, at_tip, debit.nonce);
        if account.nonce - at_tip.nonce >= MAX_PER_SENDER as u64 {
            return Err(Rejection::SenderLimit(MAX_PER_SENDER).into());
        }
        self.check_later_stay_covered(&debit, at_tip)?;
        let entry = self.check(view, entry, Some((debit, account)))?;
        self.check_fee(debit.fee, entry.weight)?;
        self.insert(entry)
    }

    /// A replacement must leave the key enough for its later transactions, whose fees have won them
    /// their places in the pool.
    fn check_later_stay_covered(&self, debit: &Debit, at_tip: Account) -> Result<(), Rejection> {
        let pool = self.pool.read();
        let Some(old) = pool.rival(debit).and_then(|(_, rival)| rival.debit) else { return Ok(()) };
        debit.check_in_place_of(&old, pool.account_after(&debit.sender, at_tip, u64::MAX).balance)
    }

    pub(super) fn check_fee(&self, fee: u64, weight: u64) -> Result<(), Rejection> {
        let least_fee = least_fee(self.min_fee, weight);
        if fee < least_fee { Err(Rejection::Unpaid { fee, least_fee }) } else { Ok(()) }
    }

    /// A transaction replaces one in the pool only for a higher fee.
    pub(super) fn check_bid(&self, debit: &Debit) -> Result<(), Rejection> {
        match self.pool.read().rival(debit) {
            Some((_, rival)) if rival.fee() >= debit.fee => Err(Rejection::Underbid(rival.fee())),
            _ => Ok(()),
        }
    }

    fn insert(&self, entry: Entry) -> Result<Arrived, NotTaken> {
        self.pool.write().insert(entry)?;
        Ok(Arrived::Accepted)
    }
}
