//! The only code that touches redb. Above it there are tables of bytes, checked as they are read.

mod fault;
mod file;
mod read;
mod seal;
mod unforced;
mod watch;
mod write;

use std::sync::Arc;

use arc_swap::ArcSwap;
pub use fault::set_panic_hook;
use fault::{Guarded, guard};
pub use file::WrittenPages;
use file::{Backend, DatabaseFile};
pub(super) use read::{Check, CommittedTables, Flow, Read};
use redb::{Database, ReadableDatabase, TableDefinition, TableHandle};
pub(super) use seal::damaged;
use unforced::Unforced;
pub use watch::Signal;
pub(super) use watch::Watch;
pub(super) use write::{Bounds, Tables, Transaction};

use crate::disk::Handle;
use crate::error::{Result, StorageError};

pub(super) const MAX_TABLES: usize = 24;

/// Each sealed table has a row with the empty key and one with this, which is past any other. So
/// every gap has a row on both sides, and a table that has lost its pages does not pass for empty.
const LAST_KEY: &[u8] = &[0xff; 128];

/// Only bytes are stored, so no change in how redb encodes other types can touch us.
type Bytes = &'static [u8];

/// All that the engine knows of a table.
pub(super) trait TableId: Copy {
    /// Below [`MAX_TABLES`].
    fn number(self) -> usize;
    fn name(self) -> &'static str;
    /// Whether its rows end in the engine's checksum.
    fn is_sealed(self) -> bool;
}

/// The table that every release can read, whatever its format. It has the last number.
#[derive(Clone, Copy)]
pub(super) struct Plain;

impl TableId for Plain {
    fn number(self) -> usize {
        MAX_TABLES - 1
    }

    fn name(self) -> &'static str {
        "metadata"
    }

    fn is_sealed(self) -> bool {
        false
    }
}

const FORCED_COMMITS_KEY: &[u8] = b"forced_commits";

fn forced_commits(tables: &impl Read) -> Result<u64> {
    let count = tables.get_expected(Plain, FORCED_COMMITS_KEY, |row| Ok(row.try_into().ok()))?;
    Ok(count.flatten().map_or(0, u64::from_le_bytes))
}

fn definition(table: impl TableId) -> TableDefinition<'static, Bytes, Bytes> {
    TableDefinition::new(table.name())
}

/// An open database.
pub(super) struct Engine {
    database: Guarded<Database>,
    file: Arc<DatabaseFile>,
    unforced: ArcSwap<Unforced>,
}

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
        let database = guard(|| Ok(Guarded::new(builder.create_with_backend(backend)?)))?;
        Ok(Self { database, file, unforced: ArcSwap::default() })
    }

    /// The last commit.
    pub fn committed(&self) -> Result<CommittedTables> {
        let unforced = self.unforced.load_full();
        let read = guard(|| Ok(self.database.get()?.begin_read()?))?;
        let mut tables = CommittedTables::new(read, unforced);
        // A forced commit between those two lines has those rows, and newer ones.
        if tables.unforced.bytes() > 0 && forced_commits(&tables)? != tables.unforced.above {
            tables.unforced = Arc::default();
        }
        Ok(tables)
    }

    /// The most that the file grows by when the rows in memory are forced.
    pub fn unforced_disk_bytes(&self) -> u64 {
        let unforced = self.unforced.load();
        unforced::disk_bytes(unforced.rows(), unforced.bytes())
    }

    /// For `commit.rs` alone.
    pub fn begin<'a>(&'a self, watch: Watch<'a>, bounds: Bounds) -> Result<Transaction<'a>> {
        guard(|| {
            let mut transaction = self.database.get()?.begin_write()?;
            // One forced commit without this would mean a scan of the whole file after a crash.
            transaction.set_quick_repair(true);
            Ok(Transaction::new(self, transaction, watch, bounds))
        })
    }

    /// Replaces "an earlier operation failed" by that failure, whichever thread met it.
    pub fn with_cause(&self, error: StorageError) -> StorageError {
        self.failure().filter(|_| matches!(error, StorageError::Database(_))).unwrap_or(error)
    }

    /// The failure of the file after which redb takes no more transactions.
    pub fn failure(&self) -> Option<StorageError> {
        self.file.failure().map(fault::of_file)
    }

    pub fn track_writes(&self) -> Arc<WrittenPages> {
        self.file.track_writes()
    }

    pub fn table_names(&self) -> Result<Vec<String>> {
        guard(|| {
            Ok(self
                .database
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
        guard(|| Ok(self.database.get_mut()?.compact(mode).map(drop)?))
    }

    /// Closes the database. The rows in memory are lost.
    pub fn close(self) -> Result<()> {
        guard(|| Ok(self.database.take()?.close()?))
    }
}
