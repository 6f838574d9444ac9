//! `kill -9` at random under load, against a reference node that is never killed.
//!
//! `TING_KILLS` is how often. The seed fixes the load; where a kill lands is up to the machine.

use std::net::SocketAddr;
use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;
use serde_json::json;
use ting::internals::protocol::BlockId;
use ting::programs::kv::Op;

use crate::forge::{Forge, put};
use crate::process::{Home, Running, eventually, try_request};

#[derive(Debug, Clone)]
enum Load {
    Post(Vec<BlockId>),
    Import(Vec<BlockId>),
    Mark(BlockId),
}

/// Gives a node one piece of load, and returns what it acknowledged, which is all unless it dies.
fn apply(forge: &Forge, home: &Home, rest: SocketAddr, load: &Load) -> (Vec<BlockId>, bool) {
    match load {
        Load::Post(blocks) => {
            let mut stored = vec![];
            for (index, block) in blocks.iter().enumerate() {
                let answer = try_request(
                    rest,
                    "POST /v1/blocks",
                    &["Content-Type: application/octet-stream"],
                    &forge.bytes(*block),
                );
                match answer.ok().filter(|answer| answer.status == 200).and_then(|answer| {
                    serde_json::from_slice::<serde_json::Value>(&answer.body).ok()
                }) {
                    Some(answer) if answer["result"] == "held" => {}
                    Some(_) => stored = blocks[..=index].into(),
                    None => return (stored, false),
                }
            }
            (stored, true)
        }
        Load::Import(blocks) => {
            let done = home.run(&["import", &home.write("load.dat", forge.segment(blocks))]).code
                == Some(0);
            (if done { blocks.clone() } else { vec![] }, done)
        }
        Load::Mark(block) => {
            (vec![], home.run(&["invalidate", &block.to_string()]).code == Some(0))
        }
    }
}

fn next_load(forge: &mut Forge, rng: &mut Rng, tip: BlockId) -> Load {
    let kind = rng.u8(..20);
    let depth = if kind < 5 { rng.usize(..12) } else { 0 }.min(forge.key(tip).height as usize);
    if kind == 19 && tip != forge.genesis {
        return Load::Mark(tip);
    }
    let mut parent = forge.lineage(tip).nth(depth).unwrap().key.id;
    let block = |_| {
        let op = |_| match rng.u8(..10) {
            0 => Op::Delete { key: vec![rng.u8(..60)] },
            1 => Op::Add { key: "sum".into(), amount: 1 },
            _ => put([rng.u8(..60)], vec![rng.u8(..); rng.usize(..100)]),
        };
        parent = forge.child(parent, &(0..8).map(op).collect::<Vec<_>>());
        parent
    };
    let blocks = (0..depth + 1 + kind as usize % 3).map(block).collect();
    if kind % 4 == 1 { Load::Import(blocks) } else { Load::Post(blocks) }
}

fn tip(node: &Running) -> BlockId {
    serde_json::from_value(node.get("/v1/status").ok()["tip"].clone()).unwrap()
}

#[test]
fn a_node_killed_at_random_keeps_what_it_acknowledged_and_agrees_with_one_that_was_not() {
    let kills = std::env::var("TING_KILLS").map_or(15, |kills| kills.parse().unwrap());
    let (mut forge, mut rng) = (Forge::dev(), Rng::with_seed(1));
    let (home, reference_home) = (Home::dev(), Home::dev());
    home.configure(json!({ "undo_window": 10, "durability_log": "durability.log" }));
    let reference = reference_home.start(&[]);
    let (mut node, mut marks, mut acknowledged, mut recoveries) = (home.start(&[]), vec![], 0, 0);

    for kill in 1..=kills {
        let (rest, delay, mut stored) =
            (node.rest(), Duration::from_micros(rng.u64(..60_000)), vec![]);
        let unfinished = std::thread::scope(|scope| {
            let killer = scope.spawn(|| {
                std::thread::sleep(delay);
                node.signal(Signal::KILL);
            });
            loop {
                let load = next_load(&mut forge, &mut rng, tip(&reference));
                assert!(apply(&forge, &reference_home, reference.rest(), &load).1);
                // With the node gone, a command would open the directory itself, and end cleanly.
                let (acknowledged, done) = if killer.is_finished() {
                    (vec![], false)
                } else {
                    apply(&forge, &home, rest, &load)
                };
                stored.extend(acknowledged);
                match load {
                    _ if !done => break load,
                    Load::Mark(block) => marks.push(json!(block)),
                    _ => {}
                }
            }
        });
        node.wait();
        if rng.u8(..4) == 0 {
            let starting = home.spawn(&[]);
            std::thread::sleep(Duration::from_micros(rng.u64(..15_000)));
            starting.kill();
        }
        if kill % 100 == 0 || kill == kills {
            home.ok(&["verify"]);
        }

        node = home.start(&[]);
        assert!(!node.log().contains("scanning the whole database"), "kill {kill}: {}", node.log());
        let status = node.get("/v1/status").ok();
        assert!(
            marks.iter().all(|mark| status["marks"].as_array().unwrap().contains(mark)),
            "kill {kill}: a mark is lost"
        );
        for block in &stored {
            assert_eq!(
                node.get(&format!("/v1/blocks/{block}/raw")).body,
                forge.bytes(*block),
                "kill {kill}: a block is lost"
            );
        }
        assert_eq!(
            status["state_root"],
            reference.get(&format!("/v1/blocks/{}", status["tip"].as_str().unwrap())).ok()["state_root"]
        );
        acknowledged += stored.len();
        recoveries += u64::from(status["recovery"]["replayed_frames"] != 0);

        assert!(apply(&forge, &home, node.rest(), &unfinished).1, "kill {kill}: {unfinished:?}");
        // A mark can leave two branches level, and a node that never moved to one may keep the other.
        let work = |node: &Running| node.get("/v1/status").ok()["work"].clone();
        eventually("the tip has the reference's work", || {
            (work(&node) == work(&reference)).then_some(())
        });
        let decider = Load::Post(vec![forge.child(tip(&reference), &[])]);
        assert!(
            apply(&forge, &reference_home, reference.rest(), &decider).1
                && apply(&forge, &home, node.rest(), &decider).1
        );
        eventually("the tip is the reference's", || (tip(&node) == tip(&reference)).then_some(()));
    }
    node.stop();
    assert_eq!(home.tip_and_root(), reference_home.tip_and_root());
    home.ok(&["verify", "--deep"]);
    home.ok(&["audit", home.dir.join("durability.log").to_str().unwrap()]);
    println!(
        "{kills} kills, {acknowledged} acknowledged blocks, {} marks, {recoveries} starts that stored frames again",
        marks.len()
    );
}
