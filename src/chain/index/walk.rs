//! Walking the index, up and down.

use super::{Class, Entry, Index, level};
use crate::store::BlockKey;

impl Index {
    pub fn children(&self, block: &BlockKey) -> impl Iterator<Item = BlockKey> + use<'_> {
        let (height, parent) = (block.height.saturating_add(1), *block);
        let mut above = self.between(height, height);
        let alone =
            above.next().filter(|(_, entry)| entry.parent() == parent && above.next().is_none());
        let alone = alone.map(|(child, _)| *child);
        let (first, last) = level(height).into_inner();
        let rivals = self.rivals.range((parent, first)..=(parent, last)).map(|(_, child)| *child);
        alone.into_iter().chain(rivals.filter(move |_| alone.is_none()))
    }

    /// `block` and all above it that `follow` accepts on the way. Parents come first.
    pub fn descendants(&self, block: BlockKey, follow: impl Fn(&Entry) -> bool) -> Vec<BlockKey> {
        let mut found = vec![block];
        let mut next = 0;
        while let Some(&parent) = found.get(next) {
            found.extend(
                self.children(&parent).filter(|child| self.get(child).is_some_and(&follow)),
            );
            next += 1;
        }
        found
    }

    /// Goes down from `block` past every entry that `pass` accepts. Whatever `pass` accepts of a
    /// block, it must accept of those above it.
    pub fn descend(&self, mut block: BlockKey, pass: impl Fn(&Entry) -> bool) -> BlockKey {
        while let Some(entry) = self.get(&block).filter(|entry| pass(entry)) {
            let stride = entry.stride().filter(|ancestor| self.get(ancestor).is_some_and(&pass));
            block = stride.unwrap_or(entry.parent());
        }
        block
    }

    /// The last canonical block on the way to `block`. It may be settled.
    pub fn fork(&self, block: BlockKey) -> BlockKey {
        self.descend(block, |entry| !entry.canonical)
    }

    /// The highest block on the way to `block` that could be the tip.
    pub fn connectable(&self, block: BlockKey) -> BlockKey {
        self.descend(block, |entry| entry.class() != Class::Connectable)
    }

    /// The ancestor of `block` at `height`, or a settled one above that.
    pub fn ancestor(&self, block: BlockKey, height: u64) -> BlockKey {
        self.descend(block, |entry| entry.header.height > height)
    }

    /// The blocks above `height` on the way to `block`, oldest first.
    pub fn path(&self, mut block: BlockKey, height: u64) -> Vec<BlockKey> {
        let mut path = vec![];
        while let Some(entry) = self.get(&block).filter(|_| block.height > height) {
            path.push(std::mem::replace(&mut block, entry.parent()));
        }
        path.reverse();
        path
    }

    /// The canonical block at a height from the settled one to the tip's.
    pub fn canonical(&self, height: u64) -> Option<BlockKey> {
        Some(self.ancestor(self.tip, height))
            .filter(|block| block.height == height && self.get(block).is_some())
    }
}
