//! Nothing outside the node holds it up.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use ting::internals::api::{Hold, Request};
use ting::internals::control::Client;
use ting::internals::disk::Dir;

use crate::process::{Home, Ran, eventually};
use crate::served::Served;

#[test]
fn a_backup_that_stops_while_commits_are_held_loses_the_hold_and_is_told() {
    let Served { home, node: _node, .. } = &Served::dev();
    let mut backup = Client::connect(&Dir::os(&home.dir)).unwrap().unwrap();
    let mut ask = |request| backup.ask(&request).unwrap();
    ask(Request::TrackWrites);
    ask(Request::HoldCommits);
    home.ok(&["mine", "1"]);
    assert!(!ask(Request::EndHold).parse::<bool>().unwrap());
    assert!(!ask(Request::HoldCommits).parse::<Hold>().unwrap().written.is_empty());
}

#[test]
fn killed_mine_commands_keep_no_work_and_no_place() {
    let home = Home::init(&["--set", &format!("target={}{}", "0".repeat(20), "f".repeat(44))]);
    let node = home.start(&[]);
    let count = |name: &str| {
        let names = home.sh(&format!("cat /proc/{}/task/*/comm || true", node.child.id()));
        names.lines().filter(|line| *line == name).count()
    };
    // More than the miner's queue holds.
    let mut clients: Vec<_> =
        (0..20).map(|_| home.command(&["mine", "1"]).spawn().unwrap()).collect();
    eventually("all have asked", || (count("control") == 21).then_some(()));
    clients.iter_mut().for_each(|client| _ = client.kill().and(client.wait()));
    eventually("they are forgotten", || (count("control") == 1).then_some(()));
    let miner =
        format!("cat $(dirname $(grep -lx miner /proc/{}/task/*/comm))/status", node.child.id());
    eventually("the miner rests", || home.sh(&miner).contains("S (sleeping)").then_some(()));
}

#[test]
fn a_log_that_nobody_reads_holds_up_neither_the_chain_nor_the_stop() {
    let home = Home::dev();
    home.sh("mkfifo audit");
    home.configure(json!({ "durability_log": home.scratch("audit") }));
    let mut node = home.command(&["run"]).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(node.stderr.take().unwrap());
    assert!((&mut log).lines().any(|line| line.unwrap().contains("ready")));
    // More lines than a pipe holds.
    let mined = Ran::of(home.shell("timeout 100 ting mine 800"));
    let warnings =
        mined.code.filter(|code| *code == 0).map(|_| home.status()["warnings"].to_string());
    kill_process(
        Pid::from_child(&node),
        if warnings.is_some() { Signal::TERM } else { Signal::KILL },
    )
    .unwrap();
    assert!(node.wait().unwrap().success() && warnings.unwrap().contains("losing lines"));
}

#[test]
fn a_fatal_error_reaches_the_journal_as_an_error() {
    let home = Home::dev();
    home.sh("echo '{' > data/config.json; touch log");
    let said =
        home.sh("JOURNAL_STREAM=$(stat -c %d:%i log) TING_LOG=off ting run 2> log || cat log");
    assert!(said.starts_with("<3>error: ") && said.contains("config.json"), "{said}");
}

#[test]
fn the_tips_age_is_a_metric() {
    let served = Served::dev();
    let of_genesis = served.metric("tip_age_seconds");
    served.home.ok(&["mine", "1"]);
    assert!(of_genesis > 86_400.0 && served.metric("tip_age_seconds") < 3_600.0);
}

#[test]
fn a_node_starts_beside_a_suspended_backup_that_began_while_it_was_stopped() {
    let home = Home::dev();
    let node = home.start(&[]);
    home.sh("head -c 20000000 /dev/urandom | ting kv put a --value-file -; ting mine 1");
    node.stop();
    let copy = std::path::PathBuf::from(home.scratch("copy.partial/chain.redb"));
    let signalled = |signal| {
        let mut backup =
            home.command(&["backup", &home.scratch("copy")]).stdout(Stdio::null()).spawn().unwrap();
        while !copy.metadata().is_ok_and(|found| found.len() > 0)
            && backup.try_wait().unwrap().is_none()
        {}
        _ = kill_process(Pid::from_child(&backup), signal);
        backup
    };
    signalled(Signal::TERM).wait().unwrap();
    home.sh("test ! -e copy.partial; rm -rf copy");
    let mut backup = signalled(Signal::STOP);

    let _node = home.start(&[]);
    home.ok(&["mine", "1"]);
    _ = kill_process(Pid::from_child(&backup), Signal::CONT);
    assert!(backup.wait().unwrap().success());
    home.sh("ting verify --datadir copy");
}
