//! Keys, coins, fees, votes and deferred transactions, through the command.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;
use ting::programs::coin::REWARD;

use crate::process::Home;
use crate::server::{Server, balance, easy_network, joining, public_key, status, until};

const COUNTER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/programs/counter.wasm");

#[test]
fn a_key_is_for_its_owner_alone_and_never_overwritten() {
    let home = Home::dev();
    let made = home.ok(&["key", "new", "alice"]);
    for (path, mode) in [("keys", 0o700), ("keys/alice.key", 0o600)] {
        assert_eq!(home.dir.join(path).metadata().unwrap().permissions().mode() & 0o777, mode);
    }
    home.fails(&["key", "new", "alice"], 1, &["never overwritten"]);
    home.fails(&["key", "new", "../alice"], 1, &["not a key's name"]);
    assert_eq!(home.ok(&["key", "show", "alice"]), made);
}

#[test]
fn paid_transactions_are_relayed_and_their_fees_go_to_the_miner_and_unpaid_ones_stay_home() {
    let miner = Server::start(easy_network(&[]));
    let user = Server::follower(joining(&miner.home), &miner);
    let (miners, users) = (public_key(&miner.home), public_key(&user.home));
    user.home.fails(&["deploy", COUNTER, "--fee", "5"], 1, &["does not cover"]);
    user.home.ok(&["mine", "1"]);
    miner.await_tip_of(&user);

    let unpaid = user.home.json(&["deploy", COUNTER, "--salt", &"11".repeat(32)]);
    let counter = user.home.json(&["deploy", COUNTER, "--fee", "5"]);
    let counter = counter["program"].as_str().unwrap();
    let call = user.home.json(&["call", counter, "--fee", "7"]);
    for _ in 0..2 {
        user.home.ok(&["coin", "send", &miners, "400000000"]);
    }
    user.home.fails(
        &["coin", "send", &miners, "400000000"],
        1,
        &["after its waiting transactions"],
    );
    miner.await_status("mempool", 4);
    miner.home.ok(&["mine", "1"]);
    user.await_tip_of(&miner);

    let spent = 5 + 7 + 2 * 400_000_001;
    assert_eq!(
        [&miners, &users].map(|key| balance(&user.home, key)),
        [REWARD + spent, REWARD - spent]
    );
    let count = format!("/v1/programs/{counter}/records/{}", const_hex::encode("count"));
    assert_eq!(user.node.get(&count).ok()["value"], const_hex::encode(1u64.to_le_bytes()));
    user.await_status("mempool", 1);
    let pending = |sent: &serde_json::Value| {
        user.home.json(&["tx", sent["id"].as_str().unwrap()])["pending"].clone()
    };
    assert_eq!([pending(&unpaid), pending(&call)], [true, false]);

    user.home.ok(&["mine", "1"]);
    user.await_status("mempool", 0);
}

#[test]
fn a_production_node_without_a_key_to_reward_refuses_to_mine() {
    let home = easy_network(&[]);
    let no_point = format!("02{}", "00".repeat(31));
    for key in [json!(null), json!("00".repeat(32)), json!(no_point)] {
        home.configure(json!({ "reward_to": key }));
        home.fails(&["mine", "1"], 1, &["reward_to"]);
        home.fails(&["run", "--mine"], 1, &["reward_to"]);
        assert_eq!(home.status()["height"], 0);
    }
}

#[test]
fn a_grinding_miner_leaves_the_node_responsive_and_drops_its_template_when_the_tip_moves() {
    // Blocks that come at once make the next one take some 2^60 hashes.
    let home = easy_network(&["half_life_ms=1000", "time_ms=1000000"]);
    let genesis = std::fs::read(home.dir.join("genesis.json")).unwrap();
    let mut forge = crate::forge::Forge::new(serde_json::from_slice(&genesis).unwrap());
    let hurried = crate::forge::Recipe { gap_ms: 1, ..Default::default() };
    let block = forge.make(forge.genesis, hurried);
    let node = home.start(&[]);
    node.post("/v1/blocks", &forge.bytes(block)).ok();
    let mut mining =
        home.command(&["mine", "1"]).stdout(std::process::Stdio::null()).spawn().unwrap();
    for _ in 0..20 {
        assert_eq!(home.status()["height"], 1);
    }
    assert!(mining.try_wait().unwrap().is_none());

    home.ok(&["invalidate", "1"]);
    assert!(mining.wait().unwrap().success());
    assert!(status(&node)["height"] == 1 && status(&node)["tip"] != json!(block));
}

#[test]
fn status_shows_where_the_votes_stand_and_a_transaction_waits_for_the_limit_that_they_raise() {
    let home = Home::init(&["--set", "epoch_blocks=4", "--set", "limits.data=16384"]);
    let node = home.configure(json!({ "votes": { "data": 30_000 } })).start(&[]);
    let value = home.write("value", [7; 20_000]);
    assert_eq!(home.json(&["kv", "put", "large", "--value-file", &value])["deferred"], true);
    assert!(home.ok(&["deferred", "list"]).contains("higher limits"));

    let mut stand = vec![];
    for _ in 0..4 {
        home.ok(&["mine", "3"]);
        let now = status(&node);
        let (votes, limit) = (&now["votes"], &now["limits"]["data"]);
        stand.push(json!([
            votes["epoch"],
            votes["next_epoch_height"],
            limit,
            votes["next_limits"]["data"]
        ]));
    }
    let expected = json!([
        [0, 4, 16384, 16384],
        [1, 8, 16384, 16384],
        [2, 12, 16384, 30000],
        [3, 16, 30000, 30000]
    ]);
    assert_eq!(json!(stand), expected);
    assert!(home.ok(&["status"]).contains("data 30000, growth 1073741824, the median of epoch 3"));
    home.ok(&["mine", "1"]);
    assert_eq!(home.ok(&["kv", "get", "large"]).len(), 20_000);
    assert_eq!(home.json(&["deferred", "list"])["items"], json!([]));
}

#[test]
fn a_deferred_transaction_outlives_a_kill_and_is_mined_once_at_its_height_unless_dropped() {
    let home = Home::dev();
    let node = home.start(&[]);
    let [kept, dropped] = ["kept", "dropped"].map(|key| {
        home.json(&["kv", "put", key, "x", "--at-height", "4"])["id"].as_str().unwrap().to_owned()
    });
    node.kill();
    let node = home.start(&[]);
    home.ok(&["deferred", "drop", &dropped]);
    home.ok(&["mine", "6"]);
    node.kill();
    home.ok(&["mine", "2"]);
    let heights = |id| {
        home.json(&["tx", id])["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|at| at["height"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!([heights(&kept), heights(&dropped)], [vec![json!(4)], vec![]]);
}

#[test]
fn a_corrupt_deferred_or_peers_file_is_set_aside_with_a_message() {
    let home = Home::dev();
    let names = ["deferred.json", "peers.json"];
    names.iter().for_each(|name| std::fs::write(home.dir.join(name), "{ cut sho").unwrap());
    let node = home.start(&[]);
    for corrupt in names.map(|name| format!("{name}.corrupt")) {
        until("it is reported", || node.log().contains(&corrupt));
        assert_eq!(std::fs::read(home.dir.join(corrupt)).unwrap(), b"{ cut sho");
    }
    assert!(status(&node)["warnings"][0].as_str().unwrap().contains("deferred.json.corrupt"));
    assert_eq!(home.json(&["deferred", "list"])["items"], json!([]));
}
