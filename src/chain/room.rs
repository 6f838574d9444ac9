//! Free space: on which disks it is watched, and what the chain does without it.

use std::path::PathBuf;

use super::settings::Setup;
use crate::error::Result;
use crate::store::Action;
use crate::store::sizes::STORED_BLOCK_BYTES;
use crate::warning::{Cause, Warning};

/// A step that did not fit is tried again once this much more is free.
const RETRY_BYTES: u64 = 1 << 20;

pub(super) struct Room {
    setup: Setup,
    /// What may still be stored before the fullest disk is down to the reserve.
    spare_bytes: u64,
    /// What the last block needed that was refused for want of room.
    refused_bytes: u64,
    /// The fullest disk and its free bytes, while those are under twice the reserve.
    low: Option<(PathBuf, u64)>,
    /// What the database's disk had free when not even one block could be connected.
    blocked_at: Option<u64>,
    /// The most blocks in a step. It drops to 1 when one does not fit, and then doubles.
    pub step_blocks: u64,
    /// Whether the disk was low, and whether it was full, when that was last logged.
    logged: (bool, bool),
}

impl Room {
    pub fn new(setup: Setup) -> Self {
        let (refused_bytes, low, blocked_at, logged) = Default::default();
        let (spare_bytes, step_blocks) = (u64::MAX, u64::MAX);
        Self { setup, spare_bytes, refused_bytes, low, blocked_at, step_blocks, logged }
    }

    pub fn is_storing(&self) -> bool {
        self.spare_bytes > self.refused_bytes && !self.is_blocked()
    }

    /// Whether the tip waits for room.
    pub fn is_blocked(&self) -> bool {
        self.blocked_at.is_some()
    }

    /// The best branch may now be another.
    pub fn try_again(&mut self) {
        self.blocked_at = None;
    }

    /// Whether a block of this length may be stored.
    pub fn admits(&mut self, length: u64) -> bool {
        if self.is_storing() && length + STORED_BLOCK_BYTES >= self.spare_bytes {
            self.refused_bytes = length + STORED_BLOCK_BYTES;
        }
        self.is_storing()
    }

    pub fn take(&mut self, length: u64) {
        self.spare_bytes = self.spare_bytes.saturating_sub(length + STORED_BLOCK_BYTES);
    }

    /// Measures the free space. `unwritten_bytes` is what accepted blocks have yet to take.
    pub fn measure(&mut self, unwritten_bytes: u64) -> Result<()> {
        let (spare, place) = self.setup.least_spare()?;
        let (free, path) = (self.setup.dir.space(place)?.free_bytes, self.setup.dir.path(place));
        if let Some(then) = self.blocked_at
            && self.setup.database_free_bytes()? >= then + RETRY_BYTES
        {
            self.try_again();
        }
        self.spare_bytes = spare.saturating_sub(unwritten_bytes);
        if self.spare_bytes > self.refused_bytes {
            self.refused_bytes = 0;
        }
        let is_low =
            free < self.setup.settings.min_free_bytes.saturating_mul(2) || !self.is_storing();
        self.low = is_low.then_some((path, free));

        let state = (is_low, !self.is_storing());
        if state != std::mem::replace(&mut self.logged, state) {
            match self.warning() {
                Some(warning) => log::warn!("{}", warning.text),
                None => log::info!("the disk has room again"),
            }
        }
        Ok(())
    }

    /// The free space that a step has to leave. The other steps take next to none.
    pub fn reserve_for(&self, action: &Action) -> Result<Option<u64>> {
        let reserve = self.setup.settings.min_free_bytes;
        Ok(match action {
            Action::Execute(_) | Action::CopyUndo(..) => Some(reserve),
            // A mark has to move the tip on a low disk too, so it may take half of what is left.
            Action::Disconnect(_) | Action::Redo(_) => {
                Some(reserve.min(self.setup.database_free_bytes()? / 2))
            }
            _ => None,
        })
    }

    /// One block needs less room than many, and a forced commit frees pages. If the step had one
    /// block and `had_forced` all before it, the tip waits for the operator.
    pub fn step_did_not_fit(&mut self, had_forced: bool) -> Result<()> {
        if std::mem::replace(&mut self.step_blocks, 1) == 1 && had_forced {
            self.blocked_at = Some(self.setup.database_free_bytes()?);
        }
        Ok(())
    }

    pub fn warning(&self) -> Option<Warning> {
        let (path, free) = self.low.as_ref()?;
        let (path, free, reserve) =
            (path.display(), free >> 20, self.setup.settings.min_free_bytes >> 20);
        let low = format!("low disk: {free} MiB are free for {path}");
        Some(match self.is_storing() {
            true => {
                format!("{low}, and storing stops below {reserve} MiB (min_free_disk_mib)").into()
            }
            false => Cause::Disk.warning(format!(
                "{low}, which is too full: no block is stored until the next one fits with the reserve of \
                 {reserve} MiB left over. Make room"
            )),
        })
    }
}
