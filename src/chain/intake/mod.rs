//! Intake: a block's one way in, from wherever it comes.

mod arrival;
mod held;
mod queue;
mod refused;

pub use arrival::{Accepted, Arrival, Refusal, Source};
use held::{Body, Held};
use queue::Queue;
use refused::Refused;

use super::index::{Entry, Index, level};
use super::known::Known;
use super::room::Room;
use super::settings::Setup;
use crate::error::Result;
use crate::protocol::{Header, HeaderError, check_clock};
use crate::store::{BlockKey, HeaderRow, Location, Reader, Status};

pub(super) struct Intake {
    setup: Setup,
    reader: Reader,
    pub queue: Queue,
    pub held: Held,
    pub refused: Refused,
}

impl Intake {
    pub fn new(setup: Setup, reader: Reader) -> Self {
        let (queue, held, refused) = Default::default();
        Self { setup, reader, queue, held, refused }
    }

    pub fn known<'a>(&'a self, index: &'a Index) -> Known<'a> {
        Known::new(&self.setup, index, &self.reader)
    }

    pub fn accept(
        &mut self,
        index: &mut Index,
        room: &mut Room,
        block: Arrival,
        source: Source,
    ) -> Result<Accepted> {
        let key = block.key;
        if self.queue.is_appending(&key) {
            return Ok(Accepted::Known);
        }
        if self.known(index).is_settled(&key)? {
            let location = self.reader.view()?.location(&key)?;
            return Ok(self.accept_again(index, room, block, source, &location));
        }
        let new = index.get(&key).is_none();
        if new && let Some(refusal) = self.index_header(index, key, &block.header, source)? {
            return self.refuse_unindexed(index, block, source, refusal).map(Accepted::Refused);
        }
        let Entry { invalid, location, .. } = *index.entry(&key)?;
        // A frame on disk may have been acknowledged, so it is indexed whatever its fate.
        if !matches!(source, Source::OnDisk(_)) {
            if let Some(invalid) = invalid {
                self.follow_refused(index, &[(key, block.header)])?;
                if new {
                    self.held.insert(index, key, None);
                }
                return Ok(Accepted::Refused(invalid.into()));
            }
            if location.is_none() && !room.admits(block.bytes.len() as u64) {
                if new {
                    self.held.drop_header(index, key);
                }
                return Ok(Accepted::Refused(Refusal::NoRoom));
            }
        }
        if let Some(location) = location {
            return Ok(self.accept_again(index, room, block, source, &location));
        }
        if source == Source::Pushed {
            self.held.insert(index, key, Some(block.bytes));
            let is_stored = self.store_if_overtaking(index, room, key);
            self.held.trim(index);
            return Ok(if is_stored { Accepted::Stored } else { Accepted::Held });
        }
        for (below, body) in self.held.branch(index, BlockKey::parent_of(&block.header)) {
            self.append(room, below, body);
        }
        Ok(self.store(index, room, block, source))
    }

    /// A block that is stored already is appended again only to replace a damaged frame.
    fn accept_again(
        &mut self,
        index: &mut Index,
        room: &mut Room,
        block: Arrival,
        source: Source,
        stored: &Location,
    ) -> Accepted {
        let blocks = &self.reader.blocks;
        let replaces = match source {
            // The later frame is the one that the node used, and indexing it moves the cursor on.
            Source::OnDisk(_) => return self.store(index, room, block, source),
            Source::Imported => !matches!(blocks.read_back(&block.key, stored), Ok(Some(_))),
            Source::Requested | Source::Pushed | Source::Mined => {
                blocks.unreadable().contains(&block.key)
            }
        };
        match replaces {
            false => Accepted::Known,
            true if room.admits(block.bytes.len() as u64) => self.store(index, room, block, source),
            true => Accepted::Refused(Refusal::NoRoom),
        }
    }

    fn store(
        &mut self,
        index: &mut Index,
        room: &mut Room,
        block: Arrival,
        source: Source,
    ) -> Accepted {
        match source {
            Source::OnDisk(frame) => self.queue.add_found(index, block.key, frame),
            _ => self.append(room, block.key, block.bytes),
        }
        Accepted::Stored
    }

    fn append(&mut self, room: &mut Room, block: BlockKey, body: Body) {
        self.held.release(&block);
        self.reader.blocks.remember(block.id, body.clone());
        room.take(body.len() as u64);
        self.queue.append(block, body);
    }

    /// Stores the heaviest held branch that has come to overtake the tip. True if there is one.
    pub fn store_overtaking(&mut self, index: &Index, room: &mut Room) -> bool {
        let heavier: Vec<_> = self.held.heavier(index).collect();
        heavier.into_iter().any(|block| self.store_if_overtaking(index, room, block))
    }

    fn store_if_overtaking(&mut self, index: &Index, room: &mut Room, block: BlockKey) -> bool {
        let bodies = room.is_storing().then(|| self.held.overtaking(index, &self.queue, block));
        let Some(bodies) = bodies.flatten() else { return false };
        bodies.into_iter().for_each(|(block, body)| self.append(room, block, body));
        true
    }

    /// Checks a header against its parent and adds it to the index, or else says why not.
    pub fn index_header(
        &self,
        index: &mut Index,
        key: BlockKey,
        header: &Header,
        source: Source,
    ) -> Result<Option<Refusal>> {
        let entry = match self.check_header(index, key, header, source)? {
            Ok(entry) => entry,
            Err(refusal) => return Ok(Some(refusal)),
        };
        index.insert(key, entry);
        // Stored blocks may have waited for this header, and others for them.
        let mut parents = vec![key];
        while let Some(parent) = parents.pop().filter(|_| !index.waiting.is_empty()) {
            let waited =
                |_: &BlockKey, (row, _): &mut (HeaderRow, _)| row.header.parent == parent.id;
            let children: Vec<_> =
                index.waiting.extract_if(level(parent.height + 1), waited).collect();
            for (child, (row, location)) in children {
                let entry = self.known(index).entry_for(row, Some(location))?;
                index.insert(child, entry);
                parents.push(child);
            }
        }
        Ok(None)
    }

    /// Applies every rule to a header, and makes its entry.
    pub fn check_header(
        &self,
        index: &Index,
        key: BlockKey,
        header: &Header,
        source: Source,
    ) -> Result<Result<Entry, Refusal>> {
        let (network, known, parent) =
            (&self.setup.network, self.known(index), BlockKey::parent_of(header));
        if let Err(error) = header.check_alone(&key.id, &network.chain_id, &network.genesis) {
            return Ok(Err(error.into()));
        }
        let Some(mut end) = known.end_at(&parent)? else {
            return Ok(Err(match known.view()?.find(&parent.id)? {
                Some(real) if real != parent => {
                    HeaderError::Height { found: key.height, expected: real.height + 1 }.into()
                }
                _ => Refusal::UnknownParent(parent.id),
            }));
        };
        let mut checked = end.advance(&network.genesis, &key, header);
        if !matches!(source, Source::OnDisk(_) | Source::Mined) {
            checked = checked.and(check_clock(header, self.setup.clock.time_ms()));
        }
        let row = HeaderRow { header: header.clone(), status: Status::Header, work: end.work };
        match checked {
            Ok(()) => known.entry_for(row, None).map(Ok),
            Err(error) => Ok(Err(error.into())),
        }
    }

    /// A block whose parent is not in the index may still be known to lie above an invalid one.
    fn refuse_unindexed(
        &mut self,
        index: &Index,
        block: Arrival,
        source: Source,
        refusal: Refusal,
    ) -> Result<Refusal> {
        let parent = BlockKey::parent_of(&block.header);
        if matches!(refusal, Refusal::Header(_)) || matches!(source, Source::OnDisk(_)) {
            return Ok(refusal);
        }
        if let Some(refusal) = self.refused.refusal_above(index, &parent) {
            return self.follow_refused(index, &[(block.key, block.header)]).map(|_| refusal);
        }
        let is_marked = self.refused.link_if_marked(index, block.key.id, parent.id);
        Ok(if is_marked { Refusal::Marked } else { refusal })
    }

    /// See [`Refused::follow`].
    pub fn follow_refused(
        &mut self,
        index: &Index,
        run: &[(BlockKey, Header)],
    ) -> Result<Option<BlockKey>> {
        self.refused.follow(&Known::new(&self.setup, index, &self.reader), run)
    }

    /// Call it when marks or failures have changed.
    pub fn review_refused(&mut self, index: &Index) -> Result<()> {
        self.refused.review(&Known::new(&self.setup, index, &self.reader))
    }
}
