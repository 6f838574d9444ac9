//! Reading ahead of a sweep whose pages are on the disk, and not in any cache.
//!
//! A sweep waits for one page at a time, and a disk serves many at once. So some threads look up
//! the keys that come next, in the last commit, and throw away what they find.

use std::iter::{Peekable, StepBy};
use std::time::Duration;

use crossbeam::channel::{Sender, bounded};

use super::Writing;
use crate::error::Result;
use crate::protocol::RecordKey;
use crate::store::engine::Read;
use crate::store::layout::Table;
use crate::store::layout::sizes::LEAST_ROWS_IN_A_PAGE;
use crate::store::layout::view::View;
use crate::tree::{BUCKET_LEAVES, LEVELS, Position, Row, Rows, Update};

const READERS: usize = 8;
const BATCH_KEYS: usize = 16;
/// Far enough to keep the readers busy, and near enough for redb's cache to keep what they read.
const BATCHES_AHEAD: usize = 24;
const SAMPLES: usize = 16;
/// A lookup takes longer than this only if it waits for the disk.
const SLOW: Duration = Duration::from_micros(30);

/// With a change for every so many records, a third of all pages are going to be read.
const DENSE_SHARE: u64 = 100;

type Batch = (Table, Vec<RecordKey>);

/// The default reads nothing.
#[derive(Default)]
pub(super) struct ReadAhead {
    readers: Option<Sender<Batch>>,
    /// Of keys so dense that they share pages, this many are skipped after each one that is read.
    skipped: usize,
}

/// Runs `sweeps` over `changes`, with readers beside them if a sample shows that they would wait.
pub(super) fn with_read_ahead<T>(
    Writing { database, transaction, .. }: &Writing<'_>,
    view: &View,
    changes: &[impl Update],
    sweeps: impl FnOnce(&ReadAhead) -> T,
) -> T {
    let waits = |key: &&RecordKey| {
        let began = database.clock.uptime();
        _ = look_up(view, Table::Records, key);
        database.clock.uptime() > began + SLOW
    };
    let sample = changes.iter().step_by(changes.len() / SAMPLES + 1).map(Update::key);
    if sample.filter(waits).count() < SAMPLES / 4 {
        return sweeps(&ReadAhead::default());
    }
    let skipped = changes.len() / (view.metadata.records / LEAST_ROWS_IN_A_PAGE + 1) as usize;
    let (readers, batches) = bounded::<Batch>(3 * BATCHES_AHEAD);
    transaction.read_in_clusters(changes.len() as u64 > view.metadata.records / DENSE_SHARE);
    let swept = std::thread::scope(|scope| {
        // A read that fails here fails the sweep too, and a sweep can do without its readers.
        let read = || {
            for (table, keys) in &batches {
                _ = keys.iter().try_for_each(|key| look_up(view, table, key));
            }
        };
        for _ in 0..READERS {
            _ = std::thread::Builder::new().name("reader".into()).spawn_scoped(scope, read);
        }
        sweeps(&ReadAhead { readers: Some(readers), skipped })
    });
    transaction.read_in_clusters(false);
    swept
}

fn look_up(view: &View, table: Table, key: &RecordKey) -> Result<()> {
    if table != Table::MerkleNodes {
        return view.tables.get(table, &key.0, |_| Ok(())).map(drop);
    }
    // The rows above the lowest branches are too few to matter.
    let branch_bits = (view.metadata.records / BUCKET_LEAVES as u64).max(1).ilog2() as usize;
    let mut at = (0..branch_bits / LEVELS).fold(Position::ROOT, |at, _| at.toward(key));
    while let Some(Row::Branch(_)) = view.row(&at)?.filter(|_| at.can_branch()) {
        at = at.toward(key);
    }
    Ok(())
}

impl ReadAhead {
    /// Begins to read the rows of `keys`, which are in order.
    pub fn of<'k, K>(&self, table: Table, keys: K) -> TableAhead<'_, K>
    where
        K: Iterator<Item = &'k RecordKey> + Clone,
    {
        let ahead = keys.step_by(self.skipped + 1);
        let behind = ahead.clone().step_by(BATCH_KEYS).peekable();
        let mut reading = TableAhead { readers: self.readers.as_ref(), table, ahead, behind };
        (0..BATCHES_AHEAD).for_each(|_| reading.send());
        reading
    }
}

/// The reading ahead of one table's sweep.
pub(super) struct TableAhead<'a, K: Iterator> {
    readers: Option<&'a Sender<Batch>>,
    table: Table,
    ahead: StepBy<K>,
    /// The first key of each batch that the sweep has yet to reach.
    behind: Peekable<StepBy<StepBy<K>>>,
}

impl<'k, K: Iterator<Item = &'k RecordKey>> TableAhead<'_, K> {
    /// Called for each row.
    pub fn reached(&mut self, key: &RecordKey) {
        while self.readers.is_some() && self.behind.next_if(|first| *first <= key).is_some() {
            self.send();
        }
    }

    /// If the readers have fallen behind, the sweep reads for itself.
    fn send(&mut self) {
        if let Some(readers) = self.readers {
            let keys = self.ahead.by_ref().take(BATCH_KEYS).copied().collect();
            _ = readers.try_send((self.table, keys));
        }
    }
}
