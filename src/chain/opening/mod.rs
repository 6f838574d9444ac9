//! Restarts: from whatever reached the disk to a chain that can serve.

mod create;
mod fills;
mod load;
mod recover;

use std::sync::Arc;
use std::time::Duration;

pub(super) use create::create_database;
pub use create::{GENESIS_END, create, create_first_segment};
use serde::{Deserialize, Serialize};

use super::replay::{self, Replay};
use super::{Chain, Setup, pace};
use crate::disk::Site;
use crate::error::{Result, StorageError};
use crate::store::{
    BlockReader, BlockWriter, Inspected, Mend, Reason, Store, Tail, describe_stray, segment_name,
};

/// Opening connects for this long, which is more than a crash can leave to do again. A longer
/// backlog is connected while the node serves.
const CONNECT_TIME: Duration = Duration::from_secs(11);

/// How far opening moves the tip.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Opening {
    /// Back to where it was.
    Connect,
    /// Not at all, so that a mark can come before a block that should not be executed.
    Hold,
}

/// What the last start replayed, truncated or repaired.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recovery {
    /// Frames past the cursor that were stored again.
    pub replayed_frames: u64,
    /// Frames past the cursor that were refused, or whose parent never came.
    pub passed_over_frames: u64,
    pub truncated_bytes: u64,
    pub repairs: Vec<String>,
}

impl Recovery {
    const REPAIRS_LISTED: usize = 100;

    pub(super) fn repair(&mut self, what: String) {
        log::warn!("{what}");
        if self.repairs.len() < Self::REPAIRS_LISTED {
            self.repairs.push(what);
        }
    }
}

impl Chain {
    /// Opens the chain in a data directory, creating it if there is none. The caller holds the lock.
    pub fn open(setup: Setup, opening: Opening) -> Result<(Self, BlockWriter)> {
        let (dir, chain_id) = (setup.dir.clone(), setup.network.chain_id);
        let clock = setup.clock.clone();
        let deadline = clock.uptime() + CONNECT_TIME;
        // A killed node may have renamed a file, and not lived to sync that.
        dir.sync_dir(".", Site::OpeningDirectory)?;
        let database = dir.resolve(&setup.settings.store.file);
        if database != setup.settings.store.file && dir.exists(&setup.settings.store.file)? {
            dir.sync_parent(&database, Site::OpeningDirectory)?;
        }
        create(&setup)?;

        // Whatever can be refused is refused before anything is opened for writing.
        let (files, blocks) = (setup.block_files(), Arc::new(BlockReader::new(dir.clone())));
        let mut inspected = Inspected::new(&dir, &setup.settings.store, &chain_id, blocks)?;
        let cursor = inspected.cursor()?;
        let (older, numbered) = (inspected.check_older(&files)?, files.list(Some(cursor.file))?);
        let mut tail = Tail::open(&files, &numbered.segments, cursor)?;
        tail.foreign = inspected.foreign(&files, &numbered.segments)?;
        let mut store = inspected.open()?;
        replay::remove_leftovers(&dir)?;

        let mut recovery = Recovery::default();
        older.problems.into_iter().for_each(|problem| recovery.repair(problem));
        numbered.strays.iter().for_each(|file| log::warn!("{}", describe_stray(&dir, *file)));
        older.mends.iter().try_for_each(|mend| mend.apply(&files))?;
        let (writer, mends) = tail.mend()?;
        for mend in older.mends.into_iter().chain(mends) {
            let outcome = match mend {
                Mend::Header { .. } => "written again",
                Mend::Truncate { bytes, .. } => {
                    recovery.truncated_bytes += bytes;
                    "truncated"
                }
                Mend::Skip { .. } => "skipped",
            };
            recovery.repair(format!("{mend}: {outcome}"));
        }
        fills::run(&setup, &mut store, &mut recovery)?;

        let mut chain = Self { recovery, strays: numbered.strays, ..Self::load(setup, store)? };
        chain.load_marks()?;
        chain.pace.step_time = pace::OPENING_STEP;
        let connecting = opening == Opening::Connect;
        chain.recover(&mut tail, &mut |chain, _| Ok(connecting && chain.step(&|| false)?))?;
        // The deadline shortens the last step, but never gives one up: that could cost the old tip.
        while connecting && let Some(left) = deadline.checked_sub(clock.uptime()) {
            chain.pace.step_time = left.min(pace::OPENING_STEP);
            if !chain.step(&|| false)? {
                break;
            }
            chain.setup.vm.check_stop()?;
        }
        chain.pace.step_time = pace::LONG_STEP;
        chain.force(Reason::Opening)?;
        chain.check_disk()?;
        Ok((chain, writer))
    }

    /// Builds the database that `setup` names from these segments, or carries on with one begun
    /// before. It changes no block file. `progress` gets the bytes of them passed, and in all.
    pub fn rebuild(
        setup: Setup,
        segments: &[u32],
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Self> {
        let (dir, chain_id) = (setup.dir.clone(), setup.network.chain_id);
        replay::remove_leftovers(&dir)?;
        if !dir.exists(&setup.settings.store.file)? {
            create_database(&setup)?;
        }
        let store = Store::open(
            &dir,
            &setup.settings.store,
            &chain_id,
            Arc::new(BlockReader::new(dir.clone())),
        )?;
        let files = setup.block_files();
        let mut tail = Tail::open(&files, segments, store.metadata().cursor)?;
        tail.foreign = files.breaks(segments)?;
        for name in tail.foreign.iter().map(|file| segment_name(*file)) {
            log::warn!(
                "{name} does not continue the file before it, so it is read as a peer's blocks are"
            );
        }
        let mut chain = Self::load(setup, store)?;
        chain.load_marks()?;
        let mut step = |chain: &mut Self, tail: &Tail| {
            let (passed, total) = tail.progress();
            progress(passed, total);
            chain.setup.check_room("a reindex", 0)?;
            chain.step_or_replay()
        };
        chain.recover(&mut tail, &mut step)?;
        while step(&mut chain, &tail)? {}
        tail.damage().iter().for_each(|damage| chain.recovery.repair(format!("{damage}: skipped")));
        chain.force(Reason::Shutdown)?;
        // The next start would take the cursor's file for its own, and append to it.
        if segments.last().is_some_and(|last| tail.foreign.contains(last)) {
            tail.writer()?;
        }
        Ok(chain)
    }

    /// As `step`, but a replay that is wanted runs here and now.
    pub fn step_or_replay(&mut self) -> Result<bool> {
        self.setup.vm.check_stop()?;
        let stepped = self.step(&|| false)?;
        if self.is_blocked() {
            return Err(StorageError::NoRoom);
        }
        let Some(job) = self.wanted_replay().filter(|_| !stepped) else { return Ok(stepped) };
        let rebuilt = Replay::run(&self.setup, self.reader().clone(), job)?;
        self.replay_ended(job, Ok(rebuilt));
        Ok(true)
    }
}
