//! The `chain` role: the index, fork choice and steps. It alone commits.
//!
//! ```text
//! accept ─▶ take_appends ─▶ (blockfile) ─▶ synced ─▶ next_step ─▶ commit ─▶ snapshot
//! ```
//!
//! [`Chain`] is a plain struct that neither spawns nor waits. The node calls it from one thread,
//! and tests call it in whatever order a seed picks. The index may run ahead of the database
//! within a step: a failed commit stops the chain, and others see only snapshots taken after one.

mod accept;
mod by_parent;
mod choice;
mod connect;
mod deep;
mod errand;
mod execute;
mod headers;
mod held;
mod index;
mod lineage;
mod marks;
mod opening;
mod pace;
mod plan;
mod refused;
mod replay;
mod room;
mod settings;
mod snapshot;
mod tally;
mod tidy;
mod tips;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

pub use accept::{Accepted, Arrival, Refusal, Source, Ticket};
pub use by_parent::ByParent;
pub use deep::ReplayJob;
pub use errand::{Needs, PeerBatch, PeerReport, Want};
pub use headers::{Followed, HeaderRun, UnindexedChain};
pub use lineage::Lineage;
pub use marks::{BlockRef, MARKS_FILE, MarkError, newer_marks, read_marks, write_marks};
pub use opening::{GENESIS_END, Opening, Recovery, create, create_first_segment};
pub use replay::{Rebuilt, Replay};
pub use settings::{Settings, Setup};
pub use snapshot::Summary;
pub use tips::Tip;
#[cfg(feature = "internals")]
pub use {settings::Retention, tips::TipStatus};

use crate::error::{Result, StorageError};
use crate::execute::Fault;
use crate::store::{
    Action, BlockKey, Metadata, Origin, Reader, Reason, Signal, Step, Store, Unusable,
};

pub struct Chain {
    setup: Setup,
    store: Store,
    index: index::Index,
    intake: accept::Intake,
    held: held::Held,
    withheld: errand::Withheld,
    refused: refused::Refused,
    /// Side blocks to forget, because their frames no longer read back.
    unreadable_side: Vec<BlockKey>,
    /// Frames and rows that the next commit carries.
    unwritten: Step,
    moving_from: Option<Origin>,
    /// The disconnected blocks that have redo data.
    redo: BTreeSet<BlockKey>,
    pace: pace::Pace,
    /// A block that looked invalid, and is to be executed again with its reads proved.
    suspect: Option<BlockKey>,
    /// Why the latest failed blocks failed.
    faults: VecDeque<(BlockKey, Fault)>,
    deep: deep::Deep,
    /// Blocks have settled since side branches were last forgotten.
    forget_due: bool,
    /// Recovery or an import is under way, and may yet extend a branch that looks abandoned.
    expecting_frames: bool,
    /// False until the first step.
    stepped: bool,
    recovery: Recovery,
    room: room::Room,
    /// What opening found in `blocks/` and left alone.
    strays: Vec<u32>,
    /// The warning about a failed branch stands, and has been logged.
    failure_logged: bool,
    listed_tips: tips::Listed,
    tally: parking_lot::Mutex<tally::Tally>,
}

impl Chain {
    pub fn reader(&self) -> &Reader {
        self.store.reader()
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    /// What opening replayed, truncated or repaired.
    pub fn recovery(&self) -> &Recovery {
        &self.recovery
    }

    /// As of the last commit.
    pub fn metadata(&self) -> &Metadata {
        self.store.metadata()
    }

    /// Takes the next step, if there is one. `operator_waits` can end a long one early.
    pub fn step(&mut self, operator_waits: Signal<'_>) -> Result<bool> {
        match self.take_step(operator_waits) {
            Err(StorageError::NoRoom) => self.step_did_not_fit().map(|()| true),
            stepped => stepped,
        }
    }

    fn take_step(&mut self, operator_waits: Signal<'_>) -> Result<bool> {
        use plan::Plan;

        let began = self.setup.clock.uptime();
        self.stepped = true;
        self.hear_of_unreadable();
        let course = self.course();
        self.steer_replay(&course);
        match self.next_step(&course) {
            Plan::Index => self.commit(Action::None, began, None)?,
            Plan::Unsettle { height } => self.unsettle(height)?,
            Plan::CopyUndo => self.copy_undo(&course)?,
            Plan::Disconnect(blocks) => self.disconnect(blocks)?,
            Plan::Redo(blocks) => self.redo(blocks)?,
            Plan::Execute(blocks) => self.execute(&blocks, &course, operator_waits)?,
            Plan::EndMove => self.end_move()?,
            Plan::Prune { height } => self.prune(height)?,
            Plan::Settle { height } => self.settle(height)?,
            Plan::Forget => self.forget()?,
            Plan::ForgetUnreadable(block) => self.forget_body(block)?,
            Plan::Rest => {
                self.intake.rest();
                self.log_failed_branch();
                return Ok(self.promote_held());
            }
        }
        Ok(true)
    }

    /// While this is set, no side branch is forgotten.
    pub fn expect_frames(&mut self, expecting: bool) {
        self.expecting_frames = expecting;
    }

    /// Forces every commit so far, and any frame that waits for one.
    pub fn force(&mut self, reason: Reason) -> Result<()> {
        if self.store.forcing().unforced_commits == 0 && self.unwritten.frames.is_empty() {
            return Ok(());
        }
        self.commit(Action::None, self.setup.clock.uptime(), Some(reason))
    }

    /// Gives up the store, for the caller to close once its readers are gone.
    pub fn into_store(self) -> Store {
        self.store
    }

    fn commit(&mut self, action: Action, began: Duration, demanded: Option<Reason>) -> Result<()> {
        self.try_commit(action, began, demanded, &|| false)?.map_err(|unusable| unusable.cause)
    }

    /// Commits `action` together with all that is unwritten.
    fn try_commit(
        &mut self,
        action: Action,
        began: Duration,
        demanded: Option<Reason>,
        give_up: Signal<'_>,
    ) -> Result<Result<(), Unusable>> {
        self.unwritten.reserve_bytes = self.reserve_for(&action)?;
        self.unwritten.action = action;
        self.unwritten.moving_from = self.moving_from;
        let outcome = self.store.commit(&self.unwritten, began, demanded, give_up);
        self.unwritten.action = Action::None;
        if let Ok(Ok(())) = outcome {
            if self.unwritten.reserve_bytes.is_some() {
                self.room.step_blocks = self.room.step_blocks.saturating_mul(2);
            }
            for (block, frame) in &self.unwritten.frames {
                self.setup.dir.note(|| frame.location().note(crate::disk::Op::Ack, block.id));
            }
            self.unwritten = Step { unindexed: self.unwritten.unindexed, ..Step::default() };
            self.intake.committed();
        }
        outcome
    }
}
