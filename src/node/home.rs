//! A data directory: its two edited files, and its lock.

use std::sync::Arc;

use anyhow::{Context, Result, bail};

use crate::chain::{Settings, Setup};
use crate::clock::{Clock, SystemClock};
use crate::config::{self, CONFIG_FILE, Config, FileError, GENESIS_FILE};
use crate::disk::{Dir, DurabilityLog, Handle, Mode};
use crate::execute::Network;
use crate::meters::Meters;
use crate::repair::UNFINISHED_FILE;
use crate::signal::Stop;
use crate::store::BLOCKS_DIR;
use crate::vm::Vm;

pub const LOCK_FILE: &str = "lock";

/// One process to a directory. The system releases it however the process ends.
pub struct Lock {
    _file: Handle,
}

impl Lock {
    /// `None`, with no file changed, if another process holds it.
    pub fn try_take(dir: &Dir) -> Result<Option<Self>> {
        Self::try_take_named(dir, LOCK_FILE)
    }

    /// A lock for something less than the whole directory.
    pub fn try_take_named(dir: &Dir, name: &str) -> Result<Option<Self>> {
        let file = dir.open(name, if dir.exists(name)? { Mode::Write } else { Mode::Create })?;
        Ok(file.try_lock()?.then_some(Self { _file: file }))
    }
}

/// A data directory whose `config.json` and `genesis.json` have been read and checked.
#[derive(Clone)]
pub struct Home {
    pub dir: Dir,
    pub clock: Arc<dyn Clock>,
    pub config: Config,
    pub network: Arc<Network>,
}

fn edited<T: serde::de::DeserializeOwned>(dir: &Dir, name: &str) -> Result<Option<T>> {
    match config::read(dir, name) {
        Err(error @ FileError::Malformed { .. }) => bail!("{error}. Correct or restore the file"),
        read => Ok(read?),
    }
}

impl Home {
    pub fn read(dir: Dir) -> Result<Self> {
        let Some(genesis) = edited(&dir, GENESIS_FILE)? else {
            let root = dir.root().display();
            if dir.exists(UNFINISHED_FILE)? {
                bail!("{root} is a backup that was never finished; run `ting backup` again");
            }
            if !dir.list(BLOCKS_DIR)?.is_empty() {
                bail!(
                    "{root} has blocks but no {GENESIS_FILE}; restore it from a backup or another node"
                );
            }
            bail!(
                "{root} has no {GENESIS_FILE}. If this is the right place for a new chain, run `ting init --datadir {root}`"
            );
        };
        let network =
            Network::new(genesis).with_context(|| dir.path(GENESIS_FILE).display().to_string())?;
        let config = edited(&dir, CONFIG_FILE)?.unwrap_or_default();
        Ok(Self::new(dir, config, Arc::new(network)))
    }

    pub fn new(dir: Dir, config: Config, network: Arc<Network>) -> Self {
        Self { dir, clock: Arc::new(SystemClock), config, network }
    }

    /// Starts the durability log, if one is configured. Only the holder of the lock may.
    pub fn open_durability_log(&mut self, _: &Lock) -> Result<Option<Arc<DurabilityLog>>> {
        let Some(path) = &self.config.durability_log else { return Ok(None) };
        super::outputs::check(&self.dir, &self.dir.path(path))
            .context("durability_log in config.json")?;
        let log = Arc::new(DurabilityLog::open(self.dir.path(path))?);
        self.dir = self.dir.clone().with_log(log.clone());
        Ok(Some(log))
    }

    pub fn setup(&self, stop: &Stop) -> Setup {
        let vm =
            Arc::new(Vm::new(self.config.program_cache_mib.bytes() as usize, stop.flag.clone()));
        let meters = Arc::<Meters>::default();

        Setup {
            dir: self.dir.clone().with_sync_times(meters.syncs.clone()),
            clock: self.clock.clone(),
            meters,
            network: self.network.clone(),
            vm,
            settings: Settings::new(&self.config),
        }
    }
}
