//! What the node measures as it works. `metrics` adds what can be read off at any moment.
//!
//! Nothing is decided by these figures, so they take the real clock and not the injected one.

use std::time::Instant;

use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

pub struct Meters {
    pub syncs: Histogram,
    forced_commits: Histogram,
    unforced_commits: Histogram,
    /// How many blocks each reorganization replaced.
    pub reorganizations: Histogram,
    pub http_connections: Gauge,
    pub http_buffered_bytes: Gauge,
}

impl Default for Meters {
    fn default() -> Self {
        // From 100 µs to 13 s.
        let latency = || Histogram::new(exponential_buckets(0.0001, 2.0, 18));
        Self {
            syncs: latency(),
            forced_commits: latency(),
            unforced_commits: latency(),
            // Those above 5 are the deep ones.
            reorganizations: Histogram::new([1.0, 2.0, 5.0, 20.0, 100.0, 1_000.0]),
            http_connections: Gauge::default(),
            http_buffered_bytes: Gauge::default(),
        }
    }
}

impl Meters {
    pub fn commits(&self, forced: bool) -> &Histogram {
        if forced { &self.forced_commits } else { &self.unforced_commits }
    }
}

/// Does `work`, and adds the seconds that it took to `latency`.
pub fn timed<T>(latency: Option<&Histogram>, work: impl FnOnce() -> T) -> T {
    let began = Instant::now();
    let result = work();
    latency.inspect(|latency| latency.observe(began.elapsed().as_secs_f64()));
    result
}
