//! `verify`, `reindex`, `backup`, `compact` and `db stats`.

use std::fs;

use serde_json::json;

use crate::process::{Home, eventually};

fn with_blocks() -> Home {
    let home = Home::dev();
    let node = home.start(&[]);
    home.ok(&["kv", "put", "a", "b"]);
    home.ok(&["mine", "10"]);
    home.ok(&["invalidate", "9"]);
    node.kill();
    home
}

#[test]
fn verify_changes_nothing_even_after_a_kill_and_names_a_damaged_frame() {
    let home = with_blocks();
    let before = home.files();
    assert_eq!(home.json(&["verify", "--deep"])["ok"], true);
    assert_eq!(home.files(), before);

    let (block, segment) = (
        home.json(&["block", "1"])["id"].as_str().unwrap().to_owned(),
        home.dir.join("blocks/00000000.dat"),
    );
    let mut bytes = fs::read(&segment).unwrap();
    let copy = home.write("copy.dat", &bytes);
    bytes[700] ^= 1;
    fs::write(&segment, bytes).unwrap();
    home.fails(&["verify"], 1, &[&block, "blocks/00000000.dat at offset 382"]);

    let node = home.start(&[]);
    node.get("/v1/blocks/1").error(500, "no longer reads back");
    assert!(home.status()["warnings"][0].as_str().unwrap().contains(&block));
    // The copy also holds the marked blocks, which are refused.
    assert!(
        home.fails(&["import", &copy], 1, &["marked invalid"])
            .stdout
            .contains("1 stored, 8 known, 2 refused")
    );
    assert_eq!(
        (node.get("/v1/blocks/1").status, home.status()["warnings"].clone()),
        (200, json!([]))
    );
    node.stop();
    assert!(home.ok(&["verify"]).contains("nothing refers to them"));
}

#[test]
fn a_deleted_database_exits_3_and_reindex_brings_back_the_chain_and_the_marks() {
    let home = with_blocks();
    let (before, marks) = (home.tip_and_root(), home.status()["marks"].clone());
    fs::remove_file(home.dir.join("chain.redb")).unwrap();
    home.fails(&["run"], 3, &["chain.redb is missing", "`ting reindex`"]);
    home.fails(&["verify"], 1, &["chain.redb is missing"]);
    for args in [&["reindex"][..], &["reindex", "--discard"]] {
        assert_eq!(home.json(args)["height"], 8);
        assert_eq!(
            (home.tip_and_root(), home.status()["marks"].clone()),
            (before.clone(), marks.clone())
        );
    }
    assert_eq!(home.json(&["mine", "1"])["height"], 9);
    home.ok(&["verify", "--deep"]);
}

#[test]
fn a_backup_of_a_mining_or_a_stopped_node_starts_with_its_keys_and_marks() {
    let home = with_blocks();
    let key = home.ok(&["key", "new"]);
    for running in [true, false] {
        let node = running.then(|| home.start(&[]));
        let mut mining = running.then(|| {
            home.command(&["mine", "1000000"]).stderr(std::process::Stdio::null()).spawn().unwrap()
        });
        let height = eventually("blocks are mined", || {
            home.status()["height"].as_u64().filter(|&height| height > 12)
        });
        let copy = Home::empty();
        home.ok(&["backup", copy.dir.to_str().unwrap()]);
        home.fails(&["backup", copy.dir.to_str().unwrap()], 1, &["is in use"]);
        node.map(|node| node.stop());
        mining.as_mut().map(|mining| mining.wait());

        assert_eq!(copy.json(&["verify", "--deep"])["notes"], json!([]));
        let started = copy.start(&[]);
        let status = copy.status();
        assert!(
            status["height"].as_u64().unwrap() >= height
                && status["marks"] == home.status()["marks"]
        );
        assert_eq!(status["tip"], home.json(&["block", &status["height"].to_string()])["id"]);
        assert_eq!(
            (copy.ok(&["key", "show"]), copy.ok(&["kv", "get", "a"])),
            (key.clone(), "b".into())
        );
        assert!(!started.stop().contains("WARN"));
    }
}

#[test]
fn compact_gives_space_back_and_stats_count_the_rows() {
    let home = Home::dev();
    home.configure(json!({ "undo_window": 1 }));
    let node = home.start(&[]);
    for args in [
        &["kv", "put", "large", "--value-file", &home.write("large", vec![1; 9 << 20])][..],
        &["kv", "delete", "large"],
        &["kv", "put", "a", "b"],
    ] {
        home.ok(args);
        home.ok(&["mine", "2"]);
    }
    node.stop();
    let before = home.tip_and_root();
    let compacted = home.json(&["compact"]);
    assert!(compacted["bytes_after"].as_u64().unwrap() < 1 << 20, "{compacted}");
    let stats = home.json(&["db", "stats"]);
    let rows = |name: &str| {
        stats["tables"].as_array().unwrap().iter().find(|table| table["name"] == name).unwrap()["rows"].clone()
    };
    // The long values that are left are the two programs' code.
    let parts = ["records_0", "records_1"].map(|half| rows(half).as_u64().unwrap());
    assert_eq!((rows("headers"), parts[0] + parts[1]), (json!(7), 2));
    assert_eq!(
        (home.tip_and_root(), home.json(&["verify", "--deep"])["ok"].clone()),
        (before, json!(true))
    );
}

#[test]
fn a_backup_of_the_older_format_converts_neither_the_original_nor_the_copy() {
    let (home, fixture) =
        (Home::empty(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1/data"));
    home.sh(&format!("rm -rf data; cp -r {fixture} data; ting backup copy"));
    home.sh(&format!(
        "cmp {fixture}/chain.redb data/chain.redb && cmp {fixture}/chain.redb copy/chain.redb"
    ));
    assert!(home.sh("ting --datadir copy status --json || true").contains(r#""storage_format":2"#));
}
