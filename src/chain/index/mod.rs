//! The block index: a tree of the blocks held in memory, and fork choice over it. It does no I/O.
//!
//! It holds the highest settled block, the canonical blocks above it, and every side branch.
//! So a parent that is not here is settled: canonical, valid and unmarked.

mod choice;
mod entry;
mod tips;
mod walk;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use choice::Target;
use entry::Rank;
pub use entry::{Class, Entry, Invalid};
pub use tips::Tip;
#[cfg(feature = "internals")]
pub use tips::TipStatus;

use crate::error::{Result, StorageError};
use crate::execute::Network;
use crate::protocol::{BlockId, Work};
use crate::store::{BlockKey, HeaderRow, Location, Metadata, Move, Status};

pub struct Index {
    network: Arc<Network>,
    entries: BTreeMap<BlockKey, Box<Entry>>,
    pub tip: BlockKey,
    pub settled: BlockKey,
    pub current_move: Option<Move>,
    /// Canonical blocks up to this height have no undo data.
    pub undo_pruned: u64,
    /// The height of a canonical block whose undo data was found damaged.
    pub damaged_undo: Option<u64>,
    /// The side blocks of each class, by work.
    side: BTreeSet<Rank>,
    /// The blocks of every height that has several, by parent.
    rivals: BTreeSet<(BlockKey, BlockKey)>,
    /// Counts every change.
    version: u64,
    /// The blocks with nothing on top of them.
    leaves: BTreeSet<BlockKey>,
    marks: BTreeSet<BlockId>,
    /// Stored blocks that lack an ancestor, which was only a header when the node stopped.
    pub waiting: BTreeMap<BlockKey, (HeaderRow, Location)>,
}

/// The keys of all blocks at a height.
pub fn level(height: u64) -> std::ops::RangeInclusive<BlockKey> {
    BlockKey::first_at(height)..=BlockKey { height, id: BlockId([0xff; 32]) }
}

impl Index {
    /// An empty index. Its first entry must be `settled`.
    pub fn new(
        network: Arc<Network>,
        stored: &Metadata,
        settled: BlockKey,
        marks: BTreeSet<BlockId>,
    ) -> Self {
        let (entries, side, rivals, leaves, waiting, version, damaged_undo) = Default::default();
        let Metadata { tip, current_move, undo_pruned, .. } = *stored;
        Self {
            network,
            entries,
            tip,
            settled,
            current_move,
            undo_pruned,
            damaged_undo,
            side,
            rivals,
            version,
            leaves,
            marks,
            waiting,
        }
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn get(&self, block: &BlockKey) -> Option<&Entry> {
        self.entries.get(block).map(|entry| &**entry)
    }

    /// A block that the index has to hold. Only damaged rows can make it not so.
    pub fn entry(&self, block: &BlockKey) -> Result<&Entry> {
        self.get(block)
            .ok_or_else(|| StorageError::Damaged(format!("{block} is missing from the index")))
    }

    pub fn marks(&self) -> &BTreeSet<BlockId> {
        &self.marks
    }

    /// Whether the move under way has disconnected a block.
    pub fn is_reorganizing(&self) -> bool {
        self.current_move.is_some_and(Move::has_disconnected)
    }

    /// A stored block's row, whether it is in the tree or waits outside.
    pub fn row(&self, block: &BlockKey) -> Option<HeaderRow> {
        self.get(block).map(Entry::row).or_else(|| Some(self.waiting.get(block)?.0.clone()))
    }

    pub fn set_status(&mut self, block: &BlockKey, status: Status) {
        self.update(block, |entry| entry.status = status);
        self.waiting.entry(*block).and_modify(|(row, _)| row.status = status);
    }

    /// Every block with its parent and status, those that wait included.
    pub fn all(&self) -> impl Iterator<Item = (BlockKey, BlockKey, Status)> {
        let waiting = self
            .waiting
            .iter()
            .map(|(key, (row, _))| (*key, BlockKey::parent_of(&row.header), row.status));
        waiting.chain(self.entries.iter().map(|(key, entry)| (*key, entry.parent(), entry.status)))
    }

    /// Every block from `lowest` up to `highest`.
    pub fn between(
        &self,
        lowest: u64,
        highest: u64,
    ) -> impl DoubleEndedIterator<Item = (&BlockKey, &Entry)> {
        let span = BlockKey::first_at(lowest.min(highest))..=*level(highest).end();
        self.entries
            .range(span)
            .filter(move |(key, _)| key.height >= lowest)
            .map(|(key, entry)| (key, &**entry))
    }

    /// The side blocks of a class, heaviest first.
    pub fn side(&self, class: Class) -> impl Iterator<Item = (Work, BlockKey)> {
        let span = (class, Work::default(), Reverse(None), BlockKey::default())
            ..=(class, Work::MAX, Reverse(None), *level(u64::MAX).end());
        self.side.range(span).rev().map(|&(_, work, _, block)| (work, block))
    }

    /// Adds a block whose parent is here or settled.
    pub fn insert(&mut self, block: BlockKey, mut entry: Entry) {
        let parent = entry.parent();
        entry.link(self.get(&parent));
        entry.inherit(self.get(&parent), self.marks.contains(&block.id));
        self.side.extend(entry.rank(block));
        let other = self.between(block.height, block.height).next();
        if let Some(other) = other.map(|(other, entry)| (entry.parent(), *other)) {
            self.rivals.extend([other, (parent, block)]);
        }
        self.entries.insert(block, Box::new(entry));
        self.version += 1;
        self.leaves.remove(&parent);
        // A block that is held again after settling has its children here already.
        if self.children(&block).next().is_none() {
            self.leaves.insert(block);
        }
    }

    /// Drops a block that settled, or a side block with nothing on top of it.
    pub fn remove(&mut self, block: &BlockKey) {
        let Some(entry) = self.entries.remove(block) else { return };
        if let Some(rank) = entry.rank(*block) {
            self.side.remove(&rank);
        }
        self.leaves.remove(block);
        let parent = entry.parent();
        self.rivals.remove(&(parent, *block));
        self.version += 1;
        if self.entries.contains_key(&parent) && self.children(&parent).next().is_none() {
            self.leaves.insert(parent);
        }
    }

    /// Changes an entry, and then whatever follows from it in those above.
    pub fn update(&mut self, block: &BlockKey, change: impl FnOnce(&mut Entry)) {
        let mut stale = vec![];
        if self.refresh(block, change) {
            stale.extend(self.children(block));
        }
        while let Some(block) = stale.pop() {
            if self.refresh(&block, |_| ()) {
                stale.extend(self.children(&block));
            }
        }
    }

    /// True if what its children inherit from the entry has changed.
    fn refresh(&mut self, block: &BlockKey, change: impl FnOnce(&mut Entry)) -> bool {
        let Some(mut entry) = self.entries.remove(block) else { return false };
        self.version += 1;
        let before = (entry.invalid, entry.complete);
        if let Some(rank) = entry.rank(*block) {
            self.side.remove(&rank);
        }
        change(&mut entry);
        entry.inherit(self.get(&entry.parent()), self.marks.contains(&block.id));
        self.side.extend(entry.rank(*block));
        let changed = before != (entry.invalid, entry.complete);
        self.entries.insert(*block, entry);
        changed
    }

    pub fn set_marks(&mut self, marks: BTreeSet<BlockId>) {
        let changed: BTreeSet<_> = self.marks.symmetric_difference(&marks).copied().collect();
        self.marks = marks;
        let blocks: Vec<_> =
            self.entries.keys().filter(|block| changed.contains(&block.id)).copied().collect();
        blocks.iter().for_each(|block| self.update(block, |_| ()));
    }

    /// Makes a child of the tip the tip.
    pub fn connect(&mut self, block: BlockKey) {
        self.update(&block, |entry| (entry.canonical, entry.status) = (true, Status::Valid));
        self.tip = block;
    }

    /// Makes the tip's parent the tip.
    pub fn disconnect(&mut self, parent: BlockKey) {
        let tip = std::mem::replace(&mut self.tip, parent);
        self.update(&tip, |entry| entry.canonical = false);
    }
}
