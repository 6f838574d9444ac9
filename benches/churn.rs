//! State churn through `ting import`, with default settings, and the size that it leaves on disk.
//!
//! `cargo bench --bench churn -- [RECORDS…]`

#![allow(clippy::unwrap_used, clippy::panic)]

mod support;

use support::churn::{BLOCK_CHANGES, Change, Churn};
use support::maker::Maker;
use support::process::Home;
use support::{disk_mib, sizes, timed};
use ting::programs::kv::Op;

const BLOCKS: usize = 1_000;
const LOAD_CHANGES: usize = 50_000;

fn ops(changes: Vec<Change>) -> Vec<Op> {
    let op = |(key, value): Change| match value {
        Some(value) => Op::Put { key: key.into(), value: value.into() },
        None => Op::Delete { key: key.into() },
    };
    changes.into_iter().map(op).collect()
}

fn main() {
    println!(
        "| Records | Changes a second | Peak memory | chain.redb | Compacted, without undo data |"
    );
    println!("|---|---|---|---|---|");
    for records in sizes(&[1_000_000, 10_000_000]) {
        let (home, mut maker, mut churn) = (Home::dev(), Maker::dev(), Churn::new());
        let (load, blocks) = (home.scratch("load.dat"), home.scratch("churn.dat"));
        maker.write_to(&load);
        (0..records as usize / LOAD_CHANGES)
            .for_each(|_| _ = maker.block(&ops(churn.load(LOAD_CHANGES))));
        maker.write_to(&blocks);
        (0..BLOCKS).for_each(|_| _ = maker.block(&ops(churn.block())));
        maker.close();
        let root = maker.tip.state_root;
        drop(maker);

        // The load's undo data would be as large as the state, and is no part of the churn.
        timed(home.configure(serde_json::json!({ "undo_window": 1 })), &["import", &load]);
        let run = timed(
            home.configure(serde_json::json!({ "undo_window": 43_200 })),
            &["import", &blocks],
        );
        assert_eq!(home.status()["state_root"], root.to_string());
        let running = disk_mib(home.dir.join("chain.redb"));
        home.configure(serde_json::json!({ "undo_window": 1 })).status();
        home.ok(&["compact"]);
        println!(
            "| {records} | {:.0} | {:.0} MiB | {running:.0} MiB | {:.0} MiB |",
            (BLOCKS * BLOCK_CHANGES) as f64 / run.seconds,
            run.peak_mib,
            disk_mib(home.dir.join("chain.redb")),
        );
    }
}
