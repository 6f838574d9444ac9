//! The state after some blocks that are executed but not yet committed.

use std::ops::Range;

use foldhash::HashMap;

use super::effects::Effects;
use crate::error::Result;
use crate::protocol::{Hash, RecordKey};
use crate::vm::{Slice, State, Written};

/// A committed state with the changes of later blocks on top.
pub struct Pending<'a> {
    stored: &'a dyn State,
    effects: Effects,
    /// Each changed record's last change.
    latest: HashMap<RecordKey, u32>,
}

impl<'a> Pending<'a> {
    pub fn new(stored: &'a dyn State) -> Self {
        Self { stored, effects: Effects::default(), latest: HashMap::default() }
    }

    pub fn changes(&self) -> usize {
        self.effects.changes.len()
    }

    /// About how much memory this takes. Writing it takes no more.
    pub fn memory_bytes(&self) -> usize {
        // A map that doubles holds its old table for a moment.
        const BYTES_PER_SLOT: usize = 2 * size_of::<(RecordKey, u32)>();
        self.effects.memory_bytes() + self.latest.capacity() * BYTES_PER_SLOT
    }

    /// As [`Effects::push`].
    pub fn push(&mut self, written: Vec<Written>, root: Hash, footprints: &[i64]) {
        self.latest.extend(written.iter().map(|written| written.key).zip(self.changes() as u32..));
        self.effects.push(written, root, footprints);
    }

    pub fn into_effects(mut self) -> Effects {
        drop(self.latest);
        self.effects.sort();
        self.effects
    }

    fn changed(&self, key: &RecordKey) -> Option<Option<&[u8]>> {
        self.latest.get(key).map(|&index| self.effects.changes[index as usize].value())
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
