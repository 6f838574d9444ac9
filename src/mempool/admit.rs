//! Which transactions may wait.

use std::ops::ControlFlow;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Mempool;
use super::pool::Entry;
use crate::error::Result;
use crate::execute::Pending;
use crate::programs::coin::{self, Order};
use crate::protocol::{Action, EMPTY_BLOCK_BYTES, Hash, Limits, Transaction, TxId, encoded_len};
use crate::query::next_context;
use crate::store::{BlockKey, Place, Subject, View};
use crate::vm::{Applied, BlockContext, Outcome, Run, Trap, status_name};

/// How many transactions of one key may wait.
const MAX_PER_SENDER: usize = 64;
/// Checking strangers' transactions gets this much compute a second, and may save up a few
/// seconds' worth. At worst that is a quarter of one core.
const COMPUTE_PER_SECOND: i64 = Limits::PRODUCTION.compute as i64 / 4;
const SAVED_COMPUTE: i64 = 8 * COMPUTE_PER_SECOND;

/// Who a transaction comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sender {
    /// Over the control channel. It pays no fee, and may ask to wait for a height.
    Operator {
        at_height: Option<u64>,
    },
    /// Over REST.
    Client,
    Peer,
    /// A disconnected block had it.
    Chain,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Submitted {
    pub id: TxId,
    /// It waits in `deferred.json`, for a height or for limits to rise.
    pub deferred: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("the transaction has {bytes} bytes, and {what} allows {limit}")]
    TooLarge { bytes: u64, limit: u64, what: &'static str },
    #[error("the transaction pays a fee of {fee}, and this node asks for {min_fee} (min_fee)")]
    Unpaid { fee: u64, min_fee: u64 },
    #[error("the transaction traps: {0}")]
    Traps(String),
    #[error("the transaction does not fit in a block")]
    NeverFits,
    #[error(
        "a transaction with this key and nonce already waits; replacing it takes a fee above {0}"
    )]
    Underbid(u64),
    #[error("{MAX_PER_SENDER} transactions of this key already wait")]
    SenderLimit,
    #[error("the transaction is already on the chain")]
    OnChain,
    #[error("the mempool is full of transactions that pay as much or more (mempool_mib)")]
    Full,
    #[error("deferred.json is full; `ting deferred drop` makes room")]
    DeferredFull,
    #[error("{0}; make room, and try again")]
    DiskFull(String),
    #[error("too many transactions are being checked; try again in a moment")]
    Busy,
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
        (self.compute, self.refilled_at) =
            (SAVED_COMPUTE.min(self.compute.saturating_add(earned as i64)), now);
        self.compute > 0
    }
}

/// Whether a transaction occurs on the canonical chain at or above a height.
pub(super) fn is_on_chain(view: &View, id: TxId, from: u64) -> Result<bool> {
    let (from, mut found) = (Place { block: BlockKey::first_at(from), ..Place::default() }, false);
    view.places(&Subject::Transaction(id), (from, u64::MAX), u64::MAX, |_| {
        found = true;
        Ok(ControlFlow::Break(()))
    })?;
    Ok(found)
}

impl Mempool {
    pub fn submit(
        &mut self,
        transaction: Transaction,
        sender: Sender,
    ) -> Result<Result<Submitted, Rejection>> {
        self.catch_up()?;
        let view = self.reader.view()?;
        self.admit(&view, transaction, sender)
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
        transaction: Transaction,
        sender: Sender,
    ) -> Result<Result<Submitted, Rejection>> {
        let entry = Entry::new(transaction, matches!(sender, Sender::Operator { .. }));
        let id = entry.id;
        if let Sender::Operator { at_height: Some(height) } = sender
            && height > view.metadata.tip.height + 1
        {
            return self.defer(entry, height, None);
        }
        if !entry.operators && self.pool.read().rank_of(&id).is_some() {
            return Ok(Ok(Submitted { id, deferred: false }));
        }
        // A client that posts a transaction again means it. A peer only passes on what it heard.
        if sender == Sender::Peer && is_on_chain(view, id, 0)? {
            return Ok(Err(Rejection::OnChain));
        }
        let context = next_context(view, self.setup.dir.time_ms())?;
        let limits = context.limits;
        Ok(match self.check(view, context, entry.clone(), sender)? {
            Ok(entry) => match self.pool.write().insert(entry) {
                true => Ok(Submitted { id, deferred: false }),
                false => Err(Rejection::Full),
            },
            Err(Rejection::NeverFits) if entry.operators => {
                return self.defer(entry, 0, Some(limits));
            }
            Err(rejection) => Err(rejection),
        })
    }

    pub(super) fn must_pay(&self, entry: &Entry) -> bool {
        self.min_fee > 0 && !entry.operators
    }

    /// Runs a transaction at the tip, if that is needed to learn its fee or check its module.
    pub(super) fn check(
        &mut self,
        view: &View,
        context: BlockContext<'_>,
        mut entry: Entry,
        sender: Sender,
    ) -> Result<Result<Entry, Rejection>> {
        let (bytes, limit) =
            (encoded_len(&*entry.transaction), self.pool.read().largest_transaction_bytes());
        if bytes > limit {
            return Ok(Err(Rejection::TooLarge { bytes, limit, what: "mempool_mib" }));
        }
        let limit = context.limits.data.saturating_sub(EMPTY_BLOCK_BYTES);
        if bytes > limit {
            let too_large = Rejection::TooLarge { bytes, limit, what: "a block's data limit" };
            return Ok(Err(if entry.operators { Rejection::NeverFits } else { too_large }));
        }
        let order = self.coin.and_then(|coin| Order::of(&coin, &entry.transaction));
        let (fee, min_fee) = (order.map_or(0, |order| order.fee), self.min_fee);
        if self.must_pay(&entry) && fee < min_fee {
            return Ok(Err(Rejection::Unpaid { fee, min_fee }));
        }
        if order.is_none() && matches!(entry.transaction.action, Action::Call { .. }) {
            return Ok(Ok(entry));
        }
        let mut earlier: Vec<Entry> = order.map_or(vec![], |order| {
            self.pool.read().of_sender(&order).map(|(_, entry)| entry.clone()).collect()
        });
        let rival = earlier
            .pop_if(|last| last.order.map(|order| order.nonce) == order.map(|order| order.nonce));
        if let Some(rival) = rival.and_then(|rival| rival.order).filter(|rival| rival.fee >= fee) {
            return Ok(Err(Rejection::Underbid(rival.fee)));
        }
        if earlier.len() >= MAX_PER_SENDER {
            return Ok(Err(Rejection::SenderLimit));
        }
        let budgeted = matches!(sender, Sender::Client | Sender::Peer);
        if budgeted && !self.budget.has_any(self.setup.dir.uptime()) {
            return Ok(Err(Rejection::Busy));
        }
        let (outcome, spent) = self.try_out(view, context, &earlier, &entry)?;
        if budgeted {
            self.budget.compute = self.budget.compute.saturating_sub_unsigned(spent);
        }
        let Some(Outcome { receipt, trap, .. }) = outcome else {
            return Ok(Err(Rejection::NeverFits));
        };
        // A signed transaction that came by the way may only be early. Mining it as a trap would
        // put it on the chain, and no node would take it from a peer again.
        let in_passing = order.is_some() && matches!(sender, Sender::Peer | Sender::Chain);
        if receipt.status != 0
            && (self.must_pay(&entry) || in_passing || receipt.status == Trap::ModuleRefused as u8)
        {
            return Ok(Err(Rejection::Traps(
                trap.unwrap_or_else(|| status_name(receipt.status).into()),
            )));
        }
        entry.order = order.filter(|_| receipt.status == 0);
        Ok(Ok(entry))
    }

    /// The outcome of `entry` after its sender's `earlier` ones, if it fits in a block, and the
    /// compute that finding out took.
    fn try_out(
        &self,
        view: &View,
        context: BlockContext<'_>,
        earlier: &[Entry],
        entry: &Entry,
    ) -> Result<(Option<Outcome>, u64)> {
        let limits = context.limits;
        let mut state = Pending::new(view, 0);
        let (mut spent, mut outcome) = (0u64, None);
        // Each runs as if in a block of its own, since they need not fit in one together.
        for Entry { transaction, .. } in earlier.iter().chain([entry]) {
            let mut run = Run::new(&self.setup.vm, &state, BlockContext { ..context });
            outcome = if let Applied::Done(outcome) = run.apply(transaction)? {
                Some(outcome)
            } else {
                None
            };
            spent = spent.saturating_add(
                outcome
                    .as_ref()
                    .map_or(limits.compute, |outcome| outcome.receipt.compute.max(coin::RESERVE)),
            );
            let written = run.into_written();
            state.push(written, Hash::ZERO, &[]);
        }
        Ok((outcome, spent))
    }
}
