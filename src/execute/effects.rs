//! What a run of blocks did to the state, and what they claim that only the tree can confirm.

use std::num::NonZeroU32;

use arrayvec::ArrayVec;

use crate::protocol::{Hash, RecordKey};
use crate::tree::{Digest, SHORT_BYTES, Swept, Update};
use crate::vm::{Value, Written, footprint};

/// A record that a block wrote or deleted. It may have ended where it began.
pub struct Change<L = Value> {
    pub key: RecordKey,
    pub value: NewValue<L>,
    /// Which of the blocks it was, counting from 0.
    pub block: u32,
    /// The transaction, counting from 1 through all blocks, that replaced the value unmeasured.
    unmeasured_by: Option<NonZeroU32>,
}

/// What a change leaves. `L` is a long value, or the way to it.
pub enum NewValue<L> {
    Absent,
    Short(ArrayVec<u8, SHORT_BYTES>),
    Long(L),
}

pub trait LongValue {
    fn digest(&self) -> Digest;
}

impl LongValue for Value {
    fn digest(&self) -> Digest {
        Digest::of(self)
    }
}

impl LongValue for Digest {
    fn digest(&self) -> Digest {
        *self
    }
}

impl<L> NewValue<L> {
    pub fn of(value: &[u8], long: impl FnOnce() -> L) -> Self {
        ArrayVec::try_from(value).map_or_else(|_| Self::Long(long()), Self::Short)
    }
}

impl<L> Change<L> {
    pub fn new(key: RecordKey, value: NewValue<L>, block: u32) -> Self {
        Self { key, value, block, unmeasured_by: None }
    }

    /// By key, and then by block.
    pub fn sort(changes: &mut [Self]) {
        changes.sort_unstable_by(|a, b| a.key.cmp(&b.key).then(a.block.cmp(&b.block)));
    }
}

impl Change {
    /// The value that the block left.
    pub fn value(&self) -> Option<&[u8]> {
        match &self.value {
            NewValue::Absent => None,
            NewValue::Short(value) => Some(value),
            NewValue::Long(value) => Some(value),
        }
    }
}

impl<L: LongValue> Update for Change<L> {
    fn key(&self) -> &RecordKey {
        &self.key
    }

    fn block(&self) -> u32 {
        self.block
    }

    fn digest(&self) -> Option<Digest> {
        match &self.value {
            NewValue::Absent => None,
            NewValue::Short(value) => Some(Digest::of(value)),
            NewValue::Long(value) => Some(value.digest()),
        }
    }
}

#[derive(Default)]
pub struct Effects {
    /// By block until [`Self::sort`], and then by key and block.
    pub changes: Vec<Change>,
    /// The state root in each block's header.
    pub roots: Vec<Hash>,
    /// For each transaction, its block, and the footprint that the records which it replaced
    /// unmeasured must have had, for the growth in its receipt to be right.
    footprints: Vec<(u32, i64)>,
    long_bytes: usize,
}

impl Effects {
    /// Adds the next block: what it wrote, and the root and the footprints that it claims.
    pub fn push(
        &mut self,
        written: impl IntoIterator<Item = Written>,
        root: Hash,
        footprints: &[i64],
    ) {
        const ALLOCATOR_BYTES: usize = 32;
        let (block, before) = (self.roots.len() as u32, self.footprints.len() as u32);
        for Written { key, value, unmeasured_by } in written {
            let value = value.map_or(NewValue::Absent, |value| {
                NewValue::of(&value, || {
                    self.long_bytes += value.len() + ALLOCATOR_BYTES;
                    value.clone()
                })
            });
            let unmeasured_by = unmeasured_by.and_then(|own| NonZeroU32::new(before + own + 1));
            self.changes.push(Change { key, value, block, unmeasured_by });
        }
        self.roots.push(root);
        self.footprints.extend(footprints.iter().map(|&footprint| (block, footprint)));
    }

    pub fn sort(&mut self) {
        Change::sort(&mut self.changes);
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&self.changes[..]) + size_of_val(&self.footprints[..]) + self.long_bytes
    }

    /// The first block with a receipt whose growth is wrong, given a sweep of the changes.
    pub fn first_wrong_growth(&self, swept: &Swept) -> Option<usize> {
        let mut found = vec![0; self.footprints.len() + 1];
        for (change, length) in self.changes.iter().zip(&swept.replaced) {
            found[change.unmeasured_by.map_or(0, NonZeroU32::get) as usize] +=
                footprint(length.map(u64::from));
        }
        let mut claims = self.footprints.iter().zip(&found[1..]);
        claims
            .find(|((_, claimed), found)| claimed != *found)
            .map(|((block, _), _)| *block as usize)
    }
}
