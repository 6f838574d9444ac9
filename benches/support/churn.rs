//! State churn: records of 32 bytes, and then blocks of 1,000 changes on uniformly random keys,
//! of which 80% overwrite, 10% insert and 10% delete.

use fastrand::Rng;
use ting::programs::kv::Op;

pub const BLOCK_CHANGES: usize = 1_000;

/// A record's key, and its new value or its deletion.
pub type Change = ([u8; 8], Option<[u8; 32]>);

pub struct Churn {
    rng: Rng,
    live: Vec<u64>,
    next_key: u64,
}

impl Churn {
    pub fn new() -> Self {
        Self { rng: Rng::with_seed(1), live: vec![], next_key: 0 }
    }

    fn write(&mut self, key: u64) -> Change {
        let mut value = [0; 32];
        self.rng.fill(&mut value);
        (key.to_le_bytes(), Some(value))
    }

    fn insert(&mut self) -> Change {
        self.next_key += 1;
        self.live.push(self.next_key);
        self.write(self.next_key)
    }

    /// New records.
    pub fn load(&mut self, count: usize) -> Vec<Change> {
        (0..count).map(|_| self.insert()).collect()
    }

    pub fn block(&mut self) -> Vec<Change> {
        let change = |index| match (index % 10, self.rng.usize(..self.live.len())) {
            (0, _) => self.insert(),
            (1, live) => (self.live.swap_remove(live).to_le_bytes(), None),
            (_, live) => self.write(self.live[live]),
        };
        (0..BLOCK_CHANGES).map(change).collect()
    }
}

pub fn ops(changes: &[Change]) -> Vec<Op> {
    let op = |(key, value): &Change| match value {
        Some(value) => Op::Put { key: key.into(), value: value.into() },
        None => Op::Delete { key: key.into() },
    };
    changes.iter().map(op).collect()
}
