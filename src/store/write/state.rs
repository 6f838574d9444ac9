//! Taking the state across some blocks, whether they are executed, undone or redone.
//!
//! Their changes come sorted by key, so each table is swept once, however many blocks there are.
//! The tree and the values share no table, and are written side by side.

use super::values::{Source, write_values};
use crate::error::Result;
use crate::parallel;
use crate::protocol::{Hash, RecordKey};
use crate::store::commit::Store;
use crate::store::engine::{Table, Tables, Transaction};
use crate::store::rows::{BlockKey, Metadata, damaged, seal_bytes};
use crate::store::view::View;
use crate::tree::{Swept, sweep};

/// With fewer changes than this, starting a thread costs more than it saves.
const CHANGES_WORTH_A_HELPER: usize = 64;

/// Some blocks' changes.
pub(super) struct Passage<'a, S> {
    pub blocks: &'a [BlockKey],
    /// By key, and then by block.
    pub changes: &'a [S],
    /// The table for the values that each block replaces.
    pub keep: Table,
    /// Some digest is known only once its value has moved, so the tree has to wait.
    pub values_first: bool,
}

impl<S: Source> Passage<'_, S> {
    /// Writes the records and the tree. `view` is the last commit, and `also` has more to write
    /// beside the values. The caller checks the roots.
    pub fn write(
        &self,
        (store, view): (&Store, &View),
        transaction: &Transaction,
        metadata: &mut Metadata,
        also: impl FnOnce(&mut Tables<'_>) -> Result<()> + Send,
    ) -> Result<Swept> {
        let helped = store.options.helpers > 0
            && self.changes.len() >= CHANGES_WORTH_A_HELPER
            && !self.values_first;
        let (found_lengths, swept) = parallel::both(
            helped,
            || write_values(&mut transaction.tables(), self, store.options.waiting_bytes()),
            || {
                let tables = &mut transaction.tables();
                let swept = self.write_tree(tables, view, &metadata.state_root)?;
                for (span, stored) in self.spans(&swept) {
                    write_length(tables, span, stored, &mut metadata.records)?;
                }
                also(tables).map(|()| swept)
            },
        )?;
        let mut lengths = self.spans(&swept).zip(found_lengths);
        if let Some(((span, _), _)) = lengths.find(|((_, stored), found)| stored != found) {
            let problem = "does not have the length that the state tree gives";
            return Err(damaged(Table::Records, &span[0].key().0, problem));
        }
        drop(lengths);
        metadata.state_root = swept.root_after(u32::MAX);
        Ok(swept)
    }

    fn write_tree(&self, tables: &mut Tables<'_>, view: &View, root: &Hash) -> Result<Swept> {
        let mut bytes = vec![];
        sweep(view, root, false, self.changes, &mut |position, row| {
            let key = position.to_key();
            let row = row.map(|row| {
                bytes.clear();
                row.encode(&mut bytes);
                seal_bytes(&key, &mut bytes);
                &bytes[..]
            });
            tables.swap(Table::MerkleNodes, &key, row, |_| ())
        })
    }

    /// Each record's changes.
    pub fn by_record(&self) -> impl Iterator<Item = &[S]> {
        self.changes.chunk_by(|a, b| a.key() == b.key())
    }

    /// Each record's changes, and the length that the tree had for it.
    fn spans<'s>(&'s self, swept: &'s Swept) -> impl Iterator<Item = (&'s [S], Option<u32>)> {
        self.by_record().scan(0, |next, span| {
            let first = std::mem::replace(next, *next + span.len());
            Some((span, swept.replaced[first]))
        })
    }
}

/// Keeps `record_lengths` and the record count true. An overwrite of equal length touches neither.
fn write_length(
    tables: &mut Tables<'_>,
    span: &[impl Source],
    old: Option<u32>,
    records: &mut u64,
) -> Result<()> {
    let Some(last) = span.last().filter(|last| last.length() != old) else { return Ok(()) };
    let (RecordKey(key), new) = (last.key(), last.length());
    *records = (*records + u64::from(new.is_some())).saturating_sub(old.is_some().into());
    let row = new.map(u32::to_le_bytes);
    tables.swap(Table::RecordLengths, key, row.as_ref().map(|row| &row[..]), |_| ())
}
