//! What a new user does first.

use std::process::Command;

use serde_json::json;
use ting::internals::protocol::{Hash, RecordKey};
use ting::internals::tree::{Proof, ProofError};

use crate::process::{Home, eventually};

pub const COUNTER: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/programs/counter.wasm");

#[test]
fn a_node_deploys_mines_proves_survives_a_kill_and_moves_by_export() {
    let home = Home::dev();
    let node = home.start(&[]);
    let counter = home.json(&["deploy", COUNTER])["program"].as_str().unwrap().to_owned();
    for _ in 0..3 {
        home.ok(&["call", &counter]);
    }
    home.ok(&["kv", "put", "greeting", "hello"]);
    assert_eq!(home.json(&["mine", "1000"])["height"], 1000);
    assert_eq!(home.ok(&["kv", "get", "greeting"]), "hello");

    let url = format!(
        "http://{}/v1/programs/{counter}/records/{}?proof=true",
        node.rest(),
        const_hex::encode("count")
    );
    let curl = Command::new("curl")
        .args(["--silent", "--fail", "--noproxy", "*", &url])
        .output()
        .expect("curl is installed");
    let record: serde_json::Value = serde_json::from_slice(&curl.stdout).unwrap();
    assert_eq!(record["value"], const_hex::encode(3u64.to_le_bytes()));
    let proof: Proof = serde_json::from_value(record["proof"].clone()).unwrap();
    let root: Hash =
        serde_json::from_value(home.json(&["block", "1000"])["state_root"].clone()).unwrap();
    let key = RecordKey::of(&counter.parse().unwrap(), b"count");
    assert_eq!(proof.verify(&root, &key, Some(&3u64.to_le_bytes())), Ok(()));
    assert_eq!(proof.verify(&root, &key, Some(&4u64.to_le_bytes())), Err(ProofError::Value));

    let before = home.tip_and_root();
    let forced_height = home.status()["durability"]["forced_height"].as_u64().unwrap();
    node.kill();
    let node = home.start(&[]);
    assert_eq!(home.tip_and_root(), before);
    assert!(home.status()["recovery"]["replayed_frames"].as_u64().unwrap() <= 1000 - forced_height);
    assert!(!node.log().contains("scanning the whole database"), "{}", node.log());

    let (export, other) = (home.scratch("chain.dat"), Home::dev());
    home.ok(&["export", &export]);
    assert_eq!(other.json(&["import", &export])["stored"], 1000);
    assert_eq!(other.tip_and_root(), before);
    assert_eq!(
        std::fs::read(export).unwrap(),
        std::fs::read(other.dir.join("blocks/00000000.dat")).unwrap()
    );
}

#[test]
fn run_makes_the_default_directory_and_mines_as_soon_as_a_transaction_waits() {
    let mut home = Home::empty();
    home.dir = home.scratch("share/ting").into();
    std::fs::create_dir_all(&home.dir).unwrap();
    home.configure(json!({ "rest_listen": null, "p2p_listen": null, "min_free_disk_mib": 0 }));
    let mut command = home.command(&["run", "--mine"]);
    command.env_remove("TING_DATADIR").env("XDG_DATA_HOME", home.scratch("share"));
    let node = crate::process::Running::spawn(command, home.scratch("").as_ref()).ready();

    eventually("the first block is mined", || (home.status()["height"] != 0).then_some(()));
    assert_eq!(home.json(&["kv", "put", "a", "b", "--wait"])["receipt"]["status"], 0);
    assert_eq!(home.status()["network"], "dev");
    node.stop();
}

#[test]
fn a_named_directory_without_a_genesis_is_an_error_that_names_init() {
    let home = Home::empty();
    for command in ["run", "status"] {
        home.fails(&[command], 1, &["genesis.json", "ting init"]);
    }
    assert!(!home.dir.exists());
}
