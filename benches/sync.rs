//! Syncing a chain from a peer, against importing it from a file: `cargo bench --bench sync`.
//!
//! Each is timed from the start of a process with an empty directory to its clean exit. The peer
//! runs on the same machine, and shares its cores. The best of the rounds counts.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod support;

use std::time::Duration;

use serde_json::json;
use support::maker::Maker;
use support::process::{Home, eventually};
use support::seconds;
use ting::internals::protocol::encode;
use ting::programs::kv::Op;

const ROUNDS: usize = 3;
/// Blocks, and the records that each writes.
const CHAINS: [(u64, usize); 2] = [(600, 1_000), (50_000, 1)];
const KEYS: u32 = 200_000;

/// Writes a chain whose blocks write random records.
fn export(file: &str, blocks: u64, writes: usize) {
    let (mut maker, mut rng) = (Maker::dev(), fastrand::Rng::with_seed(1));
    maker.write_to(file);
    for height in 1..=blocks {
        let put = |_| Op::Put { key: encode(&rng.u32(..KEYS)), value: encode(&[height; 4]) };
        maker.block(&(0..writes).map(put).collect::<Vec<_>>());
    }
    maker.close();
}

/// The seconds that an import takes, and then a sync from the node that imported.
fn round(file: &str, blocks: u64) -> [f64; 2] {
    let (source, follower) = (Home::dev(), Home::dev());
    let import = seconds(|| _ = source.ok(&["import", file]));

    let peer = source.configure(json!({ "p2p_listen": "127.0.0.1:0" })).start(&[]);
    follower.configure(json!({ "peers": [peer.logged_address("peers can connect to ")] }));
    let sync = seconds(|| {
        let node = follower.start(&[]);
        let arrived = format!("/v1/blocks/{blocks}");
        eventually("it has synced", || {
            std::thread::sleep(Duration::from_millis(15));
            (node.get(&arrived).status == 200).then_some(())
        });
        node.stop();
    });
    assert_eq!(follower.tip_and_root(), source.tip_and_root());
    [import, sync]
}

fn main() {
    for (blocks, writes) in CHAINS {
        let scratch = Home::empty();
        let file = scratch.scratch("chain.dat");
        export(&file, blocks, writes);
        let rounds = [(); ROUNDS].map(|()| round(&file, blocks));
        let [import, sync] = [0, 1].map(|way| {
            rounds.iter().map(|seconds| blocks as f64 / seconds[way]).fold(0.0, f64::max)
        });
        println!(
            "{blocks} blocks of {writes} writes: import {import:.0} blocks/s, sync {sync:.0} blocks/s, ratio {:.0}%",
            100.0 * sync / import
        );
    }
}
