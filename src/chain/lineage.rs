//! What a new block takes from those below it: the header rules' inputs, and its limits.

use std::cell::OnceCell;

use super::index::Index;
use crate::error::Result;
use crate::protocol::{
    Ancestry, Ballots, Genesis, Header, Limits, MEDIAN_SPAN, Work, epoch_limits,
};
use crate::store::{BlockKey, Reader, View};

/// A source of the blocks below some block.
pub trait Lineage {
    /// What `read` takes from the header of a block that is known to be here.
    fn with_header<T>(&self, block: &BlockKey, read: impl FnOnce(&Header) -> T) -> Result<T>;

    fn limits_of(&self, block: &BlockKey) -> Result<Limits>;

    /// What a child of `parent` is checked against.
    fn ancestry(&self, parent: &BlockKey) -> Result<Ancestry> {
        let mut times_ms = Vec::with_capacity(MEDIAN_SPAN);
        let mut block = *parent;
        for _ in 0..=parent.height.min(MEDIAN_SPAN as u64 - 1) {
            block = self.with_header(&block, |header| {
                times_ms.push(header.time_ms);
                BlockKey::parent_of(header)
            })?;
        }
        Ok(Ancestry { parent: self.with_header(parent, Header::clone)?, times_ms })
    }

    /// The limits that a child of `parent` runs under.
    fn child_limits(&self, genesis: &Genesis, parent: &BlockKey) -> Result<Limits> {
        let (height, last) = (parent.height + 1, self.limits_of(parent)?);
        if height % genesis.epoch_blocks != 0 || height / genesis.epoch_blocks < 3 {
            return Ok(last);
        }
        let mut medians = [Limits::default(); 3];
        let mut block = *parent;
        for median in &mut medians {
            let (ran_under, mut ballots) = (self.limits_of(&block)?, Ballots::default());
            for _ in 0..genesis.epoch_blocks {
                block = self.with_header(&block, |header| {
                    ballots.add(&header.votes);
                    BlockKey::parent_of(header)
                })?;
            }
            *median = ballots.lower_median(&ran_under);
        }
        Ok(epoch_limits(&last, &genesis.limits, medians))
    }
}

/// For the children of valid blocks.
impl Lineage for View {
    fn with_header<T>(&self, block: &BlockKey, read: impl FnOnce(&Header) -> T) -> Result<T> {
        Ok(read(&self.header(block)?.header))
    }

    fn limits_of(&self, block: &BlockKey) -> Result<Limits> {
        self.executed_limits(block)
    }
}

/// The index, and the settled blocks below it. The database is opened only if they are needed.
pub(super) struct Known<'a> {
    index: &'a Index,
    reader: &'a Reader,
    view: OnceCell<View>,
}

impl<'a> Known<'a> {
    pub fn new(index: &'a Index, reader: &'a Reader) -> Self {
        Self { index, reader, view: OnceCell::new() }
    }

    pub fn view(&self) -> Result<&View> {
        match self.view.get() {
            Some(view) => Ok(view),
            None => self.reader.view().map(|view| self.view.get_or_init(|| view)),
        }
    }

    pub fn is_settled(&self, block: &BlockKey) -> Result<bool> {
        Ok(block.height <= self.index.settled.height && self.view()?.is_canonical(block)?)
    }

    /// A block's accumulated work, if it is in the index or settled.
    pub fn work(&self, block: &BlockKey) -> Result<Option<Work>> {
        match self.index.get(block) {
            Some(entry) => Ok(Some(entry.work)),
            None if self.is_settled(block)? => Ok(Some(self.view()?.header(block)?.work)),
            None => Ok(None),
        }
    }
}

impl Lineage for Known<'_> {
    fn with_header<T>(&self, block: &BlockKey, read: impl FnOnce(&Header) -> T) -> Result<T> {
        match self.index.get(block) {
            Some(entry) => Ok(read(&entry.header)),
            None => self.view()?.with_header(block, read),
        }
    }

    fn limits_of(&self, block: &BlockKey) -> Result<Limits> {
        match self.index.get(block) {
            Some(entry) => Ok(entry.limits),
            None => self.view()?.limits_of(block),
        }
    }
}
