//! Syncing a chain from a peer, against importing it from a file: `cargo bench --bench sync`.
//!
//! Each is timed from the start of a process with an empty directory to its clean exit. The peer
//! runs on the same machine, and shares its cores. The best of the rounds counts.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[allow(dead_code)]
#[path = "../tests/support/process.rs"]
mod process;

use std::time::{Duration, Instant};

use process::{Home, eventually};
use serde_json::json;
use ting::chain::{Chain, Opening};
use ting::disk::Dir;
use ting::execute::{Pending, context};
use ting::programs::kv::{self, Op};
use ting::protocol::{Action, Block, Header, Transaction, encode};
use ting::store::{push_frame, segment_header};
use ting::vm::{Applied, Run};

const ROUNDS: usize = 3;
/// Blocks, and the records that each writes.
const CHAINS: [(u64, usize); 2] = [(600, 1_000), (50_000, 1)];
const KEYS: u32 = 200_000;

/// An export of a chain whose blocks write random records.
fn export(blocks: u64, writes: usize) -> Vec<u8> {
    let home = Home::dev();
    let setup = ting::node::Home::read(Dir::os(&home.dir)).unwrap().setup(&Default::default());
    let (chain, _) = Chain::open(setup.clone(), Opening::Connect).unwrap();
    let (view, genesis) = (chain.reader().view().unwrap(), &setup.network.genesis);
    let mut state = Pending::new(&view, view.metadata.state_root, 0);
    let mut parent = view.header(&view.metadata.tip).unwrap().header;
    let (mut file, mut rng) = (segment_header(&parent.chain_id), fastrand::Rng::with_seed(1));
    for height in 1..=blocks {
        let put = |_| Op::Put { key: encode(&rng.u32(..KEYS)), value: encode(&[height; 4]) };
        let input = kv::input(&(0..writes).map(put).collect::<Vec<_>>());
        let transaction = Transaction {
            compute_limit: genesis.limits.compute,
            state_limit: genesis.limits.state,
            action: Action::Call { program: setup.network.program("kv").unwrap(), input },
        };
        let mut header =
            Header { height, parent: parent.id(), time_ms: parent.time_ms + 1, ..parent };
        let mut run = Run::new(&setup.vm, &state, context(&header, &[], genesis.limits));
        let Applied::Done(outcome) = run.apply(&transaction).unwrap() else { panic!("too large") };
        let values = run.finish();
        header.state_root = state.apply(values, None).unwrap();
        let (transactions, receipts) = (vec![transaction], vec![outcome.receipt]);
        let mut block = Block { header, producer_data: vec![], transactions, receipts };
        block.commit_to_body();
        push_frame(&mut file, &encode(&block));
        parent = block.header;
    }
    file
}

fn timed(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

/// The seconds that an import takes, and then a sync from the node that imported.
fn round(export: &[u8], blocks: u64) -> [f64; 2] {
    let (source, follower) = (Home::dev(), Home::dev());
    let file = source.write("chain.dat", export);
    std::fs::File::open(&file).unwrap().sync_all().unwrap();
    let import = timed(|| _ = source.ok(&["import", &file]));

    let peer = source.configure(json!({ "p2p_listen": "127.0.0.1:0" })).start(&[]);
    follower.configure(json!({ "peers": [peer.logged_address("peers can connect to ")] }));
    let sync = timed(|| {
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
        let builder = std::thread::Builder::new().stack_size(ting::vm::THREAD_STACK_BYTES);
        let export = builder.spawn(move || export(blocks, writes)).unwrap().join().unwrap();
        let rounds = [(); ROUNDS].map(|()| round(&export, blocks));
        let [import, sync] = [0, 1].map(|way| {
            rounds.iter().map(|seconds| blocks as f64 / seconds[way]).fold(0.0, f64::max)
        });
        println!(
            "{blocks} blocks of {writes} writes: import {import:.0} blocks/s, sync {sync:.0} blocks/s, ratio {:.0}%",
            100.0 * sync / import
        );
    }
}
