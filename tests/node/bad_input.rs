//! Bad input gets an error that names the cause, and changes nothing on disk.

use std::fs;

use serde_json::json;
use ting::internals::execute::dev_genesis;
use ting::internals::protocol::{Action, Genesis, Hash, Transaction, encode};

use crate::forge::{Forge, put};
use crate::process::Home;

#[test]
fn a_malformed_block_transaction_or_module_is_refused_by_a_running_node() {
    let (home, mut forge) = (Home::dev(), Forge::dev());
    let node = home.start(&[]);
    let block = forge.child(forge.genesis, &[put("a", "b")]);
    let (block, transaction, before) = (forge.bytes(block), encode(&forge.kv(&[])), home.files());

    let changed =
        |bytes: &[u8], at: usize, byte: u8| [&bytes[..at], &[byte], &bytes[at + 1..]].concat();
    node.post("/v1/blocks", &[]).error(400, "malformed block");
    node.post("/v1/blocks", &block[..300]).error(400, "cut short");
    node.post("/v1/blocks", &changed(&block, 297, 0xff)).error(400, "malformed block");
    node.post("/v1/blocks", &changed(&block, 299, 0xff)).error(400, "transactions_root");
    node.post("/v1/blocks", &changed(&block, 2, 0xff)).error(400, "another chain");
    node.post("/v1/transactions", &[&transaction[..], &[0]].concat())
        .error(400, "1 bytes follow its end");
    node.post("/v1/transactions", &changed(&transaction, 16, 9))
        .error(400, "malformed transaction");
    node.post("/v1/transactions", &changed(&transaction, 52, 0xff)).error(400, "cut short");
    let action =
        Action::Deploy { code: b"\0asm\x01\0\0\0\x01".into(), salt: Hash::ZERO, init: vec![] };
    node.post(
        "/v1/transactions",
        &encode(&Transaction { compute_limit: 1 << 24, state_limit: 9, action }),
    )
    .error(400, "module refused");

    home.fails(&["deploy", &home.write("text.wasm", "hello")], 1, &["text.wasm", "module refused"]);
    home.fails(
        &["deploy", &home.write("broken.wat", "(module\n  (func (i32.bogus)))")],
        1,
        &["broken.wat:2"],
    );
    home.fails(
        &["deploy", &home.write("wasi.wat", r#"(module (import "wasi" "exit" (func)))"#)],
        1,
        &["wasi"],
    );
    home.fails(&["deploy", &home.scratch("absent.wasm")], 1, &["absent.wasm", "No such file"]);
    home.fails(&["call", "kv", "--input", "09"], 1, &["would trap"]);
    home.fails(&["call", &"0".repeat(64)], 1, &["no such program"]);
    home.fails(&["call", "kw"], 1, &["\"kw\"", "\"kv\""]);
    home.fails(&["call", "kv", "--input", "0xZZ"], 2, &["not hex"]);
    home.fails(&["block", "7"], 1, &["no block at height 7"]);
    home.fails(&["block", "tip"], 2, &["64 hex digits"]);

    assert_eq!((home.files(), home.status()["mempool"].clone()), (before, json!(0)));
    node.stop();
}

#[test]
fn a_file_that_holds_no_block_of_this_chain_changes_nothing() {
    let (home, mut forge) = (Home::dev(), Forge::dev());
    let blocks = forge.grow(forge.genesis, 1);
    let (good, before) = (forge.segment(&blocks), home.files());
    let other = Forge::new(Genesis { name: "other".into(), ..dev_genesis() });
    let cases = [
        (vec![], "40-byte header"),
        (b"not a block file at all, but longer than forty bytes".into(), "40-byte header"),
        (other.segment(&[other.genesis]), "belongs to chain"),
        (good[..good.len() - 1].into(), "offset 40: a frame is cut short"),
        ([&good[..40], &u64::MAX.to_le_bytes(), &good[48..]].concat(), "offset 40"),
    ];
    for (bytes, words) in cases {
        home.fails(&["import", &home.write("bad.dat", bytes)], 1, &["bad.dat", words]);
    }
    home.fails(
        &["import", &home.write("good.dat", good), &home.scratch("absent.dat")],
        1,
        &["absent.dat"],
    );
    home.fails(&["import", &home.scratch("")], 1, &["is a directory"]);
    assert_eq!(home.files(), before);
}

#[test]
fn a_bad_genesis_makes_no_directory() {
    let home = Home::empty();
    let genesis = |change: fn(&mut serde_json::Value)| {
        let mut genesis = serde_json::to_value(dev_genesis()).unwrap();
        change(&mut genesis);
        home.write("genesis.json", serde_json::to_string_pretty(&genesis).unwrap())
    };
    home.fails(
        &["init", "--genesis", &genesis(|genesis| genesis["programs"][0]["code"] = json!("00"))],
        1,
        &["\"kv\" does not deploy"],
    );
    home.fails(
        &["init", "--genesis", &genesis(|genesis| genesis["target"] = json!("ff"))],
        1,
        &["line", "`target`", "64 hex digits"],
    );
    home.fails(
        &["init", "--genesis", &genesis(|genesis| genesis["epoch_block"] = json!(1))],
        1,
        &["nearest valid key is `epoch_blocks`"],
    );
    home.fails(&["init", "--set", "epoch_blocks=0"], 1, &["epoch_blocks must not be 0"]);
    home.fails(&["init", "--set", "limits.data=9"], 1, &["at least 16384"]);
    home.fails(&["init", "--set", "limits.state=many"], 1, &["limits.state=many", "whole number"]);
    home.fails(&["init", "--set", "epochs=8"], 1, &["epoch_blocks"]);
    assert!(!home.dir.exists());
}

#[test]
fn a_bad_config_or_another_genesis_stops_the_start_before_anything_is_touched() {
    let home = Home::dev();
    home.ok(&["mine", "3"]);
    let (config, genesis) = (home.dir.join("config.json"), home.dir.join("genesis.json"));
    let good_config = fs::read(&config).unwrap();
    let cases = [
        (
            "{\n\"undo_windw\": 1}",
            "line 2: unknown key `undo_windw`; the nearest valid key is `undo_window`",
        ),
        (
            "{\"commit_interval_secs\": 301}",
            "`commit_interval_secs`: 301 is outside its range, 1 to 300",
        ),
        ("{\"undo_window\": -1}", "`undo_window`"),
    ];
    for (text, words) in cases {
        fs::write(&config, text).unwrap();
        let before = home.files();
        home.fails(&["run"], 1, &["config.json", words]);
        assert_eq!(home.files(), before);
    }
    fs::write(&config, good_config).unwrap();
    fs::write(&genesis, fs::read_to_string(&genesis).unwrap().replace("20160", "8")).unwrap();
    let before = home.files();
    home.fails(&["run"], 3, &["genesis.json describes chain", "nothing was changed"]);
    home.fails(&["reindex", "--discard"], 3, &["genesis.json describes chain"]);
    assert_eq!(home.files(), before);
}

#[test]
fn the_example_config_shows_every_key_at_its_default() {
    use ting::internals::config::{Config, parse};
    let text = include_bytes!("../../config.example.json");
    let (example, default) = (parse::<Config>(text).unwrap(), Config::default());
    assert_eq!(example.p2p_listen(&dev_genesis()), default.p2p_listen(&dev_genesis()));
    let mut defaults = serde_json::to_value(default).unwrap();
    defaults["p2p_listen"] = json!(example.p2p_listen(&dev_genesis()));
    assert_eq!(parse::<serde_json::Value>(text).unwrap(), defaults);
}
