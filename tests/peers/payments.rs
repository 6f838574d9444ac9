//! Paying through the command and through REST, on the real binary.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixListener;
use std::process::Stdio;

use borsh::BorshDeserialize;
use serde_json::{Value, json};
use ting::internals::api::Request;
use ting::internals::control::Client;
use ting::internals::disk::Dir;
use ting::internals::protocol::{Block, Hash, Transaction, decode, encode};
use ting::programs::coin::{self, REWARD, SigningKey, Terms};

use crate::process::{Home, Running};
use crate::server::{Server, balance, easy_network, joining, public_key, status, until};

/// A running production node with two rewards, and a key of its own to pay.
fn funded(settings: &[&str]) -> (Home, Running, String) {
    let home = easy_network(settings);
    home.ok(&["mine", "2"]);
    let shop = home.ok(&["key", "new", "shop"]).trim().to_owned();
    let node = home.start(&[]);
    (home, node, shop)
}

#[track_caller]
fn id(home: &Home, args: &[&str]) -> String {
    home.json(args)["id"].as_str().unwrap().into()
}

fn own_status(home: &Home, id: &str) -> Value {
    home.json(&["tx", id])["own"]["status"].clone()
}

#[test]
fn a_payment_outlives_a_kill_a_stop_and_a_reorganization() {
    let (home, node, shop) = funded(&[]);
    home.ok(&["coin", "send", &shop, "7"]);
    node.kill();
    let node = home.start(&[]);
    home.ok(&["coin", "send", &shop, "100"]);
    node.stop();
    home.ok(&["mine", "1"]);
    home.ok(&["invalidate", "3"]);
    home.ok(&["mine", "2"]);
    assert_eq!(balance(&home, &shop), 107);
}

#[test]
fn parallel_sends_from_one_key_are_all_paid_also_through_a_peer_that_takes_64_at_a_time() {
    let miner = Server::start(easy_network(&[]));
    let user = Server::follower(joining(&miner.home), &miner);
    let shop = user.home.ok(&["key", "new", "shop"]).trim().to_owned();
    user.home.ok(&["mine", "1"]);
    miner.await_tip_of(&user);
    user.home.sh(&format!("seq 100 | xargs -P 12 -I FEE ting coin send {shop} 1 --fee FEE"));
    for waiting in [64, 36] {
        miner.await_status("mempool", waiting);
        miner.home.ok(&["mine", "1"]);
    }
    assert_eq!(balance(&miner.home, &shop), 100);
}

#[test]
fn a_scheduled_payment_keeps_its_nonce_and_cancelling_it_spares_those_behind() {
    let (home, _node, shop) = funded(&[]);
    let send = |amount, height| id(&home, &["coin", "send", &shop, amount, "--at-height", height]);
    let (first, _, last) = (send("100", "5"), send("20", "6"), send("4000", "6"));
    home.fails(&["coin", "send", &shop, "3"], 1, &["waits for height 6", "--at-height 6"]);
    home.fails(&["deferred", "drop", &first], 1, &["ting tx cancel"]);
    assert_eq!(home.json(&["tx", "cancel", &last])["status"], "dropped");
    home.ok(&["tx", "cancel", &first]);
    home.ok(&["mine", "3"]);
    assert_eq!(balance(&home, &shop), 0);
    home.ok(&["mine", "1"]);
    assert_eq!((balance(&home, &shop), own_status(&home, &first)), (20, json!("cancelled")));
}

#[test]
fn a_restored_node_signs_nothing_until_it_has_caught_up_and_shows_what_can_no_longer_be_mined() {
    let peer = Server::start(easy_network(&[]));
    let user = Server::follower(joining(&peer.home), &peer);
    let shop = user.home.ok(&["key", "new", "shop"]).trim().to_owned();
    user.home.ok(&["mine", "1"]);
    let doomed = id(&user.home, &["coin", "send", &shop, "500", "--at-height", "50"]);
    user.home.sh(&format!("ting backup copy; ting tx cancel {doomed}; ting coin send {shop} 1; ting mine 1; ting coin send {shop} 20"));
    peer.await_tip_of(&user);
    peer.await_status("mempool", 1);

    let user = user.restart(|home| {
        home.sh("rm -r data; mv copy data");
        home.configure(json!({ "peers": ["127.0.0.1:0"] }));
    });
    user.home.fails(
        &["coin", "send", &shop, "300"],
        1,
        &["nothing was sent", "no configured peer"],
    );
    user.home.ok(&["peers", "add", &peer.address()]);
    user.home.ok(&["coin", "send", &shop, "300"]);
    user.home.ok(&["mine", "1"]);
    assert_eq!(balance(&user.home, &shop), 321);

    assert!(
        user.home
            .ok(&["tx", &doomed])
            .contains("It has failed, and is not paid: its nonce was spent")
    );
    assert!(status(&user.node)["warnings"][0].as_str().unwrap().contains(&doomed));
    assert_eq!(user.home.json(&["deferred", "list"])["items"], json!([]));
    user.home.ok(&["tx", "cancel", &doomed]);
    assert_eq!(status(&user.node)["warnings"], json!([]));
}

#[test]
fn bump_and_cancel_replace_a_payment_and_sending_it_again_points_to_them() {
    let (home, _node, shop) = funded(&[]);
    let first = id(&home, &["coin", "send", &shop, "10"]);
    let again = home.run(&["coin", "send", &shop, "10", "--fee", "2"]);
    assert!(
        again.code == Some(0) && again.stderr.contains(&format!("ting tx bump {first}")),
        "{again:?}"
    );
    let second = again.stdout.split_whitespace().nth(1).unwrap();
    home.fails(&["tx", "bump", &first, "--fee", "1"], 1, &["a fee above 1"]);
    let bumped = id(&home, &["tx", "bump", &first, "--fee", "9"]);
    assert!(home.ok(&["tx", &first]).contains(&format!("replaced by {bumped}")));
    home.ok(&["tx", "cancel", second]);
    home.fails(&["tx", "bump", second, "--fee", "20"], 1, &["is being cancelled"]);
    assert_eq!(home.json(&["tx", "list"])["items"].as_array().unwrap().len(), 2);
    home.ok(&["mine", "1"]);
    assert_eq!(balance(&home, &shop), 10);
    assert!(home.ok(&["tx", &first]).contains(&format!("It is paid: {bumped}")));
    assert!(home.ok(&["tx", second]).contains("is not paid"));
    home.fails(&["tx", "bump", &first, "--fee", "20"], 1, &["mined already"]);
    let to_itself = id(&home, &["coin", "send", "default", "2_000_000_000"]);
    home.ok(&["coin", "send", &shop, "2_000_000_000"]);
    home.ok(&["tx", "bump", &to_itself, "--fee", "2"]);

    let shown = home.ok(&["tx", &bumped]);
    let from = public_key(&home);
    assert!(
        shown.contains(&format!("pays 10 coins to {shop}"))
            && shown.contains(&format!("10 coins from {from} to {shop}")),
        "{shown}"
    );
}

#[test]
fn slips_of_the_hand_are_refused_and_what_people_type_is_taken() {
    let (home, node, shop) = funded(&[]);
    let (tip, program) =
        (status(&node)["tip"].clone(), node.get("/v1/programs").ok()["items"][0]["id"].clone());
    let mistyped = shop.replacen(|digit: char| digit.is_ascii_digit() && digit != '7', "7", 1);
    // A point of mixed order: a real key plus a point of order 2.
    let mixed = "9599999999999999999999999999999999999999999999999999999999999999";
    for (recipient, cause) in [
        (&*mistyped, "checksum"),
        (&shop[1..], "64 hex digits"),
        (tip.as_str().unwrap(), "a block's id"),
        (program.as_str().unwrap(), "a program's id"),
        (&"00".repeat(32), "prime order"),
        (&format!("02{}", "00".repeat(31)), "prime order"),
        (mixed, "prime order"),
        ("shpo", "ting key list"),
    ] {
        home.fails(&["coin", "send", recipient, "5"], 1, &[cause]);
    }
    home.fails(&["coin", "send", &shop, "1,5"], 2, &["whole number"]);
    home.fails(&["coin", "send", &shop, "5", "--fee", "1_500_000_000"], 1, &["--allow-high-fee"]);
    home.ok(&["coin", "send", &shop, "5", "--fee", "1_500_000_000", "--allow-high-fee"]);
    for recipient in [
        "shop",
        &format!(" {shop}\n"),
        &shop.to_lowercase(),
        &shop.to_uppercase(),
        &format!("0x{shop}"),
    ] {
        home.ok(&["coin", "send", recipient, "1_000"]);
    }
    home.ok(&["mine", "1"]);
    assert_eq!(balance(&home, "shop"), 5_005);
    assert_eq!(
        home.json(&["key", "list"])["items"][1],
        json!({ "name": "shop", "public_key": shop })
    );
    home.configure(json!({ "reward_to": mistyped })).fails(
        &["key", "list"],
        1,
        &["reward_to", "checksum"],
    );
}

#[test]
fn an_oversized_deploy_holds_up_no_payment_and_is_mined_once_limits_have_risen() {
    let (home, node, shop) = funded(&["epoch_blocks=3", "limits.growth=20000"]);
    let module = format!(
        r#"(module (memory 1) (data (i32.const 0) "{}") (func (export "call")))"#,
        "x".repeat(30_000)
    );
    let deploy = home.json(&["deploy", &home.write("large.wat", module), "--fee", "500"]);
    assert_eq!(deploy["deferred"], true);
    home.ok(&["coin", "send", &shop, "7"]);
    home.ok(&["mine", "1"]);
    assert_eq!(balance(&home, &shop), 7);
    node.stop();
    home.configure(json!({ "votes": { "growth": 40_000 } })).sh("ting backup copy; ting mine 14");
    assert_eq!(own_status(&home, deploy["id"].as_str().unwrap()), "mined");
    // A backup has it as it was first signed, and must not pay for it again.
    home.sh("ting export all.dat; rm -r data; mv copy data; ting import all.dat; ting mine 2");
    assert_eq!(home.json(&["coin", "balance"])["nonce"], 2);
    home.ok(&["query", deploy["program"].as_str().unwrap()]);
}

#[test]
fn a_service_can_tell_every_refusal_and_every_retry_apart() {
    let (home, node, _) = funded(&[]);
    let (key, now) = (SigningKey::from([1; 32]), status(&node));
    let account = format!("/v1/accounts/{}", Hash(coin::public_key(&key)));
    home.sh(&format!("ting coin send {} 1000; ting mine 1", &account[13..]));
    let coin =
        serde_json::from_value(node.get("/v1/programs").ok()["items"][0]["id"].clone()).unwrap();
    let chain_id = serde_json::from_value(now["chain_id"].clone()).unwrap();
    let transfer = |nonce, fee, amount| {
        Terms { chain_id, coin, nonce, fee, compute_limit: coin::COMPUTE_LIMIT, state_limit: 11 }
            .transfer(&key, &[9; 32], amount)
    };
    let post = |transaction: &Transaction| {
        let reply = node.post("/v1/transactions", &encode(transaction));
        format!("{} {}", reply.status, reply.json()["code"].as_str().unwrap())
    };
    let first = transfer(0, 1, 100);
    for (transaction, answer) in [
        (first.clone(), "200 accepted"),
        (first.clone(), "200 already_waiting"),
        (Transaction { state_limit: 12, ..transfer(1, 1, 1) }, "400 bad_signature"),
        (Transaction { state_limit: 12, ..transfer(5, 1, 1) }, "400 bad_signature"),
        (transfer(2, 1, 1), "400 nonce_gap"),
        (transfer(1, 1, 899), "400 balance_too_low"),
        (transfer(1, 0, 1), "400 fee_too_low"),
        (transfer(0, 1, 5), "409 nonce_taken"),
    ] {
        assert_eq!(post(&transaction), answer);
    }
    let found = node.get(&account).ok();
    assert_eq!(
        json!([found["balance"], found["nonce"], found["pending"]]),
        json!(["1000", 0, { "balance": "899", "nonce": 1 }])
    );
    let waiting = &node.get("/v1/mempool").ok()["items"][0];
    assert_eq!(json!([waiting["id"], waiting["fee"], now["min_fee"]]), json!([first.id(), "1", 1]));

    home.ok(&["mine", "1"]);
    assert_eq!([post(&first), post(&transfer(0, 2, 5))], ["200 already_mined", "400 nonce_spent"]);
    let contents = &node.get(&format!("/v1/transactions/{}", first.id())).ok()["contents"];
    assert_eq!(
        json!([contents["type"], contents["amount"], contents["nonce"]]),
        json!(["transfer", "100", 0])
    );
    for (path, code) in [
        ("/nothing", "not_found"),
        ("/v1/blocks/x", "invalid"),
        ("/v1/transactions", "wrong_method"),
    ] {
        assert_eq!(node.get(path).json()["code"], code);
    }
}

#[test]
fn a_paid_action_that_trapped_does_not_read_as_a_success() {
    let (home, node, _) = funded(&[]);
    let sent = id(
        &home,
        &["call", "coin", "--fee", "3", "--compute-limit", "1000000", "--state-limit", "50"],
    );
    home.ok(&["mine", "1"]);
    let receipt = &node.get(&format!("/v1/transactions/{sent}")).ok()["items"][0]["receipt"];
    assert_eq!(
        json!([receipt["status"], receipt["action"]]),
        json!([0, { "status": 1, "status_name": "the program aborted" }])
    );
    let shown = home.ok(&["tx", &sent]);
    assert!(!shown.contains("success") && shown.contains("the action trapped"), "{shown}");
}

#[test]
fn waiting_prints_the_id_first_outlives_a_restart_and_counts_confirmations() {
    let (home, node, shop) = funded(&[]);
    let mut command = home.command(&["coin", "send", &shop, "5", "--wait", "--confirmations", "3"]);
    let mut waiter = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let (mut output, mut line) = (BufReader::new(waiter.stdout.take().unwrap()), String::new());
    output.read_line(&mut line).unwrap();
    node.kill();
    let _node = home.start(&[]);
    let bumped = id(&home, &["tx", "bump", line.split_whitespace().nth(1).unwrap(), "--fee", "2"]);
    home.ok(&["mine", "2"]);
    (0..20).for_each(|_| {
        assert!(home.status()["height"] == 4 && waiter.try_wait().unwrap().is_none())
    });
    home.ok(&["mine", "1"]);
    output.read_to_string(&mut line).unwrap();
    assert!(waiter.wait().unwrap().success() && line.contains(&bumped), "{line}");
}

#[test]
fn init_names_the_file_to_back_up_and_its_loss_is_a_warning() {
    let home = Home::empty();
    assert!(home.ok(&["init", "--new-network", "test"]).contains("keys/default.key, the only way"));
    let (home, node, _) = funded(&[]);
    assert_eq!(
        (status(&node)["warnings"].clone(), balance(&home, "default")),
        (json!([]), 2 * REWARD)
    );
    home.sh("mv data/keys away");
    until("it warns", || {
        status(&node)["warnings"].to_string().contains("reward_to")
            && node.log().contains("reward_to")
    });
    home.sh("mv away data/keys");
    node.get("/readyz").ok();
    until("the warning ends", || status(&node)["warnings"] == json!([]));
}

#[test]
fn waiting_fails_for_a_cancelled_payment_also_once_the_node_has_let_go_of_it() {
    let (home, _node, shop) = funded(&[]);
    let mut command = home.command(&["coin", "send", &shop, "5", "--confirmations", "1441"]);
    let mut waiter = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let (mut output, mut line) = (BufReader::new(waiter.stdout.take().unwrap()), String::new());
    output.read_line(&mut line).unwrap();
    home.ok(&["tx", "cancel", line.split_whitespace().nth(1).unwrap()]);
    home.ok(&["mine", "1445"]);
    assert_eq!(waiter.wait().unwrap().code(), Some(1));
}

#[test]
fn a_transfer_that_is_insisted_on_and_traps_is_shown_as_failed_until_someone_has_it_paid() {
    let (home, node, shop) = funded(&[]);
    let sent = id(
        &home,
        &[
            "coin",
            "send",
            &shop,
            "9_000_000_000",
            "--compute-limit",
            "250000",
            "--state-limit",
            "11",
        ],
    );
    home.ok(&["mine", "9"]);
    assert_eq!(own_status(&home, &sent), "failed");
    let block: Block = decode("block", &node.get("/v1/blocks/3/raw").body).unwrap();
    node.post("/v1/transactions", &encode(&block.transactions[1])).ok();
    home.ok(&["mine", "1"]);
    assert_eq!((own_status(&home, &sent), balance(&home, &shop)), (json!("mined"), 9 * REWARD));
}

#[test]
fn payments_whose_coins_are_gone_are_all_stuck_and_the_advice_gets_rid_of_them() {
    let (home, node, shop) = funded(&[]);
    let sent = ["1", "2"].map(|amount| id(&home, &["coin", "send", &shop, amount]));
    home.ok(&["invalidate", "1"]);
    assert_eq!(sent.each_ref().map(|id| own_status(&home, id)), ["stuck", "stuck"]);
    home.fails(&["tx", "cancel", &sent[0]], 1, &["`ting deferred drop`", "from the last"]);
    sent.iter().rev().for_each(|id| _ = home.ok(&["deferred", "drop", id]));
    assert_eq!(status(&node)["warnings"], json!([]));
}

#[test]
fn a_restored_node_that_signs_an_oversized_call_with_another_nonce_finds_the_one_that_was_mined() {
    let (home, node, shop) = funded(&["epoch_blocks=3", "limits.growth=20000"]);
    let module = format!(
        r#"(module (memory 1) (data (i32.const 0) "{}") (func (export "call")))"#,
        "x".repeat(30_000)
    );
    let deploy = id(&home, &["deploy", &home.write("large.wat", module), "--fee", "500"]);
    node.stop();
    home.configure(json!({ "votes": { "growth": 40_000 } })).sh("ting mine 8; ting backup copy");
    let node = home.start(&[]);
    home.sh(&format!("ting coin send {shop} 7 --at-height 12; ting mine 2; ting export all.dat; ting export some.dat --to 11"));
    assert_eq!(home.json(&["coin", "balance"])["nonce"], 2);
    node.stop();
    home.sh("rm -r data; mv copy data; ting import some.dat; ting tx list; ting import all.dat");
    assert_eq!(own_status(&home, &deploy), "mined");
}

const INSISTING: [&str; 4] = ["--compute-limit", "250000", "--state-limit", "11"];

#[test]
fn a_transfer_that_trapped_does_not_come_back_out_of_a_disconnected_block() {
    for is_dropped in [false, true] {
        let (home, _node, shop) = funded(&[]);
        let sent = id(&home, &[&["coin", "send", &shop, "3_500_000_000"][..], &INSISTING].concat());
        home.ok(&["mine", "1"]);
        if is_dropped {
            assert!(home.run(&["deferred", "drop", &sent]).stderr.contains("may still mine it"));
        }
        home.ok(&["mine", "2"]);
        // The other branch has the coins for it by the time that the mempool looks.
        home.sh("ting stop; ting backup other; ting invalidate 3 --datadir other; ting deferred list --datadir other");
        home.sh("ting mine 5 --datadir other; ting export - --datadir other | ting import -; ting mine 2");
        assert_eq!(balance(&home, &shop), 0);
    }
}

#[test]
fn cancelling_a_transfer_that_trapped_spends_its_nonce() {
    let (home, node, shop) = funded(&[]);
    let sent = id(&home, &[&["coin", "send", &shop, "3_500_000_000"][..], &INSISTING].concat());
    home.ok(&["mine", "1"]);
    home.ok(&["tx", "cancel", &sent]);
    home.ok(&["mine", "2"]);
    let block: Block = decode("block", &node.get("/v1/blocks/3/raw").body).unwrap();
    node.post("/v1/transactions", &encode(&block.transactions[1])).error(400, "is spent");
    assert_eq!(own_status(&home, &sent), "cancelled");
}

#[test]
fn a_cancellation_that_was_bumped_in_vain_is_not_taken_for_the_payment() {
    let (home, node, shop) = funded(&[]);
    let sent = id(&home, &["coin", "send", &shop, "5"]);
    let cancellation = id(&home, &["tx", "cancel", &sent]);
    home.sh("ting backup other; ting mine 3 --datadir other; ting export mined --datadir other");
    home.ok(&["tx", "bump", &cancellation, "--fee", "9"]);
    let segment = home.dir.join("blocks/00000000.dat");
    let frame = segment.metadata().unwrap().len() as usize;
    home.sh("cp data/deferred.json before; ting import mined");
    node.stop();
    // The start has to follow the chain again, and cannot read the block.
    home.sh("cp before data/deferred.json");
    let mut bytes = std::fs::read(&segment).unwrap();
    bytes[frame + 400] ^= 1;
    std::fs::write(segment, bytes).unwrap();
    let _node = home.start(&[]);
    home.sh("ting import mined; ting mine 1");
    assert_eq!(own_status(&home, &sent), "cancelled");
}

#[test]
fn waiting_does_not_call_a_payment_unpaid_that_it_has_lost_track_of() {
    let (home, node, shop) = funded(&[]);
    let mut command = home.command(&["coin", "send", &shop, "5", "--wait"]);
    let mut waiter = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(waiter.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    node.stop();
    home.ok(&["tx", "bump", line.split_whitespace().nth(1).unwrap(), "--fee", "2"]);
    home.ok(&["mine", "1445"]);
    let _node = home.start(&[]);
    let said = String::from_utf8(waiter.wait_with_output().unwrap().stderr).unwrap();
    assert!(said.contains("MAY HAVE BEEN PAID"), "{said}");
}

#[test]
fn a_blank_sector_at_the_end_of_deferred_json_is_damage_after_a_stop_and_no_backup_hides_it() {
    let (home, node, shop) = funded(&[]);
    (0..12).for_each(|_| _ = home.ok(&["coin", "send", &shop, "1"]));
    node.stop();
    let path = home.dir.join("deferred.json");
    let mut bytes = std::fs::read(&path).unwrap();
    let last_sector = (bytes.len() - 1) / 4096 * 4096;
    bytes[last_sector..].fill(0);
    std::fs::write(&path, &bytes).unwrap();
    home.sh_fails("ting verify >&2", "deferred.json");
    home.sh_fails("ting backup copy", "deferred.json.corrupt");

    // More damage must not take the only record of those payments.
    home.sh("echo x > data/deferred.json; ting tx list");
    assert!(std::fs::read(home.dir.join("deferred.json.corrupt")).unwrap() == bytes);
    home.sh("rm data/deferred.json.corrupt");
    home.sh_fails("ting backup copy", "deferred.json.corrupt");
    home.sh("rm data/deferred.json.corrupt*; ting backup copy");
}

#[test]
fn a_deferred_json_that_is_put_back_under_a_running_node_is_not_overwritten() {
    let (home, node, shop) = funded(&[]);
    home.ok(&["coin", "send", &shop, "1"]);
    node.stop();
    home.sh("mv data/deferred.json saved");
    let node = home.start(&[]);
    home.sh(
        "cp saved data/deferred.json; ting coin send shop 2; cmp saved data/deferred.json.corrupt",
    );
    until("it warns", || status(&node)["warnings"].to_string().contains("deferred.json.corrupt"));
}

#[test]
fn a_backup_without_the_keys_warns_and_so_does_the_node_that_starts_from_it() {
    let home = Home::dev();
    let key = home.json(&["key", "new"])["public_key"].clone();
    home.configure(json!({ "reward_to": key }));
    home.sh(
        "rm -r data/keys; ting backup copy 2>said; grep reward_to said; rm -r data; mv copy data",
    );
    let node = home.start(&[]);
    until("it warns", || status(&node)["warnings"].to_string().contains("reward_to"));
}

#[test]
fn nothing_that_goes_wrong_after_a_payment_is_stored_makes_its_command_fail() {
    let (home, node, shop) = funded(&[]);
    home.sh("ting coin send shop 1 >/dev/full 2>said; grep 'is sent' said");

    // A relay loses the node's answer, just as an editor has emptied config.json to save it.
    let mut client = Client::connect(&Dir::os(&home.dir)).unwrap().unwrap();
    let short = tempfile::tempdir().unwrap();
    let relay = UnixListener::bind(short.path().join("relay")).unwrap();
    home.sh(&format!(
        "cd data; mv control.sock real; ln -s {}/relay control.sock",
        short.path().display()
    ));
    let mut send =
        home.command(&["coin", "send", &shop, "10"]).stdout(Stdio::null()).spawn().unwrap();
    let (mut stream, _) = relay.accept().unwrap();
    loop {
        let (_length, request) = <(u64, Request)>::deserialize_reader(&mut stream).unwrap();
        let answer = encode(&client.ask(&request));
        if matches!(request, Request::Obey(_)) {
            break;
        }
        stream.write_all(&[&(answer.len() as u64).to_le_bytes()[..], &answer].concat()).unwrap();
    }
    home.sh("cd data; mv real control.sock; cp config.json saved; : > config.json");
    drop(stream);
    assert!(send.wait().unwrap().success());
    home.sh("mv data/saved data/config.json; ting mine 1");
    assert_eq!(balance(&home, &shop), 11);
    node.stop();
}
