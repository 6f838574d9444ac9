//! The end of every branch.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Class, Index};
use crate::protocol::BlockId;
use crate::store::{BlockKey, Status};

/// The end of a branch.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tip {
    pub id: BlockId,
    pub height: u64,
    pub fork_height: u64,
    pub status: TipStatus,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TipStatus {
    /// The canonical chain.
    Active,
    Valid,
    Stored,
    /// Some block of the branch is not stored.
    Header,
    Invalid,
}

impl Index {
    pub fn branches(&self) -> u64 {
        let tip_is_covered = self.children(&self.tip).next().is_some();
        self.leaves.len() as u64 + u64::from(tip_is_covered)
    }

    /// The canonical tip, and then the other branches from the highest down.
    pub fn tips(&self) -> Arc<[Tip]> {
        let others = self.leaves.iter().rev().filter(|block| **block != self.tip);
        let tip = |block: &BlockKey| {
            let entry = self.get(block)?;
            let status = match entry.class() {
                _ if entry.canonical => TipStatus::Active,
                Class::Connectable if entry.status == Status::Valid => TipStatus::Valid,
                Class::Connectable => TipStatus::Stored,
                Class::Incomplete => TipStatus::Header,
                Class::Failed | Class::Marked => TipStatus::Invalid,
            };
            let fork_height = self.fork(*block).height;
            Some(Tip { id: block.id, height: block.height, fork_height, status })
        };
        [&self.tip].into_iter().chain(others).filter_map(tip).collect()
    }
}
