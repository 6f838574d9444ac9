//! Reading, writing and syncing the database's file.
//!
//! The pages of a large transaction spill from redb's cache into the file. To commit, redb reads
//! each one back for its checksum, and writes it again unchanged. Those writes are left out here,
//! so the disk can take the pages meanwhile, and takes them once.

use std::cell::Cell;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::disk::{Handle, Site};
use crate::error::{Result, StorageError};

/// A disk gives this much in about the time that it takes to give a page.
const CLUSTER_BYTES: u64 = 64 << 10;

thread_local! {
    static READS_CLUSTERS: Cell<bool> = const { Cell::new(false) };
}

/// Makes this thread fetch each page's neighbours in the file with it. A sweep writes its pages in
/// order, so those are mostly what the next one comes to next.
pub fn read_in_clusters() {
    READS_CLUSTERS.set(true);
}

pub(super) struct DatabaseFile {
    pub handle: Handle,
    /// Set while a transaction whose pages have spilled commits.
    pub expects_repeats: AtomicBool,
    /// Room to read what a write would replace.
    present: Mutex<Vec<u8>>,
    /// Held through each sync. The system reports a lost write to one sync only, so none may run
    /// beside another, or succeed after one has failed.
    sync_failed: Mutex<bool>,
    /// redb tells only the thread that met it, and then fails the others without a cause.
    pub first_failure: Mutex<Option<StorageError>>,
}

impl DatabaseFile {
    pub fn new(handle: Handle) -> Arc<Self> {
        let (expects_repeats, present, sync_failed, first_failure) = Default::default();
        Arc::new(Self { handle, expects_repeats, present, sync_failed, first_failure })
    }

    pub fn note_failure(&self, error: &StorageError) {
        if let StorageError::Io { operation, path, cause } = error {
            let copy = || {
                StorageError::io(operation, path)(io::Error::new(cause.kind(), cause.to_string()))
            };
            self.first_failure.lock().get_or_insert_with(copy);
        }
    }

    pub fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        if READS_CLUSTERS.get() {
            self.handle.will_read(offset - offset % CLUSTER_BYTES, CLUSTER_BYTES);
        }
        self.handle.read_at(offset, out)
    }

    /// What reads back is on the disk or due at the next sync: after a failure nothing is
    /// committed, and the next opening drops the page cache.
    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        if self.expects_repeats.load(Ordering::Relaxed) {
            let present = &mut *self.present.lock();
            present.resize(bytes.len(), 0);
            self.handle.read_at(offset, present)?;
            if present == bytes {
                return Ok(());
            }
        }
        self.handle.write_at(offset, bytes)
    }

    pub fn sync(&self) -> Result<()> {
        let mut failed = self.sync_failed.lock();
        if *failed {
            return Err(StorageError::Database("an earlier sync failed".into()));
        }
        self.handle.sync(Site::Database).inspect_err(|error| {
            *failed = true;
            self.note_failure(error)
        })
    }
}
