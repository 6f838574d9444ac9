//! What each kind of step does before its commit and after it. `step.rs` calls these in order.

use std::time::Duration;

use super::Chain;
use super::execution::Run;
use super::index::Index;
use super::plan::{Plan, Planner};
use crate::error::Result;
use crate::store::{
    Action, BlockKey, HeaderRow, Move, Reason, Reorganization, Signal, Status, Step, TipChange,
    Unusable,
};

/// A reorganization that replaces this many blocks is a deep one.
const DEEP_BLOCKS: u64 = 6;

impl Chain {
    /// The next step, if there is any.
    pub(super) fn plan(&mut self) -> Option<Plan> {
        self.has_stepped = true;
        self.retention.hear_of_unreadable(&self.index, self.store.reader());
        let target = self.index.target();
        self.replays.review(&mut self.index, target.deep_fork, self.setup.clock.uptime());
        let Self { setup, index, intake, execution, retention, replays, room, .. } = self;
        Planner { setup, index, intake, execution, retention, replays, room }.next(&target)
    }

    /// Does the reading and executing that a plan needs. `None` if nothing is left to commit.
    pub(super) fn prepare(
        &mut self,
        plan: Plan,
        operator_waits: Signal<'_>,
    ) -> Result<Option<Step>> {
        let mut statuses = vec![];
        let action = match plan {
            Plan::Index => Action::None,
            Plan::Disconnect(blocks) => Action::Disconnect(blocks),
            // Redo data would do without the body, but a canonical block must have one to serve.
            Plan::Redo(blocks) => match self.first_unreadable(&blocks)? {
                Some(block) => Action::ForgetUnreadable(block),
                None => Action::Redo(blocks),
            },
            Plan::Execute(blocks) => {
                let run =
                    self.execution.run(&self.intake.known(&self.index), &blocks, operator_waits)?;
                match run {
                    Run::Suspect => return Ok(None),
                    Run::Unreadable => Action::ForgetUnreadable(blocks[0]),
                    Run::Failed => {
                        statuses.push((blocks[0], Status::Failed));
                        Action::None
                    }
                    Run::Executed(executed) => {
                        if self.execution.is_slow_to_write() {
                            self.force(Reason::LargeStep)?;
                        }
                        statuses
                            .extend(executed.blocks.iter().map(|block| (*block, Status::Valid)));
                        Action::Execute(executed)
                    }
                }
            }
            Plan::EndMove => {
                Action::EndMove(report(&self.index, self.setup.clock.time_ms() / 1000))
            }
            Plan::Mark(marks, cleared) => {
                let failed = self.index.all().filter(|(block, _, status)| {
                    *status == Status::Failed && cleared.contains(&block.id)
                });
                statuses.extend(failed.map(|(block, ..)| (block, Status::Stored)));
                Action::Mark(marks)
            }
            Plan::Settle(height) => Action::Settle(height),
            Plan::Prune(height) => Action::Prune(height),
            Plan::Forget => match self.retention.choose_to_forget(&self.index, &self.intake) {
                stored if !stored.is_empty() => Action::Forget(stored),
                // Bare headers have no rows.
                _ => {
                    self.retention.forgot(&mut self.index, &mut self.intake);
                    return Ok(None);
                }
            },
            Plan::ForgetUnreadable(block) => Action::ForgetUnreadable(block),
            Plan::DropRedo(block) => Action::DropRedo(block),
            Plan::CopyUndo(replayed, blocks) => Action::CopyUndo(replayed, blocks),
        };
        let row = |(block, status)| Some((block, HeaderRow { status, ..self.index.row(&block)? }));
        Ok(Some(Step {
            statuses: statuses.into_iter().filter_map(row).collect(),
            current_move: move_after(&self.index, &action),
            reserve_bytes: self.room.reserve_for(&action)?,
            action,
        }))
    }

    fn first_unreadable(&self, blocks: &[TipChange]) -> Result<Option<BlockKey>> {
        for TipChange { block, .. } in blocks {
            let read = |at| self.reader().blocks.bytes(block, &at);
            if self.index.entry(block)?.location.map(read).transpose()?.flatten().is_none() {
                return Ok(Some(*block));
            }
        }
        Ok(None)
    }

    /// Brings memory in line with a step that is committed, and that `took` this long to write.
    pub(super) fn apply(&mut self, step: Step, took: Duration) -> Result<()> {
        let Self { store, index, intake, retention, replays, room, .. } = self;
        let (stored, reader) = (store.metadata(), store.reader());
        (index.current_move, index.undo_pruned) = (stored.current_move, stored.undo_pruned);
        intake.queue.committed();
        if step.reserve_bytes.is_some() {
            room.step_blocks = room.step_blocks.saturating_mul(2);
        }
        // `Index::connect` makes a block valid.
        let changed = step.statuses.iter().filter(|(_, row)| row.status != Status::Valid);
        changed.for_each(|(block, row)| index.set_status(block, row.status));

        let mut connect = |block: BlockKey| {
            retention.redo.remove(&block);
            index.connect(block);
            intake.queue.connected(
                index.get(&block).and_then(|entry| entry.location).map_or(0, |at| at.length),
            );
        };
        match step.action {
            Action::Execute(executed) => {
                executed.blocks.into_iter().for_each(connect);
                self.execution.wrote(took);
            }
            Action::Redo(blocks) => {
                let done =
                    blocks.iter().take_while(|change| change.block.height <= stored.tip.height);
                done.for_each(|change| connect(change.block));
            }
            Action::Disconnect(blocks) => {
                for change in
                    blocks.iter().take_while(|change| change.block.height > stored.tip.height)
                {
                    index.disconnect(change.tip);
                    retention.redo.insert(change.block);
                    reader.blocks.unreadable().renew(change.block);
                }
            }
            Action::EndMove(report) => {
                replays.move_ended();
                report.inspect(|report| self.announce(report));
            }
            Action::Mark(marks) => {
                index.set_marks(marks.ids);
                intake.held.drop_cleared_headers(index);
                intake.review_refused(index)?;
                room.try_again();
            }
            Action::None if !step.statuses.is_empty() => intake.review_refused(index)?,
            Action::Settle(_) => retention.settled(index, &reader.view()?)?,
            Action::Prune(height) => retention.pruned(height),
            Action::Forget(_) => retention.forgot(index, intake),
            Action::ForgetUnreadable(block) => retention.forgot_unreadable(index, &block),
            Action::DropRedo(block) => {
                retention.redo.remove(&block);
                retention.damaged_redo = None;
            }
            Action::CopyUndo(_, blocks) => {
                _ = blocks.last().inspect(|last| replays.copied(index, last.height))
            }
            Action::None
            | Action::CreateTables(_)
            | Action::Convert(_)
            | Action::RestoreTables(_)
            | Action::Fill(_) => {}
        }
        Ok(())
    }

    /// Notes why a step was not committed, so that the next plan is another.
    pub(super) fn note_unusable(&mut self, step: &Step, unusable: Unusable) -> Result<()> {
        match step.action {
            Action::Execute(_) => self.execution.suspect(unusable.block),
            Action::Disconnect(_) => self.replays.undo_is_damaged(&mut self.index, unusable),
            Action::Redo(_) => {
                log::warn!(
                    "the redo data of {} is damaged, so it is executed again",
                    unusable.block
                );
                self.retention.damaged_redo = Some(unusable.block);
                Ok(())
            }
            _ => Err(unusable.cause),
        }
    }

    /// The same, for a step that would have eaten into the disk's reserve.
    pub(super) fn note_no_room(&mut self) -> Result<()> {
        let had_forced = self.store.forcing().unforced_commits == 0;
        self.force(Reason::LowDisk)?;
        self.room.step_did_not_fit(had_forced)?;
        self.check_disk()
    }

    fn announce(&self, &Reorganization { replaced, fork_height, deep, .. }: &Reorganization) {
        self.setup.meters.reorganizations.observe(replaced as f64);
        let (level, deep) = if deep { (log::Level::Warn, "deep ") } else { (log::Level::Info, "") };
        let (blocks, tip) = (if replaced == 1 { "block" } else { "blocks" }, self.index.tip);
        log::log!(
            level,
            "{deep}reorganization: replaced {replaced} {blocks} above height {fork_height}; the tip is now {tip}"
        );
    }
}

/// The move that is under way once `action` is committed.
fn move_after(index: &Index, action: &Action) -> Option<Move> {
    let leaving = |disconnecting| Move::leaving(index.current_move, index.tip, disconnecting);
    match action {
        Action::Disconnect(_) => Some(leaving(true)),
        Action::Redo(_) => Some(leaving(false)),
        Action::Execute(executed) => {
            let target = index.target();
            let arrives =
                executed.blocks.last() == Some(&target.block) && target.deep_fork.is_none();
            // A move that only grew the tip has nothing to report, so it needs no step to end it.
            Some(leaving(false)).filter(|current| !arrives || current.has_disconnected())
        }
        Action::EndMove(_) => None,
        // In both cases the next start would not find where the move began, so that moves too.
        Action::Settle(height) => index.current_move.map(|current| Move {
            from: index
                .canonical(*height)
                .filter(|_| current.from.height < *height)
                .unwrap_or(current.from),
            ..current
        }),
        Action::ForgetUnreadable(lost) => {
            let still_stored = |block| {
                let is_above = index.ancestor(block, lost.height) == *lost;
                let below =
                    index.get(lost).filter(|_| is_above).map_or(block, |lost| lost.parent());
                index.descend(below, |entry| !entry.complete)
            };
            index.current_move.map(|Move { from, left }| Move {
                from: still_stored(from),
                left: left.map(still_stored),
            })
        }
        _ => index.current_move,
    }
}

/// What the move that ends now has replaced, if anything.
fn report(index: &Index, time: u64) -> Option<Reorganization> {
    let (left, tip) = (index.current_move?.left?, index.tip);
    let fork_height = index.fork(left).height;
    let replaced = left.height - fork_height;
    let deep = replaced >= DEEP_BLOCKS;
    (replaced > 0).then_some(Reorganization {
        replaced,
        fork_height,
        height: tip.height,
        tip: tip.id,
        time,
        deep,
    })
}
