//! Checks of the rows against each other, for opening and for `ting verify`.

use std::ops::ControlFlow;

use super::Table;
use super::history::History;
use super::kept::Kept;
use super::rows::HeaderRow;
use super::value::{ValueKey, parts};
use super::view::View;
use crate::error::{Result, ensure_sound};
use crate::protocol::{ChainId, Hash, RecordKey, Work};
use crate::store::engine::{Check, Read, damaged};
use crate::store::key::BlockKey;
use crate::tree::{self, Half, Position, Rows};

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
    /// Checks the stored tip against the canonical chain, and the state's root against both.
    pub fn check_tip(&self) -> Result<()> {
        let (tip, root) = (self.metadata.tip, self.metadata.state_root);
        ensure_sound!(
            self.canonical_at(tip.height)? == tip,
            "the stored tip, {tip}, is not the canonical block at its height"
        );
        let (rows, height) = (self.rows(Table::Canonical)?, tip.height);
        ensure_sound!(
            rows == height + 1,
            "the canonical mapping has {rows} rows for a tip at height {height}"
        );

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
/// is there and the counts agree, there are no others. Two halves count as the left one.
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

    /// Proves every leaf against the root, and hashes each long value to match its leaf.
    /// `progress` is given how many records are done.
    pub fn check_state(
        &mut self,
        view: &View,
        mut progress: impl FnMut(u64) -> Result<()>,
    ) -> Result<()> {
        let (metadata, mut records) = (&view.metadata, 0);
        view.check_tip()?;
        let rows = tree::walk(view, &metadata.state_root, &RecordKey::ZERO, &mut |leaf| {
            progress(records)?;
            ValueKey::record(&leaf.key).check(&view.tables, &leaf.value)?;
            self.add(Table::records(Half::Left), parts(&leaf.value).end.into());
            records += 1;
            Ok(ControlFlow::Continue(()))
        })?;
        self.add(Table::tree(Half::Left), rows);
        let count = metadata.records;
        ensure_sound!(
            records == count,
            "the record count is {count}, but the state has {records} records"
        );
        Ok(())
    }

    /// Checks that an executed block's limits and history rows are all there.
    pub fn check_executed(
        &mut self,
        view: &View,
        block: &BlockKey,
        history: &History,
    ) -> Result<()> {
        self.add(Table::BlockLimits, view.executed_limits(block).map(|_| 1)?);
        for (table, key) in history.keys() {
            view.tables
                .get_expected(table, key, |_| Ok(()))?
                .ok_or_else(|| damaged(table, key, "is missing"))?;
        }
        Ok(())
    }

    /// Checks that a block's undo data is well formed and whole.
    pub fn check_undo(&mut self, view: &View, block: &BlockKey) -> Result<()> {
        self.check_changes(view, Kept::Undo, block)
    }

    /// The same for redo data, which only a valid side block may have.
    pub fn check_redo(
        &mut self,
        view: &View,
        block: &BlockKey,
        is_valid_aside: bool,
    ) -> Result<()> {
        self.add(Table::RedoBlocks, is_valid_aside.into());
        self.check_changes(view, Kept::Redo, block)
    }

    fn check_changes(&mut self, view: &View, kept: Kept, block: &BlockKey) -> Result<()> {
        let table = kept.table(Half::Left);
        let rows = kept.entries(view, (block, Check::Visited), |key, digest| {
            if let Some(digest) = digest {
                kept.value_key(block, &key).check(&view.tables, &digest)?;
                self.add(table, parts(&digest).end.into());
            }
            Ok(ControlFlow::Continue(()))
        })?;
        self.add(table, rows);
        Ok(())
    }

    /// Call it once everything is counted.
    pub fn compare(&self, view: &View) -> Result<()> {
        // Two blocks can share a history row, so those cannot be counted. One too many does no harm.
        let uncounted = [&[Table::Metadata, Table::OperatorMarks], &History::TABLES[..]].concat();
        Table::ALL.into_iter().try_for_each(|table| view.tables.check_ends(table))?;
        view.tables.check(Table::Metadata)?;
        History::check(view)?;
        let halves =
            [Table::tree, Table::records, Table::undo, Table::redo].map(|of| Half::BOTH.map(of));
        for table in Table::ALL.into_iter().filter(|table| !uncounted.contains(table)) {
            let (name, mut found, expected) =
                (table.name(), view.rows(table)?, self.0[table as usize]);
            match halves.iter().find(|both| both.contains(&table)) {
                Some([left, right]) if table == *left => found += view.rows(*right)?,
                Some(_) => continue,
                None => {}
            }
            ensure_sound!(found == expected, "{name} has {found} rows, and should have {expected}");
        }
        Ok(())
    }
}
