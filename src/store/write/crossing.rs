//! Disconnecting a block and connecting it again: one movement, in two directions.
//!
//! ```text
//! disconnect   block_redo    ◀── records ◀── block_changes
//! redo         block_changes ◀── records ◀── block_redo
//! ```

use super::retention::{drop_changes, next_rows};
use super::{connect, put, write_length, write_tree};
use crate::error::{Result, StorageError};
use crate::protocol::RecordKey;
use crate::store::commit::Store;
use crate::store::engine::{Table, Tables};
use crate::store::rows::{BlockKey, Metadata, damaged};
use crate::store::step::{Crossing, Unusable};
use crate::store::value::{Home, ValueRow, displace};
use crate::store::view::View;
use crate::tree::Tree;

pub(super) fn write(
    store: &Store,
    tables: &mut Tables<'_>,
    crossings: &[Crossing],
    undoing: bool,
    metadata: &mut Metadata,
) -> Result<Result<(), Unusable>> {
    // The tree's rows are written last, so until then the last commit has the right ones.
    let view = store.reader.view()?;
    let mut tree = Tree::new(metadata.state_root, store.options.helpers);
    for Crossing { block, tip, state_root } in crossings {
        let (from, to) = if undoing {
            (Table::BlockChanges, Table::BlockRedo)
        } else {
            (Table::BlockRedo, Table::BlockChanges)
        };
        let mut moved =
            move_values(tables, (&view, &mut tree), block, (from, to), &mut metadata.records);
        if moved.is_ok() && tree.root() != *state_root {
            let problem = format!(
                "the rows of {block} in {} lead to another state root than {state_root}",
                from.name()
            );
            moved = Err(StorageError::Damaged(problem));
        }
        match moved {
            Err(cause @ StorageError::Damaged(_)) => {
                return Ok(Err(Unusable { block: *block, cause }));
            }
            moved => moved?,
        }
        let key = block.to_bytes();
        if undoing {
            tables.remove(Table::Canonical, &block.height.to_be_bytes())?;
            put(tables, Table::SideBlocks, &key, &())?;
            put(tables, Table::RedoBlocks, &key, &())?;
        } else {
            tables.remove(Table::RedoBlocks, &key)?;
            connect(tables, [block].into_iter())?;
        }
        (metadata.tip, metadata.state_root) = (*tip, *state_root);
        if tree.memory_bytes() > store.options.step_bytes() {
            break;
        }
    }
    write_tree(tables, &tree).map(Ok)
}

/// Moves a block's values in `from` to the records, and those that they replace to `to`.
fn move_values(
    tables: &mut Tables<'_>,
    (view, tree): (&View, &mut Tree),
    block: &BlockKey,
    (from, to): (Table, Table),
    records: &mut u64,
) -> Result<()> {
    let prefix = block.to_bytes();
    let mut after = vec![];
    loop {
        let rows = next_rows(tables, from, &prefix, &mut after)?;
        if rows.is_empty() {
            return drop_changes(tables, from, &prefix, &prefix);
        }
        let mut digests = Vec::with_capacity(rows.len());
        let mut kept = Vec::with_capacity(rows.len());
        for (row_key, row) in &rows {
            let key = row_key[prefix.len()..].try_into().ok().map(RecordKey);
            let in_order = |key: &RecordKey| digests.last().is_none_or(|(last, _)| last < key);
            let key = key.filter(in_order).ok_or_else(|| damaged(from, row_key, "is malformed"))?;
            let (source, keep) =
                (Home { table: from, key: row_key }, Home { table: to, key: row_key });
            let record = Home { table: Table::Records, key: &key.0 };

            let new = ValueRow::decode(source, row)?;
            let (old, old_length) = displace(tables, record, new, keep)?;
            digests.push((key, source.move_parts(tables, new, record)?));
            write_length(tables, &key, old_length, new.length(), records)?;
            // Only small rows wait to be written together: the others may be a MiB each.
            if old.len() < 1024 {
                kept.push((row_key, old))
            } else {
                tables.insert(to, row_key, &old)?
            }
        }
        tables.insert_sorted(to, kept)?;
        tree.swap(view, &mut digests)?;
    }
}
