//! Starting, locking and stopping.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::json;

use crate::process::{Home, eventually};

#[test]
fn each_way_to_stop_forces_everything_and_releases_the_directory() {
    let home = Home::dev();
    for (round, signal) in (1..).zip([Some(Signal::INT), Some(Signal::TERM), None]) {
        let mut node = home.start(&[]);
        assert_eq!(home.status()["recovery"]["replayed_frames"], 0);
        node.signal(Signal::HUP);
        home.ok(&["mine", "5"]);
        match signal {
            Some(signal) => node.signal(signal),
            None => assert_eq!(home.ok(&["stop"]), "stopped\n"),
        }
        assert_eq!(node.wait().code(), Some(0), "{}", node.log());
        assert!(
            ["control.sock", "rest.sock", "chain.redb.open"]
                .iter()
                .all(|name| !home.dir.join(name).exists())
        );
        let status = home.status();
        assert_eq!((&status["running"], &status["height"]), (&json!(false), &json!(5 * round)));
        assert_eq!(status["recovery"]["replayed_frames"], 0);
    }
    assert!(home.fails(&["status"], 1, &[]).stdout.starts_with("The node is not running"));
    home.fails(&["stop"], 1, &["no node is running"]);
    home.fails(&["kv", "put", "a", "b"], 1, &["ting run"]);
}

#[test]
fn a_second_node_is_refused_by_name_and_changes_no_file() {
    let home = Home::dev();
    home.configure(json!({ "durability_log": "durability.log" }));
    let node = home.start(&[]);
    let before = home.files();
    home.fails(&["run"], 1, &["already running", home.dir.to_str().unwrap()]);
    for command in ["verify", "reindex", "compact"] {
        home.fails(&[command], 1, &["needs it stopped"]);
    }
    home.fails(&["init"], 1, &["never overwrites"]);
    assert_eq!(home.files(), before);
    assert_eq!(home.json(&["mine", "1"])["height"], 1);
    node.stop();
}

#[test]
fn a_long_directory_name_works_and_the_socket_is_the_owners_alone() {
    let mut home = Home::empty();
    home.dir = home.dir.join("long ".repeat(40)).join("größer");
    home.ok(&["init"]);
    home.configure(json!({ "rest_listen": "127.0.0.1:0", "p2p_listen": null }));
    let node = home.start(&[]);
    assert_eq!(
        (node.get("/v1/status").ok()["running"].clone(), home.status()["running"].clone()),
        (json!(true), json!(true))
    );
    assert_eq!(
        fs::metadata(home.dir.join("control.sock")).unwrap().permissions().mode() & 0o777,
        0o600
    );
    node.stop();
}

#[test]
fn commits_left_unforced_are_forced_by_the_clock_alone() {
    let home = Home::dev();
    home.configure(json!({ "commit_interval_secs": 1 }));
    let node = home.start(&[]);
    home.ok(&["mine", "3"]);
    eventually("the flusher has forced", || {
        (home.status()["durability"]["forced_height"] == 3).then_some(())
    });
    node.kill();
    assert_eq!(home.status()["recovery"]["replayed_frames"], 0);
}

#[test]
fn the_node_has_a_thread_for_each_role() {
    let home = Home::dev();
    let node = home.start(&[]);
    let roles = [
        "chain",
        "blockfile",
        "flusher",
        "replay",
        "rest-0",
        "rest-1",
        "mempool",
        "gate",
        "control",
        "miner",
    ];
    eventually("every role has its thread", || {
        let tasks = fs::read_dir(format!("/proc/{}/task", node.child.id())).unwrap();
        let names: Vec<_> = tasks
            .filter_map(|task| fs::read_to_string(task.ok()?.path().join("comm")).ok())
            .collect();
        roles.iter().all(|role| names.contains(&format!("{role}\n"))).then_some(())
    });
}

#[test]
fn a_shutdown_interrupts_a_program_that_would_run_for_good() {
    let home = Home::init(&["--set", &format!("limits.compute={}", u64::MAX)]);
    let node = home.start(&["--mine"]);
    let endless = home.write(
        "endless.wat",
        r#"(module (memory (export "memory") 1) (func (export "call") (loop (br 0))))"#,
    );
    let program =
        home.json(&["deploy", &endless, "--wait"])["program"].as_str().unwrap().to_owned();
    home.ok(&[
        "call",
        &program,
        "--compute-limit",
        &(u64::MAX / 2).to_string(),
        "--state-limit",
        "10",
    ]);
    let height = home.status()["height"].clone();
    node.stop();
    assert_eq!(home.status()["height"], height);
}

#[test]
fn with_no_room_the_node_keeps_answering_and_an_import_exits_3() {
    let (source, home) = (Home::dev(), Home::dev());
    source.ok(&["mine", "2"]);
    source.ok(&["export", &home.scratch("chain.dat")]);
    home.configure(json!({ "min_free_disk_mib": 1u64 << 30 }));
    let node = home.start(&["--mine"]);
    home.fails(&["import", &home.scratch("chain.dat")], 3, &["min_free_disk_mib"]);
    let status = node.get("/v1/status").ok();
    assert!(status["height"] == 0 && status["warnings"][0].as_str().unwrap().contains("low disk"));
    node.get("/readyz").error(503, "full");
    node.stop();
}

#[test]
fn a_failed_append_stops_the_node_and_the_next_start_recovers() {
    let home = Home::dev();
    home.ok(&["mine", "2"]);
    // A limit on file size makes writes fail as a full disk does, and only for this process.
    let limit_blocks = (fs::metadata(home.dir.join("chain.redb")).unwrap().len() + (4 << 20)) / 512;
    let mut command = std::process::Command::new("sh");
    command.args([
        "-c",
        &format!("trap '' XFSZ; ulimit -f {limit_blocks}; exec \"$0\" run"),
        env!("CARGO_BIN_EXE_ting"),
    ]);
    command.env("TING_DATADIR", &home.dir);
    let mut node = crate::process::Running::spawn(command, home.scratch("").as_ref()).ready();
    home.ok(&["mine", "1"]);
    // A client's, since the operator's would be written to a file of its own first.
    let call = json!({ "program": "kv", "input": "01".repeat(12 << 20) });
    node.post_json("/v1/transactions", call).ok();
    home.fails(&["mine", "1"], 1, &["stop"]);
    assert_eq!(node.wait().code(), Some(1));
    assert!(node.log().contains("a block could not be stored: cannot write"), "{}", node.log());

    let status = home.status();
    assert!(
        status["height"] == 3 && status["recovery"]["truncated_bytes"].as_u64().unwrap() > 0,
        "{status}"
    );
    home.ok(&["verify"]);
}
