//! The records that a block has touched, and the journal that takes changes back.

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
    /// The current transaction, counting from 0.
    transaction: Option<u32>,
    /// Whether a write first asks the state for the length that it replaces.
    measuring: bool,
}

/// A record that a block wrote or deleted.
pub struct Written {
    pub key: RecordKey,
    pub value: Option<Value>,
    /// The transaction that replaced the state's value without knowing its length. Its growth is
    /// too high by that value's [`footprint`].
    pub unmeasured_by: Option<u32>,
}

/// What a record with a value of this length, or an absent one, counts for in G.
pub fn footprint(length: Option<u64>) -> i64 {
    length.map_or(0, |length| RECORD_OVERHEAD + length as i64)
}

enum Record {
    /// As in the state, which has not been asked. It counts as absent until then.
    Unmeasured,
    /// As in the state, where it has this length or is absent.
    Measured(Option<u64>),
    /// As in the state, where it has this value.
    Remembered(Value),
    /// Written or deleted by this block.
    Changed { value: Option<Value>, unmeasured_by: Option<u32> },
}

impl Record {
    fn length(&self) -> Option<u64> {
        match self {
            Self::Measured(length) => *length,
            Self::Remembered(value) | Self::Changed { value: Some(value), .. } => {
                Some(value.len() as u64)
            }
            Self::Unmeasured | Self::Changed { value: None, .. } => None,
        }
    }
}

/// A place in the current transaction's journal.
#[derive(Clone, Copy)]
pub struct Checkpoint(usize);

impl Checkpoint {
    pub const START: Self = Self(0);
}

impl<'a> Overlay<'a> {
    pub fn new(state: &'a dyn State, measuring: bool) -> Self {
        let (positions, records, journal) = Default::default();
        Self { state, positions, records, journal, growth: 0, transaction: None, measuring }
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
            Some(Record::Remembered(value) | Record::Changed { value: Some(value), .. }) => {
                take(clip(value, range));
                return Ok(Some(value.len() as u64));
            }
            Some(Record::Measured(None) | Record::Changed { value: None, .. }) => return Ok(None),
            Some(Record::Unmeasured | Record::Measured(Some(_))) | None => {}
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
        let position = position.unwrap_or_else(|| self.position(key));
        self.records[position].1 = record;
        Ok(length)
    }

    /// Writes a record, or deletes it.
    pub fn set(&mut self, key: &RecordKey, value: Option<Value>) -> Result<()> {
        let position = if self.measuring { self.measure(key)? } else { self.position(key) };
        let unmeasured_by = match self.records[position].1 {
            Record::Unmeasured => self.transaction,
            Record::Changed { unmeasured_by, .. } => unmeasured_by,
            Record::Measured(_) | Record::Remembered(_) => None,
        };
        let before = self.replace(position, Record::Changed { value, unmeasured_by });
        self.journal.push((position, before));
        Ok(())
    }

    /// Makes every change so far final, and counts growth from here.
    pub fn begin_transaction(&mut self) {
        self.journal.clear();
        self.growth = 0;
        self.transaction = Some(self.transaction.map_or(0, |last| last + 1));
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

    /// The final value of each changed record.
    pub fn into_written(self) -> Vec<Written> {
        let written = |(key, record)| match record {
            Record::Changed { value, unmeasured_by } => Some(Written { key, value, unmeasured_by }),
            _ => None,
        };
        self.records.into_iter().filter_map(written).collect()
    }

    fn position(&mut self, key: &RecordKey) -> usize {
        *self.positions.entry(*key).or_insert_with(|| {
            self.records.push((*key, Record::Unmeasured));
            self.records.len() - 1
        })
    }

    /// A record's position, after asking the state for its length if that is not known.
    fn measure(&mut self, key: &RecordKey) -> Result<usize> {
        let position = self.position(key);
        if let record @ Record::Unmeasured = &mut self.records[position].1 {
            *record = Record::Measured(self.state.length(key)?);
        }
        Ok(position)
    }

    fn replace(&mut self, position: usize, record: Record) -> Record {
        let slot = &mut self.records[position].1;
        self.growth += footprint(record.length()) - footprint(slot.length());
        std::mem::replace(slot, record)
    }
}
