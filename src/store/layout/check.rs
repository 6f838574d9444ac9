//! Checks of the rows against each other, for opening and for `ting verify`.

use std::ops::ControlFlow;

use super::Table;
use super::history::History;
use super::rows::{HeaderRow, damaged};
use super::value::{PART_BYTES, ValueKey, ValueRow};
use super::view::View;
use crate::error::{Result, ensure_sound};
use crate::protocol::{ChainId, Hash, Work};
use crate::store::engine::Read;
use crate::store::key::BlockKey;
use crate::tree::{Position, Rows};

impl HeaderRow {
    /// Checks the row of `block`. `parent_work` is given if its parent is known.
    pub fn check(
        &self,
        block: &BlockKey,
        chain_id: &ChainId,
        parent_work: Option<Work>,
    ) -> Result<()> {
        let header = &self.header;
        ensure_sound!(header.id() == block.id, "the header of {block} does not hash to its id");
        ensure_sound!(header.chain_id == *chain_id, "the header of {block} is of another chain");
        ensure_sound!(
            header.height == block.height,
            "the header of {block} has height {}",
            header.height
        );
        ensure_sound!(
            block.height == 0 || block.id.0 <= header.target.0,
            "{block} has no proof of work"
        );
        ensure_sound!(
            parent_work.is_none_or(|work| self.work == work + Work::of(&header.target)),
            "the accumulated work of {block} does not follow from its parent's"
        );
        Ok(())
    }
}

impl View {
    /// Checks the stored tip against the canonical chain, and the state's root and size against both.
    pub fn check_tip(&self) -> Result<()> {
        let (tip, records, root) =
            (self.metadata.tip, self.metadata.records, self.metadata.state_root);
        ensure_sound!(
            self.canonical_at(tip.height)? == tip,
            "the stored tip, {tip}, is not the canonical block at its height"
        );
        let (rows, height) = (self.rows(Table::Canonical)?, tip.height);
        ensure_sound!(
            rows == height + 1,
            "the canonical mapping has {rows} rows for a tip at height {height}"
        );
        for table in [Table::Records, Table::RecordLengths] {
            let (rows, name) = (self.rows(table)?, table.name());
            ensure_sound!(
                rows == records,
                "the record count is {records}, but {name} has {rows} rows"
            );
        }
        ensure_sound!(
            root == self.header(&tip)?.header.state_root,
            "the stored state root, {root}, is not the one in the tip's header"
        );
        let top = self.row(&Position::ROOT)?.map_or(Hash::ZERO, |row| row.hash(0));
        ensure_sound!(
            root == top,
            "the stored state root, {root}, is not the hash of the tree's root node"
        );
        Ok(())
    }
}

/// How many rows each table should have, going by what has been checked. If every row looked for
/// is there and the counts agree, there are no others.
#[derive(Default)]
pub struct RowCounts([u64; Table::ALL.len()]);

impl RowCounts {
    fn add(&mut self, table: Table, rows: u64) {
        self.0[table as usize] += rows;
    }

    pub fn add_block(&mut self, canonical: bool) {
        let list = if canonical { Table::Canonical } else { Table::SideBlocks };
        for table in [Table::Headers, Table::BlockLocations, Table::BlockHeights, list] {
            self.add(table, 1);
        }
    }

    /// Counts the parts that a value of this length needs.
    pub fn add_value(&mut self, length: u32) {
        if length as usize > PART_BYTES {
            self.add(Table::ValueParts, length.div_ceil(PART_BYTES as u32).into());
        }
    }

    pub fn add_state(&mut self, tree_rows: u64, records: u64) {
        self.add(Table::MerkleNodes, tree_rows);
        self.add(Table::Records, records);
        self.add(Table::RecordLengths, records);
    }

    /// Checks that an executed block's limits and history rows are all there.
    pub fn check_executed(
        &mut self,
        view: &View,
        block: &BlockKey,
        history: &History,
    ) -> Result<()> {
        self.add(Table::BlockLimits, view.executed_limits(block).map(|_| 1)?);
        for (table, keys) in history.keys() {
            self.add(table, keys.len() as u64);
            for key in keys {
                view.tables
                    .get(table, key, |_| Ok(()))?
                    .ok_or_else(|| damaged(table, key, "is missing"))?;
            }
        }
        Ok(())
    }

    /// Checks that a block's undo data is well formed and whole.
    pub fn check_undo(&mut self, view: &View, block: &BlockKey) -> Result<()> {
        self.check_changes(view, Table::BlockChanges, block)
    }

    /// The same for redo data, which only a valid side block may have.
    pub fn check_redo(
        &mut self,
        view: &View,
        block: &BlockKey,
        is_valid_aside: bool,
    ) -> Result<()> {
        self.add(Table::RedoBlocks, is_valid_aside.into());
        self.check_changes(view, Table::BlockRedo, block)
    }

    fn check_changes(&mut self, view: &View, table: Table, block: &BlockKey) -> Result<()> {
        view.tables.scan(table, &block.to_bytes(), &[], |key, row| {
            let at = ValueKey { table, key };
            let digest = at.digest(&view.tables, ValueRow::decode(at, row)?)?;
            self.add(table, 1);
            self.add_value(digest.map_or(0, |digest| digest.length));
            Ok(ControlFlow::Continue(()))
        })
    }

    /// Call it once everything is counted.
    pub fn compare(&self, view: &View) -> Result<()> {
        let uncounted = [Table::Metadata, Table::OperatorMarks];
        for table in Table::ALL.into_iter().filter(|table| !uncounted.contains(table)) {
            let (name, found, expected) = (table.name(), view.rows(table)?, self.0[table as usize]);
            ensure_sound!(found == expected, "{name} has {found} rows, and should have {expected}");
        }
        Ok(())
    }
}
