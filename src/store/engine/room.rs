//! Keeping a transaction from filling the disk.
//!
//! Nothing bounds what a step writes: a block that deletes much copies it all to its undo data. So
//! the free space is measured as its pages reach the file, and the step is given up in time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::file::DatabaseFile;
use crate::error::{Result, StorageError};

/// The free space is measured again after this much has been written.
const MEASURE_BYTES: u64 = 1 << 20;

/// Gives the free space that is left over once the reserve and redb's unwritten pages are taken off.
pub type Spare = Box<dyn Fn() -> Result<u64> + Send + Sync>;

pub(super) struct Room {
    file: Arc<DatabaseFile>,
    /// `None` if the transaction may take what it needs.
    spare: Option<Spare>,
    /// How much had been written to the file at the last measurement.
    measured_at: AtomicU64,
}

impl Room {
    pub fn new(file: Arc<DatabaseFile>, spare: Option<Spare>) -> Self {
        Self { measured_at: file.written_bytes().into(), file, spare }
    }

    /// Cheap enough for every row.
    pub fn check_now_and_then(&self) -> Result<()> {
        let is_due =
            self.file.written_bytes() >= self.measured_at.load(Ordering::Relaxed) + MEASURE_BYTES;
        if is_due { self.check() } else { Ok(()) }
    }

    pub fn check(&self) -> Result<()> {
        self.measured_at.store(self.file.written_bytes(), Ordering::Relaxed);
        match self.spare.as_ref().map(|spare| spare()).transpose()? {
            Some(0) => Err(StorageError::NoRoom),
            _ => Ok(()),
        }
    }
}
