//! Disconnecting blocks and connecting them again: one movement, in two directions.
//!
//! ```text
//! disconnect   block_redo    ◀── records ◀── block_changes
//! redo         block_changes ◀── records ◀── block_redo
//! ```

use std::ops::ControlFlow;
use std::sync::OnceLock;

use super::Writing;
use super::retention::drop_changes;
use super::values::{StateChanges, Writable};
use crate::error::{Result, StorageError};
use crate::execute::{Change, LongValue, NewValue};
use crate::protocol::RecordKey;
use crate::store::engine::{Read, Tables};
use crate::store::key::BlockKey;
use crate::store::layout::Table;
use crate::store::layout::history::History;
use crate::store::layout::rows::{concat, damaged, put, put_canonical};
use crate::store::layout::step::{TipChange, Unusable};
use crate::store::layout::value::{ValueKey, ValueRow};
use crate::store::layout::view::View;
use crate::tree::Digest;

/// A row of undo or redo data, on its way to the records.
type Restored = Change<Box<InRow>>;

/// A long value, which stays in its row until it moves.
struct InRow {
    table: Table,
    key: [u8; 72],
    length: u32,
    /// Set when it is read: with its row, or as its parts move.
    digest: OnceLock<Digest>,
}

impl Writing<'_> {
    /// Applies the undo or redo data of as many of the blocks as fit in a step's memory.
    pub(super) fn write_kept(
        &mut self,
        steps: &[TipChange],
        undoing: bool,
    ) -> Result<Option<Unusable>> {
        let (from, keep) = match undoing {
            true => (Table::BlockChanges, Table::BlockRedo),
            false => (Table::BlockRedo, Table::BlockChanges),
        };
        let blame = |block, error| match error {
            cause @ StorageError::Damaged(_) => Ok(Some(Unusable { block, cause })),
            error => Err(error),
        };
        let (view, mut blocks, mut changes) = (self.reader.view()?, vec![], vec![]);
        let most_changes =
            self.database.options.step_bytes() / (size_of::<Restored>() + size_of::<InRow>());
        for TipChange { block, .. } in steps {
            if let Err(error) = list(&view, from, (block, blocks.len() as u32), &mut changes) {
                return blame(*block, error);
            }
            blocks.push(*block);
            if changes.len() > most_changes {
                break;
            }
        }
        let (steps, blocks) = (&steps[..blocks.len()], &blocks[..]);
        Change::sort(&mut changes);

        let state = StateChanges { blocks, changes: &changes, keep };
        let swept = match self.write_state(&state, &History::default()) {
            Ok(swept) => swept,
            // The damage may be in any of the blocks. The first is blamed, since the replay or the
            // execution that replaces its data goes on to the others.
            Err(error) => return blame(blocks[0], error),
        };
        let roots: Vec<_> = steps.iter().map(|step| step.state_root).collect();
        if let Some(wrong) = swept.first_wrong_root(&roots) {
            let (block, table, root) = (blocks[wrong], from.name(), roots[wrong]);
            let problem =
                format!("the rows of {block} in {table} lead to another state root than {root}");
            return blame(block, StorageError::Damaged(problem));
        }

        let tables = &mut self.transaction.tables();
        for TipChange { block, tip, .. } in steps {
            let key = block.to_bytes();
            drop_changes(tables, from, &key, &key)?;
            if undoing {
                tables.remove(Table::Canonical, &block.height.to_be_bytes())?;
                put(tables, Table::SideBlocks, &key, &())?;
                put(tables, Table::RedoBlocks, &key, &())?;
            } else {
                tables.remove(Table::RedoBlocks, &key)?;
                put_canonical(tables, &[*block])?;
            }
            self.metadata.tip = *tip;
        }
        Ok(None)
    }
}

/// Adds a block's rows in `table` to `changes`, as those of the step's block `number`.
fn list(
    view: &View,
    table: Table,
    (block, number): (&BlockKey, u32),
    changes: &mut Vec<Restored>,
) -> Result<()> {
    let (prefix, mut last) = (block.to_bytes(), None);
    view.tables.scan(table, &prefix, &[], |row_key, row| {
        let key = row_key[prefix.len()..].try_into().ok().map(RecordKey);
        let key = key.filter(|key| last.replace(*key) < Some(*key));
        let key = key.ok_or_else(|| damaged(table, row_key, "is malformed"))?;
        let in_row =
            |length, digest| Box::new(InRow { table, key: concat(&[row_key]), length, digest });
        let value = match ValueRow::decode(ValueKey { table, key: row_key }, row)? {
            ValueRow::Absent => NewValue::Absent,
            ValueRow::Whole(value) => {
                NewValue::of(value, || in_row(value.len() as u32, Digest::of(value).into()))
            }
            ValueRow::InParts { length } => NewValue::Long(in_row(length, OnceLock::new())),
        };
        changes.push(Change::new(key, value, number));
        Ok(ControlFlow::Continue(()))
    })
}

impl LongValue for Box<InRow> {
    fn digest(&self) -> Option<Digest> {
        self.digest.get().copied()
    }
}

impl Writable for Box<InRow> {
    const MAY_REPEAT: bool = false;

    fn length(&self) -> u32 {
        self.length
    }

    fn bytes(&self) -> Option<&[u8]> {
        None
    }

    fn row(&self, tables: &Tables<'_>, row: &mut Vec<u8>) -> Result<()> {
        let found = tables.get(self.table, &self.key, |found| {
            found.clone_into(row);
            Ok(())
        })?;
        found.ok_or_else(|| damaged(self.table, &self.key, "is missing"))
    }

    fn place_parts(&self, tables: &mut Tables<'_>, at: ValueKey<'_>) -> Result<()> {
        if self.digest.get().is_none() {
            let from = ValueKey { table: self.table, key: &self.key };
            let digest = from.move_parts(tables, ValueRow::InParts { length: self.length }, at)?;
            digest.into_iter().for_each(|digest| _ = self.digest.set(digest));
        }
        Ok(())
    }
}
