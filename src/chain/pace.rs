//! How long a step may go on executing. Most of its time is spent after that, on writing.

use std::time::Duration;

/// Executing takes no longer than this, so that the tip is seen to move.
const EXECUTION_TIME: Duration = Duration::from_millis(2_500);
/// With its writing, a step aims to take no longer than this. On a large state the pages that a
/// step touches hardly grow with its changes, so a long step is several times faster for each.
pub(super) const LONG_STEP: Duration = Duration::from_secs(40);
/// While the node opens, nobody is served until the step ends.
pub(super) const OPENING_STEP: Duration = Duration::from_secs(4);

/// What writing takes on a small server with a fast disk, until a step has been timed.
const CHANGE_SECONDS: f64 = 1.5e-6;
const REWRITTEN_RECORD_SECONDS: f64 = 1.2e-6;
const HISTORY_ROW_SECONDS: f64 = 5e-6;
const BYTE_SECONDS: f64 = 2e-9;
/// Shorter writes are mostly fixed costs, which say nothing about long ones.
const TELLING_SECONDS: f64 = 0.02;

const PAGE_BYTES: usize = 4_096;
/// What a short record takes in all tables, whose pages are about two thirds full.
const RECORD_BYTES: f64 = 300.0;
const RECORDS_IN_A_PAGE: f64 = 38.0;
/// The old pages stay until the commit, so the file has to hold both. From this many records on,
/// a step rewrites no more than a share of them.
const LARGE_STATE_RECORDS: f64 = 3e6;
const MOST_REWRITTEN: f64 = 0.86;

/// What a step has to write.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Load {
    pub changes: usize,
    pub history_rows: usize,
    pub memory_bytes: usize,
    /// In the state that it changes.
    pub records: u64,
}

impl Load {
    /// The share of the state's pages that so many changes touch, if their keys are random.
    fn rewritten(&self) -> f64 {
        1.0 - (-(self.changes as f64) * RECORDS_IN_A_PAGE / (self.records as f64 + 1.0)).exp()
    }

    fn seconds(&self) -> f64 {
        self.changes as f64 * CHANGE_SECONDS
            + self.rewritten() * self.records as f64 * REWRITTEN_RECORD_SECONDS
            + self.history_rows as f64 * HISTORY_ROW_SECONDS
            + self.memory_bytes as f64 * BYTE_SECONDS
    }

    /// About the most that the file grows by, if the values replaced are like the new ones.
    pub fn disk_bytes(&self) -> u64 {
        let copied = self.rewritten() * self.records as f64 * RECORD_BYTES;
        copied as u64 + (3 * self.memory_bytes + self.history_rows * PAGE_BYTES) as u64
    }
}

pub(super) struct Pace {
    pub step_time: Duration,
    /// How many times longer than the estimate the last long write took.
    slowness: f64,
}

impl Default for Pace {
    fn default() -> Self {
        Self { step_time: LONG_STEP, slowness: 1.0 }
    }
}

impl Pace {
    pub fn writing_time(&self, load: &Load) -> Duration {
        Duration::try_from_secs_f64(load.seconds() * self.slowness).unwrap_or(LONG_STEP)
    }

    /// Whether a step that has executed for `elapsed` has enough.
    pub fn is_full(&self, elapsed: Duration, load: &Load) -> bool {
        elapsed >= EXECUTION_TIME
            || elapsed + self.writing_time(load) >= self.step_time
            || (load.records as f64 >= LARGE_STATE_RECORDS && load.rewritten() >= MOST_REWRITTEN)
    }

    pub fn wrote(&mut self, load: &Load, took: Duration) {
        if load.seconds() >= TELLING_SECONDS {
            // One lucky step must not make the next a very long one.
            self.set((took.as_secs_f64() / load.seconds()).max(self.slowness / 2.0));
        }
    }

    /// A step was given up for an operator, who may well have more to ask.
    pub fn gave_way(&mut self) {
        self.set(self.slowness * 2.0);
    }

    /// After a stall of any length, a step is still long enough to be timed.
    fn set(&mut self, slowness: f64) {
        self.slowness = slowness.clamp(0.1, 100.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes_in_a_step(pace: &Pace, records: u64) -> usize {
        let load = |changes| Load { changes, records, ..Load::default() };
        (0..).step_by(1_000).find(|&changes| pace.is_full(Duration::ZERO, &load(changes))).unwrap()
    }

    #[test]
    fn steps_shrink_on_a_slow_disk_and_grow_again_on_a_fast_one() {
        let (mut pace, records) = (Pace::default(), 100_000_000);
        let first = changes_in_a_step(&pace, records);
        let load = Load { changes: first, records, ..Load::default() };
        pace.wrote(&load, 10 * LONG_STEP);
        assert!(changes_in_a_step(&pace, records) < first / 9);
        (0..4).for_each(|_| pace.wrote(&load, LONG_STEP / 2));
        assert!(changes_in_a_step(&pace, records) > first);
    }

    #[test]
    fn a_step_leaves_some_of_a_large_state_alone() {
        assert_eq!(changes_in_a_step(&Pace::default(), 10_000_000), 518_000);
        assert!(changes_in_a_step(&Pace::default(), 1_000_000) > 10_000_000);
    }
}
