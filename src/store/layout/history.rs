//! The rows that say where transactions and events are. All that they say is in their keys.
//!
//! ```text
//! transaction_occurrences   TxId ‖ place
//! program_events            ContractId ‖ place ‖ index u32
//! program_event_topics      ContractId ‖ topic ‖ place ‖ index u32
//! place                     height u64 ‖ BlockId ‖ position u32, big-endian
//! ```

use std::ops::ControlFlow;

use borsh::{BorshDeserialize, BorshSerialize};

use super::Table;
use super::rows::{concat, damaged};
use super::view::View;
use crate::error::Result;
use crate::protocol::{CheckedBlock, ContractId, Hash, TxId};
use crate::store::engine::{Flow, Read, Tables};
use crate::store::key::BlockKey;

/// An event's place in the chain, or with `index` 0 a transaction's.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize,
)]
pub struct Place {
    pub block: BlockKey,
    /// Of the transaction in its block.
    pub position: u32,
    /// Of the event in its transaction.
    pub index: u32,
}

impl Place {
    fn to_bytes(self) -> [u8; 48] {
        concat(&[&self.block.to_bytes(), &self.position.to_be_bytes(), &self.index.to_be_bytes()])
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (block, rest) = BlockKey::split(bytes)?;
        let (position, rest) = rest.split_first_chunk()?;
        let index = if rest.is_empty() { 0 } else { u32::from_be_bytes(rest.try_into().ok()?) };
        Some(Self { block, position: u32::from_be_bytes(*position), index })
    }
}

/// What to look for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Transaction(TxId),
    Events(ContractId, Option<Hash>),
}

/// The history rows of some blocks.
#[derive(Default)]
pub struct History {
    occurrences: Vec<[u8; 76]>,
    events: Vec<[u8; 80]>,
    topics: Vec<[u8; 112]>,
}

impl History {
    /// Each table, and where in its keys the block is.
    const TABLES: [(Table, usize); 3] = [
        (Table::TransactionOccurrences, 32),
        (Table::ProgramEvents, 32),
        (Table::ProgramEventTopics, 64),
    ];

    pub fn add(&mut self, block: &CheckedBlock) {
        let key = BlockKey::of(&block.header, block.id());
        for ((id, receipt), position) in
            block.transaction_ids().iter().zip(&block.receipts).zip(0..)
        {
            let place = |index| Place { block: key, position, index }.to_bytes();
            self.occurrences.push(concat(&[&id.0, &place(0)[..44]]));
            for (event, index) in receipt.events.iter().zip(0..) {
                self.events.push(concat(&[&event.program.0, &place(index)]));
                if let Some(topic) = event.topic() {
                    self.topics.push(concat(&[&event.program.0, &topic.0, &place(index)]));
                }
            }
        }
    }

    /// The rows that fall anywhere in their tables, each perhaps on a page of its own.
    pub fn scattered_rows(&self) -> usize {
        self.occurrences.len() + self.topics.len()
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&self.occurrences[..])
            + size_of_val(&self.events[..])
            + size_of_val(&self.topics[..])
    }

    /// One table's keys, in order.
    fn sorted(&self, table: Table) -> Vec<&[u8]> {
        let mut keys: Vec<_> = match table {
            Table::TransactionOccurrences => self.occurrences.iter().map(|key| &key[..]).collect(),
            Table::ProgramEvents => self.events.iter().map(|key| &key[..]).collect(),
            _ => self.topics.iter().map(|key| &key[..]).collect(),
        };
        keys.sort_unstable();
        keys
    }

    /// Each table's keys, in order.
    pub(super) fn keys(&self) -> impl Iterator<Item = (Table, Vec<&[u8]>)> {
        Self::TABLES.into_iter().map(|(table, _)| (table, self.sorted(table)))
    }

    pub(super) fn write(&self, tables: &mut Tables<'_>) -> Result<()> {
        Self::TABLES.into_iter().try_for_each(|(table, _)| self.write_table(tables, table))
    }

    pub(super) fn write_table(&self, tables: &mut Tables<'_>, table: Table) -> Result<()> {
        const RUN_ROWS: usize = 8;
        // Only the rows of one subject are neighbours, and a short run of them is not worth a cursor.
        let subject_bytes = if table == Table::ProgramEventTopics { 64 } else { 32 };
        let keys = self.sorted(table);
        keys.chunk_by(|a, b| a[..subject_bytes] == b[..subject_bytes]).try_for_each(|run| match run
            .len()
        {
            ..RUN_ROWS => run.iter().try_for_each(|key| tables.insert(table, key, &[])),
            _ => tables.insert_sorted(table, run.iter().map(|key| (key, []))),
        })
    }

    pub(super) fn remove(&self, tables: &mut Tables<'_>) -> Result<()> {
        self.keys().try_for_each(|(table, keys)| {
            keys.into_iter().try_for_each(|key| tables.remove(table, key))
        })
    }

    /// Removes a block's rows without its body, which takes a scan of all three tables.
    pub(super) fn remove_unknown(tables: &mut Tables<'_>, block: &BlockKey) -> Result<()> {
        let block = block.to_bytes();
        Self::TABLES.into_iter().try_for_each(|(table, at)| {
            tables.remove_where(table, |key| {
                key.get(at..).is_some_and(|rest| rest.starts_with(&block))
            })
        })
    }
}

impl View {
    /// Visits the confirmed places of `subject`, in order, from `from` up to the height `to`. It
    /// jumps over the rows of other branches. After `most_jumps` it returns where to go on from.
    pub fn places(
        &self,
        subject: &Subject,
        (mut from, to): (Place, u64),
        most_jumps: u64,
        mut visit: impl FnMut(Place) -> Flow,
    ) -> Result<Option<Place>> {
        let (table, prefix, place_bytes) = match subject {
            Subject::Transaction(id) => (Table::TransactionOccurrences, id.0.to_vec(), 44),
            Subject::Events(program, None) => (Table::ProgramEvents, program.0.to_vec(), 48),
            Subject::Events(program, Some(topic)) => {
                (Table::ProgramEventTopics, [program.0, topic.0].concat(), 48)
            }
        };
        let to = to.min(self.unmarked_tip()?.height);
        for _ in 0..most_jumps {
            let (start, mut canonical, mut aside) =
                ([&prefix, &from.to_bytes()[..place_bytes]].concat(), None, None);
            self.tables.scan(table, &prefix, &start, |key, _| {
                let place = Place::from_bytes(&key[prefix.len()..]).filter(|_| key >= &start[..]);
                let place = place.ok_or_else(|| damaged(table, key, "is malformed"))?;
                if place.block.height > to {
                    return Ok(ControlFlow::Break(()));
                }
                if canonical != Some(place.block)
                    && *canonical.insert(self.canonical_at(place.block.height)?) != place.block
                {
                    aside = Some(place.block);
                    return Ok(ControlFlow::Break(()));
                }
                visit(place)
            })?;
            let block = match aside.zip(canonical) {
                Some((aside, canonical)) if aside < canonical => canonical,
                Some((aside, _)) if aside.height < to => self.canonical_at(aside.height + 1)?,
                _ => return Ok(None),
            };
            from = Place { block, ..Place::default() };
        }
        Ok(Some(from))
    }
}
