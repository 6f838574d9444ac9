//! Branches, as they arrive by import, by REST and by mining after a mark.

use std::fs;

use serde_json::json;
use ting::internals::execute::dev_genesis;
use ting::internals::protocol::Genesis;

use crate::forge::{Flaw, Forge};
use crate::process::Home;

#[test]
fn import_takes_side_branches_in_any_order_from_several_files() {
    let mut forge = Forge::dev();
    let own = forge.grow(forge.genesis, 30);
    let mut blocks = [forge.grow(own[4], 10), forge.grow(own[20], 3), own.clone()].concat();
    fastrand::Rng::with_seed(1).shuffle(&mut blocks);
    for running in [false, true] {
        let home = Home::dev();
        let _node = running.then(|| home.start(&[]));
        let files = [
            home.write("a.dat", forge.segment(&blocks[..20])),
            home.write("b.dat", forge.segment(&blocks[20..])),
        ];
        let report = home.json(&["import", &files[0], &files[1]]);
        assert_eq!(
            (&report["stored"], &report["tip"], &report["state_root"]),
            (&json!(43), &json!(own[29]), &json!(forge.root(own[29])))
        );
        let tips: Vec<_> = home.json(&["tips"])["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tip| json!([tip["height"], tip["fork_height"]]))
            .collect();
        assert_eq!(json!(tips), json!([[30, 30], [24, 21], [15, 5]]));

        let segment = fs::read(home.dir.join("blocks/00000000.dat")).unwrap();
        assert_eq!(home.json(&["import", &files[1], &files[0]])["known"], 43);
        assert_eq!(fs::read(home.dir.join("blocks/00000000.dat")).unwrap(), segment);
    }
}

#[test]
fn import_keeps_what_is_good_and_exits_1_naming_what_is_not() {
    let (home, mut forge) = (Home::dev(), Forge::dev());
    let own = forge.grow(forge.genesis, 4);
    let flawed = forge.flawed(own[1], Flaw::StateRoot);
    let above = forge.grow(flawed, 1);
    let file = home.write("flawed.dat", forge.segment(&[own[0], own[1], flawed, above[0]]));
    home.fails(
        &["import", &file],
        1,
        &[&flawed.to_string(), "is invalid: executing it gives state root"],
    );
    home.fails(&["import", &file], 1, &[&flawed.to_string(), "is invalid"]);
    home.fails(
        &["import", &home.write("gap.dat", forge.segment(&own[3..]))],
        1,
        &[&own[3].to_string(), &own[2].to_string()],
    );
    assert_eq!(home.status()["tip"], json!(own[1]));
    assert_eq!(home.json(&["block", &above[0].to_string()])["status"], "invalid");
}

#[test]
fn export_takes_a_range_and_replaces_nothing_but_an_export() {
    let (home, mut forge) = (Home::dev(), Forge::dev());
    let own = forge.grow(forge.genesis, 5);
    let file = home.write("chain.dat", forge.segment(&own));
    home.ok(&["import", &file]);
    home.ok(&["export", &file, "--from", "2", "--to", "4"]);
    assert_eq!(fs::read(&file).unwrap(), forge.segment(&own[1..4]));
    home.fails(&["export", &file, "--to", "6"], 1, &["the tip is at height 5"]);
    let before = home.files();
    for name in ["chain.redb", "blocks/00000000.dat", "blocks/00000001.dat"] {
        home.fails(&["export", home.dir.join(name).to_str().unwrap()], 1, &[name]);
    }
    assert_eq!(home.files(), before);
}

#[test]
fn a_posted_block_is_connected_held_known_or_refused() {
    let (home, mut forge) = (Home::dev(), Forge::dev());
    let node = home.start(&[]);
    let (own, rival) = (forge.grow(forge.genesis, 2), forge.grow(forge.genesis, 3));
    let flawed = forge.flawed(rival[2], Flaw::Receipt);
    let post = |block| node.post("/v1/blocks", &forge.bytes(block));
    post(own[1]).error(409, "is not known");
    let results = [own[0], own[1], own[1], rival[0], rival[1], rival[2]]
        .map(|block| post(block).ok()["result"].clone());
    assert_eq!(results, ["connected", "connected", "known", "held", "held", "connected"]);
    post(flawed).error(400, "gives another receipt");
    assert_eq!(node.get(&format!("/v1/blocks/{}/raw", own[1])).body, forge.bytes(own[1]));
    let (replaced, status) =
        (node.get(&format!("/v1/blocks/{}", own[1])).ok(), node.get("/v1/status").ok());
    assert_eq!(
        json!([replaced["canonical"], replaced["confirmations"], replaced["status"]]),
        json!([false, 0, "valid"])
    );
    let mut report = status["reorganization"].clone();
    assert!(report["time"].take().as_u64().unwrap() > 1_700_000_000);
    assert_eq!(
        report,
        json!({ "replaced": 2, "fork_height": 0, "height": 3, "tip": rival[2], "time": null, "deep": false })
    );
    assert!(node.stop().contains("INFO ] reorganization: replaced 2 blocks above height 0"));
}

#[test]
fn a_mark_survives_a_kill_and_reconsidering_it_reorganizes_past_the_window() {
    let home = Home::dev();
    home.configure(json!({ "undo_window": 3 }));
    let node = home.start(&[]);
    home.ok(&["kv", "put", "a", "first"]);
    home.ok(&["mine", "20"]);
    let first = home.tip_and_root();
    let marked = home.json(&["invalidate", "1"]);
    assert_eq!(json!([marked["height"], marked["settled"]]), json!([0, true]));
    assert!(
        node.log().contains("WARN ] deep reorganization: replaced 20 blocks above height 0"),
        "{}",
        node.log()
    );
    node.kill();

    let (node, id) = (home.start(&[]), marked["id"].as_str().unwrap());
    crate::process::eventually("the move has ended", || {
        (home.status()["height"] == 0).then_some(())
    });
    assert_eq!(home.status()["marks"], json!([id]));
    assert!(marked["undo"].as_str().unwrap().starts_with(&format!("ting reconsider {id}")));
    home.ok(&["kv", "put", "a", "second"]);
    home.ok(&["mine", "10"]);
    home.fails(&["invalidate", "1"], 1, &["already has a mark", id]);
    home.fails(&["invalidate", "0"], 1, &["genesis"]);
    home.ok(&["invalidate", id]);
    for _ in 0..2 {
        home.ok(&["reconsider", id]);
        assert_eq!(
            (home.tip_and_root(), home.ok(&["kv", "get", "a"])),
            (first.clone(), "first".into())
        );
    }
    assert!(node.stop().contains("replaying the chain from genesis"));
    assert!(home.files().iter().all(|(path, _)| !path.to_str().unwrap().contains("replay-")));
}

#[test]
fn with_no_node_running_a_mark_is_written_before_anything_is_connected() {
    let (home, mut forge) = (Home::dev(), Forge::dev());
    let own = forge.grow(forge.genesis, 3);
    fs::write(
        home.dir.join("blocks/00000000.dat"),
        forge.segment(&[&[forge.genesis], &own[..]].concat()),
    )
    .unwrap();
    assert_eq!(home.json(&["invalidate", &own[1].to_string()])["tip"], json!(own[0]));
    // Limits are stored when a block is executed.
    assert_eq!(home.json(&["block", &own[1].to_string()])["limits"], json!(null));
}

#[test]
fn a_deep_branch_is_not_forgotten_in_the_middle_of_its_import() {
    let home = Home::init(&["--set", "epoch_blocks=2"]);
    home.configure(json!({ "undo_window": 5 }));
    let mut forge = Forge::new(Genesis { epoch_blocks: 2, ..dev_genesis() });
    let (own, rival) = (forge.grow(forge.genesis, 150), forge.grow(forge.genesis, 151));
    // Known frames fill whole batches, so blocks settle between the branch's two parts.
    let blocks = [&own[..], &rival[..50], &vec![own[149]; 20_000], &rival[50..]].concat();
    assert_eq!(
        home.json(&["import", &home.write("both.dat", forge.segment(&blocks))])["tip"],
        json!(rival[150])
    );
}
