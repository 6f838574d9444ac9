//! Failures of this node, as opposed to verdicts on a block.

use std::io;
use std::path::{Path, PathBuf};

/// The result of anything that touches what the node stores.
pub type Result<T, E = StorageError> = std::result::Result<T, E>;

/// A local failure. It says nothing about any block, transaction or peer.
#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error("cannot {operation} {}: {cause}", path.display())]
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
    #[error("the machine ran out of memory while running a program")]
    OutOfMemory,
    /// A shutdown cut the work short.
    #[error("the node is stopping")]
    Interrupted,
}

impl StorageError {
    /// For `map_err`: names the operation and the file that an I/O error came from.
    pub fn io(operation: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { operation, path: path.to_owned(), cause }
    }

    /// Whether a restart would only fail the same way.
    pub fn needs_operator(&self) -> bool {
        match self {
            Self::Damaged(_) | Self::Unreadable { .. } | Self::Refused(_) => true,
            Self::Io { cause, .. } => {
                matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
            }
            Self::Database(_) | Self::OutOfMemory | Self::Interrupted => false,
        }
    }
}
