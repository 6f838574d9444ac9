//! Changing rows inside a transaction.
//!
//! Every row goes to memory first, and an unforced commit leaves it there. Rows move on to redb in
//! key order: all of them for a forced commit, and a table's at a time once there are too many.

use std::cell::OnceCell;
use std::ops::Bound;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};
use redb::{ReadableTable, WriteTransaction};

use super::fault::{Fault, Guarded, guard, ours};
use super::read::{Check, Read};
use super::seal::{check_key, seal};
use super::unforced::{Row, Rows, Unforced, disk_bytes};
use super::watch::Watch;
use super::{Bytes, Engine, FORCED_COMMITS_KEY, LAST_KEY, MAX_TABLES, Plain, TableId, definition};
use crate::error::{Result, StorageError};

/// How many rows may stay in memory.
#[derive(Debug, Clone, Copy)]
pub(in crate::store) struct Bounds {
    pub memory_bytes: usize,
    /// What the file may grow by when they are forced.
    pub disk_bytes: u64,
    /// Past either of those, a table's rows go to redb whenever they come to this much.
    pub run_bytes: usize,
}

pub(in crate::store) struct Transaction<'a> {
    engine: &'a Engine,
    inner: Guarded<WriteTransaction>,
    watch: Watch<'a>,
    bounds: Bounds,
    /// Nobody waits for these locks: they only lend each table to one thread.
    tables: [Mutex<Rows>; MAX_TABLES],
    /// Of all rows in memory, until the first goes to redb.
    bytes: AtomicUsize,
    rows: AtomicUsize,
    is_over_bounds: AtomicBool,
    written_before: u64,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(
        engine: &'a Engine,
        inner: WriteTransaction,
        watch: Watch<'a>,
        bounds: Bounds,
    ) -> Self {
        let unforced = engine.unforced.load();
        Self {
            engine,
            inner: Guarded::new(inner),
            watch,
            bounds,
            tables: unforced.tables.clone().map(Mutex::new),
            bytes: unforced.bytes().into(),
            rows: unforced.rows().into(),
            is_over_bounds: false.into(),
            written_before: engine.file.written_bytes(),
        }
    }

    /// Access to the tables. Several may exist, on several threads, if no two use one table.
    pub fn tables(&self) -> Tables<'_> {
        Tables { open: Default::default(), transaction: self, rows: 0 }
    }

    /// Fails unless a commit now would leave the reserve free.
    pub fn check_room(&self) -> Result<()> {
        self.watch.check_room(self.engine.file.written_bytes())
    }

    /// While this is on, each page that is read brings its neighbours in the file with it.
    pub fn read_in_clusters(&self, on: bool) {
        self.engine.file.reads_clusters.store(on, Relaxed);
    }

    /// Whether it has more rows than may stay in memory, and so has to be forced.
    pub fn is_over_bounds(&self) -> bool {
        self.is_over_bounds.load(Relaxed)
    }

    /// How many rows have been in memory.
    pub fn rows(&self) -> usize {
        self.rows.load(Relaxed)
    }

    fn check_row(&self, rows: &mut u64) -> Result<()> {
        *rows += 1;
        self.watch.check_row(*rows, self.engine.file.written_bytes())
    }

    /// Shows the rows to readers. The file stays as it is.
    pub fn commit_in_memory(self) -> Result<()> {
        if self.is_over_bounds() {
            return Err(StorageError::Bug("an unforced commit has rows in redb".into()));
        }
        let above = super::forced_commits(&self.tables())?;
        guard(|| Ok(self.inner.take()?.abort()?))?;
        let tables = self.tables.map(Mutex::into_inner);
        self.engine.unforced.store(Arc::new(Unforced { above, tables }));
        Ok(())
    }

    /// Returns once it, and every commit before it, is on stable storage. Call it once
    /// [`Tables::flush`] has had every table.
    pub fn commit_to_disk(self) -> Result<()> {
        let mut tables = self.tables();
        let count = super::forced_commits(&tables)?.wrapping_add(1);
        tables.insert(Plain, FORCED_COMMITS_KEY, &count.to_le_bytes())?;
        tables.flush(Plain)?;
        drop(tables);
        if self.tables.iter().any(|rows| rows.lock().len() > 0) {
            return Err(StorageError::Bug("a forced commit has rows in memory".into()));
        }
        let file = &self.engine.file;
        // That only saves time: see `file.rs`.
        file.expects_repeats.store(file.written_bytes() > self.written_before, Relaxed);
        let committed = guard(|| Ok(self.inner.take()?.commit()?));
        file.expects_repeats.store(false, Relaxed);
        committed.map(|()| self.engine.unforced.store(Arc::default()))
    }

    pub fn abort(self) -> Result<()> {
        guard(|| Ok(self.inner.take()?.abort()?))
    }
}

type Open<'t> = (MutexGuard<'t, Rows>, Guarded<redb::Table<'t, Bytes, Bytes>>);

pub(in crate::store) struct Tables<'t> {
    open: [OnceCell<Open<'t>>; MAX_TABLES],
    transaction: &'t Transaction<'t>,
    /// How many have been changed.
    rows: u64,
}

impl<'t> Tables<'t> {
    fn open(&self, table: impl TableId) -> Result<&Open<'t>, Fault> {
        let (cell, transaction) = (&self.open[table.number()], self.transaction);
        if let Some(open) = cell.get() {
            return Ok(open);
        }
        // redb refuses a table that is open already, so the lock is free.
        let stored = Guarded::new(transaction.inner.get()?.open_table(definition(table))?);
        Ok(cell.get_or_init(|| (transaction.tables[table.number()].lock(), stored)))
    }

    fn open_mut(&mut self, table: impl TableId) -> Result<&mut Open<'t>> {
        if self.open[table.number()].get().is_none() {
            guard(|| self.open(table).map(drop))?;
        }
        self.open[table.number()].get_mut().ok_or_else(|| StorageError::Bug("no table".into()))
    }

    /// Makes the table if it is missing. Only the file can keep that.
    pub fn create(&mut self, table: impl TableId) -> Result<()> {
        [&[], LAST_KEY].into_iter().try_for_each(|key| self.insert(table, key, &[]))?;
        self.flush(table)
    }

    /// Writes a row, or removes it.
    pub fn put(&mut self, table: impl TableId, key: &[u8], row: Row<'_>) -> Result<()> {
        let transaction = self.transaction;
        transaction.watch.turns.inspect(|turns| turns.pause());
        transaction.check_row(&mut self.rows)?;
        let (rows, bounds) = (&mut self.open_mut(table)?.0, transaction.bounds);
        let (had_bytes, had_rows) = (rows.bytes, rows.len());
        rows.put(key, row);
        if transaction.is_over_bounds() {
            return if rows.bytes >= bounds.run_bytes { self.flush(table) } else { Ok(()) };
        }
        let add = |sum: &AtomicUsize, more| sum.fetch_add(more, Relaxed).wrapping_add(more);
        let bytes = add(&transaction.bytes, rows.bytes.wrapping_sub(had_bytes));
        let rows = add(&transaction.rows, rows.len() - had_rows);
        if bytes > bounds.memory_bytes || disk_bytes(rows, bytes) > bounds.disk_bytes {
            transaction.is_over_bounds.store(true, Relaxed);
        }
        Ok(())
    }

    pub fn insert(&mut self, table: impl TableId, key: &[u8], value: &[u8]) -> Result<()> {
        self.put(table, key, Some(value))
    }

    pub fn remove(&mut self, table: impl TableId, key: &[u8]) -> Result<()> {
        self.put(table, key, None)
    }

    /// Removes the rows from the first whose key begins with `first` to the last whose key
    /// begins with `last`.
    pub fn remove_span(&mut self, table: impl TableId, first: &[u8], last: &[u8]) -> Result<()> {
        self.remove_where(table, (first, last), |_| true)
    }

    /// Removes the rows with this prefix from the file itself. Unlike a search, that also finds
    /// those that damage has put out of order.
    pub fn erase(&mut self, table: impl TableId, prefix: &[u8]) -> Result<()> {
        self.flush(table)?;
        let (stored, end) = (&mut self.open_mut(table)?.1, [prefix, LAST_KEY].concat());
        guard(|| Ok(stored.get_mut()?.retain_in(prefix..&end[..], |_, _| false)?))
    }

    /// Removes those of a span whose keys `unwanted` picks.
    pub fn remove_where(
        &mut self,
        table: impl TableId,
        (first, last): (&[u8], &[u8]),
        unwanted: impl Fn(&[u8]) -> bool,
    ) -> Result<()> {
        const KEYS_AT_ONCE: usize = 1_024;
        let (mut from, end) = (first.to_vec(), [last, LAST_KEY].concat());
        // Or the scan would go on over every row that was removed after the span.
        let shared = &first[..first.iter().zip(last).take_while(|(a, b)| a == b).count()];
        loop {
            let mut keys = vec![];
            self.scan_with(Check::Nothing, table, (shared, &from), |key, _| {
                keys.extend((*key < *end && unwanted(key)).then(|| key.to_vec()));
                Ok(if *key < *end && keys.len() < KEYS_AT_ONCE { Continue(()) } else { Break(()) })
            })?;
            keys.iter().try_for_each(|key| self.remove(table, key))?;
            let Some(last) = keys.get(KEYS_AT_ONCE - 1) else { return Ok(()) };
            from = [last, &[0][..]].concat();
        }
    }

    /// Moves a table's rows from memory to redb.
    pub fn flush(&mut self, table: impl TableId) -> Result<()> {
        let transaction = self.transaction;
        transaction.is_over_bounds.store(true, Relaxed);
        let (rows, stored) = self.open_mut(table)?;
        let (rows, mut sealed) = (std::mem::take(&mut **rows), vec![]);
        let (mut rows, mut count) = (rows.from(&[]).peekable(), 0);
        while let Some((key, row)) = rows.next() {
            transaction.watch.turns.inspect(|turns| turns.pause());
            transaction.check_row(&mut count)?;
            guard(|| {
                let stored = stored.get_mut()?;
                let Some(row) = row else { return Ok(stored.remove(key).map(drop)?) };
                seal(table, key, row, &mut sealed);
                let mut cursor = stored.lower_bound_mut(Bound::Included(key))?;
                let mut fence = LAST_KEY.to_vec();
                // A new row beside a damaged key would keep a search from ending at that key.
                if let Some((next, row)) = cursor.peek_next()? {
                    ours(check_key(table, next.value(), row.value(), next.value() >= key))?;
                    next.value().clone_into(&mut fence);
                }
                if fence != key
                    && let Some((before, row)) = cursor.peek_prev()?
                {
                    ours(check_key(table, before.value(), row.value(), before.value() < key))?;
                }
                let is_in_gap = |(key, _): &(&[u8], _)| *key < &fence[..];
                if !rows.peek().is_some_and(is_in_gap) {
                    cursor.close()?;
                    return Ok(stored.insert(key, &sealed[..]).map(drop)?);
                }
                // New neighbours go in several times faster through a cursor, and fill their pages.
                cursor.insert_before(key, &sealed[..])?;
                while let Some((key, row)) = rows.next_if(is_in_gap) {
                    ours(transaction.check_row(&mut count))?;
                    let Some(row) = row else { continue };
                    seal(table, key, row, &mut sealed);
                    cursor.insert_before(key, &sealed[..])?;
                }
                Ok(cursor.close()?)
            })?;
        }
        Ok(())
    }
}

impl Read for Tables<'_> {
    fn table(
        &self,
        table: impl TableId,
    ) -> Result<(&Rows, &impl ReadableTable<Bytes, Bytes>), Fault> {
        let (rows, stored) = self.open(table)?;
        Ok((rows, stored.get()?))
    }
}
