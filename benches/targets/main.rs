//! The speed and footprint targets, measured beside NOMT and QMDB and printed as one table.
//!
//! `cargo bench --bench targets -- [state] [empty] [coin] [memory] [status] [RECORDS RECORDS]`
//!
//! With no names it runs every part. `state` builds `tools/rivals`, and `status` needs `wrk`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod coin;
mod empty;
mod memory;
mod rivals;
mod state;
mod status;
#[path = "../support/mod.rs"]
mod support;
mod workload;

/// What a figure should be.
#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    /// It is given for information.
    None,
}

/// Prints a row: what was measured, the figures, and the one of them that has a target.
pub fn row(work: &str, figures: &str, (figure, unit): (f64, &str), target: Target) {
    let verdict = |met| if met { "Met" } else { "**Missed**" };
    let target = match target {
        Target::AtLeast(least) => format!("≥ {least}{unit} | {}", verdict(figure >= least)),
        Target::AtMost(most) => format!("≤ {most}{unit} | {}", verdict(figure <= most)),
        Target::None => " | ".into(),
    };
    let decimals = if figure < 20.0 { 2 } else { 0 };
    println!("| {work} | {figures} | {figure:.decimals$}{unit} | {target} |");
}

fn main() {
    println!("| Work | Measured | Figure | Target | |\n|---|---|---|---|---|");
    support::run_named(&[
        ("state", state::run),
        ("empty", empty::run),
        ("coin", coin::run),
        ("memory", memory::run),
        ("status", status::run),
    ]);
}
