//! Changing rows inside a write transaction.

use std::cell::OnceCell;
use std::ops::Bound;
use std::sync::atomic::Ordering;

use redb::{Durability, ReadableTable, WriteTransaction};

use super::fault::{Fault, Guarded, callback, guard, ours};
use super::file::DatabaseFile;
use super::read::Read;
use super::watch::Watch;
use super::{Bytes, MAX_TABLES, TableId, definition};
use crate::error::Result;

/// Longer than any key, so that it closes a range.
const PAST_ALL_KEYS: [u8; 128] = [0xff; 128];

pub(in crate::store) struct Transaction<'a> {
    pub(super) inner: Guarded<WriteTransaction>,
    pub(super) file: &'a DatabaseFile,
    pub(super) watch: Watch<'a>,
}

impl Transaction<'_> {
    /// Access to the tables. Several may exist, on several threads, if no two use one table.
    pub fn tables(&self) -> Tables<'_> {
        Tables { open: Default::default(), transaction: self, rows: 0 }
    }

    /// Fails unless a commit now would leave the reserve free.
    pub fn check_room(&self) -> Result<()> {
        self.watch.check_room(self.file.written_bytes())
    }

    /// While this is on, each page that is read brings its neighbours in the file with it.
    pub fn read_in_clusters(&self, on: bool) {
        self.file.reads_clusters.store(on, Ordering::Relaxed);
    }

    fn check_row(&self, rows: &mut u64) -> Result<()> {
        *rows += 1;
        self.watch.check_row(*rows, self.file.written_bytes())
    }

    /// A forced commit returns once it, and every commit before it, is on stable storage.
    /// `has_spilled` only saves time: see `file.rs`.
    pub fn commit(self, forced: bool, has_spilled: bool) -> Result<()> {
        let durability = if forced { Durability::Immediate } else { Durability::None };
        self.file.expects_repeats.store(has_spilled, Ordering::Relaxed);
        let committed = guard(|| {
            let mut transaction = self.inner.take()?;
            transaction.set_durability(durability)?;
            Ok(transaction.commit()?)
        });
        self.file.expects_repeats.store(false, Ordering::Relaxed);
        committed
    }

    pub fn abort(self) -> Result<()> {
        guard(|| Ok(self.inner.take()?.abort()?))
    }
}

pub(in crate::store) struct Tables<'t> {
    open: [OnceCell<Guarded<redb::Table<'t, Bytes, Bytes>>>; MAX_TABLES],
    transaction: &'t Transaction<'t>,
    /// How many have been changed.
    rows: u64,
}

impl<'t> Tables<'t> {
    fn change<T>(
        &mut self,
        table: impl TableId,
        change: impl FnOnce(&mut redb::Table<'t, Bytes, Bytes>) -> Result<T, Fault>,
    ) -> Result<T> {
        self.transaction.watch.turns.inspect(|turns| turns.pause());
        self.transaction.check_row(&mut self.rows)?;
        guard(|| {
            self.table(table)?;
            change(
                self.open[table.number()]
                    .get_mut()
                    .ok_or(redb::Error::DatabaseClosed)?
                    .get_mut()?,
            )
        })
    }

    /// Makes the table if it is missing.
    pub fn create(&mut self, table: impl TableId) -> Result<()> {
        self.change(table, |_| Ok(()))
    }

    /// Writes a row, or removes it if `value` is `None`. `previous` sees the value that it had.
    pub fn swap<T>(
        &mut self,
        table: impl TableId,
        key: &[u8],
        value: Option<&[u8]>,
        previous: impl FnOnce(Option<&[u8]>) -> T,
    ) -> Result<T> {
        self.change(table, |table| {
            let old = match value {
                Some(value) => table.insert(key, value)?,
                None => table.remove(key)?,
            };
            let old = old.as_ref().map(|old| old.value());
            Ok(callback(|| previous(old)))
        })
    }

    pub fn insert(&mut self, table: impl TableId, key: &[u8], value: &[u8]) -> Result<()> {
        self.swap(table, key, Some(value), |_| ())
    }

    pub fn remove(&mut self, table: impl TableId, key: &[u8]) -> Result<()> {
        self.swap(table, key, None, |_| ())
    }

    /// Writes rows that come in key order. Runs of neighbours go in several times faster than
    /// one by one, and fill their pages.
    pub fn insert_sorted<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &mut self,
        table: impl TableId,
        rows: impl IntoIterator<Item = (K, V)>,
    ) -> Result<()> {
        let (mut rows, transaction, mut count) = (rows.into_iter(), self.transaction, 0);
        let mut rows = std::iter::from_fn(|| callback(|| rows.next())).peekable();
        if rows.peek().is_none() {
            return Ok(());
        }
        self.change(table, |table| {
            while let Some((key, value)) = rows.next() {
                ours(transaction.check_row(&mut count))?;
                // A row that was there already is no sign of a gap after it.
                if table.insert(key.as_ref(), value.as_ref())?.is_some() || rows.peek().is_none() {
                    continue;
                }
                let mut cursor = table.lower_bound_mut(Bound::Excluded(key.as_ref()))?;
                let fence = cursor.peek_next()?.map(|(next, _)| next.value().to_vec());
                let fence = fence.as_deref().unwrap_or(&PAST_ALL_KEYS);
                while let Some((key, value)) = rows.next_if(|(key, _)| key.as_ref() < fence) {
                    ours(transaction.check_row(&mut count))?;
                    cursor.insert_before(key.as_ref(), value.as_ref())?;
                }
                cursor.close()?;
            }
            Ok(())
        })
    }

    /// Removes the rows from the first whose key begins with `first` to the last whose key
    /// begins with `last`.
    pub fn remove_span(&mut self, table: impl TableId, first: &[u8], last: &[u8]) -> Result<()> {
        let end = [last, &PAST_ALL_KEYS].concat();
        self.change(table, |table| Ok(table.retain_in(first..&end[..], |_, _| false)?))
    }

    /// Reads the whole table, and removes the rows whose keys `unwanted` picks.
    pub fn remove_where(
        &mut self,
        table: impl TableId,
        unwanted: impl Fn(&[u8]) -> bool,
    ) -> Result<()> {
        self.change(table, |table| Ok(table.retain(|key, _| !callback(|| unwanted(key)))?))
    }
}

impl Read for Tables<'_> {
    fn table(&self, table: impl TableId) -> Result<&impl ReadableTable<Bytes, Bytes>, Fault> {
        let cell = &self.open[table.number()];
        match cell.get() {
            Some(open) => open.get(),
            None => {
                let open = self.transaction.inner.get()?.open_table(definition(table))?;
                cell.get_or_init(|| Guarded::new(open)).get()
            }
        }
    }
}
