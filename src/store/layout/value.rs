//! Values in rows and in parts, and moving them between the records, undo data and redo data.
//!
//! ```text
//! row    0 ‖ the value  |  1 ‖ its length u64  |  2, for absence in undo and redo data
//! part   table number ‖ row key ‖ part number u32  →  the part
//! ```

use std::ops::Range;

use super::Table;
use super::rows::damaged;
use crate::error::Result;
use crate::protocol::{Domain, hasher};
use crate::store::engine::{Read, Tables};
use crate::tree::Digest;
use crate::vm::Slice;

/// The most that one row or one part holds. redb would give a whole MiB a page of two.
pub const PART_BYTES: usize = (1 << 20) - (4 << 10);

const PART: u64 = PART_BYTES as u64;

/// The table and the key of a row that holds a value.
#[derive(Debug, Clone, Copy)]
pub(super) struct ValueKey<'a> {
    pub table: Table,
    pub key: &'a [u8],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ValueRow<'a> {
    Whole(&'a [u8]),
    InParts { length: u32 },
    Absent,
}

impl<'a> ValueRow<'a> {
    pub const ABSENT: &'static [u8] = &[2];

    pub fn of(value: &'a [u8]) -> Self {
        if value.len() > PART_BYTES {
            Self::InParts { length: value.len() as u32 }
        } else {
            Self::Whole(value)
        }
    }

    pub fn decode(at: ValueKey<'_>, row: &'a [u8]) -> Result<Self> {
        let decoded = match row {
            [0, value @ ..] => Some(Self::Whole(value)),
            [1, length @ ..] => (length.try_into().ok())
                .and_then(|length| u64::from_le_bytes(length).try_into().ok())
                .map(|length| Self::InParts { length }),
            [2] if at.table != Table::Records => Some(Self::Absent),
            _ => None,
        };
        decoded.ok_or_else(|| damaged(at.table, at.key, "is malformed"))
    }

    /// Replaces `row` by this one's bytes.
    pub fn encode(&self, row: &mut Vec<u8>) {
        let (tag, rest) = match *self {
            Self::Whole(value) => (0, value),
            Self::InParts { length } => (1, &u64::from(length).to_le_bytes()[..]),
            Self::Absent => (2, &[][..]),
        };
        row.clear();
        row.push(tag);
        row.extend_from_slice(rest);
    }

    pub fn length(&self) -> Option<u32> {
        match *self {
            Self::Whole(value) => Some(value.len() as u32),
            Self::InParts { length } => Some(length),
            Self::Absent => None,
        }
    }

    fn parts(&self) -> Range<u32> {
        match *self {
            Self::InParts { length } => 0..length.div_ceil(PART_BYTES as u32),
            _ => 0..0,
        }
    }
}

impl ValueKey<'_> {
    /// What the keys of all parts of this row, or of all rows with this prefix, begin with.
    pub fn parts_prefix(&self) -> Vec<u8> {
        [&[self.table as u8], self.key].concat()
    }

    fn part_key(&self, part: u32) -> Vec<u8> {
        [&[self.table as u8], self.key, &part.to_be_bytes()].concat()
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
        let found = rows.get(Table::ValueParts, &key, |bytes| {
            Ok((bytes.len() == expected).then(|| visit(bytes)))
        })?;
        found
            .flatten()
            .ok_or_else(|| damaged(Table::ValueParts, &key, "is missing or has the wrong length"))
    }

    /// A range of the value here: `None` without a row, `Some(None)` if the row says absent.
    pub fn read(&self, rows: &impl Read, range: Range<u64>) -> Result<Option<Option<Slice>>> {
        rows.get(self.table, self.key, |row| match ValueRow::decode(*self, row)? {
            ValueRow::Whole(value) => Ok(Some(Slice::of(value, range))),
            ValueRow::Absent => Ok(None),
            ValueRow::InParts { length } => {
                let end = range.end.min(length.into());
                let mut at = range.start.min(end);
                let mut bytes = Vec::with_capacity((end - at).min(16 * PART) as usize);
                while at < end {
                    let wanted = (at % PART) as usize..(end - at / PART * PART).min(PART) as usize;
                    self.part(rows, (at / PART) as u32, length, |part| {
                        bytes.extend_from_slice(&part[wanted.clone()])
                    })?;
                    at += wanted.len() as u64;
                }
                Ok(Some(Slice { bytes, length: length.into() }))
            }
        })
    }

    /// The digest of the value that `row`, which lies here, holds.
    pub fn digest(&self, rows: &impl Read, row: ValueRow<'_>) -> Result<Option<Digest>> {
        let ValueRow::InParts { length } = row else {
            return Ok(if let ValueRow::Whole(value) = row {
                Some(Digest::of(value))
            } else {
                None
            });
        };
        let mut hasher = hasher(Domain::Value);
        for part in row.parts() {
            self.part(rows, part, length, |bytes| _ = hasher.update(bytes))?;
        }
        Ok(Some(Digest { hash: hasher.finalize().into(), length }))
    }

    /// Writes a value's parts here, if it needs any.
    pub fn write_parts(&self, tables: &mut Tables<'_>, value: &[u8]) -> Result<()> {
        for (part, bytes) in ValueRow::of(value).parts().zip(value.chunks(PART_BYTES)) {
            tables.insert(Table::ValueParts, &self.part_key(part), bytes)?;
        }
        Ok(())
    }

    /// Removes the parts of `row` from here.
    pub fn remove_parts(&self, tables: &mut Tables<'_>, row: ValueRow<'_>) -> Result<()> {
        row.parts().try_for_each(|part| tables.remove(Table::ValueParts, &self.part_key(part)))
    }

    /// Moves the parts of `row` from here to `to`, one at a time. Returns their digest, if it has any.
    pub fn move_parts(
        &self,
        tables: &mut Tables<'_>,
        row: ValueRow<'_>,
        to: ValueKey<'_>,
    ) -> Result<Option<Digest>> {
        let ValueRow::InParts { length } = row else { return Ok(None) };
        let mut hasher = hasher(Domain::Value);
        for part in row.parts() {
            let bytes = self.part(tables, part, length, <[u8]>::to_vec)?;
            hasher.update(&bytes);
            tables.insert(Table::ValueParts, &to.part_key(part), &bytes)?;
            tables.remove(Table::ValueParts, &self.part_key(part))?;
        }
        Ok(Some(Digest { hash: hasher.finalize().into(), length }))
    }
}
