use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use ting::internals::protocol::{ContractId, Limits, RecordKey, Transaction};
use ting::internals::vm::Trap;
use ting::programs::kv::{self, Op};

use crate::world::{World, call, id_of};

pub fn world() -> World {
    let mut world = World::new();
    world.deploy(kv::CODE);
    world
}

pub fn id() -> ContractId {
    id_of(kv::CODE)
}

pub fn ops(ops: &[Op]) -> Transaction {
    call(id(), kv::input(ops))
}

pub fn put(key: &[u8], value: &[u8]) -> Op {
    Op::Put { key: key.to_vec(), value: value.to_vec() }
}

pub fn nested(ops: &[Op]) -> Op {
    Op::Call { program: id(), input: kv::input(ops) }
}

fn fill(key: u8, length: u32) -> Op {
    Op::Fill { key: vec![key], length, byte: key }
}

#[test]
fn operations_have_the_protocols_encoding() {
    let key = || b"k".to_vec();
    let input = kv::input(&[
        put(b"k", b"vv"),
        Op::Delete { key: key() },
        fill(9, 258),
        Op::Emit { payload: key() },
        Op::Call { program: ContractId([0xcc; 32]), input: key() },
        Op::Trap,
        Op::Add { key: key(), amount: 5 },
        Op::Get { key: key() },
    ]);
    let expected = format!(
        "01 01000000 6b 02000000 7676  02 01000000 6b  03 01000000 09 02010000 09  04 01000000 6b \
         05 {} 01000000 6b  06  07 01000000 6b 0500000000000000  08 01000000 6b",
        "cc".repeat(32)
    );
    assert_eq!(const_hex::encode(input), expected.replace(' ', ""));
}

#[test]
fn a_dev_block_takes_a_record_of_100_mib_by_fill_or_by_put() {
    let mut world = world();
    let value = vec![1; 100 << 20];
    for (op, key) in [(fill(1, 100 << 20), [1]), (put(b"p", &value), *b"p")] {
        assert_eq!(world.send(ops(&[op])).receipt.growth, 64 + (100 << 20));
        assert!(world.record(&id(), &key) == Some(&value));
    }
    assert!(world.send(ops(&[Op::Get { key: vec![1] }])).output == value);
}

#[test]
fn a_dev_block_takes_four_records_of_4_mib() {
    let outcome = world().send(ops(&[1, 2, 3, 4].map(|key| fill(key, 4 << 20))));
    assert_eq!(outcome.receipt.growth, 4 * (64 + (4 << 20)));
}

#[test]
fn a_production_block_takes_1000_puts_or_1000_deletes() {
    let mut world = world();
    world.limits = Limits::PRODUCTION;
    let keys = || (0..1000u64).map(|key| key.to_le_bytes().to_vec());
    let puts: Vec<_> = keys().map(|key| put(&key, &[3; 32])).collect();
    let receipt = world.send(ops(&puts)).receipt;
    assert_eq!((receipt.status, receipt.state, receipt.growth), (0, 2002, 96_000));

    let deletes: Vec<_> = keys().map(|key| Op::Delete { key }).collect();
    let receipt = world.send(ops(&deletes)).receipt;
    assert_eq!((receipt.status, receipt.state, receipt.growth), (0, 2002, -96_000));
}

#[test]
fn malformed_input_traps() {
    let mut world = world();
    let whole = kv::input(&[put(b"key", b"value")]);
    let cut = (1..whole.len()).map(|length| whole[..length].to_vec());
    let unknown = [0, 9, 255].map(|tag| vec![tag, 0, 0, 0, 0]);
    for input in cut.chain(unknown).chain([vec![1, 255, 255, 255, 255]]) {
        assert_eq!(world.send(call(id(), input)).receipt.status, Trap::Aborted as u8);
    }
}

/// An operation whose nested call is still a list of operations.
#[derive(Debug, Clone)]
enum Step {
    Plain(Op),
    Nested(Vec<Step>),
}

fn lower(steps: &[Step]) -> Vec<Op> {
    let lower_one = |step: &Step| match step {
        Step::Plain(op) => op.clone(),
        Step::Nested(steps) => nested(&lower(steps)),
    };
    steps.iter().map(lower_one).collect()
}

/// kv, with a copy of everything in place of a journal.
#[derive(Default, Clone)]
struct Model {
    records: BTreeMap<Vec<u8>, Vec<u8>>,
    events: Vec<Vec<u8>>,
}

impl Model {
    /// The output, or `None` for a trap.
    fn call(&mut self, steps: &[Step]) -> Option<Vec<u8>> {
        let (mut after, mut output) = (self.clone(), Vec::new());
        for step in steps {
            match step {
                Step::Nested(steps) => drop(after.call(steps)),
                Step::Plain(op) => after.apply(op.clone(), &mut output)?,
            }
        }
        *self = after;
        Some(output)
    }

    fn apply(&mut self, op: Op, output: &mut Vec<u8>) -> Option<()> {
        match op {
            Op::Put { key, value } => drop(self.records.insert(key, value)),
            Op::Delete { key } => drop(self.records.remove(&key)),
            Op::Fill { key, length, byte } => {
                self.records.insert(key, vec![byte; length as usize]);
            }
            Op::Emit { payload } => self.events.push(payload),
            Op::Add { key, amount } => {
                let value = self.records.entry(key).or_insert(vec![0; 8]);
                let sum = u64::from_le_bytes(value[..].try_into().ok()?).wrapping_add(amount);
                *value = sum.to_le_bytes().to_vec();
            }
            Op::Get { key } => output.extend(self.records.get(&key).into_iter().flatten()),
            Op::Trap => return None,
            Op::Call { .. } => {}
        }
        Some(())
    }

    fn size(&self) -> i64 {
        self.records.values().map(|value| 64 + value.len() as i64).sum()
    }
}

fn step() -> impl Strategy<Value = Step> {
    let key = || vec(0..3u8, 0..2);
    let bytes = || vec(any::<u8>(), 0..10);
    let op = prop_oneof![
        4 => (key(), bytes()).prop_map(|(key, value)| Op::Put { key, value }),
        4 => key().prop_map(|key| Op::Delete { key }),
        2 => (key(), 0..70_000u32, any::<u8>())
            .prop_map(|(key, length, byte)| Op::Fill { key, length, byte }),
        2 => bytes().prop_map(|payload| Op::Emit { payload }),
        1 => bytes().prop_map(|input| Op::Call { program: ContractId::ZERO, input }),
        1 => Just(Op::Trap),
        2 => (key(), any::<u64>()).prop_map(|(key, amount)| Op::Add { key, amount }),
        4 => key().prop_map(|key| Op::Get { key }),
    ];
    op.prop_map(Step::Plain).prop_recursive(3, 12, 4, |step| vec(step, 0..5).prop_map(Step::Nested))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(400)
    })]

    #[test]
    fn kv_agrees_with_a_naive_model(blocks in vec(vec(vec(step(), 0..6), 0..4), 1..4)) {
        let (mut world, mut model) = (world(), Model::default());
        let deployed = world.records.clone();
        for block in blocks {
            let transactions: Vec<_> = block.iter().map(|steps| ops(&lower(steps))).collect();
            for (steps, outcome) in block.iter().zip(world.block(&transactions)) {
                let size = model.size();
                let output = outcome.trap.is_none().then_some(outcome.output);
                prop_assert_eq!(output, model.call(steps));
                prop_assert_eq!(outcome.receipt.growth, model.size() - size);
                let events = outcome.receipt.events.into_iter().map(|event| event.payload);
                prop_assert_eq!(events.collect::<Vec<_>>(), std::mem::take(&mut model.events));
            }
            let mut expected = deployed.clone();
            for (key, value) in &model.records {
                expected.insert(RecordKey::of(&id(), key), value[..].into());
            }
            prop_assert_eq!(&world.records, &expected);
        }
    }

    #[test]
    fn random_input_succeeds_or_aborts(
        input in vec(prop_oneof![4 => Just(0), 3 => 0..9u8], 0..60),
    ) {
        let status = world().send(call(id(), input)).receipt.status;
        prop_assert!([0, Trap::Aborted as u8].contains(&status), "status {status}");
    }
}
