//! Real logs, each changed so that it breaks a promise.

use serde_json::{Value, json};

use super::honest::simulated_log;
use super::{Log, real_log, refusal, renumbered, text};

struct Doctor(Log);

impl Doctor {
    fn all(&self, fields: Value) -> Vec<usize> {
        let has = |line: &Value| fields.as_object().unwrap().iter().all(|(k, v)| line[k] == *v);
        (0..self.0.len()).filter(|index| has(&self.0[*index])).collect()
    }

    fn first(&self, fields: Value) -> usize {
        self.all(fields)[0]
    }

    fn last(&self, fields: Value) -> usize {
        self.all(fields).pop().unwrap()
    }

    fn without(&self, lines: &[usize]) -> Log {
        (0..self.0.len()).filter(|at| !lines.contains(at)).map(|at| self.0[at].clone()).collect()
    }

    fn with(&self, at: usize, mut line: Value) -> Log {
        line["thread"] = "other".into();
        [&self.0[..at], &[line], &self.0[at..]].concat()
    }

    fn moved(&self, from: usize, to: usize) -> Log {
        let mut log = self.without(&[from]);
        log.insert(to, self.0[from].clone());
        log
    }

    fn changed(&self, at: usize, key: &str, value: impl Into<Value>) -> Log {
        let mut log = self.0.clone();
        log[at][key] = value.into();
        log
    }
}

#[track_caller]
fn assert_refused<const N: usize>(logs: [(&str, Log, &str); N]) {
    let wrong = logs.map(|(name, log, rule)| {
        let refusal = refusal(&renumbered(log));
        (!refusal.as_ref().is_some_and(|said| said.contains(rule))).then_some((name, refusal))
    });
    assert_eq!(wrong.into_iter().flatten().collect::<Vec<_>>(), []);
}

#[test]
#[rustfmt::skip]
fn a_log_that_breaks_a_promise_is_refused_for_that_reason() {
    let log = Doctor(real_log().1);
    let (end, restart) = (log.0.len(), log.last(json!({ "op": "start" })));
    let segment = "blocks/00000001.dat";
    // The last block before the kill, whose commit is not forced.
    let write = log.all(json!({ "op": "write" })).into_iter().rfind(|at| *at < restart).unwrap();
    let of_block = |op| log.first(json!({ "op": op, "block": log.0[write]["block"] }));
    let (ack, found) = (of_block("ack"), of_block("found"));
    let (commit, acked_again) = (ack - 1, log.last(json!({ "op": "ack", "block": log.0[write]["block"] })));
    let (offset, other) = (log.0[write]["offset"].as_u64().unwrap(), "7".repeat(64));
    let forced = log.first(json!({ "op": "commit" }));
    let before = |at, op| log.all(json!({ "op": op, "file": "chain.redb" })).into_iter().rfind(|line| *line < at).unwrap();
    let header = before(forced, "modify");
    let (pages, last_sync) = (before(header, "modify"), before(forced, "sync"));
    let sync = log.all(json!({ "site": "frames" })).into_iter().find(|at| *at > write).unwrap();
    let mark = log.first(json!({ "op": "ack", "file": "marks.json" }));
    let rename = log.first(json!({ "op": "rename", "to": "marks.json" }));
    let send = log.last(json!({ "op": "ack", "file": "deferred.json" }));
    let append = log.all(json!({ "op": "modify", "file": "deferred.json" }))[1];
    let site = |site: &str| log.all(json!({ "site": site }));
    let on = |op: &str, file: &str| json!({ "op": op, "file": file, "offset": 382, "length": 9, "writes": 1, "to": "x" });
    assert_refused([
        ("empty", vec![], "proves nothing"),
        ("only an opening", log.0[..4].into(), "proves nothing"),
        ("no start", log.without(&[0]), "not its start"),
        ("no open", log.without(&log.all(json!({ "op": "open" }))), "no database"),
        ("acknowledged before it is written", log.moved(ack, write), "not written"),
        ("acknowledged before it is synced", log.moved(ack, write + 1), "not synced"),
        ("acknowledged before its commit", log.moved(ack, commit), "before its commit"),
        ("never written", log.without(&[write]), "no frame is known"),
        ("no frame is written", log.without(&log.all(json!({ "op": "write" }))), "no frame is known"),
        ("another block is acknowledged", log.changed(ack, "block", &*other), "not written"),
        ("part of it is written", log.changed(write, "length", 100), "no frame is known"),
        ("never synced", log.without(&[sync]), "not synced"),
        ("synced before it is written", log.moved(write, sync), "not synced"),
        ("another file is synced", log.changed(sync, "file", "blocks/00000000.dat"), "not synced"),
        ("its name is never synced", log.without(&site("opening_blocks")), "directory is not synced"),
        ("a frame is overwritten", log.changed(write, "offset", 382), "destroys"),
        ("and after a restart", log.changed(log.last(json!({ "op": "write" })), "offset", offset), "destroys"),
        ("a frame leaves a hole", log.changed(write, "offset", offset + 1), "does not follow"),
        ("bytes in a frame change", log.with(end, on("modify", segment)), "destroys"),
        ("a segment is cut", log.with(end, on("truncate", segment)), "destroys"),
        ("a segment is made again", log.with(end, on("create", segment)), "destroys"),
        ("a segment is removed", log.with(end, on("remove", "blocks/00000000.dat")), "destroys"),
        ("a segment is renamed", log.with(end, on("rename", segment)), "destroys"),
        ("blocks/ is removed", log.with(end, on("remove", "blocks")), "destroys"),
        ("a cut is not synced", log.without(&site("mended")), "not followed by a sync"),
        ("the cursor goes back", log.changed(commit, "offset", 382), "goes back"),
        ("the cursor passes the end", log.changed(commit, "offset", 1 << 30), "no frame is known"),
        ("a forced commit is lost", log.changed(log.last(json!({ "op": "open" })), "offset", 40), "opens behind"),
        ("it opens inside a frame", log.changed(log.last(json!({ "op": "open" })), "offset", offset + 1), "inside"),
        ("recovery misses a block", log.without(&[found, acked_again]), "no frame is known"),
        ("and an earlier one", log.without(&[found - 1, acked_again - 1]), "not found block"),
        ("recovery finds another", log.changed(found, "block", &*other), "is found where"),
        ("a kill passes for a sync", log.without(&[site("opening_segment").pop().unwrap()]), "not synced"),
        ("the first commit is not forced", log.changed(forced, "forced", false), "is not forced"),
        ("a commit is only called forced", log.changed(commit, "forced", true), "called forced"),
        ("the header is not synced", log.without(&[last_sync]), "called forced"),
        ("the header is not written", log.without(&[header]), "called forced"),
        ("the header goes with the pages", log.moved(header, pages), "called forced"),
        ("the pages go after the header", log.moved(pages, last_sync), "called forced"),
        ("the database has no name", log.without(&site("opening_directory")), "directory is not synced"),
        ("the database is emptied", log.with(ack, on("create", "chain.redb")), "destroys"),
        ("the database is cut", log.with(ack, on("resize", "chain.redb")), "destroys"),
        ("the database is removed", log.with(end, on("remove", "chain.redb")), "destroys"),
        ("the database is renamed", log.with(end, on("rename", "chain.redb")), "destroys"),
        ("a mark before its file", log.moved(mark, rename), "marks.json is replaced"),
        ("a mark before its commit", log.moved(mark, mark - 1), "a commit forced"),
        ("a mark twice", log.with(mark + 1, log.0[mark].clone()), "marks.json is replaced"),
        ("marks are not written", log.without(&[rename - 2]), "replaced by nothing"),
        ("marks are not synced", log.without(&[rename - 1]), "renamed before it is synced"),
        ("marks are not named", log.without(&[rename + 1]), "not followed by a sync"),
        ("marks are written in place", log.with(end, on("create", "marks.json")), "destroys"),
        ("a send before its sync", log.moved(send, append + 1), "not synced"),
        ("a send that is not written", log.without(&[append]), "a line is appended"),
        ("a send over another", log.changed(append, "offset", 200), "destroys"),
        ("sends are removed", log.with(end, on("remove", "deferred.json")), "destroys"),
    ]);
}

#[test]
fn the_rules_about_new_segments_are_checked() {
    let log = Doctor(simulated_log(0, 2));
    let create = log.first(json!({ "op": "create", "file": "blocks/00000001.dat" }));
    let commit = log.first(json!({ "op": "commit", "file": "blocks/00000001.dat" }));
    let named = log.all(json!({ "site": "new_segment" }))[1];
    let full = log.first(json!({ "site": "full_segment" }));
    let written = log.all(json!({ "op": "write" })).into_iter().rfind(|at| *at < create).unwrap();
    assert_refused([
        ("the last is not synced", log.without(&Vec::from_iter(written + 1..=full)), "is begun"),
        ("its name is not synced", log.without(&[named]), "directory is not synced"),
        (
            "it is removed",
            log.with(named, json!({ "op": "remove", "file": "blocks/00000001.dat" })),
            "directory is not synced",
        ),
        ("its commit is not forced", log.changed(commit, "forced", false), "is not forced"),
    ]);
}

#[test]
fn a_gap_or_a_foreign_line_is_refused_and_no_line_can_steer_the_terminal() {
    let (home, log) = real_log();
    let log = Doctor(log);
    let fails =
        |text: &str, words| home.fails(&["audit", &home.write("bad.log", text)], 1, &[words]);
    fails(&text(&log.without(&[5])), "line 6: a gap");
    fails("hello\n", "line 1");
    fails(&(text(&log.0[..5]) + "{\"seq\":5\n" + &text(&log.0[5..])), "line 6: it is not a line");
    let name = "\u{1b}[2J\u{202e}\nA power cut";
    let forged = log.with(9, json!({ "op": "create", "file": name }));
    let forged = Doctor(forged).with(10, json!({ "op": "rename", "file": name, "to": "x" }));
    let said = fails(&text(&renumbered(forged)), "line 11").stdout;
    assert!(said.is_ascii() && !said.contains('\u{1b}') && said.lines().count() == 1, "{said}");
}

#[test]
#[rustfmt::skip]
fn no_file_that_is_needed_can_be_spoilt_on_the_side() {
    let home = real_log().0;
    home.sh("ting reindex; ting compact");
    let log = Doctor(super::parse(&std::fs::read_to_string(home.dir.join("durability.log")).unwrap()));
    let on = |op: &str, file: &str| json!({ "op": op, "file": file, "offset": 0, "length": 40, "writes": 1 });
    let mark = log.first(json!({ "op": "ack", "file": "marks.json" }));
    let send = log.first(json!({ "op": "ack", "file": "deferred.json" }));
    let append = log.all(json!({ "op": "modify", "file": "deferred.json" }))[0];
    let cut = json!({ "op": "resize", "file": "deferred.json", "offset": log.0[append]["offset"] });
    let replace = log.last(json!({ "op": "rename",  "file": "reindex.redb" }));
    let after_mark = |lines: &[Value]| lines.iter().rev().fold(log.0.clone(), |log, line| Doctor(log).with(mark + 1, line.clone()));
    let moved_in = |name: &str, rename: Value| after_mark(&[on("create", name), on("modify", name), on("sync", name), rename]);
    let compaction = log.last(json!({ "op": "open" }));
    let syncs: Vec<_> = log.all(json!({ "op": "sync" })).into_iter().filter(|at| *at > compaction).collect();
    assert!(append < send);
    assert_refused([
        ("a line is cut off", log.with(append + 1, cut), "destroys"),
        ("a line is empty", log.changed(append, "length", 0), "before a line is appended"),
        ("marks.json is cut beside an empty copy", after_mark(&[on("create", "marks.json.new"), on("sync", "marks.json.new"), on("resize", "marks.json")]), "destroys"),
        ("a header is overwritten", after_mark(&[on("modify", "blocks/00000001.dat")]), "destroys"),
        ("a segment goes by another name", after_mark(&[on("remove", "./blocks/00000001.dat")]), "destroys"),
        ("the directory does", after_mark(&[on("remove", "blocks/")]), "destroys"),
        ("genesis.json is removed", after_mark(&[on("remove", "genesis.json")]), "destroys"),
        ("a link is pretended", moved_in("x", json!({ "op": "rename", "file": "x", "to": "chain.redb", "link": "y" })), "destroys"),
        ("another file becomes marks.json", moved_in("x", json!({ "op": "rename", "file": "x", "to": "marks.json" })), "is replaced by"),
        ("the new database is cut", log.with(replace, on("resize", "reindex.redb")), "destroys"),
        ("or made again", ["sync", "modify", "create"].iter().fold(log.0.clone(), |log, op| Doctor(log).with(replace, on(op, "reindex.redb"))), "not the open database"),
        ("a compaction is not synced", log.without(&syncs), "not synced"),
    ]);
}
