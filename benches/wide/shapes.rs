//! Importing, undoing and redoing blocks that are unlike the churn which the node is tuned on.

use fastrand::Rng;
use serde_json::{Value, json};
use ting::programs::kv::Op;

use crate::support::maker::Maker;
use crate::support::process::Home;
use crate::support::timed;

struct Shape {
    name: &'static str,
    /// At the smaller size.
    blocks: u64,
    transactions: u64,
    /// In each transaction.
    ops: u64,
    /// Is given how many operations the whole chain has.
    op: fn(&mut Rng, u64) -> Op,
    config: Value,
}

fn fill(key: u64, length: u32, rng: &mut Rng) -> Op {
    Op::Fill { key: key.to_le_bytes().into(), length, byte: rng.u8(..) }
}

/// Each record is written twice on average.
fn write<const BYTES: u32>(rng: &mut Rng, ops: u64) -> Op {
    fill(rng.u64(..=ops / 2), BYTES, rng)
}

fn shapes() -> Vec<Shape> {
    let shape = |name, [blocks, transactions, ops]: [u64; 3], op| Shape {
        name,
        blocks,
        transactions,
        ops,
        op,
        config: json!({}),
    };
    let zipf = |rng: &mut Rng, ops| fill((ops as f64).powf(rng.f64()) as u64, 32, rng);
    let add =
        |rng: &mut Rng, ops| Op::Add { key: rng.u64(..ops / 2).to_le_bytes().into(), amount: 1 };
    let topic = |rng: &mut Rng, _| Op::Emit { payload: rng.u128(..).to_le_bytes().repeat(3) };
    let churn = [100, 1, 1_000];
    vec![
        shape("32-byte values", churn, write::<32>),
        Shape {
            config: json!({ "db_cache_mib": 16 }),
            ..shape("The same, `db_cache_mib` 16", churn, write::<32>)
        },
        shape("Zipf keys", churn, zipf),
        shape("One key, once a block", [4_000, 1, 1], |rng, _| fill(0, 32, rng)),
        shape("One write a block", [4_000, 1, 1], write::<32>),
        shape("Counters, read and written", churn, add),
        shape("5,000 transactions a block", [10, 5_000, 1], write::<32>),
        shape("100,000 writes a block", [1, 1, 100_000], write::<32>),
        shape("Empty values", churn, write::<0>),
        shape("300-byte values", churn, write::<300>),
        shape("5 KiB values", [100, 1, 100], write::<{ 5 << 10 }>),
        shape("100 KiB values", [50, 1, 10], write::<{ 100 << 10 }>),
        shape("100 MiB values", [1, 1, 1], write::<{ 100 << 20 }>),
        shape("Events, each of its own topic", [50, 1, 2_000], topic),
        shape("Events of one topic", [50, 1, 2_000], |_, _| Op::Emit { payload: vec![7; 48] }),
    ]
}

/// Microseconds an operation to import, to undo and to redo, and the peak memory of the three.
fn measure(shape: &Shape, blocks: u64) -> [f64; 4] {
    let (home, mut maker, mut rng) = (Home::dev(), Maker::dev(), Rng::with_seed(2));
    let (file, ops) = (home.scratch("blocks.dat"), blocks * shape.transactions * shape.ops);
    maker.write_to(&file);
    let mut block = |_| {
        let mut transaction =
            |_| maker.kv(&(0..shape.ops).map(|_| (shape.op)(&mut rng, ops)).collect::<Vec<_>>());
        let transactions = (0..shape.transactions).map(&mut transaction).collect();
        maker.block_of(transactions, vec![])
    };
    let first = (0..blocks).map(&mut block).collect::<Vec<_>>()[0].to_string();
    maker.close();
    home.configure(shape.config.clone());
    let runs = [["import", &file], ["invalidate", &first], ["reconsider", &first]]
        .map(|command| timed(&home, &command));
    assert_eq!(home.status()["state_root"], maker.tip.state_root.to_string());
    let [import, undo, redo] = runs.each_ref().map(|run| run.seconds * 1e6 / ops as f64);
    [import, undo, redo, runs.iter().map(|run| run.peak_mib).fold(0.0, f64::max)]
}

pub fn run() {
    println!(
        "| Blocks with | Operations | Import, µs each | Undo | Redo | Peak MiB |\n|---|---|---|---|---|---|"
    );
    for shape in shapes() {
        let (small, large) = (measure(&shape, shape.blocks), measure(&shape, 10 * shape.blocks));
        print!("| {} | {} |", shape.name, shape.blocks * shape.transactions * shape.ops);
        for (small, large) in small.into_iter().zip(large) {
            let decimals = usize::from(small < 20.0);
            print!(" {small:.decimals$} → {large:.decimals$} |");
        }
        println!();
    }
}
