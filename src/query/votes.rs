//! Where the votes stand.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::protocol::{Genesis, Limits, epoch_limits, lower_median};
use crate::store::{BlockKey, View};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Voting {
    /// What this node's blocks vote for; 0 is a vote to keep a limit.
    pub own: Limits,
    /// The tip's.
    pub epoch: u64,
    pub next_epoch_height: u64,
    /// Of up to three epochs, oldest first. The last is the tip's, as far as it has come.
    pub medians: Vec<Limits>,
    /// The next epoch's limits, if this epoch's median stays as it is.
    pub next_limits: Limits,
}

/// The votes of the last three epochs, so that only new blocks have to be read.
pub struct Tally {
    own: Limits,
    epochs: BTreeMap<u64, Epoch>,
}

struct Epoch {
    /// The highest block counted, and the last of the epoch before.
    top: BlockKey,
    below: BlockKey,
    votes: Vec<Limits>,
    median: Limits,
}

impl Tally {
    pub fn new(own: Limits) -> Self {
        Self { own, epochs: BTreeMap::new() }
    }

    pub fn at(&mut self, view: &View, genesis: &Genesis, tip: BlockKey) -> Result<Voting> {
        let (epoch, limits) = (tip.height / genesis.epoch_blocks, view.executed_limits(&tip)?);
        let (mut counted, mut top) = (std::mem::take(&mut self.epochs), tip);
        for number in (epoch.saturating_sub(2)..=epoch).rev() {
            let count = count(view, top, number * genesis.epoch_blocks, counted.remove(&number))?;
            top = count.below;
            self.epochs.insert(number, count);
        }
        let medians: Vec<_> = self.epochs.values().map(|epoch| epoch.median).collect();
        let three = <[Limits; 3]>::try_from(&medians[..]);
        Ok(Voting {
            own: self.own,
            epoch,
            next_epoch_height: (epoch + 1).saturating_mul(genesis.epoch_blocks),
            next_limits: three
                .map_or(limits, |three| epoch_limits(&limits, &genesis.limits, three)),
            medians,
        })
    }
}

/// Counts from `top` down to height `first`, or to where an earlier count began.
fn count(view: &View, top: BlockKey, first: u64, mut earlier: Option<Epoch>) -> Result<Epoch> {
    if let Some(same) = earlier.take_if(|earlier| earlier.top == top) {
        return Ok(same);
    }
    let (mut below, mut votes) = (top, vec![]);
    for _ in first..=top.height {
        if let Some(earlier) = earlier.take_if(|earlier| earlier.top == below) {
            votes.extend(earlier.votes);
            below = earlier.below;
            break;
        }
        let header = view.header(&below)?.header;
        votes.push(header.votes);
        below = BlockKey::parent_of(&header);
    }
    Ok(Epoch { top, below, median: lower_median(&votes, &view.executed_limits(&top)?), votes })
}
