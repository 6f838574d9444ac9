//! Every case of `fixtures/protocol.json`, which a separate implementation computed.

use serde::de::DeserializeOwned;
use serde_json::Value;
use ting::internals::chain::{Accepted, Source};
use ting::internals::execute::{dev_genesis, production_genesis};
use ting::internals::protocol::*;

use crate::forge::{Forge, Records, naive_root};
use crate::rig::{self, Rig};
use crate::tree::Stored;

fn vectors(name: &str) -> Value {
    let mut all: Value = serde_json::from_str(include_str!("../fixtures/protocol.json")).unwrap();
    assert_eq!(all.as_object().unwrap().len(), 10, "a new kind of vector needs a test");
    all[name].take()
}

fn cases(value: &Value) -> &Vec<Value> {
    Some(value.get("cases").unwrap_or(value).as_array().unwrap())
        .filter(|cases| !cases.is_empty())
        .unwrap()
}

fn get<T: DeserializeOwned>(value: &Value, field: &str) -> T {
    serde_json::from_value(value[field].clone()).unwrap()
}

fn bytes(value: &Value, field: &str) -> Vec<u8> {
    get::<Hex>(value, field).0
}

fn numbered(index: u64) -> [u8; 32] {
    blake3::hash(&index.to_le_bytes()).into()
}

#[test]
fn hashes() {
    for case in cases(&vectors("hash")) {
        let domain = Domain::ALL.iter().find(|domain| domain.name() == case["domain"]).unwrap();
        assert_eq!(hash(*domain, &bytes(case, "input")), get(case, "hash"));
    }
}

#[test]
fn state_roots() {
    let listed = cases(&vectors("state_root")).clone().into_iter().map(|case| {
        let records: std::collections::BTreeMap<RecordKey, Hex> = get(&case, "records");
        (records.into_iter().map(|(key, value)| (key, value.0.into())).collect::<Records>(), case)
    });
    let generated = cases(&vectors("generated_state_root")).clone().into_iter().map(|case| {
        (
            (0..get(&case, "count"))
                .map(|index| (RecordKey(numbered(index)), index.to_le_bytes().into()))
                .collect(),
            case,
        )
    });
    for (records, case) in listed.chain(generated) {
        assert_eq!(Stored::of(&records).root, get(&case, "root"), "{}", case["name"]);
        assert_eq!(naive_root(&records), get(&case, "root"));
    }
}

#[test]
fn list_roots() {
    for case in cases(&vectors("list_root")) {
        assert_eq!(
            list_root((0..get(case, "count")).map(|index| Hash(numbered(index)))),
            get(case, "root")
        );
    }
}

#[test]
fn ids() {
    let case = &vectors("ids");
    let program = ContractId::of(
        &CodeHash::of(&bytes(case, "code")),
        &get(case, "salt"),
        &bytes(case, "init"),
    );
    assert_eq!(program, get(case, "contract_id"));
    assert_eq!(RecordKey::of(&program, &bytes(case, "program_key")), get(case, "record_key"));
}

#[test]
fn a_chain_and_its_segment_file() {
    let case = &vectors("chain");
    let forge = Forge::new(get(case, "genesis"));
    assert_eq!(forge.network.chain_id, get(case, "chain_id"));
    assert_eq!(forge.bytes(forge.genesis), bytes(&case["genesis_block"], "bytes"));
    assert_eq!(forge.genesis, get(&case["genesis_block"], "id"));

    let mut rig = Rig::new(&forge, &rig::settings());
    let child = CheckedBlock::decode(bytes(&case["valid_child"], "bytes")).unwrap();
    assert_eq!(rig.chain.accept(child.into(), Source::Pushed).unwrap(), Accepted::Stored);
    rig.rest().unwrap();
    assert_eq!(rig.tip(), get(&case["valid_child"], "id"));
    assert_eq!(rig.closed().bytes("/data/blocks/00000000.dat"), bytes(case, "segment_file"));
}

#[test]
fn encodings() {
    let case = &vectors("encoding_only");
    let block = CheckedBlock::decode(bytes(&case["block"], "bytes")).unwrap();
    assert_eq!(block.id(), get(&case["block"], "id"));
    assert_eq!(encode(&*block), bytes(&case["block"], "bytes"));
    assert_eq!(block.transaction_ids(), get::<Vec<TxId>>(case, "transaction_ids"));
    let genesis: Genesis = get(case, "genesis");
    assert_eq!(
        (genesis.chain_id(), genesis.programs[0].id()),
        (get(case, "chain_id"), get(case, "program_id"))
    );
}

#[test]
fn work() {
    for case in cases(&vectors("work")) {
        assert_eq!(Work::of(&get(case, "target")), get(case, "work"));
    }
}

#[test]
fn retargeting() {
    let all = &vectors("retarget");
    let genesis = production_genesis("vectors".into(), 0);
    let parameters = (genesis.block_interval_ms, genesis.half_life_ms, genesis.target);
    assert_eq!(
        parameters,
        (get(all, "block_interval_ms"), get(all, "half_life_ms"), get(all, "genesis_target"))
    );
    for case in cases(all) {
        let gap_ms = get::<i64>(case, "parent_minus_grandparent_ms").into();
        assert_eq!(retarget(&genesis, &get(case, "parent_target"), gap_ms), get(case, "target"));
    }
}

#[test]
fn limits() {
    for case in cases(&vectors("limits")) {
        assert_eq!(
            next_limit(get(case, "last"), get(case, "genesis"), get(case, "medians")),
            get::<u64>(case, "limit")
        );
    }
}

/// Every dev node has to agree on these, and they cover the two genesis programs' bytes.
#[test]
fn the_dev_network_is_pinned() {
    let forge = Forge::new(dev_genesis());
    assert_eq!(
        forge.network.chain_id.to_string(),
        "3249c800e558d50282a0e23c58d26d59a11c76f902da0d4cb81e989bacbd0c6e"
    );
    assert_eq!(
        forge.genesis.to_string(),
        "fc00a92cdaf20c22d9df9ce6e872dad4dd6c047a153ab748fb0c9d1ec98569da"
    );
    assert_eq!(forge.bytes(forge.genesis).len() as u64, EMPTY_BLOCK_BYTES);
}
