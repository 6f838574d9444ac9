//! Disconnecting blocks and connecting them again: one movement, in two directions.
//!
//! ```text
//! disconnect   block_redo    ◀── records ◀── block_changes
//! redo         block_changes ◀── records ◀── block_redo
//! ```

use std::ops::ControlFlow;
use std::sync::OnceLock;

use arrayvec::ArrayVec;

use super::retention::drop_changes;
use super::state::Passage;
use super::values::Source;
use super::{connect, put};
use crate::error::{Result, StorageError};
use crate::protocol::RecordKey;
use crate::store::commit::Store;
use crate::store::engine::{Read, Table, Tables, Transaction};
use crate::store::rows::{BlockKey, Metadata, concat, damaged};
use crate::store::step::{Crossing, Unusable};
use crate::store::value::{Home, ValueRow};
use crate::store::view::View;
use crate::tree::{Digest, Update};

/// A value that is no longer than its hash is held instead of it.
const HELD_BYTES: usize = 32;

/// A row of undo or redo data, on its way to the records.
struct Restored {
    key: RecordKey,
    block: u32,
    value: Waiting,
}

enum Waiting {
    Absent,
    Held(ArrayVec<u8, HELD_BYTES>),
    /// It stays in its row until it moves.
    Stored(Box<Stored>),
}

struct Stored {
    table: Table,
    row_key: [u8; 72],
    length: u32,
    /// Set when it is read: with its row, or as its parts move.
    digest: OnceLock<Digest>,
}

/// Crosses as many of the blocks as fit in a step's memory, and returns how many changes that took.
pub(super) fn write(
    store: &Store,
    transaction: &Transaction,
    crossings: &[Crossing],
    undoing: bool,
    metadata: &mut Metadata,
) -> Result<Result<usize, Unusable>> {
    let (from, keep) = match undoing {
        true => (Table::BlockChanges, Table::BlockRedo),
        false => (Table::BlockRedo, Table::BlockChanges),
    };
    let blame = |block, error| match error {
        cause @ StorageError::Damaged(_) => Ok(Err(Unusable { block, cause })),
        error => Err(error),
    };
    let (view, mut blocks, mut changes) = (store.reader.view()?, vec![], vec![]);
    let most_changes = store.options.step_bytes() / (size_of::<Restored>() + size_of::<Stored>());
    for Crossing { block, .. } in crossings {
        if let Err(error) = list(&view, from, (block, blocks.len() as u32), &mut changes) {
            return blame(*block, error);
        }
        blocks.push(*block);
        if changes.len() > most_changes {
            break;
        }
    }
    let (crossings, blocks) = (&crossings[..blocks.len()], &blocks[..]);
    changes.sort_unstable_by(|a, b| a.key.cmp(&b.key).then(a.block.cmp(&b.block)));

    let values_first = changes.iter().any(Restored::is_in_parts);
    let passage = Passage { blocks, changes: &changes, keep, values_first, give_up: &|| false };
    let swept = match passage.write((store, &view), transaction, metadata, &[]) {
        Ok(swept) => swept,
        // It may be any block's. What mends the first block's data mends that of the rest.
        Err(error) => return blame(blocks[0], error),
    };
    let roots: Vec<_> = crossings.iter().map(|crossing| crossing.state_root).collect();
    if let Some(wrong) = swept.first_wrong_root(&roots) {
        let (block, table, root) = (blocks[wrong], from.name(), roots[wrong]);
        let problem =
            format!("the rows of {block} in {table} lead to another state root than {root}");
        return blame(block, StorageError::Damaged(problem));
    }

    let tables = &mut transaction.tables();
    for Crossing { block, tip, .. } in crossings {
        let key = block.to_bytes();
        drop_changes(tables, from, &key, &key)?;
        if undoing {
            tables.remove(Table::Canonical, &block.height.to_be_bytes())?;
            put(tables, Table::SideBlocks, &key, &())?;
            put(tables, Table::RedoBlocks, &key, &())?;
        } else {
            tables.remove(Table::RedoBlocks, &key)?;
            connect(tables, [block].into_iter())?;
        }
        metadata.tip = *tip;
    }
    Ok(Ok(changes.len()))
}

/// Adds a block's rows in `table` to `changes`, as those of the step's block `number`.
fn list(
    view: &View,
    table: Table,
    (block, number): (&BlockKey, u32),
    changes: &mut Vec<Restored>,
) -> Result<()> {
    let (prefix, mut last) = (block.to_bytes(), None);
    view.snapshot.scan(table, &prefix, &[], |row_key, row| {
        let key = row_key[prefix.len()..].try_into().ok().map(RecordKey);
        let key = key.filter(|key| last.replace(*key) < Some(*key));
        let key = key.ok_or_else(|| damaged(table, row_key, "is malformed"))?;
        let stored = |length, digest| {
            let row_key = concat(&[&prefix, &key.0]);
            Waiting::Stored(Box::new(Stored { table, row_key, length, digest }))
        };
        let value = match ValueRow::decode(Home { table, key: row_key }, row)? {
            ValueRow::Absent => Waiting::Absent,
            ValueRow::Whole(value) => ArrayVec::try_from(value).map_or_else(
                |_| stored(value.len() as u32, Digest::of(value).into()),
                Waiting::Held,
            ),
            ValueRow::InParts { length } => stored(length, OnceLock::new()),
        };
        changes.push(Restored { key, block: number, value });
        Ok(ControlFlow::Continue(()))
    })
}

impl Restored {
    fn is_in_parts(&self) -> bool {
        matches!(&self.value, Waiting::Stored(stored) if stored.digest.get().is_none())
    }
}

impl Update for Restored {
    fn key(&self) -> &RecordKey {
        &self.key
    }

    fn block(&self) -> u32 {
        self.block
    }

    fn digest(&self) -> Option<Digest> {
        match &self.value {
            Waiting::Absent => None,
            Waiting::Held(value) => Some(Digest::of(value)),
            Waiting::Stored(stored) => stored.digest.get().copied(),
        }
    }
}

impl Source for Restored {
    const MAY_REPEAT: bool = false;

    fn length(&self) -> Option<u32> {
        match &self.value {
            Waiting::Absent => None,
            Waiting::Held(value) => Some(value.len() as u32),
            Waiting::Stored(stored) => Some(stored.length),
        }
    }

    fn row(&self, tables: &Tables<'_>, row: &mut Vec<u8>) -> Result<()> {
        match &self.value {
            Waiting::Absent => ValueRow::Absent.encode(row),
            Waiting::Held(value) => ValueRow::Whole(value).encode(row),
            Waiting::Stored(stored) => {
                let Stored { table, row_key, .. } = &**stored;
                let found = tables.get(*table, row_key, |found| {
                    found.clone_into(row);
                    Ok(())
                })?;
                found.ok_or_else(|| damaged(*table, row_key, "is missing"))?;
            }
        }
        Ok(())
    }

    fn place_parts(&self, tables: &mut Tables<'_>, home: Home<'_>) -> Result<()> {
        if let Waiting::Stored(stored) = &self.value
            && self.is_in_parts()
        {
            let from = Home { table: stored.table, key: &stored.row_key };
            let digest =
                from.move_parts(tables, ValueRow::InParts { length: stored.length }, home)?;
            digest.into_iter().for_each(|digest| _ = stored.digest.set(digest));
        }
        Ok(())
    }

    fn repeats(&self, _: &Self) -> bool {
        false
    }
}
