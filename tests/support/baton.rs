//! Runs the two threads of a step one at a time. A seed chooses where they change over, so a
//! failure of the threaded form replays as any other does.

use std::sync::atomic::{AtomicU64, Ordering};

use fastrand::Rng;
use parking_lot::{Condvar, Mutex, MutexGuard};
use ting::internals::parallel::Turns;

/// How often a thread of any test has stopped in the middle of its work, for the other to go on.
pub static CHANGES_OVER: AtomicU64 = AtomicU64::new(0);

pub struct Baton {
    state: Mutex<State>,
    passed: Condvar,
}

struct State {
    rng: Rng,
    /// How many of the two have begun and not ended.
    working: u8,
    /// Whether the helper has the baton. `None` until both have begun.
    holder: Option<bool>,
}

fn is_helper() -> bool {
    std::thread::current().name() == Some("helper")
}

impl Baton {
    pub fn new(seed: u64) -> Self {
        let state = State { rng: Rng::with_seed(seed), working: 0, holder: None };
        Self { state: Mutex::new(state), passed: Condvar::new() }
    }

    fn pass_and_wait(&self, mut state: MutexGuard<'_, State>, holder: Option<bool>) {
        state.holder = holder;
        self.passed.notify_all();
        self.passed.wait_while(&mut state, |state| state.holder != Some(is_helper()));
    }
}

impl Turns for Baton {
    fn begin(&self) {
        let mut state = self.state.lock();
        state.working += 1;
        let first = (state.working == 2).then(|| state.rng.bool());
        self.pass_and_wait(state, first);
    }

    fn pause(&self) {
        let mut state = self.state.lock();
        if state.working == 2 && state.rng.u8(..4) == 0 {
            CHANGES_OVER.fetch_add(1, Ordering::Relaxed);
            self.pass_and_wait(state, Some(!is_helper()));
        }
    }

    fn end(&self) {
        let mut state = self.state.lock();
        state.working -= 1;
        state.holder = (state.working == 1).then(|| !is_helper());
        self.passed.notify_all();
    }
}
