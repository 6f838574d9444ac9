//! The `replay` role: the canonical chain, executed again into a temporary database.
//!
//! It is an ordinary [`Chain`] on a second store, fed with the frames that the first has indexed.

use super::intake::{Accepted, Source};
use super::replays::{Rebuilt, ReplayJob, Temporary};
use super::settings::{Setup, UndoKept};
use super::{Chain, create};
use crate::disk::Dir;
use crate::error::{Result, StorageError};
use crate::store::{DATABASE_FILE, Inspected, Reader, Signal, SyncedSegments, sizes};

/// Removes the temporary databases that a crash left.
pub(super) fn remove_leftovers(dir: &Dir) -> Result<()> {
    let (dir, prefix) = dir.holding(&dir.path(dir.beside(DATABASE_FILE, Temporary::PREFIX)));
    let ours =
        |name: &&String| name.starts_with(&*prefix.to_string_lossy()) && name.contains(".redb");
    dir.list(".")?.iter().filter(ours).try_for_each(|name| dir.remove(name))
}

pub struct Replay {
    job: ReplayJob,
    source: Reader,
    segments: SyncedSegments,
    chain: Chain,
    /// The height of the last block fed to `chain`.
    fed: u64,
    temporary: Temporary,
}

impl Replay {
    pub fn start(node: &Setup, source: Reader, job: ReplayJob) -> Result<Self> {
        let view = source.view()?;
        node.check_room("a replay", sizes::replayed_bytes(view.metadata.records, job.top.height))?;
        // Genesis is never read, and its own frame may be lost, so the next one stands in for it.
        let genesis = view.location(&view.canonical_at(job.top.height.min(1))?)?;
        drop(view);

        // Nothing depends on this database surviving, so the durability log and the meters
        // leave it out.
        let mut setup =
            Setup { dir: node.dir.at(node.dir.root()), meters: Default::default(), ..node.clone() };
        setup.settings.undo = UndoKept::Above(job.fork_height);
        let temporary = Temporary::beside(&setup, job.serial);
        setup.settings.store.file = temporary.0.options.file.clone();
        // The node's own steps are small while it waits, so this takes their share of the cache.
        setup.settings.store.cache_bytes = node.settings.store.step_bytes();
        let mut segments = SyncedSegments::new(setup.dir.clone());
        create::database(&setup, segments.frame(genesis)?)?;
        let store = Inspected::new(setup.database(), source.blocks.clone())?.open()?;
        Ok(Self { job, source, segments, chain: Chain::load(setup, store)?, fed: 0, temporary })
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
        if self.chain.room.is_blocked() {
            return Err(StorageError::NoRoom);
        }
        if stepped || self.fed < self.job.top.height {
            return Ok(false);
        }
        match self.chain.execution.faults.front() {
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
        let location = view.location(&key)?;
        let block = view.blocks.block(&key, &location)?;
        let block = block.ok_or_else(|| StorageError::Unreadable { block: key.to_string() })?;
        match self.chain.accept(block.into(), Source::OnDisk(self.segments.frame(location)?))? {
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
