//! The process's own limits, a query's, and the crates that decide consensus.

use std::net::TcpStream;

use crate::process::{Home, Running};
use crate::served::Served;

#[test]
fn a_limit_that_is_too_low_is_named() {
    let home = Home::dev();
    for (limit, command) in
        [("-v 200000", "run"), ("-d 200000", "verify"), ("-n 40", "run"), ("-f 8", "mine 30")]
    {
        home.sh_fails(
            &format!("ulimit {limit}; exec timeout 100 ting {command}"),
            &format!("ulimit {}", &limit[..2]),
        );
    }
    home.ok(&["mine", "1"]);
}

#[test]
fn under_low_limits_a_crowd_keeps_neither_the_operator_nor_the_chain_from_their_files() {
    let home = Home::dev();
    home.configure(serde_json::json!({ "p2p_listen": "127.0.0.1:0", "max_peers": 128 }));
    let run = home.shell("ulimit -n 120 -v 1250000; exec ting run");
    let node = Running::spawn(run, home.scratch("").as_ref()).ready();
    let ports = [node.rest(), node.logged_address("peers can connect to ")];
    let _crowd: Vec<_> =
        (0..200).map(|number| TcpStream::connect(ports[number % 2]).unwrap()).collect();
    home.sh("timeout 100 ting mine 1; timeout 100 ting invalidate 1");
    assert_eq!(node.get("/metrics").status, 200);
    node.stop();
}

#[test]
fn a_query_with_too_much_output_or_too_many_events_is_refused() {
    let Served { home, node, .. } = &Served::dev();
    for (function, times, fits) in
        [("output", 2, true), ("output", 45, false), ("emit", 2, true), ("emit", 45, false)]
    {
        let calls = "(call $out (i32.const 0) (i32.const 1000000))".repeat(times);
        let text = format!(
            r#"(module (import "ting" "{function}" (func $out (param i32 i32))) (memory 16) (func (export "call") {calls}))"#
        );
        let program = home.json(&["deploy", &home.write("loud.wat", text)])["program"].clone();
        home.ok(&["mine", "1"]);
        let reply = node.post(&format!("/v1/programs/{}/query", program.as_str().unwrap()), &[]);
        if fits { drop(reply.ok()) } else { reply.error(400, "2097152 bytes") }
    }
}

/// A dependent's lock file, or `cargo install`, would otherwise take any later release.
#[test]
fn every_crate_that_decides_consensus_is_pinned() {
    let (manifest, locked) = (include_str!("../../Cargo.toml"), include_str!("../../Cargo.lock"));
    let names = locked.lines().filter_map(|line| line.strip_prefix("name = \"")?.strip_suffix('"'));
    for name in
        names.filter(|name| name.starts_with("wasmi")).chain(["ed25519-zebra", "wasmparser"])
    {
        assert!(manifest.contains(&format!("\n{name} = {{ version = \"=")), "{name}");
    }
}
