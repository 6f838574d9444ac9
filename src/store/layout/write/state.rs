//! Taking the state across some blocks, whether they are executed, undone or redone.
//!
//! Their changes come sorted by key, so the tree is swept once, however many blocks there are.
//! The chain thread sweeps the left half of the keys and a helper the right, each into its own tables.

use super::Writing;
use super::ahead::{ReadAhead, SweepAhead, with_read_ahead};
use crate::error::Result;
use crate::execute::{Change, LongValue, NewValue};
use crate::store::engine::Tables;
use crate::store::key::BlockKey;
use crate::store::layout::Table;
use crate::store::layout::kept::{Kept, Packer};
use crate::store::layout::value::ValueKey;
use crate::tree::{Digest, Half, Position, Replaced, Row, Sink, Swept, Top};
use crate::vm::Value;

/// Some blocks' changes.
pub(super) struct StateChanges<'a, L> {
    pub blocks: &'a [BlockKey],
    /// By key, and then by block.
    pub changes: &'a [Change<L>],
    /// What becomes of the values that each block replaces.
    pub keep: Kept,
}

/// A long value: in memory after execution, or else still in undo or redo data.
pub(super) trait Writable: LongValue + Sync {
    /// `kept` is where undo or redo data would have it.
    fn write(&self, tables: &mut Tables<'_>, kept: &ValueKey, to: &ValueKey) -> Result<()>;
}

impl Writable for Value {
    fn write(&self, tables: &mut Tables<'_>, _: &ValueKey, to: &ValueKey) -> Result<()> {
        to.write(tables, self)
    }
}

impl Writable for Digest {
    fn write(&self, tables: &mut Tables<'_>, kept: &ValueKey, to: &ValueKey) -> Result<()> {
        kept.move_to(tables, self, to)
    }
}

impl Writing<'_> {
    /// Writes the tree, the long values and what they replace. The caller checks the roots.
    pub(super) fn write_state<L: Writable>(
        &mut self,
        state: &StateChanges<'_, L>,
    ) -> Result<Swept> {
        let (options, view) = (&self.database.options, self.reader.view()?);
        let top = Top::load(&view, &view.metadata.state_root, false, state.changes)?;
        let sweeps = |ahead: &ReadAhead| {
            let sweep = |half| {
                let mut writer = self.writer(state, half, ahead.of(top.updates(half)));
                let swept = top.sweep(half, &mut writer)?;
                writer.packer.finish(&mut writer.tables).map(|()| (swept, writer.added))
            };
            options.side_by_side(state.changes.len(), || sweep(Half::Left), || sweep(Half::Right))
        };
        let nothing_ahead = ReadAhead::default();
        let (left, right) = match options.is_worth_a_helper(state.changes.len()) {
            true => with_read_ahead(self, &view, state.changes, sweeps)?,
            false => sweeps(&nothing_ahead)?,
        };
        let swept = top
            .join((left.0, right.0), &mut self.writer(state, Half::Left, nothing_ahead.of(&[])))?;
        self.metadata.state_root = swept.root_after(u32::MAX);
        self.metadata.records = view.metadata.records.saturating_add_signed(left.1 + right.1);
        Ok(swept)
    }

    fn writer<'a, L>(
        &'a self,
        state: &'a StateChanges<'a, L>,
        half: Half,
        ahead: SweepAhead<'a, Change<L>>,
    ) -> StateWriter<'a, L> {
        let waiting_bytes = self.database.options.waiting_bytes() / 2;
        let packer = Packer::new(state.keep.table(half), state.blocks, waiting_bytes);
        StateWriter {
            state,
            tables: self.transaction.tables(),
            packer,
            ahead,
            added: 0,
            bytes: vec![],
        }
    }
}

/// Writes what a sweep leaves.
struct StateWriter<'a, L> {
    state: &'a StateChanges<'a, L>,
    tables: Tables<'a>,
    packer: Packer<'a>,
    ahead: SweepAhead<'a, Change<L>>,
    /// How many more records there are.
    added: i64,
    bytes: Vec<u8>,
}

impl<L: Writable> StateWriter<'_, L> {
    fn write_value(&mut self, change: &Change<L>, to: impl FnOnce() -> ValueKey) -> Result<()> {
        let NewValue::Long(value) = &change.value else { return Ok(()) };
        let block = &self.state.blocks[change.block as usize];
        value.write(&mut self.tables, &self.state.keep.other().value_key(block, &change.key), &to())
    }
}

impl<L: Writable> Sink<Change<L>> for StateWriter<'_, L> {
    fn row(&mut self, position: Position, row: Option<Row>) -> Result<()> {
        self.ahead.reached(&position.first_key());
        self.bytes.clear();
        let row = row.map(|row| row.encode(&mut self.bytes)).map(|()| &self.bytes[..]);
        self.tables.put(Table::tree(Half::of(&position.first_key())), &position.to_key(), row)
    }

    /// Each record's long value is written once. One that a later block replaces goes straight to
    /// that block's undo or redo data.
    fn replaced(&mut self, changes: &[Change<L>], replaced: &[Replaced]) -> Result<()> {
        let (StateChanges { blocks, keep, .. }, mut replaced) = (self.state, replaced.iter());
        for changes in changes.chunk_by(|a, b| a.key == b.key) {
            let (key, mut latest) = (&changes[0].key, None);
            for (change, found) in
                changes.iter().zip(&mut replaced).filter(|(_, found)| found.is_changed)
            {
                let (block, old) = (change.block as usize, found.old.as_ref());
                self.added +=
                    i64::from(!matches!(change.value, NewValue::Absent)) - i64::from(old.is_some());
                self.packer.add(&mut self.tables, block, key, old)?;
                let kept = || keep.value_key(&blocks[block], key);
                match (latest.replace(change), old.filter(|old| old.short().is_none())) {
                    (Some(earlier), _) => self.write_value(earlier, kept)?,
                    (None, Some(old)) => {
                        ValueKey::record(key).move_to(&mut self.tables, old, &kept())?
                    }
                    (None, None) => {}
                }
            }
            latest.map_or(Ok(()), |change| self.write_value(change, || ValueKey::record(key)))?;
        }
        Ok(())
    }
}
