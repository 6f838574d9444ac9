//! The end of every branch.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Chain;
use super::index::Class;
use crate::protocol::BlockId;
use crate::store::{BlockKey, Status};

/// Every snapshot lists up to this many. More are listed only when someone asks.
const FEW_BRANCHES: usize = 32;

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

/// The last list that was asked for, with the index's version then.
pub(super) type Listed = Option<(u64, Arc<[Tip]>)>;

impl Chain {
    /// The canonical tip, and then the other branches from the highest down.
    pub fn list_tips(&mut self) -> Arc<[Tip]> {
        let tips = self.tips_at_hand().unwrap_or_else(|| self.tips());
        self.listed_tips = Some((self.index.version(), tips.clone()));
        tips
    }

    /// The same, if that takes no time to speak of.
    pub(super) fn tips_at_hand(&self) -> Option<Arc<[Tip]>> {
        match &self.listed_tips {
            Some((version, tips)) if *version == self.index.version() => Some(tips.clone()),
            _ => (self.index.leaves().len() <= FEW_BRANCHES).then(|| self.tips()),
        }
    }

    pub(super) fn branches(&self) -> u64 {
        let tip_is_covered = self.index.children(&self.index.tip).next().is_some();
        self.index.leaves().len() as u64 + u64::from(tip_is_covered)
    }

    fn tips(&self) -> Arc<[Tip]> {
        let others = self.index.leaves().rev().filter(|block| **block != self.index.tip);
        let tip = |block: &BlockKey| {
            let entry = self.index.get(block)?;
            let status = match entry.class() {
                _ if entry.canonical => TipStatus::Active,
                Class::Connectable if entry.status == Status::Valid => TipStatus::Valid,
                Class::Connectable => TipStatus::Stored,
                Class::Incomplete => TipStatus::Header,
                Class::Failed | Class::Marked => TipStatus::Invalid,
            };
            let fork_height = self.index.fork(*block).height;
            Some(Tip { id: block.id, height: block.height, fork_height, status })
        };
        [&self.index.tip].into_iter().chain(others).filter_map(tip).collect()
    }
}
