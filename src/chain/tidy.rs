//! Pruning, settling and forgetting: what keeps memory and disk from growing with the chain.

use std::collections::BTreeSet;

use super::Chain;
use super::index::Entry;
use crate::error::Result;
use crate::store::{Action, BlockKey, View};

/// The most blocks that one step holds again, or forgets.
const UNSETTLE_BLOCKS: u64 = 16_384;
const FORGET_BLOCKS: usize = 512;

/// A canonical block's entry, from the database.
pub(super) fn canonical_entry(view: &View, block: &BlockKey) -> Result<Entry> {
    let mut entry = Entry::new(
        view.header(block)?,
        view.executed_limits(block)?,
        Some(view.frame(block)?.location()),
    );
    entry.canonical = true;
    Ok(entry)
}

impl Chain {
    pub(super) fn prune(&mut self, height: u64) -> Result<()> {
        self.redo = self.redo.split_off(&BlockKey::first_at(height + 1));
        self.commit(Action::Prune { height }, self.setup.clock.uptime(), None)
    }

    /// Each block's limits were stored when it was executed, so only the height is left to record.
    pub(super) fn settle(&mut self, height: u64) -> Result<()> {
        let below = self.index.between(self.index.settled.height, height);
        let mut settled: Vec<_> =
            below.filter(|(_, entry)| entry.canonical).map(|(block, _)| *block).collect();
        self.index.settled = settled.pop().unwrap_or(self.index.settled);
        settled.iter().for_each(|block| self.index.remove(block));
        if let Some(origin) =
            self.moving_from.as_mut().filter(|origin| origin.block.height < height)
        {
            origin.block = self.index.settled;
        }
        self.forget_due = true;
        self.commit(Action::Settle { height }, self.setup.clock.uptime(), None)
    }

    /// Moves the settled height down toward `height`, and then holds the blocks above it again.
    pub(super) fn unsettle(&mut self, height: u64) -> Result<()> {
        let from = self.index.settled.height;
        let height = height.max(from.saturating_sub(UNSETTLE_BLOCKS));
        self.commit(Action::Settle { height }, self.setup.clock.uptime(), None)?;
        let view = self.reader().view()?;
        self.index.settled = view.canonical_at(height)?;
        for height in height..from {
            let block = view.canonical_at(height)?;
            self.index.insert(block, canonical_entry(&view, &block)?);
        }
        Ok(())
    }

    /// Forgets side branches that lie wholly at or below the settled height, from the top down,
    /// so that no crash leaves a block without its parent.
    pub(super) fn forget(&mut self) -> Result<()> {
        let settled = self.index.settled.height;
        let side = self.index.between(0, settled + 1).filter(|(_, entry)| !entry.canonical);
        let waiting = self.index.waiting.range(..BlockKey::first_at(settled + 2));
        let mut blocks: Vec<_> = side.map(|(block, entry)| (*block, entry.parent())).collect();
        blocks.extend(waiting.map(|(block, (row, _))| (*block, BlockKey::parent_of(&row.header))));
        blocks.sort_unstable();

        // The warning about a failed branch rests on its failed block.
        let mut needed = BTreeSet::from_iter(self.leading_failure().map(|(failed, _)| failed));
        let mut forgotten = vec![];
        for (block, parent) in blocks.into_iter().rev() {
            if block.height > settled || needed.contains(&block) || self.intake.is_appending(&block)
            {
                needed.insert(parent);
            } else if forgotten.len() < FORGET_BLOCKS {
                forgotten.push(block);
            }
        }
        self.forget_due = forgotten.len() == FORGET_BLOCKS;
        forgotten.retain(|block| {
            let stored = self.index.get(block).is_none_or(|entry| entry.location.is_some());
            self.index.remove(block);
            self.index.waiting.remove(block);
            self.held.release(block);
            self.redo.remove(block);
            stored
        });
        if forgotten.is_empty() {
            return Ok(());
        }
        self.commit(Action::Forget(forgotten), self.setup.clock.uptime(), None)
    }
}
