//! Which modules are refused, and where a running program is stopped.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use ting::internals::protocol::Transaction;
use ting::internals::vm::{Outcome, THREAD_STACK_BYTES, Trap, bounds};
use ting::programs::{coin, kv};

use crate::compilers::{COUNTER, GREETER};
use crate::world::{World, call, deploy, id_of};

fn module(items: &str, body: &str) -> Vec<u8> {
    wat::parse_str(format!(r#"(module {items} (func $call (export "call") {body}))"#)).unwrap()
}

fn refusal(code: &[u8]) -> Option<String> {
    let outcome = World::new().send(deploy(code));
    assert!([0, Trap::ModuleRefused as u8].contains(&outcome.receipt.status), "{:?}", outcome.trap);
    outcome.trap
}

fn run(items: &str, body: &str) -> Outcome {
    let mut world = World::new();
    let program = world.deploy(module(items, body));
    world.send(call(program, []))
}

/// Deploying at the limit shows that wasmi's own limits lie further out.
#[test]
fn a_module_at_each_limit_is_accepted_and_one_past_it_is_refused() {
    use bounds::*;
    let items = |item: &'static str, others: usize| move |n| module(&item.repeat(n - others), "");
    let func = |list: &'static str| {
        move |n| module(&format!("(func ({list} {}) unreachable)", "i32 ".repeat(n)), "")
    };
    let exports = |n| (1..n).map(|n| format!(r#"(export "{n}" (func 0))"#)).collect::<String>();
    let block = |n| format!("unreachable (block (param {}) unreachable)", "i32 ".repeat(n));
    let crowded = |n| {
        format!("(local {}) {} return", "i32 ".repeat(LOCALS as usize), "local.get 0 ".repeat(n))
    };
    // Stretches of one instruction, which metering lengthens, and `nop`s to make up the size.
    let long = |n: usize| "(loop)".repeat((n - 2) / 3) + &"nop ".repeat((n - 2) % 3);
    let padded = |n: usize| {
        let empty = module(&format!(r#"(data "{}")"#, "x".repeat(20_000)), "").len() - 20_000;
        module(&format!(r#"(data "{}")"#, "x".repeat(n - empty)), "")
    };
    type Make<'a> = &'a dyn Fn(usize) -> Vec<u8>;
    let cases: [(u64, &str, Make); 20] = [
        (MODULE_BYTES, "bytes in the module", &padded),
        (TYPES, "types", &items("(type (func))", 0)),
        (IMPORTS, "imports", &items(r#"(import "ting" "height" (func (result i64)))"#, 0)),
        (FUNCTIONS, "functions", &items("(func)", 1)),
        (TABLES, "tables", &items("(table 1 funcref)", 0)),
        (GLOBALS, "globals", &items("(global i32 (i32.const 0))", 0)),
        (EXPORTS, "exports", &|n| module(&exports(n), "")),
        (SEGMENTS, "element segments", &items("(elem func)", 0)),
        (SEGMENTS, "data segments", &items(r#"(data "")"#, 0)),
        (NAME_BYTES, "bytes in an export's name", &|n| {
            module(&format!(r#"(func (export "{}"))"#, "x".repeat(n)), "")
        }),
        (PARAMETERS, "parameters", &func("param")),
        (RESULTS, "results", &func("result")),
        (RESULTS, "parameters of a block", &|n| module("", &block(n))),
        (LOCALS, "locals in a function", &func("local")),
        (OPERANDS, "operands on a function's stack", &|n| module("", &crowded(n))),
        (BODY_BYTES, "bytes in a function", &|n| module("", &long(n))),
        (NESTING, "nested blocks", &|n| {
            module("", &("loop ".repeat(n - 1) + &"end ".repeat(n - 1)))
        }),
        (BRANCH_TARGETS, "branch targets", &|n| {
            module("", &format!("i32.const 0 br_table 0 {}", "0 ".repeat(n)))
        }),
        (PAGES, "pages of memory", &|n| module(&format!("(memory {n})"), "")),
        (TABLE_ELEMENTS, "elements in a table", &|n| module(&format!("(table {n} funcref)"), "")),
    ];
    for (limit, what, make) in cases {
        assert_eq!(refusal(&make(limit as usize)), None, "{what}");
        let expected = format!("module refused: {} {what}, over the limit of {limit}", limit + 1);
        assert_eq!(refusal(&make(limit as usize + 1)), Some(expected));
    }
}

#[test]
fn a_refusal_names_its_cause() {
    let many_locals = format!("(func (local {}))", "i32 ".repeat(8000)).repeat(2);
    let cases = [
        (Vec::new(), "not a WebAssembly binary"),
        (b"\0asm\x0d\0\x01\0".to_vec(), "not valid WebAssembly"),
        (wat::parse_str("(module)").unwrap(), "must export `call`"),
        (module(r#"(func (export "init") (param i32))"#, ""), "must export `init`"),
        (module(r#"(import "wasi" "exit" (func))"#, ""), "imports wasi.exit"),
        (module(r#"(import "ting" "height" (func))"#, ""), "ting.height must be a function"),
        (module(r#"(import "ting" "height" (memory 1))"#, ""), "ting.height must be a function"),
        (module(r#"(func (export "ting:start"))"#, ""), "is reserved"),
        (module(&many_locals, ""), "too many locals"),
        (module("", "i32.const 0"), "type mismatch"),
        // What instrumentation adds is out of a module's reach.
        (module("", "i64.const 9 global.set 0"), "unknown global"),
        (module("", "i32.const 0 local.set 0"), "unknown local"),
        (module("", "call 1"), "unknown function"),
        (module("", "table.size 0 drop"), "unknown table"),
        // Features that we leave out.
        (module("", "v128.const i64x2 0 0 drop"), "SIMD"),
        (module("", "return_call 0"), "tail call"),
        (module("(memory 1) (memory 1)", ""), "multiple memories"),
        (module("(memory i64 1)", ""), "memory64"),
        (module("(memory 1 1 shared)", ""), "threads"),
        (module("(tag)", ""), "exceptions"),
        (module("(type (struct))", ""), "gc"),
        (module("(global i32 (i32.add (i32.const 1) (i32.const 1)))", ""), "non-constant"),
    ];
    for (code, cause) in cases {
        let why = refusal(&code).unwrap();
        assert!(why.contains(cause) && !why.contains("interpreter"), "{why}, not {cause}");
    }
}

#[test]
fn each_fault_has_its_trap_code() {
    let table = "(table 2 funcref) (elem (i32.const 0) $call)";
    let zero = "(i32.const 0)";
    let cases = [
        ("unreachable".into(), Trap::Aborted),
        ("(drop (i32.load (i32.const 65533)))".into(), Trap::MemoryAccess),
        (format!("(memory.copy {zero} (i32.const 1) (i32.const 65536))"), Trap::MemoryAccess),
        (format!("(memory.init 0 {zero} {zero} (i32.const 1))"), Trap::MemoryAccess),
        ("(call_indirect (i32.const 1))".into(), Trap::TableAccess),
        ("(call_indirect (i32.const 2))".into(), Trap::TableAccess),
        (format!("(drop (call_indirect (result i32) {zero}))"), Trap::TableAccess),
        ("(drop (table.get (i32.const 2)))".into(), Trap::TableAccess),
        ("(table.set (i32.const 2) (ref.null func))".into(), Trap::TableAccess),
        (format!("(table.copy {zero} {zero} (i32.const 3))"), Trap::TableAccess),
        (format!("(table.fill {zero} (ref.null func) (i32.const 3))"), Trap::TableAccess),
        (format!("(table.init 0 {zero} {zero} (i32.const 3))"), Trap::TableAccess),
        (format!("(drop (i32.div_u {zero} {zero}))"), Trap::Arithmetic),
        ("(drop (i32.div_s (i32.const 0x80000000) (i32.const -1)))".into(), Trap::Arithmetic),
        ("(drop (i32.trunc_f32_s (f32.const nan)))".into(), Trap::Arithmetic),
        ("(call $call)".into(), Trap::StackHeight),
        (format!("(call_indirect {zero})"), Trap::StackHeight),
        (format!("(local {}) (call $call)", "i64 ".repeat(8192)), Trap::StackHeight),
    ];
    for (body, trap) in cases {
        let outcome = run(&format!(r#"(memory 1) (data "") {table}"#), &body);
        assert_eq!(outcome.receipt.status, trap as u8, "{body}: {:?}", outcome.trap);
    }
    for (items, trap) in [
        (r#"(memory 0) (data (i32.const 0) "x")"#, Trap::MemoryAccess),
        ("(table 0 funcref) (elem (i32.const 0) $call)", Trap::TableAccess),
    ] {
        assert_eq!(World::new().send(deploy(&module(items, ""))).receipt.status, trap as u8);
    }
}

#[test]
fn the_stack_is_exactly_as_high_as_our_rule_says_and_comes_down_again() {
    let down = "(func $down (param i32)
        (if (local.get 0) (then (call $down (i32.sub (local.get 0) (i32.const 1))))))";
    // The entry has one operand; `$down` has a parameter and two operands.
    let frames = (bounds::STACK_HEIGHT - (bounds::FRAME_HEIGHT + 1)) / (bounds::FRAME_HEIGHT + 3);
    let twice = |frames: u64| format!("(call $down (i32.const {}))", frames - 1).repeat(2);
    assert_eq!(run(down, &twice(frames)).trap, None);
    assert_eq!(run(down, &twice(frames + 1)).receipt.status, Trap::StackHeight as u8);
}

#[test]
fn growth_past_a_limit_fails_without_a_trap() {
    let expect = |grow: &str, result| {
        format!("(if (i32.ne ({grow}) (i32.const {result})) (then unreachable))")
    };
    let body = [
        expect("memory.grow (i32.const 2)", -1),
        expect("memory.grow (i32.const 1)", 2047),
        expect("table.grow (ref.null func) (i32.const 2)", -1),
        expect("table.grow (ref.null func) (i32.const 1)", 65535),
    ];
    assert_eq!(run("(memory 2047) (table 65535 funcref)", &body.concat()).trap, None);
}

/// Grows, then calls itself. Returns how each level's call ended, innermost first.
fn recurse(pages: u64, grow: u64) -> Vec<u8> {
    let items = format!(
        r#"(import "ting" "own_id" (func $own_id (param i32)))
           (import "ting" "call" (func $nest (param i32 i32 i32 i64 i64) (result i32)))
           (import "ting" "emit" (func $emit (param i32 i32)))
           (memory {pages})"#
    );
    let body = format!(
        "(if (i32.lt_s (memory.grow (i32.const {grow})) (i32.const 0)) (then unreachable))
         (call $own_id (i32.const 0))
         (i32.store (i32.const 0)
           (call $nest (i32.const 0) (i32.const 0) (i32.const 0) (i64.const -1) (i64.const -1)))
         (call $emit (i32.const 0) (i32.const 1))"
    );
    run(&items, &body).receipt.events.iter().map(|event| event.payload[0]).collect()
}

#[test]
fn memory_is_limited_over_the_whole_call_stack() {
    assert_eq!(recurse(1024, 0), [Trap::MemoryLimit as u8, 0]);
    assert_eq!(recurse(1025, 0), [Trap::MemoryLimit as u8]);
    assert_eq!(recurse(1, 1024), [Trap::Aborted as u8]);
}

#[test]
fn the_deepest_calls_fit_in_a_quarter_of_the_stated_thread_stack() {
    let thread = std::thread::Builder::new().stack_size(THREAD_STACK_BYTES / 4);
    let statuses = thread.spawn(|| recurse(1, 0)).unwrap().join().unwrap();
    assert_eq!(statuses, [&[Trap::CallDepth as u8][..], &[0; 31]].concat());
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(20_000)
    })]

    #[test]
    fn a_damaged_module_is_refused_by_us_or_runs(
        original in select(&[kv::CODE, coin::CODE, COUNTER, GREETER]),
        changes in vec((any::<Index>(), any::<u8>()), 0..3),
        cut in proptest::option::weighted(0.1, any::<Index>()),
    ) {
        let mut code = original.to_vec();
        for (at, byte) in changes {
            *at.get_mut(&mut code) = byte;
        }
        code.truncate(cut.map_or(usize::MAX, |at| at.index(code.len())));
        let transactions = [deploy(&code), call(id_of(&code), [1, 1, 0, 0, 0, 7, 0, 0, 0, 0])]
            .map(|transaction| Transaction { compute_limit: 2_000_000, ..transaction });
        for why in World::new().block(&transactions).into_iter().filter_map(|each| each.trap) {
            prop_assert!(!why.contains("the interpreter failed"), "{why}");
        }
    }
}
