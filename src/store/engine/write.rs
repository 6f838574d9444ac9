//! Changing rows inside a write transaction.

use std::cell::OnceCell;
use std::ops::Bound;

use redb::{Durability, WriteTransaction};

use super::fault::{Fault, Guarded, callback, guard, ours};
use super::read::{self, Flow, Read};
use super::room::Room;
use super::table::{Bytes, Table};
use crate::error::Result;

/// Longer than any key, so that it closes a range.
const PAST_ALL_KEYS: [u8; 128] = [0xff; 128];

pub struct Transaction {
    pub(super) inner: Guarded<WriteTransaction>,
    pub(super) room: Room,
}

impl Transaction {
    /// Access to the tables. Several may exist, on several threads, if no two use one table.
    pub fn tables(&self) -> Tables<'_> {
        Tables { open: Default::default(), transaction: &self.inner, room: &self.room }
    }

    /// Fails unless a commit now would leave the reserve free.
    pub fn check_room(&self) -> Result<()> {
        self.room.check()
    }

    /// A forced commit returns once it, and every commit before it, is on stable storage.
    pub fn commit(mut self, forced: bool) -> Result<()> {
        guard(|| {
            self.inner.get_mut()?.set_durability(if forced {
                Durability::Immediate
            } else {
                Durability::None
            })?;
            Ok(self.inner.take()?.commit()?)
        })
    }

    pub fn abort(self) -> Result<()> {
        guard(|| Ok(self.inner.take()?.abort()?))
    }
}

pub struct Tables<'t> {
    open: [OnceCell<Guarded<redb::Table<'t, Bytes, Bytes>>>; Table::ALL.len()],
    transaction: &'t Guarded<WriteTransaction>,
    room: &'t Room,
}

impl<'t> Tables<'t> {
    fn table(&self, table: Table) -> Result<&redb::Table<'t, Bytes, Bytes>, Fault> {
        let cell = &self.open[table as usize];
        match cell.get() {
            Some(open) => open.get(),
            None => {
                let open = self.transaction.get()?.open_table(table.definition())?;
                cell.get_or_init(|| Guarded::new(open)).get()
            }
        }
    }

    fn change<T>(
        &mut self,
        table: Table,
        change: impl FnOnce(&mut redb::Table<'t, Bytes, Bytes>) -> Result<T, Fault>,
    ) -> Result<T> {
        self.room.check_now_and_then()?;
        guard(|| {
            self.table(table)?;
            change(
                self.open[table as usize]
                    .get_mut()
                    .ok_or(redb::Error::DatabaseClosed)?
                    .get_mut()?,
            )
        })
    }

    /// Makes the table if it is missing.
    pub fn create(&mut self, table: Table) -> Result<()> {
        self.change(table, |_| Ok(()))
    }

    /// Writes a row, or removes it if `value` is `None`. `previous` sees the value that it had.
    pub fn swap<T>(
        &mut self,
        table: Table,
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

    pub fn insert(&mut self, table: Table, key: &[u8], value: &[u8]) -> Result<()> {
        self.swap(table, key, Some(value), |_| ())
    }

    pub fn remove(&mut self, table: Table, key: &[u8]) -> Result<()> {
        self.swap(table, key, None, |_| ())
    }

    /// Writes rows that come in key order. Runs of neighbours go in several times faster than
    /// one by one, and fill their pages.
    pub fn insert_sorted<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &mut self,
        table: Table,
        rows: impl IntoIterator<Item = (K, V)>,
    ) -> Result<()> {
        let (mut rows, room) = (rows.into_iter(), self.room);
        let mut rows = std::iter::from_fn(|| callback(|| rows.next())).peekable();
        if rows.peek().is_none() {
            return Ok(());
        }
        self.change(table, |table| {
            while let Some((key, value)) = rows.next() {
                ours(room.check_now_and_then())?;
                // A row that was there already is no sign of a gap after it.
                if table.insert(key.as_ref(), value.as_ref())?.is_some() || rows.peek().is_none() {
                    continue;
                }
                let mut cursor = table.lower_bound_mut(Bound::Excluded(key.as_ref()))?;
                let fence = cursor.peek_next()?.map(|(next, _)| next.value().to_vec());
                let fence = fence.as_deref().unwrap_or(&PAST_ALL_KEYS);
                while let Some((key, value)) = rows.next_if(|(key, _)| key.as_ref() < fence) {
                    ours(room.check_now_and_then())?;
                    cursor.insert_before(key.as_ref(), value.as_ref())?;
                }
                cursor.close()?;
            }
            Ok(())
        })
    }

    /// Removes the rows from the first whose key begins with `first` to the last whose key
    /// begins with `last`.
    pub fn remove_span(&mut self, table: Table, first: &[u8], last: &[u8]) -> Result<()> {
        let end = [last, &PAST_ALL_KEYS].concat();
        self.change(table, |table| Ok(table.retain_in(first..&end[..], |_, _| false)?))
    }

    /// Reads the whole table, and removes the rows whose keys `unwanted` picks.
    pub fn remove_where(&mut self, table: Table, unwanted: impl Fn(&[u8]) -> bool) -> Result<()> {
        self.change(table, |table| Ok(table.retain(|key, _| !callback(|| unwanted(key)))?))
    }
}

impl Read for Tables<'_> {
    fn get<T>(
        &self,
        table: Table,
        key: &[u8],
        decode: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<Option<T>> {
        guard(|| read::get(self.table(table)?, key, decode))
    }

    fn scan(
        &self,
        table: Table,
        prefix: &[u8],
        from: &[u8],
        visit: impl FnMut(&[u8], &[u8]) -> Flow,
    ) -> Result<()> {
        guard(|| read::scan(self.table(table)?, prefix, from, visit))
    }
}
