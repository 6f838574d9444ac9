//! The time, which a test can replace.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

pub trait Clock: Send + Sync {
    /// Wall-clock time since the Unix epoch. It may jump.
    fn time_ms(&self) -> u64;
    /// Time since some fixed moment. It never goes back.
    fn uptime(&self) -> Duration;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn time_ms(&self) -> u64 {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
    }

    fn uptime(&self) -> Duration {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed()
    }
}
