//! The `replay` role: the canonical chain, executed again into a temporary database.
//!
//! It is an ordinary [`Chain`] on a second store, fed with the frames that the first has indexed.

use std::path::PathBuf;

use super::accept::{Accepted, Source};
use super::deep::ReplayJob;
use super::settings::{Retention, Setup};
use super::{Chain, opening};
use crate::disk::Dir;
use crate::error::{Result, StorageError};
use crate::store::{DATABASE_FILE, Reader, Signal, Store};

const FILE_PREFIX: &str = "replay-";

/// About what a record and a block take in a database, undo data aside.
const RECORD_BYTES: u64 = 256;
const BLOCK_BYTES: u64 = 768;

/// The temporary database's name. Dropping this removes the file, however the replay ended.
struct Temporary {
    dir: Dir,
    file: PathBuf,
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if let Err(error) = Store::remove(&self.dir, &self.file) {
            log::warn!("{error}; the next start removes it");
        }
    }
}

/// Removes the temporary databases that a crash left.
pub(super) fn remove_leftovers(dir: &Dir) -> Result<()> {
    let (dir, prefix) = dir.holding(&dir.path(dir.beside(DATABASE_FILE, FILE_PREFIX)));
    let ours =
        |name: &&String| name.starts_with(&*prefix.to_string_lossy()) && name.contains(".redb");
    dir.list(".")?.iter().filter(ours).try_for_each(|name| dir.remove(name))
}

pub struct Replay {
    job: ReplayJob,
    source: Reader,
    chain: Chain,
    /// The height of the last block fed to `chain`.
    fed: u64,
    temporary: Temporary,
}

/// A finished replay: the undo data that its job asked for.
pub struct Rebuilt {
    store: Store,
    _temporary: Temporary,
}

impl Rebuilt {
    pub fn reader(&self) -> &Reader {
        self.store.reader()
    }
}

impl Replay {
    pub fn start(node: &Setup, source: Reader, job: ReplayJob) -> Result<Self> {
        let needed = source.view()?.metadata.records * RECORD_BYTES + job.top.height * BLOCK_BYTES;
        node.check_room("a replay", needed)?;

        // Nothing depends on this database surviving, so the durability log leaves it out.
        let mut setup = Setup { dir: node.dir.at(node.dir.root()), ..node.clone() };
        setup.settings.undo = Retention::Above(job.fork_height);
        setup.settings.store.file =
            node.dir.beside(DATABASE_FILE, &format!("{FILE_PREFIX}{}.redb", job.serial));
        // The node's own steps are small while it waits, so this takes their share of the cache.
        setup.settings.store.cache_bytes = node.settings.store.step_bytes();
        let temporary =
            Temporary { dir: setup.dir.clone(), file: setup.settings.store.file.clone() };
        opening::create_database(&setup)?;
        let store = Store::open(
            &setup.dir,
            &setup.settings.store,
            &setup.network.chain_id,
            source.blocks.clone(),
        )?;
        Ok(Self { job, source, chain: Chain::load(setup, store)?, fed: 0, temporary })
    }

    /// The height that the replay has reached.
    pub fn height(&self) -> u64 {
        self.chain.index.tip.height
    }

    /// Takes one step. True once there are no more.
    pub fn advance(&mut self, cancelled: Signal<'_>) -> Result<bool> {
        self.chain.setup.check_room("a replay", 0)?;
        while self.fed < self.job.top.height && self.chain.wants_blocks() && !cancelled() {
            self.feed(self.fed + 1)?;
            self.fed += 1;
        }
        let stepped = self.chain.step(cancelled)?;
        if self.chain.is_blocked() {
            return Err(StorageError::NoRoom);
        }
        if stepped || self.fed < self.job.top.height {
            return Ok(false);
        }
        match self.chain.faults.front() {
            Some((block, fault)) => {
                Err(StorageError::Damaged(format!("canonical {block} is invalid: {fault}")))
            }
            None if self.chain.index.tip == self.job.top => Ok(true),
            None => Err(StorageError::Damaged(format!(
                "the canonical blocks do not lead to {}",
                self.job.top
            ))),
        }
    }

    fn feed(&mut self, height: u64) -> Result<()> {
        let view = self.source.view()?;
        let key = view.canonical_at(height)?;
        let frame = view.frame(&key)?;
        let block = view.blocks.block(&key, &frame.location())?;
        let block = block.ok_or_else(|| StorageError::Unreadable { block: key.to_string() })?;
        match self.chain.accept(block.into(), Source::OnDisk(frame))? {
            Accepted::Refused(refusal) => {
                Err(StorageError::Damaged(format!("canonical {key} is refused: {refusal}")))
            }
            _ => Ok(()),
        }
    }

    /// Call it once `advance` has returned true.
    pub fn finish(self) -> Rebuilt {
        Rebuilt { store: self.chain.into_store(), _temporary: self.temporary }
    }

    /// Runs a whole replay on this thread.
    pub fn run(node: &Setup, source: Reader, job: ReplayJob) -> Result<Rebuilt> {
        let mut replay = Self::start(node, source, job)?;
        while !replay.advance(&|| false)? {}
        Ok(replay.finish())
    }
}
