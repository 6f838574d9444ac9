//! The chain's side of a deep reorganization: asking for a replay, and taking its undo data.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::Chain;
use super::choice::Course;
use super::plan::STEP_BLOCKS;
use super::replay::Rebuilt;
use crate::error::{Result, StorageError};
use crate::store::{Action, BlockKey, Unusable};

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

#[derive(Default)]
pub(super) struct Deep {
    pub job: Option<ReplayJob>,
    jobs: u64,
    rebuilt: Option<Rebuilt>,
    /// The height of a canonical block whose undo data is damaged.
    pub damaged: Option<u64>,
    /// The heights whose undo data this move has taken from a replay.
    copied: Option<RangeInclusive<u64>>,
    pub failure: Option<Failure>,
}

/// Why the last replay failed, and when the next may start.
pub(super) struct Failure {
    pub cause: String,
    delay: Duration,
    retry_at: Duration,
}

impl Deep {
    pub fn is_rebuilt(&self) -> bool {
        self.rebuilt.is_some()
    }

    pub fn move_ended(&mut self) {
        self.copied = None;
    }
}

impl Chain {
    /// Canonical blocks up to this height cannot be disconnected.
    pub(super) fn undo_floor(&self) -> u64 {
        self.store.metadata().undo_pruned.max(self.deep.damaged.unwrap_or(0))
    }

    /// The replay that the chain waits for. One that is no longer this job should stop.
    pub fn wanted_replay(&self) -> Option<ReplayJob> {
        self.deep.job.filter(|_| !self.deep.is_rebuilt())
    }

    /// Starts, keeps or gives up the replay, as the course needs.
    pub(super) fn steer_replay(&mut self, course: &Course) {
        let Some(fork_height) = course.deep_fork else {
            // Damage that no move runs into is found again by the next that does.
            self.deep =
                Deep { jobs: self.deep.jobs, copied: self.deep.copied.take(), ..Deep::default() };
            return;
        };
        let floor = self.undo_floor();
        let serves = |job: &ReplayJob| {
            job.fork_height <= fork_height
                && job.top.height >= floor
                && self.index.fork(job.top) == job.top
        };
        if self.deep.job.as_ref().is_some_and(serves) {
            return;
        }
        (self.deep.job, self.deep.rebuilt) = (None, None);
        let backing_off = self
            .deep
            .failure
            .as_ref()
            .is_some_and(|failure| self.setup.clock.uptime() < failure.retry_at);
        if let Some(top) = self.index.canonical(floor).filter(|_| !backing_off) {
            log::warn!(
                "the best branch forks at height {fork_height}, and there is no undo data up to height \
                 {floor}: replaying the chain from genesis to rebuild it"
            );
            self.deep.jobs += 1;
            self.deep.job = Some(ReplayJob { serial: self.deep.jobs, fork_height, top });
        }
    }

    pub fn replay_ended(&mut self, job: ReplayJob, result: Result<Rebuilt>) {
        if self.deep.job != Some(job) {
            return;
        }
        match result {
            Ok(rebuilt) => (self.deep.rebuilt, self.deep.failure) = (Some(rebuilt), None),
            Err(error) => {
                let delay = self
                    .deep
                    .failure
                    .as_ref()
                    .map_or(FIRST_RETRY, |last| LONGEST_RETRY.min(last.delay * 2));
                log::warn!(
                    "the replay failed, and is tried again in {} s: {error}",
                    delay.as_secs()
                );
                self.deep.job = None;
                self.deep.failure = Some(Failure {
                    cause: error.to_string(),
                    delay,
                    retry_at: self.setup.clock.uptime() + delay,
                });
            }
        }
    }

    /// Copies from the top down, so that every commit leaves undo data without a gap.
    pub(super) fn copy_undo(&mut self, course: &Course) -> Result<()> {
        let (Some(rebuilt), Some(job), Some(fork_height)) =
            (&self.deep.rebuilt, self.deep.job, course.deep_fork)
        else {
            return Ok(());
        };
        let floor = self.undo_floor();
        let new_floor = fork_height.max(floor.saturating_sub(STEP_BLOCKS));
        let blocks = (new_floor + 1..=floor)
            .rev()
            .filter_map(|height| self.index.canonical(height))
            .collect();
        self.commit(
            Action::CopyUndo { from: rebuilt.reader().clone(), blocks },
            self.setup.clock.uptime(),
            None,
        )?;
        self.deep.copied = Some(new_floor + 1..=job.top.height);
        self.deep.damaged = self.deep.damaged.and((new_floor > fork_height).then_some(new_floor));
        Ok(())
    }

    /// A disconnect did not reach the parent's root. The block files can make that data again.
    pub(super) fn undo_is_damaged(&mut self, Unusable { block, cause }: Unusable) -> Result<()> {
        if self.deep.copied.as_ref().is_some_and(|copied| copied.contains(&block.height)) {
            // The undo data is fresh, so the damage is in the state that it was applied to.
            return Err(cause);
        }
        let cause = if let StorageError::Damaged(what) = cause { what } else { cause.to_string() };
        log::error!(
            "cannot disconnect {block}, so the node stays on its tip until a replay has rebuilt its undo data: {cause}"
        );
        self.deep.damaged = Some(block.height);
        Ok(())
    }
}
