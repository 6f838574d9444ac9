//! A block on its way in, and what can become of it.

use std::sync::Arc;

use crate::chain::index::Invalid;
use crate::protocol::{BlockId, CheckedBlock, Header, HeaderError};
use crate::store::{BlockKey, SyncedFrame};

/// A block whose body matches its header.
#[derive(Debug, Clone)]
pub struct Arrival {
    pub key: BlockKey,
    pub header: Header,
    pub bytes: Arc<Vec<u8>>,
}

impl From<CheckedBlock> for Arrival {
    fn from(block: CheckedBlock) -> Self {
        Self {
            key: BlockKey::of(&block.header, block.id()),
            header: block.header.clone(),
            bytes: block.bytes().clone(),
        }
    }
}

/// Where a block comes from. That alone decides whether it is appended, held or clock-checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// The node asked a peer for it.
    Requested,
    /// Unasked, from a peer or over REST: stored only if it is executed at once.
    Pushed,
    Mined,
    Imported,
    /// It is in the block files already.
    OnDisk(SyncedFrame),
}

/// What became of a block. `Stored` is an acknowledgement only once `step.rs` sends it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Accepted {
    Stored,
    /// In memory only, in case its branch overtakes the tip.
    Held,
    Known,
    Refused(Refusal),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("its parent {0} is not known")]
    UnknownParent(BlockId),
    #[error(transparent)]
    Header(#[from] HeaderError),
    #[error("block marked invalid by this node's operator")]
    Marked,
    #[error("it is invalid, or lies above a block that is")]
    Failed,
    #[error("storing it would leave the disk less free space than min_free_disk_mib; make room")]
    NoRoom,
}

impl From<Invalid> for Refusal {
    fn from(invalid: Invalid) -> Self {
        match invalid {
            Invalid::Failed => Self::Failed,
            Invalid::Marked => Self::Marked,
        }
    }
}
