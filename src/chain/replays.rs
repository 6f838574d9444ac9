//! The chain's side of a deep reorganization: asking for a replay, and taking its undo data.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::index::Index;
use super::settings::Setup;
use crate::error::{Result, StorageError};
use crate::store::{BlockKey, DATABASE_FILE, Database, Reader, Store, Unusable};
use crate::warning::{Cause, Warning};

const FIRST_RETRY: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(3_600);

/// A replay from genesis up to `top` that keeps the undo data above `fork_height`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ReplayJob {
    /// Tells this job, and its file, from one that was given up.
    pub serial: u64,
    pub fork_height: u64,
    pub top: BlockKey,
}

/// Such as a replay's database. Dropping this removes its file, however the work ended.
pub struct Temporary(pub Database);

impl Temporary {
    pub(super) const PREFIX: &str = "replay-";

    /// On the disk of the node's database.
    pub fn beside(setup: &Setup, name: impl std::fmt::Display) -> Self {
        let mut database = setup.database();
        database.options.file =
            setup.dir.beside(DATABASE_FILE, &format!("{}{name}.redb", Self::PREFIX));
        Self(database)
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if let Err(error) = self.0.remove() {
            log::warn!("{error}; the next start removes it");
        }
    }
}

/// A finished replay: the undo data that its job asked for.
pub struct Rebuilt {
    pub(super) store: Store,
    pub(super) _temporary: Temporary,
}

impl Rebuilt {
    pub fn reader(&self) -> &Reader {
        self.store.reader()
    }
}

#[derive(Default)]
pub(super) struct Replays {
    job: Option<ReplayJob>,
    jobs: u64,
    /// Where the best branch forks now, which may be higher than when the job began.
    fork_height: u64,
    rebuilt: Option<Rebuilt>,
    /// The heights whose undo data this move has taken from a replay.
    copied: Option<RangeInclusive<u64>>,
    failure: Option<Failure>,
}

/// Why the last replay failed, and when the next may start.
struct Failure {
    cause: String,
    delay: Duration,
    retry_at: Duration,
}

impl Replays {
    /// The replay that the chain waits for. One that is no longer this job should stop.
    pub fn wanted(&self) -> Option<ReplayJob> {
        self.job.filter(|_| self.rebuilt.is_none())
    }

    pub fn rebuilt(&self) -> Option<&Reader> {
        self.rebuilt.as_ref().map(Rebuilt::reader)
    }

    pub fn failure(&self) -> Option<String> {
        self.failure.as_ref().map(|failure| failure.cause.clone())
    }

    /// Starts, keeps or gives up the replay, going by the fork of the branch that needs one.
    pub fn review(&mut self, index: &mut Index, deep_fork: Option<u64>, now: Duration) {
        let Some(fork_height) = deep_fork else {
            // Damage that no move runs into is found again by the next that does.
            index.damaged_undo = None;
            *self = Self { jobs: self.jobs, copied: self.copied.take(), ..Self::default() };
            return;
        };
        self.fork_height = fork_height;
        let floor = index.undo_floor();
        let serves = |job: ReplayJob| {
            job.fork_height <= fork_height
                && job.top.height >= floor
                && index.fork(job.top) == job.top
        };
        if self.job.is_some_and(serves) {
            return;
        }
        (self.job, self.rebuilt) = (None, None);
        let backing_off = self.failure.as_ref().is_some_and(|failure| now < failure.retry_at);
        if let Some(top) = index.canonical(floor).filter(|_| !backing_off) {
            log::warn!(
                "the best branch forks at height {fork_height}, and there is no undo data up to height \
                 {floor}: replaying the chain from genesis to rebuild it"
            );
            self.jobs += 1;
            self.job = Some(ReplayJob { serial: self.jobs, fork_height, top });
        }
    }

    pub fn ended(&mut self, job: ReplayJob, result: Result<Rebuilt>, now: Duration) {
        match result {
            _ if self.job != Some(job) => {}
            Ok(rebuilt) => (self.rebuilt, self.failure) = (Some(rebuilt), None),
            Err(error) => {
                let delay = self
                    .failure
                    .as_ref()
                    .map_or(FIRST_RETRY, |last| LONGEST_RETRY.min(last.delay * 2));
                log::warn!(
                    "the replay failed, and is tried again in {} s: {error}",
                    delay.as_secs()
                );
                let failure = Failure { cause: error.to_string(), delay, retry_at: now + delay };
                (self.job, self.failure) = (None, Some(failure));
            }
        }
    }

    /// The replay's undo data from height `lowest` up is now the node's.
    pub fn copied(&mut self, index: &mut Index, lowest: u64) {
        self.copied = self.job.map(|job| lowest..=job.top.height);
        index.damaged_undo =
            index.damaged_undo.and(Some(lowest - 1).filter(|floor| *floor > self.fork_height));
    }

    pub fn move_ended(&mut self) {
        self.copied = None;
    }

    /// A disconnect did not reach the parent's root. A replay can make that data again.
    pub fn undo_is_damaged(
        &self,
        index: &mut Index,
        Unusable { block, cause }: Unusable,
    ) -> Result<()> {
        if self.copied.as_ref().is_some_and(|copied| copied.contains(&block.height)) {
            // The undo data is fresh, so the damage is in the state that it was applied to.
            return Err(cause);
        }
        let cause = if let StorageError::Damaged(what) = cause { what } else { cause.to_string() };
        log::error!(
            "cannot disconnect {block}, so the node stays on its tip until a replay has rebuilt its undo data: {cause}"
        );
        index.damaged_undo = Some(block.height);
        Ok(())
    }

    pub fn warnings(&self, index: &Index) -> impl Iterator<Item = Warning> {
        let damaged = index.damaged_undo.map(|height| {
            format!("the undo data at height {height} is damaged, and a replay is to rebuild it")
        });
        let failed = self
            .failure()
            .map(|cause| format!("a better branch waits for a replay, which failed: {cause}"));
        let waiting = self.wanted().map(|ReplayJob { fork_height, .. }| {
            format!(
                "the best branch forks at height {fork_height}, and waits for a replay from genesis"
            )
        });
        damaged.into_iter().chain(failed.or(waiting)).map(|text| Cause::Replay.warning(text))
    }
}
