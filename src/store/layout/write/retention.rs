//! Dropping what is no longer kept, and bringing undo data back from a replay.

use std::ops::ControlFlow;

use crate::error::Result;
use crate::store::blocks::{BlockReader, Location};
use crate::store::engine::{Read, Tables};
use crate::store::key::BlockKey;
use crate::store::layout::Table;
use crate::store::layout::history::History;
use crate::store::layout::rows::{HeaderRow, Status, required};
use crate::store::layout::value::{PART_BYTES, ValueKey};
use crate::store::layout::view::View;

/// The next rows under `prefix`: about a part's worth, so that memory does not follow a block's
/// size. `after` keeps the place between calls.
fn next_rows(
    source: &impl Read,
    table: Table,
    prefix: &[u8],
    after: &mut Vec<u8>,
) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
    let (mut rows, mut bytes) = (vec![], 0);
    source.scan(table, prefix, after, |key, row| {
        // A damaged page can give keys out of order, which must not start the scan over.
        if key >= &after[..] {
            rows.push((key.to_vec(), row.to_vec()));
            bytes += key.len() + row.len();
        }
        Ok(if bytes < PART_BYTES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })?;
    if let Some((last, _)) = rows.last() {
        *after = [&last[..], &[0]].concat();
    }
    Ok(rows)
}

/// Removes undo or redo rows with their parts, from the prefix `first` to the prefix `last`.
pub(super) fn drop_changes(
    tables: &mut Tables<'_>,
    table: Table,
    first: &[u8],
    last: &[u8],
) -> Result<()> {
    tables.remove_span(table, first, last)?;
    let parts = |key| ValueKey { table, key }.parts_prefix();
    tables.remove_span(Table::ValueParts, &parts(first), &parts(last))
}

pub(super) fn prune(tables: &mut Tables<'_>, height: u64) -> Result<()> {
    let last = height.to_be_bytes();
    drop_changes(tables, Table::BlockChanges, &[], &last)?;
    drop_changes(tables, Table::BlockRedo, &[], &last)?;
    tables.remove_span(Table::RedoBlocks, &[], &last)
}

pub(super) fn drop_redo(tables: &mut Tables<'_>, block: &BlockKey) -> Result<()> {
    let key = block.to_bytes();
    drop_changes(tables, Table::BlockRedo, &key, &key)?;
    tables.remove(Table::RedoBlocks, &key)
}

/// Removes every row of a side block. Its frame stays in its file, unreferenced.
pub(super) fn forget(
    tables: &mut Tables<'_>,
    blocks: &BlockReader,
    block: &BlockKey,
) -> Result<()> {
    let key = block.to_bytes();
    if required::<HeaderRow>(tables, Table::Headers, &key)?.status == Status::Valid {
        let location: Location = required(tables, Table::BlockLocations, &key)?;
        match blocks.block(block, &location)? {
            Some(body) => {
                let mut history = History::default();
                history.add(&body);
                history.remove(tables)?;
            }
            None => History::remove_unknown(tables, block)?,
        }
    }
    drop_redo(tables, block)?;
    for table in [Table::Headers, Table::BlockLocations, Table::BlockLimits, Table::SideBlocks] {
        tables.remove(table, &key)?;
    }
    blocks.clear_unreadable(block);
    tables.remove(Table::BlockHeights, &block.id.0)
}

/// Replaces a block's undo data with a replay's, some rows or a part at a time.
pub(super) fn copy_undo(tables: &mut Tables<'_>, replayed: &View, block: &BlockKey) -> Result<()> {
    let key = block.to_bytes();
    drop_changes(tables, Table::BlockChanges, &key, &key)?;
    let parts = ValueKey { table: Table::BlockChanges, key: &key }.parts_prefix();
    for (table, prefix) in [(Table::BlockChanges, &key[..]), (Table::ValueParts, &parts)] {
        let mut after = vec![];
        loop {
            let rows = next_rows(&replayed.tables, table, prefix, &mut after)?;
            if rows.is_empty() {
                break;
            }
            tables.insert_sorted(table, rows)?;
        }
    }
    Ok(())
}
