//! Deciding the next step. Nothing here reads the disk or changes anything.

use super::Chain;
use super::choice::Course;
use crate::store::{BlockKey, Crossing};

/// The most blocks that a step disconnects, or connects by their redo data.
pub(super) const STEP_BLOCKS: u64 = 64;
/// The most that a step executes, if its memory and its time allow.
const EXECUTE_BLOCKS: u64 = 16_384;
/// Blocks settle in multiples of this.
const SETTLE_BLOCKS: u64 = 64;
const PRUNE_BLOCKS: u64 = 512;
/// More frames than this are indexed by a commit of their own, so that their sender can go on
/// while they are executed.
const FRAMES_WITH_EXECUTION: usize = 8;

#[derive(Debug)]
pub(super) enum Plan {
    /// Commit the frames that wait.
    Index,
    Unsettle {
        height: u64,
    },
    CopyUndo,
    Disconnect(Vec<Crossing>),
    Redo(Vec<Crossing>),
    Execute(Vec<BlockKey>),
    EndMove,
    Prune {
        height: u64,
    },
    Settle {
        height: u64,
    },
    Forget,
    ForgetUnreadable(BlockKey),
    Rest,
}

impl Chain {
    pub(super) fn next_step(&self, course: &Course) -> Plan {
        match (self.next_action(course), self.unwritten.frames.len()) {
            (plan, 0) | (plan @ Plan::Execute(_), ..=FRAMES_WITH_EXECUTION) => plan,
            _ => Plan::Index,
        }
    }

    fn next_action(&self, course: &Course) -> Plan {
        if let Some(block) =
            self.unreadable_side.iter().find(|block| !self.intake.is_appending(block))
        {
            return Plan::ForgetUnreadable(*block);
        }
        let (tip, fork) = (self.index.tip, self.index.fork(course.target));
        let header_fork = self.index.fork(self.best_header()).height;
        let lowest_fork = fork.height.min(header_fork).min(course.deep_fork.unwrap_or(u64::MAX));
        if lowest_fork < self.index.settled.height {
            return Plan::Unsettle { height: lowest_fork };
        }
        if self.room.is_blocked() {
            return Plan::Rest;
        }
        if course.deep_fork.is_some() && self.deep.is_rebuilt() {
            return Plan::CopyUndo;
        }
        if fork != tip {
            let count = STEP_BLOCKS.min(self.room.step_blocks);
            let blocks = self.index.path(tip, fork.height.max(tip.height.saturating_sub(count)));
            return Plan::Disconnect(
                blocks.iter().rev().filter_map(|block| self.crossing(block, true)).collect(),
            );
        }
        // What a move or a replay may still need stays until it ends.
        let undisturbed = course.deep_fork.is_none()
            && self.moving_from.is_none_or(|origin| origin.left.is_none());
        let tidying = || self.next_tidying(header_fork).filter(|_| undisturbed);
        match course.target.height - tip.height {
            0 if self.moving_from.is_some() && course.deep_fork.is_none() => Plan::EndMove,
            0 => tidying().unwrap_or(Plan::Rest),
            // A new block does not wait for tidying, but a long backlog does, or memory would grow with it.
            1..=STEP_BLOCKS => self.next_connection(&course.target),
            _ => tidying().unwrap_or_else(|| self.next_connection(&course.target)),
        }
    }

    fn next_connection(&self, target: &BlockKey) -> Plan {
        let height = self.index.tip.height;
        let next = |count: u64| {
            let count = count.min(self.room.step_blocks);
            self.index.path(self.index.ancestor(*target, height + count), height).into_iter()
        };
        let redo = next(STEP_BLOCKS).take_while(|block| self.redo.contains(block));
        let redo: Vec<_> = redo.filter_map(|block| self.crossing(&block, false)).collect();
        match redo.is_empty() {
            true => Plan::Execute(
                next(EXECUTE_BLOCKS).take_while(|block| !self.redo.contains(block)).collect(),
            ),
            false => Plan::Redo(redo),
        }
    }

    fn crossing(&self, block: &BlockKey, undoing: bool) -> Option<Crossing> {
        let tip = if undoing { self.index.get(block)?.parent() } else { *block };
        Some(Crossing { block: *block, tip, state_root: self.index.get(&tip)?.header.state_root })
    }

    fn next_tidying(&self, header_fork: u64) -> Option<Plan> {
        let (tip, settled) = (self.index.tip.height, self.index.settled.height);
        let (pruned, prune_to) = (self.store.metadata().undo_pruned, self.setup.prune_to(tip));
        let lowest_held = tip.saturating_sub(self.setup.held_blocks());
        let settling =
            lowest_held.min(header_fork).saturating_sub(settled) / SETTLE_BLOCKS * SETTLE_BLOCKS;
        if pruned < prune_to {
            Some(Plan::Prune { height: prune_to.min(pruned + PRUNE_BLOCKS) })
        } else if lowest_held < settled {
            // The window was widened, or the chain got shorter.
            Some(Plan::Unsettle { height: lowest_held / SETTLE_BLOCKS * SETTLE_BLOCKS })
        } else if settling > 0 {
            Some(Plan::Settle { height: settled + settling })
        } else {
            (self.forget_due && !self.expecting_frames).then_some(Plan::Forget)
        }
    }
}
