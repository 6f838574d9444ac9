//! Starting and stopping: signals, damaged files, a port in use and a service manager.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use serde_json::json;

use crate::process::{Home, Running, eventually};
use crate::served::Served;

fn copy_of(original: &Home) -> Home {
    let copy = Home::empty();
    assert!(
        Command::new("cp").arg("-a").args([&original.dir, &copy.dir]).status().unwrap().success()
    );
    copy
}

#[test]
fn sigterm_at_each_stage_of_starting_loses_nothing() {
    let mut served = Served::dev();
    // The first block is forced, and the rest are left for recovery.
    let first = served.extend(&[]);
    let tip = *served.grow(first, 1_500).last().unwrap();
    served.node.kill();
    served.home.configure(json!({ "durability_log": "log.jsonl" }));

    let stages = [
        "",
        " opens ",
        "opening_directory",
        "\"open\"",
        "opening_segment",
        "\"commit\"",
        "REST listens",
        "ready,",
    ];
    for stage in stages {
        let home = copy_of(&served.home);
        let mut node = home.spawn(&[]);
        eventually(stage, || {
            let written = fs::read_to_string(home.dir.join("log.jsonl")).unwrap_or_default();
            (node.log() + &written).contains(stage).then_some(())
        });
        node.signal(Signal::TERM);
        let exit = node.wait();
        // Before it has set its handlers it has opened nothing.
        let too_early = stage.is_empty() && exit.signal() == Some(Signal::TERM.as_raw());
        assert!(exit.success() || too_early, "{stage}: {exit} {}", node.log());
        assert_eq!(home.tip_and_root(), (json!(tip), json!(served.forge.root(tip))), "{stage}");
    }
}

#[test]
fn with_any_file_missing_or_damaged_the_node_starts_as_it_was_or_names_the_file_and_a_remedy() {
    let mut served = Served::dev();
    let blocks = served.grow(served.forge.genesis, 6);
    served.home.ok(&["invalidate", "6"]);
    served.home.ok(&["key", "new"]);
    served.home.ok(&["kv", "put", "a", "b", "--at-height", "100"]);
    served.node.stop();

    let mut wrong = vec![];
    for (path, _) in served.home.files() {
        let (name, bytes) =
            (path.strip_prefix(&served.home.dir).unwrap(), fs::read(&path).unwrap());
        let half = bytes[..bytes.len() / 2].to_vec();
        for (harm, left) in [
            ("missing", None),
            ("empty", Some(vec![])),
            ("cut", Some(half)),
            ("garbage", Some(vec![0xa5; bytes.len()])),
        ] {
            let home = copy_of(&served.home);
            let path = home.dir.join(name);
            left.map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes)).unwrap();
            // `status` opens the directory as `run` does, and without a config binds no default port.
            let ran = home.run(&["status", "--json"]);
            let named = ran.stderr.contains(path.file_name().unwrap().to_str().unwrap());
            let remedy = ["`ting ", "correct", "restore", "put back"]
                .iter()
                .any(|words| ran.stderr.to_lowercase().contains(words));
            let as_it_was = ran.stdout.contains(&format!(r#""tip":"{}""#, blocks[4]));
            let explained = ran.stdout.is_empty() && named && remedy;
            if !as_it_was && !explained {
                wrong.push(format!("{} {harm}: {ran:?}", name.display()));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_port_in_use_is_named_with_its_key() {
    let Served { node, .. } = &Served::dev();
    let other = Home::dev();
    other.configure(json!({ "rest_listen": node.rest() }));
    other.fails(&["run"], 1, &[&node.rest().to_string(), "rest_listen"]);
}

#[test]
fn systemd_hears_ready_only_once_the_node_answers_and_then_stopping() {
    let home = Home::dev();
    // A socket's path must be short, which that of the target directory need not be.
    let short = tempfile::tempdir().unwrap();
    let manager = UnixDatagram::bind(short.path().join("notify")).unwrap();
    manager.set_nonblocking(true).unwrap();
    let hear = || {
        let mut message = [0; 64];
        let length = eventually("the node notifies", || manager.recv(&mut message).ok());
        String::from_utf8_lossy(&message[..length]).into_owned()
    };
    let mut command = home.command(&["run"]);
    command.env("NOTIFY_SOCKET", short.path().join("notify"));
    let node = Running::spawn(command, short.path());
    assert_eq!(hear(), "READY=1\n");
    node.get("/readyz").ok();
    node.signal(Signal::HUP);
    assert_eq!(home.status()["running"], true);
    node.stop();
    assert_eq!(hear(), "STOPPING=1\n");
}

#[test]
fn a_failed_commit_ends_the_node_with_a_status_that_the_unit_restarts() {
    let home = Home::dev();
    let mut command = Command::new("sh");
    command
        .args(["-c", r#"trap '' XFSZ; exec "$0" run --datadir "$1""#, env!("CARGO_BIN_EXE_ting")])
        .arg(&home.dir);
    let mut node = Running::spawn(command, home.scratch("").as_ref()).ready();
    // The block file and the log stay under this, and the database's pages do not.
    let limit = Rlimit { current: Some(8 << 10), maximum: Some(8 << 10) };
    prlimit(Some(Pid::from_child(&node.child)), Resource::Fsize, limit).unwrap();
    home.fails(&["mine", "1"], 1, &["mined 0"]);
    assert_eq!(node.wait().code(), Some(1), "{}", node.log());
    assert!(node.log().contains("chain.redb"), "{}", node.log());

    let unit = include_str!("../../tools/ting.service");
    assert!(
        unit.contains("\nRestart=on-failure\n")
            && unit.contains("\nRestartPreventExitStatus=2 3\n")
    );
    let status = home.start(&[]).get("/v1/status").ok();
    assert_eq!(json!([status["height"], status["recovery"]["replayed_frames"]]), json!([1, 1]));
}
