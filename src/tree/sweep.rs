//! Applying the changes of many blocks in one pass over the tree, in key order.
//!
//! Each row is read once and written once, and none is kept, yet every block gets its root.

use std::collections::VecDeque;

use super::hashing::{Hashing, Subtree};
use super::row::{
    BUCKET_LEAVES, Child, Digest, FANOUT, Half, Leaf, MANY, Position, Row, Rows, bit,
};
use super::timeline::{Timelines, Version};
use crate::error::Result;
use crate::protocol::{Hash, RecordKey};

/// Above this many updates, a subtree's children are hashed one by one. That keeps the hashing within
/// the processor's cache, and still large enough to fill the lanes.
const BATCH_UPDATES: usize = 2_048;

/// What one block did to one record.
pub trait Update {
    fn key(&self) -> &RecordKey;
    /// Which of the blocks it was, counting from 0.
    fn block(&self) -> u32;
    /// Of the value that it left. `None` is absence.
    fn digest(&self) -> Option<Digest>;
}

/// An update of the only block.
impl Update for (RecordKey, Option<Digest>) {
    fn key(&self) -> &RecordKey {
        &self.0
    }

    fn block(&self) -> u32 {
        0
    }

    fn digest(&self) -> Option<Digest> {
        self.1
    }
}

/// Takes each row that a sweep leaves; `None` where one is gone.
pub type Write<'a> = dyn FnMut(Position, Option<Row>) -> Result<()> + 'a;

/// What an update found.
#[derive(Debug, Clone, Copy)]
pub struct Replaced {
    pub old: Option<Digest>,
    /// False if it left the record as it was.
    pub is_changed: bool,
}

/// Takes what a sweep leaves.
pub trait Sink<U> {
    /// As [`Write`].
    fn row(&mut self, position: Position, row: Option<Row>) -> Result<()>;

    /// Is given every update in order, some whole records' at a time.
    fn replaced(&mut self, updates: &[U], replaced: &[Replaced]) -> Result<()>;
}

impl<U> Sink<U> for &mut Write<'_> {
    fn row(&mut self, position: Position, row: Option<Row>) -> Result<()> {
        self(position, row)
    }

    fn replaced(&mut self, _: &[U], _: &[Replaced]) -> Result<()> {
        Ok(())
    }
}

/// What a sweep found.
pub struct Swept {
    roots: Vec<(u32, Hash)>,
    /// For each update, the length of the value that it replaced.
    pub replaced: Vec<Option<u32>>,
}

impl Swept {
    pub fn root_after(&self, block: u32) -> Hash {
        let until = &self.roots[..self.roots.partition_point(|(from, _)| *from <= block)];
        until.last().map_or(Hash::ZERO, |(_, root)| *root)
    }

    /// The first block that does not lead to the root that `expected` has for it.
    pub fn first_wrong_root(&self, expected: &[Hash]) -> Option<usize> {
        (0..).zip(expected).position(|(block, root)| self.root_after(block) != *root)
    }
}

/// Applies `updates`, sorted by key and then block, to the tree that `rows` hold under `root`.
/// If `proving`, every row read is checked against that root.
pub fn sweep(
    rows: &dyn Rows,
    root: &Hash,
    proving: bool,
    updates: &[impl Update],
    mut write: &mut Write<'_>,
) -> Result<Swept> {
    let top = Top::load(rows, root, proving, updates)?;
    let halves = (top.sweep(Half::Left, &mut write)?, top.sweep(Half::Right, &mut write)?);
    top.join(halves, &mut write)
}

/// The root's row. The two halves below it can be swept side by side, and are then joined.
pub struct Top<'a, U> {
    rows: &'a dyn Rows,
    root: Hash,
    proving: bool,
    row: Row,
    updates: &'a [U],
}

/// The swept children of the root in one half, and the lengths that their updates replaced.
pub struct SweptHalf(Vec<Hashed>, Vec<Option<u32>>);

/// A subtree, and its hash from each block on.
type Hashed = (After, Vec<(u32, Hash)>);

impl<'a, U: Update> Top<'a, U> {
    /// As [`sweep`].
    pub fn load(rows: &'a dyn Rows, root: &Hash, proving: bool, updates: &'a [U]) -> Result<Self> {
        let row = match updates {
            [] => Row::Bucket(vec![]),
            _ => Row::load(rows, &Position::ROOT, root, None, proving)?,
        };
        Ok(Self { rows, root: *root, proving, row, updates })
    }

    pub fn updates(&self, half: Half) -> &'a [U] {
        let middle = self.updates.partition_point(|update| Half::of(update.key()) == Half::Left);
        if half == Half::Left { &self.updates[..middle] } else { &self.updates[middle..] }
    }

    fn begin<'s>(&'s self, sink: &'s mut dyn Sink<U>) -> Sweep<'s, U> {
        let (replaced, lengths, swept) = Default::default();
        Sweep { rows: self.rows, proving: self.proving, sink, replaced, lengths, swept }
    }

    /// `sink` gets only rows and updates of that half.
    pub fn sweep(&self, half: Half, sink: &mut dyn Sink<U>) -> Result<SweptHalf> {
        let (mut sweep, mut swept) = (self.begin(sink), vec![]);
        sweep.lengths.reserve(self.updates(half).len());
        for below in children(&Position::ROOT, &self.row, self.updates) {
            let at = Position::ROOT.child(below.slot);
            if below.is_touched() && Half::of(&at.first_key()) == half {
                let row = sweep.row_of(&at, &below)?;
                swept.push(sweep.hashed(&at, row, below.updates)?);
            }
        }
        Ok(SweptHalf(swept, sweep.lengths))
    }

    /// `sink` gets the root's row, and those of its children that are buckets.
    pub fn join(
        &self,
        (left, right): (SweptHalf, SweptHalf),
        sink: &mut dyn Sink<U>,
    ) -> Result<Swept> {
        if self.updates.is_empty() {
            return Ok(Swept { roots: vec![(0, self.root)], replaced: vec![] });
        }
        let (mut sweep, mut batch) = (self.begin(sink), Batch::new());
        sweep.swept.extend(left.0.into_iter().chain(right.0));
        if let After::Bucket(leaves) =
            sweep.branch(&mut batch, &Position::ROOT, &self.row, self.updates)?
        {
            sweep.sink.row(Position::ROOT, (!leaves.is_empty()).then_some(Row::Bucket(leaves)))?;
        }
        let mut replaced = left.1;
        replaced.extend(right.1);
        Ok(Swept { roots: sweep.finish(batch)?, replaced })
    }
}

struct Sweep<'a, U> {
    rows: &'a dyn Rows,
    proving: bool,
    sink: &'a mut dyn Sink<U>,
    /// Of the batch under way.
    replaced: Vec<Replaced>,
    lengths: Vec<Option<u32>>,
    /// The next children, if they are swept already.
    swept: VecDeque<Hashed>,
}

/// A child of a branch, or of a bucket that may outgrow its row.
struct Below<'a, U> {
    slot: usize,
    stored: Child,
    /// The bucket's that fall here.
    leaves: &'a [Leaf],
    updates: &'a [U],
}

impl<U> Below<'_, U> {
    fn is_touched(&self) -> bool {
        !self.updates.is_empty() || !self.leaves.is_empty()
    }
}

fn stored_children(row: &Row) -> &[Child; FANOUT] {
    const NONE: &[Child; FANOUT] = &[Child { hash: Hash::ZERO, count: 0 }; FANOUT];
    if let Row::Branch(children) = row { children } else { NONE }
}

fn children<'a, U: Update>(
    at: &'a Position,
    row: &'a Row,
    mut updates: &'a [U],
) -> impl Iterator<Item = Below<'a, U>> {
    let mut leaves = if let Row::Bucket(leaves) = row { &leaves[..] } else { &[] };
    stored_children(row).iter().enumerate().map(move |(slot, &stored)| Below {
        slot,
        stored,
        leaves: take(&mut leaves, |leaf| at.slot(&leaf.key) == slot),
        updates: take(&mut updates, |update| at.slot(update.key()) == slot),
    })
}

/// Subtrees that are hashed together.
struct Batch {
    hashing: Hashing,
    timelines: Timelines,
    /// Rows that wait for their children's hashes.
    branches: Vec<(Position, [(Subtree, u8); FANOUT])>,
}

impl Batch {
    fn new() -> Self {
        Self { hashing: Hashing::new(), timelines: Timelines::default(), branches: vec![] }
    }
}

/// A subtree after the last block.
enum After {
    /// Its parent writes these leaves, since it may take them into a bucket of its own.
    Bucket(Vec<Leaf>),
    Branch,
}

/// A key of a bucket, with its stored value and its updates. Either may be missing.
struct Record<'u, U> {
    key: &'u RecordKey,
    stored: Option<&'u Digest>,
    updates: &'u [U],
}

impl<U: Update> Sweep<'_, U> {
    /// Sweeps a subtree in a batch of its own.
    fn hashed(&mut self, at: &Position, row: Row, updates: &[U]) -> Result<Hashed> {
        let mut batch = Batch::new();
        let after = self.subtree(&mut batch, at, row, updates)?;
        // It has none if its children had batches of their own.
        if !self.replaced.is_empty() {
            self.sink.replaced(updates, &self.replaced)?;
            self.lengths.extend(self.replaced.drain(..).map(|found| Some(found.old?.length)));
        }
        Ok((after, self.finish(batch)?))
    }

    /// Hashes a batch, writes its branches, and returns its top's hash from each block on.
    fn finish(&mut self, batch: Batch) -> Result<Vec<(u32, Hash)>> {
        let hashed = batch.hashing.run();
        for (position, children) in batch.branches {
            let children = children.map(|(top, count)| Child { hash: hashed.of(top), count });
            self.sink.row(position, Some(Row::Branch(Box::new(children))))?;
        }
        let hash = |version: &Version| (version.block, hashed.of(version.subtree));
        Ok(batch.timelines.top().iter().map(hash).collect())
    }

    /// Sweeps the subtree that `row` is the top of, and pushes its timeline.
    fn subtree(
        &mut self,
        batch: &mut Batch,
        at: &Position,
        row: Row,
        updates: &[U],
    ) -> Result<After> {
        let most = if at.can_branch() { BUCKET_LEAVES } else { usize::MAX };
        if let Row::Bucket(leaves) = &row
            && let Some(records) = records(leaves, updates, most)
        {
            let mut leaves = Vec::with_capacity(records.len());
            self.bucket(batch, at.depth(), &records, &mut leaves);
            return Ok(After::Bucket(leaves));
        }
        self.branch(batch, at, &row, updates)
    }

    /// Pushes the timeline of these records' subtree, and adds those that are left to `leaves`.
    fn bucket(
        &mut self,
        batch: &mut Batch,
        depth: usize,
        records: &[Record<'_, U>],
        leaves: &mut Vec<Leaf>,
    ) {
        let Batch { hashing, timelines, .. } = batch;
        match records {
            // Most of a bucket is untouched by a short step, and has only one version.
            _ if records.iter().all(|record| record.updates.is_empty()) => {
                let start = leaves.len();
                leaves.extend(
                    records.iter().filter_map(|record| {
                        Some(Leaf { key: *record.key, value: *record.stored? })
                    }),
                );
                timelines.begin(hashing.leaves(depth, &leaves[start..]));
            }
            [Record { key, stored, updates }] => {
                let mut leaf = |value: Option<Digest>| {
                    value.map_or(Subtree::EMPTY, |value| hashing.leaf(&key.0, &value.hash()))
                };
                let mut value = stored.copied();
                let lasts = updates.first().is_none_or(|first| first.block() > 0);
                timelines.begin(leaf(value.filter(|_| lasts)));
                for update in *updates {
                    let old = std::mem::replace(&mut value, update.digest());
                    self.replaced.push(Replaced { old, is_changed: old != value });
                    timelines.change(update.block(), leaf(value));
                }
                leaves.extend(value.map(|value| Leaf { key: **key, value }));
            }
            _ => {
                // Only leaves that do not belong together can share a subtree past the last bit.
                let left = records.iter().take_while(|record| !bit(&record.key.0, depth)).count();
                let (left, right) = records.split_at(if depth < 256 { left } else { 1 });
                self.bucket(batch, depth + 1, left, leaves);
                self.bucket(batch, depth + 1, right, leaves);
                batch.timelines.join(&mut batch.hashing);
            }
        }
    }

    /// Sweeps a branch, or a bucket that may outgrow its row, child by child.
    fn branch(
        &mut self,
        batch: &mut Batch,
        at: &Position,
        row: &Row,
        updates: &[U],
    ) -> Result<After> {
        let stored = stored_children(row);
        let one_by_one = updates.len() > BATCH_UPDATES;
        let mut tops = [(Subtree::EMPTY, 0); FANOUT];
        let mut buckets: [Option<Vec<Leaf>>; FANOUT] = Default::default();
        for below in children(at, row, updates) {
            let (slot, mut count) = (below.slot, below.stored.count);
            if !below.is_touched() {
                batch.timelines.begin(batch.hashing.known(&below.stored.hash));
            } else {
                let (at, mut swept) = (at.child(slot), self.swept.pop_front());
                if one_by_one && swept.is_none() {
                    swept = Some(self.hashed(&at, self.row_of(&at, &below)?, below.updates)?);
                }
                let after = if let Some((after, hashes)) = swept {
                    batch.timelines.begin(Subtree::EMPTY);
                    for (block, hash) in hashes {
                        batch.timelines.change(block, batch.hashing.known(&hash));
                    }
                    after
                } else {
                    self.subtree(batch, &at, self.row_of(&at, &below)?, below.updates)?
                };
                count = match after {
                    After::Bucket(leaves) => buckets[slot].insert(leaves).len() as u8,
                    After::Branch => MANY,
                };
            }
            tops[slot] = (batch.timelines.latest(), count);
            (0..(slot + 1).trailing_zeros()).for_each(|_| batch.timelines.join(&mut batch.hashing));
        }
        if tops.iter().map(|(_, count)| usize::from(*count)).sum::<usize>() <= BUCKET_LEAVES {
            return self.merge(at, stored, buckets);
        }
        for (slot, leaves) in buckets.into_iter().enumerate() {
            match leaves {
                Some(leaves) if !leaves.is_empty() => {
                    self.sink.row(at.child(slot), Some(Row::Bucket(leaves)))?
                }
                Some(_) if stored[slot].count > 0 => self.sink.row(at.child(slot), None)?,
                _ => {}
            }
        }
        batch.branches.push((*at, tops));
        Ok(After::Branch)
    }

    /// Takes the leaves of a branch's children into one bucket, and removes their rows.
    fn merge(
        &mut self,
        at: &Position,
        stored: &[Child; FANOUT],
        buckets: [Option<Vec<Leaf>>; FANOUT],
    ) -> Result<After> {
        let mut merged = vec![];
        for (slot, (child, changed)) in stored.iter().zip(buckets).enumerate() {
            let at = at.child(slot);
            let row = changed.map_or_else(|| self.load(&at, child), |new| Ok(Row::Bucket(new)))?;
            if let Row::Bucket(leaves) = row {
                merged.extend(leaves);
            }
            if child.count > 0 {
                self.sink.row(at, None)?;
            }
        }
        Ok(After::Bucket(merged))
    }

    fn row_of(&self, at: &Position, below: &Below<'_, U>) -> Result<Row> {
        match below.leaves {
            [] => self.load(at, &below.stored),
            leaves => Ok(Row::Bucket(leaves.into())),
        }
    }

    fn load(&self, at: &Position, child: &Child) -> Result<Row> {
        Row::load(self.rows, at, &child.hash, Some(child.count), self.proving)
    }
}

/// The keys of a bucket and of its updates, in order, unless there are more than `most`.
fn records<'u, U: Update>(
    mut leaves: &'u [Leaf],
    mut updates: &'u [U],
    most: usize,
) -> Option<Vec<Record<'u, U>>> {
    let mut records = Vec::with_capacity(BUCKET_LEAVES + 1);
    while records.len() <= most {
        let key = match (leaves.first(), updates.first()) {
            (Some(leaf), Some(update)) => update.key().min(&leaf.key),
            (Some(leaf), None) => &leaf.key,
            (None, Some(update)) => update.key(),
            (None, None) => return Some(records),
        };
        let stored = take(&mut leaves, |leaf| leaf.key == *key).first().map(|leaf| &leaf.value);
        let updates = take(&mut updates, |update| update.key() == key);
        records.push(Record { key, stored, updates });
    }
    None
}

/// Cuts off the leading items that are `wanted`.
fn take<'a, T>(items: &mut &'a [T], wanted: impl Fn(&T) -> bool) -> &'a [T] {
    let (taken, rest) = items.split_at(items.iter().take_while(|item| wanted(item)).count());
    *items = rest;
    taken
}
