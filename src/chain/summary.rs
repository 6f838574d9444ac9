//! What the chain shows of itself: an immutable picture of what is committed, and its warnings.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Chain;
use super::index::{Index, Tip};
use super::replays::ReplayJob;
use super::tally::Tally;
use crate::execute::Fault;
use crate::protocol::{BlockId, Limits, Work};
use crate::signal::Published;
use crate::store::{BlockKey, Forcing, Metadata, Move};
use crate::warning::Warning;

/// Every summary lists up to this many. More are listed only when someone asks.
const FEW_BRANCHES: u64 = 32;
/// How often progress is logged while catching up.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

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

/// What it takes to make summaries, and where they go.
#[derive(Default)]
pub(super) struct Publisher {
    /// `None` while nobody looks, as during opening and in a replay.
    shown: Option<Arc<Published<Summary>>>,
    pub recovery: Recovery,
    /// About files that opening found in `blocks/` and left alone.
    pub strays: Vec<String>,
    tally: RefCell<Tally>,
    /// The last list that was asked for, with the index's version then.
    listed_tips: Option<(u64, Arc<[Tip]>)>,
    has_logged_failure: bool,
    progress_logged_at: Duration,
}

impl Publisher {
    /// The ends of the branches, if listing them takes no time to speak of.
    fn tips_at_hand(&self, index: &Index) -> Option<Arc<[Tip]>> {
        match &self.listed_tips {
            Some((version, tips)) if *version == index.version() => Some(tips.clone()),
            _ => (index.branches() <= FEW_BRANCHES).then(|| index.tips()),
        }
    }

    /// Once, when the warning begins.
    pub fn log_failed_branch(&mut self, warning: Option<Warning>) {
        if let Some(warning) = warning.as_ref().filter(|_| !self.has_logged_failure) {
            log::warn!("{}", warning.text);
        }
        self.has_logged_failure = warning.is_some();
    }

    fn log_progress(&mut self, summary: &Summary, now: Duration) {
        let (tip, best) = (summary.metadata.tip, summary.best_header);
        // A move that disconnected blocks has a report of its own.
        if best == tip && !summary.metadata.current_move.is_some_and(Move::has_disconnected) {
            log::info!("connected {tip}");
        } else if best != tip && now >= self.progress_logged_at + PROGRESS_INTERVAL {
            log::info!("at height {}, heading for height {}", tip.height, best.height);
            self.progress_logged_at = now;
        }
    }
}

impl Chain {
    /// From now on a summary is published here after every change. Call it between steps.
    pub fn start_publishing(&mut self) -> Option<Arc<Published<Summary>>> {
        self.publisher.shown = Some(Arc::new(Published::new(self.summary()?)));
        self.publisher.shown.clone()
    }

    pub(super) fn publish(&mut self) {
        let Some(shown) = self.publisher.shown.clone() else { return };
        let Some(summary) = self.summary().filter(|summary| *summary != *shown.get()) else {
            return;
        };
        if summary.metadata.tip != shown.get().metadata.tip {
            self.publisher.log_progress(&summary, self.setup.clock.uptime());
        }
        shown.set(summary);
    }

    /// What opening replayed, truncated or repaired.
    pub fn recovery(&self) -> &Recovery {
        &self.publisher.recovery
    }

    pub fn list_tips(&mut self) -> Arc<[Tip]> {
        let tips = self.publisher.tips_at_hand(&self.index).unwrap_or_else(|| self.index.tips());
        self.publisher.listed_tips = Some((self.index.version(), tips.clone()));
        tips
    }

    /// For [`Self::summary`], which knows when one may be shown.
    pub(super) fn summarize(&self) -> Option<Summary> {
        let Self { setup, store, index, intake, replays, room, publisher, .. } = self;
        let tip = index.get(&index.tip)?;
        let (target, best_header) = (index.target(), index.best_header());
        let has_steps = match target.deep_fork {
            // One that starts a replay, or copies from it.
            Some(_) => replays.wanted().is_none() && replays.failure().is_none(),
            None => index.current_move.is_some(),
        };
        let warnings = [intake.refused.warning(index), room.warning()].into_iter().flatten();
        let warnings =
            warnings.chain(replays.warnings(index)).chain(self.header_sync.withheld.warning(index));
        Some(Summary {
            metadata: store.metadata().clone(),
            work: tip.work,
            tip_time_ms: tip.header.time_ms,
            limits: tip.limits,
            medians: publisher
                .tally
                .borrow_mut()
                .medians(&intake.known(index), &setup.network.genesis, index.tip)
                .ok(),
            best_header,
            behind: best_header.height > index.tip.height + 1 && index.is_eligible(&best_header),
            held_headers: index.len() as u64,
            marks: index.marks().iter().copied().collect(),
            branches: index.branches(),
            tips: publisher.tips_at_hand(index),
            moving: (target.block != index.tip || has_steps) && !room.is_blocked(),
            replay: replays.wanted(),
            replay_failure: replays.failure(),
            storing: room.is_storing(),
            blocked: room.is_blocked(),
            warnings: warnings.chain(publisher.strays.iter().cloned().map(Warning::from)).collect(),
            faults: self.execution.faults.iter().cloned().collect(),
            forcing: store.forcing(),
            recovery: publisher.recovery.clone(),
        })
    }
}
