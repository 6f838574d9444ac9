//! How long a step may go on executing. Most of its time is spent after that, on writing.

use std::sync::OnceLock;
use std::time::Duration;

use crate::clock::Clock;
use crate::store::Signal;
use crate::store::sizes::Load;

/// A step whose writing keeps an operator waiting for longer is given up, and done again later.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);
/// Executing takes no longer than this, so that the tip is seen to move.
const EXECUTION_TIME: Duration = Duration::from_millis(2_500);
/// With its writing, a step aims to take no longer than this. On a large state the pages that a
/// step touches hardly grow with its changes, so a long step is several times faster for each.
pub(super) const LONG_STEP: Duration = Duration::from_secs(40);
/// While the node opens, nobody is served until the step ends.
pub(super) const OPENING_STEP: Duration = Duration::from_secs(4);

/// What writing takes on a small server with a fast disk, until a step has been timed.
const CHANGE_SECONDS: f64 = 0.8e-6;
const REWRITTEN_RECORD_SECONDS: f64 = 0.5e-6;
const HISTORY_ROW_SECONDS: f64 = 5e-6;
const BYTE_SECONDS: f64 = 2e-9;
/// Shorter writes are mostly fixed costs, which say nothing about long ones.
const TELLING_SECONDS: f64 = 0.02;

/// How long writing should take, before any step has been timed.
fn seconds(load: &Load) -> f64 {
    load.changes as f64 * CHANGE_SECONDS
        + load.rewritten() * load.records as f64 * REWRITTEN_RECORD_SECONDS
        + load.history_rows as f64 * HISTORY_ROW_SECONDS
        + load.memory_bytes as f64 * BYTE_SECONDS
}

/// True once `operator_waits` has been so for too long.
pub(super) fn out_of_patience(
    clock: &dyn Clock,
    operator_waits: Signal<'_>,
) -> impl Fn() -> bool + Sync {
    let waiting_since = OnceLock::new();
    move || {
        operator_waits()
            && clock.uptime() >= *waiting_since.get_or_init(|| clock.uptime()) + PATIENCE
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
        Duration::try_from_secs_f64(seconds(load) * self.slowness).unwrap_or(LONG_STEP)
    }

    /// Whether a step that has executed for `elapsed` has enough.
    pub fn is_full(&self, elapsed: Duration, load: &Load) -> bool {
        elapsed >= EXECUTION_TIME || elapsed + self.writing_time(load) >= self.step_time
    }

    pub fn wrote(&mut self, load: &Load, took: Duration) {
        if seconds(load) >= TELLING_SECONDS {
            // One lucky step must not make the next a very long one.
            self.set((took.as_secs_f64() / seconds(load)).max(self.slowness / 2.0));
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
}
