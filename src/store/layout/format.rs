//! Making the tables of a new database, and telling whether one that exists can be used.

use super::Table;
use super::rows::{CHAIN_ID_KEY, FORMAT_KEY, Fills, Metadata, damaged};
use super::step::Action;
use crate::error::{Result, StorageError};
use crate::protocol::{ChainId, Hash};
use crate::store::blocks::{Cursor, SEGMENT_HEADER_BYTES};
use crate::store::engine::{Engine, Read, Tables};
use crate::store::key::BlockKey;

/// The storage format that this release reads and writes.
pub const FORMAT: u32 = 1;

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
    tables.insert(Table::Metadata, FORMAT_KEY, &FORMAT.to_le_bytes())?;
    tables.insert(Table::Metadata, CHAIN_ID_KEY, &chain_id.0)
}

/// Why this release cannot use the database for this chain, if it cannot.
pub(in crate::store) fn identify(engine: &Engine, chain_id: &ChainId) -> Result<Option<String>> {
    fn plain<const N: usize>(rows: &impl Read, key: &[u8]) -> Result<[u8; N]> {
        let row = rows.get(Table::Metadata, key, |row| Ok(row.try_into().ok()))?;
        row.flatten().ok_or_else(|| damaged(Table::Metadata, key, "is missing"))
    }
    let tables = engine.committed()?;
    let format = u32::from_le_bytes(plain(&tables, FORMAT_KEY)?);
    if format != FORMAT {
        return Ok(Some(format!(
            "has storage format {format}, and this release reads format {FORMAT}. Run the release that \
             wrote it, or `ting reindex`"
        )));
    }
    let stored = ChainId(plain(&tables, CHAIN_ID_KEY)?);
    Ok((stored != *chain_id).then(|| {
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
        match table {
            Table::SideBlocks => fills.side_blocks = true,
            Table::BlockLimits => fills.limits = true,
            Table::TransactionOccurrences | Table::ProgramEvents | Table::ProgramEventTopics => {
                fills.history = true
            }
            _ => {
                return Err(StorageError::Damaged(format!(
                    "chain.redb has no table {}",
                    table.name()
                )));
            }
        }
    }
    let fills = Fills { next: BlockKey::default(), ..fills };
    Ok(Table::ALL.iter().any(is_missing).then_some(Action::RestoreTables(fills)))
}
