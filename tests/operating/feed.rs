//! The feed, as a follower that remembers one block id sees it.

use std::net::Shutdown;

use serde_json::json;
use ting::internals::protocol::BlockId;

use crate::forge::Forge;
use crate::process::{Home, eventually};
use crate::served::{Served, get, parse};

/// Applies one page to `chain`, of which the node is told only the end. False if it was empty.
fn follow(served: &Served, chain: &mut Vec<BlockId>, limit: usize) -> bool {
    let after = chain.last().map_or(String::new(), BlockId::to_string);
    let page = served.node.get(&format!("/v1/feed?after={after}&limit={limit}")).ok();
    for item in page["items"].as_array().unwrap() {
        if item["type"] == "connected" {
            assert_eq!(
                (parse(&item["height"]), parse(&item["parent"])),
                (chain.len(), chain.last().copied().unwrap_or_default())
            );
            chain.push(parse(&item["block"]));
        } else {
            assert_eq!(
                (&item["type"], chain.pop()),
                (&json!("disconnected"), Some(parse(&item["block"])))
            );
        }
    }
    page["items"] != json!([])
}

#[test]
fn a_follower_keeps_up_through_reorganizations_and_kills() {
    let (mut served, mut random, mut chain) = (Served::dev(), fastrand::Rng::with_seed(3), vec![]);
    let mut went_back = 0;
    for round in 0..16 {
        let canonical: Vec<_> =
            served.forge.lineage(served.tip()).map(|made| made.key.id).collect();
        let depth = random.usize(..canonical.len().min(8));
        served.grow(canonical[depth], depth as u64 + 2);
        if round % 4 == 3 {
            served = served.restart();
        }
        // It is often left half way, on a branch that has lost by the next round.
        let before = chain.clone();
        follow(&served, &mut chain, random.usize(1..14));
        went_back += usize::from(!chain.starts_with(&before));
    }
    while follow(&served, &mut chain, 5) {}
    assert_eq!(chain[1..], served.forge.chain_to(served.tip()));
    assert!(went_back > 3);
    assert_eq!(served.all("/v1/feed?", 4).len(), chain.len());
}

#[test]
fn long_polls_hold_no_worker_and_end_at_the_next_block() {
    let mut served = Served::with(json!({ "rest_threads": 1 }));
    let waiting: Vec<_> = (0..20).map(|_| served.long_poll()).collect();
    let brief = served.node.get(&format!("/v1/feed?after={}&wait=1", served.tip()));
    assert_eq!(brief.ok(), json!({ "items": [], "next": null }));
    let block = served.extend(&[]);
    for mut wire in waiting {
        assert_eq!(wire.reply().ok()["items"][0]["block"], json!(block));
    }
    let mut wire = served.long_poll();
    served.home.ok(&["invalidate", "1"]);
    assert_eq!(wire.reply().ok()["items"][0]["type"], "disconnected");
    wire.send(get("/healthz"));
    wire.reply().ok();
}

#[test]
fn a_long_poll_whose_client_leaves_is_not_kept() {
    let served = Served::dev();
    let mut half_closed = served.long_poll();
    half_closed.0.get_ref().shutdown(Shutdown::Write).unwrap();
    assert_eq!(half_closed.reply().ok()["items"], json!([]));
    (0..10).for_each(|_| drop(served.long_poll()));
    served.await_metric("http_connections", |open| open <= 1.0);
}

#[test]
fn an_id_that_the_node_has_forgotten_gets_an_answer_that_says_how_to_resume() {
    let home = Home::init(&["--set", "epoch_blocks=2"]);
    let genesis =
        ting::internals::config::parse(&std::fs::read(home.dir.join("genesis.json")).unwrap())
            .unwrap();
    let node = home.configure(json!({ "undo_window": 4 })).start(&[]);
    let mut served = Served { node, home, forge: Forge::new(genesis) };
    let (left, mut chain) = (served.grow(served.forge.genesis, 3), vec![]);
    follow(&served, &mut chain, 100);
    served.grow(left[0], 200);

    let path = format!("/v1/feed?after={}", left[2]);
    eventually("the branch is forgotten", || {
        Some(served.node.get(&path)).filter(|reply| reply.status != 200)
    })
    .error(404, "resume after the newest block of yours that /v1/blocks/ID shows as canonical");
    while served.node.get(&format!("/v1/blocks/{}", chain.last().unwrap())).json()["canonical"]
        != true
    {
        chain.pop();
    }
    assert_eq!(chain.last(), Some(&left[0]));
    while follow(&served, &mut chain, 100) {}
    assert_eq!(chain.last(), Some(&served.tip()));
}
