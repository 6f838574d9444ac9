//! What reading history costs on a short chain and on a long one.
//!
//! `cargo bench --bench history` compares 10,000 blocks with 1,000,000; `-- 2000 20000` other
//! lengths. Every block has a transaction and an event of its own, and 100 of them, evenly spread,
//! also have the one that is looked for. The real binary imports the chain, starts afresh, and is
//! asked over REST, on a new connection each time.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[allow(dead_code)]
#[path = "../tests/support/forge.rs"]
mod forge;
#[allow(dead_code)]
#[path = "../tests/support/process.rs"]
mod process;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use forge::{Forge, Recipe};
use process::{Home, request};
use ting::programs::kv::Op;
use ting::protocol::{Hash, Transaction, TxId};

const FOUND: u64 = 100;
const REPEATS: usize = 201;
const IMPORT_BLOCKS: usize = 100_000;
const WANTED: Hash = Hash([0x77; 32]);

fn emit(forge: &Forge, topic: Hash) -> Transaction {
    forge.kv(&[Op::Emit { payload: topic.0.into() }])
}

fn topic_at(height: u64) -> Hash {
    blake3::hash(&height.to_le_bytes()).into()
}

fn build(home: &Home, length: u64) {
    let mut forge = Forge::dev();
    // The forge needs the blocks whose votes count, and would otherwise keep all.
    let (mut kept, voters) = (VecDeque::new(), 3 * forge.network.genesis.epoch_blocks as usize);
    let (mut tip, mut unimported) = (forge.genesis, vec![]);
    for height in 1..=length {
        let wanted = (height % (length / FOUND) == 0).then_some(WANTED);
        let topics = [topic_at(height)].into_iter().chain(wanted);
        let transactions = topics.map(|topic| emit(&forge, topic)).collect();
        tip = forge.make(tip, Recipe { transactions, gap_ms: 1_000, ..Recipe::default() });
        unimported.push(tip);
        if unimported.len() == IMPORT_BLOCKS || height == length {
            home.ok(&["import", &home.write("blocks.dat", forge.segment(&unimported))]);
            eprintln!("imported {height} of {length} blocks");
            kept.extend(unimported.drain(..));
            kept.drain(..kept.len().saturating_sub(voters))
                .for_each(|old| _ = forge.blocks.remove(&old));
        }
    }
}

/// The first answer's time, with the node's caches cold, and the median of those after it.
fn time(node: SocketAddr, path: &str, items: u64) -> [Duration; 2] {
    let once = |_| {
        let began = Instant::now();
        let reply = request(node, &format!("GET {path}"), &[], &[]);
        let took = began.elapsed();
        assert_eq!(reply.ok()["items"].as_array().map_or(0, Vec::len) as u64, items, "{path}");
        took
    };
    let mut times: Vec<_> = (0..=REPEATS).map(once).collect();
    times[1..].sort();
    [times[0], times[1 + REPEATS / 2]]
}

fn measure(length: u64) -> Vec<(&'static str, [Duration; 2])> {
    assert!(length >= 10 * FOUND && length.is_multiple_of(FOUND), "give hundreds, from 1000 up");
    let (home, forge, middle) = (Home::dev(), Forge::dev(), length / 2);
    build(&home, length);
    let middle_id = home.json(&["block", &middle.to_string()])["id"].as_str().unwrap().to_owned();
    let occurrences = |id: TxId| format!("/v1/transactions/{id}");
    let events = |filter: String| format!("/v1/programs/kv/events?{filter}");
    let queries = [
        ("nothing (/healthz)", "/healthz".into(), 0),
        ("a transaction that never occurs", occurrences(TxId([1; 32])), 0),
        ("one that occurs once", occurrences(emit(&forge, topic_at(middle)).id()), 1),
        ("one that occurs 100 times", occurrences(emit(&forge, WANTED).id()), FOUND),
        ("a program with no events", "/v1/programs/coin/events".into(), 0),
        ("a topic with 1 event", events(format!("topic={}", topic_at(middle))), 1),
        ("a topic with 100 events", events(format!("topic={WANTED}")), FOUND),
        ("100 events from the middle", events(format!("from={middle}")), FOUND),
        ("100 of the feed from the middle", format!("/v1/feed?after={middle_id}"), FOUND),
        (
            "a record 500 blocks back",
            format!("/v1/programs/kv/records/00?height={}", length - 500),
            0,
        ),
    ];
    let on_a_fresh_node = |(name, path, items): (_, String, _)| {
        let node = home.start(&[]);
        let times = time(node.rest(), &path, items);
        node.stop();
        (name, times)
    };
    queries.map(on_a_fresh_node).into()
}

fn main() {
    let given: Vec<u64> = std::env::args().filter_map(|arg| arg.parse().ok()).collect();
    let lengths = if given.is_empty() { vec![10_000, 1_000_000] } else { given };
    let columns: Vec<_> = lengths.iter().map(|&length| measure(length)).collect();
    print!("{:<32}", "µs: first, then median");
    lengths.iter().for_each(|length| print!("{length:>13} blocks"));
    for (row, (name, _)) in columns[0].iter().enumerate() {
        print!("\n{name:<32}");
        for [first, median] in columns.iter().map(|column| column[row].1) {
            print!("{:>12}{:>8}", first.as_micros(), median.as_micros());
        }
    }
    println!();
}
