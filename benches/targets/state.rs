//! State churn on a small and a large state: speed, memory, disk, starts and a crash.

use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::Target::{self, AtLeast, AtMost};
use crate::rivals::{self, Rival};
use crate::row;
use crate::support::churn::BLOCK_CHANGES;
use crate::support::process::{Home, eventually};
use crate::support::{blocks_in, cool, disk_mib, seconds, sizes, start, timed};
use crate::workload::{Batch, Workload};

const BLOCKS: usize = 1_000;
const SINGLE_BLOCKS: usize = 512;
const UNDONE_BLOCKS: usize = 64;
const CRASH_BLOCKS: usize = 2_000;
/// Just short of what makes the node force its commits.
const UNFORCED_TIME: Duration = Duration::from_millis(7_500);
const DEFAULT_WINDOW: u64 = 43_200;
/// From here on a small server's memory does not hold the state, so each run starts cold.
const LARGE_RECORDS: u64 = 10_000_000;

pub fn run() {
    rivals::build();
    let sizes = sizes(&[1_000_000, LARGE_RECORDS]);
    let starts: Vec<_> = sizes.iter().map(|&records| Contest::run(records)).collect();
    if let ([small, large], [short, long]) = (&sizes[..], &starts[..]) {
        let work =
            format!("Start to first status, {} against {} records", name(*large), name(*small));
        let figures = format!("{:.0} ms, {:.0} ms", long * 1e3, short * 1e3);
        row(&work, &figures, (long / short, "×"), AtMost(1.2));
    }
}

fn name(records: u64) -> String {
    format!("{}M", records as f64 / 1e6)
}

fn size(home: &Home) -> f64 {
    disk_mib(home.dir.join("chain.redb"))
}

fn rate(blocks: usize, seconds: f64) -> f64 {
    (blocks * BLOCK_CHANGES) as f64 / seconds
}

/// The node and NOMT, which hold the same records between any two rows.
struct Contest {
    records: u64,
    home: Home,
    nomt: Rival,
}

impl Contest {
    /// Returns the seconds from a start to the first status.
    fn run(records: u64) -> f64 {
        let mut workload = Workload::new();
        let (load, churn) = (workload.load(records), workload.churn(BLOCKS));
        let kept = workload.churn(SINGLE_BLOCKS - UNDONE_BLOCKS);
        let [undone, unforced, backlog] =
            [UNDONE_BLOCKS, SINGLE_BLOCKS, CRASH_BLOCKS].map(|blocks| workload.churn(blocks));
        drop(workload.maker);

        // The load is not measured. Its undo data would be as large as the state.
        let home = Home::dev();
        timed(home.configure(json!({ "undo_window": 1 })), &["import", &load.blocks]);
        eventually("it is pruned", || {
            (home.status()["undo_pruned"] == load.height - 1).then_some(())
        });
        home.configure(json!({ "undo_window": DEFAULT_WINDOW }));
        let this = Self { records, home, nomt: Rival::load("nomt", &load, records) };
        let running_mib = this.import(&churn, Rival::load("qmdb", &load, records));
        this.disk(running_mib);
        this.one_at_a_time([&kept, &undone]);
        this.disconnect(&kept);
        let restart = |_| {
            let (node, _, seconds) = start(&this.home);
            node.stop();
            seconds
        };
        let start_seconds = (0..9).map(restart).fold(f64::MAX, f64::min);
        this.crash(&unforced, &backlog);
        start_seconds
    }

    fn row(&self, work: &str, figures: String, figure: (f64, &str), target: Target) {
        row(&format!("{work}, {}", name(self.records)), &figures, figure, target);
    }

    fn is_large(&self) -> bool {
        self.records >= LARGE_RECORDS
    }

    fn assert_roots(&self, nomt: &str, batch: &Batch) {
        assert_eq!([self.home.status()["state_root"].as_str().unwrap(), nomt], [&batch.root; 2]);
    }

    /// Returns the most that chain.redb took meanwhile, in MiB.
    fn import(&self, churn: &Batch, qmdb: Rival) -> f64 {
        if self.is_large() {
            cool(&self.home.dir);
            _ = (self.nomt.cool(), qmdb.cool());
        }
        let (ours, running_mib) = std::thread::scope(|scope| {
            let (import, mut most) =
                (scope.spawn(|| timed(&self.home, &["import", &churn.blocks])), 0f64);
            while !import.is_finished() {
                most = most.max(size(&self.home));
                std::thread::sleep(Duration::from_millis(10));
            }
            (import.join().unwrap(), most)
        });
        let [nomt, qmdb] = [&self.nomt, &qmdb].map(|rival| rival.run("apply", &[&churn.changes]));
        self.assert_roots(&nomt.root, churn);

        let against = |theirs: f64, name| {
            let (ours, theirs) = (rate(BLOCKS, ours.seconds), rate(BLOCKS, theirs));
            (format!("{ours:.0} changes/s; {name} {theirs:.0}"), (ours / theirs, "×"))
        };
        let (figures, ratio) = against(nomt.seconds, "NOMT");
        self.row(
            "Churn by import",
            figures,
            ratio,
            AtLeast(if self.is_large() { 2.0 } else { 4.0 }),
        );
        let (figures, ratio) = against(qmdb.seconds, "QMDB");
        let unless_large = |target| if self.is_large() { Target::None } else { target };
        self.row("The same", figures, ratio, unless_large(AtLeast(1.0)));
        let [ours, nomt, qmdb] = [ours.peak_mib, nomt.peak_mib, qmdb.peak_mib];
        let figures = format!("{ours:.0} MiB; NOMT {nomt:.0}, QMDB {qmdb:.0}");
        let target = if self.is_large() { AtMost(1.0) } else { Target::None };
        self.row("Its peak memory, against NOMT's", figures, (ours / nomt, "×"), target);
        running_mib
    }

    /// Compacts a backup, so that the rows that follow meet the file as it was running.
    fn disk(&self, running: f64) {
        let copy = Home::empty();
        self.home.ok(&["backup", copy.dir.to_str().unwrap()]);
        copy.ok(&["compact"]);
        let compacted = size(&copy);
        let figures = format!("{running:.0} MiB; compacted {compacted:.0}");
        self.row("chain.redb while running", figures, (running / compacted, "×"), AtMost(2.5));
        copy.configure(json!({ "undo_window": 1 })).status();
        copy.ok(&["compact"]);
        let (ours, nomt) = (size(&copy), self.nomt.disk_mib());
        let figures = format!("{ours:.0} MiB; NOMT {nomt:.0}");
        self.row("Compacted, without undo data", figures, (ours / nomt, "×"), AtMost(1.25));
    }

    /// Posts each block, and waits until it is connected. The time runs on to the forced close.
    fn one_at_a_time(&self, batches: [&Batch; 2]) {
        let blocks = batches.map(|batch| blocks_in(&batch.blocks)).concat();
        if self.is_large() {
            cool(&self.home.dir);
        }
        let node = self.home.start(&[]);
        let ours = seconds(|| {
            for block in &blocks {
                assert_eq!(node.post("/v1/blocks", block).ok()["result"], "connected");
            }
            node.stop();
        });
        let changes = batches.map(|batch| std::fs::read(&batch.changes).unwrap()).concat();
        let nomt = self.nomt.run("apply", &[&self.home.write("changes", changes)]);
        self.assert_roots(&nomt.root, batches[1]);
        let [ours, nomt] = [ours, nomt.seconds].map(|time| rate(blocks.len(), time));
        let figures = format!("{ours:.0} changes/s; NOMT {nomt:.0}");
        self.row("One block at a time", figures, (ours / nomt, "×"), AtLeast(1.0));
    }

    fn disconnect(&self, kept: &Batch) {
        let ours = timed(&self.home, &["invalidate", &(kept.height + 1).to_string()]).seconds;
        let nomt = self.nomt.run("rollback", &[&UNDONE_BLOCKS.to_string()]);
        self.assert_roots(&nomt.root, kept);
        let figures = format!("{ours:.2} s; NOMT {:.2}", nomt.seconds);
        self.row("Disconnecting 64 blocks", figures, (nomt.seconds / ours, "×"), AtLeast(1.0));
    }

    /// Kills a node that has as much unforced work as it allows, and an import stored on top of it.
    fn crash(&self, singles: &Batch, backlog: &Batch) {
        let mark = self.home.status()["marks"][0].clone();
        self.home.ok(&["reconsider", mark.as_str().unwrap()]);
        let node = self.home.start(&[]);
        let (mut blocks, began) = (blocks_in(&singles.blocks).into_iter(), Instant::now());
        while began.elapsed() < UNFORCED_TIME
            && let Some(block) = blocks.next()
        {
            node.post("/v1/blocks", &block).ok();
        }
        let mut import = self.home.command(&["import", &singles.blocks, &backlog.blocks]);
        let mut import = import.stderr(Stdio::null()).spawn().unwrap();
        let height = |status: &Value, of: &str| status[of].as_u64().unwrap();
        let shown = eventually("a backlog is stored", || {
            let status = node.get("/v1/status").ok();
            (height(&status, "best_header_height") > singles.height + 500).then_some(status)
        });
        node.kill();
        assert!(!import.wait().unwrap().success(), "the import ended before the kill");
        let (node, status, seconds) = start(&self.home);
        node.stop();
        let [before, after] = [&shown, &status].map(|status| height(status, "height"));
        let unforced = before - height(&shown["durability"], "forced_height");
        let left = height(&status, "best_header_height") - after;
        let figures = format!(
            "{unforced} blocks were unforced; the tip is {:+}, with {left} to go",
            after as i64 - before as i64
        );
        self.row("Serving after `kill -9` in mid-import", figures, (seconds, " s"), AtMost(15.0));
    }
}
