//! Where the votes stand.

use serde::{Deserialize, Serialize};

use crate::chain::Summary;
use crate::protocol::{Genesis, Limits, epoch_limits};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Voting {
    /// What this node's blocks vote for; 0 is a vote to keep a limit.
    pub own: Limits,
    /// The epoch that the tip is in.
    pub epoch: u64,
    pub next_epoch_height: u64,
    /// The median votes of up to three epochs, oldest first. The last is the tip's epoch, as far as
    /// it has come.
    pub medians: Vec<Limits>,
    /// The next epoch's limits, if this epoch's median stays as it is.
    pub next_limits: Limits,
}

impl Voting {
    pub(super) fn of(genesis: &Genesis, chain: &Summary, own: Limits) -> Option<Self> {
        let (epoch, medians) =
            (chain.metadata.tip.height / genesis.epoch_blocks, chain.medians.clone()?);
        let three = <[Limits; 3]>::try_from(&medians[..]);
        Some(Self {
            own,
            epoch,
            next_epoch_height: (epoch + 1).saturating_mul(genesis.epoch_blocks),
            next_limits: three
                .map_or(chain.limits, |three| epoch_limits(&chain.limits, &genesis.limits, three)),
            medians,
        })
    }
}
