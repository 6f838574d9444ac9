//! What the chain shows of itself: an immutable picture of what is committed, and its warnings.

use serde::{Deserialize, Serialize};

use super::deep::ReplayJob;
use super::index::Class;
use super::lineage::Known;
use super::{Chain, Recovery};
use crate::error::Result;
use crate::execute::Fault;
use crate::protocol::{BlockId, Limits, Work};
use crate::store::{BlockKey, Forcing, Metadata, Reason, Status};

/// A failed branch with more than this many blocks of work over the tip needs the operator.
const INVALID_LEAD_BLOCKS: u64 = 6;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Snapshot {
    pub metadata: Metadata,
    pub work: Work,
    pub limits: Limits,
    /// Of the votes in up to three epochs, the tip's last. `None` if their headers cannot be read.
    pub medians: Option<Vec<Limits>>,
    pub best_header: BlockKey,
    /// The best header is over a block ahead, on a branch that the tip is going to follow.
    pub behind: bool,
    pub held_headers: u64,
    pub marks: Vec<BlockId>,
    pub tips: Vec<Tip>,
    /// More steps are about to move the tip.
    pub moving: bool,
    /// The replay that a move waits for.
    pub replay: Option<ReplayJob>,
    /// Why a move waits for a replay that is not running.
    pub replay_failure: Option<String>,
    /// False while the disk is too full.
    pub storing: bool,
    pub warnings: Vec<String>,
    /// Why the latest failed blocks failed.
    pub faults: Vec<(BlockKey, Fault)>,
    pub forcing: Forcing,
    pub recovery: Recovery,
}

/// The end of a branch.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tip {
    pub id: BlockId,
    pub height: u64,
    pub fork_height: u64,
    pub status: TipStatus,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TipStatus {
    /// The canonical chain.
    Active,
    Valid,
    Stored,
    /// Some block of the branch is not stored.
    Header,
    Invalid,
}

/// Conditions that are logged once, when they begin.
#[derive(Default)]
pub(super) struct Alarms {
    invalid_branch: bool,
    /// The free bytes, while they are under twice the reserve.
    low_disk: Option<u64>,
    no_room: bool,
}

impl Alarms {
    pub fn has_room(&self) -> bool {
        !self.no_room
    }
}

impl Chain {
    /// `None` while frames wait for their commit: the index is then ahead of the database.
    pub fn snapshot(&self) -> Option<Snapshot> {
        let tip = self.index.get(&self.index.tip).filter(|_| self.unwritten.frames.is_empty())?;
        let (course, best_header) = (self.course(), self.best_header());
        let replay_failure = self.deep.failure.as_ref().map(|failure| failure.cause.clone());
        let replay_due = course.deep_fork.is_some()
            && self.wanted_replay().is_none()
            && replay_failure.is_none();
        let warnings = [
            self.invalid_branch_warning(),
            self.low_disk_warning(),
            self.deep.damaged.map(|height| {
                format!(
                    "the undo data at height {height} is damaged, and a replay is to rebuild it"
                )
            }),
            replay_failure
                .as_ref()
                .map(|cause| format!("a better branch waits for a replay, which failed: {cause}")),
        ];
        let (known, genesis) =
            (Known::new(&self.index, self.reader()), &self.setup.network.genesis);
        Some(Snapshot {
            metadata: self.store.metadata().clone(),
            work: tip.work,
            limits: tip.limits,
            medians: self.tally.lock().medians(&known, genesis, self.index.tip).ok(),
            best_header,
            behind: best_header.height > self.index.tip.height + 1
                && self.is_eligible(&best_header),
            held_headers: self.index.len() as u64,
            marks: self.index.marks().iter().copied().collect(),
            tips: self.tips(),
            moving: course.target != self.index.tip
                || replay_due
                || (self.moving_from.is_some() && course.deep_fork.is_none()),
            replay: self.wanted_replay(),
            replay_failure,
            storing: self.alarms.has_room(),
            warnings: warnings.into_iter().flatten().collect(),
            faults: self.faults.iter().cloned().collect(),
            forcing: self.store.forcing(),
            recovery: self.recovery.clone(),
        })
    }

    /// The canonical tip, and then the other branches from the highest down.
    fn tips(&self) -> Vec<Tip> {
        let others = self.index.leaves().rev().filter(|block| **block != self.index.tip);
        let tip = |block: &BlockKey| {
            let entry = self.index.get(block)?;
            let status = match entry.class() {
                _ if entry.canonical => TipStatus::Active,
                Class::Connectable if entry.status == Status::Valid => TipStatus::Valid,
                Class::Connectable => TipStatus::Stored,
                Class::Incomplete => TipStatus::Header,
                Class::Failed | Class::Marked => TipStatus::Invalid,
            };
            Some(Tip {
                id: block.id,
                height: block.height,
                fork_height: self.index.fork(*block).height,
                status,
            })
        };
        [&self.index.tip].into_iter().chain(others).filter_map(tip).collect()
    }

    fn invalid_branch_warning(&self) -> Option<String> {
        let (work, block) = self.index.side(Class::Failed).next()?;
        let tip = self.index.get(&self.index.tip)?;
        (work > tip.work + Work::of(&tip.header.target).percent(100 * INVALID_LEAD_BLOCKS)).then(|| {
            format!(
                "a branch that failed validation here, up to {block}, has over {INVALID_LEAD_BLOCKS} blocks of \
                 work more than the tip: either most of the work goes to an invalid branch, or this node \
                 follows other rules than the network"
            )
        })
    }

    pub(super) fn alarm_on_invalid_branch(&mut self) {
        let warning = self.invalid_branch_warning();
        if let Some(warning) = warning.as_ref().filter(|_| !self.alarms.invalid_branch) {
            log::warn!("{warning}");
        }
        self.alarms.invalid_branch = warning.is_some();
    }

    fn low_disk_warning(&self) -> Option<String> {
        let (free, reserve) =
            (self.alarms.low_disk? >> 20, self.setup.settings.min_free_bytes >> 20);
        let consequence = if self.alarms.no_room {
            "no block is stored until there are"
        } else {
            "storing stops below"
        };
        Some(format!(
            "low disk: {free} MiB are free, and {consequence} {reserve} MiB (min_free_disk_mib)"
        ))
    }

    /// Measures the free space. Below the reserve, what there is gets forced while that still fits.
    pub fn check_disk(&mut self) -> Result<()> {
        let (free, reserve) = (self.setup.dir.free_bytes()?, self.setup.settings.min_free_bytes);
        let before = (self.alarms.low_disk.is_some(), self.alarms.no_room);
        self.alarms.low_disk = (free < reserve.saturating_mul(2)).then_some(free);
        self.alarms.no_room = free < reserve;
        if before != (self.alarms.low_disk.is_some(), self.alarms.no_room) {
            match self.low_disk_warning() {
                Some(warning) => log::warn!("{warning}"),
                None => log::info!("the disk has room again"),
            }
        }
        if self.alarms.no_room { self.force(Reason::LowDisk) } else { Ok(()) }
    }
}
