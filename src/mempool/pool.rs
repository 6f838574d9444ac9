//! The waiting transactions, best first, within a number of bytes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::programs::coin::{Order, PublicKey};
use crate::protocol::{Transaction, TxId, encoded_len};

/// What an entry takes in the pool's own tables.
const ENTRY_BYTES: u64 = 512;

/// Lower is better: the operator's in the order sent, then the others by fee and by arrival.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    operators: Reverse<bool>,
    fee: Reverse<u64>,
    arrival: u64,
}

const BEST: Rank = Rank { operators: Reverse(true), fee: Reverse(u64::MAX), arrival: 0 };

#[derive(Debug, Clone)]
pub(super) struct Entry {
    pub id: TxId,
    pub transaction: Arc<Transaction>,
    pub operators: bool,
    /// The sender, nonce and fee of a `coin` transaction that was seen to pay.
    pub order: Option<Order>,
}

impl Entry {
    pub fn new(transaction: Transaction, operators: bool) -> Self {
        Self { id: transaction.id(), transaction: Arc::new(transaction), operators, order: None }
    }

    fn bytes(&self) -> u64 {
        encoded_len(&*self.transaction) + ENTRY_BYTES
    }
}

pub struct Pool {
    entries: BTreeMap<Rank, Entry>,
    /// The operator may send one transaction several times.
    by_id: BTreeSet<(TxId, Rank)>,
    by_sender: BTreeMap<(PublicKey, u64), Rank>,
    bytes: u64,
    capacity_bytes: u64,
    arrivals: u64,
}

impl Pool {
    pub(super) fn new(capacity_bytes: u64) -> Self {
        let (entries, by_id, by_sender) = Default::default();
        Self { entries, by_id, by_sender, bytes: 0, capacity_bytes, arrivals: 0 }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// How many transactions have ever entered.
    pub fn arrivals(&self) -> u64 {
        self.arrivals
    }

    pub fn get(&self, id: &TxId) -> Option<Arc<Transaction>> {
        self.entries.get(&self.rank_of(id)?).map(|entry| entry.transaction.clone())
    }

    /// The operator's transactions, in the order that they came.
    pub fn operators(&self) -> Vec<Arc<Transaction>> {
        self.entries
            .values()
            .take_while(|entry| entry.operators)
            .map(|entry| entry.transaction.clone())
            .collect()
    }

    /// The best `limit` of those that entered as arrival `since` or later, each key's by nonce.
    pub fn to_announce(&self, since: u64, limit: usize) -> Vec<TxId> {
        let new = self.entries.iter().filter(|(rank, _)| rank.arrival >= since);
        let mut new: Vec<_> = new.take(limit).collect();
        new.sort_by_key(|(rank, entry)| (entry.order.map(|order| order.nonce), rank.arrival));
        new.into_iter().map(|(_, entry)| entry.id).collect()
    }

    /// A key's signed transactions, by nonce.
    pub fn signed_by(&self, sender: &PublicKey) -> Vec<Arc<Transaction>> {
        let all = Order { sender: *sender, nonce: u64::MAX, fee: 0 };
        self.of_sender(&all).map(|(_, entry)| entry.transaction.clone()).collect()
    }

    pub(super) fn rank_of(&self, id: &TxId) -> Option<Rank> {
        self.by_id
            .range((*id, BEST)..)
            .next()
            .filter(|(found, _)| found == id)
            .map(|(_, rank)| *rank)
    }

    pub(super) fn ranked(&self) -> impl Iterator<Item = (Rank, &Entry)> {
        self.entries.iter().map(|(rank, entry)| (*rank, entry))
    }

    /// A sender's transactions up to and including a nonce, in order.
    pub(super) fn of_sender(
        &self,
        order: &Order,
    ) -> impl Iterator<Item = (Rank, &Entry)> + use<'_> {
        let ranks = self.by_sender.range((order.sender, 0)..=(order.sender, order.nonce));
        ranks.filter_map(|(_, rank)| Some((*rank, self.entries.get(rank)?)))
    }

    pub(super) fn largest_transaction_bytes(&self) -> u64 {
        self.capacity_bytes - ENTRY_BYTES
    }

    /// Adds an entry in place of any with its sender and nonce, and makes room for it by dropping
    /// worse ones. False, with nothing changed, if that is not enough.
    pub(super) fn insert(&mut self, entry: Entry) -> bool {
        let fee = Reverse(entry.order.filter(|_| !entry.operators).map_or(0, |order| order.fee));
        let rank = Rank { operators: Reverse(entry.operators), fee, arrival: self.arrivals };
        let (mut excess, mut dropped) =
            ((self.bytes + entry.bytes()).saturating_sub(self.capacity_bytes), vec![]);
        for (worse, victim) in self.entries.range(rank..).rev() {
            if excess == 0 {
                break;
            }
            excess = excess.saturating_sub(victim.bytes());
            dropped.push(*worse);
        }
        if excess > 0 {
            return false;
        }
        dropped
            .extend(entry.order.and_then(|order| self.by_sender.get(&(order.sender, order.nonce))));
        dropped.iter().for_each(|rank| _ = self.remove(rank));
        self.by_sender.extend(entry.order.map(|order| ((order.sender, order.nonce), rank)));
        self.by_id.insert((entry.id, rank));
        self.bytes += entry.bytes();
        self.arrivals += 1;
        self.entries.insert(rank, entry);
        true
    }

    pub(super) fn remove(&mut self, rank: &Rank) -> Option<Entry> {
        let entry = self.entries.remove(rank)?;
        self.by_id.remove(&(entry.id, *rank));
        if let Some(order) = entry.order {
            self.by_sender.remove(&(order.sender, order.nonce));
        }
        self.bytes -= entry.bytes();
        Some(entry)
    }

    /// Drops the transactions that a mined one of the same sender has made void.
    pub(super) fn remove_spent(&mut self, mined: &Order) {
        let spent: Vec<_> = self.of_sender(mined).map(|(rank, _)| rank).collect();
        spent.iter().for_each(|rank| _ = self.remove(rank));
    }
}
