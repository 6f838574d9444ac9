//! Keeping a backup or an export from filling its disk.

use crate::chain::Setup;
use crate::disk::Dir;
use crate::error::{Result, StorageError};

pub struct OutputRoom {
    target: Dir,
    /// The node's own, if it writes to the same disk.
    reserve_bytes: u64,
}

impl OutputRoom {
    pub fn new(node: &Setup, target: &Dir) -> Result<Self> {
        let (device, mut reserve_bytes) = (target.space(".")?.device, 0);
        for place in node.written_places() {
            if node.dir.space(place)?.device == device {
                reserve_bytes = node.settings.min_free_bytes;
            }
        }
        Ok(Self { target: target.clone(), reserve_bytes })
    }

    /// Fails unless this much more can be written.
    pub fn check(&self, bytes: u64) -> Result<()> {
        let free = self.target.space(".")?.free_bytes;
        if free >= bytes.saturating_add(self.reserve_bytes) {
            return Ok(());
        }
        let reserve = match self.reserve_bytes >> 20 {
            0 => String::new(),
            mib => format!(", of which the node needs {mib} (min_free_disk_mib)"),
        };
        Err(StorageError::Refused(format!(
            "there is no room for the copy: the disk of {} has {} MiB free{reserve}. Make room, or write to another disk",
            self.target.root().display(),
            free >> 20
        )))
    }
}
