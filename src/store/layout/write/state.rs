//! Taking the state across some blocks, whether they are executed, undone or redone.
//!
//! Their changes come sorted by key, so each table is swept once, however many blocks there are.
//! Two threads share the work, and each has tables of its own:
//!
//! ```text
//! chain    records, block_changes, block_redo, value_parts, transaction_occurrences
//! helper   merkle_nodes, record_lengths, program_events, program_event_topics
//! ```

use super::Writing;
use super::ahead::{ReadAhead, with_read_ahead};
pub(super) use super::values::StateChanges;
use super::values::{Writable, write_values};
use crate::error::Result;
use crate::store::engine::Tables;
use crate::store::layout::Table;
use crate::store::layout::history::History;
use crate::store::layout::rows::{damaged, seal_bytes};
use crate::store::layout::view::View;
use crate::tree::{Swept, sweep};

impl Writing<'_> {
    /// Writes the records, the tree and the history. The caller checks the roots.
    pub(super) fn write_state<L: Writable>(
        &mut self,
        state: &StateChanges<'_, L>,
        history: &History,
    ) -> Result<Swept> {
        let (transaction, options, view) =
            (self.transaction, &self.database.options, self.reader.view()?);
        // A digest that is known only once its value has moved makes the tree wait for the values.
        let work = match state.changes.iter().any(|change| change.is_unread()) {
            true => 0,
            false => state.changes.len() + state.blocks.len(),
        };
        let sweeps = |ahead: &ReadAhead| {
            let values = || {
                let tables = &mut transaction.tables();
                let lengths = write_values(tables, ahead, state, options.waiting_bytes())?;
                history.write_table(tables, Table::TransactionOccurrences).map(|()| lengths)
            };
            let tree = || {
                let tables = &mut transaction.tables();
                let swept = write_tree(tables, ahead, state, &view)?;
                let records = write_lengths(tables, ahead, state, &swept, view.metadata.records)?;
                history.write_table(tables, Table::ProgramEvents)?;
                history.write_table(tables, Table::ProgramEventTopics).map(|()| (swept, records))
            };
            options.side_by_side(work, values, tree)
        };
        let (lengths, (swept, records)) = match options.is_worth_a_helper(work) {
            true => with_read_ahead(self, &view, state.changes, sweeps)?,
            false => sweeps(&ReadAhead::default())?,
        };
        let differs = state
            .with_old_lengths(&swept)
            .zip(lengths)
            .find(|((_, in_tree), in_row)| in_tree != in_row);
        if let Some(((change, _), _)) = differs {
            let problem = "does not have the length that the state tree gives";
            return Err(damaged(Table::Records, &change.key.0, problem));
        }
        (self.metadata.state_root, self.metadata.records) = (swept.root_after(u32::MAX), records);
        self.changes = state.changes.len();
        Ok(swept)
    }
}

fn write_tree<L: Writable>(
    tables: &mut Tables<'_>,
    ahead: &ReadAhead,
    state: &StateChanges<'_, L>,
    view: &View,
) -> Result<Swept> {
    let mut ahead = ahead.of(Table::MerkleNodes, state.changes.iter().map(|change| &change.key));
    let mut bytes = vec![];
    sweep(view, &view.metadata.state_root, false, state.changes, &mut |position, row| {
        ahead.reached(&position.first_key());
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

/// Keeps `record_lengths` true, and returns the new count of `records`. An overwrite of equal
/// length touches neither.
fn write_lengths<L: Writable>(
    tables: &mut Tables<'_>,
    ahead: &ReadAhead,
    state: &StateChanges<'_, L>,
    swept: &Swept,
    mut records: u64,
) -> Result<u64> {
    let changed = state.with_old_lengths(swept).filter(|(last, old)| last.length() != *old);
    let mut ahead = ahead.of(Table::RecordLengths, changed.clone().map(|(last, _)| &last.key));
    for (last, old) in changed {
        ahead.reached(&last.key);
        let row = last.length().map(u32::to_le_bytes);
        records = (records + u64::from(row.is_some())).saturating_sub(old.is_some().into());
        tables.swap(Table::RecordLengths, &last.key.0, row.as_ref().map(|row| &row[..]), |_| ())?;
    }
    Ok(records)
}
