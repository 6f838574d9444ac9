//! `config.json` and `genesis.json` as people save and type them.

use std::fs;

use serde_json::json;
use ting::internals::config::{self, Config};

use crate::process::Home;
use crate::served::Served;

/// The same text as other editors and systems save it.
fn saved_otherwise(text: &str) -> [Vec<u8>; 5] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [
        format!("\u{feff}{text}").into(),
        text.replace('\n', "\r\n").into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("\n\n{}\n\n", text.replace("  ", "\t")).into(),
        windows.into(),
    ]
}

#[test]
fn a_config_reads_the_same_however_it_is_saved() {
    let key = "ab".repeat(32);
    let clean = format!("{{\n  \"undo_window\": 9,\n  \"reward_to\": \"{key}\"\n}}\n");
    let expected: Config = config::parse(clean.as_bytes()).unwrap();
    assert_eq!((expected.undo_window, expected.reward_to.unwrap().0), (9, [0xab; 32]));
    let typed =
        [key.to_uppercase(), format!("0x{key}")].map(|hex| clean.replace(&key, &hex).into_bytes());
    for bytes in saved_otherwise(&clean).into_iter().chain(typed) {
        assert_eq!(config::parse(&bytes), Ok(expected.clone()));
    }
}

#[test]
fn a_mistake_in_the_config_is_named_with_its_line_and_nothing_is_touched() {
    let home = Home::dev();
    for (line, words) in [
        (r#""undo_window": "100""#, &["line 3", "`undo_window`", "without quotes"][..]),
        (r#""undo_window": 100,"#, &["line 3", "trailing comma"]),
        (r#""undo_window": 43,200"#, &["line 3", "not valid JSON"]),
        (r#""undo_window": -1"#, &["line 3", "`undo_window`", "whole number"]),
        (r#""undo_window": 1.5"#, &["line 3", "`undo_window`", "whole number"]),
        (r#""mine": "true""#, &["line 3", "`mine`", "without quotes"]),
        (r#""commit_interval_secs": 301"#, &["line 3", "`commit_interval_secs`", "1 to 300"]),
        (r#""votes": { "computee": 1 }"#, &["line 3", "`computee`", "`compute`"]),
        (r#""reward_to": "abc""#, &["line 3", "`reward_to`", "64 hex digits"]),
        (r#""peers": ["node.example"]"#, &["line 3", "HOST:PORT"]),
        (r#""rest_listen": null"#, &["line 3", "duplicate"]),
        ("// no mining", &["line 3", "comments"]),
        ("“mine”: true", &["line 3", "double quotes"]),
    ] {
        let text = format!("{{\n  \"p2p_listen\": null, \"rest_listen\": null,\n  {line}\n}}\n");
        for text in [text.replace('\n', "\r\n"), text] {
            fs::write(home.dir.join("config.json"), text).unwrap();
            let before = home.files();
            home.fails(&["run"], 1, &[words, &["config.json"]].concat());
            assert_eq!(home.files(), before);
        }
    }
}

#[test]
fn a_misspelt_undo_window_is_refused_before_anything_is_pruned() {
    let mut served = Served::with(json!({ "undo_window": 0 }));
    served.grow(served.forge.genesis, 5);
    served.node.stop();
    let (home, path) = (served.home, "config.json");
    let good = fs::read_to_string(home.dir.join(path)).unwrap();
    fs::write(home.dir.join(path), good.replace("undo_window", "undo_windw")).unwrap();
    let before = home.files();
    for command in ["run", "status", "reindex"] {
        home.fails(
            &[command],
            1,
            &["line 1", "`undo_windw`", "nearest valid key is `undo_window`"],
        );
    }
    assert_eq!(home.files(), before);
}

#[test]
fn a_genesis_gives_the_same_chain_however_it_is_saved_or_names_the_mistake() {
    let founder = Home::init(&["--new-network", "naïve"]);
    let clean = fs::read_to_string(founder.dir.join("genesis.json")).unwrap();
    let upper_case = clean.replace("0061736d", "0x0061736D").replace("ffff", "FFFF").into_bytes();
    let chain_id = founder.status()["chain_id"].clone();
    for bytes in saved_otherwise(&clean).into_iter().chain([upper_case]) {
        let joiner = Home::empty();
        assert_eq!(
            joiner.json(&["init", "--genesis", &joiner.write("g.json", &bytes)])["chain_id"],
            chain_id
        );
        fs::write(founder.dir.join("genesis.json"), bytes).unwrap();
        assert_eq!(founder.status()["chain_id"], chain_id);
    }
    for (typed, instead, words) in [
        ("20160", "\"20160\"", &["line 8", "`epoch_blocks`", "without quotes"][..]),
        ("262144", "262144,", &["line 14", "trailing comma"]),
        ("epoch_blocks", "epoch_block", &["line 8", "`epoch_blocks`"]),
        ("\"0061", "\"006", &["line 19", "programs[0].code", "not hex"]),
    ] {
        let joiner = Home::empty();
        let file = joiner.write("g.json", clean.replace(typed, instead));
        joiner.fails(&["init", "--genesis", &file], 1, &[words, &["g.json"]].concat());
        assert!(!joiner.dir.exists());
    }
}
