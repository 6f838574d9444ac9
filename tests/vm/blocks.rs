//! A run against its state: what it asks, what it reports, and how it fails.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ting::internals::error::{Result, StorageError};
use ting::internals::protocol::{Action, CodeHash, ContractId, Hash, RecordKey};
use ting::internals::vm::{Run, Slice, State, Trap, Vm};
use ting::programs::kv::{CODE, Op};

use crate::kv::{self, nested, put};
use crate::world::{World, call, deploy, done, unlimited};

fn get(key: &[u8]) -> Op {
    Op::Get { key: key.to_vec() }
}

#[test]
fn a_deploy_writes_a_manifest_and_shares_the_code_record() {
    let mut world = World::new();
    let (hash, salt, init) = (CodeHash::of(CODE), Hash([1; 32]), b"init".to_vec());
    let twin = ContractId::of(&hash, &salt, &init);
    let again = unlimited(Action::Deploy { code: CODE.to_vec(), salt, init });
    let outcomes = world.block(&[deploy(CODE), again.clone(), again, call(ContractId::ZERO, [])]);
    let summary: Vec<_> = outcomes.iter().map(|o| (o.receipt.status, o.receipt.growth)).collect();
    let traps = [Trap::AlreadyDeployed, Trap::NoSuchProgram].map(|trap| (trap as u8, 0));
    assert_eq!(summary, [[(0, 96 + 64 + CODE.len() as i64), (0, 96)], traps].concat());
    assert_eq!(world.records.len(), 3);
    assert_eq!(*world.records[&RecordKey::manifest(&twin)], hash.0);
    assert_eq!(*world.records[&RecordKey::code(&hash)], *CODE);
}

#[test]
fn a_deploy_that_traps_or_is_taken_back_leaves_no_program_though_it_was_cached() {
    let mut world = World::new();
    let code = r#"(module (func (export "call")) (func (export "init") unreachable))"#;
    let outcome = world.send(deploy(&wat::parse_str(code).unwrap()));
    assert_eq!((outcome.receipt.status, world.records.len()), (Trap::Aborted as u8, 0));

    let mut run = world.run();
    done(run.apply(&deploy(CODE)));
    run.revert_last();
    assert_eq!(done(run.apply(&kv::ops(&[]))).receipt.status, Trap::NoSuchProgram as u8);
}

#[test]
fn reverting_the_last_transaction_returns_its_effects_and_its_charges() {
    let mut world = kv::world();
    world.limits.state = 10;
    let mut run = world.run();
    done(run.apply(&kv::ops(&[put(b"a", b"kept")])));
    done(run.apply(&kv::ops(&[put(b"a", b"lost"), put(b"b", b"lost")])));
    run.revert_last();
    run.revert_last();
    assert_eq!(done(run.apply(&kv::ops(&[get(b"a"), get(b"b")]))).output, b"kept");
    assert_eq!(run.finish(), [(RecordKey::of(&kv::id(), b"a"), Some(b"kept"[..].into()))]);
}

#[test]
fn changes_come_sorted_without_what_was_only_read_or_was_reverted() {
    let world = kv::world();
    let mut ops: Vec<_> = (0..100).map(|key| put(&[key], b"")).collect();
    ops.extend([get(b"read"), nested(&[put(b"reverted", b""), Op::Trap])]);
    let mut run = world.run();
    done(run.apply(&kv::ops(&ops)));
    let mut expected: Vec<_> = (0..100).map(|key| RecordKey::of(&kv::id(), &[key])).collect();
    expected.sort();
    assert_eq!(run.finish().into_iter().map(|(key, _)| key).collect::<Vec<_>>(), expected);
}

#[test]
fn overwriting_and_deleting_ask_only_for_the_length_and_only_once() {
    let mut world = kv::world();
    world.send(kv::ops(&[put(b"a", &[1; 1000])]));
    world.lengths.set(0);
    world.reads.set(0);
    let delete = Op::Delete { key: b"a".to_vec() };
    world.block(&[kv::ops(&[put(b"a", b""), Op::Trap]), kv::ops(&[delete, put(b"a", b"")])]);
    // The one read is of the manifest.
    assert_eq!((world.lengths.get(), world.reads.get()), (1, 1));
}

/// A state whose disk fails under one record.
struct Faulty<'a>(&'a World, RecordKey);

impl Faulty<'_> {
    fn check(&self, key: &RecordKey) -> Result<()> {
        if *key == self.1 { Err(StorageError::Database("bad sector".into())) } else { Ok(()) }
    }
}

impl State for Faulty<'_> {
    fn length(&self, key: &RecordKey) -> Result<Option<u64>> {
        self.check(key).and_then(|()| self.0.length(key))
    }

    fn read(&self, key: &RecordKey, range: Range<u64>) -> Result<Option<Slice>> {
        self.check(key).and_then(|()| self.0.read(key, range))
    }
}

#[test]
fn a_failing_state_is_an_error_even_under_a_caller_that_ignores_traps() {
    let world = kv::world();
    let transaction = kv::ops(&[put(b"first", b""), nested(&[get(b"read"), put(b"written", b"")])]);
    let [read, written] = ["read", "written"].map(|key| RecordKey::of(&kv::id(), key.as_bytes()));
    for key in [read, written, RecordKey::manifest(&kv::id()), RecordKey::code(&CodeHash::of(CODE))]
    {
        let (vm, state) = (Vm::new(0, Arc::default()), Faulty(&world, key));
        let mut run = Run::new(&vm, &state, world.context());
        assert!(matches!(run.apply(&transaction), Err(StorageError::Database(_))));
        assert_eq!(run.finish(), []);
    }
}

#[test]
fn a_damaged_manifest_or_code_record_is_an_error() {
    let (manifest, code) = (RecordKey::manifest(&kv::id()), RecordKey::code(&CodeHash::of(CODE)));
    for (key, value) in [(manifest, &[1; 31][..]), (manifest, &[1; 32]), (code, &CODE[1..])] {
        let mut world = kv::world();
        world.vm = Vm::new(1 << 20, Arc::default());
        world.records.insert(key, value.into());
        assert!(matches!(world.run().apply(&kv::ops(&[])), Err(StorageError::Damaged(_))));
    }
}

/// A state that raises the stop signal when it is asked for a length.
struct Stopping<'a>(&'a World, &'a AtomicBool);

impl State for Stopping<'_> {
    fn length(&self, key: &RecordKey) -> Result<Option<u64>> {
        self.1.store(true, Ordering::Relaxed);
        self.0.length(key)
    }

    fn read(&self, key: &RecordKey, range: Range<u64>) -> Result<Option<Slice>> {
        self.0.read(key, range)
    }
}

#[test]
fn a_stop_interrupts_a_transaction_that_is_under_way() {
    let (world, stop) = (World::new(), Arc::new(AtomicBool::new(false)));
    let (vm, state) = (Vm::new(0, stop.clone()), Stopping(&world, &stop));
    let mut run = Run::new(&vm, &state, world.context());
    let code = wat::parse_str(r#"(module (func (export "init") (export "call")))"#).unwrap();
    assert!(matches!(run.apply(&deploy(&code)), Err(StorageError::Interrupted)));
    assert_eq!(run.finish(), []);
}

#[test]
fn a_stop_interrupts_a_loop_that_nothing_else_would_end() {
    let (mut world, stop) = (World::new(), Arc::new(AtomicBool::new(false)));
    world.vm = Vm::new(0, stop.clone());
    let spinner = world.deploy(r#"(module (func (export "call") (loop br 0)))"#);
    world.limits.compute = u64::MAX;
    let spinning = std::thread::spawn(move || world.run().apply(&call(spinner, [])));
    // The outcome is the same if the loop has not begun by then.
    std::thread::sleep(std::time::Duration::from_millis(100));
    stop.store(true, Ordering::Relaxed);
    assert!(matches!(spinning.join().unwrap(), Err(StorageError::Interrupted)));
}

#[test]
fn the_program_used_least_recently_leaves_the_cache_first() {
    let mut world = World::new();
    let module = |n| format!(r#"(module (func (export "call") (drop (i32.const {n}))))"#);
    let [a, b, c] = [1, 2, 3].map(|n| world.deploy(module(n)));
    let room_for_two = world.vm.cached_bytes() / 3 * 2;
    world.vm = Vm::new(room_for_two, Arc::default());
    let decoded = [a, b, a, c, a, b].map(|program| {
        world.reads.set(0);
        world.send(call(program, []));
        assert!(world.vm.cached_bytes() <= room_for_two);
        // The manifest, and then the code.
        world.reads.get() == 2
    });
    assert_eq!(decoded, [true, true, false, true, false, true]);
}
