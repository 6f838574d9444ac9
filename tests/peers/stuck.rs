//! A node that does not follow the chain says so in its status, log, metrics and `/readyz`.

use std::io::Write;

use serde_json::json;

use crate::forge::{Forge, Recipe};
use crate::process::Home;
use crate::server::{Server, status, until};

#[track_caller]
fn await_warning(server: &Server, cause: &str, words: &str) {
    let node = &server.node;
    until(words, || {
        status(node)["warnings"].to_string().contains(words) && node.log().contains(words)
    });
    node.get("/readyz").error(503, words);
    let metrics = String::from_utf8(node.get("/metrics").body).unwrap();
    for line in [format!("ting_not_ready{{cause=\"{cause}\"}} 1"), "ting_caught_up 0".into()] {
        assert!(metrics.contains(&line), "{metrics}");
    }
}

#[test]
fn a_tip_or_a_peer_far_ahead_of_the_clock_stops_the_mining_and_is_reported() {
    let (home, mut forge) = (Home::dev(), Forge::dev());
    let ahead = forge.make(forge.genesis, Recipe { gap_ms: 1 << 40, ..Recipe::default() });
    // As a node with a fast clock would have left it.
    let segment = std::fs::File::options().append(true).open(home.dir.join("blocks/00000000.dat"));
    segment.unwrap().write_all(&forge.segment(&[ahead])[40..]).unwrap();
    let (follower, _) = (Home::dev(), home.configure(json!({ "mine": true })));
    let fast = Server::start(home);
    follower.configure(json!({ "mine": true }));
    let slow = Server::follower(follower, &fast);

    for (server, words, height) in
        [(&fast, "the tip is dated", 1), (&slow, "the peers' blocks are dated", 0)]
    {
        await_warning(server, "clock", words);
        server.home.fails(&["mine", "1"], 1, &["clock"]);
        assert_eq!(status(&server.node)["height"], height);
    }
    slow.home.ok(&["peers", "remove", &fast.address()]);
    slow.await_status("peers", 0);
    slow.home.fails(&["mine", "1"], 1, &["clock"]);
    slow.home.ok(&["peers", "add", &fast.address()]);
    fast.home.ok(&["invalidate", "1"]);
    until("both follow one chain", || {
        [&fast, &slow].iter().all(|server| server.node.get("/readyz").status == 200)
    });
}

#[test]
fn losing_every_configured_peer_is_reported_and_the_mining_goes_on() {
    let (peer, home) = (Server::start(Home::dev()), Home::dev());
    home.configure(json!({ "mine": true }));
    let miner = Server::follower(home, &peer);
    until("it is ready", || miner.node.get("/readyz").status == 200);
    let address = peer.address();
    peer.node.stop();
    await_warning(&miner, "peers", "no configured peer is connected");
    miner.home.ok(&["kv", "put", "a", "b", "--wait"]);
    miner.home.ok(&["peers", "remove", &address]);
    until("it is ready again", || miner.node.get("/readyz").status == 200);
}

#[test]
fn a_missing_older_segment_is_reported_and_a_peer_mends_it() {
    let (home, mut forge) = (Home::dev(), Forge::dev());
    let (blocks, peer) = (forge.grow(forge.genesis, 60), Server::start(Home::dev()));
    peer.home.ok(&["import", &home.write("all.dat", forge.segment(&blocks))]);
    for (number, blocks) in (1..).zip(blocks.chunks(30)) {
        std::fs::write(home.dir.join(format!("blocks/0000000{number}.dat")), forge.segment(blocks))
            .unwrap();
    }
    assert_eq!(home.status()["height"], 60);
    std::fs::remove_file(home.dir.join("blocks/00000001.dat")).unwrap();
    let server = Server::start(home);
    await_warning(&server, "damage", "00000001.dat");
    server.home.ok(&["peers", "add", &peer.address()]);
    until("it is mended", || server.node.get("/readyz").status == 200);
    let server = server.restart(|home| _ = home.ok(&["verify", "--deep"]));
    assert_eq!(status(&server.node)["warnings"], json!([]));
}

#[test]
fn the_warning_about_a_failed_branch_is_logged_once() {
    let (server, mut forge) = (Server::start(Home::dev()), Forge::dev());
    let failed = forge.flawed(forge.genesis, crate::forge::Flaw::Receipt);
    for block in [vec![failed], forge.grow(failed, 12)].concat() {
        server.node.post("/v1/blocks", &forge.bytes(block)).error(400, "invalid");
    }
    await_warning(&server, "failed_branch", "failed validation");
    server.home.ok(&["mine", "2"]);
    assert_eq!(server.node.stop().matches("failed validation").count(), 1);
}
