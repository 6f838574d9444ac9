//! A subtree's hash after each block that changed it.
//!
//! Two siblings' timelines merge into their parent's. So a node is hashed once for each block
//! that changed something below it, and never for another.

use super::hashing::{Hashing, Subtree};

/// A subtree from some block on.
#[derive(Clone, Copy)]
pub(super) struct Version {
    pub block: u32,
    pub subtree: Subtree,
}

/// A stack of timelines, each of which begins at block 0.
#[derive(Default)]
pub(super) struct Timelines {
    versions: Vec<Version>,
    starts: Vec<usize>,
}

impl Timelines {
    /// Pushes the timeline of a subtree that is `subtree` until it changes.
    pub fn begin(&mut self, subtree: Subtree) {
        self.starts.push(self.versions.len());
        self.versions.push(Version { block: 0, subtree });
    }

    /// Adds a version to the top timeline. It replaces one of the same block.
    pub fn change(&mut self, block: u32, subtree: Subtree) {
        self.versions.pop_if(|last| last.block == block);
        self.versions.push(Version { block, subtree });
    }

    /// The top timeline.
    pub fn top(&self) -> &[Version] {
        &self.versions[self.starts.last().copied().unwrap_or(0)..]
    }

    /// The last version of the top timeline.
    pub fn latest(&self) -> Subtree {
        self.versions.last().map_or(Subtree::EMPTY, |version| version.subtree)
    }

    /// Replaces the top two timelines, a left subtree's and then its sibling's, by their parent's.
    pub fn join(&mut self, hashing: &mut Hashing) {
        let (Some(middle), Some(&start)) = (self.starts.pop(), self.starts.last()) else { return };
        let (end, versions) = (self.versions.len(), &mut self.versions);
        let (mut left, mut right, mut block) = (start, middle, 0);
        while block != u32::MAX {
            let subtree = hashing.join(versions[left].subtree, versions[right].subtree);
            versions.push(Version { block, subtree });
            let next =
                |at: usize, end| if at + 1 < end { versions[at + 1].block } else { u32::MAX };
            let (next_left, next_right) = (next(left, middle), next(right, end));
            block = next_left.min(next_right);
            left += usize::from(next_left == block);
            right += usize::from(next_right == block);
        }
        versions.drain(start..end);
    }
}
