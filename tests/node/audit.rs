//! The durability log: it is true to the system calls, and `ting audit` holds it to the rules.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;
use ting::internals::disk::{Line, Op, Site};

use crate::forge::Forge;
use crate::process::{Home, Running, eventually};

/// A node with a torn tail to cut, an empty segment to fill, and the log turned on.
fn logging_home() -> Home {
    let home = Home::dev();
    home.configure(json!({ "durability_log": "durability.log" }));
    fs::write(
        home.dir.join("blocks/00000001.dat"),
        [Forge::dev().segment(&[]), vec![1; 9]].concat(),
    )
    .unwrap();
    home
}

fn work(home: &Home) {
    let mut forge = Forge::dev();
    let blocks = forge.grow(forge.genesis, 12);
    home.ok(&["import", &home.write("blocks.dat", forge.segment(&blocks))]);
    home.ok(&["mine", "3"]);
    home.ok(&["invalidate", "14"]);
    home.ok(&["mine", "1"]);
    home.ok(&["stop"]);
}

fn read_log(home: &Home) -> Vec<Line> {
    fs::read_to_string(home.dir.join("durability.log"))
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn text(lines: &[Line]) -> String {
    lines.iter().map(|line| serde_json::to_string(line).unwrap() + "\n").collect()
}

/// The line that `ting audit` refuses, once the gaps that would give an edit away are closed.
fn refused_line(mut lines: Vec<Line>) -> Option<u64> {
    lines.iter_mut().zip(0..).for_each(|(line, seq)| line.seq = seq);
    ting::internals::repair::audit(text(&lines).as_bytes())
        .unwrap()
        .violation
        .map(|violation| violation.line)
}

#[test]
fn a_log_with_a_sync_removed_or_an_order_changed_is_refused() {
    let home = logging_home();
    let mut node = home.start(&[]);
    work(&home);
    node.wait();
    let lines = read_log(&home);
    let report = home.json(&["audit", home.dir.join("durability.log").to_str().unwrap()]);
    assert_eq!(
        json!([report["ok"], report["frames"], report["acknowledgements"]]),
        json!([true, 16, 17])
    );

    let mut refused_sites = std::collections::BTreeSet::new();
    for (index, site) in
        lines.iter().enumerate().filter_map(|(index, line)| Some((index, line.note.site?)))
    {
        let mut without = lines.clone();
        without.remove(index);
        if index + 1 < lines.len() {
            home.fails(
                &["audit", &home.write("gap.log", text(&without))],
                1,
                &[&format!("line {}: a gap", index + 1)],
            );
        }
        // redb also syncs as it opens, grows and closes, and this run relies on nothing that a kill left.
        let refused = refused_line(without).is_some_and(|line| line > index as u64);
        assert!(
            refused
                || matches!(site, Site::Database | Site::OpeningDirectory | Site::OpeningSegment),
            "line {index}: {site:?}"
        );
        refused_sites.extend(refused.then_some(site));
    }
    let expected = [
        Site::Frames,
        Site::Database,
        Site::Replacement,
        Site::Rename,
        Site::OpeningBlocks,
        Site::Mended,
    ];
    assert_eq!(refused_sites, expected.into());

    let first = |op| lines.iter().position(|line| line.note.op == op).unwrap();
    let (mut early_answer, mut unforced) = (lines.clone(), lines.clone());
    early_answer.swap(first(Op::Commit), first(Op::Ack));
    unforced[first(Op::Commit)].note.forced = Some(false);
    assert_eq!([early_answer, unforced].map(refused_line), [Some(first(Op::Commit) as u64 + 1); 2]);

    let whole = text(&lines);
    assert!(
        home.ok(&["audit", &home.write("torn.log", &whole[..whole.len() - 9])]).contains("is torn")
    );
    home.fails(&["audit", &home.write("other.log", "hello\n")], 1, &["line 1"]);
}

#[test]
fn the_rules_about_segments_are_checked() {
    let line = |op, file: &str, offset, forced| {
        let note = ting::internals::disk::Note {
            offset: Some(offset),
            length: Some(342),
            forced,
            ..ting::internals::disk::Note::on(op, file)
        };
        Line { seq: 0, thread: "any".into(), note }
    };
    let (old, new) = ("blocks/00000000.dat", "blocks/00000001.dat");
    let sync = |file| line(Op::Sync, file, 0, None);
    let lines = vec![
        line(Op::Start, "", 0, None),
        line(Op::Open, old, 382, None),
        sync("blocks"),
        line(Op::Write, old, 382, None),
        sync(old),
        line(Op::Create, new, 0, None),
        sync("blocks"),
        line(Op::Write, new, 40, None),
        sync(new),
        sync("chain.redb"),
        sync("chain.redb"),
        line(Op::Commit, new, 382, Some(true)),
    ];
    let without = |index| refused_line([&lines[..index], &lines[index + 1..]].concat());
    assert_eq!(
        (refused_line(lines.clone()), [4, 6, 8, 9].map(without)),
        (None, [Some(5), Some(11), Some(11), Some(11)])
    );
}

#[test]
fn sighup_reopens_the_log() {
    let home = logging_home();
    let (node, log, rotated) =
        (home.start(&[]), home.dir.join("durability.log"), home.scratch("rotated.log"));
    home.ok(&["mine", "2"]);
    fs::rename(&log, &rotated).unwrap();
    node.signal(Signal::HUP);
    eventually("the log is made again", || log.exists().then_some(()));
    home.ok(&["mine", "3"]);
    node.stop();
    let whole =
        home.write("whole.log", [fs::read(&rotated).unwrap(), fs::read(&log).unwrap()].concat());
    assert_eq!(
        [&rotated, log.to_str().unwrap(), &whole]
            .map(|file| home.json(&["audit", file])["frames"].clone()),
        [2, 3, 5]
    );
}

#[test]
#[ignore = "needs strace; .ci/run runs it"]
fn the_log_matches_the_system_calls_that_strace_sees() {
    let home = logging_home();
    let mut strace = Command::new("strace");
    strace.args(["-f", "-y", "-s0", "-qq", "-z", "-o", &home.scratch("trace")]);
    strace
        .args([
            "-e",
            "trace=pwrite64,fsync,fdatasync,ftruncate,/^rename",
            env!("CARGO_BIN_EXE_ting"),
            "run",
        ])
        .env("TING_DATADIR", &home.dir);
    let mut node = Running::spawn(strace, home.scratch("").as_ref()).ready();
    work(&home);
    node.wait();

    let root = home.dir.canonicalize().unwrap().display().to_string();
    let name = |path: &str| {
        path.strip_prefix(&root)
            .map(|name| name.strip_prefix('/').unwrap_or(".").to_owned())
            .unwrap()
    };
    let mut called = vec![];
    for line in fs::read_to_string(home.scratch("trace"))
        .unwrap()
        .lines()
        .filter(|line| !line.contains("---"))
    {
        let (call, arguments) = line
            .split_whitespace()
            .skip(1)
            .collect::<Vec<_>>()
            .join(" ")
            .split_once('(')
            .map(|(a, b)| (a.to_owned(), b.to_owned()))
            .unwrap();
        let file = name(
            arguments
                .split(if call.starts_with("rename") { &['"'][..] } else { &['<', '>'] })
                .nth(1)
                .unwrap(),
        );
        let numbers: Vec<u64> = arguments
            .split(')')
            .next()
            .unwrap()
            .split(", ")
            .filter_map(|number| number.parse().ok())
            .collect();
        match &call[..] {
            "fsync" | "fdatasync" => called.push((Op::Sync, file, 0, 0)),
            "pwrite64" if file.starts_with("blocks/") => {
                called.push((Op::Write, file, numbers[1], numbers[0]))
            }
            "ftruncate" if file.starts_with("blocks/") => {
                called.push((Op::Truncate, file, numbers[0], 0))
            }
            "pwrite64" | "ftruncate" => {}
            _ => called.push((Op::Rename, file, 0, 0)),
        }
    }
    let mut logged: Vec<(Op, String, u64, u64)> = vec![];
    for note in read_log(&home)
        .into_iter()
        .map(|line| line.note)
        .filter(|note| matches!(note.op, Op::Write | Op::Sync | Op::Truncate | Op::Rename))
    {
        match logged.last_mut() {
            // Neighbouring frames share a call.
            Some((Op::Write, _, offset, length))
                if note.op == Op::Write && note.offset == Some(*offset + *length) =>
            {
                *length += note.length.unwrap()
            }
            _ => logged.push((
                note.op,
                note.file.unwrap(),
                note.offset.unwrap_or(0),
                note.length.unwrap_or(0),
            )),
        }
    }
    assert!(
        [Op::Write, Op::Sync, Op::Truncate, Op::Rename]
            .iter()
            .all(|op| logged.iter().any(|call| call.0 == *op))
    );
    assert_eq!(called, logged);
}
