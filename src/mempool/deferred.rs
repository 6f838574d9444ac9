//! The operator's transactions that wait for a height, or for limits to rise. Each stays in
//! `deferred.json` until it is mined.

use serde::{Deserialize, Serialize};

use super::Mempool;
use super::admit::{Rejection, Sender, Submitted, is_on_chain};
use super::pool::Entry;
use crate::config;
use crate::disk::{Dir, Mode};
use crate::error::Result;
use crate::protocol::{Capacity, Hex, Limits, Transaction, TxId, decode, encode};
use crate::query::next_context;
use crate::store::View;

pub const DEFERRED_FILE: &str = "deferred.json";

const MAX_ITEMS: usize = 1_000;
const MAX_BYTES: usize = 16 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeferredItem {
    pub id: TxId,
    /// The lowest height that it may be mined at.
    pub at_height: u64,
    /// The limits that it did not fit under, if that is what it waits for.
    pub limits: Option<Limits>,
    pub transaction: Hex,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Deferred {
    transactions: Vec<DeferredItem>,
}

impl DeferredItem {
    fn decode(&self) -> Option<Transaction> {
        decode::<Transaction>("transaction", &self.transaction.0)
            .ok()
            .filter(|transaction| transaction.id() == self.id)
    }
}

impl Deferred {
    pub fn load(dir: &Dir, view: &View) -> Result<Self> {
        let mut deferred = config::read_or_set_aside(dir, DEFERRED_FILE, |deferred: &Self| {
            let sound = deferred.transactions.iter().all(|item| item.decode().is_some());
            sound.then_some(()).ok_or("a transaction does not match its id")
        })?;
        // A crash may have come between the block that had one and the write of this file.
        let mut mined = vec![];
        for item in &deferred.transactions {
            mined.extend(is_on_chain(view, item.id, item.at_height)?.then(|| item.clone()));
        }
        deferred.remove_mined(dir, |item| mined.contains(item))?;
        Ok(deferred)
    }

    pub fn is_empty(&self) -> bool {
        self.transactions.is_empty()
    }

    /// On a full disk they stay in the file, for the next start to find on the chain.
    pub fn remove_mined(
        &mut self,
        dir: &Dir,
        is_mined: impl Fn(&DeferredItem) -> bool,
    ) -> Result<()> {
        if self.transactions.extract_if(.., |item| is_mined(item)).count() > 0
            && let Err(full) = self.replace(dir, self.transactions.clone())?
        {
            log::warn!("{full}");
        }
        Ok(())
    }

    /// A change takes effect only once it is on disk. A full disk is no reason to stop the node.
    fn replace(
        &mut self,
        dir: &Dir,
        transactions: Vec<DeferredItem>,
    ) -> Result<Result<(), Rejection>> {
        let new = Self { transactions };
        match dir.replace(DEFERRED_FILE, Mode::Create, &config::pretty(&new)) {
            Err(error) if error.is_disk_full() => {
                return Ok(Err(Rejection::DiskFull(error.to_string())));
            }
            written => written?,
        }
        *self = new;
        Ok(Ok(()))
    }
}

impl Mempool {
    pub fn deferred(&self) -> Vec<DeferredItem> {
        self.deferred.transactions.clone()
    }

    /// False if no such transaction is deferred.
    pub fn drop_deferred(&mut self, id: &TxId) -> Result<Result<bool, Rejection>> {
        let kept: Vec<_> =
            self.deferred.transactions.iter().filter(|item| item.id != *id).cloned().collect();
        if kept.len() == self.deferred.transactions.len() {
            return Ok(Ok(false));
        }
        Ok(self.deferred.replace(&self.setup.dir, kept)?.map(|()| {
            let mut pool = self.pool.write();
            pool.rank_of(id).map(|rank| pool.remove(&rank));
            true
        }))
    }

    pub(super) fn defer(
        &mut self,
        entry: Entry,
        at_height: u64,
        limits: Option<Limits>,
    ) -> Result<Result<Submitted, Rejection>> {
        let at_height = at_height.max(self.tip.height + 1);
        let item = DeferredItem {
            id: entry.id,
            at_height,
            limits,
            transaction: Hex(encode(&*entry.transaction)),
        };
        let mut items = self.deferred();
        // One that was released and still does not fit takes its own place.
        items.retain(|other| {
            other.id != item.id
                || other.at_height > at_height
                || (limits.is_none() && other.at_height < at_height)
        });
        let bytes: usize = items.iter().chain([&item]).map(|item| item.transaction.0.len()).sum();
        if items.len() >= MAX_ITEMS || bytes > MAX_BYTES {
            return Ok(Err(Rejection::DeferredFull));
        }
        items.push(item);
        Ok(self
            .deferred
            .replace(&self.setup.dir, items)?
            .map(|()| Submitted { id: entry.id, deferred: true }))
    }

    /// Puts in the pool those whose time has come.
    pub(super) fn release_deferred(&mut self, view: &View) -> Result<()> {
        if self.deferred.is_empty() {
            return Ok(());
        }
        let next = next_context(view, 0)?;
        let risen = |old: Limits| {
            Capacity::ALL.into_iter().any(|capacity| next.limits[capacity] > old[capacity])
        };
        let due =
            |item: &&DeferredItem| item.at_height <= next.height && item.limits.is_none_or(risen);
        let due: Vec<_> = self
            .deferred
            .transactions
            .iter()
            .filter(due)
            .filter_map(DeferredItem::decode)
            .collect();
        for transaction in due {
            let id = transaction.id();
            if self.pool.read().rank_of(&id).is_none()
                && let Err(rejection) =
                    self.admit(view, transaction, Sender::Operator { at_height: None })?
            {
                log::warn!("deferred transaction {id} cannot be mined yet: {rejection}");
            }
        }
        Ok(())
    }
}
