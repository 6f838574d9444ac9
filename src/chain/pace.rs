//! How long a step may go on executing. Most of its time is spent after that, on writing.

use std::time::Duration;

/// A step aims to take this long in all. An operator's command, or a stop, may wait for it.
const STEP_TIME: Duration = Duration::from_secs(4);
/// What writing takes on a fast disk, until a step has been timed.
const CHANGE_SECONDS: f64 = 1.5e-6;
const PAGE_SECONDS: f64 = 20e-6;
const BYTE_SECONDS: f64 = 4e-9;
const RECORDS_IN_A_PAGE: f64 = 40.0;
/// Shorter writes are mostly fixed costs, which say nothing about long ones.
const TELLING_SECONDS: f64 = 0.02;

/// What a step has to write.
#[derive(Clone, Copy)]
pub(super) struct Load {
    pub changes: usize,
    pub memory_bytes: usize,
    /// In the state that it changes.
    pub records: u64,
}

impl Load {
    fn seconds(&self) -> f64 {
        let (changes, pages) = (self.changes as f64, self.records as f64 / RECORDS_IN_A_PAGE);
        // Few changes each touch a page of their own, and many touch every page once.
        let touched = changes * pages / (changes + pages + 1.0);
        changes * CHANGE_SECONDS + touched * PAGE_SECONDS + self.memory_bytes as f64 * BYTE_SECONDS
    }
}

pub(super) struct Pace {
    /// How many times longer than the estimate the last long write took.
    slowness: f64,
}

impl Default for Pace {
    fn default() -> Self {
        Self { slowness: 1.0 }
    }
}

impl Pace {
    /// Whether a step that has run for `elapsed` should stop executing.
    pub fn is_full(&self, elapsed: Duration, load: &Load) -> bool {
        elapsed.as_secs_f64() + load.seconds() * self.slowness >= STEP_TIME.as_secs_f64()
    }

    pub fn wrote(&mut self, load: &Load, took: Duration) {
        if load.seconds() >= TELLING_SECONDS {
            // One lucky step must not make the next a very long one.
            self.slowness = (took.as_secs_f64() / load.seconds()).max(self.slowness / 2.0).max(0.1);
        }
    }
}
