//! What a step does to the tables, inside its transaction.

mod crossing;
mod executed;
mod retention;

use borsh::BorshSerialize;

use super::blocks::Cursor;
use super::commit::Store;
use super::engine::{Table, Tables, Transaction};
use super::rows::{BlockKey, Metadata, STATE_KEY, seal, seal_bytes};
use super::step::{Action, Step, Unusable};
use super::view::sealed;
use crate::error::Result;
use crate::protocol::{BlockId, RecordKey};
use crate::tree::Tree;

/// Writes a step, and returns the metadata that it leaves.
pub(super) fn step(
    store: &Store,
    transaction: &Transaction,
    step: &Step,
    cursor: Cursor,
) -> Result<Result<Metadata, Unusable>> {
    let mut metadata = Metadata { cursor, moving_from: step.moving_from, ..store.metadata.clone() };
    metadata.reorganization = step.reorganization.or(metadata.reorganization);

    let mut tables = transaction.tables();
    match &step.action {
        Action::None => {}
        Action::Execute(executed) => executed::write(store, transaction, executed, &mut metadata)?,
        Action::Disconnect(blocks) | Action::Redo(blocks) => {
            let undoing = matches!(step.action, Action::Disconnect(_));
            if let Err(unusable) =
                crossing::write(store, &mut tables, blocks, undoing, &mut metadata)?
            {
                return Ok(Err(unusable));
            }
        }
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
    index_frames(&mut tables, step)?;
    put_by_block(&mut tables, Table::Headers, &step.headers)?;
    if let Some(marks) = &step.marks {
        tables.remove_span(Table::OperatorMarks, &[], &[])?;
        marks.iter().try_for_each(|id| put(&mut tables, Table::OperatorMarks, &id.0, &()))?;
    }
    put(&mut tables, Table::Metadata, STATE_KEY, &metadata)?;
    Ok(Ok(metadata))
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

fn index_frames(tables: &mut Tables<'_>, step: &Step) -> Result<()> {
    let mut side = vec![];
    for block in step.frames.keys() {
        if sealed::<BlockId>(tables, Table::Canonical, &block.height.to_be_bytes())?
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

fn write_tree(tables: &mut Tables<'_>, tree: &Tree) -> Result<()> {
    let mut bytes = vec![];
    for (position, row) in tree.changed_rows() {
        let key = position.to_key();
        let row = row.map(|row| {
            bytes.clear();
            row.encode(&mut bytes);
            seal_bytes(&key, &mut bytes);
            &bytes[..]
        });
        tables.swap(Table::MerkleNodes, &key, row, |_| ())?;
    }
    Ok(())
}

/// Keeps `record_lengths` and the record count true. An overwrite of equal length touches neither.
fn write_length(
    tables: &mut Tables<'_>,
    key: &RecordKey,
    old: Option<u32>,
    new: Option<u32>,
    records: &mut u64,
) -> Result<()> {
    if old == new {
        return Ok(());
    }
    *records = (*records + u64::from(new.is_some())).saturating_sub(old.is_some().into());
    tables.swap(
        Table::RecordLengths,
        &key.0,
        new.map(u32::to_le_bytes).as_ref().map(|row| &row[..]),
        |_| (),
    )
}
