//! Applying the changes of many blocks in one pass over the tree, in key order.
//!
//! Each row is read once and written once, and none is kept, yet every block gets its root.

use super::hashing::{Hashing, Subtree};
use super::row::{BUCKET_LEAVES, Child, Digest, FANOUT, Leaf, MANY, Position, Row, Rows, bit};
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
    write: &mut Write<'_>,
) -> Result<Swept> {
    if updates.is_empty() {
        return Ok(Swept { roots: vec![(0, *root)], replaced: vec![] });
    }
    let mut sweep = Sweep { rows, proving, write, replaced: Vec::with_capacity(updates.len()) };
    let top = Row::load(rows, &Position::ROOT, root, None, proving)?;
    let (after, roots) = sweep.hashed(&Position::ROOT, top, updates)?;
    if let After::Bucket(leaves) = after {
        (sweep.write)(Position::ROOT, (!leaves.is_empty()).then_some(Row::Bucket(leaves)))?;
    }
    Ok(Swept { roots, replaced: sweep.replaced })
}

struct Sweep<'a, 'w> {
    rows: &'a dyn Rows,
    proving: bool,
    write: &'a mut Write<'w>,
    replaced: Vec<Option<u32>>,
}

/// Subtrees that are hashed together.
struct Batch {
    hashing: Hashing,
    timelines: Timelines,
    /// Rows that wait for their children's hashes.
    branches: Vec<(Position, [(Subtree, u8); FANOUT])>,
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

impl Sweep<'_, '_> {
    /// Sweeps a subtree in a batch of its own, and returns its hash from each block on.
    fn hashed(
        &mut self,
        at: &Position,
        row: Row,
        updates: &[impl Update],
    ) -> Result<(After, Vec<(u32, Hash)>)> {
        let mut batch =
            Batch { hashing: Hashing::new(), timelines: Timelines::default(), branches: vec![] };
        let after = self.subtree(&mut batch, at, row, updates)?;
        let hashed = batch.hashing.run();
        for (position, children) in batch.branches {
            let children = children.map(|(top, count)| Child { hash: hashed.of(top), count });
            (self.write)(position, Some(Row::Branch(Box::new(children))))?;
        }
        let hash = |version: &Version| (version.block, hashed.of(version.subtree));
        Ok((after, batch.timelines.top().iter().map(hash).collect()))
    }

    /// Sweeps the subtree that `row` is the top of, and pushes its timeline.
    fn subtree(
        &mut self,
        batch: &mut Batch,
        at: &Position,
        row: Row,
        updates: &[impl Update],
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
    fn bucket<U: Update>(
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
                    value.map_or(Subtree::EMPTY, |value| hashing.leaf(&key.0, &value.hash))
                };
                let mut value = stored.copied();
                let lasts = updates.first().is_none_or(|first| first.block() > 0);
                timelines.begin(leaf(value.filter(|_| lasts)));
                for update in *updates {
                    self.replaced.push(value.map(|value| value.length));
                    value = update.digest();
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
        mut updates: &[impl Update],
    ) -> Result<After> {
        let (stored, mut leaves) = match row {
            Row::Branch(children) => (&**children, &[][..]),
            Row::Bucket(leaves) => (&[Child::default(); FANOUT], &leaves[..]),
        };
        let one_by_one = updates.len() > BATCH_UPDATES;
        let mut tops = [(Subtree::EMPTY, 0); FANOUT];
        let mut buckets: [Option<Vec<Leaf>>; FANOUT] = Default::default();
        for (slot, child) in stored.iter().enumerate() {
            let updates = take(&mut updates, |update| at.slot(update.key()) == slot);
            let leaves = take(&mut leaves, |leaf| at.slot(&leaf.key) == slot);
            let mut count = child.count;
            if updates.is_empty() && leaves.is_empty() {
                batch.timelines.begin(batch.hashing.known(&child.hash));
            } else {
                let at = at.child(slot);
                let row = match leaves {
                    [] => self.load(&at, child)?,
                    leaves => Row::Bucket(leaves.into()),
                };
                let after = if one_by_one {
                    let (after, hashes) = self.hashed(&at, row, updates)?;
                    batch.timelines.begin(Subtree::EMPTY);
                    for (block, hash) in hashes {
                        batch.timelines.change(block, batch.hashing.known(&hash));
                    }
                    after
                } else {
                    self.subtree(batch, &at, row, updates)?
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
                    (self.write)(at.child(slot), Some(Row::Bucket(leaves)))?
                }
                Some(_) if stored[slot].count > 0 => (self.write)(at.child(slot), None)?,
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
                (self.write)(at, None)?;
            }
        }
        Ok(After::Bucket(merged))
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
