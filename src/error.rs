//! Failures of this node, as opposed to verdicts on a block.

use std::io;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

/// The result of anything that touches what the node stores.
pub type Result<T, E = StorageError> = std::result::Result<T, E>;

/// A local failure. It says nothing about any block, transaction or peer.
#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error("cannot {operation} {}: {cause}{}", path.display(), remedy(operation, cause))]
    Io { operation: &'static str, path: PathBuf, cause: io::Error },
    #[error("chain.redb failed: {0}")]
    Database(String),
    /// Stored data contradicts itself or its checksum.
    #[error("{0}; stored data is damaged: stop the node and run `ting reindex`")]
    Damaged(String),
    /// A stored block's frame is damaged or gone.
    #[error(
        "{block} no longer reads back from its block file; `ting import` a copy of it, or let a peer supply one"
    )]
    Unreadable { block: String },
    /// The directory cannot be used as it is, for a reason that the message follows with a remedy.
    #[error("{0}")]
    Refused(String),
    /// The database has to be converted before it can be read.
    #[error("chain.redb has an older storage format; `ting status` converts it")]
    OlderFormat,
    /// A step was given up before it ate into the reserve. Nothing was committed.
    #[error("the disk has too little free space for the next step; make room")]
    NoRoom,
    /// Unwinds the writing of a step that keeps an operator waiting. It never leaves the store.
    #[error("the step gave way to a command")]
    GaveWay,
    #[error("a fault in ting itself, and not in what it has stored: {0}")]
    Bug(String),
    #[error("the machine ran out of memory while running a program")]
    OutOfMemory,
    /// A shutdown cut the work short.
    #[error("the node is stopping")]
    Interrupted,
}

/// What to do about those failures whose own words do not say.
fn remedy(operation: &str, cause: &io::Error) -> &'static str {
    match Errno::from_io_error(cause) {
        // On ext4, blocks whose writeback failed stay unreadable for as long as it is mounted.
        Some(Errno::IO) if operation == "read" => {
            ". Unmount its disk and mount it again, or restart the machine. If it still cannot be \
             read, replace the file by a copy made with `dd conv=noerror,sync`"
        }
        Some(Errno::IO | Errno::ROFS) => {
            ". If its disk has had an error, unmount it and mount it again"
        }
        Some(Errno::FBIG) => ". Raise the limit on the size of a file (`ulimit -f`)",
        Some(Errno::MFILE) => ". Raise the limit on open files (`ulimit -n`)",
        _ => "",
    }
}

impl StorageError {
    /// For `map_err`: names the operation and the file that an I/O error came from.
    pub fn io(operation: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { operation, path: path.to_owned(), cause }
    }

    pub fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded))
    }

    /// Whether a restart would only fail the same way.
    pub fn needs_operator(&self) -> bool {
        match self {
            Self::Damaged(_)
            | Self::Unreadable { .. }
            | Self::Refused(_)
            | Self::OlderFormat
            | Self::NoRoom => true,
            Self::Io { .. } => self.is_disk_full(),
            Self::Database(_)
            | Self::Bug(_)
            | Self::OutOfMemory
            | Self::GaveWay
            | Self::Interrupted => false,
        }
    }
}

/// Unless the condition holds, returns [`StorageError::Damaged`] with the message.
macro_rules! ensure_sound {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err($crate::error::StorageError::Damaged(format!($($message)*)));
        }
    };
}
pub(crate) use ensure_sound;
