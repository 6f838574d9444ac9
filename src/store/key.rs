//! How the node names a block.

use std::fmt;

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use crate::protocol::{BlockId, Header};

/// Ordered by height first.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    BorshSerialize,
    BorshDeserialize,
    Serialize,
    Deserialize,
)]
pub struct BlockKey {
    pub height: u64,
    pub id: BlockId,
}

impl BlockKey {
    /// Below every block at this height, and above all at lower ones.
    pub fn first_at(height: u64) -> Self {
        Self { height, id: BlockId::ZERO }
    }

    pub fn of(header: &Header, id: BlockId) -> Self {
        Self { height: header.height, id }
    }

    pub fn parent_of(header: &Header) -> Self {
        Self { height: header.height.wrapping_sub(1), id: header.parent }
    }
}

impl fmt::Display for BlockKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "block {} at height {}", self.id, self.height)
    }
}
