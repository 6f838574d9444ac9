//! Records: now and in the past, with proofs, and in parts.

use std::io::BufRead;

use serde_json::json;
use ting::internals::protocol::{Hex, RecordKey};
use ting::internals::tree::Proof;
use ting::programs::kv::Op;

use crate::forge::put;
use crate::process::eventually;
use crate::served::{Served, fill, get, parse, record};

#[test]
fn a_record_is_proved_as_of_every_height_in_the_undo_window_and_refused_outside_it() {
    let mut served = Served::with(json!({ "undo_window": 8 }));
    let (mut random, mut blocks) = (fastrand::Rng::with_seed(1), vec![served.forge.genesis]);
    for height in 0..100 {
        let key = format!("k{}", random.u8(..3));
        let op = if random.u8(..3) == 0 {
            Op::Delete { key: key.into() }
        } else {
            put(key, vec![7; height % 4])
        };
        blocks.push(served.forge.child(blocks[height], &[op, put(height.to_string(), "x")]));
    }
    served.import(&blocks[1..]);
    let pruned = || parse::<usize>(&served.node.get("/v1/status").ok()["undo_pruned"]);
    eventually("undo data is pruned", || (pruned() == 92).then_some(()));

    for (height, block) in blocks.iter().enumerate().skip(92) {
        for name in ["k0", "k1", "k2", "96", "never"] {
            let (key, root) = (served.forge.kv_key(name), served.forge.root(*block));
            let value = served.forge.blocks[block].records.get(&key).map(|value| value.to_vec());
            let found =
                served.node.get(&format!("{}?height={height}&proof=true", record(name))).ok();
            assert_eq!(
                json!([found["value"], found["height"], found["state_root"]]),
                json!([value.clone().map(Hex), height, root])
            );
            assert_eq!(
                parse::<Proof>(&found["proof"]).verify(&root, &key, value.as_deref()),
                Ok(())
            );
            assert_eq!(
                found,
                served.node.get(&format!("/v1/records/{key}?height={height}&proof=1")).ok()
            );
        }
    }
    served
        .node
        .get(&format!("{}?height=91", record("k0")))
        .error(400, "outside the undo window: records can be read as of heights 92 to 100");
    served.node.get(&format!("{}?height=101", record("k0"))).error(400, "above the tip");
    served.home.fails(&["kv", "get", "k0", "--height", "91"], 1, &["undo window"]);

    let listed: Vec<RecordKey> =
        served.all("/v1/records?", 7).iter().map(|item| parse(&item["key"])).collect();
    assert!(listed.iter().eq(served.forge.blocks[&blocks[100]].records.keys()));
}

#[test]
fn a_value_too_far_back_to_prove_says_so() {
    let mut served = Served::dev();
    served.extend(&[put("changed", "old"), put("kept", "old")]);
    let churn: Vec<_> = (0..11_000u32).map(|key| put(key.to_le_bytes(), "")).collect();
    served.extend(&[&churn[..], &[put("changed", "new")]].concat());
    for name in ["changed", "kept"] {
        for (query, proved) in [("height=1", false), ("height=1&proof=true", true)] {
            let found = served.node.get(&format!("{}?{query}", record(name))).ok();
            assert_eq!(
                json!([found["value"], found["proved"]]),
                json!([Hex("old".into()), proved])
            );
        }
    }
    assert_eq!(served.node.get(&record("changed")).ok()["proved"], true);
}

#[test]
fn a_large_value_or_block_comes_whole_from_raw() {
    let (mut served, mut random) = (Served::dev(), fastrand::Rng::with_seed(1));
    let value: Vec<_> = (0..(5 << 19) + 1).map(|_| random.u8(..)).collect();
    let block = served.extend(&[put("large", &value), put("empty", "")]);
    let found = served.node.get(&record("large")).ok();
    assert_eq!(json!([found["value"], found["length"]]), json!([null, value.len()]));
    assert!(served.node.get(&format!("{}/raw", record("large"))).body == value);
    assert!(served.node.get("/v1/blocks/1/raw").body == served.forge.bytes(block));
    assert_eq!(served.node.get(&format!("{}/raw", record("empty"))).status, 200);

    served.extend(&[Op::Delete { key: "large".into() }]);
    served.node.get(&format!("{}/raw", record("large"))).error(404, "no record");
    assert!(served.node.get(&format!("{}/raw?height=1", record("large"))).body == value);
    assert!(
        served.home.command(&["kv", "get", "large", "--height", "1"]).output().unwrap().stdout
            == value
    );
}

#[test]
fn raw_breaks_off_when_the_record_changes_or_its_block_is_replaced() {
    // Far more than the sockets between the node and the test can hold.
    const LENGTH: u32 = 24 << 20;
    let mut served = Served::dev();
    served.extend(&[fill("large", LENGTH, 1)]);
    let mut wires =
        ["", "?height=1"].map(|query| served.open(get(&format!("{}/raw{query}", record("large")))));
    wires.iter_mut().for_each(|wire| _ = wire.0.fill_buf().unwrap());

    let other = served.forge.child(served.forge.genesis, &[fill("large", LENGTH, 2)]);
    let above = served.forge.grow(other, 2);
    served.import(&[other, above[0], above[1]]);
    for reply in wires.map(|mut wire| wire.reply()) {
        assert!(reply.head.contains(&format!("Content-Length: {LENGTH}")));
        assert!(reply.body.len() < LENGTH as usize && reply.body.iter().all(|&byte| byte == 1));
    }
}
