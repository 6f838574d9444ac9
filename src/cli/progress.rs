//! Progress of long work: a bar on a terminal, and a log line now and then elsewhere.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Work that ends sooner shows nothing.
const QUIET_TIME: Duration = Duration::from_millis(500);
const LOG_INTERVAL: Duration = Duration::from_secs(5);

pub struct Progress {
    bar: ProgressBar,
    began: Instant,
    logged: Instant,
}

impl Progress {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}%")
            .unwrap_or(ProgressStyle::default_bar());
        let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
        Self { bar, began: Instant::now(), logged: Instant::now() }
    }

    pub fn show(&mut self, doing: &'static str, done: u64, total: u64) {
        if !self.bar.is_hidden() && self.began.elapsed() >= QUIET_TIME {
            if self.bar.length() != Some(total) || self.bar.message() != doing {
                self.bar.set_length(total);
                self.bar.set_message(doing);
            }
            self.bar.set_position(done);
        } else if self.bar.is_hidden() && self.logged.elapsed() >= LOG_INTERVAL {
            self.logged = Instant::now();
            log::info!("{doing}: {}%", u128::from(done) * 100 / u128::from(total.max(1)));
        }
    }
}
