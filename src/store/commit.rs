//! The order of writes, part 2 of 3: committing. Every transaction begins and ends in this file.
//!
//! 1. A commit refers only to frames that are synced: [`NewFrames`] can hold no other kind.
//! 2. Every commit is a whole, consistent state, so a crash may fall back to any forced one.
//! 3. A commit that is not forced stays in memory. Recovery repeats it from its frames.
//! 4. Nothing is retried. After a failure the store takes no more commits; recovery decides.
//!
//! The *cursor* is the place in the block files up to which a commit has indexed every frame.
//! Recovery reads on from there. Part 1 is `blocks/writer.rs`, and part 3 is `chain/step.rs`.

use std::sync::Arc;
use std::time::Duration;

use super::blocks::{Cursor, Location, segment_name};
use super::database::{Database, marker};
use super::engine::{Engine, Signal, Watch};
use super::layout::{Metadata, NewFrames, Reader, SegmentEnds, Step, Ticket, Unusable, Writing};
use crate::disk::{Note, Op};
use crate::error::{Result, StorageError};
use crate::meters::timed;
use crate::protocol::BlockId;

/// The most work that a crash may leave to be done again.
const RECOVERY_BUDGET: Duration = Duration::from_secs(8);

/// Every reason to force a commit to disk. [`Store::commit`] finds the first six, and the chain
/// demands the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    /// The first commit after opening that indexes a frame.
    FirstBlock,
    /// It indexes a segment's first frame, so recovery never has more than two segments to read.
    NewSegment,
    FirstCommit,
    /// Also demanded, when `commit_interval_secs` pass with no commit.
    Interval,
    RecoveryBudget,
    /// The unforced rows are more than memory or the disk may be asked to take. Also demanded
    /// before a step that will be slow to write, so that earlier ones need not wait for it.
    LargeStep,
    /// Opening has ended, and the node is about to serve.
    Opening,
    /// The operator changed the marks, which no frame could repeat.
    Operator,
    /// The disk is filling up, and the unforced rows still fit.
    LowDisk,
    /// A backup is about to copy the file.
    Backup,
    Shutdown,
}

/// What has and has not been forced since the store opened. Times are the clock's uptime.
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
            _ => None,
        }
    }

    fn forced(&mut self, now: Duration, height: u64, segment: u32) {
        (self.forced_at, self.forced_height, self.forced_segment) = (now, height, segment);
        (self.unforced_commits, self.unforced_work) = (0, Duration::ZERO);
    }
}

/// How a step ended. Unless it is committed, the database is as it was.
#[must_use]
pub enum Outcome {
    Committed(Committed),
    /// A block did not lead to the state that it claims.
    Unusable(Unusable),
    /// It kept an operator waiting.
    GaveWay,
    /// It would have eaten into the disk's reserve.
    NoRoom,
}

/// What an acknowledgement needs. Only [`Store::commit`] can make one.
pub struct Committed {
    frames: Vec<(BlockId, Location)>,
    ticket: Ticket,
}

impl Committed {
    /// The blocks that it stored.
    pub fn frames(&self) -> &[(BlockId, Location)] {
        &self.frames
    }

    /// Whether every frame up to `ticket` is committed by now.
    pub fn covers(&self, ticket: Ticket) -> bool {
        ticket <= self.ticket
    }
}

/// The writing end of a database.
pub struct Store {
    database: Database,
    reader: Reader,
    metadata: Metadata,
    /// The end of the furthest frame indexed. Only during recovery is the cursor behind it.
    indexed: Cursor,
    /// Stored for the next opening to check the segments by.
    segment_ends: SegmentEnds,
    forcing: Forcing,
    failed: bool,
}

impl Store {
    pub(super) fn new(
        database: Database,
        reader: Reader,
        metadata: Metadata,
        segment_ends: SegmentEnds,
    ) -> Self {
        let (mut forcing, indexed) = (Forcing::default(), metadata.cursor);
        forcing.forced(database.clock.uptime(), metadata.tip.height, indexed.file);
        let file = || database.options.file.to_string_lossy().into();
        database.dir.note(|| Note { to: Some(file()), ..indexed.note(Op::Open) });
        Self { database, reader, metadata, indexed, segment_ends, forcing, failed: false }
    }

    /// Indexes the `new` frames and carries out a step, in one transaction. `began` is when the
    /// work on that step began.
    pub fn commit(
        &mut self,
        (new, step): (&NewFrames, &Step),
        demanded: Option<Reason>,
        began: Duration,
        give_way: Signal<'_>,
    ) -> Result<Outcome> {
        // Every way out but the two that clear this flag is a failure.
        if std::mem::replace(&mut self.failed, true) {
            return Err(StorageError::Bug("an earlier commit failed".into()));
        }
        let ends = new.frames.values().map(|frame| frame.location().end());
        let frames_end = ends.inspect(|end| self.segment_ends.add(*end)).max();
        let indexed = self.indexed.max(frames_end.unwrap_or(self.indexed));
        let cursor = indexed.min(new.cursor_limit.unwrap_or(indexed));

        // Begin, and write the rows: to memory, and for a forced commit on to redb.
        let (database, reader, options) = (&self.database, &self.reader, &self.database.options);
        let spare = || {
            step.reserve_bytes
                .map_or(Ok(u64::MAX), |reserve| database.spare_bytes(&options.file, reserve))
        };
        let (has_room, give_way) = (&|| Ok(spare()? > 0), &|| step.may_give_way() && give_way());
        let watch = Watch::new(has_room, give_way, options.turns.as_deref());
        let transaction =
            reader.engine.begin(watch, options.bounds(step.memory_bytes(), spare()?))?;
        let metadata = Metadata { cursor, ..self.metadata.clone() };
        let mut writing = Writing { database, reader, transaction: &transaction, metadata };
        let (mut forcing, mut reason) = (self.forcing, demanded);
        let written = writing.write(step, new, &self.segment_ends).and_then(|unusable| {
            let now = database.clock.uptime();
            forcing.unforced_work += now.saturating_sub(began);
            reason = (reason.or(forcing.reason(frames_end, now, options.commit_interval)))
                .or(transaction.is_over_bounds().then_some(Reason::LargeStep));
            if unusable.is_none() && reason.is_some() {
                writing.flush()?;
            }
            Ok(unusable)
        });
        let aborted = match written {
            Ok(unusable) => unusable.map(Outcome::Unusable),
            Err(StorageError::GaveWay) => Some(Outcome::GaveWay),
            Err(StorageError::NoRoom) => Some(Outcome::NoRoom),
            Err(error) => return Err(error),
        };
        let Writing { metadata, .. } = writing;
        if let Some(outcome) = aborted {
            transaction.abort()?;
            self.failed = false;
            return Ok(outcome);
        }

        // Commit. A forced commit returns once redb has synced its pages, and then its header.
        timed(Some(database.meters.commits(reason.is_some())), || match reason {
            Some(_) => transaction.commit_to_disk(),
            None => transaction.commit_in_memory(),
        })?;
        database.dir.note(|| Note {
            block: Some(metadata.tip.id),
            forced: Some(reason.is_some()),
            reason: reason.map(|reason| <&str>::from(reason).into()),
            indexed: (indexed != cursor).then(|| (segment_name(indexed.file), indexed.offset)),
            ..cursor.note(Op::Commit)
        });

        forcing.committed = true;
        forcing.stored_a_block |= frames_end.is_some();
        forcing.unforced_commits += 1;
        if reason.is_some() {
            forcing.forced(database.clock.uptime(), metadata.tip.height, indexed.file);
        }
        new.frames.keys().for_each(|block| reader.blocks.clear_unreadable(block));
        (self.metadata, self.indexed, self.forcing) = (metadata, indexed, forcing);
        (self.segment_ends.changed, self.failed) = (false, false);
        let frames = new.frames.iter().map(|(block, frame)| (block.id, frame.location())).collect();
        Ok(Outcome::Committed(Committed { frames, ticket: new.ticket }))
    }

    /// Gives free pages back, and with `pack` fills the others, in forced commits of redb's own
    /// that change no row. There must be no other [`Reader`].
    pub fn compact(&mut self, pack: bool) -> Result<()> {
        Arc::get_mut(&mut self.reader.engine).ok_or_else(in_use)?.compact(pack)
    }

    /// Closes the database. Unforced commits are lost, as in a crash. Every other [`Reader`] must be gone.
    pub fn close(self) -> Result<()> {
        let Database { dir, options, .. } = self.database;
        Arc::into_inner(self.reader.engine).ok_or_else(in_use).and_then(Engine::close)?;
        if self.failed { Ok(()) } else { dir.remove(marker(&options.file)) }
    }

    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    /// As of the last commit.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    pub fn forcing(&self) -> Forcing {
        self.forcing
    }
}

fn in_use() -> StorageError {
    StorageError::Database("it is still being read".into())
}
