//! Writing each changed record once, and keeping for each block the values that it replaced.

use super::ahead::ReadAhead;
use super::state::Passage;
use crate::error::Result;
use crate::store::engine::{Table, Tables};
use crate::store::rows::concat;
use crate::store::value::{Home, ValueRow};
use crate::tree::{Digest, Update};

/// A longer row fills most of a page alone, so it gains nothing by waiting for its neighbours.
const WAITING_ROW_BYTES: usize = 2_048;

/// A change, and the way to its value.
pub(super) trait Source: Update + Sync {
    /// Whether it may leave its record as it was. Such a change gets no undo data.
    const MAY_REPEAT: bool;

    fn length(&self) -> Option<u32>;

    /// Replaces `row` by the value's row.
    fn row(&self, tables: &Tables<'_>, row: &mut Vec<u8>) -> Result<()>;

    /// Puts the value's parts, if it has any, in their new home.
    fn place_parts(&self, tables: &mut Tables<'_>, home: Home<'_>) -> Result<()>;

    /// Whether the two are known to have the same value.
    fn repeats(&self, earlier: &Self) -> bool;
}

/// Writes `records`, the table of replaced values and `value_parts`. Returns the length that each
/// record had. Replaced values take `waiting_bytes` of memory at most, whatever their size.
pub(super) fn write_values<S: Source>(
    tables: &mut Tables<'_>,
    ahead: &ReadAhead<'_>,
    passage: &Passage<'_, S>,
    waiting_bytes: usize,
) -> Result<Vec<Option<u32>>> {
    let mut kept = Kept { passage, waiting_bytes, bytes: vec![], rows: vec![] };
    let (mut lengths, mut new, mut old) =
        (Vec::with_capacity(passage.changes.len()), vec![], vec![]);
    let mut lane = ahead.lane(Table::Records, passage.changes.iter().map(S::key));
    for span in passage.by_record() {
        let (first, last) = (&span[0], &span[span.len() - 1]);
        let record = Home { table: Table::Records, key: &first.key().0 };
        lane.reached(first.key())?;
        last.row(tables, &mut new)?;
        let present =
            tables.swap(record.table, record.key, last.length().map(|_| &new[..]), |row| {
                old.clear();
                old.extend_from_slice(row.unwrap_or(ValueRow::ABSENT));
                row.is_some()
            })?;
        let stored = if present { ValueRow::decode(record, &old)? } else { ValueRow::Absent };
        lengths.push(stored.length());

        let home = Home { table: passage.keep, key: &kept.key(first) };
        let parts = record.move_parts(tables, stored, home)?;
        if S::MAY_REPEAT && repeats_stored(tables, first, (&old, stored, parts), &mut new)? {
            home.remove_parts(tables, stored)?;
        } else {
            kept.add(tables, first, &old)?;
        }
        last.place_parts(tables, record)?;

        for (earlier, change) in span.iter().zip(&span[1..]) {
            if !change.repeats(earlier) {
                earlier.row(tables, &mut old)?;
                earlier
                    .place_parts(tables, Home { table: passage.keep, key: &kept.key(change) })?;
                kept.add(tables, change, &old)?;
            }
        }
    }
    kept.write(tables).map(|()| lengths)
}

/// Whether `change` has the stored value, which has this row, and this digest if it is in parts.
fn repeats_stored(
    tables: &Tables<'_>,
    change: &impl Source,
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
struct Kept<'a, S> {
    passage: &'a Passage<'a, S>,
    waiting_bytes: usize,
    /// Each waiting row's record key, and then the row.
    bytes: Vec<u8>,
    /// Each one's block, start and length.
    rows: Vec<(u32, u32, u32)>,
}

impl<S: Source> Kept<'_, S> {
    fn key(&self, change: &S) -> [u8; 72] {
        concat(&[&self.passage.blocks[change.block() as usize].to_bytes(), &change.key().0])
    }

    /// Keeps the row that `change` replaced.
    fn add(&mut self, tables: &mut Tables<'_>, change: &S, row: &[u8]) -> Result<()> {
        if row.len() > WAITING_ROW_BYTES {
            return tables.insert(self.passage.keep, &self.key(change), row);
        }
        self.rows.push((change.block(), self.bytes.len() as u32, 32 + row.len() as u32));
        self.bytes.extend_from_slice(&change.key().0);
        self.bytes.extend_from_slice(row);
        if self.bytes.len() + size_of_val(&self.rows[..]) < self.waiting_bytes {
            return Ok(());
        }
        self.write(tables)
    }

    fn write(&mut self, tables: &mut Tables<'_>) -> Result<()> {
        let blocks = self.passage.blocks;
        self.rows.sort_unstable_by_key(|&(block, start, _)| (blocks[block as usize].height, start));
        let rows = self.rows.drain(..).map(|(block, start, length)| {
            let (key, row) = self.bytes[start as usize..][..length as usize].split_at(32);
            (concat::<72>(&[&blocks[block as usize].to_bytes(), key]), row)
        });
        tables.insert_sorted(self.passage.keep, rows)?;
        self.bytes.clear();
        Ok(())
    }
}
