//! Many clients at once that do not finish what they began. `tools/http_load.py` times the same.

use std::process::Command;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use ting::internals::store::{DATABASE_FILE, closed_cleanly};

use crate::process::{Response, Running};
use crate::served::{Served, curl, fill, get, record};

fn promise(bytes: usize) -> String {
    format!("POST /v1/blocks HTTP/1.1\r\nHost: localhost\r\nContent-Length: {bytes}\r\n\r\n")
}

#[test]
fn a_thousand_stalled_clients_hold_up_neither_the_status_nor_sigterm() {
    let descriptors = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors }).unwrap();
    let mut served = Served::dev();
    served.extend(&[fill("large", 16 << 20, 1)]);
    served.extend(&[fill("small", 1, 1)]);
    let (threads, resident_kib) =
        (served.proc("status", "Threads:"), served.proc("status", "VmRSS:"));

    let stalled = |client| match client % 100 {
        0 => served.open(get(&format!("{}/raw", record("large")))),
        1..25 => served.open(""),
        25..50 => served.open("GET /v1/sta"),
        50..75 => served.open(promise(1 << 20) + "half"),
        _ => served.long_poll(),
    };
    let crowd: Vec<_> = (0..1_000).map(stalled).collect();
    // Half of them would time out, and on a slow machine may have.
    served.await_metric("http_connections", |open| open > 500.0);
    let (status, _) = curl(&[&format!("http://{}/v1/status", served.node.rest())]);
    assert!(status.contains(r#""height":2"#), "{status}");
    assert!(served.proc("status", "Threads:") <= threads + 2);
    assert!(served.proc("status", "VmRSS:") < resident_kib + (96 << 10));

    assert_ne!(served.node.get("/v1/status").ok()["durability"]["unforced_commits"], 0);
    assert!(served.node.stop().contains("everything forced"));
    assert!(
        closed_cleanly(&ting::internals::disk::Dir::os(&served.home.dir), DATABASE_FILE.as_ref())
            .unwrap()
    );
    let stored = served.home.status();
    assert_eq!((&stored["height"], &stored["recovery"]["replayed_frames"]), (&2.into(), &0.into()));
    drop(crowd);
}

#[test]
fn half_sent_bodies_share_one_budget_and_the_largest_loses_its_connection() {
    let served = Served::dev();
    let mut small = served.open(promise(2) + "a");
    let body = [promise(32 << 20).into_bytes(), vec![0; 30 << 20]].concat();
    let _large: Vec<_> = (0..8).map(|_| served.open(&body)).collect();
    served.await_metric("http_connections", |open| open <= 5.0);
    assert!(served.metric("http_buffered_bytes") <= f64::from(96 << 20));
    assert!(served.proc("status", "VmHWM:") < 200 << 10);
    small.send("b");
    small.reply().error(400, "malformed block");
}

#[test]
fn with_few_descriptors_the_quietest_client_makes_way_and_blocks_are_still_stored() {
    let Served { node, home, forge } = Served::dev();
    node.stop();
    let mut command = Command::new("sh");
    command
        .args(["-c", r#"ulimit -n 128; exec "$0" run --datadir "$1""#, env!("CARGO_BIN_EXE_ting")])
        .arg(&home.dir);
    let node = Running::spawn(command, home.scratch("").as_ref()).ready();
    let mut served = Served { node, home, forge };

    let mut crowd: Vec<_> = (0..200).map(|_| served.open("")).collect();
    served.extend(&[fill("a", 1, 1)]);
    assert!(served.metric("http_connections") <= 32.0);
    for (client, is_served) in [(0, false), (199, true)] {
        crowd[client].send(get("/healthz"));
        assert_eq!(Response::read(&mut crowd[client].0).is_ok(), is_served);
    }
}

#[test]
fn clients_that_ask_at_once_each_get_their_own_answer() {
    let mut served = Served::dev();
    served.extend(&[fill("a", 1, 1), fill("b", 2 << 20, 2), fill("c", 3, 3)]);
    // Runs of equal requests, which share an answer, and one that comes in parts.
    let wanted = |client: usize| [("a", 1, 1), ("b", 2 << 20, 2), ("c", 3, 3)][client / 20 % 3];
    let mut crowd: Vec<_> = (0..80).map(|_| served.open("")).collect();
    served.await_metric("http_connections", |open| open > 80.0);
    // They all queue while the node is suspended.
    served.node.signal(Signal::STOP);
    for (client, wire) in crowd.iter_mut().enumerate() {
        wire.send(get(&format!("{}/raw", record(wanted(client).0))));
    }
    served.node.signal(Signal::CONT);
    for (client, wire) in crowd.iter_mut().enumerate() {
        let (_, length, byte) = wanted(client);
        assert!(wire.reply().body == vec![byte; length], "client {client}");
    }
}
