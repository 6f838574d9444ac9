//! Writing each changed record once, and keeping for each block the values that it replaced.

use super::ahead::ReadAhead;
use crate::error::Result;
use crate::execute::{Change, LongValue, NewValue};
use crate::store::engine::Tables;
use crate::store::key::BlockKey;
use crate::store::layout::Table;
use crate::store::layout::rows::concat;
use crate::store::layout::value::{ValueKey, ValueRow};
use crate::tree::{Digest, Swept, Update};
use crate::vm::Value;

/// A longer row fills most of a page alone, so it gains nothing by waiting for its neighbours.
const WAITING_ROW_BYTES: usize = 2_048;

/// Some blocks' changes.
pub(super) struct StateChanges<'a, L> {
    pub blocks: &'a [BlockKey],
    /// By key, and then by block.
    pub changes: &'a [Change<L>],
    /// The table for the values that each block replaces.
    pub keep: Table,
}

impl<L> StateChanges<'_, L> {
    /// Each record's changes.
    fn by_record(&self) -> impl Iterator<Item = &[Change<L>]> + Clone {
        self.changes.chunk_by(|a, b| a.key == b.key)
    }

    /// Each record's last change, with the length that the tree had for it before the first.
    pub fn with_old_lengths(
        &self,
        swept: &Swept,
    ) -> impl Iterator<Item = (&Change<L>, Option<u32>)> + Clone {
        self.by_record().scan(0, |next, span| {
            Some((span.last()?, swept.replaced[std::mem::replace(next, *next + span.len())]))
        })
    }
}

/// A long value: in memory after execution, or still in a row of undo or redo data.
pub(super) trait Writable: LongValue + Sync {
    /// Whether a change may leave its record as it was. Such a change gets no undo data.
    const MAY_REPEAT: bool;

    fn length(&self) -> u32;

    /// `None` unless it is in memory.
    fn bytes(&self) -> Option<&[u8]>;

    /// Replaces `row` by the value's row.
    fn row(&self, tables: &Tables<'_>, row: &mut Vec<u8>) -> Result<()>;

    /// Puts the value's parts, if it has any, under their new key.
    fn place_parts(&self, tables: &mut Tables<'_>, at: ValueKey<'_>) -> Result<()>;
}

impl Writable for Value {
    const MAY_REPEAT: bool = true;

    fn length(&self) -> u32 {
        self.len() as u32
    }

    fn bytes(&self) -> Option<&[u8]> {
        Some(self)
    }

    fn row(&self, _: &Tables<'_>, row: &mut Vec<u8>) -> Result<()> {
        ValueRow::of(self).encode(row);
        Ok(())
    }

    fn place_parts(&self, tables: &mut Tables<'_>, at: ValueKey<'_>) -> Result<()> {
        at.write_parts(tables, self)
    }
}

#[expect(private_bounds, reason = "these methods are as private as the trait")]
impl<L: Writable> Change<L> {
    pub(super) fn length(&self) -> Option<u32> {
        match &self.value {
            NewValue::Absent => None,
            NewValue::Short(value) => Some(value.len() as u32),
            NewValue::Long(value) => Some(value.length()),
        }
    }

    /// Whether its value lies in parts that have not been read, so that its digest is not known.
    pub(super) fn is_unread(&self) -> bool {
        matches!(&self.value, NewValue::Long(value) if value.bytes().is_none() && value.digest().is_none())
    }

    fn row(&self, tables: &Tables<'_>, row: &mut Vec<u8>) -> Result<()> {
        match &self.value {
            NewValue::Absent => ValueRow::Absent.encode(row),
            NewValue::Short(value) => ValueRow::Whole(value).encode(row),
            NewValue::Long(value) => value.row(tables, row)?,
        }
        Ok(())
    }

    fn place_parts(&self, tables: &mut Tables<'_>, at: ValueKey<'_>) -> Result<()> {
        if let NewValue::Long(value) = &self.value { value.place_parts(tables, at) } else { Ok(()) }
    }

    /// Whether the two are known to have the same value.
    fn repeats(&self, earlier: &Self) -> bool {
        L::MAY_REPEAT
            && match (&self.value, &earlier.value) {
                (NewValue::Absent, NewValue::Absent) => true,
                (NewValue::Short(value), NewValue::Short(earlier)) => value == earlier,
                (NewValue::Long(value), NewValue::Long(earlier)) => {
                    value.bytes() == earlier.bytes()
                }
                _ => false,
            }
    }
}

/// Writes `records`, the table of replaced values and `value_parts`. Returns the length that each
/// record had. Replaced values take `waiting_bytes` of memory at most, whatever their size.
pub(super) fn write_values<L: Writable>(
    tables: &mut Tables<'_>,
    ahead: &ReadAhead,
    state: &StateChanges<'_, L>,
    waiting_bytes: usize,
) -> Result<Vec<Option<u32>>> {
    let mut replaced = Replaced { state, waiting_bytes, bytes: vec![], rows: vec![] };
    let (mut lengths, mut new, mut old) = (Vec::with_capacity(state.changes.len()), vec![], vec![]);
    let mut ahead = ahead.of(Table::Records, state.changes.iter().map(|change| &change.key));
    for span in state.by_record() {
        let (first, last) = (&span[0], &span[span.len() - 1]);
        let record = ValueKey { table: Table::Records, key: &first.key.0 };
        ahead.reached(&first.key);
        last.row(tables, &mut new)?;
        let present =
            tables.swap(record.table, record.key, last.length().map(|_| &new[..]), |row| {
                old.clear();
                old.extend_from_slice(row.unwrap_or(ValueRow::ABSENT));
                row.is_some()
            })?;
        let stored = if present { ValueRow::decode(record, &old)? } else { ValueRow::Absent };
        lengths.push(stored.length());

        let at = ValueKey { table: state.keep, key: &replaced.key(first) };
        let parts = record.move_parts(tables, stored, at)?;
        if L::MAY_REPEAT && repeats_stored(tables, first, (&old, stored, parts), &mut new)? {
            at.remove_parts(tables, stored)?;
        } else {
            replaced.add(tables, first, &old)?;
        }
        last.place_parts(tables, record)?;

        for (earlier, change) in span.iter().zip(&span[1..]) {
            if !change.repeats(earlier) {
                earlier.row(tables, &mut old)?;
                earlier.place_parts(
                    tables,
                    ValueKey { table: state.keep, key: &replaced.key(change) },
                )?;
                replaced.add(tables, change, &old)?;
            }
        }
    }
    replaced.write(tables).map(|()| lengths)
}

/// Whether `change` has the stored value, which has this row, and this digest if it is in parts.
fn repeats_stored(
    tables: &Tables<'_>,
    change: &Change<impl Writable>,
    (row, stored, parts): (&[u8], ValueRow<'_>, Option<Digest>),
    scratch: &mut Vec<u8>,
) -> Result<bool> {
    if change.length() != stored.length() {
        return Ok(false);
    }
    change.row(tables, scratch)?;
    Ok(scratch == row && parts.is_none_or(|parts| change.digest() == Some(parts)))
}

/// Replaced values come by record and are stored by block, so they wait to be written in runs.
struct Replaced<'a, L> {
    state: &'a StateChanges<'a, L>,
    waiting_bytes: usize,
    /// Each waiting row's record key, and then the row.
    bytes: Vec<u8>,
    /// Each one's block, start and length.
    rows: Vec<(u32, u32, u32)>,
}

impl<L: Writable> Replaced<'_, L> {
    fn key(&self, change: &Change<L>) -> [u8; 72] {
        concat(&[&self.state.blocks[change.block as usize].to_bytes(), &change.key.0])
    }

    /// Keeps the row that `change` replaced.
    fn add(&mut self, tables: &mut Tables<'_>, change: &Change<L>, row: &[u8]) -> Result<()> {
        if row.len() > WAITING_ROW_BYTES {
            return tables.insert(self.state.keep, &self.key(change), row);
        }
        self.rows.push((change.block, self.bytes.len() as u32, 32 + row.len() as u32));
        self.bytes.extend_from_slice(&change.key.0);
        self.bytes.extend_from_slice(row);
        if self.bytes.len() + size_of_val(&self.rows[..]) < self.waiting_bytes {
            return Ok(());
        }
        self.write(tables)
    }

    fn write(&mut self, tables: &mut Tables<'_>) -> Result<()> {
        let blocks = self.state.blocks;
        self.rows.sort_unstable_by_key(|&(block, start, _)| (blocks[block as usize].height, start));
        let rows = self.rows.drain(..).map(|(block, start, length)| {
            let (key, row) = self.bytes[start as usize..][..length as usize].split_at(32);
            (concat::<72>(&[&blocks[block as usize].to_bytes(), key]), row)
        });
        tables.insert_sorted(self.state.keep, rows)?;
        self.bytes.clear();
        Ok(())
    }
}
