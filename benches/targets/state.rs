//! State churn on a small and a large state: speed, memory, disk, mining, starts and a crash.

use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::Target::{self, AtLeast, AtMost};
use crate::cap::{self, CAP_MIB};
use crate::homes::{assert_at, copy, loaded};
use crate::inputs::{self, Churn, IMPORTED_BLOCKS, RECORDS, SINGLE_BLOCKS, UNDONE_BLOCKS};
use crate::rivals::{self, Rival, Run};
use crate::support::churn::BLOCK_CHANGES;
use crate::support::process::{Home, eventually};
use crate::support::{Timed, blocks_in, cool, disk_mib, seconds, sizes, start, timed};
use crate::workload::Batch;
use crate::{Figures, is_large, millions, mining, row, timed_row};

/// Just short of what makes the node force its commits.
const UNFORCED_TIME: Duration = Duration::from_millis(7_500);

pub fn run() {
    rivals::build();
    let sizes = sizes(&RECORDS);
    let homes: Vec<_> = sizes.iter().map(|&records| Contest::run(records)).collect();
    if let [small, large] = sizes[..] {
        let starts = || {
            let [short, long] = [&homes[0], &homes[1]].map(best_start);
            (format!("{:.0} ms, {:.0} ms", long * 1e3, short * 1e3), long / short)
        };
        let [small, large] = [small, large].map(millions);
        let work = format!("Start to first status, {large} against {small} records");
        timed_row(&work, "×", AtMost(1.2), starts(), starts);
    }
}

fn best_start(home: &Home) -> f64 {
    let restart = |_| {
        let (node, _, seconds) = start(home);
        node.stop();
        seconds
    };
    (0..9).map(restart).fold(f64::MAX, f64::min)
}

fn size(home: &Home) -> f64 {
    disk_mib(home.dir.join("chain.redb"))
}

fn rate(blocks: usize, seconds: f64) -> f64 {
    (blocks * BLOCK_CHANGES) as f64 / seconds
}

/// The seconds to post each block and wait until it is connected, and for the forced close.
pub fn post_each(home: &Home, blocks: &[Vec<u8>]) -> f64 {
    let node = home.start(&[]);
    seconds(|| {
        for block in blocks {
            assert_eq!(node.post("/v1/blocks", block).ok()["result"], "connected");
        }
        node.stop();
    })
}

/// QMDB's root depends on its history, so only NOMT's can be compared.
fn checked(rival: &Rival, run: Run, batch: &Batch) -> Run {
    assert!(rival.name != "NOMT" || run.root == batch.root, "NOMT has another root");
    run
}

/// The node and its rivals, which hold the same records between any two rows.
///
/// A row's first measurement moves them on, so it keeps copies for the repeats beforehand.
struct Contest {
    records: u64,
    large: bool,
    inputs: Churn,
    home: Home,
    nomt: Rival,
    qmdb: Rival,
}

impl Contest {
    /// Returns the node as it was after the single blocks.
    fn run(records: u64) -> Home {
        let inputs = inputs::churn(records);
        let (home, [nomt, qmdb]) = std::thread::scope(|scope| {
            let load = |name| Rival::load(name, &inputs.load, records);
            let rivals = scope.spawn(move || ["NOMT", "QMDB"].map(load));
            (loaded(&[&inputs.load]), rivals.join().unwrap())
        });
        let this = Self { records, large: is_large(records, RECORDS), inputs, home, nomt, qmdb };
        let running_mib = this.import_rows();
        this.disk_rows(running_mib);
        this.single_rows();
        let connected = copy(&this.home);
        this.disconnect_row(&connected);
        this.crash_row(&connected);
        connected
    }

    fn work(&self, work: &str) -> String {
        format!("{work}, {}", millions(self.records))
    }

    /// Returns the most that chain.redb took during the import, in MiB.
    fn import_rows(&self) -> f64 {
        let batch = &self.inputs.imported;
        let (home, nomt, qmdb) = (copy(&self.home), self.nomt.copy(), self.qmdb.copy());
        let apply = |rival: &Rival| self.apply(rival, &batch.changes(), batch);
        let (ours, running_mib) = self.import(&self.home);
        let (by_nomt, by_qmdb) = (apply(&self.nomt), apply(&self.qmdb));

        let (over_nomt, over_qmdb) = if self.large { (2.0, 1.0) } else { (4.0, 2.0) };
        for (work, rival, theirs, least) in [
            ("Churn by import", &nomt, &by_nomt, over_nomt),
            ("The same", &qmdb, &by_qmdb, over_qmdb),
        ] {
            let figures = |ours: &Timed, theirs: &Run| {
                let [ours, theirs] =
                    [ours.seconds, theirs.seconds].map(|time| rate(IMPORTED_BLOCKS, time));
                (format!("{ours:.0} changes/s; {} {theirs:.0}", rival.name), ours / theirs)
            };
            let again = || {
                let (ours, _) = self.import(&copy(&home));
                figures(&ours, &apply(&rival.copy()))
            };
            timed_row(&self.work(work), "×", AtLeast(least), figures(&ours, theirs), again);
        }

        let [our_mib, nomt_mib, qmdb_mib] = [ours.peak_mib, by_nomt.peak_mib, by_qmdb.peak_mib];
        let figures = format!("{our_mib:.0} MiB; NOMT {nomt_mib:.0}, QMDB {qmdb_mib:.0}");
        let target = if self.large { AtMost(1.0) } else { Target::None };
        let work = self.work("Its peak memory, against NOMT's");
        row(&work, &figures, (our_mib / nomt_mib, "×"), target);
        if self.large {
            self.capped_row(&home, (&nomt, &by_nomt), (&qmdb, &by_qmdb));
        }
        running_mib
    }

    fn import(&self, home: &Home) -> (Timed, f64) {
        if self.large {
            cool(&home.dir);
        }
        let (batch, mut most_mib) = (&self.inputs.imported, 0f64);
        let import = std::thread::scope(|scope| {
            let import = scope.spawn(|| timed(home, &["import", &batch.blocks]));
            while !import.is_finished() {
                most_mib = most_mib.max(size(home));
                std::thread::sleep(Duration::from_millis(10));
            }
            import.join().unwrap()
        });
        assert_at(home, batch);
        (import, most_mib)
    }

    fn apply(&self, rival: &Rival, changes: &str, last: &Batch) -> Run {
        if self.large {
            rival.cool();
        }
        checked(rival, rival.run("apply", &[changes]), last)
    }

    /// Takes the stores as they were before the import, and each rival's run without a cap.
    fn capped_row(&self, home: &Home, nomt: (&Rival, &Run), qmdb: (&Rival, &Run)) {
        let batch = &self.inputs.imported;
        let ours = || {
            let home = copy(home);
            // A page counts towards the cap only if the capped process is the first to read it.
            cool(&home.dir);
            cool(&batch.blocks);
            let mut import = home.command(&["import", &batch.blocks]);
            import.env("TING_LOG", "error");
            let import = cap::run(import, &home.dir)?;
            assert_at(&home, batch);
            Some(rate(IMPORTED_BLOCKS, import.seconds))
        };
        let theirs = |(rival, free): (&Rival, &Run)| {
            let run = rival.apply_capped(&batch.changes(), free.peak_mib)?;
            Some(rate(IMPORTED_BLOCKS, checked(rival, run, batch).seconds))
        };
        let shown = |rate: Option<f64>| rate.map_or("does not fit".into(), |it| format!("{it:.0}"));
        let qmdb = shown(theirs(qmdb));
        let figures = || {
            let Some(ours) = ours() else { return ("killed for its memory".into(), 0.0) };
            let (capped, free) = (theirs(nomt), rate(IMPORTED_BLOCKS, nomt.1.seconds));
            let instead = format!("does not fit, and is compared at its {free:.0} without a cap");
            let nomt = capped.map_or(instead, |rate| format!("{rate:.0}"));
            (
                format!("{ours:.0} changes/s; NOMT {nomt}, QMDB {qmdb}"),
                ours / capped.unwrap_or(free),
            )
        };
        let work = self.work(&format!("Import with {CAP_MIB} MiB in all ({})", cap::method()));
        timed_row(&work, "×", AtLeast(4.0), figures(), figures);
    }

    /// Compacts a copy, so that the rows that follow meet the file as it was running.
    fn disk_rows(&self, running: f64) {
        let copy = copy(&self.home);
        copy.ok(&["compact"]);
        let compacted = size(&copy);
        let figures = format!("{running:.0} MiB; compacted {compacted:.0}");
        let work = self.work("chain.redb while running");
        row(&work, &figures, (running / compacted, "×"), AtMost(2.5));

        copy.configure(json!({ "undo_window": 1 })).status();
        copy.ok(&["compact"]);
        self.qmdb.run("prune", &[]);
        let (ours, nomt, qmdb) = (size(&copy), self.nomt.disk_mib(), self.qmdb.disk_mib());
        let figures = format!("{ours:.0} MiB; NOMT {nomt:.0}, QMDB {qmdb:.0}");
        row(&self.work("Compacted, without undo data"), &figures, (ours / nomt, "×"), AtMost(1.0));
    }

    /// Blocks that come one at a time: from a peer, and on the small state from the node's miner.
    fn single_rows(&self) {
        let batches @ [first, last] = [&self.inputs.kept, &self.inputs.undone];
        let blocks = batches.map(|batch| blocks_in(&batch.blocks)).concat();
        let changes = batches.map(|batch| std::fs::read(batch.changes()).unwrap()).concat();
        let changes = self.home.write("changes", changes);
        cool(&changes);
        let (home, nomt) = (copy(&self.home), self.nomt.copy());
        let theirs = |rival: &Rival| rate(SINGLE_BLOCKS, self.apply(rival, &changes, last).seconds);
        let qmdb = theirs(&self.qmdb);
        let figures = |home: &Home, nomt: &Rival| {
            if self.large {
                cool(&home.dir);
            }
            let (ours, nomt) = (rate(SINGLE_BLOCKS, post_each(home, &blocks)), theirs(nomt));
            assert_at(home, last);
            (format!("{ours:.0} changes/s; NOMT {nomt:.0}, QMDB {qmdb:.0}"), ours / nomt)
        };
        let (work, least) = (self.work("One block at a time"), if self.large { 2.0 } else { 5.0 });
        let again = || figures(&copy(&home), &nomt.copy());
        timed_row(&work, "×", AtLeast(least), figures(&self.home, &self.nomt), again);

        if !self.large {
            let mine = || mining::against_connecting(&home, first);
            timed_row(
                &self.work("Mining a block of 1,000 changes"),
                "×",
                AtMost(2.0),
                mine(),
                mine,
            );
        }
    }

    fn disconnect_row(&self, connected: &Home) {
        let (nomt, count) = (self.nomt.copy(), UNDONE_BLOCKS.to_string());
        let theirs = |rival: &Rival| {
            checked(rival, rival.run("rollback", &[&count]), &self.inputs.kept).seconds
        };
        let qmdb = theirs(&self.qmdb);
        let figures = |home: &Home, nomt: &Rival| {
            let (ours, nomt) = (self.disconnect(home), theirs(nomt));
            let qmdb = format!("QMDB {qmdb:.2}, which rewinds only by reopening");
            (format!("{ours:.2} s; NOMT {nomt:.2}, {qmdb}"), nomt / ours)
        };
        let again = || figures(&copy(connected), &nomt.copy());
        let work = self.work("Disconnecting 64 blocks");
        timed_row(&work, "×", AtLeast(2.0), figures(&self.home, &self.nomt), again);
    }

    fn disconnect(&self, home: &Home) -> f64 {
        let kept = &self.inputs.kept;
        let seconds = timed(home, &["invalidate", &(kept.height + 1).to_string()]).seconds;
        assert_at(home, kept);
        seconds
    }

    fn crash_row(&self, connected: &Home) {
        let again = || {
            let home = copy(connected);
            self.disconnect(&home);
            self.crash(&home)
        };
        let work = self.work("Serving after `kill -9` in mid-import");
        timed_row(&work, " s", AtMost(15.0), self.crash(&self.home), again);
    }

    /// Kills a node that has as much unforced work as it allows, and an import stored on top of it.
    fn crash(&self, home: &Home) -> Figures {
        let (singles, backlog) = (&self.inputs.unforced, &self.inputs.backlog);
        let mark = home.status()["marks"][0].clone();
        home.ok(&["reconsider", mark.as_str().unwrap()]);
        let node = home.start(&[]);
        let (mut blocks, began) = (blocks_in(&singles.blocks).into_iter(), Instant::now());
        while began.elapsed() < UNFORCED_TIME
            && let Some(block) = blocks.next()
        {
            node.post("/v1/blocks", &block).ok();
        }
        let mut import = home.command(&["import", &singles.blocks, &backlog.blocks]);
        let mut import = import.stderr(Stdio::null()).spawn().unwrap();
        let height = |status: &Value, of: &str| status[of].as_u64().unwrap();
        let shown = eventually("a backlog is stored", || {
            let status = node.get("/v1/status").ok();
            (height(&status, "best_header_height") > singles.height + 500).then_some(status)
        });
        node.kill();
        assert!(!import.wait().unwrap().success(), "the import ended before the kill");
        let (node, status, seconds) = start(home);
        node.stop();
        let [before, after] = [&shown, &status].map(|status| height(status, "height"));
        let unforced = before - height(&shown["durability"], "forced_height");
        let left = height(&status, "best_header_height") - after;
        let figures = format!(
            "{unforced} blocks were unforced; the tip is {:+}, with {left} to go",
            after as i64 - before as i64
        );
        (figures, seconds)
    }
}
