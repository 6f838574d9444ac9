//! Proofs that a record has a value, or is absent.

use serde::{Deserialize, Serialize};

use super::hashing::{Hashing, Subtree, split};
use super::row::{Child, Leaf, Position, Row, Rows, bit};
use crate::error::Result;
use crate::protocol::{Domain, Hash, RecordKey, hash};

/// A key's path through the state tree.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proof {
    /// The subtree beside the path at each depth, from the root down.
    pub siblings: Vec<Hash>,
    /// The record where the path ends, if any. Another key here proves absence.
    pub leaf: Option<ProofLeaf>,
}

/// The record at the end of a proof's path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProofLeaf {
    pub key: RecordKey,
    pub value_hash: Hash,
}

/// Why a proof does not show what was claimed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ProofError {
    #[error("the proof is not a path of this key")]
    Path,
    #[error("the proof leads to another state root")]
    Root,
    #[error("the proof shows another value for the record")]
    Value,
}

impl Proof {
    /// Reads the path of `key`. Nothing is checked: [`Proof::value_hash`] does that.
    #[doc(hidden)]
    pub fn read(rows: &dyn Rows, key: &RecordKey) -> Result<Self> {
        let mut hashing = Hashing::new();
        let mut siblings = vec![];
        let mut position = Position::ROOT;
        let leaves = loop {
            match rows.row(&position)? {
                Some(Row::Branch(children)) if position.can_branch() => {
                    beside_children(&mut hashing, &mut siblings, &children[..], key);
                    // The path may end at a lone record of a neighbouring slot, which has risen.
                    let ended = siblings.len() - position.depth();
                    let width = children.len() >> ended;
                    let first = position.slot(key) / width * width;
                    match (first..first + width).find(|&slot| children[slot].count > 0) {
                        Some(slot) => position = position.child(slot),
                        None => break vec![],
                    }
                }
                Some(Row::Bucket(leaves)) => break leaves,
                _ => break vec![],
            }
        };
        let leaf = beside_leaves(&mut hashing, &mut siblings, &leaves, key);
        let hashed = hashing.run();
        Ok(Self {
            siblings: siblings.into_iter().map(|sibling| hashed.of(sibling)).collect(),
            leaf: leaf.map(|leaf| ProofLeaf { key: leaf.key, value_hash: leaf.value.hash() }),
        })
    }

    /// The hash of the value that `key` has under `root`, or `None` if the record is absent.
    pub fn value_hash(&self, root: &Hash, key: &RecordKey) -> Result<Option<Hash>, ProofError> {
        let depth = self.siblings.len();
        let on_path = |leaf: &ProofLeaf| (0..depth).all(|d| bit(&leaf.key.0, d) == bit(&key.0, d));
        if depth > 256 || !self.leaf.iter().all(on_path) {
            return Err(ProofError::Path);
        }
        let mut hashing = Hashing::new();
        let mut subtree =
            self.leaf.map_or(Subtree::EMPTY, |leaf| hashing.leaf(&leaf.key.0, &leaf.value_hash));
        for (depth, sibling) in self.siblings.iter().enumerate().rev() {
            let sibling = hashing.known(sibling);
            // A lone sibling would rise through an empty path, and so could hide the record.
            if !subtree.needs_node_with(sibling) {
                return Err(ProofError::Path);
            }
            subtree = match bit(&key.0, depth) {
                false => hashing.join(subtree, sibling),
                true => hashing.join(sibling, subtree),
            };
        }
        if hashing.run().of(subtree) != *root {
            return Err(ProofError::Root);
        }
        Ok(self.leaf.filter(|leaf| leaf.key == *key).map(|leaf| leaf.value_hash))
    }

    /// Checks that under `root` the record `key` has `value`, or is absent if that is `None`.
    pub fn verify(
        &self,
        root: &Hash,
        key: &RecordKey,
        value: Option<&[u8]>,
    ) -> Result<(), ProofError> {
        let claimed = value.map(|value| hash(Domain::Value, value));
        (self.value_hash(root, key)? == claimed).then_some(()).ok_or(ProofError::Value)
    }
}

/// Follows the path through a branch row, for as long as two or more records lie below.
fn beside_children(
    hashing: &mut Hashing,
    siblings: &mut Vec<Subtree>,
    mut below: &[Child],
    key: &RecordKey,
) {
    while below.len() > 1 && below.iter().map(|child| usize::from(child.count)).sum::<usize>() > 1 {
        let (left, right) = below.split_at(below.len() / 2);
        let (own, other) = if bit(&key.0, siblings.len()) { (right, left) } else { (left, right) };
        let other: Vec<_> = other.iter().map(|child| hashing.known(&child.hash)).collect();
        siblings.push(hashing.above(&other));
        below = own;
    }
}

/// Follows the path through a bucket, to the one leaf or the gap where it ends.
fn beside_leaves<'a>(
    hashing: &mut Hashing,
    siblings: &mut Vec<Subtree>,
    mut below: &'a [Leaf],
    key: &RecordKey,
) -> Option<&'a Leaf> {
    while below.len() > 1 && siblings.len() < 256 {
        let depth = siblings.len();
        let (left, right) = split(depth, below);
        let (own, other) = if bit(&key.0, depth) { (right, left) } else { (left, right) };
        siblings.push(hashing.leaves(depth + 1, other));
        below = own;
    }
    below.first()
}
