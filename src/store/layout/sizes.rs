//! About how much room the rows take. Others size their steps and check for free space by these.

const PAGE_BYTES: usize = 4_096;
/// A change rewrites about two pages: its record's, and its tree row's.
pub const CHANGE_PAGE_BYTES: usize = 2 * PAGE_BYTES;
/// The rows of a block that is stored and not yet executed.
pub const STORED_BLOCK_BYTES: u64 = 1 << 10;
/// How many short records share a page, on average over the tables.
const RECORDS_IN_A_PAGE: f64 = 38.0;
/// No table of the state has fewer rows than this in a page.
pub(super) const LEAST_ROWS_IN_A_PAGE: u64 = 16;

/// A new database with this many records and canonical blocks, undo data aside.
pub fn replayed_bytes(records: u64, blocks: u64) -> u64 {
    records * 256 + blocks * 768
}

/// A new database whose keys and values have this many bytes. Its pages are not packed.
pub fn rebuilt_bytes(stored_bytes: u64) -> u64 {
    stored_bytes * 5 / 2
}

/// Whether a step rewrites so much of the file that its old pages should be freed at once.
pub fn is_large_step(changes: usize, records: u64) -> bool {
    changes as u64 > (records / 256).max(16_384)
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
        // A short record in all tables, whose pages are about two thirds full.
        const RECORD_BYTES: f64 = 300.0;
        let copied = self.rewritten() * self.records as f64 * RECORD_BYTES;
        copied as u64 + (3 * self.memory_bytes + self.history_rows * PAGE_BYTES) as u64
    }
}
