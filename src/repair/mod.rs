//! Checking, copying and rebuilding a data directory.

mod audit;
mod backup;
mod output;
mod reindex;
mod verify;

pub use audit::audit;
pub use backup::{Backup, UNFINISHED_FILE};
pub use output::OutputRoom;
pub use reindex::{REINDEX_FILE, compact, reindex};
pub use verify::verify;

/// Told, now and then, what is being done and how far along it is: done, and in all.
pub type Progress<'a> = &'a mut dyn FnMut(&'static str, u64, u64);
