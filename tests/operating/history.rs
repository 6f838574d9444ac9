//! Occurrences and events, against a scan of the canonical blocks.

use serde_json::{Value, json};
use ting::internals::protocol::{BlockId, Event, Hash, Hex, Transaction};
use ting::programs::kv::Op;

use crate::forge::{Forge, Recipe};
use crate::served::Served;

const EVENTS: &str = "/v1/programs/kv/events?";

fn emit(topic: u8, length: usize) -> Op {
    Op::Emit { payload: vec![topic; length] }
}

/// Blocks drawn from a few transactions, so that each occurs often, also twice in one block.
fn branch(
    forge: &mut Forge,
    pool: &[Transaction],
    mut parent: BlockId,
    count: u64,
) -> Vec<BlockId> {
    let mut random = fastrand::Rng::with_seed(count);
    let next = |_| {
        let transactions =
            (0..random.usize(..5)).map(|_| random.choice(pool).unwrap().clone()).collect();
        parent = forge.make(parent, Recipe { transactions, ..Recipe::default() });
        parent
    };
    (0..count).map(next).collect()
}

fn assert_history_is_a_scan(served: &Served, pool: &[Transaction], tip: BlockId) {
    assert_eq!(served.tip(), tip);
    let (forge, mut events, mut occurrences) = (&served.forge, vec![], vec![]);
    for id in forge.chain_to(tip) {
        let (block, height) = (&forge.blocks[&id].block, forge.key(id).height);
        let confirmations = forge.key(tip).height - height + 1;
        for (position, (transaction, receipt)) in
            block.transactions.iter().zip(&block.receipts).enumerate()
        {
            occurrences.push((
                transaction.id(),
                json!([height, id, confirmations, position, receipt.status]),
            ));
            for (index, event) in receipt.events.iter().enumerate() {
                let item = json!({
                    "height": height, "block": id, "confirmations": confirmations, "position": position,
                    "transaction": transaction.id(), "index": index, "payload": Hex(event.payload.clone()),
                });
                events.push((height, event, item));
            }
        }
    }
    let check = |filter: &str, keep: &dyn Fn(u64, &Event) -> bool| {
        let kept = events.iter().filter(|(height, event, _)| keep(*height, event));
        let expected: Vec<_> = kept.map(|(.., item)| item.clone()).collect();
        assert!(!expected.is_empty(), "{filter}");
        for limit in [1, 3, 1_000] {
            assert_eq!(served.all(&format!("{EVENTS}{filter}"), limit), expected, "{filter}");
        }
    };
    let topic = Hash([1; 32]);
    check("", &|_, _| true);
    check("from=3&to=9&", &|height, _| (3..=9).contains(&height));
    check(&format!("topic={topic}&from=2&"), &|height, event| {
        height >= 2 && event.topic() == Some(topic)
    });
    assert!(served.all("/v1/programs/coin/events?", 10).is_empty());

    for id in pool.iter().map(Transaction::id) {
        let brief = |at: &Value| {
            json!([
                at["height"],
                at["block"],
                at["confirmations"],
                at["position"],
                at["receipt"]["status"]
            ])
        };
        let found: Vec<_> =
            served.all(&format!("/v1/transactions/{id}?"), 2).iter().map(brief).collect();
        let expected = occurrences.iter().filter(|(of, _)| *of == id).map(|(_, at)| at.clone());
        assert_eq!(found, expected.collect::<Vec<_>>());
    }
}

#[test]
fn history_equals_a_scan_of_the_canonical_blocks_from_a_to_b_to_a() {
    let mut served = Served::dev();
    let recipes = [
        vec![emit(1, 32), emit(2, 40), emit(1, 33)],
        vec![emit(1, 31)],
        vec![emit(1, 32), Op::Trap],
        vec![emit(2, 0)],
    ];
    let (pool, genesis) = (recipes.map(|ops| served.forge.kv(&ops)), served.forge.genesis);
    let a = branch(&mut served.forge, &pool, genesis, 12);
    let b = branch(&mut served.forge, &pool, a[3], 14);
    let a_again = branch(&mut served.forge, &pool, a[11], 10);
    for blocks in [a, b, a_again] {
        served.import(&blocks);
        assert_history_is_a_scan(&served, &pool, *blocks.last().unwrap());
    }
    let (page, listed) = (
        served.node.get(&format!("{EVENTS}limit=2")).ok(),
        served.home.json(&["events", "kv", "--limit", "2"]),
    );
    assert_eq!(page, listed);
}

#[test]
fn a_cursor_that_a_reorganization_overtook_gets_409_and_the_height_to_resume_from() {
    let mut served = Served::dev();
    let a = served.grow(served.forge.genesis, 8);
    let cursor_after = |limit| {
        served.node.get(&format!("{EVENTS}limit={limit}")).ok()["next"].as_str().unwrap().to_owned()
    };
    let (below, above) = (cursor_after(3), cursor_after(6));
    let b = served.grow(a[2], 8);

    let overtaken = served.node.get(&format!("{EVENTS}cursor={above}"));
    overtaken.error(409, "from height 4");
    assert_eq!(overtaken.json()["resume_height"], 4);
    assert_eq!(
        served.node.get(&format!("{EVENTS}cursor={below}")).ok()["items"][0]["block"],
        json!(b[0])
    );
}

#[test]
fn each_page_is_one_view_while_the_chain_switches_back_and_forth() {
    let mut served = Served::dev();
    let (a, b) = (served.grow(served.forge.genesis, 70), served.grow(served.forge.genesis, 69));
    std::thread::scope(|scope| {
        let switch = |command| _ = served.home.ok(&[command, &a[0].to_string()]);
        let switching = scope
            .spawn(move || ["invalidate", "reconsider"].repeat(4).into_iter().for_each(switch));
        while !switching.is_finished() {
            let page = served.node.get(EVENTS).ok();
            let items = page["items"].as_array().unwrap();
            let blocks: Vec<BlockId> =
                items.iter().map(|item| crate::served::parse(&item["block"])).collect();
            assert!(a.starts_with(&blocks) || b.starts_with(&blocks));
            assert!(
                items.iter().rev().zip(1..).all(|(item, depth)| item["confirmations"] == depth)
            );
        }
    });
}

#[test]
fn a_page_reads_each_of_its_blocks_once_and_no_other() {
    let mut served = Served::dev();

    let mut block_bytes = 0;
    for _ in 0..2 {
        (0..10).for_each(|_| _ = served.extend(&[emit(2, 50_000)]));
        let block = served.extend(&vec![emit(1, 1_000); 50]);
        block_bytes += served.forge.bytes(block).len() as u64;
    }
    // After a clean restart no block is in memory.
    served.node.stop();
    served.node = served.home.start(&[]);
    let path = format!("{EVENTS}topic={}", Hash([1; 32]));
    // The first time also brings the database's pages into its cache.
    served.node.get(&path).ok();
    let before = served.proc("io", "rchar:");
    assert_eq!(served.node.get(&path).ok()["items"].as_array().unwrap().len(), 100);
    let read = served.proc("io", "rchar:") - before;
    assert!((block_bytes..block_bytes + 10_000).contains(&read), "{read} for {block_bytes}");
}

#[test]
fn a_page_of_large_events_ends_early_and_loses_none() {
    let mut served = Served::dev();
    served.extend(&vec![emit(1, 1 << 20); 3]);
    assert_eq!(served.node.get(EVENTS).ok()["items"].as_array().unwrap().len(), 2);
    assert_eq!(served.all(EVENTS, 100).len(), 3);
}
