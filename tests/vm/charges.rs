//! What is charged, and what happens at a transaction's limits and the block's.

use std::sync::Arc;

use ting::internals::protocol::{Capacity, ContractId, Limits, Transaction};
use ting::internals::vm::{Applied, Trap, Vm, costs};
use ting::programs::kv::Op;

use crate::kv::{self, nested, put};
use crate::world::{World, call, deploy, done, id_of};

const SPINNER: &str = r#"(module (func (export "call") (loop br 0)))"#;

fn limited(transaction: Transaction, capacity: Capacity, limit: u64) -> Transaction {
    match capacity {
        Capacity::Compute => Transaction { compute_limit: limit, ..transaction },
        _ => Transaction { state_limit: limit, ..transaction },
    }
}

/// The compute that running `body` uses: what a call takes beyond a deploy of the same module.
fn cost_of(body: &str) -> u64 {
    let code = wat::parse_str(format!(
        r#"(module (memory 1) (table 4 funcref) (elem (i32.const 0) $f)
            (func $f) (func $roomy (local i64 i64 i64 i64 i64 i64 i64 i64 i64))
            (func (export "call") (local $n i32) {body}))"#
    ))
    .unwrap();
    let outcomes = World::new().block(&[deploy(&code), call(id_of(&code), [])]);
    let start = outcomes[0].receipt.compute - code.len() as u64 * costs::KEPT_BYTE;
    outcomes[1].receipt.compute - start
}

#[test]
fn starting_a_program_costs_its_module_its_pages_and_its_tables() {
    use costs::*;
    let text = r#"(module (memory 3) (table 5 funcref) (func (export "call")) (func (loop nop)))"#;
    let code = wat::parse_str(text).unwrap();
    let module = code.len() as u64 * MODULE_BYTE + 2 * MODULE_FUNCTION + 2 * MODULE_STRETCH;
    let outcomes = World::new().block(&[deploy(&code), call(id_of(&code), [])]);
    assert_eq!(outcomes[1].receipt.compute, INVOKE + module + 3 * PAGE + 5 * TABLE_ELEMENT);
}

#[test]
fn each_instruction_costs_what_the_table_says() {
    use costs::*;
    let zero = "i32.const 0";
    let cases = [
        ("".into(), 0),
        ("nop block end block (result i32) i32.const 0 end drop".into(), 4),
        (format!("{zero} i32.const 1 i32.rem_u drop"), 3 + DIVIDE),
        ("f32.const 1 f32.sqrt i32.trunc_sat_f32_s drop".into(), 2 + 2 * FLOAT),
        (format!("{zero} {zero} i64.load8_u i64.store32"), 2 + LOAD + STORE),
        ("call $f call $roomy".into(), 2 * CALL + 9 / LOCALS_PER_UNIT),
        (format!("{zero} call_indirect"), 1 + CALL_INDIRECT),
        (format!("{zero} br_table 0 0"), 1 + BRANCH_TABLE),
        (format!("{zero} {zero} table.get table.set"), 2 + 2 * TABLE_ACCESS),
        (
            format!("{zero} {zero} i32.const 803 memory.fill"),
            3 + BULK + 803 / COPIED_BYTES_PER_UNIT,
        ),
        (format!("{zero} {zero} i32.const 3 table.copy"), 3 + BULK + 3 * TABLE_ELEMENT),
        ("i32.const 3 memory.grow drop".into(), 2 + BULK + 3 * PAGE),
        // Only the way that is taken is paid for.
        (format!("{zero} if nop nop nop else nop end"), 2 + BRANCH),
        ("i32.const 1 br_if 0 nop".into(), 1 + BRANCH),
        ("return nop (block nop) nop".into(), BRANCH),
        // A trap has paid for the rest of its stretch.
        ("i32.const -1 i32.load drop nop".into(), 3 + LOAD),
        // Several helpings of fuel.
        (
            "(loop (br_if 0 (i32.ne (local.tee $n (i32.add (local.get $n) (i32.const 1)))
                                    (i32.const 1000000))))"
                .into(),
            1 + 1_000_000 * (6 + BRANCH),
        ),
    ];
    for (body, expected) in cases {
        assert_eq!(cost_of(&body), expected, "{body}");
    }
}

#[test]
fn state_accesses_cost_what_the_protocol_says() {
    let mut world = World::new();
    assert_eq!(world.send(deploy(ting::programs::kv::CODE)).receipt.state, 4);
    let key = || b"k".to_vec();
    let cases = [
        (put(b"j", b""), 2),
        (Op::Delete { key: key() }, 2),
        (Op::Get { key: key() }, 1),
        (Op::Add { key: key(), amount: 1 }, 3),
        (nested(&[]), 2),
    ];
    for (op, accesses) in cases {
        assert_eq!(world.send(kv::ops(&[op])).receipt.state, 2 + accesses);
    }
}

/// Every pair of a transaction's limit and the block's, around each of the charges on the way.
#[test]
fn a_transaction_records_at_most_its_limit_and_only_that_counts_toward_the_block() {
    let mut world = kv::world();
    let transaction = kv::ops(&[put(b"a", b"1"), put(b"b", &[2; 500])]);
    let full = done(world.run().apply(&transaction)).receipt;
    let compute_steps = [0, 1, costs::INVOKE, full.compute - 2500, full.compute - 100];
    let around = |needed: u64| [needed - 1, needed, needed + 1, u64::MAX];
    let cases = [
        (Capacity::Compute, Trap::OutOfCompute, full.compute, compute_steps),
        (Capacity::State, Trap::OutOfState, full.state, [0, 1, 2, 3, 4]),
    ];
    for (capacity, trap, needed, steps) in cases {
        let limits = [&steps[..], &around(needed)].concat();
        for (&own, &block) in limits.iter().flat_map(|a| limits.iter().map(move |b| (a, b))) {
            world.limits = Limits::DEV;
            world.limits[capacity] = block;
            let mut run = world.run();
            let applied = run.apply(&limited(transaction.clone(), capacity, own)).unwrap();
            let changes = run.finish().len();
            if own.min(needed) > block {
                assert_eq!((applied, changes), (Applied::BlockFull(capacity), 0));
                continue;
            }
            let receipt = done(Ok(applied)).receipt;
            if own >= needed {
                assert_eq!((&receipt, changes), (&full, 2));
            } else {
                let used =
                    if capacity == Capacity::State { receipt.state } else { receipt.compute };
                assert_eq!(
                    (receipt.status, used, receipt.growth, changes),
                    (trap as u8, own, 0, 0)
                );
            }
        }
    }
}

#[test]
fn an_endless_loop_is_stopped_by_whichever_limit_is_lower() {
    let mut world = World::new();
    let spin = call(world.deploy(SPINNER), []);
    world.limits.compute = 5_000_000;
    let mut run = world.run();
    let within = |limit| limited(spin.clone(), Capacity::Compute, limit);
    assert_eq!(done(run.apply(&within(3_000_000))).receipt.compute, 3_000_000);
    for limit in [2_000_001, u64::MAX] {
        assert_eq!(run.apply(&within(limit)).unwrap(), Applied::BlockFull(Capacity::Compute));
    }
    assert_eq!(done(run.apply(&within(2_000_000))).receipt.compute, 2_000_000);
}

/// Calls the program that its input names, with the two allowances and the input that follow.
/// Outputs the status.
const FORWARDER: &str = r#"(module
    (import "ting" "input" (func $input (param i32 i32 i32) (result i32)))
    (import "ting" "output" (func $output (param i32 i32)))
    (import "ting" "call" (func $call (param i32 i32 i32 i64 i64) (result i32)))
    (memory 1)
    (func (export "call")
      (i32.store (i32.const 0) (call $call (i32.const 0) (i32.const 48)
        (i32.sub (call $input (i32.const 0) (i32.const 1000) (i32.const 0)) (i32.const 48))
        (i64.load (i32.const 32)) (i64.load (i32.const 40))))
      (call $output (i32.const 0) (i32.const 1))))"#;

fn forward(to: ContractId, compute: u64, state: u64, ops: &[Op]) -> Vec<u8> {
    let input = ting::programs::kv::input(ops);
    [&to.0[..], &compute.to_le_bytes(), &state.to_le_bytes(), &input].concat()
}

#[test]
fn running_out_of_an_allowance_traps_the_callee_alone_and_records_the_allowance() {
    let mut world = kv::world();
    let (forwarder, spinner) = (world.deploy(FORWARDER), world.deploy(SPINNER));
    let starved = world.send(call(forwarder, forward(spinner, 0, 9, &[])));
    let fed = world.send(call(forwarder, forward(spinner, 3_000_000, 9, &[])));
    assert_eq!([starved.output, fed.output], [[Trap::OutOfCompute as u8]; 2]);
    assert_eq!(fed.receipt.compute - starved.receipt.compute, 3_000_000);

    let puts = [put(b"a", b""), put(b"b", b"")];
    let outcome = world.send(call(forwarder, forward(kv::id(), u64::MAX, 5, &puts)));
    assert_eq!((outcome.output, outcome.receipt.state), (vec![Trap::OutOfState as u8], 2 + 5));
    assert_eq!(world.record(&kv::id(), b"a"), None);
}

#[test]
fn a_callee_that_passes_the_blocks_limit_is_no_trap_that_its_caller_could_see() {
    let mut world = kv::world();
    let forwarder = world.deploy(FORWARDER);
    let puts = [put(b"a", b""), put(b"b", b"")];
    let allowing = |state| call(forwarder, forward(kv::id(), u64::MAX, state, &puts));
    world.limits.state = 2 + 4;
    assert_eq!(done(world.run().apply(&allowing(4))).output, [Trap::OutOfState as u8]);
    assert_eq!(world.run().apply(&allowing(5)).unwrap(), Applied::BlockFull(Capacity::State));
}

#[test]
fn a_callee_given_all_that_is_left_can_use_it_up() {
    let mut world = kv::world();
    let ops = [put(b"a", b""), nested(&[put(b"b", b"")]), Op::Emit { payload: vec![] }];
    let receipt = world.send(limited(kv::ops(&ops), Capacity::State, 7)).receipt;
    assert_eq!(
        (receipt.status, receipt.state, receipt.growth, receipt.events.len()),
        (0, 7, 64, 1)
    );

    let spin = Op::Call { program: world.deploy(SPINNER), input: vec![] };
    let receipt = world.send(limited(kv::ops(&[spin]), Capacity::Compute, 500_000)).receipt;
    assert_eq!((receipt.status, receipt.compute), (Trap::OutOfCompute as u8, 500_000));
}

#[test]
fn the_cache_changes_no_outcome() {
    let mut world = kv::world();
    let work = kv::ops(&[put(b"a", b"1"), nested(&[Op::Get { key: b"a".to_vec() }])]);
    let mut transactions = vec![deploy(crate::compilers::COUNTER), deploy(b"junk"), work.clone()];
    let limits = (0..150_000).step_by(5_000);
    transactions.extend(limits.map(|limit| limited(work.clone(), Capacity::Compute, limit)));
    let outcomes = |world: &World| {
        let mut run = world.run();
        (transactions.iter().map(|each| done(run.apply(each))).collect::<Vec<_>>(), run.finish())
    };
    let (cold, warm) = (outcomes(&world), outcomes(&world));
    world.vm = Vm::new(0, Arc::default());
    assert_eq!(cold, warm);
    assert_eq!(outcomes(&world), warm);
    assert_eq!(world.vm.cached_bytes(), 0);
}
