//! The chain: which blocks the node has, which branch it follows, and the steps that take it there.
//!
//! [`Chain`] only joins its parts, each of which owns its state. It neither spawns nor waits:
//! [`Role`] feeds it from the queues of the `chain` thread. Start reading at `step.rs`.

// The parts. Each imports only from the groups above its own.
mod early;
mod index;
mod pace;
mod settings;
mod tally;

mod create;
mod known;
mod marks;
mod replays;
mod room;

mod execution;
mod intake;
mod load;

mod bodies;
mod headers;
mod peers;
mod retention;

mod plan;

// What the chain does with them.
mod actions;
mod operator;
mod step;
mod summary;

// What drives a chain.
mod replay;
mod restart;
mod role;

use std::collections::VecDeque;

pub use create::{convert, converting, create, create_first_segment};
pub use early::Early;
pub use index::Tip;
pub use intake::{Accepted, Arrival, Refusal, Source};
pub use marks::{BlockRef, MARKS_FILE, MarkError, newer_marks, read_marks, write_marks};
pub use peers::{Followed, HeaderRun, Needs, PeerBatch, PeerReport, UnindexedChain, Want};
pub use replay::Replay;
pub use replays::{Rebuilt, ReplayJob, Temporary};
pub use restart::{Opening, open, rebuild};
pub use role::{BlockBatch, ChainCommand, Chore, Mailbox, PeerCommand, Role, Workers};
pub use settings::{Settings, Setup};
pub use summary::{Recovery, Summary};
#[cfg(feature = "internals")]
pub use {index::TipStatus, role::Turn, role::Wait, settings::UndoKept};

use crate::error::Result;
use crate::store::{Metadata, Reader, Reason, Store};

pub struct Chain {
    setup: Setup,
    store: Store,
    index: index::Index,
    intake: intake::Intake,
    header_sync: headers::HeaderSync,
    execution: execution::Execution,
    retention: retention::Retention,
    replays: replays::Replays,
    room: room::Room,
    publisher: summary::Publisher,
    unanswered: VecDeque<step::Unanswered>,
    has_stepped: bool,
}

impl Chain {
    fn load(setup: Setup, store: Store) -> Result<Self> {
        let index = load::index(&setup, &store)?;
        let retention = retention::Retention::load(&store.reader().view()?)?;
        let intake = intake::Intake::new(setup.clone(), store.reader().clone());
        let room = room::Room::new(setup.clone());
        let (header_sync, execution, replays, publisher, unanswered, has_stepped) =
            Default::default();
        Ok(Self {
            setup,
            store,
            index,
            intake,
            header_sync,
            execution,
            retention,
            replays,
            room,
            publisher,
            unanswered,
            has_stepped,
        })
    }

    pub fn reader(&self) -> &Reader {
        self.store.reader()
    }

    /// As of the last commit.
    pub fn metadata(&self) -> &Metadata {
        self.store.metadata()
    }

    /// Gives up the store, for the caller to close once its readers are gone.
    pub fn into_store(self) -> Store {
        self.store
    }

    pub fn accept(&mut self, block: Arrival, source: Source) -> Result<Accepted> {
        self.intake.accept(&mut self.index, &mut self.room, block, source)
    }

    pub fn accept_from_peers(
        &mut self,
        PeerBatch { blocks, headers, abandon }: PeerBatch,
    ) -> Result<PeerReport> {
        if !blocks.is_empty() {
            self.check_disk()?;
        }
        let Self { setup, index, intake, header_sync, room, .. } = self;
        let blocks = blocks.into_iter().map(|(block, source)| {
            // A withheld block that was only held could be dropped, and its branch offered again, over and over.
            let was_withheld = header_sync.withheld.remove(&block.key);
            intake.accept(index, room, block, if was_withheld { Source::Requested } else { source })
        });
        let blocks = blocks.collect::<Result<_>>()?;
        if let Some(block) = abandon {
            header_sync.withheld.abandon(index, intake, block, setup.clock.uptime());
        }
        let headers = headers
            .into_iter()
            .map(|(run, unindexed)| header_sync.accept(index, intake, &run, unindexed));
        let headers = headers.collect::<Result<_>>()?;
        Ok(PeerReport {
            blocks,
            headers,
            needs: header_sync.needs(index, intake, room.is_storing())?,
        })
    }

    /// Whether more blocks should be taken before the next step. A long step is a fast one, but
    /// a reorganization has to end before anything can settle again.
    fn wants_blocks(&self) -> bool {
        !self.intake.queue.has_backlog() && !self.index.is_reorganizing()
    }

    /// Measures the free space. Without room, the commits so far are forced while that still fits.
    pub fn check_disk(&mut self) -> Result<()> {
        self.reader().check_usable()?;
        let settings = &self.setup.settings;
        let spare =
            self.setup.database().spare_bytes(&settings.store.file, settings.min_free_bytes)?;
        // With some to spare, since a replay or another program may be filling the disk.
        if self.reader().unforced_disk_bytes() > spare / 2 {
            self.force(Reason::LowDisk)?;
        }
        self.room.measure(self.intake.queue.unwritten_bytes())?;
        if self.room.is_storing() { Ok(()) } else { self.force(Reason::LowDisk) }
    }

    /// No step is due. True if a held branch is now being stored, which will bring one.
    fn rest(&mut self) -> bool {
        self.intake.queue.clear_backlog();
        self.publisher.log_failed_branch(self.intake.refused.warning(&self.index));
        self.intake.store_overtaking(&self.index, &mut self.room)
    }
}
