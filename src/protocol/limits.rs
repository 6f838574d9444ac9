//! The four capacities, and how votes move their limits.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use borsh::{BorshDeserialize, BorshSerialize};
use serde::{Deserialize, Serialize};

use super::transaction::Receipt;

/// C, S, D or G.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Capacity {
    Compute,
    State,
    Data,
    Growth,
}

impl Capacity {
    pub const ALL: [Self; 4] = [Self::Compute, Self::State, Self::Data, Self::Growth];
}

/// A number for each capacity: a block's limits, or a miner's votes.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    BorshSerialize,
    BorshDeserialize,
    Serialize,
    Deserialize,
)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    pub compute: u64,
    pub state: u64,
    pub data: u64,
    pub growth: u64,
}

impl Limits {
    pub const DEV: Self =
        Self { compute: 4_000_000_000, state: 1 << 20, data: 1 << 28, growth: 1 << 30 };
    pub const PRODUCTION: Self =
        Self { compute: 200_000_000, state: 2_048, data: 1 << 20, growth: 1 << 18 };

    fn from_fn(mut value: impl FnMut(Capacity) -> u64) -> Self {
        let [compute, state, data, growth] = Capacity::ALL.map(&mut value);
        Self { compute, state, data, growth }
    }
}

impl Index<Capacity> for Limits {
    type Output = u64;

    fn index(&self, capacity: Capacity) -> &u64 {
        [&self.compute, &self.state, &self.data, &self.growth][capacity as usize]
    }
}

impl IndexMut<Capacity> for Limits {
    fn index_mut(&mut self, capacity: Capacity) -> &mut u64 {
        match capacity {
            Capacity::Compute => &mut self.compute,
            Capacity::State => &mut self.state,
            Capacity::Data => &mut self.data,
            Capacity::Growth => &mut self.growth,
        }
    }
}

/// What a block uses of each capacity.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub compute: u64,
    pub state: u64,
    pub data: u64,
    pub growth: i64,
}

impl Usage {
    /// Adds a transaction's recorded charges.
    pub fn add(&mut self, receipt: &Receipt) {
        self.compute = self.compute.saturating_add(receipt.compute);
        self.state = self.state.saturating_add(receipt.state);
        self.growth = self.growth.saturating_add(receipt.growth);
    }

    /// What counts toward a limit. Growth below zero counts as none.
    pub fn of(&self, capacity: Capacity) -> u64 {
        [self.compute, self.state, self.data, self.growth.max(0).unsigned_abs()][capacity as usize]
    }

    /// This and another's together.
    pub fn plus(&self, other: &Self) -> Self {
        Self {
            compute: self.compute.saturating_add(other.compute),
            state: self.state.saturating_add(other.state),
            data: self.data.saturating_add(other.data),
            growth: self.growth.saturating_add(other.growth),
        }
    }

    /// The first capacity whose limit this passes.
    pub fn exceeded(&self, limits: &Limits) -> Option<Capacity> {
        Capacity::ALL.into_iter().find(|&capacity| self.of(capacity) > limits[capacity])
    }
}

/// One epoch's votes: for each capacity, how many blocks cast each.
#[derive(Debug, Default)]
pub struct Ballots([BTreeMap<u64, u64>; Capacity::ALL.len()]);

impl Ballots {
    pub fn add(&mut self, votes: &Limits) {
        for capacity in Capacity::ALL {
            *self.0[capacity as usize].entry(votes[capacity]).or_default() += 1;
        }
    }

    /// A vote of 0 counts as the limit that its block ran under.
    pub fn lower_median(&self, ran_under: &Limits) -> Limits {
        Limits::from_fn(|capacity| {
            let (cast, kept) = (&self.0[capacity as usize], ran_under[capacity]);
            let (mut below, middle) = (0, cast.values().sum::<u64>().saturating_sub(1) / 2);
            let lower = cast.range(..kept).filter(|(vote, _)| **vote > 0);
            let keeping = cast.get(&0).map(|count| (&kept, count));
            let higher = cast.range(kept.max(1)..);
            let median = lower.chain(keeping).chain(higher).find(|(_, count)| {
                below += **count;
                below > middle
            });
            median.map_or(kept, |(vote, _)| *vote)
        })
    }
}

/// One capacity's limit for a new epoch, from the medians of the three epochs before it.
pub fn next_limit(last: u64, genesis: u64, [a, b, c]: [u64; 3]) -> u64 {
    let (least, greatest) = (a.min(b).min(c), a.max(b).max(c));
    if least > last {
        least.min(last.saturating_mul(2))
    } else if greatest < last {
        greatest.max(last / 2).max(genesis / 16)
    } else {
        last
    }
}

/// [`next_limit`] for all four capacities.
pub fn epoch_limits(last: &Limits, genesis: &Limits, medians: [Limits; 3]) -> Limits {
    Limits::from_fn(|c| next_limit(last[c], genesis[c], medians.map(|median| median[c])))
}
