//! Blocks.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::error::{Answer, Kind};
use crate::chain::BlockRef;
use crate::error::{Result, StorageError};
use crate::protocol::{BlockId, Hash, Hex, Limits, Target, TxId, Usage, Work};
use crate::store::{BlockKey, Status, View};

/// What is known of a stored block's validity.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BlockStatus {
    Stored,
    Valid,
    /// It failed or is marked, or lies above such a block.
    Invalid,
}

/// A block without its body.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockSummary {
    pub id: BlockId,
    pub height: u64,
    pub parent: BlockId,
    pub time_ms: u64,
    pub state_root: Hash,
    pub status: BlockStatus,
    pub canonical: bool,
    /// 1 for the tip, and 0 off the canonical chain.
    pub confirmations: u64,
    pub transactions: Vec<TxId>,
    pub used: Usage,
    /// `None` until the block is executed.
    pub limits: Option<Limits>,
    pub work: Work,
    pub target: Target,
    pub votes: Limits,
    pub producer_data: Hex,
}

/// What has become of a stored block.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Canonical,
    Side,
    /// This block, itself or one below it, failed.
    Failed(BlockKey),
    /// This block, itself or one below it, is marked.
    Marked(BlockKey),
}

pub fn resolve(view: &View, block: BlockRef) -> Answer<BlockKey> {
    let found = match block {
        BlockRef::Id(id) => view.find(&id)?,
        BlockRef::Height(height) => view.canonical(height)?,
    };
    let tip = view.metadata.tip.height;
    found.ok_or_else(|| {
        Kind::NotFound.because(format!("there is no block {block}; the tip is at height {tip}"))
    })
}

/// Tells the fates of many blocks, and walks no branch twice.
pub struct Fates<'a> {
    view: &'a View,
    marks: BTreeSet<BlockId>,
    known: BTreeMap<BlockKey, Fate>,
}

impl<'a> Fates<'a> {
    pub fn new(view: &'a View) -> Result<Self> {
        Ok(Self { view, marks: view.marks()?.ids, known: BTreeMap::new() })
    }

    /// Walks a side branch down to the canonical chain, or to a gap.
    pub fn of(&mut self, block: &BlockKey) -> Result<Fate> {
        let (view, mut at, mut walked) = (self.view, *block, vec![]);
        let mut fate = loop {
            if let Some(fate) = self.known.get(&at) {
                break *fate;
            }
            if view.is_canonical(&at)? {
                let marked = view.canonical(view.unmarked_tip()?.height + 1)?;
                break marked
                    .filter(|marked| marked.height <= at.height)
                    .map_or(Fate::Canonical, Fate::Marked);
            }
            let Some(row) = view.stored(&at)? else { break Fate::Side };
            walked.push((std::mem::replace(&mut at, BlockKey::parent_of(&row.header)), row.status));
        };
        for (block, status) in walked.into_iter().rev() {
            fate = match fate {
                Fate::Failed(_) | Fate::Marked(_) => fate,
                _ if self.marks.contains(&block.id) => Fate::Marked(block),
                _ if status == Status::Failed => Fate::Failed(block),
                _ => Fate::Side,
            };
            self.known.insert(block, fate);
        }
        Ok(fate)
    }
}

pub fn block(view: &View, block: BlockRef) -> Answer<BlockSummary> {
    let key = resolve(view, block)?;
    let (row, body, fate) = (view.header(&key)?, view.block(&key)?, Fates::new(view)?.of(&key)?);
    let canonical = fate == Fate::Canonical;
    Ok(BlockSummary {
        id: key.id,
        height: key.height,
        parent: row.header.parent,
        time_ms: row.header.time_ms,
        state_root: row.header.state_root,
        status: match fate {
            Fate::Failed(_) | Fate::Marked(_) => BlockStatus::Invalid,
            _ if row.status == Status::Valid => BlockStatus::Valid,
            _ => BlockStatus::Stored,
        },
        canonical,
        confirmations: if canonical { view.unmarked_tip()?.height - key.height + 1 } else { 0 },
        transactions: body.transaction_ids().into(),
        used: body.usage(),
        limits: view.limits(&key)?,
        work: row.work,
        target: row.header.target,
        votes: row.header.votes,
        producer_data: Hex(body.producer_data.clone()),
    })
}

/// Some of a block's bytes, and how many it has in all.
pub fn block_slice(
    view: &View,
    block: &BlockKey,
    offset: u64,
    length: usize,
) -> Result<(Vec<u8>, u64)> {
    let location = view.location(block)?;
    let slice = view.blocks.slice(block, &location, offset, length)?;
    let slice = slice.ok_or_else(|| StorageError::Unreadable { block: block.to_string() })?;
    Ok((slice, location.length))
}
