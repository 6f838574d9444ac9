//! What the chain shows of itself: an immutable picture of what is committed, and its warnings.

use std::sync::Arc;

use super::deep::ReplayJob;

use super::lineage::Known;
use super::{Chain, Recovery, Tip};

use crate::execute::Fault;
use crate::protocol::{BlockId, Limits, Work};
use crate::store::{BlockKey, Forcing, Metadata, describe_stray};
use crate::warning::{Cause, Warning};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Summary {
    pub metadata: Metadata,
    pub work: Work,
    pub tip_time_ms: u64,
    pub limits: Limits,
    /// Of the votes in up to three epochs, the tip's last. `None` if their headers cannot be read.
    pub medians: Option<Vec<Limits>>,
    pub best_header: BlockKey,
    /// The best header is over a block ahead, on a branch that the tip is going to follow.
    pub behind: bool,
    pub held_headers: u64,
    pub marks: Vec<BlockId>,
    pub branches: u64,
    /// `None` if there are many: [`Chain::list_tips`] has them.
    pub tips: Option<Arc<[Tip]>>,
    /// More steps are about to move the tip.
    pub moving: bool,
    /// The replay that a move waits for.
    pub replay: Option<ReplayJob>,
    /// Why a move waits for a replay that is not running.
    pub replay_failure: Option<String>,
    /// False while the disk is too full.
    pub storing: bool,
    /// The tip waits for room on the disk.
    pub blocked: bool,
    pub warnings: Vec<Warning>,
    /// Why the latest failed blocks failed.
    pub faults: Vec<(BlockKey, Fault)>,
    pub forcing: Forcing,
    pub recovery: Recovery,
}

impl Chain {
    /// `None` while frames wait for their commit: the index is then ahead of the database.
    pub fn summary(&self) -> Option<Summary> {
        let tip = self.index.get(&self.index.tip).filter(|_| self.unwritten.frames.is_empty())?;
        let (course, best_header) = (self.course(), self.best_header());
        let replay_failure = self.deep.failure.as_ref().map(|failure| failure.cause.clone());
        let replay_due = course.deep_fork.is_some()
            && self.wanted_replay().is_none()
            && replay_failure.is_none();
        let heading = course.target != self.index.tip
            || replay_due
            || (self.moving_from.is_some() && course.deep_fork.is_none());
        let (known, genesis) =
            (Known::new(&self.index, self.reader()), &self.setup.network.genesis);
        Some(Summary {
            metadata: self.store.metadata().clone(),
            work: tip.work,
            tip_time_ms: tip.header.time_ms,
            limits: tip.limits,
            medians: self.tally.lock().medians(&known, genesis, self.index.tip).ok(),
            best_header,
            behind: best_header.height > self.index.tip.height + 1
                && self.is_eligible(&best_header),
            held_headers: self.index.len() as u64,
            marks: self.index.marks().iter().copied().collect(),
            branches: self.branches(),
            tips: self.tips_at_hand(),
            moving: heading && !self.room.is_blocked(),
            replay: self.wanted_replay(),
            replay_failure,
            storing: self.room.is_storing(),
            blocked: self.room.is_blocked(),
            warnings: self.warnings(),
            faults: self.faults.iter().cloned().collect(),
            forcing: self.store.forcing(),
            recovery: self.recovery.clone(),
        })
    }

    fn warnings(&self) -> Vec<Warning> {
        let replay = |text| Cause::Replay.warning(text);
        let damaged_undo = self.deep.damaged.map(|height| {
            replay(format!(
                "the undo data at height {height} is damaged, and a replay is to rebuild it"
            ))
        });
        let replaying = match (&self.deep.failure, self.wanted_replay()) {
            (Some(failure), _) => {
                Some(format!("a better branch waits for a replay, which failed: {}", failure.cause))
            }
            (None, job) => job.map(|job| {
                format!(
                    "the best branch forks at height {}, and waits for a replay from genesis",
                    job.fork_height
                )
            }),
        };
        let warnings = [
            self.failed_branch_warning(),
            self.low_disk_warning(),
            damaged_undo,
            replaying.map(replay),
            self.withheld_warning(),
        ];
        let strays = self.strays.iter().map(|file| describe_stray(&self.setup.dir, *file).into());
        warnings.into_iter().flatten().chain(strays).collect()
    }

    /// Once, when the warning begins.
    pub(super) fn log_failed_branch(&mut self) {
        let warning = self.failed_branch_warning();
        if let Some(warning) = warning.as_ref().filter(|_| !self.failure_logged) {
            log::warn!("{}", warning.text);
        }
        self.failure_logged = warning.is_some();
    }
}
