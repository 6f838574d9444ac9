//! The rows that commits have written since the last forced one. They stay in memory, above the
//! tables of the file.

use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

use imbl::OrdMap;
use smallvec::SmallVec;

use super::MAX_TABLES;

/// What a row takes besides its bytes: its place in the map, and its allocation.
const ROW_OVERHEAD_BYTES: usize = 112;

/// The most that the file grows by when so many rows are forced. Each may rewrite a page.
pub(super) fn disk_bytes(rows: usize, bytes: usize) -> u64 {
    (rows * 4_096 + bytes) as u64
}

/// `None` where a row was removed.
pub(super) type Row<'a> = Option<&'a [u8]>;

/// One table's. A clone shares them, so each commit keeps a version of its own at little cost.
#[derive(Clone, Default)]
pub(in crate::store) struct Rows {
    map: OrdMap<SmallVec<[u8; 24]>, Option<Arc<[u8]>>>,
    pub(super) bytes: usize,
}

impl Rows {
    pub(super) fn len(&self) -> usize {
        self.map.len()
    }

    pub(super) fn get(&self, key: &[u8]) -> Option<Row<'_>> {
        self.map.get(key).map(Option::as_deref)
    }

    /// In order, from `key` on.
    pub(super) fn from(&self, key: &[u8]) -> impl Iterator<Item = (&[u8], Row<'_>)> + use<'_> {
        let rows = self.map.range::<_, [u8]>((Included(key), Unbounded));
        rows.map(|(key, row)| (&key[..], row.as_deref()))
    }

    pub(super) fn put(&mut self, key: &[u8], row: Row<'_>) {
        let bytes = |row: Row<'_>| ROW_OVERHEAD_BYTES + key.len() + row.map_or(0, <[u8]>::len);
        let old = self.map.insert(SmallVec::from_slice(key), row.map(Arc::from));
        self.bytes = self.bytes + bytes(row) - old.map_or(0, |old| bytes(old.as_deref()));
    }
}

/// Every table's, as of one commit.
#[derive(Clone, Default)]
pub(super) struct Unforced {
    /// How many forced commits lie below them.
    pub above: u64,
    pub tables: [Rows; MAX_TABLES],
}

impl Unforced {
    pub fn bytes(&self) -> usize {
        self.tables.iter().map(|rows| rows.bytes).sum()
    }

    pub fn rows(&self) -> usize {
        self.tables.iter().map(Rows::len).sum()
    }
}
