//! Free space: on which disks it is watched, and what the chain does without it.

use std::path::{Path, PathBuf};

use super::Chain;
use crate::error::Result;
use crate::store::{Action, BLOCKS_DIR, Reason};
use crate::warning::{Cause, Warning};

/// About what the rows of a block take before it is executed.
const ROW_BYTES: u64 = 1 << 10;
/// A step that did not fit is tried again once this much more is free.
const RETRY_BYTES: u64 = 1 << 20;

pub(super) struct Room {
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
    logged: (bool, bool),
}

impl Default for Room {
    fn default() -> Self {
        let (refused_bytes, low, blocked_at, logged) = Default::default();
        Self {
            spare_bytes: u64::MAX,
            refused_bytes,
            low,
            blocked_at,
            step_blocks: u64::MAX,
            logged,
        }
    }
}

impl Room {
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
        if self.is_storing() && length + ROW_BYTES >= self.spare_bytes {
            self.refused_bytes = length + ROW_BYTES;
        }
        self.is_storing()
    }

    pub fn take(&mut self, length: u64) {
        self.spare_bytes = self.spare_bytes.saturating_sub(length + ROW_BYTES);
    }
}

impl Chain {
    /// Measures the free space. Without room, what there is gets forced while that still fits.
    pub fn check_disk(&mut self) -> Result<()> {
        self.reader().check_usable()?;
        let (spare, place) = self.setup.least_spare()?;
        let (free, path) = (self.setup.dir.space(place)?.free_bytes, self.setup.dir.path(place));
        let reserve = self.setup.settings.min_free_bytes;
        let on_their_way =
            self.intake.unsynced_lengths().map(|length| length + ROW_BYTES).sum::<u64>()
                + self.unwritten.frames.len() as u64 * ROW_BYTES;
        if let Some(then) = self.room.blocked_at
            && self.setup.database_free_bytes()? >= then + RETRY_BYTES
        {
            self.room.try_again();
        }
        let room = &mut self.room;
        room.spare_bytes = spare.saturating_sub(on_their_way);
        if room.spare_bytes > room.refused_bytes {
            room.refused_bytes = 0;
        }
        room.low = (free < reserve.saturating_mul(2) || !room.is_storing()).then_some((path, free));

        let state = (room.low.is_some(), !room.is_storing());
        if state != std::mem::replace(&mut room.logged, state) {
            match self.low_disk_warning() {
                Some(warning) => log::warn!("{}", warning.text),
                None => log::info!("the disk has room again"),
            }
        }
        if self.room.is_storing() { Ok(()) } else { self.force(Reason::LowDisk) }
    }

    /// The free space that a step has to leave. Steps that only tidy or index take next to none.
    pub(super) fn reserve_for(&self, action: &Action) -> Result<Option<u64>> {
        let reserve = self.setup.settings.min_free_bytes;
        Ok(match action {
            Action::Execute(_) | Action::CopyUndo { .. } => Some(reserve),
            // A mark has to move the tip on a low disk too, so it may take half of what is left.
            Action::Disconnect(_) | Action::Redo(_) => {
                Some(reserve.min(self.setup.database_free_bytes()? / 2))
            }
            _ => None,
        })
    }

    /// A step was given up. A forced commit frees pages, and one block needs fewer than many. If
    /// neither helps, the tip waits for the operator.
    pub(super) fn step_did_not_fit(&mut self) -> Result<()> {
        let was_least = self.room.step_blocks == 1 && self.store.forcing().unforced_commits == 0;
        self.room.step_blocks = 1;
        self.force(Reason::LowDisk)?;
        if was_least {
            self.room.blocked_at = Some(self.setup.database_free_bytes()?);
        }
        self.check_disk()
    }

    /// Whether the tip waits for room.
    pub fn is_blocked(&self) -> bool {
        self.room.is_blocked()
    }

    pub(super) fn low_disk_warning(&self) -> Option<Warning> {
        let (path, free) = self.room.low.as_ref()?;
        let (path, free, reserve) =
            (path.display(), free >> 20, self.setup.settings.min_free_bytes >> 20);
        let low = format!("low disk: {free} MiB are free for {path}");
        Some(match self.room.is_storing() {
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

impl super::Setup {
    /// What the node writes to. Each may be on a disk of its own.
    pub fn written_places(&self) -> [&Path; 3] {
        [".".as_ref(), BLOCKS_DIR.as_ref(), &self.settings.store.file]
    }

    /// The least that can still be written to any of them, and which that is.
    pub fn least_spare(&self) -> Result<(u64, &Path)> {
        let mut least = (u64::MAX, Path::new("."));
        for place in self.written_places() {
            let spare =
                self.settings.store.spare_bytes(&self.dir, place, self.settings.min_free_bytes)?;
            least = std::cmp::min_by_key(least, (spare, place), |(spare, _)| *spare);
        }
        Ok(least)
    }

    pub fn database_free_bytes(&self) -> Result<u64> {
        Ok(self.dir.space(&self.settings.store.file)?.free_bytes)
    }
}
