//! A reorganization past the undo window, while a client asks for the status all the time.
//!
//! `cargo bench --bench reorganization -- [BLOCKS REPLACED…]`

#![allow(clippy::unwrap_used, clippy::panic)]

mod support;

use std::time::{Duration, Instant};

use support::maker::Maker;
use support::process::Home;
use support::{memory_mib, sizes, timed};
use ting::programs::kv::Op;

const SHARED_BLOCKS: u64 = 1_000;

/// Writes a branch whose blocks each change two records. Returns its last root.
fn branch(path: &str, branch: u64, blocks: u64) -> String {
    let mut maker = Maker::dev();
    maker.write_to(path);
    for height in 1..=SHARED_BLOCKS + blocks {
        maker.branch = if height > SHARED_BLOCKS { branch } else { 0 };
        let put = |key: u64| Op::Put {
            key: key.to_le_bytes().into(),
            value: [height, maker.branch].map(u64::to_le_bytes).concat(),
        };
        maker.block(&[put(height % 10), put((height * 7_919 + maker.branch) % 50_000)]);
    }
    maker.close();
    maker.tip.state_root.to_string()
}

fn main() {
    println!("| Blocks replaced | Replay | Time | Peak memory | Status answers | Slowest |");
    println!("|---|---|---|---|---|---|");
    for blocks in sizes(&[100_000]) {
        let (home, fresh) = (Home::dev(), Home::dev());
        let (losing, winning) = (home.scratch("losing.dat"), home.scratch("winning.dat"));
        branch(&losing, 1, blocks);
        let root = branch(&winning, 2, blocks + 1);
        timed(&home, &["import", &losing]);
        timed(&fresh, &["import", &winning]);

        let node = home.start(&[]);
        let (mut answers, mut slowest, mut replayed) = (0, Duration::ZERO, false);
        let run = std::thread::scope(|scope| {
            let import = scope.spawn(|| timed(&home, &["import", &winning]));
            while !import.is_finished() {
                let asked = Instant::now();
                replayed |= !node.get("/v1/status").ok()["replaying"].is_null();
                (answers, slowest) = (answers + 1, slowest.max(asked.elapsed()));
                std::thread::sleep(Duration::from_millis(10));
            }
            import.join().unwrap()
        });
        assert_eq!(
            (home.tip_and_root(), home.status()["state_root"].clone()),
            (fresh.tip_and_root(), root.into())
        );
        let peak_mib = memory_mib(node.child.id(), "VmHWM").unwrap();
        node.stop();
        assert_eq!(home.status()["reorganization"]["replaced"], blocks);
        home.ok(&["verify"]);
        let replayed = if replayed { "yes" } else { "no" };
        println!(
            "| {blocks} | {replayed} | {:.1} s | {peak_mib:.0} MiB | {answers} | {} ms |",
            run.seconds,
            slowest.as_millis()
        );
    }
}
