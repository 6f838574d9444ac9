//! What a step does to the tables, inside its transaction.

mod ahead;
mod retention;
mod state;
mod undo;

use state::StateChanges;

use super::Table;
use super::format::create_tables;
use super::history::History;
use super::kept::Kept;
use super::rows::{
    MARKS_SERIAL_KEY, Metadata, SEGMENT_ENDS_KEY, STATE_KEY, SegmentEnds, optional, put,
    put_by_block, put_canonical,
};
use super::step::{Action, Executed, NewFrames, Step, Unusable};
use super::view::Reader;
use crate::error::{Result, StorageError};
use crate::protocol::BlockId;
use crate::store::database::Database;
use crate::store::engine::{Tables, Transaction};
use crate::store::key::BlockKey;

/// Writing this many rows to memory takes about as long as one change.
const ROWS_FOR_A_CHANGE: usize = 16;

/// One step on its way into a transaction.
pub(in crate::store) struct Writing<'a> {
    pub database: &'a Database,
    /// Its views show the last commit.
    pub reader: &'a Reader,
    pub transaction: &'a Transaction<'a>,
    /// As the step leaves it.
    pub metadata: Metadata,
}

impl Writing<'_> {
    /// Writes the step and indexes the frames, unless a block proves unusable.
    pub fn write(
        &mut self,
        step: &Step,
        new: &NewFrames,
        ends: &SegmentEnds,
    ) -> Result<Option<Unusable>> {
        self.transaction.check_room()?;
        let unusable = match &step.action {
            Action::Execute(executed) => self.write_executed(executed)?,
            Action::Disconnect(blocks) => self.write_kept(blocks, Kept::Undo)?,
            Action::Redo(blocks) => self.write_kept(blocks, Kept::Redo)?,
            action => self.write_other(action).map(|()| None)?,
        };
        if unusable.is_some() {
            return Ok(unusable);
        }
        self.metadata.current_move = step.current_move;
        let (transaction, tip) = (self.transaction, self.metadata.tip);
        if ends.changed {
            put(&mut transaction.tables(), Table::Metadata, SEGMENT_ENDS_KEY, ends)?;
        }
        put(&mut transaction.tables(), Table::Metadata, STATE_KEY, &self.metadata)?;
        self.database.options.side_by_side(
            new.frames.len() / ROWS_FOR_A_CHANGE,
            || index_blocks(&mut transaction.tables(), step, new, tip),
            || index_ids(&mut transaction.tables(), new),
        )?;
        transaction.check_room().map(|()| None)
    }

    /// Moves every row from memory to redb, for a forced commit.
    pub fn flush(&self) -> Result<()> {
        let transaction = self.transaction;
        let flush = |first| {
            let mut tables = transaction.tables();
            Table::ALL.into_iter().skip(first).step_by(2).try_for_each(|table| tables.flush(table))
        };
        self.database.options.side_by_side(transaction.rows(), || flush(0), || flush(1))?;
        transaction.check_room()
    }

    /// Writes executed blocks, and checks what they claim of the tree.
    fn write_executed(&mut self, executed: &Executed) -> Result<Option<Unusable>> {
        let Executed { blocks, limits, effects, history } = executed;
        let changes = StateChanges { blocks, changes: &effects.changes, keep: Kept::Undo };
        let swept = self.write_state(&changes)?;
        let wrong = swept.first_wrong_root(&effects.roots).into_iter();
        if let Some(block) =
            wrong.chain(effects.first_wrong_growth(&swept)).min().map(|at| blocks[at])
        {
            let problem =
                format!("executing {block} gives another state root or growth than it has");
            return Ok(Some(Unusable { block, cause: StorageError::Damaged(problem) }));
        }
        let write = |tables: &[Table]| history.write(&mut self.transaction.tables(), tables);
        let (own, helpers) = History::TABLES.split_at(2);
        self.database.options.side_by_side(
            history.scattered_rows() / ROWS_FOR_A_CHANGE,
            || write(own),
            || write(helpers),
        )?;
        let tables = &mut self.transaction.tables();
        put_by_block(tables, Table::BlockLimits, blocks.iter().zip(limits))?;
        put_canonical(tables, blocks)?;
        self.metadata.tip = blocks.last().copied().unwrap_or(self.metadata.tip);
        Ok(None)
    }

    /// The actions that leave the records alone.
    fn write_other(&mut self, action: &Action) -> Result<()> {
        let (tables, metadata) = (&mut self.transaction.tables(), &mut self.metadata);
        match action {
            Action::None | Action::Execute(_) | Action::Disconnect(_) | Action::Redo(_) => {}
            Action::EndMove(report) => metadata.reorganization = report.or(metadata.reorganization),
            Action::Mark(marks) => {
                tables.remove_span(Table::OperatorMarks, &[], &[])?;
                marks
                    .ids
                    .iter()
                    .try_for_each(|id| put(tables, Table::OperatorMarks, &id.0, &()))?;
                put(tables, Table::Metadata, MARKS_SERIAL_KEY, &marks.serial)?;
            }
            Action::Settle(height) => metadata.settled_height = *height,
            Action::Prune(height) => {
                retention::prune(tables, metadata.undo_pruned, *height)?;
                metadata.undo_pruned = *height;
            }
            Action::Forget(blocks) => {
                blocks
                    .iter()
                    .try_for_each(|block| retention::forget(tables, &self.reader.blocks, block))?;
            }
            Action::ForgetUnreadable(block) => {
                retention::forget(tables, &self.reader.blocks, block)?
            }
            Action::DropRedo(block) => {
                Kept::Redo.erase(tables, block)?;
                retention::drop_redo(tables, block)?
            }
            Action::CopyUndo(from, blocks) => {
                let replayed = from.view()?;
                for block in blocks {
                    retention::copy_undo(tables, &replayed, block)?;
                    metadata.undo_pruned = metadata.undo_pruned.min(block.height - 1);
                }
            }
            Action::CreateTables(chain_id) => create_tables(tables, chain_id)?,
            Action::Convert(older) => {
                create_tables(tables, &self.database.chain_id)?;
                older.convert(tables, &*self.database.clock)?
            }
            Action::RestoreTables(fills) => {
                Table::ALL.into_iter().try_for_each(|table| tables.create(table))?;
                metadata.fills = *fills;
            }
            Action::Fill(fill) => {
                put_by_block(
                    tables,
                    Table::SideBlocks,
                    fill.side_blocks.iter().map(|block| (block, ())),
                )?;
                put_by_block(
                    tables,
                    Table::BlockLimits,
                    fill.limits.iter().map(|(block, of)| (block, of)),
                )?;
                fill.history.write(tables, &History::TABLES)?;
                metadata.fills = fill.left;
            }
        }
        Ok(())
    }
}

/// The rows of new blocks, and of those whose status changes.
fn index_blocks(
    tables: &mut Tables<'_>,
    step: &Step,
    new: &NewFrames,
    tip: BlockKey,
) -> Result<()> {
    let mut side = vec![];
    for block in new.frames.keys() {
        if block.height > tip.height
            || optional::<BlockId>(tables, Table::Canonical, &block.height.to_be_bytes())?
                != Some(block.id)
        {
            side.push((block, ()));
        }
    }
    put_by_block(tables, Table::SideBlocks, side)?;
    let locations = new.frames.iter().map(|(block, frame)| (block, frame.location()));
    put_by_block(tables, Table::BlockLocations, locations)?;
    let unchanged = new.headers.iter().filter(|(block, _)| !step.statuses.contains_key(block));
    put_by_block(tables, Table::Headers, unchanged)?;
    put_by_block(tables, Table::Headers, &step.statuses)
}

/// Ids are scattered, so these take as long as all the other rows of a block.
fn index_ids(tables: &mut Tables<'_>, new: &NewFrames) -> Result<()> {
    let mut by_id: Vec<_> = new.frames.keys().collect();
    by_id.sort_unstable_by_key(|block| block.id);
    by_id
        .into_iter()
        .try_for_each(|block| put(tables, Table::BlockHeights, &block.id.0, &block.height))
}
