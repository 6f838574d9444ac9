//! Making the tables of a new database, and telling whether one that exists can be used.

use super::Table;
use super::rows::{Fills, Metadata};
use super::step::Action;
use crate::error::Result;
use crate::protocol::{ChainId, Hash};
use crate::store::blocks::{Cursor, SEGMENT_HEADER_BYTES};
use crate::store::engine::{Engine, Plain, Read, Tables, damaged};
use crate::store::key::BlockKey;

/// The storage format that this release reads and writes.
pub const FORMAT: u32 = 2;

const FORMAT_KEY: &[u8] = b"format";
const CHAIN_ID_KEY: &[u8] = b"chain_id";

/// Where a database stands before its genesis block is executed.
pub fn first_metadata(genesis: BlockKey) -> Metadata {
    Metadata {
        tip: genesis,
        state_root: Hash::ZERO,
        records: 0,
        cursor: Cursor { file: 0, offset: SEGMENT_HEADER_BYTES },
        undo_pruned: 0,
        settled_height: 0,
        current_move: None,
        reorganization: None,
        fills: Fills::default(),
    }
}

pub(super) fn create_tables(tables: &mut Tables<'_>, chain_id: &ChainId) -> Result<()> {
    Table::ALL.into_iter().try_for_each(|table| tables.create(table))?;
    tables.insert(Plain, FORMAT_KEY, &FORMAT.to_le_bytes())?;
    tables.insert(Plain, CHAIN_ID_KEY, &chain_id.0)
}

/// The database's format, or else why this release cannot use it for this chain.
pub(in crate::store) fn identify(
    engine: &Engine,
    chain_id: &ChainId,
) -> Result<Result<u32, String>> {
    fn plain<const N: usize>(rows: &impl Read, key: &[u8]) -> Result<[u8; N]> {
        let row = rows.get_expected(Plain, key, |row| Ok(row.try_into().ok()))?;
        row.flatten().ok_or_else(|| damaged(Plain, key, "is missing"))
    }
    let tables = engine.committed()?;
    let format = u32::from_le_bytes(plain(&tables, FORMAT_KEY)?);
    if !(1..=FORMAT).contains(&format) {
        return Ok(Err(format!(
            "has storage format {format}, and this release reads none above {FORMAT}. Run the release that \
             wrote it, or `ting reindex`"
        )));
    }
    let stored = ChainId(plain(&tables, CHAIN_ID_KEY)?);
    Ok((stored == *chain_id).then_some(format).ok_or_else(|| {
        format!(
            "belongs to chain {stored}, but genesis.json describes chain {chain_id}. Put back the files \
             that belong together, or run `ting reindex`"
        )
    }))
}

/// What makes the missing tables and notes that they must be filled, if any are missing.
pub(in crate::store) fn restoration(engine: &Engine, mut fills: Fills) -> Result<Option<Action>> {
    let present = engine.table_names()?;
    let is_missing = |table: &Table| present.iter().all(|name| name != table.name());
    for table in Table::ALL.into_iter().filter(is_missing) {
        fills = fills.with(table)?;
    }
    Ok(Table::ALL.iter().any(is_missing).then_some(Action::RestoreTables(fills)))
}
