//! Resident memory with default settings: idle, syncing, and with every cache full in a replay.

use std::time::Duration;

use serde_json::json;

use crate::Target::AtMost;
use crate::inputs::{self, Replay};
use crate::row;
use crate::support::process::{Home, Running, eventually};
use crate::support::{memory_mib, start, timed};

const DB_CACHE_MIB: f64 = 256.0;

pub fn run() {
    let new = Home::dev();
    let (node, ..) = start(&new);
    std::thread::sleep(Duration::from_secs(2));
    let idle = memory_mib(node.child.id(), "VmRSS").unwrap();
    row("Memory, idle on a new chain", "", (idle, " MiB"), AtMost(16.0));
    node.stop();

    let Replay { load, churn, programs, losing, winning } = inputs::replay();
    let (source, home) = (Home::dev(), Home::dev());
    timed(&source, &["import", &load.blocks, &churn.blocks]);
    let peer = source.configure(json!({ "p2p_listen": "127.0.0.1:0" })).start(&[]);
    let address = peer.logged_address("peers can connect to ");
    let node = home.configure(json!({ "peers": [address] })).start(&[]);
    let figures = "1M records, and then 3,000 blocks of churn";
    row(
        "Peak memory, syncing",
        figures,
        (peak_at(&node, churn.height), " MiB"),
        AtMost(DB_CACHE_MIB + 128.0),
    );

    // Both branches fill the program cache and the index. The first then has to be undone.
    timed(&source, &["import", &programs.blocks, &losing.blocks]);
    peak_at(&node, losing.height);
    let [blocks, programs] = ["block", "program"].map(|cache| cached_mib(&node, cache));
    timed(&source, &["import", &winning.blocks]);
    let peak = peak_at(&node, winning.height);
    assert!(node.log().contains("replay"), "{}", node.log());
    let figures = format!("{programs:.0} MiB of programs cached, {blocks:.0} of blocks");
    row("Peak memory, a sync and a replay", &figures, (peak, " MiB"), AtMost(768.0));
}

/// The node's peak memory, once it has reached this height.
fn peak_at(node: &Running, height: u64) -> f64 {
    eventually("it has synced", || {
        std::thread::sleep(Duration::from_millis(100));
        (node.get("/v1/status").ok()["height"] == height).then_some(())
    });
    memory_mib(node.child.id(), "VmHWM").unwrap()
}

fn cached_mib(node: &Running, cache: &str) -> f64 {
    let (metrics, name) = (node.get("/metrics").body, format!("ting_{cache}_cache_bytes "));
    let metrics = String::from_utf8(metrics).unwrap();
    let bytes = metrics.lines().find_map(|line| line.strip_prefix(&name)).unwrap();
    bytes.parse::<f64>().unwrap() / f64::from(1 << 20)
}
