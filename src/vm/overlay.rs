//! The records that a block has touched, and the journal that takes changes back.

use std::collections::hash_map::Entry;
use std::ops::Range;

use foldhash::HashMap;

use super::state::{State, Value, clip};
use crate::error::Result;
use crate::protocol::RecordKey;

/// What a record adds to G besides its value.
const RECORD_OVERHEAD: i64 = 64;
/// Values up to this long are remembered once read: manifests, balances, counters.
const REMEMBERED_BYTES: u64 = 128;

pub struct Overlay<'a> {
    state: &'a dyn State,
    positions: HashMap<RecordKey, usize>,
    records: Vec<(RecordKey, Record)>,
    /// For each change of the current transaction, the record's position and what it was before.
    journal: Vec<(usize, Record)>,
    /// The current transaction's growth.
    growth: i64,
}

enum Record {
    /// As in the state, where it has this length or is absent.
    Measured(Option<u64>),
    /// As in the state, where it has this value.
    Remembered(Value),
    /// Written or deleted by this block.
    Changed(Option<Value>),
}

impl Record {
    fn length(&self) -> Option<u64> {
        match self {
            Self::Measured(length) => *length,
            Self::Remembered(value) | Self::Changed(Some(value)) => Some(value.len() as u64),
            Self::Changed(None) => None,
        }
    }

    fn footprint(&self) -> i64 {
        self.length().map_or(0, |length| RECORD_OVERHEAD + length as i64)
    }
}

/// A place in the current transaction's journal.
#[derive(Clone, Copy)]
pub struct Checkpoint(usize);

impl Checkpoint {
    pub const START: Self = Self(0);
}

impl<'a> Overlay<'a> {
    pub fn new(state: &'a dyn State) -> Self {
        let positions = HashMap::default();
        Self { state, positions, records: Vec::new(), journal: Vec::new(), growth: 0 }
    }

    pub fn length(&mut self, key: &RecordKey) -> Result<Option<u64>> {
        let position = self.measure(key)?;
        Ok(self.records[position].1.length())
    }

    /// Gives `take` the part of a value that lies in `range`, and returns the whole's length.
    pub fn read(
        &mut self,
        key: &RecordKey,
        range: Range<u64>,
        take: impl FnOnce(&[u8]),
    ) -> Result<Option<u64>> {
        let position = self.positions.get(key).copied();
        match position.map(|position| &self.records[position].1) {
            Some(Record::Remembered(value) | Record::Changed(Some(value))) => {
                take(clip(value, range));
                return Ok(Some(value.len() as u64));
            }
            Some(Record::Measured(None) | Record::Changed(None)) => return Ok(None),
            Some(Record::Measured(Some(_))) | None => {}
        }
        let record = match self.state.read(key, range)? {
            None => Record::Measured(None),
            Some(slice) => {
                take(&slice.bytes);
                if slice.length <= REMEMBERED_BYTES && slice.bytes.len() as u64 == slice.length {
                    Record::Remembered(slice.bytes.into())
                } else {
                    Record::Measured(Some(slice.length))
                }
            }
        };
        let length = record.length();
        match position {
            Some(position) => self.records[position].1 = record,
            None => {
                self.positions.insert(*key, self.records.len());
                self.records.push((*key, record));
            }
        }
        Ok(length)
    }

    /// Writes a record, or deletes it.
    pub fn set(&mut self, key: &RecordKey, value: Option<Value>) -> Result<()> {
        let position = self.measure(key)?;
        let before = self.replace(position, Record::Changed(value));
        self.journal.push((position, before));
        Ok(())
    }

    /// Makes every change so far final, and counts growth from here.
    pub fn begin_transaction(&mut self) {
        self.journal.clear();
        self.growth = 0;
    }

    pub fn growth(&self) -> i64 {
        self.growth
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint(self.journal.len())
    }

    pub fn revert(&mut self, to: Checkpoint) {
        while self.journal.len() > to.0
            && let Some((position, before)) = self.journal.pop()
        {
            self.replace(position, before);
        }
    }

    /// The final value of each changed record, by key.
    pub fn into_changes(self) -> Vec<(RecordKey, Option<Value>)> {
        let changed = self.records.into_iter().filter_map(|(key, record)| match record {
            Record::Changed(value) => Some((key, value)),
            Record::Measured(_) | Record::Remembered(_) => None,
        });
        let mut changes: Vec<_> = changed.collect();
        // Keys are hashes, so comparing one word nearly always decides.
        let prefix = |key: &RecordKey| key.0.first_chunk().copied().map(u64::from_be_bytes);
        changes.sort_unstable_by(|(a, _), (b, _)| prefix(a).cmp(&prefix(b)).then_with(|| a.cmp(b)));
        changes
    }

    /// A record's position, after asking the state for its length if it is new to this block.
    fn measure(&mut self, key: &RecordKey) -> Result<usize> {
        match self.positions.entry(*key) {
            Entry::Occupied(entry) => Ok(*entry.get()),
            Entry::Vacant(entry) => {
                self.records.push((*key, Record::Measured(self.state.length(key)?)));
                Ok(*entry.insert(self.records.len() - 1))
            }
        }
    }

    fn replace(&mut self, position: usize, record: Record) -> Record {
        let slot = &mut self.records[position].1;
        self.growth += record.footprint() - slot.footprint();
        std::mem::replace(slot, record)
    }
}
