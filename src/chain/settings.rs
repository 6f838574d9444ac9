//! What a chain is given to work with.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::clock::Clock;
use crate::config::Config;
use crate::disk::Dir;
use crate::error::{Result, StorageError};
use crate::execute::Network;
use crate::meters::Meters;
use crate::protocol::MEDIAN_SPAN;
use crate::store::{self, BLOCKS_DIR, BlockFiles, DATABASE_FILE, Database, SEGMENT_BYTES};
use crate::vm::Vm;

/// Which undo data is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UndoKept {
    /// That of this many of the last blocks; 0 keeps all.
    Window(u64),
    /// That of the blocks above a height, as a replay needs.
    Above(u64),
}

#[derive(Clone)]
pub struct Settings {
    pub store: store::Options,
    pub undo: UndoKept,
    pub segment_bytes: u64,
    pub min_free_bytes: u64,
}

impl Settings {
    pub fn new(config: &Config) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            store: store::Options {
                file: DATABASE_FILE.into(),
                cache_bytes: config.db_cache_mib.bytes() as usize,
                commit_interval: Duration::from_secs(config.commit_interval_secs.get()),
                // With fewer changes, starting a thread costs more than it saves.
                helper_changes: if cores > 1 { 64 } else { usize::MAX },
                turns: None,
            },
            undo: UndoKept::Window(config.undo_window),
            segment_bytes: SEGMENT_BYTES,
            min_free_bytes: config.min_free_disk_mib.bytes(),
        }
    }
}

/// A network, a place to store it, and the means to execute it.
#[derive(Clone)]
pub struct Setup {
    pub dir: Dir,
    pub clock: Arc<dyn Clock>,
    pub meters: Arc<Meters>,
    pub network: Arc<Network>,
    pub vm: Arc<Vm>,
    pub settings: Settings,
}

impl Setup {
    /// How many canonical blocks stay in memory: enough to check a header, and to undo.
    pub fn held_blocks(&self) -> u64 {
        let votes =
            self.network.genesis.epoch_blocks.saturating_mul(3).saturating_add(MEDIAN_SPAN as u64);
        match self.settings.undo {
            UndoKept::Window(blocks) => votes.max(blocks),
            UndoKept::Above(_) => votes,
        }
    }

    pub fn database(&self) -> Database {
        let Self { dir, clock, meters, .. } = self.clone();
        Database {
            dir,
            clock,
            meters,
            chain_id: self.network.chain_id,
            options: self.settings.store.clone(),
        }
    }

    /// The reserve is there to leave room for repairs, so they keep only a little of it.
    pub fn for_repair(&self) -> Self {
        const LEAST_FREE_BYTES: u64 = 16 << 20;
        let mut setup = self.clone();
        setup.settings.min_free_bytes = self.settings.min_free_bytes.min(LEAST_FREE_BYTES);
        setup
    }

    pub fn block_files(&self) -> BlockFiles {
        BlockFiles {
            dir: self.dir.clone(),
            chain_id: self.network.chain_id,
            segment_bytes: self.settings.segment_bytes,
            stop: self.vm.stop_flag(),
        }
    }

    /// What the node writes to. Each may be on a disk of its own.
    pub fn written_places(&self) -> [&Path; 3] {
        [".".as_ref(), BLOCKS_DIR.as_ref(), &self.settings.store.file]
    }

    /// The least that can still be written to any of them, and which that is.
    pub fn least_spare(&self) -> Result<(u64, &Path)> {
        let mut least = (u64::MAX, Path::new("."));
        for place in self.written_places() {
            let spare = self.database().spare_bytes(place, self.settings.min_free_bytes)?;
            least = std::cmp::min_by_key(least, (spare, place), |(spare, _)| *spare);
        }
        Ok(least)
    }

    pub fn database_free_bytes(&self) -> Result<u64> {
        Ok(self.dir.space(&self.settings.store.file)?.free_bytes)
    }

    /// Refuses `work` unless the database's disk has `needed_bytes` free on top of the reserve.
    pub fn check_room(&self, work: &str, needed_bytes: u64) -> Result<()> {
        let (free, needed) = (
            self.database_free_bytes()?,
            needed_bytes.saturating_add(self.settings.min_free_bytes),
        );
        if free >= needed {
            return Ok(());
        }
        Err(StorageError::Refused(format!(
            "{work} needs about {} MiB free for {}, a reserve of {} MiB included, and there are {} MiB; make room",
            needed.div_ceil(1 << 20),
            self.dir.path(&self.settings.store.file).display(),
            self.settings.min_free_bytes >> 20,
            free >> 20
        )))
    }

    /// The height up to which undo data is not wanted, with the tip at `tip_height`.
    pub(super) fn prune_to(&self, tip_height: u64) -> u64 {
        match self.settings.undo {
            UndoKept::Window(0) => 0,
            UndoKept::Window(blocks) => tip_height.saturating_sub(blocks),
            UndoKept::Above(height) => tip_height.min(height),
        }
    }
}
