//! Long values, in parts, and moving them between the records, undo data and redo data. A value's
//! length is in its [`Digest`], which a leaf or an entry of undo or redo data has.

use std::ops::Range;

use smallvec::SmallVec;

use super::Table;
use crate::error::Result;
use crate::protocol::{Domain, RecordKey, hasher};
use crate::store::engine::{Read, Tables, damaged};
use crate::tree::{Digest, Half};
use crate::vm::Slice;

/// The most that one part holds. redb would give a whole MiB a page of two.
pub const PART_BYTES: usize = (1 << 20) - (4 << 10);

const PART: u64 = PART_BYTES as u64;

/// How many rows a value takes, besides its digest.
pub(super) fn parts(digest: &Digest) -> Range<u32> {
    0..if digest.short().is_some() { 0 } else { digest.length.div_ceil(PART_BYTES as u32) }
}

/// Where a long value lies: a table, and what the keys of its parts begin with.
pub(super) struct ValueKey {
    table: Table,
    prefix: SmallVec<[u8; 96]>,
}

impl ValueKey {
    pub fn new(table: Table, fields: &[&[u8]]) -> Self {
        let mut prefix = SmallVec::new();
        fields.iter().for_each(|field| prefix.extend_from_slice(field));
        Self { table, prefix }
    }

    pub fn record(key: &RecordKey) -> Self {
        Self::new(Table::records(Half::of(key)), &[&key.0])
    }

    fn part_key(&self, part: u32) -> SmallVec<[u8; 96]> {
        let mut key = SmallVec::from_slice(&self.prefix);
        key.extend_from_slice(&part.to_be_bytes());
        key
    }

    /// What `visit` makes of one part of a value of `length` bytes.
    fn part<T>(
        &self,
        rows: &impl Read,
        part: u32,
        length: u32,
        visit: impl FnOnce(&[u8]) -> T,
    ) -> Result<T> {
        let key = self.part_key(part);
        let expected = (u64::from(length) - u64::from(part) * PART).min(PART) as usize;
        let found = rows.get_expected(self.table, &key, |bytes| {
            Ok((bytes.len() == expected).then(|| visit(bytes)))
        })?;
        found
            .flatten()
            .ok_or_else(|| damaged(self.table, &key, "is missing or has the wrong length"))
    }

    /// A range of the value that has this digest, and that lies here if it is long.
    pub fn read(&self, rows: &impl Read, digest: &Digest, range: Range<u64>) -> Result<Slice> {
        if let Some(value) = digest.short() {
            return Ok(Slice::of(value, range));
        }
        let end = range.end.min(digest.length.into());
        let mut at = range.start.min(end);
        let mut bytes = Vec::with_capacity((end - at).min(16 * PART) as usize);
        while at < end {
            let wanted = (at % PART) as usize..(end - at / PART * PART).min(PART) as usize;
            self.part(rows, (at / PART) as u32, digest.length, |part| {
                bytes.extend_from_slice(&part[wanted.clone()])
            })?;
            at += wanted.len() as u64;
        }
        Ok(Slice { bytes, length: digest.length.into() })
    }

    /// Fails unless the value here has this digest.
    pub fn check(&self, rows: &impl Read, digest: &Digest) -> Result<()> {
        self.hash_parts(digest, |part, hasher| {
            self.part(rows, part, digest.length, |bytes| _ = hasher.update(bytes))
        })
    }

    fn hash_parts(
        &self,
        digest: &Digest,
        mut add: impl FnMut(u32, &mut blake3::Hasher) -> Result<()>,
    ) -> Result<()> {
        if digest.short().is_some() {
            return Ok(());
        }
        let mut hasher = hasher(Domain::Value);
        parts(digest).try_for_each(|part| add(part, &mut hasher))?;
        let is_same = digest.hash() == hasher.finalize().into();
        is_same.then_some(()).ok_or_else(|| damaged(self.table, &self.prefix, "has another hash"))
    }

    pub fn write_part(&self, tables: &mut Tables<'_>, part: u32, bytes: &[u8]) -> Result<()> {
        tables.insert(self.table, &self.part_key(part), bytes)
    }

    pub fn write(&self, tables: &mut Tables<'_>, value: &[u8]) -> Result<()> {
        (0..)
            .zip(value.chunks(PART_BYTES))
            .try_for_each(|(part, bytes)| self.write_part(tables, part, bytes))
    }

    /// Moves the value with this digest from here, a part at a time, and checks it on the way.
    pub fn move_to(&self, tables: &mut Tables<'_>, digest: &Digest, to: &Self) -> Result<()> {
        self.hash_parts(digest, |part, hasher| {
            let bytes = self.part(tables, part, digest.length, <[u8]>::to_vec)?;
            hasher.update(&bytes);
            to.write_part(tables, part, &bytes)?;
            tables.remove(self.table, &self.part_key(part))
        })
    }
}
