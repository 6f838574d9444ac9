//! Blocks.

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
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Canonical,
    /// On a side branch, which leaves the canonical chain at this height unless it has a gap.
    Side {
        fork_height: Option<u64>,
    },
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

/// Walks a side branch down to the canonical chain.
pub fn fate(view: &View, block: &BlockKey) -> Result<Fate> {
    let marks = view.marks()?;
    let (mut at, mut barred) = (*block, None);
    while !view.is_canonical(&at)? {
        let Some(row) = view.stored(&at)? else {
            return Ok(barred.unwrap_or(Fate::Side { fork_height: None }));
        };
        if marks.binary_search(&at.id).is_ok() {
            barred = Some(Fate::Marked(at));
        } else if row.status == Status::Failed {
            barred = Some(Fate::Failed(at));
        }
        at = BlockKey::parent_of(&row.header);
    }
    Ok(barred.unwrap_or(if at == *block {
        Fate::Canonical
    } else {
        Fate::Side { fork_height: Some(at.height) }
    }))
}

pub(super) fn confirmations(view: &View, canonical: &BlockKey) -> u64 {
    view.metadata.tip.height - canonical.height + 1
}

pub fn block(view: &View, block: BlockRef) -> Answer<BlockSummary> {
    let key = resolve(view, block)?;
    let (row, body, fate) = (view.header(&key)?, view.block(&key)?, fate(view, &key)?);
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
        confirmations: if canonical { confirmations(view, &key) } else { 0 },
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
    let location = view.frame(block)?.location();
    let slice = view.blocks.slice(block, &location, offset, length)?;
    Ok((
        slice.ok_or_else(|| StorageError::Unreadable { block: block.to_string() })?,
        location.length,
    ))
}
