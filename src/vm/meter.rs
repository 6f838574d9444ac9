//! Counts one capacity for one transaction, against its own limits and the block's.

use super::trap::{Halt, Trap};
use crate::protocol::Capacity;

pub struct Meter {
    capacity: Capacity,
    exhausted: Trap,
    used: u64,
    /// What `used` may reach in the running call: the transaction's limit, or less if nested.
    ceiling: u64,
    /// What the block had left when the transaction began. Programs never see it.
    block_left: u64,
}

impl Meter {
    pub fn compute(limit: u64, block_left: u64) -> Self {
        let exhausted = Trap::OutOfCompute;
        Self { capacity: Capacity::Compute, exhausted, used: 0, ceiling: limit, block_left }
    }

    pub fn state(limit: u64, block_left: u64) -> Self {
        let exhausted = Trap::OutOfState;
        Self { capacity: Capacity::State, exhausted, used: 0, ceiling: limit, block_left }
    }

    /// A charge past the ceiling is recorded up to the ceiling, and only what is recorded counts
    /// toward the block. Records never shrink, so once the block is passed it stays passed.
    pub fn charge(&mut self, amount: u64) -> Result<(), Halt> {
        let recorded = amount.min(self.left());
        self.used += recorded;
        if self.used > self.block_left {
            Err(Halt::BlockFull(self.capacity))
        } else if recorded < amount {
            Err(self.exhausted.into())
        } else {
            Ok(())
        }
    }

    pub fn used(&self) -> u64 {
        self.used
    }

    /// What the running call may still use.
    pub fn left(&self) -> u64 {
        self.ceiling - self.used
    }

    /// The greatest charge that would succeed.
    pub fn affordable(&self) -> u64 {
        self.left().min(self.block_left.saturating_sub(self.used))
    }

    /// Holds a nested call to `allowance`. Returns the ceiling to [`Self::restore`] after it.
    pub fn narrow(&mut self, allowance: u64) -> u64 {
        let ceiling = self.used + allowance.min(self.left());
        std::mem::replace(&mut self.ceiling, ceiling)
    }

    pub fn restore(&mut self, ceiling: u64) {
        self.ceiling = ceiling;
    }
}
