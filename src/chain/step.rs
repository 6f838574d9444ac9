//! The order of writes, part 3 of 3: from a synced frame to its acknowledgement.
//!
//! A sender's answer waits here while `blockfile` appends and syncs its blocks (part 1,
//! `store/blocks/writer.rs`). The next step commits their frames (part 2, `store/commit.rs`), and
//! only the [`Committed`] that this returns can release the answer. That commit need not be forced:
//! the frames are what is durable, and recovery repeats it from them.

use crossbeam::channel::Sender;

use super::Chain;
use super::intake::{Accepted, Arrival, Source};
use super::pace::out_of_patience;
use super::plan::Plan;
use super::summary::Summary;
use crate::disk::Op;
use crate::error::Result;
use crate::store::{Append, Committed, Outcome, Reason, Signal, SyncedFrame, Ticket};

/// An answer that is held back until every block accepted before it is committed.
pub(super) struct Unanswered {
    /// How many frames will have been synced by then. They are appended in the order of acceptance.
    ticket: Ticket,
    results: Vec<Accepted>,
    reply: Sender<Vec<Accepted>>,
}

impl Chain {
    /// Takes blocks from a client, an import or the miner. Peers get no answer: they learn of a
    /// block from the summary, once it is published.
    pub fn receive(
        &mut self,
        blocks: Vec<Arrival>,
        source: Source,
        reply: Sender<Vec<Accepted>>,
    ) -> Result<()> {
        self.check_disk()?;
        let results =
            blocks.into_iter().map(|block| self.accept(block, source)).collect::<Result<_>>()?;
        let queue = &self.intake.queue;
        if queue.unsynced() > 0 || self.has_uncommitted_frames() {
            let ticket = queue.synced.ticket + queue.unsynced();
            self.unanswered.push_back(Unanswered { ticket, results, reply });
        } else {
            // Each block was committed before, or else is not stored: refused, or kept in memory.
            self.publish();
            _ = reply.send(results);
        }
        Ok(())
    }

    /// All that `publish` shows to peers and readers. `None` while that would count a block as
    /// stored before its commit.
    pub fn summary(&self) -> Option<Summary> {
        if self.has_uncommitted_frames() { None } else { self.summarize() }
    }

    pub(super) fn has_uncommitted_frames(&self) -> bool {
        !self.intake.queue.synced.frames.is_empty()
    }

    /// The blocks for `blockfile` to append next.
    pub fn take_appends(&mut self) -> Vec<Append> {
        self.intake.queue.take_appends()
    }

    /// Their frames come back in the same order, and wait for the next commit.
    pub fn synced(&mut self, frames: Vec<SyncedFrame>) -> Result<()> {
        self.intake.queue.synced.ticket += frames.len() as u64;
        self.intake.queue.appended(&mut self.index, frames)
    }

    /// Takes the next step, if there is one. `operator_waits` can end a long one early.
    pub fn step(&mut self, operator_waits: Signal<'_>) -> Result<bool> {
        Ok(self.take_step(None, None, operator_waits)? || self.rest())
    }

    /// Forces every commit so far, and any frame that waits for one.
    pub fn force(&mut self, reason: Reason) -> Result<()> {
        if self.store.forcing().unforced_commits > 0 || self.has_uncommitted_frames() {
            self.take_step(Some(Plan::Index), Some(reason), &|| false)?;
        }
        Ok(())
    }

    /// Every step goes through here. False if none was asked for, and none is due.
    pub(super) fn take_step(
        &mut self,
        asked: Option<Plan>,
        force: Option<Reason>,
        operator_waits: Signal<'_>,
    ) -> Result<bool> {
        let clock = self.setup.clock.clone();
        let began = clock.uptime();

        // Plan, from memory alone.
        let Some(plan) = asked.or_else(|| self.plan()) else { return Ok(false) };

        // Prepare: read and execute, against the last commit. The step is then plain data. If it
        // will be slow to write, a forced step of no action comes first.
        let Some(step) = self.prepare(plan, operator_waits)? else { return Ok(true) };

        // Commit the step, together with every frame that is synced by now.
        let (prepared, give_way) = (clock.uptime(), out_of_patience(&*clock, operator_waits));
        let outcome =
            self.store.commit((&self.intake.queue.synced, &step), force, began, &give_way);
        match outcome.map_err(|error| self.reader().with_cause(error))? {
            Outcome::Committed(committed) => {
                // Apply it to memory. Its action has changed nothing so far, so none is rolled back.
                self.apply(step, clock.uptime().saturating_sub(prepared))?;

                // Acknowledge.
                self.acknowledge(committed);
            }
            // The frames and their senders go on waiting, for the next step.
            Outcome::Unusable(unusable) => self.note_unusable(&step, unusable)?,
            Outcome::GaveWay => self.execution.pace.gave_way(),
            Outcome::NoRoom => self.note_no_room()?,
        }
        Ok(true)
    }

    /// Tells the durability log, then peers and readers, and then the senders who waited.
    fn acknowledge(&mut self, committed: Committed) {
        for (block, location) in committed.frames() {
            self.setup.dir.note(|| location.note(Op::Ack, *block));
        }
        self.publish();
        while let Some(answer) =
            self.unanswered.pop_front_if(|answer| committed.covers(answer.ticket))
        {
            _ = answer.reply.send(answer.results);
        }
    }
}
