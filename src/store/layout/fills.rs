//! Filling `side_blocks`, `block_limits` and the history tables again, if they were missing.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::Table;
use super::history::History;
use super::rows::{Fills, Status};
use super::step::Fill;
use super::view::View;
use crate::error::{Result, StorageError};
use crate::protocol::{Genesis, Header, Limits};
use crate::store::key::BlockKey;
use crate::store::lineage::Lineage;

const BLOCKS_PER_COMMIT: usize = 1_000;

impl Fills {
    /// These fills from the start, and that of a `missing` table. Fails if it has none.
    pub(super) fn with(self, missing: Table) -> Result<Self> {
        let fills = Self { next: BlockKey::default(), ..self };
        match missing {
            Table::SideBlocks => Ok(Self { side_blocks: true, ..fills }),
            Table::BlockLimits => Ok(Self { limits: true, ..fills }),
            _ if History::TABLES.contains(&missing) => Ok(Self { history: true, ..fills }),
            _ => Err(StorageError::Damaged(format!("chain.redb has no table {}", missing.name()))),
        }
    }

    /// For the operator.
    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        let tables = [
            (self.side_blocks, "side_blocks"),
            (self.history, "the occurrence and event tables"),
            (self.limits, "block_limits"),
        ];
        tables.into_iter().filter_map(|(missing, name)| missing.then_some(name))
    }
}

/// The rows of the next blocks, in up to `max_bytes` of memory. It says how far the fills have then
/// come, so a restart carries on from there. `report` hears of each block that cannot be read.
pub fn next_fill(
    view: &View,
    genesis: &Genesis,
    max_bytes: usize,
    report: &mut dyn FnMut(String),
) -> Result<Fill> {
    let wanted = view.metadata.fills;
    let (mut fill, mut filled, mut blocks) =
        (Fill::default(), Filled { view, limits: BTreeMap::new() }, 0);
    view.headers(&wanted.next, |block, row| {
        if blocks == BLOCKS_PER_COMMIT
            || fill.history.memory_bytes() > max_bytes
        {
            fill.left = Fills { next: block, ..wanted };
            return Ok(ControlFlow::Break(()));
        }
        blocks += 1;
        if wanted.side_blocks && !view.is_canonical(&block)? {
            fill.side_blocks.push(block);
        }
        let (executed, parent) = (row.status == Status::Valid, BlockKey::parent_of(&row.header));
        if wanted.limits && block.height == 0 {
            filled.limits.insert(block, genesis.limits);
        } else if wanted.limits && executed && filled.has_limits(&parent)? {
            filled.limits.insert(block, filled.child_limits(genesis, &parent)?);
        }
        if wanted.history && executed {
            // Failing here would keep the node from opening, and so from being given the block.
            match view.block(&block) {
                Err(StorageError::Unreadable { .. }) => report(format!(
                    "{block} cannot be read, so its history is missing until it is imported and `ting reindex` is run"
                )),
                body => fill.history.add(&body?),
            }
        }
        Ok(ControlFlow::Continue(()))
    })?;
    fill.limits = filled.limits.into_iter().collect();
    Ok(fill)
}

/// The database, with the limits that the next commit adds.
struct Filled<'a> {
    view: &'a View,
    limits: BTreeMap<BlockKey, Limits>,
}

impl Filled<'_> {
    /// False of a block whose frame was lost, and so of all above it.
    fn has_limits(&self, block: &BlockKey) -> Result<bool> {
        Ok(self.limits.contains_key(block) || self.view.limits(block)?.is_some())
    }
}

impl Lineage for Filled<'_> {
    fn with_header<T>(&self, block: &BlockKey, read: impl FnOnce(&Header) -> T) -> Result<T> {
        self.view.with_header(block, read)
    }

    fn limits_of(&self, block: &BlockKey) -> Result<Limits> {
        self.limits.get(block).map_or_else(|| self.view.limits_of(block), |limits| Ok(*limits))
    }
}
