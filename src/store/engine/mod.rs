//! The only code that touches redb. Above it there are tables of bytes.

mod fault;
mod file;
mod read;
mod room;
mod table;
mod write;

use std::sync::Arc;
use std::sync::atomic::Ordering;

pub use fault::set_panic_hook;
use fault::{Guarded, guard};
pub use file::WrittenPages;
pub(super) use file::read_in_clusters;
use file::{Backend, DatabaseFile};
pub(super) use read::{Flow, Read, Snapshot};
use redb::{Database, ReadableDatabase, TableHandle};
use room::Room;
pub(super) use room::Spare;
pub use table::{Table, TableSize};
pub(super) use write::{Tables, Transaction};

use crate::disk::Handle;
use crate::error::{Result, StorageError};
use crate::parallel;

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
    pub fn snapshot(&self) -> Result<Snapshot> {
        guard(|| Ok(Snapshot::new(self.0.get()?.begin_read()?)))
    }

    /// The one place where a write transaction begins.
    pub fn begin(&self, spare: Option<Spare>) -> Result<Transaction> {
        guard(|| {
            let mut transaction = self.0.get()?.begin_write()?;
            // One forced commit without this would mean a scan of the whole file after a crash.
            transaction.set_quick_repair(true);
            Ok(Transaction {
                inner: Guarded::new(transaction),
                room: Room::new(self.1.clone(), spare),
            })
        })
    }

    /// Commits a transaction whose pages have spilled into the file. If it is forced, a helper syncs
    /// those meanwhile. That only shortens redb's own syncs, which follow it.
    pub fn commit_spilled(
        &self,
        transaction: Transaction,
        forced: bool,
        helped: bool,
    ) -> Result<()> {
        let (file, early) = (&self.1, forced && helped);
        file.expects_repeats.store(true, Ordering::Relaxed);
        let sync = || if early { file.sync() } else { Ok(()) };
        let outcomes = parallel::both(early, || Ok(transaction.commit(forced)), sync);
        file.expects_repeats.store(false, Ordering::Relaxed);
        outcomes.and_then(|(committed, ())| committed)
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

    /// Those of our tables that the database lacks.
    pub fn missing_tables(&self) -> Result<Vec<Table>> {
        guard(|| {
            let present: Vec<_> = self.0.get()?.begin_read()?.list_tables()?.collect();
            let missing =
                |table: &Table| present.iter().all(|handle| handle.name() != table.name());
            Ok(Table::ALL.into_iter().filter(missing).collect())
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
