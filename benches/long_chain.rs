//! Empty blocks: the rate of importing them, and what a restart then takes in time and memory.
//!
//! `cargo bench --bench long_chain -- [BLOCKS…]`

#![allow(clippy::unwrap_used, clippy::panic)]

mod support;

use std::time::Instant;

use serde_json::json;
use support::maker::Maker;
use support::process::Home;
use support::{memory_mib, sizes, timed};

fn main() {
    println!(
        "| Blocks | `undo_window` | Imported a second | Peak memory | `held_headers` | Start to first answer | Memory after a restart |"
    );
    println!("|---|---|---|---|---|---|---|");
    for blocks in sizes(&[100_000, 1_000_000]) {
        let (scratch, mut maker) = (Home::empty(), Maker::dev());
        maker.write_to(scratch.scratch("chain.dat"));
        (0..blocks).for_each(|_| _ = maker.block(&[]));
        maker.close();
        for window in [43_200, 0] {
            let home = Home::dev();
            let import = timed(
                home.configure(json!({ "undo_window": window })),
                &["import", &scratch.scratch("chain.dat")],
            );
            let restart = || {
                let began = Instant::now();
                let node = home.start(&[]);
                let status = node.get("/v1/status").ok();
                let measured =
                    (began.elapsed(), memory_mib(node.child.id(), "VmRSS").unwrap(), status);
                node.stop();
                measured
            };
            let (start, memory, status) =
                (0..5).map(|_| restart()).min_by_key(|(start, ..)| *start).unwrap();
            assert_eq!(status["height"], blocks);
            println!(
                "| {blocks} | {window} | {:.0} | {:.0} MiB | {} | {} ms | {memory:.1} MiB |",
                blocks as f64 / import.seconds,
                import.peak_mib,
                status["held_headers"],
                start.as_millis(),
            );
        }
    }
}
