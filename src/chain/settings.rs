//! What a chain is given to work with.

use std::sync::Arc;
use std::time::Duration;

use crate::clock::Clock;
use crate::config::Config;
use crate::disk::Dir;
use crate::error::{Result, StorageError};
use crate::execute::Network;
use crate::meters::Meters;
use crate::protocol::MEDIAN_SPAN;
use crate::store::{self, BlockFiles, DATABASE_FILE, SEGMENT_BYTES};
use crate::vm::Vm;

/// Which undo data is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Retention {
    /// That of this many of the last blocks; 0 keeps all.
    Window(u64),
    /// That of the blocks above a height, as a replay needs.
    Above(u64),
}

#[derive(Clone)]
pub struct Settings {
    pub store: store::Options,
    pub undo: Retention,
    pub segment_bytes: u64,
    pub min_free_bytes: u64,
}

impl Settings {
    pub fn new(config: &Config) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            store: store::Options {
                clock: Arc::new(crate::clock::SystemClock),
                meters: Arc::default(),
                file: DATABASE_FILE.into(),
                cache_bytes: config.db_cache_mib.bytes() as usize,
                commit_interval: Duration::from_secs(config.commit_interval_secs.get()),
                helpers: (cores - 1).min(1),
            },
            undo: Retention::Window(config.undo_window),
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
            Retention::Window(blocks) => votes.max(blocks),
            Retention::Above(_) => votes,
        }
    }

    pub fn block_files(&self) -> BlockFiles {
        BlockFiles {
            dir: self.dir.clone(),
            chain_id: self.network.chain_id,
            segment_bytes: self.settings.segment_bytes,
            stop: self.vm.stop_flag(),
        }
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
            Retention::Window(0) => 0,
            Retention::Window(blocks) => tip_height.saturating_sub(blocks),
            Retention::Above(height) => tip_height.min(height),
        }
    }
}
