//! Retention: redo data, pruning, settling and forgetting. It keeps memory and disk from growing
//! with the chain.

use std::collections::BTreeSet;

use super::index::Index;
use super::intake::Intake;
use super::known::canonical_entry;
use crate::error::Result;
use crate::store::{BlockKey, Reader, Status, View};

/// The most blocks that one step forgets.
const FORGET_BLOCKS: usize = 512;

#[derive(Default)]
pub(super) struct Retention {
    /// The disconnected blocks that have redo data.
    pub redo: BTreeSet<BlockKey>,
    /// One of those whose redo data is damaged.
    pub damaged_redo: Option<BlockKey>,
    /// Side blocks to forget, because their frames no longer read back.
    pub unreadable: Vec<BlockKey>,
    /// No block has settled since side branches were last forgotten.
    has_forgotten: bool,
    /// The blocks that the step under way forgets, bare headers included.
    forgetting: Vec<BlockKey>,
    /// Recovery or an import is under way, and may yet extend a branch that looks abandoned.
    pub expects_frames: bool,
}

impl Retention {
    pub fn load(view: &View) -> Result<Self> {
        Ok(Self { redo: view.redo_blocks()?.into_iter().collect(), ..Self::default() })
    }

    /// Takes note of the frames that any thread has found damaged. A canonical block keeps its rows.
    pub fn hear_of_unreadable(&mut self, index: &Index, reader: &Reader) {
        let mut unreadable = reader.blocks.unreadable();
        self.unreadable.extend(unreadable.take_news());
        self.unreadable.retain(|block| {
            let is_stored_aside = match index.get(block) {
                Some(entry) => !entry.canonical && entry.location.is_some(),
                None => index.waiting.contains_key(block),
            };
            is_stored_aside && unreadable.contains(block)
        });
    }

    /// The header stays, so that the block can be fetched again.
    pub fn forgot_unreadable(&mut self, index: &mut Index, block: &BlockKey) {
        log::warn!("forgetting {block} until it is supplied again");
        self.redo.remove(block);
        index.waiting.remove(block);
        index.update(block, |entry| (entry.status, entry.location) = (Status::Header, None));
    }

    pub fn pruned(&mut self, height: u64) {
        self.redo = self.redo.split_off(&BlockKey::first_at(height + 1));
    }

    /// Lets go of the canonical blocks below the new settled height, or holds those above it again.
    pub fn settled(&mut self, index: &mut Index, view: &View) -> Result<()> {
        let (old, new) = (index.settled.height, view.metadata.settled_height);
        index.settled = view.canonical_at(new)?;
        for height in new..old {
            let block = view.canonical_at(height)?;
            index.insert(block, canonical_entry(view, &block)?);
        }
        if old < new {
            let below = index.between(old, new - 1).filter(|(_, entry)| entry.canonical);
            let below: Vec<_> = below.map(|(block, _)| *block).collect();
            below.iter().for_each(|block| index.remove(block));
            self.has_forgotten = false;
        }
        Ok(())
    }

    pub fn is_due_to_forget(&self) -> bool {
        !self.has_forgotten && !self.expects_frames
    }

    /// Picks side branches that lie wholly at or below the settled height, and returns their stored
    /// blocks. It goes from the top down, so that no crash leaves a block without its parent.
    pub fn choose_to_forget(&mut self, index: &Index, intake: &Intake) -> Vec<BlockKey> {
        let settled = index.settled.height;
        let side = index.between(0, settled + 1).filter(|(_, entry)| !entry.canonical);
        let waiting = index.waiting.range(..BlockKey::first_at(settled + 2));
        let mut blocks: Vec<_> = side.map(|(block, entry)| (*block, entry.parent())).collect();
        blocks.extend(waiting.map(|(block, (row, _))| (*block, BlockKey::parent_of(&row.header))));
        blocks.sort_unstable();

        // The warning about a failed branch rests on its failed block.
        let mut needed =
            BTreeSet::from_iter(intake.refused.leading_failure(index).map(|(failed, _)| failed));
        self.forgetting.clear();
        for (block, parent) in blocks.into_iter().rev() {
            if block.height > settled
                || needed.contains(&block)
                || intake.queue.is_appending(&block)
            {
                needed.insert(parent);
            } else if self.forgetting.len() < FORGET_BLOCKS {
                self.forgetting.push(block);
            }
        }
        let is_stored =
            |block: &BlockKey| index.get(block).is_none_or(|entry| entry.location.is_some());
        self.forgetting.iter().copied().filter(is_stored).collect()
    }

    /// Takes the blocks that were chosen out of memory.
    pub fn forgot(&mut self, index: &mut Index, intake: &mut Intake) {
        self.has_forgotten = self.forgetting.len() < FORGET_BLOCKS;
        for block in self.forgetting.drain(..) {
            index.remove(&block);
            index.waiting.remove(&block);
            intake.held.release(&block);
            self.redo.remove(&block);
        }
    }
}
