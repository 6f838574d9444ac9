//! Checking, copying and rebuilding a data directory.

mod audit;
mod backup;
mod output;
mod reindex;
mod verify;

pub use audit::{Audit, Violation, audit};
pub use backup::{Backup, UNFINISHED_FILE};
pub use output::OutputRoom;
pub use reindex::{Compacted, REINDEX_FILE, Reindexed, compact, reindex};
pub use verify::{Verified, verify};

/// Told, now and then, what is being done and how far along it is: done, and in all.
pub type Progress<'a> = &'a mut dyn FnMut(&'static str, u64, u64);
