//! Reading rows, from a commit or from inside a transaction.
//!
//! A row from the file must have its checksum. Damage can hide a row too, so an absence counts only
//! once the keys on both sides of it are found sound, in order, and next to each other. The search
//! for a row whose key is damaged ends beside that key. One that a damaged pointer led astray ends
//! between two rows which searches of their own do not find to be neighbours.

use std::ops::Bound::{Excluded, Unbounded};
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::{Arc, OnceLock};

use redb::{AccessGuard, ReadOnlyTable, ReadTransaction, ReadableTable, ReadableTableMetadata};

use super::fault::{Fault, Guarded, callback, guard, ours};
use super::seal::{check_key, damaged, unseal};
use super::unforced::{Row, Rows, Unforced};
use super::{Bytes, LAST_KEY, MAX_TABLES, TableId, definition};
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
    /// Nothing. The rows come with their checksums, if they have any.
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
        let from = from.max(prefix).max(&[0]);
        let has_ends = check == Check::All && table.is_sealed();
        let cut_off = || ours(Err(damaged(table, from, "has no row on one side")));
        let mut ends_at = |key: &[u8], row: Row<'_>| match row {
            _ if !key.starts_with(prefix) || key == LAST_KEY => Ok(true),
            Some(row) => ours(callback(|| visit(key, row))).map(|flow| flow.is_break()),
            None => Ok(false),
        };
        guard(|| {
            let (unforced, stored) = self.table(table)?;
            let mut unforced = unforced.from(from).peekable();
            let mut rows = stored.range(from..)?;
            let (first, mut last) = (rows.next().transpose()?, None);
            if check == Check::All
                && let Some((key, row)) = stored.range(..from)?.next_back().transpose()?
            {
                let after = stored.range((Excluded(key.value()), Unbounded))?.next().transpose()?;

                let is_in_place =
                    key.value() < from && key_of(after.as_ref()) == key_of(first.as_ref());
                ours(check_key(table, key.value(), row.value(), is_in_place))?;
                last = Some((key, row));
            } else if has_ends {
                return cut_off();
            }
            for entry in first.map(Ok).into_iter().chain(rows) {
                let entry = entry?;
                let (key, row) = (entry.0.value(), entry.1.value());
                let is_in_order = key >= from && Some(key) > key_of(last.as_ref());
                match check {
                    Check::All => {
                        let before = stored.range(..key)?.next_back().transpose()?;
                        let is_next = key_of(before.as_ref()) == key_of(last.as_ref());
                        ours(check_key(table, key, row, is_in_order && is_next))?
                    }
                    Check::Visited if key.starts_with(prefix) => {
                        ours(check_key(table, key, row, is_in_order))?
                    }
                    _ if !is_in_order && key.starts_with(prefix) => continue,
                    _ => {}
                }
                while let Some((key, row)) = unforced.next_if(|(newer, _)| *newer < key) {
                    if ends_at(key, row)? {
                        return Ok(());
                    }
                }
                let row = match unforced.next_if(|(newer, _)| *newer == key) {
                    Some((_, newer)) => newer,
                    None if check == Check::Nothing || !key.starts_with(prefix) => Some(row),
                    None => Some(ours(unseal(table, key, row))?),
                };
                if ends_at(key, row)? {
                    return Ok(());
                }
                last = Some(entry);
            }
            if has_ends {
                return cut_off();
            }
            for (key, row) in unforced {
                if ends_at(key, row)? {
                    break;
                }
            }
            Ok(())
        })
    }

    /// Checks every row of a table, in a file whose pages have been checked.
    fn check(&self, table: impl TableId) -> Result<()> {
        self.check_ends(table)?;
        self.scan_with(Check::Visited, table, (&[], &[]), |_, _| Ok(Continue(())))
    }

    fn check_ends(&self, table: impl TableId) -> Result<()> {
        [&[], LAST_KEY].into_iter().try_for_each(|key| {
            self.get_expected(table, key, |_| Ok(()))?
                .ok_or_else(|| damaged(table, key, "is missing"))
        })
    }
}

fn key_of<'a>(
    row: Option<&'a (AccessGuard<'_, Bytes>, AccessGuard<'_, Bytes>)>,
) -> Option<&'a [u8]> {
    row.map(|(key, _)| key.value())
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
            unforced.from(&[]).try_fold(
                stored.len()?.saturating_sub(2 * u64::from(table.is_sealed())),
                |rows, (key, row)| {
                    let was_there = stored.get(key)?.is_some();
                    Ok(rows.saturating_add(row.is_some().into()).saturating_sub(was_there.into()))
                },
            )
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
