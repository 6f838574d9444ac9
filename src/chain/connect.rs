//! The steps that move the tip.

use std::time::Duration;

use super::Chain;
use super::choice::Course;
use crate::error::{Result, StorageError};
use crate::execute::{Fault, Pending, Verdict};
use crate::store::{Action, BlockKey, Crossing, Executed, History, Origin, Reorganization, Status};

/// A step stops taking blocks after this long.
const STEP_TIME: Duration = Duration::from_millis(2_500);
/// A reorganization that replaces this many blocks is a deep one.
const DEEP_BLOCKS: u64 = 6;
const FAULTS_KEPT: usize = 32;

/// Why a run of blocks ended before its budget did.
enum Obstacle {
    Unreadable,
    Invalid(Fault),
}

impl Chain {
    /// Executes as many of `blocks` as fit in one step, each on the one before, and commits them.
    pub(super) fn execute(
        &mut self,
        blocks: &[BlockKey],
        course: &Course,
        operator_waits: &dyn Fn() -> bool,
    ) -> Result<()> {
        let began = self.setup.dir.uptime();
        let proving = self.suspect.take().is_some_and(|suspect| blocks.first() == Some(&suspect));
        let budget_bytes = self.setup.settings.store.step_bytes();
        let (executed, obstacle) = self.run(blocks, proving, |memory_bytes| {
            proving
                || memory_bytes >= budget_bytes
                || self.setup.dir.uptime() >= began + STEP_TIME
                || operator_waits()
        })?;

        self.begin_move(false);
        for (block, _) in &executed.blocks {
            self.connected(*block)?;
            self.unwritten.headers.insert(*block, self.index.entry(block)?.row());
        }
        if self.index.tip == course.target && course.deep_fork.is_none() {
            // A move that only grew the tip has nothing to report, so it needs no step to end it.
            self.moving_from.take_if(|origin| origin.left.is_none());
        }
        match &obstacle {
            Some((block, Obstacle::Invalid(fault))) if proving => self.fail(*block, fault.clone()),
            // A flipped bit in our own data looks the same, so the verdict waits for a proof.
            Some((block, Obstacle::Invalid(_))) => self.suspect = Some(*block),
            _ => {}
        }
        let action = if executed.blocks.is_empty() {
            Action::None
        } else {
            Action::Execute(Box::new(executed))
        };
        self.commit(action, began, None)?;
        match obstacle {
            Some((block, Obstacle::Unreadable)) => self.forget_body(block),
            _ => Ok(()),
        }
    }

    /// Executes blocks against the last commit until one is in the way or `enough` says so.
    fn run(
        &self,
        blocks: &[BlockKey],
        proving: bool,
        enough: impl Fn(usize) -> bool,
    ) -> Result<(Executed, Option<(BlockKey, Obstacle)>)> {
        let view = self.reader().view()?;
        let (root, helpers) = (view.metadata.state_root, self.setup.settings.store.helpers);
        let mut state = if proving {
            Pending::proving(&view, root)
        } else {
            Pending::new(&view, root, helpers)
        };
        let (mut done, mut history, mut obstacle) = (vec![], History::default(), None);
        for key in blocks {
            let entry = self.index.entry(key)?;
            let Some(block) =
                entry.location.map(|at| view.blocks.block(key, &at)).transpose()?.flatten()
            else {
                obstacle = Some((*key, Obstacle::Unreadable));
                break;
            };
            match state.execute(&self.setup.vm, &block, entry.limits) {
                Ok(Verdict::Valid) => done.push((*key, entry.limits)),
                Ok(Verdict::Invalid(fault)) => {
                    obstacle = Some((*key, Obstacle::Invalid(fault)));
                    break;
                }
                // The block cut short has changed nothing, and those before it are worth keeping.
                Err(StorageError::Interrupted) if !done.is_empty() => break,
                Err(error) => return Err(error),
            }
            history.add(&block);
            if enough(state.memory_bytes() + history.memory_bytes()) {
                break;
            }
        }
        Ok((Executed { blocks: done, effects: state.into_effects(), history }, obstacle))
    }

    fn fail(&mut self, block: BlockKey, fault: Fault) {
        log::warn!("{block} is invalid: {fault}");
        self.index.update(&block, |entry| {
            entry.status = Status::Failed;
            self.unwritten.headers.insert(block, entry.row());
        });
        self.faults.truncate(FAULTS_KEPT - 1);
        self.faults.push_front((block, fault));
    }

    pub(super) fn disconnect(&mut self, blocks: Vec<Crossing>) -> Result<()> {
        self.begin_move(true);
        if let Err(unusable) =
            self.try_commit(Action::Disconnect(blocks.clone()), self.setup.dir.uptime(), None)?
        {
            return self.undo_is_damaged(unusable);
        }
        let reached = self.store.metadata().tip.height;
        for crossing in blocks.iter().take_while(|crossing| crossing.block.height > reached) {
            self.index.disconnect(crossing.tip);
            self.redo.insert(crossing.block);
        }
        Ok(())
    }

    pub(super) fn redo(&mut self, blocks: Vec<Crossing>) -> Result<()> {
        let began = self.setup.dir.uptime();
        // Redo data would do without the body, but a canonical block must have one to serve.
        for Crossing { block, .. } in &blocks {
            let location = self.index.entry(block)?.location;
            if location
                .map(|at| self.reader().blocks.bytes(block, &at))
                .transpose()?
                .flatten()
                .is_none()
            {
                return self.forget_body(*block);
            }
        }
        self.begin_move(false);
        if let Err(unusable) = self.try_commit(Action::Redo(blocks.clone()), began, None)? {
            log::warn!("the redo data of {} is damaged, so it is executed again", unusable.block);
            self.redo.remove(&unusable.block);
            return self.commit(Action::DropRedo(unusable.block), began, None);
        }
        let reached = self.store.metadata().tip.height;
        blocks.iter().take_while(|crossing| crossing.block.height <= reached).try_for_each(
            |crossing| {
                self.redo.remove(&crossing.block);
                self.connected(crossing.block)
            },
        )
    }

    fn connected(&mut self, block: BlockKey) -> Result<()> {
        self.index.connect(block);
        self.intake.connected(self.index.entry(&block)?.location.map_or(0, |at| at.length));
        Ok(())
    }

    /// Forgets a block whose frame no longer reads back. Its header stays, so it can be fetched again.
    fn forget_body(&mut self, block: BlockKey) -> Result<()> {
        log::warn!("forgetting {block} until it is supplied again");
        self.redo.remove(&block);
        self.index.update(&block, |entry| (entry.status, entry.location) = (Status::Header, None));
        // The next start would not find it, so the move is now measured against what is left.
        if let Some(origin) = &mut self.moving_from {
            let stored = |block| self.index.descend(block, |entry| !entry.complete);
            *origin = Origin { block: stored(origin.block), left: origin.left.map(stored) };
        }
        self.commit(Action::Forget(vec![block]), self.setup.dir.uptime(), None)
    }

    fn begin_move(&mut self, disconnecting: bool) {
        let origin = self.moving_from.get_or_insert(Origin { block: self.index.tip, left: None });
        origin.left = origin.left.or(disconnecting.then_some(self.index.tip));
    }

    /// The tip has settled: reports what the move replaced, if anything.
    pub(super) fn end_move(&mut self) -> Result<()> {
        let tip = self.index.tip;
        let left = self.moving_from.take().and_then(|origin| origin.left).unwrap_or(tip);
        let fork_height = self.index.fork(left).height;
        let replaced = left.height - fork_height;
        let (time, deep) = (self.setup.dir.time_ms() / 1000, replaced >= DEEP_BLOCKS);
        let report =
            Reorganization { replaced, fork_height, height: tip.height, tip: tip.id, time, deep };
        self.unwritten.reorganization = (replaced > 0).then_some(report);
        self.deep.move_ended();
        self.commit(Action::None, self.setup.dir.uptime(), None)?;

        let blocks = if replaced == 1 { "block" } else { "blocks" };
        let what = format!(
            "reorganization: replaced {replaced} {blocks} above height {fork_height}; the tip is now {tip}"
        );
        if replaced > 0 {
            self.setup.dir.meters().reorganizations.observe(replaced as f64);
        }
        match replaced {
            0 => {}
            1..DEEP_BLOCKS => log::info!("{what}"),
            _ => log::warn!("deep {what}"),
        }
        Ok(())
    }
}
