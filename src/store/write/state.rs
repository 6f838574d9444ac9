//! Taking the state across some blocks, whether they are executed, undone or redone.
//!
//! Their changes come sorted by key, so each table is swept once, however many blocks there are.
//! The values and the tree are written side by side, and whichever ends first goes on to the rest.

use parking_lot::Mutex;

use super::ahead::{self, ReadAhead};
use super::values::{Source, write_values};
use crate::error::Result;
use crate::parallel;
use crate::store::commit::Store;
use crate::store::engine::{Table, Tables, Transaction};
use crate::store::rows::{BlockKey, Metadata, damaged, seal_bytes};
use crate::store::step::Signal;
use crate::store::view::View;
use crate::tree::{Swept, sweep};

/// With fewer changes than this, starting a thread costs more than it saves.
const CHANGES_WORTH_A_HELPER: usize = 64;

/// Some writing that shares no table with any other.
pub(super) type Job<'a> = &'a (dyn Fn(&mut Tables<'_>) -> Result<()> + Sync);

/// For each changed record, in key order, the length that it had.
type Lengths = Vec<Option<u32>>;

/// Some blocks' changes.
pub(super) struct Passage<'a, S> {
    pub blocks: &'a [BlockKey],
    /// By key, and then by block.
    pub changes: &'a [S],
    /// The table for the values that each block replaces.
    pub keep: Table,
    /// Some digest is known only once its value has moved, so the tree has to wait.
    pub values_first: bool,
    pub give_up: Signal<'a>,
}

impl<S: Source> Passage<'_, S> {
    /// Writes the records, the tree and `jobs`. `view` is the last commit. The caller checks the roots.
    pub fn write(
        &self,
        (store, view): (&Store, &View),
        transaction: &Transaction,
        metadata: &mut Metadata,
        jobs: &[Job<'_>],
    ) -> Result<Swept> {
        let worth_it = self.changes.len() + self.blocks.len() >= CHANGES_WORTH_A_HELPER;
        let helped = store.options.helpers > 0 && worth_it && !self.values_first;
        let (records, jobs) = (Mutex::new(Some(&mut metadata.records)), Mutex::new(jobs.iter()));

        let (in_rows, (in_tree, swept)) =
            ahead::beside((store, view), self.changes, (helped, self.give_up), |ahead| {
                let rest = |lengths: &Lengths| {
                    let (tables, unclaimed) = (&mut transaction.tables(), records.lock().take());
                    if let Some(records) = unclaimed {
                        self.write_lengths(tables, ahead, lengths, records)?;
                    }
                    std::iter::from_fn(|| jobs.lock().next()).try_for_each(|job| job(tables))
                };
                let values = || {
                    let waiting_bytes = store.options.waiting_bytes();
                    let lengths =
                        write_values(&mut transaction.tables(), ahead, self, waiting_bytes)?;
                    rest(&lengths).map(|()| lengths)
                };
                let tree = || {
                    let swept = self.write_tree(&mut transaction.tables(), ahead, view)?;
                    let firsts = self.by_record().scan(0, |next, span| {
                        Some(swept.replaced[std::mem::replace(next, *next + span.len())])
                    });
                    let mut lengths = Vec::with_capacity(self.changes.len());
                    lengths.extend(firsts);
                    rest(&lengths).map(|()| (lengths, swept))
                };
                parallel::both(helped, values, tree)
            })?;
        let mut both = self.by_record().zip(in_rows.iter().zip(&in_tree));
        if let Some((span, _)) = both.find(|(_, (in_row, in_tree))| in_row != in_tree) {
            let problem = "does not have the length that the state tree gives";
            return Err(damaged(Table::Records, &span[0].key().0, problem));
        }
        metadata.state_root = swept.root_after(u32::MAX);
        Ok(swept)
    }

    /// Each record's changes.
    pub fn by_record(&self) -> impl Iterator<Item = &[S]> + Clone {
        self.changes.chunk_by(|a, b| a.key() == b.key())
    }

    fn write_tree(
        &self,
        tables: &mut Tables<'_>,
        ahead: &ReadAhead<'_>,
        view: &View,
    ) -> Result<Swept> {
        let mut lane = ahead.lane(Table::MerkleNodes, self.changes.iter().map(S::key));
        let mut bytes = vec![];
        sweep(view, &view.metadata.state_root, false, self.changes, &mut |position, row| {
            lane.reached(&position.first_key())?;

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

    /// Keeps `record_lengths` and the record count true. An overwrite of equal length touches neither.
    fn write_lengths(
        &self,
        tables: &mut Tables<'_>,
        ahead: &ReadAhead<'_>,
        lengths: &Lengths,
        records: &mut u64,
    ) -> Result<()> {
        let lasts = self.by_record().filter_map(<[S]>::last).zip(lengths);
        let changed = lasts.filter(|(last, old)| last.length() != **old);
        let mut lane =
            ahead.lane(Table::RecordLengths, changed.clone().map(|(last, _)| last.key()));
        for (last, old) in changed {
            lane.reached(last.key())?;
            let row = last.length().map(u32::to_le_bytes);
            *records = (*records + u64::from(row.is_some())).saturating_sub(old.is_some().into());
            tables.swap(
                Table::RecordLengths,
                &last.key().0,
                row.as_ref().map(|row| &row[..]),
                |_| (),
            )?;
        }
        Ok(())
    }
}
