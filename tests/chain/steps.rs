//! Steps of many blocks: what they check late, what they keep, and when they give way.

use std::ops::ControlFlow;
use std::time::Duration;

use ting::internals::chain::{BlockRef, Settings, Source};
use ting::internals::execute::Fault;
use ting::internals::protocol::*;
use ting::internals::store::{BlockKey, PART_BYTES};
use ting::programs::coin::{self, SigningKey, Terms};
use ting::programs::kv::Op;

use crate::forge::{Forge, Made, Recipe, naive_root, put};
use crate::rig::{self, Rig, Turn};
use crate::sim_disk;

/// A sibling of `block` that claims the same state, whatever `change` does to it.
fn altered(forge: &mut Forge, block: BlockId, change: impl FnOnce(&mut Block)) -> BlockId {
    let Made { block, records, limits, work, .. } = &forge.blocks[&block];
    let (mut block, records, limits, work) = (block.clone(), records.clone(), *limits, *work);
    change(&mut block);
    block.commit_to_body();
    let key = BlockKey::of(&block.header, block.header.id());
    forge.blocks.insert(key.id, Made { block, key, records, limits, work, flawed: true });
    key.id
}

/// Imports the chain up to three blocks above `invalid` at once, and returns why that one fails.
fn fault_of(forge: &mut Forge, invalid: BlockId) -> Fault {
    let tip = forge.grow(invalid, 3)[2];
    let mut rig = Rig::new(forge, &rig::settings());
    rig.import(forge, &forge.chain_to(tip));
    assert_eq!(rig.tip(), forge.blocks[&invalid].block.header.parent);
    let faults = rig.summary().faults;
    assert_eq!((faults.len(), faults[0].0.id), (1, invalid));
    assert_eq!(rig::damage(forge, &rig.closed(), true), [""; 0]);
    faults[0].1.clone()
}

fn block_of(forge: &mut Forge, parent: BlockId, transactions: Vec<Transaction>) -> BlockId {
    forge.make(parent, Recipe { transactions, ..Recipe::default() })
}

/// `count` blocks, each of which writes `writes` of twice as many records.
fn churn(forge: &mut Forge, mut tip: BlockId, count: u32, writes: u32) -> Vec<BlockId> {
    let mut next = |round: u32| {
        let write = |index: u32| put(encode(&(2 * index + round % 2)), encode(&forge.blocks.len()));
        let ops: Vec<_> = (0..writes).map(write).collect();
        tip = forge.child(tip, &ops);
        tip
    };
    (0..count).map(&mut next).collect()
}

#[test]
fn a_wrong_growth_or_root_in_the_middle_of_a_step_fails_that_block_alone() {
    let mut forge = Forge::dev();
    let written = forge.child(forge.genesis, &[put("a", "12345"), put("b", "1")]);
    let transactions =
        vec![forge.kv(&[put("a", "12")]), forge.kv(&[put("b", "123"), put("a", "")])];
    let honest = block_of(&mut forge, written, transactions);
    let growths: Vec<_> =
        forge.blocks[&honest].block.receipts.iter().map(|each| each.growth).collect();
    assert_eq!(growths, [-3, 0]);

    // In turn: as if "a" had been absent, growth moved between the two, and as far off as can be.
    for (claimed, wrong) in [([66, 0], 0), ([0, -3], 0), ([-3, i64::MIN], 1)] {
        let block = altered(&mut forge, honest, |block| {
            block.receipts.iter_mut().zip(claimed).for_each(|(each, growth)| each.growth = growth)
        });
        assert_eq!(fault_of(&mut forge, block), Fault::Receipt(wrong));
    }
    let block = altered(&mut forge, honest, |block| block.header.state_root.0[5] ^= 1);
    assert!(matches!(fault_of(&mut forge, block), Fault::StateRoot { .. }));
}

#[test]
fn one_forged_signature_among_many_fails_its_block() {
    let (mut forge, key) = (Forge::dev(), SigningKey::from([1; 32]));
    let (chain_id, coin) = (forge.network.chain_id, forge.network.coin().unwrap());
    let (transactions, producer_data) =
        (vec![coin::claim_reward(coin)], coin::public_key(&key).into());
    let funded =
        forge.make(forge.genesis, Recipe { transactions, producer_data, ..Recipe::default() });
    let (compute_limit, state_limit) = (coin::COMPUTE_LIMIT, coin::STATE_LIMIT);
    let terms = |nonce| Terms { chain_id, coin, nonce, fee: 0, compute_limit, state_limit };
    let transfers = (0..514).map(|nonce| terms(nonce).transfer(&key, &[2; 32], 1)).collect();
    let honest = block_of(&mut forge, funded, transfers);
    let mut rig = Rig::new(&forge, &rig::settings());
    rig.import(&forge, &[funded, honest]);
    assert_eq!(rig.tip(), honest);

    // The last of a full batch, and of one that is not.
    for position in [511, 513] {
        let block = altered(&mut forge, honest, |block| {
            let Action::Call { input, .. } = &mut block.transactions[position].action else {
                panic!()
            };
            *input.iter_mut().nth_back(20).unwrap() ^= 1;
        });
        assert_eq!(fault_of(&mut forge, block), Fault::Receipt(position));
    }
}

#[test]
fn a_program_may_act_on_a_bad_signature() {
    let code = wat::parse_str(
        r#"(module
            (import "ting" "input" (func $input (param i32 i32 i32) (result i32)))
            (import "ting" "ed25519_verify" (func $verify (param i32 i32 i32 i32) (result i32)))
            (import "ting" "write" (func $write (param i32 i32 i32 i32)))
            (memory (export "memory") 1)
            (func (export "call")
                (drop (call $input (i32.const 0) (i32.const 97) (i32.const 0)))
                (i32.store8 (i32.const 100)
                    (call $verify (i32.const 0) (i32.const 32) (i32.const 96) (i32.const 1)))
                (call $write (i32.const 96) (i32.const 1) (i32.const 100) (i32.const 1))))"#,
    )
    .unwrap();
    let (mut forge, key) = (Forge::dev(), SigningKey::from([1; 32]));
    let program = ContractId::of(&CodeHash::of(&code), &Hash::ZERO, &[]);
    let signed = [&coin::public_key(&key)[..], &key.sign(b"a").to_bytes()].concat();
    let call = |message| Action::Call { program, input: [&signed[..], message].concat() };
    let actions = [Action::Deploy { code, salt: Hash::ZERO, init: vec![] }, call(b"a"), call(b"b")];
    let transactions = actions.map(|action| Transaction { action, ..forge.kv(&[]) }).into();
    let genesis = forge.genesis;
    let block = block_of(&mut forge, genesis, transactions);
    let mut records = (*forge.blocks[&block].records).clone();
    assert_eq!([b"a", b"b"].map(|key| records[&RecordKey::of(&program, key)][0]), [1, 0]);
    let mut rig = Rig::new(&forge, &rig::settings());
    rig.import(&forge, &[block]);
    assert_eq!(rig.tip(), block);

    records.insert(RecordKey::of(&program, b"b"), [1].into());
    let believing =
        altered(&mut forge, block, |block| block.header.state_root = naive_root(&records));
    assert!(matches!(fault_of(&mut forge, believing), Fault::StateRoot { .. }));
}

#[test]
fn a_value_written_again_leaves_no_undo_data_whatever_its_size() {
    let mut forge = Forge::dev();
    let write = |byte| {
        let lengths = [0, 32, 33, 3_000, PART_BYTES as u32 + 1];
        let fill = |length: u32| Op::Fill { key: encode(&length), length, byte };
        [&lengths.map(fill)[..], &[Op::Delete { key: "absent".into() }]].concat()
    };
    let mut blocks = vec![forge.genesis];
    for byte in [1, 1, 1, 2, 1, 1] {
        blocks.push(forge.child(blocks[blocks.len() - 1], &write(byte)));
    }
    let mut rig = Rig::new(&forge, &rig::settings());
    rig.import(&forge, &blocks[1..2]);
    rig.import(&forge, &blocks[2..]);
    let undo_rows = |rig: &Rig, block: &BlockId| {
        let mut rows = 0;
        let count = |_, _| {
            rows += 1;
            Ok(ControlFlow::Continue(()))
        };
        rig.view().replaced_digests(&forge.key(*block), count).unwrap();
        rows
    };
    for _ in 0..2 {
        assert!(blocks[1..].iter().map(|block| undo_rows(&rig, block)).eq([5, 0, 0, 4, 4, 0]));
        rig.invalidate(blocks[1]);
        assert_eq!(rig.chain.metadata().state_root, forge.root(forge.genesis));
        rig.reconsider(blocks[1]);
    }
    assert_eq!(rig::damage(&forge, &rig.closed(), true), [""; 0]);
}

/// Stores blocks, and leaves them for the next step to execute.
fn store(rig: &mut Rig, forge: &Forge, blocks: &[BlockId]) {
    blocks
        .iter()
        .for_each(|block| _ = rig.chain.accept(forge.arrival(*block), Source::Imported).unwrap());
    while rig.blockfile().unwrap() != Turn::Idle {}
    rig.step().unwrap();
    assert!(rig.is_committed());
}

#[test]
fn a_step_that_keeps_an_operator_waiting_is_given_up_and_done_later() {
    let mut forge = Forge::dev();
    let genesis = forge.genesis;
    let blocks = churn(&mut forge, genesis, 10, 1_000);
    let mut rig = Rig::new(&forge, &rig::settings());
    store(&mut rig, &forge, &blocks);
    let (before, disk, asked) = (rig.summary(), rig.disk.clone(), parking_lot::Mutex::new(0));
    // The command comes when all ten are executed, and from then on the writing is slow.
    let operator_waits = || {
        let mut asked = asked.lock();
        *asked += 1;
        disk.machine().uptime += Duration::from_secs((*asked > blocks.len()).into());
        *asked > blocks.len()
    };
    assert!(rig.chain.step(&operator_waits).unwrap());
    assert_eq!(rig.summary(), before);

    rig.invalidate(blocks[9]);
    assert_eq!(rig.tip(), blocks[8]);
    assert_eq!(rig::damage(&forge, &rig.closed(), true), [""; 0]);
}

/// The helper and the readers take part: the cache is small and every read is slow.
#[test]
fn a_large_step_is_forced_and_survives_a_power_failure() {
    let (mut forge, mut settings) = (Forge::dev(), rig::settings());
    settings.store.cache_bytes = 4 << 20;
    let genesis = forge.genesis;
    let blocks = churn(&mut forge, genesis, 4, 17_000);
    let mut rig = Rig::new(&forge, &settings);
    rig.import(&forge, &blocks[..2]);
    rig = rig.restart(&forge, &settings);
    let small = forge.child(blocks[3], &[put("small", "step")]);
    rig.disk.machine().read_time = Duration::from_micros(100);
    [blocks[2], blocks[3], small].into_iter().for_each(|block| rig.import(&forge, &[block]));
    assert_eq!(rig.summary().forcing.forced_height, 4);

    let image = rig.disk.image().lose_power(1);
    let rig = Rig::on(&forge, image, &settings).unwrap();
    assert_eq!((rig.tip(), rig.chain.recovery().replayed_frames), (small, 1));
    assert_eq!(rig::damage(&forge, &rig.closed(), false), [""; 0]);
}

#[test]
fn a_long_index_loads_after_a_clean_stop_and_after_a_crash() {
    let (mut forge, mut blocks) = (Forge::dev(), vec![]);
    for _ in 0..8_300 {
        blocks.push(forge.child(*blocks.last().unwrap_or(&forge.genesis), &[]));
    }
    let mut rig = Rig::new(&forge, &rig::settings());
    rig.import(&forge, &blocks[..8_299]);
    rig = rig.restart(&forge, &rig::settings());
    assert_eq!(rig.summary().held_headers, 8_300);
    rig.import(&forge, &blocks[8_299..]);
    let rig = Rig::on(&forge, rig.disk.image().lose_power(1), &rig::settings()).unwrap();
    assert_eq!((rig.tip(), rig.summary().held_headers), (blocks[8_299], 8_301));
}

#[test]
fn a_step_takes_no_more_blocks_than_the_disk_has_room_for() {
    let mut forge = Forge::dev();
    let genesis = forge.genesis;
    let blocks = churn(&mut forge, genesis, 10, 1_000);
    let heights = [1 << 20, 1 << 30].map(|room| {
        let mut settings = rig::settings();
        settings.store.cache_bytes = 4 << 20;
        let mut rig = Rig::new(&forge, &settings);
        store(&mut rig, &forge, &blocks);
        let Settings { store, min_free_bytes, .. } = &settings;
        let spare = rig.setup.database().spare_bytes(&store.file, *min_free_bytes).unwrap();
        rig.disk.machine().free_bytes -= spare - room;
        rig.step().unwrap();
        rig.chain.metadata().tip.height
    });
    assert_eq!(heights, [4, 10]);
}

#[test]
fn a_failure_that_another_reader_met_first_keeps_its_cause() {
    let mut forge = Forge::dev();
    let blocks = forge.grow(forge.genesis, 1);
    let mut rig = Rig::new(&forge, &rig::settings());
    rig.import(&forge, &blocks);
    let mut rig = rig.restart(&forge, &rig::settings());
    let (view, at) = (rig.view(), rig.disk.machine().operations);
    rig.disk.machine().fault = Some(sim_disk::Fault { at, for_good: false, no_space: false });
    view.table_sizes().unwrap_err();
    let error = rig.chain.invalidate(BlockRef::Id(blocks[0])).unwrap_err();
    let error = rig.chain.reader().with_cause(error).to_string();
    assert!(error.contains("cannot read") && error.contains("Input/output error"), "{error}");
}
