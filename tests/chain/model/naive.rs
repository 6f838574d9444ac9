//! The naive model: every block in memory, and each rule as the design words it.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use ting::internals::protocol::{BlockId, Work};

use crate::forge::Forge;

#[derive(Clone)]
pub struct Model {
    /// In the order of their frames.
    pub stored: Vec<BlockId>,
    pub marks: BTreeSet<BlockId>,
    pub tip: BlockId,
}

pub fn descends(forge: &Forge, block: BlockId, from: BlockId) -> bool {
    let height = forge.key(from).height;
    forge
        .lineage(block)
        .find(|made| made.key.height <= height)
        .is_some_and(|made| made.key.id == from)
}

impl Model {
    pub fn new(forge: &Forge) -> Self {
        Self { stored: vec![forge.genesis], marks: BTreeSet::new(), tip: forge.genesis }
    }

    /// The stored blocks whose whole branch is stored, valid and unmarked.
    fn connectable(&self, forge: &Forge) -> BTreeSet<BlockId> {
        let mut by_height: Vec<_> = self.stored.iter().map(|block| &forge.blocks[block]).collect();
        by_height.sort_by_key(|made| made.key.height);
        let mut connectable = BTreeSet::from([forge.genesis]);
        for made in by_height {
            if connectable.contains(&made.block.header.parent)
                && !made.flawed
                && !self.marks.contains(&made.key.id)
            {
                connectable.insert(made.key.id);
            }
        }
        connectable
    }

    /// Where a move from the tip ends, and whether the margin kept it from a heavier block.
    pub fn choice(&self, forge: &Forge) -> (BlockId, bool) {
        let connectable = self.connectable(forge);
        let from = forge.lineage(self.tip).find(|made| connectable.contains(&made.key.id)).unwrap();
        let margin =
            Work::of(&from.block.header.target).percent(forge.network.genesis.fork_margin_percent);
        let mut heavier: Vec<_> = self
            .stored
            .iter()
            .filter(|block| connectable.contains(block))
            .map(|block| &forge.blocks[block])
            .collect();
        heavier.retain(|made| made.work > from.work);
        // The sort is stable, so of equal blocks the first frame stays first.
        heavier.sort_by_key(|made| Reverse(made.work));
        let chosen = heavier.iter().position(|made| {
            made.work >= from.work + margin || descends(forge, made.key.id, from.key.id)
        });
        (
            chosen.map_or(from.key.id, |index| heavier[index].key.id),
            chosen != Some(0) && !heavier.is_empty(),
        )
    }

    pub fn reconsider(&mut self, forge: &Forge, block: BlockId, known: impl Fn(BlockId) -> bool) {
        let related = |mark: BlockId| {
            known(block)
                && known(mark)
                && (descends(forge, mark, block) || descends(forge, block, mark))
        };
        self.marks.retain(|&mark| mark != block && !related(mark));
    }

    /// The stored side blocks that have nothing above `settled_height` on top of them.
    pub fn forgettable(&self, forge: &Forge, settled_height: u64) -> BTreeSet<BlockId> {
        let mut needed = BTreeSet::new();
        for &block in self
            .stored
            .iter()
            .filter(|&&block| forge.key(block).height > settled_height)
            .chain([&self.tip])
        {
            _ = forge.lineage(block).take_while(|made| needed.insert(made.key.id)).count();
        }
        self.stored.iter().filter(|block| !needed.contains(block)).copied().collect()
    }
}
