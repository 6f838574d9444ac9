//! Reading, writing and syncing the database's file.
//!
//! The pages of a large transaction spill from redb's cache into the file. To commit, redb reads
//! each one back for its checksum, and writes it again unchanged. Those writes are left out here.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::{fmt, io};

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

use crate::disk::{Handle, Site};
use crate::error::{Result, StorageError};

/// A disk gives this much in about the time that it takes to give a page.
const CLUSTER_BYTES: u64 = 64 << 10;
const PAGE_BYTES: u64 = 4096;

/// The pages of the file that have been written since it was last asked. A backup copies the file
/// while the node goes on, and then copies these again.
#[derive(Default)]
pub struct WrittenPages(Mutex<Vec<bool>>);

impl WrittenPages {
    fn add(&self, span: Range<u64>) {
        let (pages, end) = (&mut *self.0.lock(), span.end.div_ceil(PAGE_BYTES) as usize);
        pages.resize(pages.len().max(end), false);
        pages[(span.start / PAGE_BYTES) as usize..end].fill(true);
    }

    /// As spans of bytes.
    pub fn take(&self) -> Vec<Range<u64>> {
        let (pages, mut end) = (std::mem::take(&mut *self.0.lock()), 0);
        let span = |run: &[bool]| {
            let start = end;
            end += run.len() as u64 * PAGE_BYTES;
            run[0].then_some(start..end)
        };
        pages.chunk_by(|a, b| a == b).filter_map(span).collect()
    }
}

pub(super) struct DatabaseFile {
    handle: Handle,
    /// Set while a transaction whose pages have spilled commits.
    pub expects_repeats: AtomicBool,
    /// Set during a sweep that reads most pages from the disk. The last sweep wrote its pages in
    /// order, so a page's neighbours are mostly what this one comes to next.
    pub reads_clusters: AtomicBool,

    /// Set once a write or a sync has failed. redb would try a write again, if a reader made it.
    failed: AtomicBool,
    /// redb tells only the thread that met it, and then fails the others without a cause.
    first_failure: Mutex<Option<StorageError>>,
    backups: Mutex<Vec<Weak<WrittenPages>>>,
    written_bytes: AtomicU64,
}

impl DatabaseFile {
    pub fn new(handle: Handle) -> Arc<Self> {
        let (expects_repeats, reads_clusters, failed, first_failure, backups, written_bytes) =
            Default::default();
        Arc::new(Self {
            handle,
            expects_repeats,
            reads_clusters,
            failed,
            first_failure,
            backups,
            written_bytes,
        })
    }

    /// Since it was opened.
    pub fn written_bytes(&self) -> u64 {
        self.written_bytes.load(Ordering::Relaxed)
    }

    pub fn track_writes(&self) -> Arc<WrittenPages> {
        let (written, mut backups) = (Arc::default(), self.backups.lock());
        backups.retain(|backup| backup.strong_count() > 0);
        backups.push(Arc::downgrade(&written));
        written
    }

    /// The first read, write or sync that failed, on whichever thread.
    pub fn failure(&self) -> Option<StorageError> {
        self.first_failure.lock().as_ref().and_then(copy)
    }

    fn note_failure(&self, error: &StorageError) {
        let mut first = self.first_failure.lock();
        *first = first.take().or_else(|| copy(error));
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        if self.reads_clusters.load(Ordering::Relaxed) {
            self.handle.will_read(offset - offset % CLUSTER_BYTES, CLUSTER_BYTES);
        }
        self.handle.read_at(offset, out)
    }

    /// What reads back is on the disk or due at the next sync: after a failure nothing is
    /// committed, and the next opening drops the page cache.
    fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        if self.expects_repeats.load(Ordering::Relaxed) {
            let mut present = vec![0; bytes.len()];
            // A page whose writeback once failed may not read back, and writing it heals it.
            if self.handle.read_at(offset, &mut present).is_ok() && present == bytes {
                return Ok(());
            }
        }
        self.unless_failed(|| self.handle.write_at(offset, bytes))?;
        self.written_bytes.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        // Afterwards, so that a backup which begins meanwhile either reads the page or hears of it.
        for backup in self.backups.lock().iter().filter_map(Weak::upgrade) {
            backup.add(offset..offset + bytes.len() as u64);
        }
        Ok(())
    }

    /// Nothing is retried: after one change has failed, no other reaches the file.
    fn unless_failed(&self, change: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.failed.load(Ordering::SeqCst) {
            let unknown = || StorageError::Database("an earlier write or sync failed".into());
            return Err(self.failure().unwrap_or_else(unknown));
        }
        change().inspect_err(|error| {
            self.note_failure(error);
            self.failed.store(true, Ordering::SeqCst);
        })
    }
}

fn copy(error: &StorageError) -> Option<StorageError> {
    let StorageError::Io { operation, path, cause } = error else { return None };
    let by_number = cause.raw_os_error().map(io::Error::from_raw_os_error);
    let cause = by_number.unwrap_or_else(|| io::Error::new(cause.kind(), cause.to_string()));
    Some(StorageError::io(operation, path)(cause))
}

/// The file as redb takes it. It offers no locks: the caller holds the file's own.
pub(super) struct Backend(pub Arc<DatabaseFile>);

impl Backend {
    fn report<T>(&self, result: Result<T>) -> Result<T, BackendError> {
        result
            .inspect_err(|error| self.0.note_failure(error))
            .map_err(|error| BackendError::Io(io::Error::other(error)))
    }
}

impl StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        self.report(self.0.handle.length())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.report(self.0.read(offset, out))
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        self.report(self.0.write(offset, bytes))
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        self.report(self.0.unless_failed(|| self.0.handle.set_length(length)))
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.report(self.0.unless_failed(|| self.0.handle.sync(Site::Database)))
    }
}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.handle.path().fmt(f)
    }
}
