//! Calibrates the cost table: times a full production block of each kind of work, with nothing
//! cached. The slowest should take about a second.
//!
//! `cargo bench --bench costs [-- WORD]` runs the cases whose names contain `WORD`.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod decoding;
mod everyday;
mod host;
mod instructions;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/vm/world.rs"]
mod world;

use std::sync::Arc;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use ting::internals::protocol::{Limits, Transaction};
use ting::internals::vm::{Applied, Trap, Vm};

use world::{World, call, deploy};

/// A block that repeats one transaction until it is full.
pub struct Case {
    name: String,
    module: Vec<u8>,
    deploys: bool,
}

impl Case {
    pub fn calling(name: &str, module: impl AsRef<[u8]>) -> Self {
        let module = wat::parse_bytes(module.as_ref()).unwrap().into_owned();
        Self { name: name.into(), module, deploys: false }
    }

    /// The best time, and the compute and state accesses that the block used.
    fn measure(&self) -> (Duration, u64, u64) {
        let mut world = World::new();
        let program = world.deploy(&self.module);
        world.vm = Vm::new(0, Arc::default());
        world.limits = Limits::PRODUCTION;
        let mut used = (0, 0);
        let time = best_of(3, || {
            let mut run = world.run();
            used = (0, 0);
            for round in 0u32.. {
                // A custom section makes each deploy's code new.
                let section = [&[0, 5, 0][..], &round.to_le_bytes()].concat();
                let transaction = match self.deploys {
                    true => deploy(&[&self.module[..], &section].concat()),
                    false => call(program, []),
                };
                let compute_limit = Limits::PRODUCTION.compute - used.0;
                let applied = run.apply(&Transaction { compute_limit, ..transaction }).unwrap();
                let Applied::Done(outcome) = applied else { break };
                used = (used.0 + outcome.receipt.compute, used.1 + outcome.receipt.state);
                if outcome.receipt.status == Trap::OutOfCompute as u8 {
                    break;
                }
                assert_eq!(outcome.trap, None, "{}", self.name);
            }
        });
        (time, used.0, used.1)
    }
}

/// The least time on this thread's own clock, which other work on the machine disturbs least.
pub fn best_of(rounds: u32, mut work: impl FnMut()) -> Duration {
    let now = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let timed = |_| {
        let start = now();
        work();
        now() - start
    };
    (0..rounds).map(timed).min().unwrap()
}

fn main() {
    let word = std::env::args().skip(1).find(|arg| !arg.starts_with('-')).unwrap_or_default();
    if let Some(shape) = word.strip_prefix(decoding::WEIGH) {
        return decoding::weigh(shape);
    }
    println!("{:<44} {:>6} {:>12} {:>6}", "full production block", "ms", "compute", "state");
    let cases = [instructions::cases(), host::cases(), decoding::cases()];
    for case in cases.iter().flatten().filter(|case| case.name.contains(&word)) {
        let (time, compute, state) = case.measure();
        println!("{:<44} {:>6} {compute:>12} {state:>6}", case.name, time.as_millis());
    }
    if "footprint".contains(&word) {
        decoding::report_footprints();
    }
    if "everyday".contains(&word) {
        everyday::report();
    }
}
