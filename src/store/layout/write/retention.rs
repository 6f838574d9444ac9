//! Dropping what is no longer kept, and bringing undo data back from a replay.

use std::ops::ControlFlow;

use crate::error::Result;
use crate::store::blocks::{BlockReader, Location};
use crate::store::engine::{Read, Tables};
use crate::store::key::BlockKey;
use crate::store::layout::Table;
use crate::store::layout::history::History;
use crate::store::layout::kept::Kept;
use crate::store::layout::rows::{HeaderRow, Status, required};
use crate::store::layout::view::View;
use crate::tree::Half;

/// Drops the undo and redo data at these heights.
pub(super) fn prune(tables: &mut Tables<'_>, first: u64, last: u64) -> Result<()> {
    let (first, last) = (first.to_be_bytes(), last.to_be_bytes());
    Kept::Undo.remove(tables, &first, &last)?;
    Kept::Redo.remove(tables, &first, &last)?;
    tables.remove_span(Table::RedoBlocks, &first, &last)
}

pub(super) fn drop_redo(tables: &mut Tables<'_>, block: &BlockKey) -> Result<()> {
    let key = block.to_bytes();
    Kept::Redo.remove(tables, &key, &key)?;
    tables.remove(Table::RedoBlocks, &key)
}

/// Removes every row of a side block. Its frame stays in its file, unreferenced.
pub(super) fn forget(
    tables: &mut Tables<'_>,
    blocks: &BlockReader,
    block: &BlockKey,
) -> Result<()> {
    let key = block.to_bytes();
    if required::<HeaderRow>(tables, Table::Headers, &key)?.status == Status::Valid
        && !History::shares_rows(tables, block)?
    {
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

/// Replaces a block's undo data with a replay's, a row at a time.
pub(super) fn copy_undo(tables: &mut Tables<'_>, replayed: &View, block: &BlockKey) -> Result<()> {
    let key = block.to_bytes();
    Kept::Undo.erase(tables, block)?;
    Half::BOTH.map(Table::undo).into_iter().try_for_each(|table| {
        replayed.tables.scan(table, &key, &[], |key, row| {
            tables.insert(table, key, row).map(ControlFlow::Continue)
        })
    })
}
