//! The step that executes blocks.

use std::sync::OnceLock;
use std::time::Duration;

use super::choice::Course;
use super::pace::Load;
use super::{Chain, Setup};
use crate::error::{Result, StorageError};
use crate::execute::{Fault, Pending, Proved, Verdict};
use crate::protocol::CheckedBlock;
use crate::store::{Action, BlockKey, Executed, HeaderRow, Reason, Signal, Status, View};

const FAULTS_KEPT: usize = 32;
/// A step whose writing keeps an operator waiting for longer is given up, and done again later.
const PATIENCE: Duration = Duration::from_secs(2);

/// Why a run of blocks ended before its budget did.
enum Obstacle {
    Unreadable(BlockKey),
    Suspect(BlockKey),
}

impl Chain {
    /// Executes as many of `blocks` as fit in one step, each on the one before, and commits them.
    /// One that looks invalid becomes the suspect: a flipped bit in our own data looks the same.
    pub(super) fn execute(
        &mut self,
        mut blocks: &[BlockKey],
        course: &Course,
        operator_waits: Signal<'_>,
    ) -> Result<()> {
        let began = self.setup.clock.uptime();
        let suspect_at = blocks.iter().position(|block| Some(*block) == self.suspect);
        if let Some(at) = suspect_at {
            blocks = &blocks[..at.max(1)];
        }
        let judged = suspect_at == Some(0);
        if judged && let Some(Verdict::Invalid(fault)) = self.judge(&blocks[0])? {
            self.fail(blocks[0], fault);
            self.review_refused()?;
            return self.commit(Action::None, began, None);
        }
        let Setup { dir, clock, settings, .. } = &self.setup;
        // An estimate, so that few steps have to be given up for want of room.
        let room =
            settings.store.spare_bytes(dir, &settings.store.file, settings.min_free_bytes)?;
        let (executed, load, mut obstacle) = self.run(blocks, |load| {
            load.memory_bytes >= settings.store.step_bytes()
                || load.disk_bytes() >= room
                || self.pace.is_full(clock.uptime().saturating_sub(began), load)
                || operator_waits()
        })?;
        if !executed.blocks.is_empty() {
            match self.write(executed, &load, course, (began, operator_waits)) {
                Ok(suspect) => obstacle = suspect.map(Obstacle::Suspect).or(obstacle),
                Err(StorageError::Interrupted) => {
                    self.pace.gave_way();
                    return Ok(());
                }
                Err(error) => return Err(error),
            }
        }
        match obstacle {
            Some(Obstacle::Unreadable(block)) => self.forget_body(block),
            Some(Obstacle::Suspect(block)) if judged => Err(StorageError::Damaged(format!(
                "{block} is valid only while its reads are proved"
            ))),
            Some(Obstacle::Suspect(block)) => {
                self.suspect = Some(block);
                // Its frame is indexed whatever the verdict, and even if damage prevents one.
                self.commit(Action::None, self.setup.clock.uptime(), None)
            }
            None => Ok(()),
        }
    }

    /// Executes blocks against the last commit until one is in the way or `enough` says so.
    fn run(
        &self,
        blocks: &[BlockKey],
        enough: impl Fn(&Load) -> bool,
    ) -> Result<(Executed, Load, Option<Obstacle>)> {
        let view = self.reader().view()?;
        let mut state = Pending::new(&view, self.setup.settings.store.step_bytes());
        let mut executed = Executed::default();
        let mut load = Load { records: view.metadata.records, ..Load::default() };
        let mut obstacle = None;
        for key in blocks {
            let Some(block) = self.body(&view, key)? else {
                obstacle = Some(Obstacle::Unreadable(*key));
                break;
            };
            let limits = self.index.entry(key)?.limits;
            match state.execute(&self.setup.vm, &block, limits) {
                Ok(true) => {}
                Ok(false) => {
                    obstacle = Some(Obstacle::Suspect(*key));
                    break;
                }
                // The block cut short has changed nothing, and those before it are worth keeping.
                Err(StorageError::Interrupted) if !executed.blocks.is_empty() => break,
                Err(error) => return Err(error),
            }
            executed.blocks.push(*key);
            executed.limits.push(limits);
            executed.history.add(&block);
            (load.changes, load.history_rows) =
                (state.changes(), executed.history.scattered_rows());
            load.memory_bytes = state.memory_bytes() + executed.history.memory_bytes();
            if enough(&load) {
                break;
            }
        }
        Ok((Executed { effects: state.into_effects(), ..executed }, load, obstacle))
    }

    /// As `commit_executed`, timed, and given up if an operator waits too long.
    fn write(
        &mut self,
        executed: Executed,
        load: &Load,
        course: &Course,
        (began, operator_waits): (Duration, Signal<'_>),
    ) -> Result<Option<BlockKey>> {
        if self.pace.writing_time(load) >= PATIENCE {
            // Earlier commits then need not wait for this one, and the pages that they freed can be used.
            self.force(Reason::LargeStep)?;
        }
        let (clock, waiting_since) = (self.setup.clock.clone(), OnceLock::new());
        let (writing, count) = (clock.uptime(), executed.blocks.len());
        // One block has to be written some time, however long that takes.
        let give_up = || {
            count > 1
                && operator_waits()
                && clock.uptime() >= *waiting_since.get_or_init(|| clock.uptime()) + PATIENCE
        };
        let suspect = self.commit_executed(executed, course, began, &give_up)?;
        let (executing, took) =
            (writing.saturating_sub(began), clock.uptime().saturating_sub(writing));
        self.pace.wrote(load, took);
        log::debug!(
            "{count} blocks with {} changes: executed in {executing:.1?}, written in {took:.1?}",
            load.changes
        );
        Ok(suspect)
    }

    /// Commits the blocks, or none of them: then it returns the first whose claims do not hold.
    fn commit_executed(
        &mut self,
        executed: Executed,
        course: &Course,
        began: Duration,
        give_up: Signal<'_>,
    ) -> Result<Option<BlockKey>> {
        let (blocks, moving_from) = (executed.blocks.clone(), self.moving_from);
        let headers = self.unwritten.headers.clone();
        for block in &blocks {
            let row = HeaderRow { status: Status::Valid, ..self.index.entry(block)?.row() };
            self.unwritten.headers.insert(*block, row);
        }
        self.begin_move(false);
        if blocks.last() == Some(&course.target) && course.deep_fork.is_none() {
            // A move that only grew the tip has nothing to report, so it needs no step to end it.
            self.moving_from.take_if(|origin| origin.left.is_none());
        }
        let outcome = self.try_commit(Action::Execute(Box::new(executed)), began, None, give_up);
        if !matches!(outcome, Ok(Ok(()))) {
            (self.unwritten.headers, self.moving_from) = (headers, moving_from);
            return Ok(outcome?.err().map(|unusable| unusable.block));
        }
        blocks.into_iter().try_for_each(|block| self.connected(block)).map(|()| None)
    }

    /// The verdict on a child of the tip, unless its frame no longer reads back.
    fn judge(&mut self, key: &BlockKey) -> Result<Option<Verdict>> {
        self.suspect = None;
        let (view, limits) = (self.reader().view()?, self.index.entry(key)?.limits);
        let state = Proved::new(&view, view.metadata.state_root);
        self.body(&view, key)?.map(|block| state.judge(&self.setup.vm, &block, limits)).transpose()
    }

    fn body(&self, view: &View, key: &BlockKey) -> Result<Option<CheckedBlock>> {
        let location = self.index.entry(key)?.location;
        Ok(location.map(|at| view.blocks.block(key, &at)).transpose()?.flatten())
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
}
