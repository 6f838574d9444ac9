//! The rows that a step touches, held in memory and changed a block at a time.

use std::collections::BTreeSet;

use super::hashing::{Hashed, Plan, Planned};
use super::row::{BUCKET_LEAVES, Child, Digest, FANOUT, Leaf, MANY, Position, Row, Rows};
use crate::error::Result;
use crate::parallel;
use crate::protocol::{Hash, RecordKey};

/// With fewer changes than this, starting a thread costs more than it saves.
const CHANGES_WORTH_A_HELPER: usize = 256;

/// The stored tree under some root, with changes on top.
pub struct Tree {
    root: Hash,
    top: Option<Box<Node>>,
    tally: Tally,
    proving: bool,
    helpers: usize,
}

/// What changing some subtrees has added to the tree's accounts.
#[derive(Default)]
struct Tally {
    memory_bytes: usize,
    /// Rows that a merge dissolved. A later split may have made them again.
    dissolved: BTreeSet<Position>,
}

struct Node {
    row: Row,
    /// The children read or made so far. Empty in a bucket.
    loaded: Vec<Option<Box<Node>>>,
    /// Differs from the stored row.
    changed: bool,
    /// Its new hash, while that is still to be copied into its parent.
    planned: Option<Planned>,
}

/// A record's new digest going in, and its previous one coming out. `None` is absence.
type Change = (RecordKey, Option<Digest>);

struct Walk<'a> {
    rows: &'a dyn Rows,
    proving: bool,
    tally: Tally,
}

impl Tree {
    pub fn new(root: Hash, helpers: usize) -> Self {
        Self { root, top: None, tally: Tally::default(), proving: false, helpers }
    }

    /// A tree that checks every row it reads against `root`.
    pub fn proving(root: Hash) -> Self {
        Self { proving: true, ..Self::new(root, 0) }
    }

    pub fn root(&self) -> Hash {
        self.root
    }

    /// About how much memory the rows held take.
    pub fn memory_bytes(&self) -> usize {
        self.tally.memory_bytes
    }

    /// Runs `visit` on the top row, reading that first if need be.
    fn walk<T>(
        &mut self,
        rows: &dyn Rows,
        visit: impl FnOnce(&mut Walk<'_>, &mut Node) -> Result<T>,
    ) -> Result<T> {
        let mut walk = Walk { rows, proving: self.proving, tally: std::mem::take(&mut self.tally) };
        let top = walk.load(&mut self.top, &Position::ROOT, &self.root, None)?;
        let result = visit(&mut walk, top);
        self.tally = walk.tally;
        result
    }

    /// The digest of a record's value, or `None` if it is absent.
    pub fn get(&mut self, rows: &dyn Rows, key: &RecordKey) -> Result<Option<Digest>> {
        self.walk(rows, |walk, mut node| {
            let mut position = Position::ROOT;
            loop {
                match &node.row {
                    Row::Bucket(leaves) => {
                        return Ok(leaves
                            .iter()
                            .find(|leaf| leaf.key == *key)
                            .map(|leaf| leaf.value));
                    }
                    Row::Branch(children) => {
                        let slot = position.slot(key);
                        position = position.child(slot);
                        node = walk.child(&mut node.loaded[slot], &position, &children[slot])?;
                    }
                }
            }
        })
    }

    /// Applies changes, sorted by key, and leaves each record's previous digest in their place.
    /// So applying the same slice again takes them back.
    pub fn swap(&mut self, rows: &dyn Rows, changes: &mut [Change]) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let helpers = if changes.len() < CHANGES_WORTH_A_HELPER { 0 } else { self.helpers };
        self.root = self.walk(rows, |walk, top| {
            walk.change(top, &Position::ROOT, changes, Some(helpers))?;
            Ok(top.rehash(0))
        })?;
        Ok(())
    }

    /// Every row that differs from the stored one, in order; `None` where it is gone.
    pub fn changed_rows(&self) -> Vec<(Position, Option<&Row>)> {
        let mut rows = vec![];
        let mut level: Vec<_> = self.top.iter().map(|top| (Position::ROOT, top)).collect();
        while !level.is_empty() {
            level.retain(|(_, node)| node.changed);
            let present = |node: &Node| node.row.count() > 0;
            rows.extend(level.iter().map(|&(at, node)| (at, present(node).then_some(&node.row))));
            level = level
                .into_iter()
                .flat_map(|(at, node)| {
                    let children = node.loaded.iter().enumerate();
                    children
                        .filter_map(move |(slot, child)| Some((at.child(slot), child.as_ref()?)))
                })
                .collect();
        }
        if !self.tally.dissolved.is_empty() {
            // The sort is stable, so a row made again comes first and is the one kept.
            rows.extend(self.tally.dissolved.iter().map(|&position| (position, None)));
            rows.sort_by_key(|(position, _)| *position);
            rows.dedup_by_key(|(position, _)| *position);
        }
        rows
    }
}

impl Walk<'_> {
    fn child<'n>(
        &mut self,
        place: &'n mut Option<Box<Node>>,
        position: &Position,
        child: &Child,
    ) -> Result<&'n mut Node> {
        self.load(place, position, &child.hash, Some(child.count))
    }

    /// The node in `place`, read from its row unless it is there already.
    fn load<'n>(
        &mut self,
        place: &'n mut Option<Box<Node>>,
        position: &Position,
        hash: &Hash,
        count: Option<u8>,
    ) -> Result<&'n mut Node> {
        if let Some(node) = place {
            return Ok(node);
        }
        let row = Row::load(self.rows, position, hash, count, self.proving)?;
        Ok(place.insert(Box::new(self.node(row))))
    }

    fn node(&mut self, row: Row) -> Node {
        const ALLOCATOR_BYTES: usize = 48;
        let (slots, row_bytes) = match &row {
            Row::Bucket(leaves) => (0, size_of_val(&leaves[..])),
            Row::Branch(children) => {
                (FANOUT, size_of_val(&**children) + FANOUT * size_of::<usize>())
            }
        };
        self.tally.memory_bytes += size_of::<Node>() + row_bytes + ALLOCATOR_BYTES;
        Node { row, loaded: (0..slots).map(|_| None).collect(), changed: false, planned: None }
    }

    /// Applies changes to a subtree. At the top, `helpers` is set: each child is then changed
    /// and hashed by itself, which keeps a plan in the processor's cache and lets threads share.
    fn change(
        &mut self,
        node: &mut Node,
        position: &Position,
        changes: &mut [Change],
        helpers: Option<usize>,
    ) -> Result<()> {
        node.touch();
        let children = match &mut node.row {
            Row::Bucket(leaves) => {
                self.tally.memory_bytes += change_leaves(leaves, changes) * size_of::<Leaf>();
                if leaves.len() > BUCKET_LEAVES {
                    *node = self.subtree(position, leaves);
                }
                return Ok(());
            }
            Row::Branch(children) => children,
        };
        let mut places = children.iter_mut().zip(&mut node.loaded).enumerate();
        let groups = changes.chunk_by_mut(|a, b| position.slot(&a.0) == position.slot(&b.0));
        let jobs = groups.filter_map(|group| {
            let wanted = position.slot(&group[0].0);
            let (slot, (child, place)) = places.find(|(slot, _)| *slot == wanted)?;
            Some((position.child(slot), child, place, group))
        });
        if let Some(helpers) = helpers {
            let (rows, proving) = (self.rows, self.proving);
            let tallies = parallel::map(helpers, jobs.collect(), |(at, child, place, group)| {
                let mut walk = Walk { rows, proving, tally: Tally::default() };
                child.hash = walk.change_child(&at, child, place, group)?.rehash(at.depth());
                Ok(walk.tally)
            })?;
            for tally in tallies {
                self.tally.memory_bytes += tally.memory_bytes;
                self.tally.dissolved.extend(tally.dissolved);
            }
        } else {
            for (at, child, place, group) in jobs {
                self.change_child(&at, child, place, group)?;
            }
        }
        if node.row.count() < MANY {
            self.merge(node, position)?;
        }
        Ok(())
    }

    fn change_child<'n>(
        &mut self,
        position: &Position,
        child: &mut Child,
        place: &'n mut Option<Box<Node>>,
        changes: &mut [Change],
    ) -> Result<&'n mut Node> {
        let node = self.child(place, position, child)?;
        self.change(node, position, changes, None)?;
        child.count = node.row.count();
        Ok(node)
    }

    /// New rows for these leaves.
    fn subtree(&mut self, position: &Position, leaves: &[Leaf]) -> Node {
        let mut node = if leaves.len() <= BUCKET_LEAVES || !position.can_branch() {
            self.node(Row::Bucket(leaves.to_vec()))
        } else {
            let mut children = Box::new([Child::default(); FANOUT]);
            let mut loaded: Vec<_> = (0..FANOUT).map(|_| None).collect();
            for group in leaves.chunk_by(|a, b| position.slot(&a.key) == position.slot(&b.key)) {
                let slot = position.slot(&group[0].key);
                let child = self.subtree(&position.child(slot), group);
                children[slot].count = child.row.count();
                loaded[slot] = Some(Box::new(child));
            }
            Node { loaded, ..self.node(Row::Branch(children)) }
        };
        node.touch();
        node
    }

    /// Turns a branch with few enough records into a bucket. Its children are all buckets by then.
    fn merge(&mut self, node: &mut Node, position: &Position) -> Result<()> {
        let mut merged = vec![];
        if let Row::Branch(children) = &node.row {
            for (slot, (child, place)) in children.iter().zip(&mut node.loaded).enumerate() {
                let at = position.child(slot);
                let below = self.child(place, &at, child)?;
                if let Row::Bucket(leaves) = &below.row {
                    merged.extend_from_slice(leaves);
                }
                if below.changed || child.count > 0 {
                    self.tally.dissolved.insert(at);
                }
            }
        }
        *node = self.subtree(position, &merged);
        Ok(())
    }
}

/// Swaps changes with a bucket's leaves. Returns by how many leaves its memory grew.
fn change_leaves(leaves: &mut Vec<Leaf>, changes: &mut [Change]) -> usize {
    let capacity = leaves.capacity();
    let mut index = 0;
    let mut left = changes.len();
    for (key, digest) in changes {
        index += leaves[index..].iter().take_while(|leaf| leaf.key < *key).count();
        let present = leaves.get(index).is_some_and(|leaf| leaf.key == *key);
        *digest = match (present, *digest) {
            (true, Some(value)) => Some(std::mem::replace(&mut leaves[index].value, value)),
            (true, None) => Some(leaves.remove(index).value),
            (false, Some(value)) => {
                // Doubling would waste a third of a step's memory.
                leaves.reserve_exact(left);
                leaves.insert(index, Leaf { key: *key, value });
                None
            }
            (false, None) => None,
        };
        left -= 1;
    }
    leaves.capacity() - capacity
}

impl Node {
    fn touch(&mut self) {
        self.changed = true;
        self.planned = Some(Planned::EMPTY);
    }

    /// Brings every hash in this subtree up to date, and returns its own.
    fn rehash(&mut self, depth: usize) -> Hash {
        let mut plan = Plan::new();
        self.plan(depth, &mut plan);
        self.take_hash(&plan.run()).unwrap_or_default()
    }

    fn plan(&mut self, depth: usize, plan: &mut Plan) -> Planned {
        let planned = match &self.row {
            Row::Bucket(leaves) => plan.leaves(depth, leaves),
            Row::Branch(children) => {
                let below: [Planned; FANOUT] =
                    std::array::from_fn(|slot| match &mut self.loaded[slot] {
                        Some(node) if node.planned.is_some() => {
                            node.plan(depth + super::LEVELS, plan)
                        }
                        _ => plan.known(&children[slot].hash),
                    });
                plan.above(&below)
            }
        };
        *self.planned.insert(planned)
    }

    fn take_hash(&mut self, hashed: &Hashed) -> Option<Hash> {
        let planned = self.planned.take()?;
        if let Row::Branch(children) = &mut self.row {
            for (child, node) in children.iter_mut().zip(&mut self.loaded) {
                if let Some(hash) = node.as_mut().and_then(|node| node.take_hash(hashed)) {
                    child.hash = hash;
                }
            }
        }
        Some(hashed.of(planned))
    }
}
