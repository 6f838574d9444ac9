//! Reading ahead of a sweep or a block whose pages are on the disk, and not in any cache.
//!
//! A sweep waits for one page at a time, and a disk serves many at once. So some threads look up
//! the keys that come next, in the last commit, and throw away what they find.

use std::time::Duration;

use crossbeam::channel::{Sender, bounded};

use super::Writing;
use crate::clock::Clock;
use crate::error::Result;
use crate::protocol::RecordKey;

use crate::store::layout::sizes::LEAST_ROWS_IN_A_PAGE;
use crate::store::layout::view::View;
use crate::tree::{Position, Rows, Update};
use crate::vm::State;

const READERS: usize = 8;
const BATCH_KEYS: usize = 16;
/// Far enough to keep the readers busy, and near enough for redb's cache to keep what they read.
const BATCHES_AHEAD: usize = 24;
const SAMPLES: usize = 16;
/// A lookup takes longer than this only if it waits for the disk.
const SLOW: Duration = Duration::from_micros(30);

/// With a change for every so many records, a third of all pages are going to be read.
const DENSE_SHARE: u64 = 100;

type Batch = Vec<RecordKey>;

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
    if !is_on_disk(view, &*database.clock, changes.len(), |at| changes[at].key()) {
        return sweeps(&ReadAhead::default());
    }
    let skipped = changes.len() / (view.metadata.records / LEAST_ROWS_IN_A_PAGE + 1) as usize;
    transaction.read_in_clusters(changes.len() as u64 > view.metadata.records / DENSE_SHARE);
    let swept = with_readers(view, 2 * BATCHES_AHEAD, |readers| {
        sweeps(&ReadAhead { readers: Some(readers), skipped })
    });
    transaction.read_in_clusters(false);
    swept
}

impl View {
    /// Brings records that are about to be read into the caches, many at once.
    pub fn fetch(&self, clock: &dyn Clock, keys: &[RecordKey]) {
        if keys.len() >= READERS * BATCH_KEYS && is_on_disk(self, clock, keys.len(), |at| &keys[at])
        {
            with_readers(self, keys.len().div_ceil(BATCH_KEYS), |readers| {
                keys.chunks(BATCH_KEYS).for_each(|keys| _ = readers.try_send(keys.into()))
            });
        }
    }
}

/// Whether a sample of `count` keys shows that reading them would wait.
fn is_on_disk<'k>(
    view: &View,
    clock: &dyn Clock,
    count: usize,
    key: impl Fn(usize) -> &'k RecordKey,
) -> bool {
    let waits = |at: &usize| {
        let began = clock.uptime();
        _ = look_up(view, key(*at));
        clock.uptime() > began + SLOW
    };
    (0..count).step_by(count / SAMPLES + 1).filter(waits).nth(SAMPLES / 4 - 1).is_some()
}

/// Returns once `work` has, and the readers have read what it sent them.
fn with_readers<T>(view: &View, most_batches: usize, work: impl FnOnce(Sender<Batch>) -> T) -> T {
    let (readers, batches) = bounded::<Batch>(most_batches);
    std::thread::scope(|scope| {
        // A read that fails here fails the work too, and the work can do without its readers.
        let read = || {
            batches.iter().for_each(|keys| _ = keys.iter().try_for_each(|key| look_up(view, key)))
        };
        for _ in 0..READERS {
            _ = std::thread::Builder::new().name("reader".into()).spawn_scoped(scope, read);
        }
        work(readers)
    })
}

/// Reads a record's bucket, the branch above it, and the start of a long value. The rows further
/// up are too few to matter.
fn look_up(view: &View, key: &RecordKey) -> Result<()> {
    Position::likely(key, view.metadata.records).parent().map(|at| view.row(&at)).transpose()?;
    view.read(key, 0..1).map(drop)
}

impl ReadAhead {
    /// Begins to read the rows that `updates` will need.
    pub fn of<'a, U: Update>(&'a self, updates: &'a [U]) -> SweepAhead<'a, U> {
        let mut reading = SweepAhead { ahead: self, unreached: updates, unread: updates };
        (0..BATCHES_AHEAD).for_each(|_| reading.send());
        reading
    }
}

/// The reading ahead of one sweep.
pub(super) struct SweepAhead<'a, U> {
    ahead: &'a ReadAhead,
    unreached: &'a [U],
    unread: &'a [U],
}

impl<'a, U: Update> SweepAhead<'a, U> {
    /// Called for each row.
    pub fn reached(&mut self, key: &RecordKey) {
        while self.ahead.readers.is_some()
            && self.unreached.first().is_some_and(|next| next.key() <= key)
        {
            self.unreached = self.batch(self.unreached).1;
            self.send();
        }
    }

    fn batch(&self, updates: &'a [U]) -> (&'a [U], &'a [U]) {
        updates.split_at(updates.len().min(BATCH_KEYS * (self.ahead.skipped + 1)))
    }

    /// If the readers have fallen behind, the sweep reads for itself.
    fn send(&mut self) {
        let (batch, rest) = self.batch(self.unread);
        if let Some(readers) = self.ahead.readers.as_ref().filter(|_| !batch.is_empty()) {
            let keys = batch.iter().step_by(self.ahead.skipped + 1).map(|update| *update.key());
            _ = readers.try_send(keys.collect());
        }
        self.unread = rest;
    }
}
