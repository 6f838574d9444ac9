//! What `ting verify` needs to know of the rows' layout.

use std::ops::ControlFlow;

use super::engine::{Read, Table};
use super::history::History;
use super::rows::{BlockKey, damaged};
use super::value::{Home, ValueRow};
use super::view::View;
use crate::error::{Result, StorageError};

/// How many rows each table should have, going by what has been checked. If every row looked for
/// is there and the counts agree, there are no others.
#[derive(Default)]
pub struct RowCounts([u64; Table::ALL.len()]);

impl RowCounts {
    pub fn add(&mut self, table: Table, rows: u64) {
        self.0[table as usize] += rows;
    }

    /// Counts the parts that a value of this length needs.
    pub fn add_value(&mut self, length: u32) {
        if length as usize > super::PART_BYTES {
            self.add(Table::ValueParts, length.div_ceil(super::PART_BYTES as u32).into());
        }
    }

    pub fn check(&self, view: &View, table: Table) -> Result<()> {
        match (view.rows(table)?, self.0[table as usize]) {
            (found, expected) if found == expected => Ok(()),
            (found, expected) => Err(StorageError::Damaged(format!(
                "{} has {found} rows, and should have {expected}",
                table.name()
            ))),
        }
    }
}

impl View {
    /// Checks that these history rows are all there.
    pub fn check_history(&self, history: &History, counts: &mut RowCounts) -> Result<()> {
        for (table, keys) in history.keys() {
            counts.add(table, keys.len() as u64);
            for key in keys {
                self.snapshot
                    .get(table, key, |_| Ok(()))?
                    .ok_or_else(|| damaged(table, key, "is missing"))?;
            }
        }
        Ok(())
    }

    /// Checks that a block's rows in `block_changes` or `block_redo` are well formed and whole.
    pub fn check_changes(
        &self,
        table: Table,
        block: &BlockKey,
        counts: &mut RowCounts,
    ) -> Result<()> {
        self.snapshot.scan(table, &block.to_bytes(), &[], |key, row| {
            let home = Home { table, key };
            let digest = home.digest(&self.snapshot, ValueRow::decode(home, row)?)?;
            counts.add(table, 1);
            counts.add_value(digest.map_or(0, |digest| digest.length));
            Ok(ControlFlow::Continue(()))
        })
    }
}
