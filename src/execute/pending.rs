//! The state after some blocks that are executed but not yet committed.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::effects::{Change, Effects};
use crate::error::Result;
use crate::protocol::{Hash, RecordKey};
use crate::vm::{Slice, State, Written};

/// What a change takes besides itself: in `latest`, and then as much while it is written.
const BYTES_BESIDE_A_CHANGE: usize = 24;
/// Past this many changes, there is room for all that a step may hold.
const FEW_CHANGES: usize = 1 << 16;
const MOST_RESERVED_BYTES: usize = 1 << 30;

/// A committed state with the changes of later blocks on top.
pub struct Pending<'a> {
    stored: &'a dyn State,
    effects: Effects,
    budget_bytes: usize,
    /// Each changed record's last change, with its key's hash. The key itself is in the change.
    latest: HashTable<(u32, u32)>,
    hasher: RandomState,
}

/// The table uses both ends of a hash.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl<'a> Pending<'a> {
    /// The caller means to stop adding blocks at about `budget_bytes` of memory.
    pub fn new(stored: &'a dyn State, budget_bytes: usize) -> Self {
        let (effects, latest, hasher) = Default::default();
        Self { stored, effects, budget_bytes, latest, hasher }
    }

    pub fn changes(&self) -> usize {
        self.effects.changes.len()
    }

    /// About how much memory this takes, now and while it is written.
    pub fn memory_bytes(&self) -> usize {
        self.effects.memory_bytes() + self.changes() * BYTES_BESIDE_A_CHANGE
    }

    /// As [`Effects::push`].
    pub fn push(&mut self, written: Vec<Written>, root: Hash, footprints: &[i64]) {
        let before = self.changes();
        if before + written.len() > FEW_CHANGES {
            // Room that is never used is never resident, whereas growing holds two copies.
            let most = self.budget_bytes.min(MOST_RESERVED_BYTES) / size_of::<Change>();
            self.effects.changes.reserve(most.saturating_sub(before));
        }
        self.effects.push(written, root, footprints);
        let changes = &self.effects.changes;
        for (Change { key, .. }, index) in changes[before..].iter().zip(before as u32..) {
            let hash = self.hasher.hash_one(key) as u32;
            let same =
                |&(other, at): &(u32, u32)| other == hash && changes[at as usize].key == *key;
            self.latest.entry(widen(hash), same, |(hash, _)| widen(*hash)).insert((hash, index));
        }
    }

    pub fn into_effects(mut self) -> Effects {
        drop(self.latest);
        self.effects.sort();
        self.effects
    }

    fn changed(&self, key: &RecordKey) -> Option<Option<&[u8]>> {
        let hash = self.hasher.hash_one(key) as u32;
        let alike = self.latest.iter_hash(widen(hash)).filter(|(other, _)| *other == hash);
        let mut changes = alike.map(|(_, at)| &self.effects.changes[*at as usize]);
        changes.find(|change| change.key == *key).map(Change::value)
    }
}

impl State for Pending<'_> {
    fn length(&self, key: &RecordKey) -> Result<Option<u64>> {
        match self.changed(key) {
            Some(value) => Ok(value.map(|value| value.len() as u64)),
            None => self.stored.length(key),
        }
    }

    fn read(&self, key: &RecordKey, range: Range<u64>) -> Result<Option<Slice>> {
        match self.changed(key) {
            Some(value) => Ok(value.map(|value| Slice::of(value, range))),
            None => self.stored.read(key, range),
        }
    }
}
