//! State churn through `ting import`, with default settings, and the size that it leaves on disk.
//!
//! `cargo bench --bench churn -- [RECORDS…]`

#![allow(clippy::unwrap_used, clippy::panic)]

mod support;

use serde_json::json;
use support::churn::{BLOCK_CHANGES, Change, Churn};
use support::maker::Maker;
use support::process::Home;
use support::{disk_mib, sizes, timed};
use ting::execute::dev_genesis;
use ting::programs::kv::Op;
use ting::protocol::RecordKey;

const BLOCKS: usize = 1_000;
const LOAD_CHANGES: usize = 50_000;
/// Each pass sweeps the key space in order, which loads many times faster than random order.
/// Several passes leave the pages as unevenly filled as that would.
const LOAD_PASSES: usize = 5;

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
    let kv = dev_genesis().programs[0].id();
    for records in sizes(&[1_000_000, 10_000_000]) {
        let (home, mut maker, mut churn) = (Home::dev(), Maker::dev(), Churn::new());
        let (load, blocks) = (home.scratch("load.dat"), home.scratch("churn.dat"));
        maker.write_to(&load);
        for _ in 0..LOAD_PASSES {
            let mut pass = churn.load(records as usize / LOAD_PASSES);
            pass.sort_by_cached_key(|(key, _)| RecordKey::of(&kv, key));
            pass.chunks(LOAD_CHANGES).for_each(|block| _ = maker.block(&ops(block.into())));
        }
        maker.write_to(&blocks);
        (0..BLOCKS).for_each(|_| _ = maker.block(&ops(churn.block())));
        maker.close();
        let root = maker.tip.state_root;
        drop(maker);

        // The load is not measured. Its undo data would be as large as the state.
        timed(
            home.configure(json!({ "undo_window": 1, "db_cache_mib": 2_048 })),
            &["import", &load],
        );
        let run = timed(
            home.configure(json!({ "undo_window": 43_200, "db_cache_mib": 256 })),
            &["import", &blocks],
        );
        assert_eq!(home.status()["state_root"], root.to_string());
        let running = disk_mib(home.dir.join("chain.redb"));
        home.configure(json!({ "undo_window": 1 })).status();
        home.ok(&["compact"]);
        println!(
            "| {records} | {:.0} | {:.0} MiB | {running:.0} MiB | {:.0} MiB |",
            (BLOCKS * BLOCK_CHANGES) as f64 / run.seconds,
            run.peak_mib,
            disk_mib(home.dir.join("chain.redb")),
        );
    }
}
