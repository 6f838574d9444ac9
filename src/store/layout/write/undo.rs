//! Disconnecting blocks and connecting them again: one movement, in two directions.
//!
//! ```text
//! disconnect   redo data ◀── the state ◀── undo data
//! redo         undo data ◀── the state ◀── redo data
//! ```

use std::ops::ControlFlow::Continue;

use super::Writing;
use super::state::StateChanges;
use crate::error::{Result, StorageError};
use crate::execute::{Change, NewValue};
use crate::store::engine::Check;
use crate::store::layout::Table;
use crate::store::layout::kept::Kept;
use crate::store::layout::rows::{put, put_canonical};
use crate::store::layout::step::{TipChange, Unusable};
use crate::tree::Digest;

impl Writing<'_> {
    /// Applies the undo or redo data of as many of the blocks as fit in a step's memory.
    pub(super) fn write_kept(
        &mut self,
        steps: &[TipChange],
        from: Kept,
    ) -> Result<Option<Unusable>> {
        let blame = |block, error| match error {
            cause @ StorageError::Damaged(_) => Ok(Some(Unusable { block, cause })),
            error => Err(error),
        };
        let (view, mut blocks, mut changes) = (self.reader.view()?, vec![], vec![]);
        // The rows that they lead to need the rest.
        let most_changes = self.database.options.step_bytes() / 4 / size_of::<Change<Digest>>();
        for (TipChange { block, .. }, number) in steps.iter().zip(0..) {
            // The roots show a missing row, and another block's damage must not count against this one.
            let listed = from.entries(&view, (block, Check::Visited), |key, digest| {
                let value = digest.map_or(NewValue::Absent, |digest| match digest.short() {
                    Some(value) => NewValue::of(value, || digest),
                    None => NewValue::Long(digest),
                });
                changes.push(Change::new(key, value, number));
                Ok(Continue(()))
            });
            if let Err(error) = listed {
                return blame(*block, error);
            }
            blocks.push(*block);
            if changes.len() > most_changes {
                break;
            }
        }
        let (steps, blocks) = (&steps[..blocks.len()], &blocks[..]);
        Change::sort(&mut changes);

        let swept =
            match self.write_state(&StateChanges { blocks, changes: &changes, keep: from.other() })
            {
                Ok(swept) => swept,
                // The damage may be in any of the blocks. The first is blamed, since the replay or the
                // execution that replaces its data goes on to the others.
                Err(error) => return blame(blocks[0], error),
            };
        let roots: Vec<_> = steps.iter().map(|step| step.state_root).collect();
        if let Some(wrong) = swept.first_wrong_root(&roots) {
            let (block, root) = (blocks[wrong], roots[wrong]);
            let data = if from == Kept::Undo { "undo" } else { "redo" };
            let problem =
                format!("the {data} data of {block} leads to another state root than {root}");
            return blame(block, StorageError::Damaged(problem));
        }

        let tables = &mut self.transaction.tables();
        for TipChange { block, tip, .. } in steps {
            let key = block.to_bytes();
            from.remove(tables, &key, &key)?;
            if from == Kept::Undo {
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
