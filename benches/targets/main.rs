//! The speed and footprint targets, measured beside NOMT and QMDB and printed as one table.
//!
//! `cargo bench --bench targets -- [PART]... [SIZE]... [large] [once]`
//!
//! The parts are `inputs`, `state`, `empty`, `coin`, `memory` and `status`, and with no names it
//! runs them all. Sizes are the records of `state` and the accounts of `coin`. `large` treats each
//! as the larger default is treated, and `once` repeats no row.
//!
//! `state` builds `tools/rivals`, unless `TING_RIVALS` names its binary. `status` needs `wrk`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod cap;
mod coin;
mod empty;
mod homes;
mod inputs;
mod memory;
mod mining;
mod rivals;
mod state;
mod status;
#[path = "../support/mod.rs"]
mod support;
mod workload;

/// A timed row that comes within this share of its target is the median of three.
const NEAR: f64 = 0.2;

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
    println!("| {work} | {figures} | {}{unit} | {target} |", rounded(figure));
}

/// What was measured, and the figure that has a target.
pub type Figures = (String, f64);

/// Prints a row that noise could decide. `again` measures it from the same starting files.
pub fn timed_row(
    work: &str,
    unit: &str,
    target: Target,
    first: Figures,
    mut again: impl FnMut() -> Figures,
) {
    let is_near = match target {
        Target::AtLeast(bound) | Target::AtMost(bound) => (first.1 / bound - 1.0).abs() <= NEAR,
        Target::None => false,
    };
    if !is_near || support::named("once") {
        return row(work, &first.0, (first.1, unit), target);
    }
    let mut runs = [first, again(), again()];
    runs.sort_by(|a, b| a.1.total_cmp(&b.1));
    let [(_, least), (figures, median), (_, most)] = runs;
    let [least, most] = [least, most].map(rounded);
    let figures = format!("{figures} (median of three, {least} to {most}{unit})");
    row(work, &figures, (median, unit), target);
}

fn rounded(figure: f64) -> String {
    let decimals = if figure < 20.0 { 2 } else { 0 };
    format!("{figure:.decimals$}")
}

pub fn millions(count: u64) -> String {
    format!("{}M", count as f64 / 1e6)
}

/// From the larger default on, a small server's memory does not hold the state, so runs start cold.
pub fn is_large(size: u64, [_, large]: [u64; 2]) -> bool {
    size >= large || support::named("large")
}

fn main() {
    println!("| Work | Measured | Figure | Target | |\n|---|---|---|---|---|");
    support::run_named(&[
        ("inputs", inputs::run),
        ("state", state::run),
        ("empty", empty::run),
        ("coin", coin::run),
        ("memory", memory::run),
        ("status", status::run),
    ]);
}
