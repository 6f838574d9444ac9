//! Memory while one block's undo data is gigabytes, and the largest records and blocks.
//!
//! `cargo bench --bench large_values -- [RECORDS]`. It needs about 25 GiB of disk.

#![allow(clippy::unwrap_used, clippy::panic)]

mod support;

use std::time::{Duration, Instant};

use serde_json::json;
use support::maker::Maker;
use support::process::Home;
use support::{memory_mib, sizes};
use ting::programs::kv::Op;

fn fill(key: u64, length: u32) -> Op {
    Op::Fill { key: key.to_string().into(), length, byte: key as u8 | 1 }
}

/// A chain that writes the records, four to a block.
fn written(path: &str, records: u64) -> Maker {
    let mut maker = Maker::dev();
    maker.write_to(path);
    (0..records / 4)
        .for_each(|block| _ = maker.block(&[0, 1, 2, 3].map(|key| fill(4 * block + key, 4 << 20))));
    maker
}

fn main() {
    deleting_block(sizes(&[1_000])[0]);
    largest();
}

fn deleting_block(records: u64) {
    let home = Home::dev();
    home.configure(json!({ "db_cache_mib": 64, "undo_window": 2 }));
    let [writes, deletes, later, rival] =
        ["writes", "deletes", "later", "rival"].map(|name| home.scratch(name));
    let mut other = written(&writes, records);
    let full_root = other.tip.state_root;
    other.write_to(&rival);
    (0..5).for_each(|_| _ = other.block(&[]));
    other.close();
    let mut maker = written(&writes, records);
    maker.write_to(&deletes);
    let deleting = maker
        .block(
            &(0..records).map(|key| Op::Delete { key: key.to_string().into() }).collect::<Vec<_>>(),
        )
        .to_string();
    maker.write_to(&later);
    (0..3).for_each(|_| _ = maker.block(&[]));
    maker.close();
    let empty_root = maker.tip.state_root;

    let node = home.start(&[]);
    println!("| {records} records of 4 MiB, `db_cache_mib` 64 | Time | Peak memory so far |");
    println!("|---|---|---|");
    let phases = [
        ("Written, four to a block", ["import", &writes], full_root),
        ("Deleted by one block", ["import", &deletes], empty_root),
        ("That block undone", ["invalidate", &deleting], full_root),
        ("Redone", ["reconsider", &deleting], empty_root),
        ("Its undo data pruned", ["import", &later], empty_root),
        ("Reached by a replay, and undone", ["import", &rival], full_root),
    ];
    for (phase, args, root) in phases {
        let began = Instant::now();
        home.ok(&args);
        let pruned = |status: &serde_json::Value| {
            status["undo_pruned"].as_u64() >= status["height"].as_u64().map(|height| height - 2)
        };
        while !Some(home.status())
            .is_some_and(|status| status["state_root"] == root.to_string() && pruned(&status))
        {
            std::thread::sleep(Duration::from_millis(50));
        }
        println!(
            "| {phase} | {:.1} s | {:.0} MiB |",
            began.elapsed().as_secs_f64(),
            memory_mib(node.child.id(), "VmHWM").unwrap()
        );
    }
    assert!(node.stop().contains("replaying the chain from genesis"));
}

fn largest() {
    let (home, mut maker) = (Home::dev(), Maker::dev());
    let file = home.scratch("largest.dat");
    maker.write_to(&file);
    maker.block(&[fill(7, 100 << 20)]);
    let deleting = maker.block(&[Op::Delete { key: "7".into() }]).to_string();
    maker.block_of(vec![], vec![9; 130 << 20]);
    maker.block(&[]);
    maker.close();

    let node = home.start(&[]);
    home.ok(&["import", &file]);
    let frames = [1, 2].map(|number| {
        std::fs::metadata(home.dir.join(format!("blocks/{number:08}.dat"))).unwrap().len() - 40
    });
    assert_eq!(frames, [(130 << 20) + 342, 342]);
    assert_eq!(node.get("/v1/blocks/3/raw").body.len(), (130 << 20) + 302);
    home.ok(&["invalidate", &deleting]);
    assert!(node.get("/v1/programs/kv/records/37/raw").body == vec![7; 100 << 20]);
    println!(
        "\nA record of 100 MiB was stored, deleted, undone and read back, and a block of 130 MiB is alone in its segment."
    );
    node.stop();
    home.ok(&["verify"]);
}
