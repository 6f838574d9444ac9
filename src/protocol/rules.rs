//! What a header must satisfy, given the blocks below it.

use super::genesis::Genesis;
use super::header::Header;
use super::ids::{BlockId, ChainId, Target};
use super::work::{Work, retarget};

/// How many blocks the median time is taken over.
pub const MEDIAN_SPAN: usize = 11;

/// How far ahead of the local clock a header may be.
pub const MAX_CLOCK_LEAD_MS: u64 = 5 * 60 * 1000;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum HeaderError {
    #[error("it is of protocol {0}, not this network's")]
    Protocol(u16),
    #[error("it belongs to another chain, {0}")]
    Chain(ChainId),
    #[error("its height is {found}, where its parent's calls for {expected}")]
    Height { found: u64, expected: u64 },
    #[error("its time_ms is {found}, before the earliest allowed, {earliest}")]
    TooEarly { found: u64, earliest: u128 },
    #[error("its target is {found}, not {expected}")]
    Target { found: Target, expected: Target },
    #[error("its id is above its target, so it has no proof of work")]
    ProofOfWork,
    /// The only error that is no verdict: the same header passes later.
    #[error(
        "its time is {lead_ms} ms ahead of this machine's clock, and at most 5 minutes is allowed"
    )]
    Future { lead_ms: u64 },
}

/// What the header rules need to know of the blocks below a new one.
#[derive(Debug, Clone)]
pub struct Ancestry {
    pub parent: Header,
    /// The times of up to [`MEDIAN_SPAN`] blocks, from the parent down.
    pub times_ms: Vec<u64>,
}

impl Ancestry {
    /// The least time that a child may have. Wide, because no time follows `u64::MAX`.
    pub fn earliest_time_ms(&self, genesis: &Genesis) -> u128 {
        let mut times = self.times_ms.clone();
        times.sort_unstable();
        let median = times.get(times.len() / 2).copied().unwrap_or(self.parent.time_ms);
        let floor =
            if genesis.half_life_ms == 0 { median } else { median.max(self.parent.time_ms) };
        u128::from(floor) + 1
    }

    /// The target that a child must have.
    pub fn target(&self, genesis: &Genesis) -> Target {
        match self.times_ms[..] {
            [parent, grandparent, ..] => {
                retarget(genesis, &self.parent.target, i128::from(parent) - i128::from(grandparent))
            }
            _ => genesis.target,
        }
    }

    /// Every header rule but the local clock's. `id` is the header's.
    pub fn check(
        &self,
        genesis: &Genesis,
        header: &Header,
        id: &BlockId,
    ) -> Result<(), HeaderError> {
        header.check_alone(id, &self.parent.chain_id, genesis)?;
        let expected = self.parent.height + 1;
        if header.height != expected {
            return Err(HeaderError::Height { found: header.height, expected });
        }
        let earliest = self.earliest_time_ms(genesis);
        if u128::from(header.time_ms) < earliest {
            return Err(HeaderError::TooEarly { found: header.time_ms, earliest });
        }
        let expected = self.target(genesis);
        if header.target != expected {
            return Err(HeaderError::Target { found: header.target, expected });
        }
        Ok(())
    }
}

impl Header {
    /// The rules that need no parent.
    pub fn check_alone(
        &self,
        id: &BlockId,
        chain_id: &ChainId,
        genesis: &Genesis,
    ) -> Result<(), HeaderError> {
        if self.protocol != genesis.protocol {
            return Err(HeaderError::Protocol(self.protocol));
        }
        if self.chain_id != *chain_id {
            return Err(HeaderError::Chain(self.chain_id));
        }
        if id.0 > self.target.0 {
            return Err(HeaderError::ProofOfWork);
        }
        Ok(())
    }
}

/// Refuses, for now, a header from too far in the future.
pub fn check_clock(header: &Header, now_ms: u64) -> Result<(), HeaderError> {
    match header.time_ms.saturating_sub(now_ms) {
        lead_ms if lead_ms > MAX_CLOCK_LEAD_MS => Err(HeaderError::Future { lead_ms }),
        _ => Ok(()),
    }
}

/// Whether a branch with `work`, which does not contain the tip, replaces it.
pub fn clears_margin(genesis: &Genesis, work: Work, tip_work: Work, tip_target: &Target) -> bool {
    work > tip_work && work >= tip_work + Work::of(tip_target).percent(genesis.fork_margin_percent)
}
