//! Sorting out blocks that come before their parents, in one pass.

use std::collections::BTreeMap;

use crate::protocol::BlockId;

/// Blocks that wait for their parents, each with the means to read it again.
pub struct ByParent<T>(BTreeMap<BlockId, Vec<(BlockId, T)>>);

impl<T> Default for ByParent<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> ByParent<T> {
    pub fn park(&mut self, parent: BlockId, id: BlockId, place: T) {
        self.0.entry(parent).or_default().push((id, place));
    }

    /// Takes out all that waited on `parent`, at any depth, parents first.
    pub fn release(&mut self, parent: &BlockId) -> Vec<(BlockId, T)> {
        let mut released = self.0.remove(parent).unwrap_or_default();
        let mut next = 0;
        while let Some((id, _)) = released.get(next) {
            released.extend(self.0.remove(id).unwrap_or_default());
            next += 1;
        }
        released
    }

    /// Each waiting block's parent, id and place.
    pub fn iter(&self) -> impl Iterator<Item = (&BlockId, &BlockId, &T)> {
        self.0
            .iter()
            .flat_map(|(parent, blocks)| blocks.iter().map(move |(id, place)| (parent, id, place)))
    }
}
