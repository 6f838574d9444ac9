//! Many of the operator's payments at once, from one key, under a production network's limits.

use crate::support::process::Home;
use crate::support::{seconds, start, timed};

const PAYMENTS: u64 = 900;
/// The cost of a send is that of the last few.
const TIMED_SENDS: u64 = 100;

fn measure(count: u64) -> Vec<(&'static str, f64)> {
    let target = format!("target={}", "f".repeat(64));
    let home = Home::init(&["--new-network", "bench", "--set", &target, "--set", "half_life_ms=0"]);
    let (own, shop) = (home.ok(&["key", "show"]), home.ok(&["key", "new", "shop"]));
    home.ok(&["mine", "1"]);
    let node = home.start(&[]);
    let send = |amount: u64| drop(home.ok(&["coin", "send", &shop, &amount.to_string()]));
    (TIMED_SENDS..count).for_each(send);
    let get = |path: &str| seconds(|| drop(node.get(path).ok()));
    let mut figures = vec![
        ("`coin send`", seconds(|| (0..TIMED_SENDS).for_each(send)) / TIMED_SENDS as f64),
        ("`/v1/accounts`", get(&format!("/v1/accounts/{}", own.trim()))),
        ("`/v1/mempool`", get("/v1/mempool")),
        ("`tx list`", timed(&home, &["tx", "list"]).seconds),
    ];
    node.kill();
    let (node, status, start_seconds) = start(&home);
    assert_eq!(status["mempool"], count);
    figures.push(("`run` after a kill, until it serves", start_seconds));
    figures.push(("`mine 1`, a full block", timed(&home, &["mine", "1"]).seconds));
    node.stop();
    figures
}

pub fn run() {
    println!("| Milliseconds | {PAYMENTS} wait | {} wait |\n|---|---|---|", 10 * PAYMENTS);
    for ((name, few), (_, many)) in measure(PAYMENTS).into_iter().zip(measure(10 * PAYMENTS)) {
        println!("| {name} | {:.1} | {:.1} |", few * 1e3, many * 1e3);
    }
}
