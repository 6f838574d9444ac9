//! The votes of the last three epochs, kept so that only new blocks have to be counted.

use std::collections::BTreeMap;

use crate::error::Result;
use crate::protocol::{Ballots, Genesis, Limits};
use crate::store::{BlockKey, Lineage};

#[derive(Default)]
pub(super) struct Tally {
    epochs: BTreeMap<u64, Epoch>,
}

struct Epoch {
    /// The highest block counted, and the last of the epoch before.
    top: BlockKey,
    below: BlockKey,
    ballots: Ballots,
    median: Limits,
}

impl Tally {
    /// The medians of up to three epochs, oldest first. The last is the tip's, as far as it has come.
    pub fn medians(
        &mut self,
        blocks: &impl Lineage,
        genesis: &Genesis,
        tip: BlockKey,
    ) -> Result<Vec<Limits>> {
        let epoch = tip.height / genesis.epoch_blocks;
        let (mut counted, mut top) = (std::mem::take(&mut self.epochs), tip);
        for number in (epoch.saturating_sub(2)..=epoch).rev() {
            let count = count(blocks, top, number * genesis.epoch_blocks, counted.remove(&number))?;
            top = count.below;
            self.epochs.insert(number, count);
        }
        Ok(self.epochs.values().map(|epoch| epoch.median).collect())
    }
}

/// Counts from `top` down to height `first`, or to where an earlier count began.
fn count(
    blocks: &impl Lineage,
    top: BlockKey,
    first: u64,
    mut earlier: Option<Epoch>,
) -> Result<Epoch> {
    if let Some(same) = earlier.take_if(|earlier| earlier.top == top) {
        return Ok(same);
    }
    let (mut below, mut votes, mut ballots) = (top, vec![], Ballots::default());
    for _ in first..=top.height {
        if let Some(earlier) = earlier.take_if(|earlier| earlier.top == below) {
            (below, ballots) = (earlier.below, earlier.ballots);
            break;
        }
        below = blocks.with_header(&below, |header| {
            votes.push(header.votes);
            BlockKey::parent_of(header)
        })?;
    }
    votes.iter().for_each(|vote| ballots.add(vote));
    Ok(Epoch { top, below, median: ballots.lower_median(&blocks.limits_of(&top)?), ballots })
}
