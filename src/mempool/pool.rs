//! The waiting transactions, best first, within a number of bytes. A stranger is anyone but the
//! operator.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use super::debit::Debit;
use super::rejection::Rejection;
use super::weight::{TRANSFER_WEIGHT, least_fee, rate, weight};
use crate::programs::coin::{Account, Coins, PublicKey};
use crate::protocol::{Hash, Limits, Transaction, TxId, Usage, encoded_len};
use crate::query::{Answer, List, Page};

/// How many transactions of one key may wait, unless they are the operator's.
pub(super) const MAX_PER_SENDER: usize = 64;
/// What an entry takes in the pool's own tables.
const ENTRY_BYTES: u64 = 512;

/// The serial number in the rank of every transaction that is not the operator's.
const STRANGER: u64 = u64::MAX;

/// Lower is better: the operator's in the order sent, then the others by what they pay for their
/// weight, and by arrival.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize,
)]
pub(super) struct Rank {
    /// `STRANGER` unless the transaction is the operator's.
    serial: u64,
    /// The fee for each unit of weight, inverted so that a higher one sorts first.
    rate: u128,
    arrival: u64,
}

impl Rank {
    fn operators(serial: u64) -> Self {
        Self { serial, ..Self::default() }
    }

    fn strangers(fee: u64, weight: u64, arrival: u64) -> Self {
        Self { serial: STRANGER, rate: !rate(fee, weight), arrival }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Entry {
    pub id: TxId,
    pub transaction: Arc<Transaction>,
    /// The serial number of its item in `Deferred`, if it is the operator's.
    pub serial: Option<u64>,
    /// `None` unless the transaction is signed, and paid its fee when it was checked.
    pub debit: Option<Debit>,
    /// What it used when it was tried at the tip; only its bytes if it was not.
    pub usage: Usage,
    pub weight: u64,
    /// The count of arrivals when it was last due to be announced.
    arrival: u64,
}

impl Entry {
    pub fn new(id: TxId, transaction: Arc<Transaction>, serial: Option<u64>) -> Self {
        let usage = Usage { data: encoded_len(&*transaction), ..Usage::default() };
        Self { id, transaction, serial, debit: None, usage, weight: TRANSFER_WEIGHT, arrival: 0 }
    }

    pub fn using(self, usage: Usage, limits: &Limits) -> Self {
        Self { usage, weight: weight(&usage, limits), ..self }
    }

    pub fn fee(&self) -> u64 {
        self.debit.map_or(0, |debit| debit.fee)
    }

    pub fn sender(&self) -> Option<PublicKey> {
        self.debit.map(|debit| debit.sender)
    }

    /// Whether it may be mined with this status. A signed transaction that traps pays no fee.
    pub fn may_end_with(&self, status: u8) -> bool {
        status == 0 || self.debit.is_none()
    }

    fn rank(&self, arrival: u64) -> Rank {
        self.serial.map_or(Rank::strangers(self.fee(), self.weight, arrival), Rank::operators)
    }

    fn bytes(&self) -> u64 {
        encoded_len(&*self.transaction) + ENTRY_BYTES
    }
}

/// An entry, as anyone may see it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiting {
    pub id: TxId,
    pub sender: Option<Hash>,
    pub nonce: Option<u64>,
    pub fee: Coins,
    /// What this node asks for it.
    pub least_fee: Coins,
    pub used: Usage,
}

#[derive(Default)]
pub struct Pool {
    entries: BTreeMap<Rank, Entry>,
    /// The operator may send one transaction several times.
    by_id: BTreeSet<(TxId, Rank)>,
    by_sender: BTreeMap<(PublicKey, u64), Rank>,
    bytes: u64,
    operators_bytes: u64,
    capacity_bytes: u64,
    arrivals: u64,
}

impl Pool {
    pub(super) fn new(capacity_bytes: u64) -> Self {
        Self { capacity_bytes, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[cfg(feature = "internals")]
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Grows whenever there is something new to announce or to mine.
    pub fn arrivals(&self) -> u64 {
        self.arrivals
    }

    pub fn get(&self, id: &TxId) -> Option<Arc<Transaction>> {
        self.entry(id).map(|entry| entry.transaction.clone())
    }

    /// The operator's transactions, in the order that they were sent.
    pub fn operators(&self) -> Vec<Arc<Transaction>> {
        let own = self.entries.values().take_while(|entry| entry.serial.is_some());
        own.map(|entry| entry.transaction.clone()).collect()
    }

    /// The best `limit` of those that entered as arrival `since` or later, each key's by nonce,
    /// and no more of one key's than a peer takes.
    pub fn to_announce(&self, since: u64, limit: usize) -> Vec<TxId> {
        let is_among_first = |debit: &Debit| {
            let first = self.of_sender(&debit.sender, 0).next().and_then(|(_, first)| first.debit);
            first.is_some_and(|first| debit.nonce - first.nonce < MAX_PER_SENDER as u64)
        };
        let new = self.entries.values().filter(|entry| {
            entry.arrival >= since && entry.debit.as_ref().is_none_or(is_among_first)
        });
        let mut new: Vec<_> = new.take(limit).collect();
        new.sort_by_key(|entry| (entry.debit.map(|debit| debit.nonce), entry.arrival));
        new.into_iter().map(|entry| entry.id).collect()
    }

    pub fn page(&self, page: &Page, min_fee: u64) -> Answer<List<Waiting>> {
        let mut rest = self.entries.range(page.cursor::<Rank>()?.unwrap_or_default()..);
        let waiting = |(_, entry): (_, &Entry)| Waiting {
            id: entry.id,
            sender: entry.sender().map(Hash),
            nonce: entry.debit.map(|debit| debit.nonce),
            fee: Coins(entry.fee()),
            least_fee: Coins(least_fee(min_fee, entry.weight)),
            used: entry.usage,
        };
        let items = rest.by_ref().take(page.limit()?).map(waiting).collect();
        Ok(List::new(items, rest.next().map(|(rank, _)| *rank)))
    }

    /// A key's account once its waiting transactions have run, up to the nonce `below`.
    pub fn account_after(&self, sender: &PublicKey, mut account: Account, below: u64) -> Account {
        let debits = self.of_sender(sender, account.nonce).filter_map(|(_, entry)| entry.debit);
        for debit in debits.take_while(|debit| debit.nonce < below) {
            let Some(after) = debit.after(account) else { break };
            account = after;
        }
        account
    }

    /// The best entry with this id, so the operator's rather than a stranger's.
    pub(super) fn entry(&self, id: &TxId) -> Option<&Entry> {
        self.entries.get(&self.first_rank(id, Rank::default())?)
    }

    /// The best rank with this id, from `from` on.
    fn first_rank(&self, id: &TxId, from: Rank) -> Option<Rank> {
        let (found, rank) = self.by_id.range((*id, from)..).next()?;
        (found == id).then_some(*rank)
    }

    pub(super) fn senders(&self) -> BTreeSet<PublicKey> {
        self.by_sender.keys().map(|(sender, _)| *sender).collect()
    }

    pub(super) fn has_operators(&self) -> bool {
        self.operators_bytes > 0
    }

    /// Whether the operator's transaction with this serial number is in the pool.
    pub(super) fn has_serial(&self, serial: u64) -> bool {
        self.entries.contains_key(&Rank::operators(serial))
    }

    /// A sender's transactions from a nonce on, in order.
    pub(super) fn of_sender(
        &self,
        sender: &PublicKey,
        from: u64,
    ) -> impl Iterator<Item = (Rank, &Entry)> + use<'_> {
        let ranks = self.by_sender.range((*sender, from)..=(*sender, u64::MAX));
        ranks.filter_map(|(_, rank)| Some((*rank, self.entries.get(rank)?)))
    }

    /// The entry with this debit's sender and nonce.
    pub(super) fn rival(&self, debit: &Debit) -> Option<(Rank, &Entry)> {
        let rank = self.by_sender.get(&(debit.sender, debit.nonce))?;
        Some((*rank, self.entries.get(rank)?))
    }

    pub(super) fn largest_transaction_bytes(&self) -> u64 {
        self.capacity_bytes - ENTRY_BYTES
    }

    /// Whether a transaction of the operator's fits, once all strangers' have made way.
    pub(super) fn has_room_for(&self, transaction: &Transaction) -> bool {
        self.operators_bytes + encoded_len(transaction) <= self.largest_transaction_bytes()
    }

    /// Best first, except that each key's come by nonce. One that pays more than those before it
    /// takes them along, at what they pay together for their weight together.
    pub(super) fn mining_order(&self) -> Vec<(Rank, Entry)> {
        struct Group<'a> {
            rank: Rank,
            fee: u64,
            weight: u64,
            entries: Vec<(Rank, &'a Entry)>,
        }
        let unsigned = self.entries.iter().filter(|(_, entry)| entry.debit.is_none());
        let signed = self.by_sender.values().filter_map(|rank| self.entries.get_key_value(rank));
        let mut groups: Vec<Group<'_>> = vec![];
        for (&rank, entry) in unsigned.chain(signed) {
            let entries = vec![(rank, entry)];
            let mut group = Group { rank, fee: entry.fee(), weight: entry.weight, entries };
            let is_same_key =
                |other: &Entry| entry.debit.is_some() && other.sender() == entry.sender();
            while let Some(mut before) =
                groups.pop_if(|before| is_same_key(before.entries[0].1) && before.rank > group.rank)
            {
                before.fee = before.fee.saturating_add(group.fee);
                before.weight = before.weight.saturating_add(group.weight);
                before.rank = match group.rank.serial {
                    STRANGER => Rank::strangers(before.fee, before.weight, group.rank.arrival),
                    _ => group.rank,
                };
                before.entries.append(&mut group.entries);
                group = before;
            }
            groups.push(group);
        }
        groups.sort_by_key(|group| group.rank);
        let entries = groups.into_iter().flat_map(|group| group.entries);
        entries.map(|(rank, entry)| (rank, entry.clone())).collect()
    }

    /// Adds an entry in place of any with its sender and nonce, and makes room for it by dropping
    /// worse ones. If that is not enough, nothing changes.
    pub(super) fn insert(&mut self, mut entry: Entry) -> Result<(), Rejection> {
        let rank = entry.rank(self.arrivals);
        let rival = entry.debit.and_then(|debit| self.rival(&debit));
        let (rival, freed) = (rival.map(|(rank, _)| rank), rival.map_or(0, |(_, old)| old.bytes()));
        let mut excess = (self.bytes + entry.bytes() - freed).saturating_sub(self.capacity_bytes);
        let is_needed = |victim: &Entry| {
            victim.debit.zip(entry.debit).is_some_and(|(victim, new)| {
                victim.sender == new.sender && victim.nonce <= new.nonce
            })
        };
        let mut victims = vec![];
        let worst_first = self.entries.range(rank..).rev();
        for (worse, victim) in worst_first.filter(|(_, victim)| !is_needed(victim)) {
            if excess == 0 {
                break;
            }
            excess = excess.saturating_sub(victim.bytes());
            victims.push(*worse);
        }
        if excess > 0 {
            return Err(Rejection::Full);
        }
        victims.iter().for_each(|victim| self.remove_with_later(victim));
        rival.into_iter().chain([rank]).for_each(|replaced| _ = self.remove(&replaced));
        entry.arrival = self.arrivals;
        self.arrivals += 1;
        self.put(rank, entry);
        Ok(())
    }

    fn put(&mut self, rank: Rank, entry: Entry) {
        self.by_sender.extend(entry.debit.map(|debit| ((debit.sender, debit.nonce), rank)));
        self.by_id.insert((entry.id, rank));
        self.bytes += entry.bytes();
        self.operators_bytes += entry.serial.map_or(0, |_| entry.bytes());
        self.entries.insert(rank, entry);
    }

    pub(super) fn remove(&mut self, rank: &Rank) -> Option<Entry> {
        let entry = self.entries.remove(rank)?;
        self.by_id.remove(&(entry.id, *rank));
        if let Some(debit) = entry.debit {
            self.by_sender.remove(&(debit.sender, debit.nonce));
        }
        self.bytes -= entry.bytes();
        self.operators_bytes -= entry.serial.map_or(0, |_| entry.bytes());
        Some(entry)
    }

    /// Also removes the same key's later ones, which cannot run without it.
    pub(super) fn remove_with_later(&mut self, rank: &Rank) {
        let Some(debit) = self.remove(rank).and_then(|entry| entry.debit) else { return };
        let later: Vec<_> =
            self.of_sender(&debit.sender, debit.nonce).map(|(rank, _)| rank).collect();
        later.iter().for_each(|rank| _ = self.remove(rank));
    }

    /// Removes the operator's transaction with this serial number.
    pub(super) fn remove_serial(&mut self, serial: u64) {
        self.remove(&Rank::operators(serial));
    }

    /// Removes the copy of a transaction that came from someone other than the operator.
    pub(super) fn remove_strangers(&mut self, id: &TxId) {
        if let Some(rank) = self.first_rank(id, Rank { serial: STRANGER, ..Rank::default() }) {
            self.remove(&rank);
        }
    }

    /// Drops the transactions that a mined one of the same sender has made void.
    pub(super) fn remove_spent(&mut self, mined: &Debit) {
        let spent = self.by_sender.range((mined.sender, 0)..=(mined.sender, mined.nonce));
        let spent: Vec<_> = spent.map(|(_, rank)| *rank).collect();
        spent.iter().for_each(|rank| _ = self.remove(rank));
    }

    /// Makes the operator's transactions count as new, so that they are announced again. A peer may
    /// have lost them, or refused them as early.
    pub(super) fn renew_operators(&mut self) {
        for entry in self.entries.values_mut().take_while(|entry| entry.serial.is_some()) {
            entry.arrival = self.arrivals;
            self.arrivals += 1;
        }
    }

    /// Ranks every entry anew. Weights depend on the limits, so call it when those have moved.
    pub(super) fn weigh_again(&mut self, limits: &Limits) {
        for rank in self.entries.keys().copied().collect::<Vec<_>>() {
            let Some(entry) = self.remove(&rank) else { continue };
            let entry = Entry { weight: weight(&entry.usage, limits), ..entry };
            self.put(entry.rank(rank.arrival), entry);
        }
    }
}
