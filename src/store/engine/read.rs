//! Reading rows, from a commit or from inside a transaction.
//!
//! A row from the file must have its checksum. A damaged key can hide a row too: the search for it
//! then ends beside that key, or between two that are out of order. So an absence counts only once
//! the rows on both sides of it are found sound.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::{Arc, OnceLock};

use redb::{ReadOnlyTable, ReadTransaction, ReadableTable, ReadableTableMetadata};

use super::fault::{Fault, Guarded, callback, guard, ours};
use super::seal::{damaged, unseal};
use super::unforced::{Row, Rows, Unforced};
use super::{Bytes, MAX_TABLES, TableId, definition};
use crate::error::Result;

/// Whether a scan goes on.
pub type Flow = Result<ControlFlow<()>>;

/// How much of the file a scan checks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::store) enum Check {
    /// The rows that it visits, and that none is missing.
    All,
    /// The rows that it visits. The caller has its own way to notice a missing one.
    Visited,
    /// Nothing, so that damaged rows can be removed. Only the keys are of use.
    Nothing,
}

/// Callbacks see redb's own pages, so nothing is copied that is not wanted.
pub(in crate::store) trait Read {
    /// A table's rows in memory, and below them those of the file.
    fn table(
        &self,
        table: impl TableId,
    ) -> Result<(&Rows, &impl ReadableTable<Bytes, Bytes>), Fault>;

    /// What `decode` makes of a row's value, or `None` if there is no such row.
    fn get<T>(
        &self,
        table: impl TableId,
        key: &[u8],
        decode: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<Option<T>> {
        let found = self.get_expected(table, key, decode)?;
        if found.is_none() {
            self.scan(table, key, &[], |found, _| match found == key {
                true => Err(damaged(table, key, "is out of place")),
                false => Ok(Break(())),
            })?;
        }
        Ok(found)
    }

    /// As `get`, for a row of which another tells whether it should be there.
    fn get_expected<T>(
        &self,
        table: impl TableId,
        key: &[u8],
        decode: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<Option<T>> {
        guard(|| {
            let (unforced, stored) = self.table(table)?;
            if let Some(row) = unforced.get(key) {
                return ours(callback(|| row.map(decode)).transpose());
            }
            let Some(row) = stored.get(key)? else { return Ok(None) };
            let row = row.value();
            ours(callback(|| decode(unseal(table, key, row)?)).map(Some))
        })
    }

    /// Visits, in order, the rows whose keys begin with `prefix` and are not below `from`.
    fn scan(
        &self,
        table: impl TableId,
        prefix: &[u8],
        from: &[u8],
        visit: impl FnMut(&[u8], &[u8]) -> Flow,
    ) -> Result<()> {
        self.scan_with(Check::All, table, (prefix, from), visit)
    }

    fn scan_with(
        &self,
        check: Check,
        table: impl TableId,
        (prefix, from): (&[u8], &[u8]),
        mut visit: impl FnMut(&[u8], &[u8]) -> Flow,
    ) -> Result<()> {
        let from = from.max(prefix);
        let mut ends_at = |key: &[u8], row: Row<'_>| match row {
            _ if !key.starts_with(prefix) => Ok(true),
            Some(row) => ours(callback(|| visit(key, row))).map(|flow| flow.is_break()),
            None => Ok(false),
        };
        let checked = |key: &[u8], row: &[u8], is_in_order: bool| {
            let length = ours(unseal(table, key, row))?.len();
            ours(
                is_in_order.then_some(length).ok_or_else(|| damaged(table, key, "is out of place")),
            )
        };
        guard(|| {
            let (unforced, stored) = self.table(table)?;
            if check == Check::All
                && let Some((key, row)) = stored.range(..from)?.next_back().transpose()?
            {
                checked(key.value(), row.value(), key.value() < from)?;
            }
            let (mut unforced, mut last) = (unforced.from(from).peekable(), None);
            for entry in stored.range(from..)? {
                let (stored_key, row) = entry?;
                let (key, mut row) = (stored_key.value(), row.value());
                let is_in_order = last
                    .as_ref()
                    .map_or(key >= from, |last: &redb::AccessGuard<'_, Bytes>| key > last.value());
                match check {
                    Check::Visited if !key.starts_with(prefix) => {}
                    Check::All | Check::Visited => row = &row[..checked(key, row, is_in_order)?],
                    Check::Nothing if is_in_order => {}
                    Check::Nothing => continue,
                }
                while let Some((key, row)) = unforced.next_if(|(newer, _)| *newer < key) {
                    if ends_at(key, row)? {
                        return Ok(());
                    }
                }
                let newer = unforced.next_if(|(newer, _)| *newer == key);
                if ends_at(key, newer.map_or(Some(row), |(_, row)| row))? {
                    return Ok(());
                }
                last = Some(stored_key);
            }
            for (key, row) in unforced {
                if ends_at(key, row)? {
                    break;
                }
            }
            Ok(())
        })
    }

    /// Reads a whole table, and so checks it.
    fn check(&self, table: impl TableId) -> Result<()> {
        self.scan(table, &[], &[], |_, _| Ok(Continue(())))
    }
}

/// One commit. Each table opens once, when first needed.
pub(in crate::store) struct CommittedTables {
    tables: [OnceLock<Guarded<ReadOnlyTable<Bytes, Bytes>>>; MAX_TABLES],
    transaction: Guarded<ReadTransaction>,
    pub(super) unforced: Arc<Unforced>,
}

impl CommittedTables {
    pub(super) fn new(transaction: ReadTransaction, unforced: Arc<Unforced>) -> Self {
        Self { tables: Default::default(), transaction: Guarded::new(transaction), unforced }
    }

    /// The memory that the rows of unforced commits take.
    pub fn unforced_bytes(&self) -> usize {
        self.unforced.bytes()
    }

    /// From a stored counter, and a look at each row in memory.
    pub fn rows(&self, table: impl TableId) -> Result<u64> {
        guard(|| {
            let (unforced, stored) = self.table(table)?;
            unforced.from(&[]).try_fold(stored.len()?, |rows, (key, row)| {
                let was_there = stored.get(key)?.is_some();
                Ok(rows.saturating_add(row.is_some().into()).saturating_sub(was_there.into()))
            })
        })
    }

    /// The bytes of a table's keys and values in the file, and of its pages. It reads every page.
    pub fn bytes(&self, table: impl TableId) -> Result<(u64, u64)> {
        let stats = guard(|| Ok(self.table(table)?.1.stats()?))?;
        let stored = stats.stored_bytes();
        Ok((stored, stored + stats.metadata_bytes() + stats.fragmented_bytes()))
    }
}

impl Read for CommittedTables {
    fn table(
        &self,
        table: impl TableId,
    ) -> Result<(&Rows, &impl ReadableTable<Bytes, Bytes>), Fault> {
        let cell = &self.tables[table.number()];
        let stored = match cell.get() {
            Some(open) => open,
            None => {
                let open = self.transaction.get()?.open_table(definition(table))?;
                cell.get_or_init(|| Guarded::new(open))
            }
        };
        Ok((&self.unforced.tables[table.number()], stored.get()?))
    }
}
