//! The slowest use that we know of each class of instruction.

use crate::Case;

/// Runs `setup`, then `body` for ever. `$x` is 0, `$one` is 1, and `$tiny` is subnormal.
pub fn spin(name: &str, items: &str, setup: &str, body: &str) -> Case {
    let module = format!(
        r#"(module {items}
            (func (export "call")
              (local $x i32) (local $y i32) (local $one i32) (local $wide i64)
              (local $tiny f64) (local $float f64)
              (local.set $one (i32.const 1)) (local.set $wide (i64.const 3))
              (local.set $tiny (f64.const 0x1.8p-1060))
              {setup} (loop $spin {body} (br $spin))))"#
    );
    Case::calling(name, module)
}

/// Steps `$x` through every i32, in an order that no predictor follows.
const NEXT: &str =
    "(local.tee $x (i32.add (i32.mul (local.get $x) (i32.const 1664525)) (i32.const 1013904223)))";

/// The top `bits` bits of the next `$x`.
fn random(bits: u32) -> String {
    format!("(i32.shr_u {NEXT} (i32.const {}))", 32 - bits)
}

/// Links one word in every `stride` bytes of 128 MiB into a single cycle in scattered order.
fn chain(stride: u32) -> String {
    let mask = (1 << 27) - 1;
    format!(
        "(loop $link
           (i32.store (local.get $x) (local.tee $x (i32.and (i32.const {mask})
             (i32.add (i32.mul (local.get $x) (i32.const 1664525)) (i32.const {})))))
           (br_if $link (local.get $x)))",
        12345 * stride
    )
}

pub fn cases() -> Vec<Case> {
    [arithmetic(), control(), calls(), memory()].into_iter().flatten().collect()
}

fn arithmetic() -> Vec<Case> {
    let chained = |name, start: &str, step: &str, end: &str| {
        spin(
            name,
            "(global $g (mut i32) (i32.const 0))",
            "",
            &[start, &step.repeat(100), end].concat(),
        )
    };
    let (float, tiny) = ("local.set $float", "local.get $tiny ");
    vec![
        chained("integer: unary", "local.get $x ", "i32.popcnt i32.clz ", "local.set $x"),
        chained("integer: globals", "", "global.get $g global.set $g ", ""),
        chained("integer: divide", "", "i64.const -1 local.get $wide i64.div_u drop ", ""),
        chained("float: subnormal divide", tiny, "f64.const 1.0000001 f64.div ", float),
        chained("float: square root", tiny, "f64.sqrt ", float),
        chained("float: rounding", tiny, "f64.nearest f64.ceil ", float),
        chained("float: conversions", tiny, "i64.trunc_sat_f64_u f64.convert_i64_u ", float),
    ]
}

fn control() -> Vec<Case> {
    let coin_tosses: String = (8..32)
        .map(|bit| format!("(if (i32.and (local.get $x) (i32.const {})) (then nop))", 1u32 << bit))
        .collect();
    let targets: String = (0..16_384).map(|target| format!("{} ", target % 2000)).collect();
    let (open, close) = ("block ".repeat(2000), "end br $spin ".repeat(2000));
    let carry = "local.get $x local.get $y local.get $one local.get $x
        block (param i32 i32 i32 i32) (result i32 i32 i32 i32) br 0 end
        local.set $y local.set $x local.set $y local.set $x ";
    vec![
        spin("branch: empty loop", "", "", ""),
        spin("branch: one-unit stretches", "", "", &"(loop)".repeat(80_000)),
        spin("branch: unpredictable", "", "", &format!("(drop {NEXT}) {coin_tosses}")),
        spin("branch: table", "", "", &format!("{open} {} br_table {targets} {close}", random(14))),
        spin("branch: blocks, which are free", "", "", &"(block)".repeat(80_000)),
        spin("branch: carrying values", "", "", &carry.repeat(100)),
    ]
}

fn calls() -> Vec<Case> {
    let callee = |locals| format!("(func $f (local {}))", "i64 ".repeat(locals));
    let count = 1 << 13;
    let indices: String = (0..8 * count).map(|index| format!("{} ", index % count)).collect();
    let padded = format!("(func return) (func {})", "(loop)".repeat(8)).repeat(count / 2);
    let many = format!("(table funcref (elem {indices})) {padded}");
    let deep = "(func $f (param i32)
        (if (local.get 0) (then (call $f (i32.sub (local.get 0) (i32.const 1))))))";
    vec![
        spin("call: direct", &callee(0), "", &"(call $f)".repeat(100)),
        spin("call: 8,192 locals", &callee(8192), "", "(call $f)"),
        spin("call: deep", deep, "", "(call $f (i32.const 3000))"),
        spin("call: indirect, scattered", &many, "", &format!("(call_indirect {})", random(16))),
    ]
}

fn memory() -> Vec<Case> {
    let all = "(memory 2048)";
    let chase = format!("local.get $x {} local.set $x", "i32.load ".repeat(100));
    let scatter: String = (0..32)
        .map(|n| format!("(i64.store offset={} (local.get $y) (i64.const 1))", n * 2_000_064 + 60))
        .collect();
    let somewhere = format!("(i32.and {} (i32.const -64))", random(26));
    let copy = |bytes| format!("(memory.copy {0} {0} (i32.const {bytes}))", random(26));
    let table = "(table 65536 funcref) (func $f) (elem declare func $f)";
    let once = |name, items: &str, body: &str| spin(name, items, &format!("{body} return"), "");
    let touch = "(loop $page
        (i32.store (local.get $x) (i32.load (local.get $x)))
        (br_if $page (i32.lt_u (local.tee $x (i32.add (local.get $x) (i32.const 4096)))
                               (i32.shl (memory.size) (i32.const 16)))))";
    vec![
        spin("memory: dependent loads, every line", all, &chain(64), &chase),
        spin("memory: dependent loads, across lines", all, &straddling_chain(), &straddle(&chase)),
        spin("memory: scattered stores", all, "", &format!("(local.set $y {somewhere}) {scatter}")),
        spin("memory: small copies", all, "", &copy(7)),
        spin("memory: 1 KiB copies", all, "", &copy(1024)),
        spin("memory: large copies", all, "", &copy(60 << 20)),
        spin(
            "memory: fill",
            all,
            "",
            "(memory.fill (i32.const 0) (local.get $x) (i32.const 0x8000000))",
        ),
        once("memory: touching new pages", all, touch),
        once("memory: growing at once", "(memory 0)", "(drop (memory.grow (i32.const 2048)))"),
        once(
            "memory: growing by pages",
            "(memory 0)",
            "(loop $grow (br_if $grow (i32.ge_s (memory.grow (i32.const 1)) (i32.const 0))))",
        ),
        spin(
            "table: fill",
            table,
            "",
            "(table.fill (i32.const 0) (ref.func $f) (i32.const 65536))",
        ),
        spin(
            "table: get and set",
            table,
            "",
            &format!("(table.set {0} (table.get {0}))", random(16)),
        ),
        once("table: instantiating", &"(table 65536 funcref)".repeat(4), ""),
    ]
}

/// As [`chain`], with every word split between two cache lines.
fn straddling_chain() -> String {
    chain(128).replace("i32.store", "i32.store offset=62")
}

fn straddle(chase: &str) -> String {
    chase.replace("i32.load", "i32.load offset=62")
}
