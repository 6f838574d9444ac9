//! Deciding the next step. Nothing here reads the disk or changes anything.

use std::collections::BTreeSet;

use super::execution::Execution;
use super::index::{Index, Target};
use super::intake::Intake;
use super::replays::Replays;
use super::retention::Retention;
use super::room::Room;
use super::settings::Setup;
use crate::protocol::BlockId;
use crate::store::{BlockKey, Marks, Reader, TipChange};

/// The most blocks that a step disconnects, connects by their redo data, or copies undo data for.
const STEP_BLOCKS: u64 = 64;
/// The most that a step executes, if its memory and its time allow.
const EXECUTE_BLOCKS: u64 = 16_384;
/// Blocks settle in multiples of this.
const SETTLE_BLOCKS: u64 = 64;
const UNSETTLE_BLOCKS: u64 = 16_384;
const PRUNE_BLOCKS: u64 = 512;
/// More frames than this are indexed by a commit of their own, so that their sender can go on
/// while they are executed.
const FRAMES_WITH_EXECUTION: usize = 8;

pub(super) enum Plan {
    /// Only what every commit does: index the frames that are synced.
    Index,
    Disconnect(Vec<TipChange>),
    Redo(Vec<TipChange>),
    Execute(Vec<BlockKey>),
    EndMove,
    /// New marks, and the blocks whose failures are cleared.
    Mark(Marks, BTreeSet<BlockId>),
    /// Moves the settled height to this one, up or down.
    Settle(u64),
    Prune(u64),
    Forget,
    ForgetUnreadable(BlockKey),
    DropRedo(BlockKey),
    CopyUndo(Reader, Vec<BlockKey>),
}

impl Plan {
    /// A step that lowers the settled height toward `height`.
    pub fn unsettle(index: &Index, height: u64) -> Self {
        Self::Settle(height.max(index.settled.height.saturating_sub(UNSETTLE_BLOCKS)))
    }
}

/// All that a plan depends on.
pub(super) struct Planner<'a> {
    pub setup: &'a Setup,
    pub index: &'a Index,
    pub intake: &'a Intake,
    pub execution: &'a Execution,
    pub retention: &'a Retention,
    pub replays: &'a Replays,
    pub room: &'a Room,
}

impl Planner<'_> {
    /// `None` if there is nothing to do.
    pub fn next(&self, target: &Target) -> Option<Plan> {
        match (self.next_action(target), self.intake.queue.synced.frames.len()) {
            (plan, 0) => plan,
            // A suspect's frame is indexed first, since damage may prevent any verdict on it.
            (Some(Plan::Execute(blocks)), ..=FRAMES_WITH_EXECUTION)
                if !self.execution.has_suspect_among(&blocks) =>
            {
                Some(Plan::Execute(blocks))
            }
            _ => Some(Plan::Index),
        }
    }

    fn next_action(&self, target: &Target) -> Option<Plan> {
        let Self { index, retention, .. } = self;
        if let Some(block) =
            retention.unreadable.iter().find(|block| !self.intake.queue.is_appending(block))
        {
            return Some(Plan::ForgetUnreadable(*block));
        }
        if let Some(block) = retention.damaged_redo {
            return Some(Plan::DropRedo(block));
        }
        let (tip, fork) = (index.tip, index.fork(target.block));
        let header_fork = index.fork(index.best_header()).height;
        let lowest_fork = fork.height.min(header_fork).min(target.deep_fork.unwrap_or(u64::MAX));
        if lowest_fork < index.settled.height {
            return Some(Plan::unsettle(index, lowest_fork));
        }
        if self.room.is_blocked() {
            return None;
        }
        if let Some((deep_fork, replayed)) = target.deep_fork.zip(self.replays.rebuilt()) {
            // From the top down, so that every commit leaves undo data without a gap.
            let heights = (deep_fork + 1..=index.undo_floor()).rev().take(STEP_BLOCKS as usize);
            let blocks = heights.filter_map(|height| index.canonical(height));
            return Some(Plan::CopyUndo(replayed.clone(), blocks.collect()));
        }
        if fork != tip {
            let count = STEP_BLOCKS.min(self.room.step_blocks);
            let blocks = index.path(tip, fork.height.max(tip.height.saturating_sub(count)));
            let changes = blocks.iter().rev().filter_map(|block| self.tip_change(block, true));
            return Some(Plan::Disconnect(changes.collect()));
        }
        // Nothing is dropped that a reorganization or a replay may still need.
        let may_drop = target.deep_fork.is_none() && !index.is_reorganizing();
        let retention = || self.next_retention(header_fork).filter(|_| may_drop);
        match target.block.height - tip.height {
            0 if index.current_move.is_some() && target.deep_fork.is_none() => Some(Plan::EndMove),
            0 => retention(),
            // A new block does not wait for retention, but a long backlog does, or memory would grow with it.
            1..=STEP_BLOCKS => Some(self.next_connection(target.block)),
            _ => retention().or_else(|| Some(self.next_connection(target.block))),
        }
    }

    fn next_connection(&self, target: BlockKey) -> Plan {
        let height = self.index.tip.height;
        let next = |count: u64| {
            let count = count.min(self.room.step_blocks);
            self.index.path(self.index.ancestor(target, height + count), height).into_iter()
        };
        let has_redo = |block: &BlockKey| self.retention.redo.contains(block);
        let redo = next(STEP_BLOCKS)
            .take_while(has_redo)
            .filter_map(|block| self.tip_change(&block, false));
        match redo.collect::<Vec<_>>() {
            redo if !redo.is_empty() => Plan::Redo(redo),
            _ => Plan::Execute(next(EXECUTE_BLOCKS).take_while(|block| !has_redo(block)).collect()),
        }
    }

    fn tip_change(&self, block: &BlockKey, undoing: bool) -> Option<TipChange> {
        let tip = if undoing { self.index.get(block)?.parent() } else { *block };
        Some(TipChange { block: *block, tip, state_root: self.index.get(&tip)?.header.state_root })
    }

    fn next_retention(&self, header_fork: u64) -> Option<Plan> {
        let (tip, settled) = (self.index.tip.height, self.index.settled.height);
        let (pruned, prune_to) = (self.index.undo_pruned, self.setup.prune_to(tip));
        let lowest_held = tip.saturating_sub(self.setup.held_blocks());
        let settling =
            lowest_held.min(header_fork).saturating_sub(settled) / SETTLE_BLOCKS * SETTLE_BLOCKS;
        if pruned < prune_to {
            Some(Plan::Prune(prune_to.min(pruned + PRUNE_BLOCKS)))
        } else if lowest_held < settled {
            // The window was widened, or the chain got shorter.
            Some(Plan::unsettle(self.index, lowest_held / SETTLE_BLOCKS * SETTLE_BLOCKS))
        } else if settling > 0 {
            Some(Plan::Settle(settled + settling))
        } else {
            self.retention.is_due_to_forget().then_some(Plan::Forget)
        }
    }
}
