//! Reading rows, from a commit or from inside a transaction.

use std::ops::ControlFlow;
use std::sync::OnceLock;

use redb::{ReadOnlyTable, ReadTransaction, ReadableTable, ReadableTableMetadata};

use super::fault::{Fault, Guarded, callback, guard, ours};
use super::{Bytes, MAX_TABLES, TableId, definition};
use crate::error::Result;

/// Whether a scan goes on.
pub type Flow = Result<ControlFlow<()>>;

/// Callbacks see redb's own pages, so nothing is copied that is not wanted.
pub(in crate::store) trait Read {
    fn table(&self, table: impl TableId) -> Result<&impl ReadableTable<Bytes, Bytes>, Fault>;

    /// What `decode` makes of a row's value, or `None` if there is no such row.
    fn get<T>(
        &self,
        table: impl TableId,
        key: &[u8],
        decode: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<Option<T>> {
        guard(|| {
            let row = self.table(table)?.get(key)?;
            let value = row.as_ref().map(|row| row.value());
            ours(callback(|| value.map(decode)).transpose())
        })
    }

    /// Visits, in order, the rows whose keys begin with `prefix` and are not below `from`.
    fn scan(
        &self,
        table: impl TableId,
        prefix: &[u8],
        from: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> Flow,
    ) -> Result<()> {
        guard(|| {
            for row in self.table(table)?.range(from.max(prefix)..)? {
                let (key, value) = row?;
                let (key, value) = (key.value(), value.value());
                if !key.starts_with(prefix) || ours(callback(|| visit(key, value)))?.is_break() {
                    break;
                }
            }
            Ok(())
        })
    }
}

/// One commit. Each table opens once, when first needed.
pub(in crate::store) struct CommittedTables {
    tables: [OnceLock<Guarded<ReadOnlyTable<Bytes, Bytes>>>; MAX_TABLES],
    transaction: Guarded<ReadTransaction>,
}

impl CommittedTables {
    pub(super) fn new(transaction: ReadTransaction) -> Self {
        Self { tables: Default::default(), transaction: Guarded::new(transaction) }
    }

    /// From a stored counter.
    pub fn rows(&self, table: impl TableId) -> Result<u64> {
        guard(|| Ok(self.table(table)?.len()?))
    }

    /// The bytes of a table's keys and values, and of its pages. It reads every page.
    pub fn bytes(&self, table: impl TableId) -> Result<(u64, u64)> {
        let stats = guard(|| Ok(self.table(table)?.stats()?))?;
        let stored = stats.stored_bytes();
        Ok((stored, stored + stats.metadata_bytes() + stats.fragmented_bytes()))
    }
}

impl Read for CommittedTables {
    fn table(&self, table: impl TableId) -> Result<&impl ReadableTable<Bytes, Bytes>, Fault> {
        let cell = &self.tables[table.number()];
        match cell.get() {
            Some(open) => open.get(),
            None => {
                let open = self.transaction.get()?.open_table(definition(table))?;
                cell.get_or_init(|| Guarded::new(open)).get()
            }
        }
    }
}
