//! The only code that touches redb. Above it there are tables of bytes.

mod fault;
mod file;
mod read;
mod watch;
mod write;

use std::sync::Arc;

pub use fault::set_panic_hook;
use fault::{Guarded, guard};
pub use file::WrittenPages;
use file::{Backend, DatabaseFile};
pub(super) use read::{CommittedTables, Flow, Read};
use redb::{Database, ReadableDatabase, TableDefinition, TableHandle};
pub use watch::Signal;
pub(super) use watch::Watch;
pub(super) use write::{Tables, Transaction};

use crate::disk::Handle;
use crate::error::{Result, StorageError};

pub(super) const MAX_TABLES: usize = 24;

/// Only bytes are stored, so no change in how redb encodes other types can touch us.
type Bytes = &'static [u8];

/// All that the engine knows of a table.
pub(super) trait TableId: Copy {
    /// Below [`MAX_TABLES`].
    fn number(self) -> usize;
    fn name(self) -> &'static str;
}

fn definition(table: impl TableId) -> TableDefinition<'static, Bytes, Bytes> {
    TableDefinition::new(table.name())
}

/// An open database.
pub(super) struct Engine(Guarded<Database>, Arc<DatabaseFile>);

impl Engine {
    /// Opens the database in `file`, or makes one if that is empty.
    pub fn open(file: Handle, cache_bytes: usize, check_pages: bool) -> Result<Self> {
        let mut builder = Database::builder();
        builder.set_cache_size(cache_bytes).set_check_integrity_on_open(check_pages);
        if !check_pages {
            builder.set_repair_callback(|repair| {
                let percent = repair.progress() * 100.0;
                log::warn!("scanning the whole database to repair it: {percent:.0}%");
            });
        }
        let file = DatabaseFile::new(file);
        let backend = Backend(file.clone());
        guard(|| Ok(Self(Guarded::new(builder.create_with_backend(backend)?), file)))
    }

    /// The last commit.
    pub fn committed(&self) -> Result<CommittedTables> {
        guard(|| Ok(CommittedTables::new(self.0.get()?.begin_read()?)))
    }

    /// For `commit.rs` alone.
    pub fn begin<'a>(&'a self, watch: Watch<'a>) -> Result<Transaction<'a>> {
        guard(|| {
            let mut transaction = self.0.get()?.begin_write()?;
            // One forced commit without this would mean a scan of the whole file after a crash.
            transaction.set_quick_repair(true);
            Ok(Transaction { inner: Guarded::new(transaction), file: &self.1, watch })
        })
    }

    /// Replaces "an earlier operation failed" by that failure, whichever thread met it.
    pub fn with_cause(&self, error: StorageError) -> StorageError {
        self.failure().filter(|_| matches!(error, StorageError::Database(_))).unwrap_or(error)
    }

    /// The failure of the file after which redb takes no more transactions.
    pub fn failure(&self) -> Option<StorageError> {
        self.1.failure().map(fault::of_file)
    }

    pub fn track_writes(&self) -> Arc<WrittenPages> {
        self.1.track_writes()
    }

    pub fn table_names(&self) -> Result<Vec<String>> {
        guard(|| {
            Ok(self
                .0
                .get()?
                .begin_read()?
                .list_tables()?
                .map(|table| table.name().into())
                .collect())
        })
    }

    /// Gives the free pages back to the file system, in durable commits. `pack` also fills the
    /// others, which takes room for a copy of them.
    pub fn compact(&mut self, pack: bool) -> Result<()> {
        let mode =
            if pack { redb::CompactionMode::Maximum } else { redb::CompactionMode::Balanced };
        guard(|| Ok(self.0.get_mut()?.compact(mode).map(drop)?))
    }

    /// Closes the database, which makes its last commit durable.
    pub fn close(self) -> Result<()> {
        guard(|| Ok(self.0.take()?.close()?))
    }
}
