//! Where the operator's transactions stand.

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use super::Mempool;
use super::deferred::{Item, Obstacle};
use crate::error::Result;
use crate::protocol::{Hex, Limits, TxId, encode};
use crate::query::Contents;

/// Troubled transactions beyond this many are counted in one warning, and not named.
const WARNINGS_LISTED: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Kept back for a height, or for limits to rise.
    Deferred,
    Waiting,
    /// It cannot be mined as things are, but may be later.
    Stuck,
    Mined,
    Cancelled,
    /// It can no longer be mined.
    Failed,
    /// Forgotten at the operator's word.
    Dropped,
}

/// Which of the operator's transactions to report on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Lookup {
    All,
    Unmined,
    /// Those that wait, or have waited, for a height or for limits, with their bytes.
    Deferred,
    /// The last that has had this id.
    Id(TxId),
    Token(u64),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// Of the transaction that is mined, or else of the one that is offered.
    pub id: TxId,
    pub status: Stage,
    pub reason: Option<String>,
    /// The other ids that it has had.
    pub other_ids: Vec<TxId>,
    /// `ting tx cancel` was asked for.
    pub cancelling: bool,
    pub at_height: u64,
    /// The limits that it did not fit under.
    pub limits: Option<Limits>,
    /// These three are null unless it is in a block.
    pub height: Option<u64>,
    pub position: Option<u32>,
    pub confirmations: Option<u64>,
    pub contents: Option<Contents>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transaction: Option<Hex>,
}

impl Mempool {
    pub fn report(&mut self, lookup: Lookup) -> Result<Vec<Report>> {
        self.catch_up()?;
        let is_deferred =
            |item: &&Item| item.failure.is_none() && (item.at_height > 0 || item.limits.is_some());
        let items: Vec<_> = match lookup {
            Lookup::All => self.deferred.all().collect(),
            Lookup::Unmined => self.deferred.unmined().collect(),
            Lookup::Deferred => self.deferred.unmined().filter(is_deferred).collect(),
            Lookup::Id(id) => self.deferred.find(id).into_iter().collect(),
            Lookup::Token(token) => self.deferred.with_token(token).into_iter().collect(),
        };
        Ok(items.into_iter().map(|item| self.report_of(item, lookup == Lookup::Deferred)).collect())
    }

    fn report_of(&self, item: &Item, with_bytes: bool) -> Report {
        let (status, reason) = self.stage(item);
        let id = item.mined.map_or(item.id, |mined| mined.id);
        let transaction = item.transaction.as_deref().filter(|_| id == item.id);
        Report {
            id,
            status,
            reason,
            other_ids: item.ids().filter(|other| *other != id).collect(),
            cancelling: item.cancels,
            at_height: item.at_height,
            limits: item.limits,
            height: item.mined.map(|mined| mined.block.height),
            position: item.mined.map(|mined| mined.position),
            confirmations: item.mined.map(|mined| self.tip.height + 1 - mined.block.height),
            contents: transaction.map(|transaction| Contents::of(self.coin, transaction)),
            transaction: transaction.filter(|_| with_bytes).map(encode).map(Hex),
        }
    }

    /// An item's stage, with the reason for it if there is one to give.
    pub(super) fn stage(&self, item: &Item) -> (Stage, Option<String>) {
        let (stage, reason) = match (item.mined, &item.failure, &item.obstacle) {
            (Some(mined), ..) if mined.cancelled => return (Stage::Cancelled, None),
            (Some(_), ..) if item.cancels => {
                (Stage::Mined, "the cancellation came too late".into())
            }
            (Some(_), ..) => return (Stage::Mined, None),
            (_, Some(reason), _) => (Stage::Failed, reason.clone()),
            (.., Some(Obstacle::Stuck(reason))) => (Stage::Stuck, reason.clone()),
            (.., Some(Obstacle::Turn(reason))) => (Stage::Waiting, reason.clone()),
            _ if item.limits.is_some() && item.holds_nonce() => {
                (Stage::Stuck, "it no longer fits in a block".into())
            }
            _ if item.limits.is_some() => (Stage::Deferred, "it waits for higher limits".into()),
            _ if item.at_height > self.tip.height + 1 => {
                (Stage::Deferred, format!("it waits for height {}", item.at_height))
            }
            _ => return (Stage::Waiting, None),
        };
        (stage, Some(reason))
    }

    /// Publishes a warning for each item that is stuck or has failed, and logs the new ones.
    pub(super) fn update_warnings(&self) {
        let mut troubled = self.deferred.unmined().filter_map(|item| match (item.id, self.stage(item)) {
            (id, (Stage::Failed, Some(reason))) => {
                Some(format!("transaction {id} has failed, and is not paid: {reason}. `ting tx cancel {id}` clears this warning"))
            }
            (id, (Stage::Stuck, Some(reason))) => {
                Some(format!("transaction {id} is stuck: {reason}. It may yet be mined, unless you `ting tx cancel {id}`"))
            }
            _ => None,
        });
        let mut warnings: Vec<_> = troubled.by_ref().take(WARNINGS_LISTED).collect();
        if let more @ 1.. = troubled.count() {
            warnings.push(format!(
                "{more} more transactions have failed or are stuck; `ting tx list` shows them"
            ));
        }
        let old = std::mem::replace(&mut *self.warnings.write(), warnings.clone());
        for warning in warnings.iter().filter(|warning| !old.contains(warning)) {
            log::warn!("{warning}");
        }
    }
}
