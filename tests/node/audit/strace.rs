//! The log is true to the system calls, and a trace that disagrees with it is refused.

use std::fs;

use fastrand::Rng;
use serde_json::json;

use super::{logging_home, work};
use crate::process::{Home, Running};

/// The two commands of the documentation.
fn commands() -> [&'static str; 2] {
    ["strace ", "ting audit data/durability.log --strace"].map(|start| {
        include_str!("../../../docs/audit.md").lines().find(|line| line.starts_with(start)).unwrap()
    })
}

fn traced(home: &Home) -> Running {
    Running::spawn(home.shell(commands()[0]), home.scratch("").as_ref()).ready()
}

fn hex(text: &str) -> String {
    text.bytes().map(|byte| format!("\\x{byte:02x}")).collect()
}

#[test]
#[ignore = "needs strace; .ci/run runs it"]
fn the_log_matches_the_system_calls_that_strace_sees_also_through_links_and_a_kill() {
    let home = logging_home();
    home.sh("mkdir disk; for part in blocks chain.redb marks.json; do mv data/$part disk/my-$part; ln -s ../disk/my-$part data/$part; done");
    let mut node = traced(&home);
    work(&home);
    home.sh("ting backup data/copy; ting stop");
    node.wait();
    assert!(!home.sh(commands()[1]).contains("no trace covers"));

    let mut node = traced(&home);
    home.sh("ting mine 2; read -r node _ < trace; kill -KILL $node");
    node.wait();
    home.ok(&["mine", "1"]);
    assert!(home.sh(commands()[1]).contains("no trace covers"));
}

#[test]
#[ignore = "needs strace; .ci/run runs it"]
fn a_sync_that_strace_makes_fail_is_not_logged() {
    let home = logging_home();
    let failing = commands()[0].replace(" -o ", " -e inject=fdatasync:error=EIO:when=9 -o ");
    let mut node = Running::spawn(home.shell(&failing), home.scratch("").as_ref()).ready();
    home.sh("for n in $(seq 20); do ting mine 1 || exit 0; done; ting stop; exit 1");
    assert!(!node.wait().success());
    home.sh(commands()[1]);
}

#[test]
#[ignore = "needs strace; .ci/run runs it"]
#[rustfmt::skip]
fn a_log_that_strace_contradicts_is_refused() {
    let home = logging_home();
    let mut node = traced(&home);
    work(&home);
    home.ok(&["stop"]);
    node.wait();
    let log = fs::read_to_string(home.dir.join("durability.log")).unwrap();
    let refusal = |log: &str, trace: &[String]| {
        let trace = trace.join("\n");
        let audit = ting::internals::repair::audit(log.as_bytes(), Some(&mut trace.as_bytes())).unwrap();
        audit.violation.map(|violation| violation.rule)
    };
    let raw: Vec<_> = fs::read_to_string(home.scratch("trace")).unwrap().lines().map(String::from).collect();
    assert_eq!(refusal(&log, &raw), None);

    // With each call on one line, one can be changed as a whole.
    let mut trace: Vec<String> = vec![];
    for line in &raw {
        let Some((_, rest)) = line.split_once(" resumed>") else { trace.push(line.clone()); continue };
        let thread = line.split_inclusive(' ').next().unwrap();
        let begun = trace.iter().rposition(|begun| begun.starts_with(thread)).unwrap();
        trace[begun] = trace[begun].replace(" <unfinished ...>", rest);
    }
    let last = |call: &str, file: &str| trace.iter().rposition(|line| line.contains(call) && line.contains(&hex(file))).unwrap();
    let (write, sync) = (last(" pwrite64(", "00000001.dat"), last(" fdatasync(", "00000001.dat"));
    let (logged, page) = (last(" write(", r#""site":"frames""#), last(" pwrite64(", "chain.redb"));
    let (thread, call) = trace[sync].split_once(' ').unwrap();
    let segment = call.split(['(', ')']).nth(1).unwrap();
    let spliced = |at: std::ops::Range<usize>, lines: &[&str]| {
        [&trace[..at.start], &lines.iter().map(|line| line.to_string()).collect::<Vec<_>>(), &trace[at.end..]].concat()
    };
    let with = |at: usize, line: &str| spliced(at..at, &[line]);
    let moved = |from: usize, to: usize| {
        let mut moved = spliced(from..from + 1, &[]);
        moved.insert(to, trace[from].clone());
        moved
    };
    let failed = format!("{thread} fdatasync({segment}) = -1 EIO (Input/output error)");
    let begun = format!("{thread} fdatasync({segment} <unfinished ...>");
    let resumed = format!("{thread} <... fdatasync resumed>) = 0");
    assert_eq!(refusal(&log, &spliced(sync..sync + 1, &[&begun, &resumed])), None);
    let mut early = spliced(sync..sync + 1, &[&resumed]);
    early.insert(write, begun.clone());
    let marks = hex(home.dir.join("marks.json").to_str().unwrap());
    let cases = [
        ("a sync is not made", spliced(sync..sync + 1, &[]), "no call"),
        ("a sync fails", spliced(sync..sync + 1, &[&failed]), "no call"),
        ("a sync fails and is tried again", with(sync, &failed), "one that failed"),
        ("a sync has not returned", spliced(sync..sync + 1, &[&begun]), "no call"),
        ("a sync begins before the write", early, "too early"),
        ("a sync is logged before it is made", moved(logged, sync), "no call"),
        ("a frame is not written", spliced(write..write + 1, &[]), "no call"),
        ("a frame goes elsewhere", spliced(write..write + 1, &[&format!("{thread} pwrite64({segment}, \"\", 9, 382) = 9")]), "the call was"),
        ("a page is not written", spliced(page..page + 1, &[]), "had 0 writes"),
        ("a page is hidden", with(page, &trace[page]), "had 2 writes"),
        ("an overwrite is hidden", with(write, &format!("{thread} pwrite64({segment}, \"\", 9, 382) = 9")), "hides"),
        ("another thread's too", with(write, &format!("1 pwrite64({segment}, \"\", 9, 382) = 9")), "hides"),
        ("a cut is hidden", with(logged + 1, &format!("{thread} ftruncate({segment}, 40) = 0")), "hides"),
        ("a hole is hidden", with(sync, &format!("1 fallocate({segment}, FALLOC_FL_PUNCH_HOLE, 0, 99) = 0")), "hides"),
        ("a removal is hidden", with(sync, &format!("1 unlink(\"{marks}\") = 0")), "hides"),
        ("a rename is hidden", with(sync, &format!("1 rename(\"\\x61\", \"{marks}\") = 0")), "hides"),
        ("the trace is cut short", trace[..=logged].into(), "ends before"),
        ("the trace begins late", trace[write..].into(), "lacks the node's start"),
        ("it is no trace", vec![log.clone()], "not from `strace"),
    ];
    for (name, trace, rule) in cases {
        let refusal = refusal(&log, &trace);
        assert!(refusal.as_ref().is_some_and(|said| said.contains(rule)), "{name}: {refusal:?}");
    }
    let edited = log.replacen(&json!("shutdown").to_string(), "\"backup\"", 1).replacen("first_block", "backup", 1);
    assert_eq!(refusal(&edited, &trace).unwrap(), "the trace shows another line here");

    // No damage to a trace is a reason to panic.
    let rng = &mut Rng::with_seed(0);
    let calls = [write, sync, logged, page];
    for _ in 0..200 {
        let (mut damaged, at) = (trace.clone(), rng.choice(calls).unwrap());
        let (from, to) = (rng.usize(..trace[at].len()), trace[at].len());
        let junk = rng.choice(["", "é", "(", ", ", " = ", "18446744073709551615", "\"", "<"]).unwrap();
        damaged[at].replace_range(from..rng.usize(from..=to), junk);
        refusal(&log, &damaged);
    }
}
