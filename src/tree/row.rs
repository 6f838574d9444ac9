//! Rows, their positions and their bytes.

use crate::error::Result;
use crate::protocol::{Domain, Hash, RecordKey, hash};

/// The levels of the tree that one branch row spans.
pub const LEVELS: usize = 4;
/// The most leaves in a bucket row.
pub const BUCKET_LEAVES: usize = 32;

/// A value of up to this length is kept in place of its hash. Balances and counters are.
pub const SHORT_BYTES: usize = 32;

pub(super) const FANOUT: usize = 1 << LEVELS;
/// The count of any subtree too large for a bucket.
pub(super) const MANY: u8 = BUCKET_LEAVES as u8 + 1;

const BUCKET_TAG: u8 = 0;
const BRANCH_TAG: u8 = 1;
/// In place of a short value's length.
const LONG_TAG: u8 = 0xff;
const ABSENT_TAG: u8 = 0xfe;
const CHILD_BYTES: usize = 33;

/// Where stored rows come from.
pub trait Rows: Sync {
    fn row(&self, position: &Position) -> Result<Option<Row>>;
}

/// What the tree knows of a value: a short one itself, and the hash of a long one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Digest {
    /// A short value is followed by zeros.
    bytes: [u8; 32],
    /// Not part of any hash. A value passes through a program's memory, so it is far below 4 GiB.
    pub length: u32,
}

impl Digest {
    pub fn of(value: &[u8]) -> Self {
        let mut bytes = [0; SHORT_BYTES];
        match bytes.get_mut(..value.len()) {
            Some(short) => short.copy_from_slice(value),
            None => bytes = hash(Domain::Value, value).0,
        }
        Self { bytes, length: value.len() as u32 }
    }

    /// Of a value that is longer than [`SHORT_BYTES`].
    pub fn of_long(hash: Hash, length: u32) -> Self {
        Self { bytes: hash.0, length }
    }

    /// The value, if it is short.
    pub fn short(&self) -> Option<&[u8]> {
        self.bytes.get(..self.length as usize)
    }

    pub fn hash(&self) -> Hash {
        self.short().map_or(Hash(self.bytes), |value| hash(Domain::Value, value))
    }

    /// Appends a record's key, and its digest or its absence.
    pub fn encode(key: &RecordKey, digest: Option<&Self>, bytes: &mut Vec<u8>) {
        bytes.extend_from_slice(&key.0);
        let Some(digest) = digest else { return bytes.push(ABSENT_TAG) };
        if let Some(value) = digest.short() {
            bytes.push(value.len() as u8);
            return bytes.extend_from_slice(value);
        }
        bytes.push(LONG_TAG);
        bytes.extend_from_slice(&digest.bytes);
        bytes.extend_from_slice(&digest.length.to_le_bytes());
    }

    /// Cuts what `encode` wrote off the start of `bytes`. `None` unless that is there.
    pub fn decode(bytes: &mut &[u8]) -> Option<(RecordKey, Option<Self>)> {
        let key = RecordKey(bytes.split_off(..32)?.try_into().ok()?);
        let digest = match *bytes.split_off_first()? {
            ABSENT_TAG => None,
            LONG_TAG => {
                let hash = Hash(bytes.split_off(..32)?.try_into().ok()?);
                let length = u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?);
                Some((length as usize > SHORT_BYTES).then_some(Self::of_long(hash, length))?)
            }
            length @ ..=32 => Some(Self::of(bytes.split_off(..usize::from(length))?)),
            _ => return None,
        };
        Some((key, digest))
    }
}

/// The keys whose first bit is 0, or 1. Each half has tables and a thread of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Half {
    Left,
    Right,
}

impl Half {
    pub const BOTH: [Self; 2] = [Self::Left, Self::Right];

    pub fn of(key: &RecordKey) -> Self {
        if bit(&key.0, 0) { Self::Right } else { Self::Left }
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

    /// Where `key` lies at the depth that has most of the buckets, in a tree of so many records.
    pub fn likely(key: &RecordKey, records: u64) -> Self {
        let depth = (records / (BUCKET_LEAVES as u64 - 2)).next_power_of_two().ilog2() as usize;
        Self::on_path(key, depth.next_multiple_of(LEVELS))
    }

    /// The branch above, unless this is the root.
    pub fn parent(&self) -> Option<Self> {
        Some(Self::on_path(&self.first_key(), self.depth().checked_sub(LEVELS)?))
    }

    fn on_path(key: &RecordKey, depth: usize) -> Self {
        let mask = |byte: usize| (0xff00u16 >> depth.saturating_sub(8 * byte).min(8)) as u8;
        Self { depth: depth as u8, path: std::array::from_fn(|byte| key.0[byte] & mask(byte)) }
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
                    Digest::encode(&leaf.key, Some(&leaf.value), bytes);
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
            (&BUCKET_TAG, mut bytes) => {
                let mut leaves = Vec::with_capacity(BUCKET_LEAVES.min(bytes.len() / 33));
                while !bytes.is_empty() {
                    let (key, value) = Digest::decode(&mut bytes)?;
                    leaves.push(Leaf { key, value: value? });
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
