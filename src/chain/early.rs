//! Sorting out frames that come before their parents, in one pass.

use std::collections::{BTreeMap, VecDeque};

use crate::protocol::BlockId;

/// Blocks that came early, each with the means `T` to read it again.
pub struct Early<T> {
    by_parent: BTreeMap<BlockId, Vec<(BlockId, T)>>,
    /// Those whose parents have come since, parents first.
    ready: VecDeque<T>,
}

impl<T> Default for Early<T> {
    fn default() -> Self {
        Self { by_parent: BTreeMap::new(), ready: VecDeque::new() }
    }
}

impl<T> Early<T> {
    pub fn park(&mut self, parent: BlockId, id: BlockId, place: T) {
        self.by_parent.entry(parent).or_default().push((id, place));
    }

    /// Makes all that waited on this block ready, at any depth.
    pub fn accepted(&mut self, block: BlockId) {
        let mut parents = VecDeque::from([block]);
        while let Some(parent) = parents.pop_front() {
            for (id, place) in self.by_parent.remove(&parent).unwrap_or_default() {
                parents.push_back(id);
                self.ready.push_back(place);
            }
        }
    }

    pub fn pop_ready(&mut self) -> Option<T> {
        self.ready.pop_front()
    }

    /// All that have yet to be read again.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.by_parent.values().flatten().map(|(_, place)| place).chain(&self.ready)
    }
}
