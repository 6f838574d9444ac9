//! What a step does to the tables, inside its transaction.

mod ahead;
mod crossing;
mod executed;
mod retention;
mod state;
mod values;

use borsh::BorshSerialize;

use super::blocks::Cursor;
use super::commit::Store;
use super::engine::{Table, Tables, Transaction};
use super::rows::{BlockKey, MARKS_SERIAL_KEY, Metadata, STATE_KEY, seal};
use super::step::{Action, Signal, Step, Unusable};
use super::view::sealed;
use crate::error::Result;
use crate::parallel;
use crate::protocol::BlockId;

const FRAMES_WORTH_A_HELPER: usize = 256;

/// Writes a step. Returns the metadata that it leaves, and how many changes it made to records.
pub(super) fn step(
    store: &Store,
    transaction: &Transaction,
    step: &Step,
    cursor: Cursor,
    give_up: Signal<'_>,
) -> Result<Result<(Metadata, usize), Unusable>> {
    let mut metadata = Metadata { cursor, moving_from: step.moving_from, ..store.metadata.clone() };
    metadata.reorganization = step.reorganization.or(metadata.reorganization);

    let crossed = match &step.action {
        Action::Execute(executed) => {
            executed::write(store, transaction, executed, &mut metadata, give_up)?
        }
        Action::Disconnect(blocks) | Action::Redo(blocks) => {
            let undoing = matches!(step.action, Action::Disconnect(_));
            crossing::write(store, transaction, blocks, undoing, &mut metadata)?
        }
        _ => Ok(0),
    };
    let changes = match crossed {
        Ok(changes) => changes,
        Err(unusable) => return Ok(Err(unusable)),
    };
    let mut tables = transaction.tables();
    match &step.action {
        Action::None | Action::Execute(_) | Action::Disconnect(_) | Action::Redo(_) => {}
        Action::Settle { height } => metadata.settled_height = *height,
        Action::Prune { height } => {
            retention::prune(&mut tables, *height)?;
            metadata.undo_pruned = *height;
        }
        Action::Forget(blocks) => {
            blocks.iter().try_for_each(|block| {
                retention::forget(&mut tables, &store.reader.blocks, block)
            })?;
        }
        Action::DropRedo(block) => retention::drop_redo(&mut tables, block)?,
        Action::CopyUndo { from, blocks } => {
            let replayed = from.view()?;
            for block in blocks {
                retention::copy_undo(&mut tables, &replayed, block)?;
                metadata.undo_pruned = metadata.undo_pruned.min(block.height - 1);
            }
        }
        Action::Fill(fill) => {
            put_by_block(
                &mut tables,
                Table::SideBlocks,
                fill.side_blocks.iter().map(|block| (block, ())),
            )?;
            put_by_block(
                &mut tables,
                Table::BlockLimits,
                fill.limits.iter().map(|(block, limits)| (block, limits)),
            )?;
            fill.history.write(&mut tables)?;
            metadata.fills = fill.left;
        }
    }

    if let Some(marks) = &step.marks {
        tables.remove_span(Table::OperatorMarks, &[], &[])?;
        marks.ids.iter().try_for_each(|id| put(&mut tables, Table::OperatorMarks, &id.0, &()))?;
        put(&mut tables, Table::Metadata, MARKS_SERIAL_KEY, &marks.serial)?;
    }
    store.segment_ends.write(&mut tables)?;
    put(&mut tables, Table::Metadata, STATE_KEY, &metadata)?;
    drop(tables);
    let helped = store.options.helpers > 0 && step.frames.len() >= FRAMES_WORTH_A_HELPER;
    parallel::both(
        helped,
        || index_blocks(&mut transaction.tables(), step, metadata.tip),
        || index_ids(&mut transaction.tables(), step),
    )?;
    Ok(Ok((metadata, changes)))
}

fn put(
    tables: &mut Tables<'_>,
    table: Table,
    key: &[u8],
    value: &impl BorshSerialize,
) -> Result<()> {
    tables.insert(table, key, &seal(key, value))
}

/// Writes a row for each of these blocks, which come in order.
fn put_by_block<'a>(
    tables: &mut Tables<'_>,
    table: Table,
    rows: impl IntoIterator<Item = (&'a BlockKey, impl BorshSerialize)>,
) -> Result<()> {
    let rows =
        rows.into_iter().map(|(block, value)| (block.to_bytes(), seal(&block.to_bytes(), &value)));
    tables.insert_sorted(table, rows)
}

/// The rows of new blocks, and of those whose status changes.
fn index_blocks(tables: &mut Tables<'_>, step: &Step, tip: BlockKey) -> Result<()> {
    let mut side = vec![];
    for block in step.frames.keys() {
        if block.height > tip.height
            || sealed::<BlockId>(tables, Table::Canonical, &block.height.to_be_bytes())?
                != Some(block.id)
        {
            side.push((block, ()));
        }
    }
    put_by_block(tables, Table::SideBlocks, side)?;
    put_by_block(
        tables,
        Table::BlockLocations,
        step.frames.iter().map(|(block, frame)| (block, frame.location())),
    )?;
    put_by_block(tables, Table::Headers, &step.headers)
}

/// Ids are scattered, so these take as long as all the other rows of a block.
fn index_ids(tables: &mut Tables<'_>, step: &Step) -> Result<()> {
    let mut by_id: Vec<_> = step.frames.keys().collect();
    by_id.sort_unstable_by_key(|block| block.id);
    by_id
        .into_iter()
        .try_for_each(|block| put(tables, Table::BlockHeights, &block.id.0, &block.height))
}

/// Puts blocks, oldest first, on the canonical chain.
fn connect<'a>(
    tables: &mut Tables<'_>,
    blocks: impl Iterator<Item = &'a BlockKey> + Clone,
) -> Result<()> {
    blocks.clone().try_for_each(|block| tables.remove(Table::SideBlocks, &block.to_bytes()))?;
    let row = |block: &BlockKey| {
        (block.height.to_be_bytes(), seal(&block.height.to_be_bytes(), &block.id))
    };
    tables.insert_sorted(Table::Canonical, blocks.map(row))
}
