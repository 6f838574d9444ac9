//! About how much room the rows take. Others size their steps and check for free space by these.

const PAGE_BYTES: usize = 4_096;

/// The rows of a block that is stored and not yet executed.
pub const STORED_BLOCK_BYTES: u64 = 1 << 10;
/// How many short records share a page of the tree.
const RECORDS_IN_A_PAGE: f64 = 40.0;
/// A page of the tree seldom has fewer records than this.
pub(super) const LEAST_ROWS_IN_A_PAGE: u64 = 16;

/// A new database with this many records and canonical blocks, undo data aside.
pub fn replayed_bytes(records: u64, blocks: u64) -> u64 {
    records * 128 + blocks * 768
}

/// A new database whose keys and values have this many bytes. Its pages are not packed.
pub fn rebuilt_bytes(stored_bytes: u64) -> u64 {
    stored_bytes * 5 / 2
}

/// What a step has to write.
#[derive(Debug, Clone, Copy, Default)]
pub struct Load {
    pub changes: usize,
    pub history_rows: usize,
    pub memory_bytes: usize,
    /// In the state that it changes.
    pub records: u64,
}

impl Load {
    /// The share of the state's pages that so many changes touch, if their keys are random.
    pub fn rewritten(&self) -> f64 {
        1.0 - (-(self.changes as f64) * RECORDS_IN_A_PAGE / (self.records as f64 + 1.0)).exp()
    }

    /// About the most that the file grows by, if the values replaced are like the new ones.
    pub fn disk_bytes(&self) -> u64 {
        // A short record, in pages that are about two thirds full.
        const RECORD_BYTES: f64 = 110.0;
        let copied = self.rewritten() * self.records as f64 * RECORD_BYTES;
        copied as u64 + (3 * self.memory_bytes + self.history_rows * PAGE_BYTES) as u64
    }
}
