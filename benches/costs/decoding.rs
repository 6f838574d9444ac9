//! The modules that take the most time and memory to decode, for their size.

use std::process::Command;

use ting::programs::{coin, kv};

use crate::Case;
use crate::world::World;

/// Begins the argument that makes this binary weigh one shape.
pub const WEIGH: &str = "weigh:";

fn shapes() -> Vec<(&'static str, Vec<u8>)> {
    let module = |items: String| {
        wat::parse_str(format!(r#"(module {items} (func (export "call")))"#)).unwrap()
    };
    let function = |body: String| module(format!("(memory 0) (func (local $x i32) {body})"));
    let numbered = |count, item: &dyn Fn(u32) -> String| module((0..count).map(item).collect());
    let four = "i32 i32 i32 i32";
    let values = |count| "local.get $x ".repeat(count);
    let distinct_type = |n: u32| {
        let params: String = (0..5)
            .map(|at| ["i32 ", "i64 ", "f32 ", "f64 "][(n >> (2 * at)) as usize & 3])
            .collect();
        format!("(type (func (param {params})))")
    };
    let nested_table = format!(
        "{} {} br_table {} {} drop drop drop drop ",
        format!("block (result {four}) ").repeat(2000),
        values(6),
        (0..16_000).map(|target| format!("{} ", target % 128)).collect::<String>(),
        "end ".repeat(2000)
    );
    let wide = format!("(func $f (param {}))", "i32 ".repeat(32));
    let four_to_four = format!("(func $f (param {four}) (result {four}) unreachable)");
    vec![
        ("empty", module(String::new())),
        ("kv", kv::CODE.to_vec()),
        ("coin", coin::CODE.to_vec()),
        ("from Rust", include_bytes!("../../tests/fixtures/programs/words.wasm").to_vec()),
        ("functions", module("(func)".repeat(16_000))),
        ("types", numbered(1000, &distinct_type)),
        ("imports", module(r#"(import "ting" "height" (func (result i64)))"#.repeat(64))),
        ("globals", module("(global i32 (i32.const 0))".repeat(1024))),
        ("exports", numbered(1000, &|n| format!(r#"(export "{n:x}" (func 0))"#))),
        ("data segments", module(r#"(data "")"#.repeat(4096))),
        ("data", module(format!(r#"(data "{}")"#, "x".repeat(1_000_000)))),
        ("element segments", module("(elem func)".repeat(4096))),
        ("elements", module(format!("(elem func {})", "0 ".repeat(200_000)))),
        ("locals", module(format!("(func (local {}))", "i32 ".repeat(8192)))),
        ("parameters", module(format!("(func (param {}))", "i32 ".repeat(32)).repeat(16_000))),
        ("loops", function("(loop)".repeat(80_000))),
        ("nesting", function(("loop ".repeat(2000) + &"end ".repeat(2000)).repeat(40))),
        ("unary", function(format!("local.get $x {} drop", "i32.clz ".repeat(250_000)))),
        ("growing", function(format!("local.get $x {} drop", "memory.grow ".repeat(120_000)))),
        ("branches", function((values(500) + &"br_if 0 ".repeat(500)).repeat(120))),
        (
            "branches with values",
            function(format!(
                "block (result {four}) {} {} br 0 end return",
                values(5),
                "local.get $x br_if 0 ".repeat(60_000)
            )),
        ),
        ("branch tables", function(nested_table.repeat(10))),
        (
            "blocks over operands",
            function(format!("{} {} return", values(500), "(loop)".repeat(80_000))),
        ),
        (
            "locals over operands",
            function(format!("{} {} return", values(500), "local.tee $x ".repeat(120_000))),
        ),
        (
            "calls",
            module(format!(
                "{four_to_four} (func (local $x i32) {} {} return)",
                values(4),
                "call $f ".repeat(120_000)
            )),
        ),
        ("dead calls", module(format!("{wide} (func unreachable {})", "call $f ".repeat(120_000)))),
    ]
}

pub fn cases() -> Vec<Case> {
    let both = |(shape, module): (&str, Vec<u8>)| {
        [("call", false), ("deploy", true)].map(|(action, deploys)| Case {
            name: format!("decode on {action}: {shape}"),
            module: module.clone(),
            deploys,
        })
    };
    // `coin` traps on an empty input, and is here only to be weighed.
    shapes().into_iter().filter(|(shape, _)| *shape != "coin").flat_map(both).collect()
}

/// Compares the memory that the cache counts with what it takes. Each shape gets a new process,
/// whose allocator has no freed memory to hide growth in.
pub fn report_footprints() {
    println!("\n{:<24} {:>8} {:>10} {:>10}", "decoded program", "module", "resident", "counted");
    for (shape, module) in shapes() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &module).unwrap();
        let mut command = Command::new(std::env::current_exe().unwrap());
        let output = command.arg(format!("{WEIGH}{}", file.path().display())).output().unwrap();
        print!("{shape:<24} {:>8} {}", module.len(), String::from_utf8_lossy(&output.stdout));
    }
}

/// Fills half the cache with variants of a module, and prints the bytes that each one takes.
pub fn weigh(path: &str) {
    let module = std::fs::read(path).unwrap();
    let world = World::new();
    let cache_variant = |number: usize| {
        let code = [&module[..], &[0, 9, 0], &(number as u64).to_le_bytes()].concat();
        world.run().apply(&crate::world::deploy(&code)).unwrap();
    };
    cache_variant(0);
    let (before, counted) = (resident_bytes(), world.vm.cached_bytes());
    let copies = ((128 << 20) / counted).max(1);
    (1..=copies).for_each(cache_variant);
    println!("{:>10} {counted:>10}", resident_bytes().saturating_sub(before) / copies);
}

fn resident_bytes() -> usize {
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
    statm.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * rustix::param::page_size()
}
