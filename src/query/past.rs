//! The state as of an earlier canonical block, from the undo data of those above it.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use super::error::{Answer, Kind};
use crate::error::Result;
use crate::protocol::{Hash, RecordKey};
use crate::store::{BlockKey, View};
use crate::tree::{Digest, Patched};
use crate::vm::{Slice, State};

/// One record as of a height.
pub(super) struct Past<'a> {
    view: &'a View,
    pub height: u64,
    pub state_root: Hash,
    /// The first later block that changed the record, and what it found. Without one the record is
    /// still the same.
    pub replaced_by: Option<(BlockKey, Option<Digest>)>,
}

impl<'a> Past<'a> {
    pub fn new(view: &'a View, key: &RecordKey, height: Option<u64>) -> Answer<Self> {
        let (tip, pruned) = (view.metadata.tip.height, view.metadata.undo_pruned);
        let height = height.unwrap_or(tip);
        if !(pruned..=tip).contains(&height) {
            let problem = if height > tip { "above the tip" } else { "outside the undo window" };
            return Err(Kind::Invalid.because(format!(
                "height {height} is {problem}: records can be read as of heights {pruned} to {tip}"
            )));
        }
        let state_root = if height == tip {
            view.metadata.state_root
        } else {
            view.header(&view.canonical_at(height)?)?.header.state_root
        };
        let mut past = Self { view, height, state_root, replaced_by: None };
        for later in height + 1..=tip {
            let block = view.canonical_at(later)?;
            if let Some(digest) = view.replaced(&block, key)? {
                past.replaced_by = Some((block, digest));
                break;
            }
        }
        Ok(past)
    }

    /// The tree as it was, unless undoing the later blocks means more than `budget` changes.
    pub fn tree(&self, mut budget: u64) -> Result<Option<Patched<'a>>> {
        let mut replaced = BTreeMap::new();
        for later in self.height + 1..=self.view.metadata.tip.height {
            self.view.replaced_digests(&self.view.canonical_at(later)?, |key, digest| {
                budget = budget.saturating_sub(1);
                replaced.entry(key).or_insert(digest);
                Ok(if budget == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            })?;
            if budget == 0 {
                return Ok(None);
            }
        }
        let mut tree = Patched::new(self.view, self.view.metadata.state_root);
        tree.apply(&replaced.into_iter().collect::<Vec<_>>())?;
        Ok(Some(tree))
    }
}

/// Answers for the one record that it was made for.
impl State for Past<'_> {
    fn length(&self, key: &RecordKey) -> Result<Option<u64>> {
        Ok(self.read(key, 0..0)?.map(|slice| slice.length))
    }

    fn read(&self, key: &RecordKey, range: Range<u64>) -> Result<Option<Slice>> {
        match &self.replaced_by {
            Some((block, digest)) => digest
                .map(|digest| self.view.replaced_value((block, key), &digest, range))
                .transpose(),
            None => self.view.read(key, range),
        }
    }
}
