//! Blocks, transactions and what they carry, and proofs. The first byte says which.

#![no_main]

use std::sync::LazyLock;

use ting::internals::protocol::*;
use ting::programs::coin::{self, CheckedKey, Coins, Credit, Order, Purpose};
use ting::{Proof, ProofLeaf};
use ting_fuzz::forge::Forge;
use ting_fuzz::rig::{Rig, settings};
use ting_fuzz::{canonical, chain, reprints, sow, transactions};

static CHAIN: LazyLock<(Forge, Vec<BlockId>)> = LazyLock::new(chain);

libfuzzer_sys::fuzz_target!(init: sow(seeds), |input: &[u8]| {
    match input {
        [0, bytes @ ..] => block(bytes),
        [1, bytes @ ..] => _ = canonical(bytes).inspect(transaction),
        [2, bytes @ ..] => _ = canonical(bytes).map(proof),
        [3, bytes @ ..] => _ = str::from_utf8(bytes).map(text),
        _ => {}
    }
});

fn seeds() -> Vec<Vec<u8>> {
    let (forge, blocks) = &*CHAIN;
    let mut seeds: Vec<_> =
        blocks.iter().map(|block| encode(&(0u8, &forge.blocks[block].block))).collect();
    seeds.extend(transactions(forge).iter().map(|transaction| encode(&(1u8, transaction))));
    let mut rig = Rig::new(forge, &settings());
    rig.import(forge, blocks);
    for key in ["a", "b", "c", "absent"].map(|key| forge.kv_key(key)) {
        let Proof { siblings, leaf } = Proof::read(&rig.view(), &key).unwrap();
        seeds.push(encode(&(2u8, key, leaf.map(|leaf| (leaf.key, leaf.value_hash)), siblings)));
    }
    let texts = [CheckedKey([0xab; 32]).to_string(), "1_000".into(), "0x00ff".into()];
    seeds.extend(texts.map(|text| format!("\x03{text}").into_bytes()));
    seeds
}

fn block(bytes: &[u8]) {
    let forge = &CHAIN.0;
    let checked = CheckedBlock::decode(bytes.to_vec());
    let Some(mut block) = canonical::<Block>(bytes) else { return assert!(checked.is_err()) };
    let header = block.header.clone();
    block.commit_to_body();
    assert_eq!(checked.is_ok(), block.header == header);

    let block = CheckedBlock::new(block).unwrap();
    assert_eq!(block.usage().data, bytes.len() as u64);
    block.transactions.iter().for_each(transaction);
    for receipt in &block.receipts {
        coin::action_trap(&forge.kv_id(), receipt);
        receipt.events.iter().for_each(|event| _ = Credit::of(&forge.kv_id(), event));
    }

    // The header as a child, and then as a parent, on a network whose target moves.
    let genesis = Genesis { half_life_ms: 3_600_000, ..forge.network.genesis.clone() };
    let first = forge.blocks[&forge.genesis].block.header.clone();
    let times_ms = vec![header.time_ms, first.time_ms];
    _ = Ancestry { parent: first, times_ms: times_ms[1..].into() }.check(
        &genesis,
        &header,
        &block.id(),
    );
    assert!(Work::of(&header.target) > Work::default());
    let target = Ancestry { parent: header, times_ms }.target(&genesis);
    assert!(Target::ZERO < target && target <= genesis.target);
}

/// Reads a call as one to `coin`, whatever program it names.
fn transaction(transaction: &Transaction) {
    let Action::Call { program, input } = &transaction.action else { return };
    let Some(purpose) = Purpose::of(program, transaction) else { return };
    let Order { sender, nonce, fee } = Order::of(program, transaction).unwrap();
    assert_eq!(coin::is_paid_action(program, transaction), matches!(purpose, Purpose::Pay(_)));
    let operands = &encode(&purpose)[1..];
    let unsigned = [&encode(&(input[0], sender, nonce, fee)), operands].concat();
    assert_eq!(unsigned, input[..input.len() - 64]);
}

/// The state of the chain's tip has one value for a key, so no proof may show another.
fn proof((key, leaf, siblings): (RecordKey, Option<(RecordKey, Hash)>, Vec<Hash>)) {
    let (forge, blocks) = &*CHAIN;
    let tip = &forge.blocks[blocks.last().unwrap()];
    let leaf = leaf.map(|(key, value_hash)| ProofLeaf { key, value_hash });
    if let Ok(shown) = (Proof { siblings, leaf }).value_hash(&tip.block.header.state_root, &key) {
        assert_eq!(shown, tip.records.get(&key).map(|value| hash(Domain::Value, value)));
    }
}

fn text(text: &str) {
    reprints::<Hex>(text);
    reprints::<Hash>(text);
    reprints::<CheckedKey>(text);
    reprints::<Coins>(text);
}
