//! Real processes as peers.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;
use ting::internals::clock::{Clock, SystemClock};
use ting::internals::p2p::wire::{Hello, Message};

use crate::cable::Cable;
use crate::forge::{Forge, Recipe};
use crate::process::Home;
use crate::puppet::{Conduct, Puppet};
use crate::server::{Server, address, easy_network, joining, status, until};

#[test]
fn a_peer_that_is_added_or_removed_while_running_stays_so_across_restarts() {
    let first = Server::start(Home::dev());
    let value = first.home.write("value", vec![7; 700_000]);
    first.home.ok(&["kv", "put", "large", "--value-file", &value]);
    first.home.ok(&["mine", "20"]);
    let home = Home::dev();
    let second = Server { node: home.start(&[]), home };
    second.home.fails(&["peers", "remove", &first.address()], 1, &["is not a peer"]);
    second.home.ok(&["peers", "add", &first.address()]);
    second.await_tip_of(&first);
    assert_eq!(second.home.ok(&["kv", "get", "large"]).len(), 700_000);
    until("it lists the peer", || second.peers()["items"][0]["blocks_received"] == 20);
    let listed = second.home.ok(&["peers"]);
    assert!(listed.contains(&first.address()) && listed.contains("configured"), "{listed}");
    until("it is listed as inbound", || first.home.json(&["peers"])["items"][0]["inbound"] == true);

    let second = second.restart(|_| _ = first.home.ok(&["mine", "1"]));
    second.await_tip_of(&first);
    second.home.ok(&["peers", "remove", &first.address()]);
    first.await_status("peers", 0);
    let second = second.restart(|home| _ = home.configure(json!({ "peers": [first.address()] })));
    assert_eq!(second.node.get("/readyz").status, 200);
    assert_eq!(
        second.peers(),
        json!({ "items": [], "next": null, "unreachable": [], "kept_away": [] })
    );
}

#[test]
fn a_peers_name_goes_through_the_systems_resolver() {
    let (first, home) = (Server::start(Home::dev()), Home::dev());
    // Only the resolver takes this for 127.0.0.1, and it needs no name server to do so.
    home.ok(&["peers", "add", &format!("127.1:{}", address(&first.node).port())]);
    Server { node: home.start(&[]), home }.await_status("peers", 1);
}

#[test]
fn an_address_is_learnt_from_a_peer_and_remembered() {
    let hub = Server::start(easy_network(&[]));
    let other = Server::start(joining(&hub.home));
    other.home.ok(&["peers", "add", &hub.address()]);
    hub.await_status("peers", 1);
    let node = Server::follower(joining(&hub.home), &hub);
    node.await_status("peers", 2);

    let node = node.restart(|home| _ = home.ok(&["peers", "remove", &hub.address()]));
    until("it dials what it learnt", || node.peers()["items"][0]["address"] == other.address());
}

#[test]
fn a_node_of_another_network_is_refused_and_its_operator_told_why() {
    let first = Server::start(Home::dev());
    let second = Server::follower(easy_network(&[]), &first);
    until("it says why", || second.home.ok(&["peers"]).contains("on different chains"));
    assert_eq!(first.peers()["kept_away"], json!([]));
}

#[test]
fn a_message_past_its_limit_is_refused_at_its_prefix_and_its_sender_alone_kept_away() {
    let (forge, server) = (Forge::dev(), Server::start(Home::dev()));
    // The port is only a name here: a dev node dials nothing that it learns.
    let hello = Puppet::new(&forge, forge.genesis, Conduct::Honest).hello(&forge, 1);
    let hello = Message::Hello(Hello { port: 1, ..hello }).to_bytes();
    let exchange = |bytes: &[u8]| {
        let (mut stream, mut answer) = (TcpStream::connect(server.address()).unwrap(), vec![]);
        stream.write_all(bytes).unwrap();
        _ = stream.read_to_end(&mut answer);
        String::from_utf8_lossy(&answer).into_owned()
    };
    let oversized = [&(300_000u32).to_le_bytes()[..], &[13]].concat();
    assert!(exchange(&[&hello[..], &oversized].concat()).contains("outside its limits"));
    assert!(exchange(&hello).contains("kept away for a while"));
    assert!(exchange(b"GET /").contains("unknown tag"));

    server.home.ok(&["mine", "2"]);
    Server::follower(Home::dev(), &server).await_tip_of(&server);
    server.node.stop();
}

#[test]
fn a_peer_that_asks_and_never_reads_is_dropped() {
    let (mut forge, server) = (Forge::dev(), Server::start(Home::dev()));
    let block =
        forge.make(forge.genesis, Recipe { producer_data: vec![0; 200_000], ..Recipe::default() });
    server.node.post("/v1/blocks", &forge.bytes(block)).ok();
    let mut stream = TcpStream::connect(server.address()).unwrap();
    let hello = Puppet::new(&forge, forge.genesis, Conduct::Honest).hello(&forge, 1);
    stream.write_all(&Message::Hello(hello).to_bytes()).unwrap();
    server.await_status("peers", 1);
    _ = stream.write_all(&Message::GetBlocks(vec![forge.key(block)]).to_bytes().repeat(500));
    let mut read = vec![];
    server.await_status("peers", 0);
    _ = stream.read_to_end(&mut read);
    assert!(read.len() < 250 * 200_000);
}

#[test]
fn one_damaged_old_frame_is_fetched_again_alone() {
    let first = Server::start(Home::dev());
    first.home.ok(&["mine", "30"]);
    let second = Server::follower(Home::dev(), &first);
    second.await_tip_of(&first);
    let (block, segment) =
        (first.node.get("/v1/blocks/7/raw").body, second.home.dir.join("blocks/00000000.dat"));
    let mut bytes = std::fs::read(&segment).unwrap();
    let second = second.restart(|_| {
        let at = bytes.windows(block.len()).position(|window| window == block).unwrap();
        bytes[at + 100] ^= 1;
        std::fs::write(&segment, &bytes).unwrap();
    });
    assert_eq!(second.node.get("/v1/blocks/7/raw").status, 500);
    until("it is mended", || second.node.get("/v1/blocks/7/raw").body == block);
    second.await_status("warnings", json!([]));
    until("it alone has come", || second.peers()["items"][0]["blocks_received"] == 1);
    assert_eq!(std::fs::read(segment).unwrap().len(), bytes.len() + 8 + block.len() + 32);
}

#[test]
fn mining_waits_until_a_configured_peer_is_heard_and_caught_up_with() {
    let (first, cable, home) = (Server::start(Home::dev()), Cable::new(), Home::dev());
    first.home.ok(&["mine", "50"]);
    let node = home.configure(json!({ "peers": [cable.address] })).start(&["--mine"]);
    until("two dials have failed", || node.log().contains("will keep trying"));
    node.get("/readyz").error(503, "catching up");
    assert_eq!(status(&node)["height"], 0);

    cable.plug(Some(address(&first.node)));
    until("it is ready", || node.get("/readyz").status == 200);
    home.ok(&["kv", "put", "a", "b", "--wait"]);
    first.await_status("height", 51);
    assert_eq!(status(&node)["reorganization"], json!(null));
}

#[test]
fn a_network_that_was_off_for_a_week_carries_on() {
    let week_ms = 7 * 24 * 3_600_000;
    let time_ms = SystemClock.time_ms() - week_ms;
    let founder = easy_network(&[&format!("time_ms={time_ms}"), "half_life_ms=60000"]);
    let genesis = std::fs::read(founder.dir.join("genesis.json")).unwrap();
    let mut forge = Forge::new(serde_json::from_slice(&genesis).unwrap());
    let hurried = Recipe { gap_ms: 1, ..Recipe::default() };
    let last = (0..12).fold(forge.genesis, |parent, _| forge.make(parent, hurried.clone()));
    founder.ok(&["import", &founder.write("old", forge.segment(&forge.chain_to(last)))]);

    let first = Server::start(founder);
    let second = Server::follower(joining(&first.home), &first);
    for miner in [&first, &second] {
        second.await_tip_of(&first);
        miner.home.ok(&["mine", "4"]);
    }
    first.await_status("height", 20);
    // The pause makes it easy once. It then gets harder again, instead of making up a week of blocks.
    let targets = [13, 14, 20]
        .map(|height| first.home.json(&["block", &height.to_string()])["target"].to_string());
    assert!(targets[0] < targets[1] && targets[2] < targets[1], "{targets:?}");
}
