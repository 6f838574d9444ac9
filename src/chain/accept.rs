//! A block's one way in, from wherever it comes.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::Chain;
use super::index::{Bar, Entry, level};
use super::lineage::{Known, Lineage};
use crate::error::Result;
use crate::protocol::{BlockId, CheckedBlock, Header, HeaderError, Work, check_clock};
use crate::store::{Append, BlockKey, HeaderRow, Location, Status, SyncedFrame};

/// With this much stored and not yet executed, executing comes before taking more.
const BACKLOG_BLOCKS: u64 = 16_384;
const BACKLOG_BYTES: u64 = 56 << 20;

/// A block whose body matches its header.
#[derive(Debug, Clone)]
pub struct Arrival {
    pub(super) key: BlockKey,
    pub(super) header: Header,
    pub(super) bytes: Arc<Vec<u8>>,
}

impl From<CheckedBlock> for Arrival {
    fn from(block: CheckedBlock) -> Self {
        Self {
            key: BlockKey::of(&block.header, block.id()),
            header: block.header.clone(),
            bytes: block.bytes().clone(),
        }
    }
}

impl Arrival {
    pub fn key(&self) -> BlockKey {
        self.key
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// Where a block comes from. That alone decides whether it is appended, held or clock-checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// The node asked a peer for it.
    Requested,
    /// Unasked, from a peer or over REST: stored only if it is executed at once.
    Pushed,
    Mined,
    Imported,
    /// It is in the block files already.
    OnDisk(SyncedFrame),
}

/// What became of a block. Nobody is told before its [`Ticket`] is committed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Accepted {
    Stored,
    /// In memory only, in case its branch overtakes the tip.
    Held,
    Known,
    Refused(Refusal),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("its parent {0} is not known")]
    UnknownParent(BlockId),
    #[error(transparent)]
    Header(#[from] HeaderError),
    #[error("block marked invalid by this node's operator")]
    Marked,
    #[error("it is invalid, or lies above a block that is")]
    Failed,
    #[error("storing it would leave the disk less free space than min_free_disk_mib; make room")]
    NoRoom,
}

impl From<Bar> for Refusal {
    fn from(bar: Bar) -> Self {
        match bar {
            Bar::Failed => Self::Failed,
            Bar::Marked => Self::Marked,
        }
    }
}

/// Stands for every block accepted up to some moment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// Blocks on their way into the block files and the database.
#[derive(Default)]
pub(super) struct Intake {
    /// For `blockfile` to take.
    appends: Vec<Append>,
    /// Appended or about to be, and not yet synced, in order.
    unsynced: VecDeque<BlockKey>,
    /// The same, with their lengths.
    unsynced_lengths: BTreeMap<BlockKey, u64>,
    issued: Ticket,
    committed: Ticket,
    backlog_blocks: u64,
    backlog_bytes: u64,
}

impl Intake {
    /// A commit has indexed every frame that was synced.
    pub fn committed(&mut self) {
        self.committed = Ticket(self.issued.0 - self.unsynced.len() as u64);
    }

    pub fn is_appending(&self, block: &BlockKey) -> bool {
        self.unsynced_lengths.contains_key(block)
    }

    /// Of each block that may not be in its file yet.
    pub fn unsynced_lengths(&self) -> impl Iterator<Item = u64> {
        self.unsynced_lengths.values().copied()
    }

    pub fn connected(&mut self, bytes: u64) {
        self.backlog_blocks = self.backlog_blocks.saturating_sub(1);
        self.backlog_bytes = self.backlog_bytes.saturating_sub(bytes);
    }

    /// What is still not connected is not going to be.
    pub fn rest(&mut self) {
        (self.backlog_blocks, self.backlog_bytes) = (0, 0);
    }
}

impl Chain {
    pub fn accept(&mut self, block: Arrival, source: Source) -> Result<Accepted> {
        let key = block.key;
        if self.intake.is_appending(&key) {
            return Ok(Accepted::Known);
        }
        if Known::new(&self.index, self.reader()).is_settled(&key)? {
            let location = self.reader().view()?.frame(&key)?.location();
            return self.accept_again(block, source, &location);
        }
        let new = self.index.get(&key).is_none();
        if new && let Err(refusal) = self.index_header(key, &block.header, source)? {
            return self.refuse_unindexed(block, source, refusal).map(Accepted::Refused);
        }
        let Entry { bar, location, .. } = *self.index.entry(&key)?;
        // A frame on disk may have been acknowledged, so it is indexed whatever its fate.
        if !matches!(source, Source::OnDisk(_)) {
            if let Some(bar) = bar {
                self.follow_refused(&[(key, block.header)])?;
                if new {
                    self.hold(key, None);
                }
                return Ok(Accepted::Refused(bar.into()));
            }
            if location.is_none() && !self.room.admits(block.bytes.len() as u64) {
                if new {
                    self.drop_header(key);
                }
                return Ok(Accepted::Refused(Refusal::NoRoom));
            }
        }
        if let Some(location) = location {
            return self.accept_again(block, source, &location);
        }
        if source == Source::Pushed {
            self.hold(key, Some(block.bytes));
            return Ok(if self.intake.is_appending(&key) {
                Accepted::Stored
            } else {
                Accepted::Held
            });
        }
        self.store_held_below(&block.header);
        self.store_body(key, block.bytes, source);
        Ok(Accepted::Stored)
    }

    /// A block whose parent is not in the index may still be known to lie above an invalid one.
    fn refuse_unindexed(
        &mut self,
        block: Arrival,
        source: Source,
        refusal: Refusal,
    ) -> Result<Refusal> {
        let (id, parent) = (block.key.id, BlockKey::parent_of(&block.header));
        if matches!(refusal, Refusal::Header(_)) || matches!(source, Source::OnDisk(_)) {
            return Ok(refusal);
        }
        if let Some(refusal) = self.refusal_above(&parent) {
            return self.follow_refused(&[(block.key, block.header)]).map(|_| refusal);
        }
        let marked = [Some(id), Some(parent.id), self.refused.invalid_below(&parent.id)];
        let Some(marked) = marked.into_iter().flatten().find(|id| self.index.marks().contains(id))
        else {
            return Ok(refusal);
        };
        self.refused.link(id, parent.id, marked);
        Ok(Refusal::Marked)
    }

    /// A block that is stored already is appended again only to replace a damaged frame.
    fn accept_again(
        &mut self,
        block: Arrival,
        source: Source,
        stored: &Location,
    ) -> Result<Accepted> {
        let blocks = &self.reader().blocks;
        let replaces = match source {
            // The later frame is the one that the node used, and indexing it moves the cursor on.
            Source::OnDisk(_) => true,
            // A frame that the disk cannot give back needs replacing too.
            Source::Imported => !matches!(blocks.read_back(&block.key, stored), Ok(Some(_))),
            Source::Requested | Source::Pushed | Source::Mined => {
                blocks.unreadable().contains(&block.key)
            }
        };
        if !replaces {
            return Ok(Accepted::Known);
        }
        if !matches!(source, Source::OnDisk(_)) && !self.room.admits(block.bytes.len() as u64) {
            return Ok(Accepted::Refused(Refusal::NoRoom));
        }
        self.store_body(block.key, block.bytes, source);
        Ok(Accepted::Stored)
    }

    /// Checks a header against its parent and adds it to the index.
    pub(super) fn index_header(
        &mut self,
        key: BlockKey,
        header: &Header,
        source: Source,
    ) -> Result<Result<(), Refusal>> {
        match self.check_header(key, header, source)? {
            Ok(entry) => self.index.insert(key, entry),
            Err(refusal) => return Ok(Err(refusal)),
        }
        self.adopt_waiting(key).map(Ok)
    }

    /// Applies every rule to a header, and makes its entry.
    pub(super) fn check_header(
        &self,
        key: BlockKey,
        header: &Header,
        source: Source,
    ) -> Result<Result<Entry, Refusal>> {
        let (network, known) = (&self.setup.network, Known::new(&self.index, self.store.reader()));
        if let Err(error) = header.check_alone(&key.id, &network.chain_id, &network.genesis) {
            return Ok(Err(error.into()));
        }
        let parent = BlockKey::parent_of(header);
        let Some(parent_work) = known.work(&parent)? else {
            return Ok(Err(match known.view()?.find(&parent.id)? {
                Some(real) if real != parent => {
                    HeaderError::Height { found: key.height, expected: real.height + 1 }.into()
                }

                _ => Refusal::UnknownParent(parent.id),
            }));
        };
        let mut checked = known.ancestry(&parent)?.check(&network.genesis, header, &key.id);
        if !matches!(source, Source::OnDisk(_) | Source::Mined) {
            checked = checked.and(check_clock(header, self.setup.clock.time_ms()));
        }
        if let Err(error) = checked {
            return Ok(Err(error.into()));
        }
        let limits = known.child_limits(&network.genesis, &parent)?;
        let row = HeaderRow {
            header: header.clone(),
            status: Status::Header,
            work: parent_work + Work::of(&header.target),
        };
        Ok(Ok(Entry::new(row, limits, None)))
    }

    /// Indexes the stored blocks that waited for this header, and those that waited for them.
    fn adopt_waiting(&mut self, header: BlockKey) -> Result<()> {
        let mut parents = vec![header];
        while let Some(parent) = parents.pop().filter(|_| !self.index.waiting.is_empty()) {
            let waited =
                |_: &BlockKey, (row, _): &mut (HeaderRow, _)| row.header.parent == parent.id;
            let children: Vec<_> =
                self.index.waiting.extract_if(level(parent.height + 1), waited).collect();
            for (child, (row, location)) in children {
                let limits = Known::new(&self.index, self.store.reader())
                    .child_limits(&self.setup.network.genesis, &parent)?;
                self.index.insert(child, Entry::new(row, limits, Some(location)));
                parents.push(child);
            }
        }
        Ok(())
    }

    pub(super) fn store_body(&mut self, key: BlockKey, bytes: Arc<Vec<u8>>, source: Source) {
        self.held.release(&key);
        self.intake.backlog_blocks += 1;
        self.intake.backlog_bytes += bytes.len() as u64;
        if let Source::OnDisk(frame) = source {
            return self.index_frame(key, frame);
        }
        self.store.reader().blocks.remember(key.id, bytes.clone());
        self.room.take(bytes.len() as u64);
        self.intake.unsynced_lengths.insert(key, bytes.len() as u64);
        self.intake.appends.push(Append { id: key.id, bytes });
        self.intake.unsynced.push_back(key);

        self.intake.issued.0 += 1;
    }

    fn index_frame(&mut self, key: BlockKey, frame: SyncedFrame) {
        self.unwritten.frames.insert(key, frame);
        self.index.update(&key, |entry| {
            entry.location = Some(frame.location());
            if entry.status == Status::Header {
                entry.status = Status::Stored;
                self.unwritten.headers.insert(key, entry.row());
            }
        });
    }

    /// The blocks to append next. Their frames come back through `synced`, in the same order.
    pub fn take_appends(&mut self) -> Vec<Append> {
        std::mem::take(&mut self.intake.appends)
    }

    pub fn synced(&mut self, frames: Vec<SyncedFrame>) {
        for frame in frames {
            if let Some(key) = self.intake.unsynced.pop_front() {
                self.intake.unsynced_lengths.remove(&key);
                self.index_frame(key, frame);
            }
        }
    }

    /// Whether some frame is still to come back through `synced`.
    pub fn is_appending(&self) -> bool {
        !self.intake.unsynced.is_empty()
    }

    pub fn ticket(&self) -> Ticket {
        self.intake.issued
    }

    /// Whether the blocks that `ticket` stands for may be reported as stored.
    pub fn is_committed(&self, ticket: Ticket) -> bool {
        ticket <= self.intake.committed
    }

    /// Whether more blocks should be taken before the next step. A long step is a fast one, but
    /// a reorganization has to end before anything can settle again.
    pub fn wants_blocks(&self) -> bool {
        self.intake.backlog_blocks < BACKLOG_BLOCKS
            && self.intake.backlog_bytes < BACKLOG_BYTES
            && self.moving_from.is_none_or(|origin| origin.left.is_none())
    }
}
