//! Commits: the second half of the order of writes. `blocks/writer.rs` is the first.
//!
//! 1. A step refers only to frames that are synced: it can hold no other kind.
//! 2. Every commit is a whole, consistent state, so a crash may fall back to any forced one.
//! 3. A commit that is not forced can be lost, because recovery repeats it from its frames.
//!    [`Forcing::reason`] alone decides which are forced.
//! 4. Nothing is retried. After a failure the store takes no more commits; recovery decides.

use std::time::Duration;

use super::blocks::{Cursor, segment_name};
use super::engine::Spare;
use super::open::Options;
use super::rows::Metadata;
use super::segments::SegmentEnds;
use super::step::{Signal, Step, Unusable};
use super::view::Reader;
use super::write;
use crate::disk::{Dir, Note, Op};
use crate::error::{Result, StorageError};
use crate::meters::timed;

/// The most work that a crash may leave to be done again.
const RECOVERY_BUDGET: Duration = Duration::from_secs(8);
/// A step is large past this many changes, and one for every so many records. It then rewrites
/// much of the file, and redb reuses none of the old pages before a forced commit.
const LARGE_CHANGES: u64 = 16_384;
const LARGE_SHARE: u64 = 256;

/// Why a commit is forced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    FirstCommit,
    FirstBlock,
    NewSegment,
    Interval,
    RecoveryBudget,
    LargeStep,
    Opening,
    Operator,
    LowDisk,
    Backup,
    Shutdown,
}

impl Reason {
    /// As the durability log spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::FirstCommit => "first_commit",
            Self::FirstBlock => "first_block",
            Self::NewSegment => "new_segment",
            Self::Interval => "interval",
            Self::RecoveryBudget => "recovery_budget",
            Self::LargeStep => "large_step",
            Self::Opening => "opening",
            Self::Operator => "operator",
            Self::LowDisk => "low_disk",
            Self::Backup => "backup",
            Self::Shutdown => "shutdown",
        }
    }
}

/// What has and has not been forced since the store opened. Times are the disk's uptime.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Forcing {
    pub committed: bool,
    pub stored_a_block: bool,
    pub forced_at: Duration,
    pub forced_height: u64,
    pub forced_segment: u32,
    pub unforced_commits: u64,
    /// How long the unforced steps took.
    pub unforced_work: Duration,
    /// Of the latest step.
    pub large_step: bool,
}

impl Forcing {
    /// Whether the next commit must be forced. `frames` is where those that it indexes end.
    pub fn reason(
        &self,
        frames: Option<Cursor>,
        now: Duration,
        interval: Duration,
    ) -> Option<Reason> {
        match frames {
            Some(_) if !self.stored_a_block => Some(Reason::FirstBlock),
            Some(end) if end.file > self.forced_segment => Some(Reason::NewSegment),
            _ if !self.committed => Some(Reason::FirstCommit),
            _ if now >= self.forced_at + interval => Some(Reason::Interval),
            _ if self.unforced_work >= RECOVERY_BUDGET => Some(Reason::RecoveryBudget),
            _ if self.large_step => Some(Reason::LargeStep),
            _ => None,
        }
    }
}

/// The writing end of a database.
pub struct Store {
    pub(super) dir: Dir,
    pub(super) options: Options,
    pub(super) reader: Reader,
    pub(super) metadata: Metadata,
    /// The end of the furthest frame indexed. Only during recovery is the cursor behind it.
    pub(super) indexed: Cursor,
    pub(super) segment_ends: SegmentEnds,
    pub(super) forcing: Forcing,
    pub(super) failed: bool,
}

impl Store {
    /// Carries out a step in one transaction. `began` is when the work on it began, and
    /// `demanded` a reason of the caller's to force it. If `give_up` says so while executed blocks
    /// are written, the error is `Interrupted`. After that or `NoRoom`, the store is as it was.
    pub fn commit(
        &mut self,
        step: &Step,
        began: Duration,
        demanded: Option<Reason>,
        give_up: Signal<'_>,
    ) -> Result<Result<(), Unusable>> {
        if std::mem::replace(&mut self.failed, true) {
            return Err(StorageError::Database("an earlier commit failed".into()));
        }
        self.carry_out(step, began, demanded, give_up)
            .map_err(|error| self.reader.with_cause(error))
    }

    fn carry_out(
        &mut self,
        step: &Step,
        began: Duration,
        demanded: Option<Reason>,
        give_up: Signal<'_>,
    ) -> Result<Result<(), Unusable>> {
        let frames = step.frames.values().map(|frame| frame.location().end()).max();
        let indexed = self.indexed.max(frames.unwrap_or(self.indexed));
        let cursor = indexed.min(step.unindexed.unwrap_or(indexed));

        step.frames.values().for_each(|frame| self.segment_ends.add(frame.location().end()));

        let transaction =
            self.reader.engine.begin(step.reserve_bytes.map(|bytes| self.spare(bytes)))?;
        let written = transaction
            .check_room()
            .and_then(|()| write::step(self, &transaction, step, cursor, give_up))
            .and_then(|written| transaction.check_room().map(|()| written));
        let (metadata, changes) = match written {
            Ok(Ok(written)) => written,
            unwritten @ (Ok(Err(_)) | Err(StorageError::Interrupted | StorageError::NoRoom)) => {
                transaction.abort()?;
                self.failed = false;
                return unwritten.map(|unusable| unusable.map(drop));
            }
            Err(error) => return Err(error),
        };
        let now = self.options.clock.uptime();
        self.forcing.unforced_work += now.saturating_sub(began);
        self.forcing.large_step =
            changes as u64 > LARGE_CHANGES.max(metadata.records / LARGE_SHARE);
        let reason = demanded.or(self.forcing.reason(frames, now, self.options.commit_interval));
        let forced = reason.is_some();
        timed(Some(self.options.meters.commits(forced)), || match self.options.spills(changes) {
            true => {
                self.reader.engine.commit_spilled(transaction, forced, self.options.helpers > 0)
            }
            false => transaction.commit(forced),
        })?;

        self.forcing.committed = true;
        self.forcing.stored_a_block |= frames.is_some();
        self.forcing.unforced_commits += 1;
        if forced {
            self.forcing = Forcing {
                forced_at: now,
                forced_height: metadata.tip.height,
                forced_segment: indexed.file,
                unforced_commits: 0,
                unforced_work: Duration::ZERO,
                ..self.forcing
            };
        }
        self.dir.note(|| Note {
            offset: Some(cursor.offset),
            indexed: (cursor != indexed).then(|| (segment_name(indexed.file), indexed.offset)),
            block: Some(metadata.tip.id),
            forced: Some(forced),
            reason: reason.map(|reason| reason.name().into()),
            ..Note::on(Op::Commit, segment_name(cursor.file))
        });
        step.frames.keys().for_each(|block| self.reader.blocks.clear_unreadable(block));
        self.segment_ends.committed();
        (self.metadata, self.indexed, self.failed) = (metadata, indexed, false);
        Ok(Ok(()))
    }

    fn spare(&self, reserve_bytes: u64) -> Spare {
        let (dir, options) = (self.dir.clone(), self.options.clone());
        Box::new(move || options.spare_bytes(&dir, &options.file, reserve_bytes))
    }
}
