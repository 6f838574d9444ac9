//! The protocol's hashing rule, planned first and then run a level at a time in SIMD lanes.

use super::row::{Leaf, MANY, Position, Row, Rows, bit};
use crate::error::{Result, StorageError};
use crate::protocol::{Domain, Hash, hash_pairs};

const LEAF_BIT: u8 = 0x80;

/// A subtree whose hash a [`Hashing`] will give.
#[derive(Debug, Clone, Copy)]
pub(super) struct Subtree {
    slot: u32,
    /// How many records it has, up to 2. That decides how it joins its sibling.
    records: u8,
    /// How many rounds of node hashes it waits for.
    round: u16,
}

impl Subtree {
    pub const EMPTY: Self = Self { slot: 0, records: 0, round: 0 };

    /// Whether the two hold enough records for a node above them.
    pub fn needs_node_with(self, sibling: Self) -> bool {
        self.records + sibling.records >= 2
    }
}

pub(super) struct Hashing {
    hashes: Vec<[u8; 32]>,
    leaf_inputs: Vec<[u8; 64]>,
    leaf_slots: Vec<u32>,
    /// For each round, the slots of each node's left child, right child and result.
    rounds: Vec<Vec<[u32; 3]>>,
}

impl Hashing {
    pub fn new() -> Self {
        Self { hashes: vec![[0; 32]], leaf_inputs: vec![], leaf_slots: vec![], rounds: vec![] }
    }

    fn slot(&mut self, hash: [u8; 32]) -> u32 {
        self.hashes.push(hash);
        self.hashes.len() as u32 - 1
    }

    /// A subtree whose hash is already known.
    pub fn known(&mut self, hash: &Hash) -> Subtree {
        if *hash == Hash::ZERO {
            return Subtree::EMPTY;
        }
        let records = if hash.0[0] & LEAF_BIT == 0 { 2 } else { 1 };
        Subtree { slot: self.slot(hash.0), records, round: 0 }
    }

    pub fn leaf(&mut self, key: &[u8; 32], value_hash: &Hash) -> Subtree {
        let slot = self.slot([0; 32]);
        self.leaf_inputs.push(pair(key, &value_hash.0));
        self.leaf_slots.push(slot);
        Subtree { slot, records: 1, round: 0 }
    }

    /// The parent of two subtrees. A lone record rises, so it sits where it is first alone.
    pub fn join(&mut self, left: Subtree, right: Subtree) -> Subtree {
        if !left.needs_node_with(right) {
            return if left.records == 0 { right } else { left };
        }
        let round = left.round.max(right.round);
        let slot = self.slot([0; 32]);
        if self.rounds.len() <= round.into() {
            self.rounds.push(vec![]);
        }
        self.rounds[usize::from(round)].push([left.slot, right.slot, slot]);
        Subtree { slot, records: 2, round: round + 1 }
    }

    /// The subtree at `depth` that has these leaves, which are in key order.
    pub fn leaves(&mut self, depth: usize, leaves: &[Leaf]) -> Subtree {
        match leaves {
            [] => Subtree::EMPTY,
            // Only leaves that do not belong together can still share a subtree past the last bit.
            [leaf, ..] if leaves.len() == 1 || depth >= 256 => {
                self.leaf(&leaf.key.0, &leaf.value.hash())
            }
            _ => {
                let (left, right) = split(depth, leaves);
                let (left, right) = (self.leaves(depth + 1, left), self.leaves(depth + 1, right));
                self.join(left, right)
            }
        }
    }

    /// The subtree above a run of neighbours, a power of two in number.
    pub fn above(&mut self, subtrees: &[Subtree]) -> Subtree {
        if let [only] = subtrees {
            return *only;
        }
        let (left, right) = subtrees.split_at(subtrees.len() / 2);
        let (left, right) = (self.above(left), self.above(right));
        self.join(left, right)
    }

    pub fn run(mut self) -> Hashed {
        let leaves = hash_pairs(Domain::Leaf, &self.leaf_inputs);
        for (slot, mut hash) in self.leaf_slots.into_iter().zip(leaves) {
            hash[0] |= LEAF_BIT;
            self.hashes[slot as usize] = hash;
        }
        let mut inputs = self.leaf_inputs;
        for round in self.rounds {
            let at = |slot: u32| &self.hashes[slot as usize];
            inputs.clear();
            inputs.extend(round.iter().map(|&[left, right, _]| pair(at(left), at(right))));
            for ([_, _, slot], mut hash) in round.into_iter().zip(hash_pairs(Domain::Node, &inputs))
            {
                hash[0] &= !LEAF_BIT;
                self.hashes[slot as usize] = hash;
            }
        }
        Hashed(self.hashes)
    }
}

/// Hashing that has run.
pub(super) struct Hashed(Vec<[u8; 32]>);

impl Hashed {
    pub fn of(&self, subtree: Subtree) -> Hash {
        Hash(self.0[subtree.slot as usize])
    }
}

/// The leaves left and right of the node at `depth`.
pub(super) fn split(depth: usize, leaves: &[Leaf]) -> (&[Leaf], &[Leaf]) {
    leaves.split_at(leaves.iter().take_while(|leaf| !bit(&leaf.key.0, depth)).count())
}

fn pair(left: &[u8; 32], right: &[u8; 32]) -> [u8; 64] {
    let mut input = [0; 64];
    input[..32].copy_from_slice(left);
    input[32..].copy_from_slice(right);
    input
}

impl Row {
    /// Reads the row that its parent describes by `hash` and `count`; an empty bucket if that is
    /// none. Its shape is always checked, and its hash if `proving`.
    pub(super) fn load(
        rows: &dyn Rows,
        at: &Position,
        hash: &Hash,
        count: Option<u8>,
        proving: bool,
    ) -> Result<Self> {
        let stored = if *hash == Hash::ZERO { None } else { rows.row(at)? };
        let row = stored.unwrap_or(Self::Bucket(vec![]));
        let fits = count.is_none_or(|count| count == row.count())
            && (row.count() == 0) == (*hash == Hash::ZERO)
            && (row.count() < MANY || at.can_branch())
            && (!proving || row.hash(at.depth()) == *hash);
        fits.then_some(row).ok_or_else(|| {
            let key = const_hex::encode(at.to_key());
            StorageError::Damaged(format!(
                "the state tree's row {key} is not the one that the row above it describes"
            ))
        })
    }

    /// The hash of the subtree that this row is the top of.
    pub fn hash(&self, depth: usize) -> Hash {
        let mut hashing = Hashing::new();
        let top = match self {
            Self::Bucket(leaves) => hashing.leaves(depth, leaves),
            Self::Branch(children) => {
                let children = children.map(|child| hashing.known(&child.hash));
                hashing.above(&children)
            }
        };
        hashing.run().of(top)
    }
}
