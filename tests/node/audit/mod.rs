//! The durability log: honest ones pass `ting audit`, and no harmful change to one does.

mod doctored;
mod honest;
mod mutants;
mod strace;

use std::fs;

use serde_json::{Value, json};

use crate::forge::Forge;
use crate::process::Home;

type Log = Vec<Value>;

/// A node with a torn tail to cut, an empty segment to fill, and the log turned on.
fn logging_home() -> Home {
    let home = Home::dev();
    home.configure(json!({ "durability_log": "durability.log" }));
    let torn = [Forge::dev().segment(&[]), vec![1; 9]].concat();
    fs::write(home.dir.join("blocks/00000001.dat"), torn).unwrap();
    home
}

/// Has a running node store 16 blocks, a mark and two transactions.
fn work(home: &Home) {
    let mut forge = Forge::dev();
    let blocks = forge.grow(forge.genesis, 12);
    home.ok(&["import", &home.write("blocks.dat", forge.segment(&blocks))]);
    home.sh("ting mine 3; ting invalidate 14; ting kv put a b; ting kv put c d; ting mine 1");
}

/// The log of `work`, two more blocks, a kill, its recovery and a last block.
fn real_log() -> (Home, Log) {
    let home = logging_home();
    let node = home.start(&[]);
    work(&home);
    home.ok(&["mine", "2"]);
    node.kill();
    home.ok(&["mine", "1"]);
    let log = parse(&fs::read_to_string(home.dir.join("durability.log")).unwrap());
    (home, log)
}

fn parse(text: &str) -> Log {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn text(log: &[Value]) -> String {
    log.iter().map(|line| format!("{line}\n")).collect()
}

/// Closes the gaps that would give an edit away.
fn renumbered(mut log: Log) -> Log {
    let mut seq = 0;
    for line in &mut log {
        seq = if line["op"] == "start" { 0 } else { seq };
        line["seq"] = seq.into();
        seq += 1;
    }
    log
}

/// The rule that a log breaks.
fn refusal(log: &[Value]) -> Option<String> {
    let audit = ting::internals::repair::audit(text(log).as_bytes(), None).unwrap();
    audit.violation.map(|violation| format!("line {}: {}", violation.line, violation.rule))
}
