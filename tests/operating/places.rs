//! A data directory whose parts are links, and outputs that must not land on it.

use serde_json::json;

use crate::process::Home;

const PARTS: [&str; 5] = ["blocks", "keys", "chain.redb", "config.json", "marks.json"];

/// Each part lies in `disk/`, under another name.
fn linked() -> Home {
    let home = Home::dev();
    home.sh("ting key new; ting mine 5; mkdir disk");
    PARTS.iter().for_each(|part| {
        _ = home.sh(&format!("mv data/{part} disk/my-{part}; ln -s ../disk/my-{part} data/{part}"))
    });
    home
}

#[test]
fn no_output_lands_on_a_nodes_file_or_becomes_one() {
    let home = linked();
    home.sh("ting init --datadir other; ln -s disk/my-blocks/00000000.dat alias; ln -s data/peers.json absent");
    let listing = "find data disk other | sort; cat disk/my-blocks/* other/blocks/* | cksum";
    let before = home.sh(listing);
    for place in [
        "data/blocks/00000000.dat",
        "data/blocks/00000001.dat",
        "data/blocks/chain.dat",
        "disk/my-blocks/00000000.dat",
        "disk/my-blocks/new/x",
        "disk/my-keys/b.key",
        "data/lock",
        "data/deferred.json",
        "data/peers.json.new",
        "data/reindex.redb",
        "data/replay-1.redb",
        "disk/../data/chain.redb.open",
        "alias",
        "absent",
        "other/blocks/00000000.dat",
        "other/keys",
        "other/peers.json",
    ] {
        for command in ["export", "backup"] {
            home.sh_fails(&format!("ting {command} {place}"), "node's own files");
        }
    }
    home.sh_fails("ting export - >> alias", "node's own files");
    assert_eq!(home.sh(listing), before);
    for log in ["blocks/00000000.dat", "chain.redb", "peers.json"] {
        home.configure(json!({ "durability_log": log })).fails(
            &["mine", "1"],
            1,
            &["durability_log", "node's own files"],
        );
    }
    home.configure(json!({ "durability_log": null }));
    home.sh("for name in data/blocks.dat disk/chain.dat 20270102.dat 20270102.dat; do ting export $name; done; ting verify");
}

#[test]
fn a_link_whose_disk_is_away_is_named_and_nothing_is_made_in_its_place() {
    let home = linked();
    home.sh("mv data disk/my-data; ln -s disk/my-data data; ln -s . disk/disk");
    for part in PARTS.into_iter().chain(["data"]) {
        home.sh(&format!("mv disk/my-{part} away"));
        let commands: &[&str] = match part {
            "keys" => &["key show", "key new b", "backup copy"],
            _ => &["run", "mine 1", "reindex --discard", "backup copy", "verify"],
        };
        for command in commands {
            home.sh_fails(&format!("ting {command}"), &format!("my-{part}, which is not there"));
        }
        home.sh(&format!("test ! -e disk/my-{part} -a ! -e copy; mv away disk/my-{part}"));
    }
    assert_eq!(home.status()["height"], 5);
}

#[test]
fn whatever_replaces_a_file_keeps_it_where_it_was_put() {
    let home = linked();
    home.configure(json!({ "undo_window": 1, "durability_log": "log" }));
    home.sh("chmod 640 disk/my-chain.redb; ting reindex; ting reindex --discard; ting invalidate 2; ting compact; ting verify --deep; ting audit data/log");
    assert_eq!(
        home.sh("find data -type l | wc -l; ls disk | wc -l; stat -c %a disk/my-chain.redb"),
        "5\n5\n640\n"
    );
    assert_eq!(home.status()["height"], 1);

    home.sh("mkdir new; ln -s ../config new/config.json; echo {} > config; ting init --datadir new --peer 127.0.0.1:1");
    home.sh("test -L new/config.json; grep -q 127.0.0.1:1 config");
    home.sh("ting export real.dat --to 0; ln -s real.dat link.dat; ting export link.dat; test -L link.dat; ting export - | cmp - real.dat");
}

#[test]
fn a_freshly_formatted_disk_takes_a_chain_and_a_backup_and_so_does_a_link() {
    let home = Home::empty();
    home.sh("mkdir -p data/{.,blocks,keys}/lost+found usb/lost+found real; ln -s real link");
    home.sh(r#"ting init; echo '{"min_free_disk_mib": 0}' > data/config.json; ting key new; ting mine 2"#);
    for target in ["usb", "link"] {
        home.sh(&format!("ting backup {target}; ting verify --datadir {target}; test -L link -a -d usb/lost+found"));
        home.sh_fails(&format!("ting backup {target}"), "is in use");
    }
    // As an interrupted backup leaves it.
    home.sh("mv usb/genesis.json{,.partial}; rm usb/lock");
    home.sh_fails("ting status --datadir usb", "run `ting backup` again");
    home.sh("ting backup usb; ting verify --datadir usb");
}

#[test]
fn a_damaged_key_fails_verify_and_a_backup() {
    let home = Home::dev();
    home.sh("ting key new; truncate -s 40 data/keys/default.key");
    home.fails(&["verify"], 1, &["default.key"]);
    home.sh_fails("ting backup copy", "default.key");
}

#[test]
fn each_remedy_for_a_low_disk_runs_below_the_reserve() {
    let home = Home::dev();
    home.ok(&["mine", "5"]);
    home.configure(json!({ "min_free_disk_mib": 1 << 30 }));
    home.sh("ting compact; ting reindex; ting reindex --discard; ting invalidate 5; ting verify");
    assert_eq!(home.status()["height"], 4);
    for command in ["backup", "export"] {
        home.sh_fails(&format!("ting {command} copy"), "no room for the copy");
    }
}

#[test]
fn a_backup_replaces_no_finished_one_and_takes_all_that_is_in_keys() {
    let home = Home::dev();
    home.sh("ting key new; mkdir data/keys/old; echo secret > data/keys/old/mine; ting backup copy.partial");
    home.sh_fails("ting backup copy", "copy.partial");
    home.sh("diff -r data/keys copy.partial/keys");
}

#[test]
fn a_pipe_under_the_name_of_one_of_the_nodes_files_is_named() {
    for name in ["blocks/00000001.dat", "marks.json"] {
        let home = Home::dev();
        home.sh(&format!("rm -f data/{name}; mkfifo data/{name}"));
        home.sh_fails("timeout -s KILL 20 ting mine 1", &format!("{name}: it is a pipe"));
    }
}
