//! Reading ahead of a sweep whose pages are on the disk, and not in any cache.
//!
//! A sweep waits for one page at a time, and a disk serves many at once. So some threads look up
//! the keys that come next, in the last commit, and throw away what they find.

use std::iter::{Peekable, StepBy};
use std::time::Duration;

use crossbeam::channel::{Sender, bounded};

use crate::error::{Result, StorageError};
use crate::protocol::RecordKey;
use crate::store::commit::Store;
use crate::store::engine::{Read, Table, read_in_clusters};
use crate::store::step::Signal;
use crate::store::view::View;
use crate::tree::{BUCKET_LEAVES, LEVELS, Position, Row, Rows, Update};

const READERS: usize = 8;
const BATCH_KEYS: usize = 16;
/// Far enough to keep the readers busy, and near enough for redb's cache to keep what they read.
const BATCHES_AHEAD: usize = 24;
const SAMPLES: usize = 16;
/// A lookup takes longer than this only if it waits for the disk.
const SLOW: Duration = Duration::from_micros(30);
/// Fewer than a page holds, in any table.
const RECORDS_IN_A_PAGE: u64 = 16;

/// With a change for every so many records, a third of all pages are going to be read.
const DENSE_SHARE: u64 = 100;
const ROWS_BETWEEN_SIGNALS: u64 = 256;

type Batch = (Table, Vec<RecordKey>);

pub(super) struct ReadAhead<'a> {
    give_up: Signal<'a>,
    readers: Option<Sender<Batch>>,
    /// Of keys so dense that they share pages, one in this many is read.
    stride: usize,
}

/// Runs `sweeps` over `changes`, with readers beside them if a sample shows that they would wait.
pub(super) fn beside<T>(
    (store, view): (&Store, &View),
    changes: &[impl Update],
    (helped, give_up): (bool, Signal<'_>),
    sweeps: impl FnOnce(&ReadAhead<'_>) -> T,
) -> T {
    let waits = |change: &&dyn Update| {
        let began = store.options.clock.uptime();
        _ = look_up(view, Table::Records, change.key());
        store.options.clock.uptime() > began + SLOW
    };
    let sample = changes.iter().step_by(changes.len() / SAMPLES + 1).map(|change| change as _);
    if !helped || sample.filter(waits).count() < SAMPLES / 4 {
        return sweeps(&ReadAhead { give_up, readers: None, stride: 1 });
    }
    let stride = changes.len() / (view.metadata.records / RECORDS_IN_A_PAGE + 1) as usize + 1;
    let dense = changes.len() as u64 > view.metadata.records / DENSE_SHARE;
    let (readers, batches) = bounded::<Batch>(3 * BATCHES_AHEAD);
    std::thread::scope(|scope| {
        // What fails here fails the sweep too. It can do without a reader that does not start.
        let read = || {
            if dense {
                read_in_clusters();
            }
            for (table, keys) in &batches {
                _ = keys.iter().try_for_each(|key| look_up(view, table, key));
            }
        };
        for _ in 0..READERS {
            _ = std::thread::Builder::new().name("reader".into()).spawn_scoped(scope, read);
        }
        sweeps(&ReadAhead { give_up, readers: Some(readers), stride })
    })
}

fn look_up(view: &View, table: Table, key: &RecordKey) -> Result<()> {
    if table != Table::MerkleNodes {
        return view.snapshot.get(table, &key.0, |_| Ok(())).map(drop);
    }
    // The rows above the lowest branches are too few to matter.
    let branch_bits = (view.metadata.records / BUCKET_LEAVES as u64).max(1).ilog2() as usize;
    let mut at = (0..branch_bits / LEVELS).fold(Position::ROOT, |at, _| at.toward(key));
    while let Some(Row::Branch(_)) = view.row(&at)?.filter(|_| at.can_branch()) {
        at = at.toward(key);
    }
    Ok(())
}

impl ReadAhead<'_> {
    /// Begins to read the rows of `keys`, which are in order.
    pub fn lane<'k, K>(&self, table: Table, keys: K) -> Lane<'_, K>
    where
        K: Iterator<Item = &'k RecordKey> + Clone,
    {
        let ahead = keys.step_by(self.stride);
        let behind = ahead.clone().step_by(BATCH_KEYS).peekable();
        let mut lane = Lane {
            give_up: self.give_up,
            rows: 0,
            readers: self.readers.as_ref(),
            table,
            ahead,
            behind,
        };
        (0..BATCHES_AHEAD).for_each(|_| lane.send());
        lane
    }
}

/// One table's sweep, and the reading ahead of it.
pub(super) struct Lane<'a, K: Iterator> {
    give_up: Signal<'a>,
    rows: u64,
    readers: Option<&'a Sender<Batch>>,
    table: Table,
    ahead: StepBy<K>,
    /// The first key of each batch that the sweep has yet to reach.
    behind: Peekable<StepBy<StepBy<K>>>,
}

impl<'k, K: Iterator<Item = &'k RecordKey>> Lane<'_, K> {
    /// Called for each row. This is also where a sweep learns that it is given up.
    pub fn reached(&mut self, key: &RecordKey) -> Result<()> {
        self.rows += 1;
        if self.rows.is_multiple_of(ROWS_BETWEEN_SIGNALS) && (self.give_up)() {
            return Err(StorageError::Interrupted);
        }
        while self.readers.is_some() && self.behind.next_if(|first| *first <= key).is_some() {
            self.send();
        }
        Ok(())
    }

    /// If the readers have fallen behind, the sweep reads for itself.
    fn send(&mut self) {
        if let Some(readers) = self.readers {
            let keys = self.ahead.by_ref().take(BATCH_KEYS).copied().collect();
            _ = readers.try_send((self.table, keys));
        }
    }
}
