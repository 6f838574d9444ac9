//! Resident memory with default settings: idle, syncing, and with every cache full in a replay.

use std::time::Duration;

use serde_json::json;
use ting::internals::protocol::{Action, Hash};

use crate::Target::AtMost;
use crate::row;
use crate::support::maker::{Maker, unlimited};
use crate::support::process::{Home, Running, eventually};
use crate::support::{memory_mib, start, timed};
use crate::workload::Workload;

const RECORDS: u64 = 1_000_000;
const CHURN_BLOCKS: usize = 3_000;
/// More than the index holds, and than undo data is kept for.
const EMPTY_BLOCKS: u64 = 70_000;
const PROGRAMS: u32 = 100;
const DB_CACHE_MIB: f64 = 256.0;

pub fn run() {
    let new = Home::dev();
    let (node, ..) = start(&new);
    std::thread::sleep(Duration::from_secs(2));
    let idle = memory_mib(node.child.id(), "VmRSS").unwrap();
    row("Memory, idle on a new chain", "", (idle, " MiB"), AtMost(16.0));
    node.stop();

    let (mut workload, source, home) = (Workload::new(), Home::dev(), Home::dev());
    let (load, churn) = (workload.load(RECORDS), workload.churn(CHURN_BLOCKS));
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
    let maker = &mut workload.maker;
    let [shared, losing, winning] = ["shared", "losing", "winning"].map(|name| home.scratch(name));
    maker.write_to(&shared);
    (0..PROGRAMS).for_each(|number| deploy(maker, number));
    let fork = maker.tip.clone();
    for (path, branch) in [(&losing, 1), (&winning, 2)] {
        maker.write_to(path);
        (maker.tip, maker.branch) = (fork.clone(), branch);
        (0..EMPTY_BLOCKS + branch).for_each(|_| _ = maker.block(&[]));
    }
    maker.close();
    timed(&source, &["import", &shared, &losing]);
    peak_at(&node, fork.height + EMPTY_BLOCKS + 1);
    let [blocks, programs] = ["block", "program"].map(|cache| cached_mib(&node, cache));
    timed(&source, &["import", &winning]);
    let peak = peak_at(&node, maker.tip.height);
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

/// Adds a block that deploys a program of about 600 KB.
fn deploy(maker: &mut Maker, number: u32) {
    let step = format!(
        "(local.set 0 (i32.mul (i32.add (local.get 0) (i32.const {number})) (local.get 1)))"
    );
    let function = format!("(func (param i32 i32) {})", step.repeat(60));
    let module = format!(
        r#"(module (memory (export "memory") 1) (func (export "call")) {})"#,
        function.repeat(1_000)
    );
    let code = wat::parse_str(module).unwrap();
    maker
        .block_of(vec![unlimited(Action::Deploy { code, salt: Hash::ZERO, init: vec![] })], vec![]);
}
