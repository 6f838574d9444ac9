//! The rows that say which blocks have a transaction or an event. The block itself has the rest.
//!
//! ```text
//! key   8 bytes of the subject ‖ height, 6 bytes, big-endian ‖ the last 2 bytes of the BlockId
//! ```
//!
//! Keys are short, so a row may also stand for another subject or another block of that height.
//! That costs a reader a look at the block, and hides nothing.

use std::ops::ControlFlow::{Break, Continue};

use borsh::{BorshDeserialize, BorshSerialize};

use super::Table;
use super::rows::concat;
use super::view::View;
use crate::error::Result;
use crate::protocol::{CheckedBlock, ContractId, Hash, TxId};
use crate::store::engine::{Check, Flow, Read, Tables, damaged};
use crate::store::key::BlockKey;

const SUBJECT_BYTES: usize = 8;
const BLOCK_BYTES: usize = 8;
/// No chain gets this long.
const MAX_HEIGHT: u64 = (1 << 48) - 1;

type Key = [u8; SUBJECT_BYTES + BLOCK_BYTES];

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

/// What to look for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Transaction(TxId),
    Events(ContractId, Option<Hash>),
}

fn block_bytes(block: &BlockKey) -> [u8; BLOCK_BYTES] {
    concat(&[&block.height.min(MAX_HEIGHT).to_be_bytes()[2..], &block.id.0[30..]])
}

impl Subject {
    /// Its table's place in [`History::TABLES`].
    fn number(&self) -> usize {
        match self {
            Self::Transaction(_) => 0,
            Self::Events(_, None) => 1,
            Self::Events(_, Some(_)) => 2,
        }
    }

    pub(super) fn key(&self, block: &BlockKey) -> Key {
        let hash = match self {
            Self::Transaction(id) => id.0,
            Self::Events(program, None) => program.0,
            // A topic is any bytes that a program likes.
            Self::Events(program, Some(topic)) => {
                blake3::hash(&concat::<64>(&[&program.0, &topic.0])).into()
            }
        };
        concat(&[&hash[..SUBJECT_BYTES], &block_bytes(block)])
    }

    /// Its places in a block, in order.
    pub fn places<'a>(&'a self, body: &'a CheckedBlock) -> impl Iterator<Item = Place> + 'a {
        let block = BlockKey::of(&body.header, body.id());
        body.transaction_ids().iter().zip(&body.receipts).zip(0..).flat_map(move |((id, receipt), position)| {
            let events = receipt.events.iter().zip(0..).filter(move |(event, _)| {
                matches!(*self, Self::Events(program, topic) if program == event.program && (topic.is_none() || topic == event.topic()))
            });
            let own = (*self == Self::Transaction(*id)).then_some(0);
            own.into_iter().chain(events.map(|(_, index)| index)).map(move |index| Place { block, position, index })
        })
    }
}

/// A row's value: a transaction's first position in its block, without the zeros at its end.
pub(super) fn write_row(
    tables: &mut Tables<'_>,
    table: Table,
    key: &Key,
    position: u32,
) -> Result<()> {
    tables.insert(table, key, &position.to_le_bytes()[..4 - position.leading_zeros() as usize / 8])
}

/// The history rows of some blocks.
#[derive(Default)]
pub struct History([Vec<(Key, u32)>; 3]);

impl History {
    pub(super) const TABLES: [Table; 3] =
        [Table::TransactionOccurrences, Table::ProgramEvents, Table::ProgramEventTopics];

    pub fn add(&mut self, body: &CheckedBlock) {
        let (block, mut rows) = (BlockKey::of(&body.header, body.id()), <[Vec<_>; 3]>::default());
        let mut add = |subject: Subject, position| {
            rows[subject.number()].push((subject.key(&block), position))
        };
        for (id, position) in body.transaction_ids().iter().zip(0..) {
            add(Subject::Transaction(*id), position);
        }
        for event in body.receipts.iter().flat_map(|receipt| &receipt.events) {
            add(Subject::Events(event.program, None), 0);
            event.topic().inspect(|topic| add(Subject::Events(event.program, Some(*topic)), 0));
        }
        for (all, mut rows) in self.0.iter_mut().zip(rows) {
            rows.sort_unstable();
            rows.dedup_by_key(|(key, _)| *key);
            all.extend(rows);
        }
    }

    /// The rows that fall anywhere in their tables, each perhaps on a page of its own.
    pub fn scattered_rows(&self) -> usize {
        self.0[0].len() + self.0[2].len()
    }

    /// Now, and while the rows are sorted.
    pub fn memory_bytes(&self) -> usize {
        self.0.iter().map(|rows| 2 * size_of_val(&rows[..])).sum()
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = (Table, &Key)> {
        Self::TABLES
            .into_iter()
            .zip(&self.0)
            .flat_map(|(table, rows)| rows.iter().map(move |(key, _)| (table, key)))
    }

    /// Writes the rows of the `wanted` tables.
    pub(super) fn write(&self, tables: &mut Tables<'_>, wanted: &[Table]) -> Result<()> {
        for (table, rows) in
            Self::TABLES.into_iter().zip(&self.0).filter(|(table, _)| wanted.contains(table))
        {
            let mut rows = rows.clone();
            rows.sort_unstable_by_key(|(key, _)| u128::from_be_bytes(*key));
            rows.iter().try_for_each(|(key, position)| write_row(tables, table, key, *position))?;
        }
        Ok(())
    }

    /// Whether another executed block's keys end as this one's do. Its rows then have to stay.
    pub(super) fn shares_rows(tables: &impl Read, block: &BlockKey) -> Result<bool> {
        let mut shares = false;
        tables.scan(Table::BlockLimits, &block.height.to_be_bytes(), &[], |key, _| {
            let is_alike =
                |(other, _)| other != *block && block_bytes(&other) == block_bytes(block);
            shares |= BlockKey::split(key).is_some_and(is_alike);
            Ok(Continue(()))
        })?;
        Ok(shares)
    }

    /// Reads every row, in a file whose pages have been checked.
    pub(super) fn check(view: &View) -> Result<()> {
        Self::TABLES.into_iter().try_for_each(|table| {
            view.tables.scan_with(Check::Visited, table, (&[], &[]), |key, row| {
                let is_whole = key.len() == size_of::<Key>() && row.len() <= 4;
                is_whole.then_some(Continue(())).ok_or_else(|| damaged(table, key, "is malformed"))
            })
        })
    }

    pub(super) fn remove(&self, tables: &mut Tables<'_>) -> Result<()> {
        self.keys().try_for_each(|(table, key)| tables.remove(table, key))
    }

    /// Removes a block's rows without its body, which takes a scan of all three tables.
    pub(super) fn remove_unknown(tables: &mut Tables<'_>, block: &BlockKey) -> Result<()> {
        let is_its = |key: &[u8]| key.ends_with(&block_bytes(block));
        Self::TABLES
            .into_iter()
            .try_for_each(|table| tables.remove_where(table, (&[], &[]), is_its))
    }
}

impl View {
    /// Whether the rows that [`Self::blocks_with`] finds for a block may be a side block's.
    pub fn shares_history(&self, block: &BlockKey) -> Result<bool> {
        History::shares_rows(&self.tables, block)
    }
    /// Visits, in order, the confirmed blocks at the heights `from` to `to` that may have `subject`,
    /// with the position that a transaction first has there. It jumps over the rows of other
    /// branches. After `most_jumps` it returns the block to go on from.
    pub fn blocks_with(
        &self,
        subject: &Subject,
        (mut from, to): (u64, u64),
        most_jumps: u64,
        mut visit: impl FnMut(BlockKey, u32) -> Flow,
    ) -> Result<Option<BlockKey>> {
        let (table, to) = (History::TABLES[subject.number()], to.min(self.unmarked_tip()?.height));
        for _ in 0..most_jumps {
            if from > to {
                return Ok(None);
            }
            let (start, mut next) = (subject.key(&self.canonical_at(from)?), None);
            self.tables.scan(table, &start[..SUBJECT_BYTES], &start, |key, row| {
                let found = <[u8; BLOCK_BYTES]>::try_from(&key[SUBJECT_BYTES..])
                    .ok()
                    .filter(|_| row.len() <= 4);
                let found = found.ok_or_else(|| damaged(table, key, "is malformed"))?;
                let height = u64::from_be_bytes(found) >> 16;
                if height > to {
                    return Ok(Break(()));
                }
                let canonical = self.canonical_at(height)?;
                if found != block_bytes(&canonical) {
                    next = Some(height + u64::from(found > block_bytes(&canonical)));
                    return Ok(Break(()));
                }
                visit(canonical, u32::from_le_bytes(concat(&[row])))
            })?;
            let Some(next) = next else { return Ok(None) };
            from = next;
        }
        (from <= to).then(|| self.canonical_at(from)).transpose()
    }
}
