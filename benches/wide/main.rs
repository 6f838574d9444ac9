//! Every command, every REST path and many shapes of block, each at one size and at ten times it.
//!
//! `cargo bench --bench wide -- [shapes] [interfaces] [branches] [payments] [BLOCKS BLOCKS]`

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod branches;
mod interfaces;
mod payments;
mod shapes;
#[path = "../support/mod.rs"]
mod support;

fn main() {
    support::run_named(&[
        ("shapes", shapes::run),
        ("interfaces", interfaces::run),
        ("branches", branches::run),
        ("payments", payments::run),
    ]);
}
