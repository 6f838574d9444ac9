//! The one door to files and syncs.
//!
//! [`Disk`] is all that the node asks of the machine, so a test can put a simulated disk under
//! the real code. [`Dir`] is how the node calls it: errors name their file, every sync names its
//! [`Site`], and the durability log sees each of them.

mod dir;
mod durability_log;
mod os;
mod overlay;
mod read_only;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use dir::{Dir, Handle};
pub use durability_log::{DurabilityLog, Line, Note, Op};
pub use os::OsDisk;
pub use read_only::ReadOnlyDisk;
use serde::{Deserialize, Serialize};

/// Every place where the node syncs. `docs/durability.md` says what each protects.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Site {
    /// A segment, after frames were appended.
    Frames,
    /// A full segment, before the next is begun.
    FullSegment,
    /// `blocks/`, after a segment was created in it.
    NewSegment,
    /// `chain.redb`, whenever redb asks.
    Database,
    /// `deferred.json`, after a line was appended.
    Deferred,
    /// A small file's new contents, before they take its name.
    Replacement,
    /// The parent of something renamed.
    Rename,
    /// The parent of a directory just made.
    NewDirectory,
    /// The data directory, in which a killed node may have left a rename unsynced.
    OpeningDirectory,
    /// `chain.redb`, before it is dropped from the page cache, which keeps what is unsynced.
    OpeningDatabase,
    /// `deferred.json`, in which a killed node may have left a line unsynced.
    OpeningDeferred,
    /// A segment from the cursor on, in which a killed node may have left frames unsynced.
    OpeningSegment,
    /// `blocks/`, in which a killed node may have left a new segment's name unsynced.
    OpeningBlocks,
    /// A segment that recovery cut or gave its header back.
    Mended,
    /// A file of a backup, or an export.
    CopiedFile,
    /// A directory of a backup.
    CopiedDirectory,
}

/// How to open a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Read,
    /// Read and write a file that exists.
    Write,
    /// Start an empty file, in place of any that has the name.
    Create,
    /// As `Create`, for the owner alone.
    CreatePrivate,
}

/// The file system that a path lies on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Space {
    /// The same for all paths on one file system.
    pub device: u64,
    pub free_bytes: u64,
}

/// A file system.
pub trait Disk: Send + Sync {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Arc<dyn File>>;
    fn exists(&self, path: &Path) -> io::Result<bool>;
    /// The names in a directory, in any order.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    /// Makes one directory, for the owner alone.
    fn create_dir(&self, dir: &Path) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file, or a directory with all that is in it.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Makes the creations, renames and removals in a directory durable.
    fn sync_dir(&self, dir: &Path, site: Site) -> io::Result<()>;
    fn space(&self, path: &Path) -> io::Result<Space>;
    /// Where a symbolic link leads in the end, whether or not anything is there.
    fn link_target(&self, _path: &Path) -> Option<PathBuf> {
        None
    }
}

/// An open file, read and written by position.
pub trait File: Send + Sync {
    fn length(&self) -> io::Result<u64>;
    /// Fills `buffer`, or fails with `UnexpectedEof`.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn set_length(&self, length: u64) -> io::Result<()>;
    /// Makes the contents and the length durable.
    fn sync(&self, site: Site) -> io::Result<()>;
    /// Makes later reads come from the disk instead of the page cache.
    fn drop_cache(&self) -> io::Result<()>;
    /// How much of the file up to `end` has no disk space yet, so that writing there takes some.
    fn hole_bytes(&self, _end: u64) -> io::Result<u64> {
        Ok(0)
    }
    /// Hints that these bytes are about to be read.
    fn will_read(&self, _offset: u64, _length: u64) {}
    /// Takes the lock until the file is closed. False if another's lock is in the way. NFS gives an
    /// exclusive one only on a file that is open for writing.
    fn try_lock(&self, exclusive: bool) -> io::Result<bool>;
}
