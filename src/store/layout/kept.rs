//! Undo and redo data: for each record that a block changed, the value to put back.
//!
//! ```text
//! block ‖ 0 ‖ record key          entries, up to and including that key
//! block ‖ 1                       the entries after all those
//! block ‖ 2 ‖ record key ‖ part   a part of an entry's long value
//! ```

use std::ops::ControlFlow::{Break, Continue};
use std::ops::Range;

use super::Table;
use super::rows::concat;
use super::value::ValueKey;
use super::view::View;
use crate::error::Result;
use crate::protocol::RecordKey;
use crate::store::engine::{Check, Flow, Read, Tables, damaged};
use crate::store::key::BlockKey;
use crate::tree::{Digest, Half};
use crate::vm::Slice;

const UP_TO_KEY: u8 = 0;
const LAST_ENTRIES: u8 = 1;
const LONG_VALUE: u8 = 2;

/// With one more entry, and its key, a row still fits in a page.
const MOST_ROW_BYTES: usize = 3_900;
const LEAST_ROW_BYTES: usize = 512;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kept {
    /// What a canonical block replaced.
    Undo,
    /// What a disconnected block left.
    Redo,
}

impl Kept {
    pub fn table(self, half: Half) -> Table {
        if self == Self::Undo { Table::undo(half) } else { Table::redo(half) }
    }

    pub fn other(self) -> Self {
        if self == Self::Undo { Self::Redo } else { Self::Undo }
    }

    pub fn value_key(self, block: &BlockKey, key: &RecordKey) -> ValueKey {
        ValueKey::new(self.table(Half::of(key)), &[&block.to_bytes(), &[LONG_VALUE], &key.0])
    }

    /// Visits a block's entries in key order. Returns how many rows they take, long values aside.
    pub fn entries(
        self,
        view: &View,
        (block, check): (&BlockKey, Check),
        mut visit: impl FnMut(RecordKey, Option<Digest>) -> Flow,
    ) -> Result<u64> {
        let (mut rows, mut last, mut flow) = (0, None, Continue(()));
        for table in Half::BOTH.map(|half| self.table(half)) {
            view.tables.scan_with(check, table, (&block.to_bytes(), &[]), |row_key, mut row| {
                let kind = row_key.get(BlockKey::BYTES).copied();
                rows += u64::from(kind != Some(LONG_VALUE));
                while !row.is_empty() && kind != Some(LONG_VALUE) && flow.is_continue() {
                    let entry =
                        Digest::decode(&mut row).filter(|(key, _)| last.replace(*key) < Some(*key));
                    let (key, digest) =
                        entry.ok_or_else(|| damaged(table, row_key, "is malformed"))?;
                    flow = visit(key, digest)?;
                }
                Ok(if kind == Some(UP_TO_KEY) { flow } else { Break(()) })
            })?;
        }
        Ok(rows)
    }

    /// How many entries all blocks have. It checks each long value on the way.
    pub fn count(self, view: &View) -> Result<u64> {
        let mut entries = 0;
        for table in Half::BOTH.map(|half| self.table(half)) {
            view.tables.scan_with(Check::Visited, table, (&[], &[]), |row_key, mut row| {
                let malformed = || damaged(table, row_key, "is malformed");
                let (block, kind) = BlockKey::split(row_key).ok_or_else(malformed)?;
                while !row.is_empty() && kind.first() != Some(&LONG_VALUE) {
                    if let (key, Some(digest)) = Digest::decode(&mut row).ok_or_else(malformed)? {
                        self.value_key(&block, &key).check(&view.tables, &digest)?;
                    }
                    entries += 1;
                }
                Ok(Continue(()))
            })?;
        }
        Ok(entries)
    }

    /// Removes a block's, which may be damaged. The commit is then a forced one.
    pub fn erase(self, tables: &mut Tables<'_>, block: &BlockKey) -> Result<()> {
        Half::BOTH
            .into_iter()
            .try_for_each(|half| tables.erase(self.table(half), &block.to_bytes()))
    }

    /// Removes that of the blocks from the prefix `first` to the prefix `last`.
    pub fn remove(self, tables: &mut Tables<'_>, first: &[u8], last: &[u8]) -> Result<()> {
        Half::BOTH
            .into_iter()
            .try_for_each(|half| tables.remove_span(self.table(half), first, last))
    }
}

/// Packs the entries of some blocks in one half. They come by record, and are stored by block.
pub(super) struct Packer<'a> {
    table: Table,
    blocks: &'a [BlockKey],
    rows: Vec<Vec<u8>>,
    row_bytes: usize,
}

impl<'a> Packer<'a> {
    /// The rows that are not yet full take about `waiting_bytes` at most.
    pub fn new(table: Table, blocks: &'a [BlockKey], waiting_bytes: usize) -> Self {
        let row_bytes =
            (waiting_bytes / blocks.len().max(1)).clamp(LEAST_ROW_BYTES, MOST_ROW_BYTES);
        Self { table, blocks, rows: vec![vec![]; blocks.len()], row_bytes }
    }

    /// Adds to the block of this number. Its keys must come in order.
    pub fn add(
        &mut self,
        tables: &mut Tables<'_>,
        block: usize,
        key: &RecordKey,
        digest: Option<&Digest>,
    ) -> Result<()> {
        let row = &mut self.rows[block];
        Digest::encode(key, digest, row);
        if row.len() >= self.row_bytes {
            let key: [u8; 73] = concat(&[&self.blocks[block].to_bytes(), &[UP_TO_KEY], &key.0]);
            tables.insert(self.table, &key, row)?;
            row.clear();
        }
        Ok(())
    }

    pub fn finish(self, tables: &mut Tables<'_>) -> Result<()> {
        for (block, row) in self.blocks.iter().zip(self.rows).filter(|(_, row)| !row.is_empty()) {
            tables.insert(
                self.table,
                &concat::<41>(&[&block.to_bytes(), &[LAST_ENTRIES]]),
                &row,
            )?;
        }
        Ok(())
    }
}

impl View {
    /// The digest of the value that a canonical block replaced: `None` if it left the record
    /// alone, `Some(None)` if the record was absent before it.
    pub fn replaced(&self, block: &BlockKey, key: &RecordKey) -> Result<Option<Option<Digest>>> {
        let (table, mut found) = (Table::undo(Half::of(key)), None);
        let from: [u8; 73] = concat(&[&block.to_bytes(), &[UP_TO_KEY], &key.0]);
        self.tables.scan(table, &from[..BlockKey::BYTES], &from, |row_key, mut row| {
            while !row.is_empty() && row_key.get(BlockKey::BYTES) != Some(&LONG_VALUE) {
                let entry = Digest::decode(&mut row)
                    .ok_or_else(|| damaged(table, row_key, "is malformed"))?;
                if entry.0 >= *key {
                    found = (entry.0 == *key).then_some(entry.1);
                    break;
                }
            }
            Ok(Break(()))
        })?;
        Ok(found)
    }

    /// A range of the value for which [`Self::replaced`] gave `digest`.
    pub fn replaced_value(
        &self,
        (block, key): (&BlockKey, &RecordKey),
        digest: &Digest,
        range: Range<u64>,
    ) -> Result<Slice> {
        Kept::Undo.value_key(block, key).read(&self.tables, digest, range)
    }

    /// Visits, in key order, each record that a canonical block changed, with the digest of the
    /// value that it replaced.
    pub fn replaced_digests(
        &self,
        block: &BlockKey,
        visit: impl FnMut(RecordKey, Option<Digest>) -> Flow,
    ) -> Result<()> {
        Kept::Undo.entries(self, (block, Check::All), visit).map(drop)
    }
}
