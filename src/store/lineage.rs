//! What a new block takes from those below it: the header rules' inputs, and its limits.

use super::key::BlockKey;
use crate::error::Result;
use crate::protocol::{Ancestry, Ballots, Genesis, Header, Limits, MEDIAN_SPAN, epoch_limits};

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
