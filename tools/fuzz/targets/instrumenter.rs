//! Modules, and the inputs of the genesis programs. A module begins with a 0, and 1 or 2 comes
//! before an input.

#![no_main]

use ting::internals::protocol::{Action, ContractId, Transaction};
use ting::internals::vm::instrument::{Arity, instrument};
use ting::internals::vm::{Outcome, Run, Trap, engine};
use ting::programs::coin::{self, SigningKey, Terms};
use ting::programs::kv;
use ting_fuzz::forge::Forge;
use ting_fuzz::world::{CHAIN_ID, World, call, deploy, done, id_of};
use ting_fuzz::{ops, sow};

/// Enough to decode the largest input, and little enough to end a loop soon.
const COMPUTE: u64 = 1_000_000;

thread_local! {
    /// Has the genesis programs, and one account with money.
    static WORLD: World = {
        let mut world = World::new();
        world.deploy(kv::CODE);
        let coin = world.deploy(coin::CODE);
        world.producer_data = coin::public_key(&key()).into();
        assert_eq!(world.send(coin::claim_reward(coin)).trap, None);
        world
    };
    static PROGRAMS: [ContractId; 2] = [id_of(kv::CODE), id_of(coin::CODE)];
}

libfuzzer_sys::fuzz_target!(init: sow(seeds), |input: &[u8]| {
    let [kv, coin] = PROGRAMS.with(|programs| *programs);
    WORLD.with(|world| match input {
        [1, input @ ..] => _ = apply(&mut world.run(), call(kv, input), COMPUTE),
        [2, input @ ..] => pay(world, call(coin, input), coin),
        _ => module(world, input),
    })
});

fn key() -> SigningKey {
    SigningKey::from([1; 32])
}

fn seeds() -> Vec<Vec<u8>> {
    let bodies = [
        "",
        "(loop (br_if 0 (i32.lt_u (local.tee 0 (i32.add (local.get 0) (i32.const 1))) (i32.const 9))))",
        "(block (block (br_table 0 1 (local.get 0)) (drop (i32.add))) (return))",
        "(drop (if (result i64) (local.get 0) (then (unreachable)) (else (i64.const 1))))",
        "i32.const 1 (block (param i32) (result i32 i32) i32.const 2 br 0) call $pair drop drop",
        "(call $call)",
        "(call_indirect (i32.const 0))",
        "(drop (memory.grow (i32.const 1))) (memory.fill (i32.const 0) (i32.const 1) (i32.const 9))",
        "(memory.init $d (i32.const 0) (i32.const 0) (i32.const 1)) (data.drop $d)",
        "(memory.copy (i32.const 0) (i32.const 8) (i32.const 4))",
        "(drop (table.grow (ref.func $start) (i32.const 2)))",
        "(table.copy (i32.const 0) (i32.const 1) (i32.const 1))",
        "(table.init $e (i32.const 0) (i32.const 0) (i32.const 1)) (elem.drop $e)",
        "(f64.store (i32.const 0) (f64.div (f64.load (i32.const 8)) (f64.const 0)))",
        "(global.set 0 (select (i64.trunc_sat_f32_s (f32.const 1)) (global.get 0) (local.get 0)))",
        "(call $write (i32.const 0) (i32.const 1) (i32.const 0) (i32.const 4))",
    ];
    let module = |body| {
        format!(
            r#"(module
                (import "ting" "write" (func $write (param i32 i32 i32 i32)))
                (memory 1) (table 2 funcref) (global (mut i64) (i64.const 0))
                (elem (i32.const 0) $start) (elem $e func $start) (data $d "x")
                (func $start) (start $start)
                (func $pair (param i32 i32) (result i32 i32) (local.get 1) (local.get 0))
                (func $call (export "call") (local i32 f64) {body}))"#
        )
    };
    let mut seeds: Vec<_> = bodies.map(|body| wat::parse_str(module(body)).unwrap()).into();
    seeds.extend([kv::CODE.into(), coin::CODE.into()]);
    seeds.push(include_bytes!("../../../tests/fixtures/programs/counter.wasm").into());

    let input = kv::input(&ops(&Forge::dev()));
    let (coin, action) = (id_of(coin::CODE), call(id_of(kv::CODE), &input[..]).action);
    let (compute_limit, state_limit) = (COMPUTE, u64::MAX);
    let terms = Terms { chain_id: CHAIN_ID, coin, nonce: 0, fee: 1, compute_limit, state_limit };
    let deploy = deploy(&seeds[0]).action;
    let signed = [
        terms.transfer(&key(), &[2; 32], 3),
        terms.pay(&key(), &action),
        terms.pay(&key(), &deploy),
    ];
    for transaction in signed {
        let Action::Call { input, .. } = transaction.action else { unreachable!() };
        seeds.push([vec![2], input].concat());
    }
    seeds.push([vec![1], input].concat());
    seeds
}

/// A failure of the node, as against a trap, would let one transaction stop the network.
fn apply(run: &mut Run, transaction: Transaction, compute_limit: u64) -> Outcome {
    let outcome = done(run.apply(&Transaction { compute_limit, ..transaction }));
    assert!(outcome.receipt.compute <= compute_limit);
    outcome
}

fn module(world: &World, code: &[u8]) {
    let Ok(instrumented) = instrument(code, Arity::PROGRAM) else { return };
    wasmi::Module::validate(&engine(), code).expect("an invalid module was accepted");
    wasmi::Module::new(&engine(), &instrumented.module).expect("the result does not translate");
    // The bound on a function's length relies on this.
    assert!(instrumented.module.len() <= 12 * code.len() + 512);

    let mut run = world.run();
    if apply(&mut run, deploy(code), COMPUTE).trap.is_some() {
        return;
    }
    // What a call was charged is exactly what it needs.
    let first = apply(&mut run, call(id_of(code), [1; 8]), COMPUTE);
    if first.trap.is_none() {
        run.revert_last();
        assert!(first.receipt.compute > 0);
        let short = apply(&mut run, call(id_of(code), [1; 8]), first.receipt.compute - 1);
        let looks_at_its_limit = |name: &[u8]| code.windows(name.len()).any(|bytes| bytes == name);
        if !looks_at_its_limit(b"compute_l")
            && !looks_at_its_limit(b"ting\x04call")
            && !looks_at_its_limit(b"deploy")
        {
            assert_eq!(short.receipt.status, Trap::OutOfCompute as u8);
            assert_eq!(apply(&mut run, call(id_of(code), [1; 8]), first.receipt.compute), first);
        }
    }
}

/// The mempool reads `coin`'s inputs with code of its own, which must take all that `coin` does.
fn pay(world: &World, transaction: Transaction, coin: ContractId) {
    let mut run = world.run();
    // Mutation cannot sign.
    run.assume_signatures();
    let outcome = apply(&mut run, transaction.clone(), COMPUTE);
    if outcome.trap.is_none() && coin::Order::of(&coin, &transaction).is_some() {
        assert!(coin::Purpose::of(&coin, &transaction).is_some());
    }
}
