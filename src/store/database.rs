//! A database before it is opened: where it is, and what it may take.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::engine::Bounds;
use crate::clock::Clock;
use crate::disk::Dir;
use crate::error::Result;
use crate::meters::Meters;
use crate::parallel::{self, Turns};
use crate::protocol::ChainId;

pub const DATABASE_FILE: &str = "chain.redb";

/// For what is written between two measurements of the free space.
const SLACK_BYTES: u64 = 2 << 20;

/// A store has no globals: a replay or a reindex runs a second one beside the node's.
#[derive(Clone)]
pub struct Database {
    pub dir: Dir,
    pub chain_id: ChainId,
    pub clock: Arc<dyn Clock>,
    pub meters: Arc<Meters>,
    pub options: Options,
}

#[derive(Clone)]
pub struct Options {
    /// The database's name in the data directory.
    pub file: PathBuf,
    /// Shared between redb's cache and the changes of a step.
    pub cache_bytes: usize,
    pub commit_interval: Duration,
    /// A step of at least this many changes gets a helper thread.
    pub helper_changes: usize,
    /// Only tests set this.
    pub turns: Option<Arc<dyn Turns>>,
}

impl Options {
    /// What a step's changes and the unforced rows may take together. The three shares leave over a
    /// quarter, for the lists of pages that redb keeps outside its cache, and for what the allocator
    /// has yet to give back.
    pub fn step_bytes(&self) -> usize {
        self.cache_bytes / 32 * 13
    }

    /// For a step that holds `step_bytes`, on a disk with `spare_bytes` above its reserve.
    pub(super) fn bounds(&self, step_bytes: usize, spare_bytes: u64) -> Bounds {
        Bounds {
            memory_bytes: self.step_bytes().saturating_sub(step_bytes),
            disk_bytes: spare_bytes,
            run_bytes: self.waiting_bytes() / 4,
        }
    }

    /// What the rows of a large step may take, while they wait to be written in runs.
    pub(super) fn waiting_bytes(&self) -> usize {
        (self.cache_bytes / 16).min(1 << 30)
    }

    /// A long step sweeps more pages than any cache holds, and the system's own is close behind this one.
    pub(super) fn page_cache_bytes(&self) -> usize {
        self.cache_bytes / 4
    }

    /// The most that redb has yet to write: up to half of its cache, and all inside its file.
    pub fn unwritten_bytes(&self, file_bytes: u64) -> u64 {
        file_bytes.min(self.page_cache_bytes() as u64 / 2) + SLACK_BYTES
    }

    pub(super) fn is_worth_a_helper(&self, changes: usize) -> bool {
        changes >= self.helper_changes
    }

    /// Runs `second` on a helper, if so many changes are worth one, and otherwise after `first`.
    pub(super) fn side_by_side<A, B: Send>(
        &self,
        changes: usize,
        first: impl FnOnce() -> Result<A>,
        second: impl Fn() -> Result<B> + Sync,
    ) -> Result<(A, B)> {
        parallel::both(self.is_worth_a_helper(changes), self.turns.as_deref(), first, second)
    }
}

impl Database {
    /// What may be written at `place` with the reserve left free. On the database's disk, the pages
    /// that redb has yet to write are taken off too.
    pub fn spare_bytes(&self, place: &Path, reserve_bytes: u64) -> Result<u64> {
        let (dir, file, space) = (&self.dir, &self.options.file, self.dir.space(place)?);
        let unwritten = match place == file || space.device == dir.space(file)?.device {
            true => self.options.unwritten_bytes(dir.length(file)?),
            false => 0,
        };
        Ok(space.free_bytes.saturating_sub(reserve_bytes.saturating_add(unwritten)))
    }
}

/// The name of a file that exists while a database is open, and so after a crash or a failure.
pub(super) fn marker(database: &Path) -> PathBuf {
    database.with_added_extension("open")
}

/// Whether a database that is not open now was closed without a failure.
pub fn closed_cleanly(dir: &Dir, file: &Path) -> Result<bool> {
    Ok(!dir.exists(marker(file))?)
}
