//! Empty blocks: the rate of importing them, and what a restart then takes in time and memory.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

use ting::internals::protocol::EMPTY_BLOCK_BYTES;

use crate::Target::{AtLeast, AtMost};
use crate::inputs::{self, EMPTY_BLOCKS as BLOCKS};
use crate::support::process::Home;
use crate::support::{memory_mib, seconds, start, timed};
use crate::{row, timed_row};

const TENTH: u64 = BLOCKS / 10;
const PROBE_SYNCS: u32 = 2_000;

pub fn run() {
    let tenths: Vec<_> = inputs::empty_tenths().into_iter().map(|batch| batch.blocks).collect();
    let (short, long) = (Home::dev(), Home::dev());
    let synced = syncs_a_second(&Home::empty());
    let measure = |home: &Home| {
        let (seconds, first, last) = import(home, &tenths);
        let rate = (format!("one write and sync a block: {synced:.0}/s"), BLOCKS as f64 / seconds);
        (rate, (format!("{last:.2} s, {first:.2} s"), last / first))
    };
    let ((rate, slowing), least) = (measure(&long), (25.0 * synced).min(30_000.0).round());
    let again = || measure(&Home::dev());
    timed_row("Importing 1M empty blocks", "/s", AtLeast(least), rate, || again().0);
    timed_row("Its last tenth against its first", "×", AtMost(1.5), slowing, || again().1);

    timed(&short, &["import", &tenths[0]]);
    let mut memory = 0f64;
    let mut starts = || {
        let mut best = [f64::MAX; 2];
        for (home, which) in [(&short, 0), (&long, 1)].repeat(9) {
            let (node, _, seconds) = start(home);
            best[which] = best[which].min(seconds);
            if which == 1 {
                memory = memory.max(memory_mib(node.child.id(), "VmRSS").unwrap());
            }
            node.stop();
        }
        let [short, long] = best;
        (format!("{:.0} ms, {:.0} ms", long * 1e3, short * 1e3), long / short)
    };
    let work = "Start to first status, 1M against 0.1M blocks";
    timed_row(work, "×", AtMost(1.2), starts(), starts);
    row("Memory after a restart, 1M blocks", "", (memory, " MiB"), AtMost(64.0));
}

/// What the disk allows a node that syncs each frame by itself.
fn syncs_a_second(scratch: &Home) -> f64 {
    let mut file = File::create(scratch.scratch("probe")).unwrap();
    let frame = [1; EMPTY_BLOCK_BYTES as usize + 40];
    let mut append = |_| file.write_all(&frame).and_then(|()| file.sync_data()).unwrap();
    f64::from(PROBE_SYNCS) / seconds(|| (0..PROBE_SYNCS).for_each(&mut append))
}

/// The seconds of one import into a running node, to its forced close, and of its first and last
/// tenths. Those are read off the tip's height, which is taken to rise evenly within a step.
fn import(home: &Home, files: &[String]) -> (f64, f64, f64) {
    let arguments: Vec<_> =
        ["import"].into_iter().chain(files.iter().map(String::as_str)).collect();
    let (node, began, mut moves) = (home.start(&[]), Instant::now(), vec![(0, 0.0)]);
    std::thread::scope(|scope| {
        let import = scope.spawn(|| timed(home, &arguments));
        while moves.last().unwrap().0 < BLOCKS {
            let finished = import.is_finished();
            let height = node.get("/v1/tips").ok()["items"][0]["height"].as_u64().unwrap();
            assert!(!finished || height == BLOCKS);
            if height > moves.last().unwrap().0 {
                moves.push((height, began.elapsed().as_secs_f64()));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    });
    node.stop();
    let seconds = began.elapsed().as_secs_f64();
    let reached = |height| {
        let after = moves.partition_point(|(reached, _)| *reached < height);
        let ((low, from), (high, to)) = (moves[after - 1], moves[after]);
        from + (to - from) * (height - low) as f64 / (high - low) as f64
    };
    (seconds, reached(TENTH), reached(BLOCKS) - reached(BLOCKS - TENTH))
}
