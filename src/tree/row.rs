//! Rows, their positions and their bytes.

use crate::error::Result;
use crate::protocol::{Domain, Hash, RecordKey, hash};

/// The levels of the tree that one branch row spans.
pub const LEVELS: usize = 4;
/// The most leaves in a bucket row.
pub const BUCKET_LEAVES: usize = 32;

pub(super) const FANOUT: usize = 1 << LEVELS;
/// The count of any subtree too large for a bucket.
pub(super) const MANY: u8 = BUCKET_LEAVES as u8 + 1;

const BUCKET_TAG: u8 = 0;
const BRANCH_TAG: u8 = 1;
const LEAF_BYTES: usize = 68;
const CHILD_BYTES: usize = 33;

/// Where stored rows come from.
pub trait Rows: Sync {
    fn row(&self, position: &Position) -> Result<Option<Row>>;
}

/// What the tree knows of a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Digest {
    pub hash: Hash,
    /// Not part of any hash. An overwrite needs the old length, and reads this row anyway.
    /// A value passes through a program's memory, so it is far below 4 GiB.
    pub length: u32,
}

impl Digest {
    pub fn of(value: &[u8]) -> Self {
        Self { hash: hash(Domain::Value, value), length: value.len() as u32 }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Leaf {
    pub key: RecordKey,
    pub value: Digest,
}

/// A subtree below a branch row.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Child {
    pub hash: Hash,
    /// How many records it has, up to one more than a bucket holds.
    pub count: u8,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Row {
    /// Leaves in key order.
    Bucket(Vec<Leaf>),
    Branch(Box<[Child; FANOUT]>),
}

/// A place in the tree: the first `depth` bits of `path`. Ordered by depth first, which keeps
/// the few upper rows, that every block rewrites, together on few pages.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    depth: u8,
    path: [u8; 32],
}

pub(super) fn bit(path: &[u8; 32], depth: usize) -> bool {
    path.get(depth / 8).is_some_and(|byte| byte & (0x80 >> (depth % 8)) != 0)
}

impl Position {
    pub const ROOT: Self = Self { depth: 0, path: [0; 32] };

    pub fn depth(&self) -> usize {
        self.depth.into()
    }

    /// The row's key: the depth, then the bytes of the path that it reaches into.
    pub fn to_key(self) -> Vec<u8> {
        [&[self.depth], &self.path[..self.depth().div_ceil(8)]].concat()
    }

    /// Whether enough bits are left to tell more records apart than a bucket holds.
    pub fn can_branch(&self) -> bool {
        self.depth() + LEVELS < 256
    }

    /// Which child of a branch here `key` lies in.
    pub(super) fn slot(&self, key: &RecordKey) -> usize {
        let byte = |index: usize| key.0.get(index).copied().unwrap_or(0);
        let window = u16::from_be_bytes([byte(self.depth() / 8), byte(self.depth() / 8 + 1)]);
        usize::from(window >> (16 - LEVELS - self.depth() % 8)) % FANOUT
    }

    /// The child of a branch here that `key` lies in.
    pub fn toward(&self, key: &RecordKey) -> Self {
        self.child(self.slot(key))
    }

    /// The lowest key that can lie here.
    pub fn first_key(&self) -> RecordKey {
        RecordKey(self.path)
    }

    pub fn child(&self, slot: usize) -> Self {
        let mut path = self.path;
        for level in (0..LEVELS).filter(|level| slot >> (LEVELS - 1 - level) & 1 == 1) {
            let depth = self.depth() + level;
            path[depth / 8] |= 0x80 >> (depth % 8);
        }
        Self { depth: self.depth + LEVELS as u8, path }
    }
}

impl Row {
    /// The count that this row's parent has for it.
    pub fn count(&self) -> u8 {
        let count = match self {
            Self::Bucket(leaves) => leaves.len(),
            Self::Branch(children) => children.iter().map(|child| usize::from(child.count)).sum(),
        };
        count.min(MANY.into()) as u8
    }

    pub fn encode(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Bucket(leaves) => {
                bytes.push(BUCKET_TAG);
                for leaf in leaves {
                    bytes.extend_from_slice(&leaf.key.0);
                    bytes.extend_from_slice(&leaf.value.hash.0);
                    bytes.extend_from_slice(&leaf.value.length.to_le_bytes());
                }
            }
            Self::Branch(children) => {
                bytes.push(BRANCH_TAG);
                for child in children.iter() {
                    bytes.extend_from_slice(&child.hash.0);
                    bytes.push(child.count);
                }
            }
        }
    }

    /// `None` unless the bytes have the shape of a row.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        match bytes.split_first()? {
            (&BUCKET_TAG, bytes) => {
                let (rows, []) = bytes.as_chunks::<LEAF_BYTES>() else { return None };
                let mut leaves = Vec::with_capacity(rows.len());
                for row in rows {
                    let (key, rest) = row.split_first_chunk()?;
                    let (hash, length) = rest.split_first_chunk()?;
                    let length = u32::from_le_bytes(*length.first_chunk()?);
                    leaves.push(Leaf {
                        key: RecordKey(*key),
                        value: Digest { hash: Hash(*hash), length },
                    });
                }
                let ordered = leaves.is_sorted_by(|a, b| a.key < b.key);
                (ordered && leaves.len() <= BUCKET_LEAVES).then_some(Self::Bucket(leaves))
            }
            (&BRANCH_TAG, bytes) if bytes.len() == FANOUT * CHILD_BYTES => {
                let mut children = Box::new([Child::default(); FANOUT]);
                for (child, row) in children.iter_mut().zip(bytes.as_chunks::<CHILD_BYTES>().0) {
                    *child = Child { hash: Hash(*row.first_chunk()?), count: row[32] };
                }
                let branch = Self::Branch(children);
                (branch.count() == MANY).then_some(branch)
            }
            _ => None,
        }
    }
}
