//! What the node answers, against what the model's tip implies.

use std::ops::ControlFlow;

use fastrand::Rng;
use ting::internals::protocol::RecordKey;
use ting::internals::protocol::{BlockId, Hash, Hex};
use ting::internals::query::{self, Answer, EventFilter, List, Page, RecordRead};
use ting::internals::store::View;
use ting::internals::tree;
use ting::internals::vm::State;

use crate::forge::Forge;

fn all<T>(limit: u64, page: impl Fn(&Page) -> Answer<List<T>>) -> Vec<T> {
    let (mut items, mut cursor) = (vec![], None);
    loop {
        let list = page(&Page { limit: Some(limit), cursor }).unwrap();
        items.extend(list.items);
        cursor = list.next;
        if cursor.is_none() {
            return items;
        }
    }
}

pub const TOPICS: [Hash; 2] = [Hash([1; 32]), Hash([2; 32])];

pub fn compare(forge: &Forge, view: &View, tip: BlockId, rng: &mut Rng) {
    let made = &forge.blocks[&tip];
    assert_eq!((view.metadata.tip, view.metadata.state_root), (made.key, forge.root(tip)));
    assert_eq!(view.limits(&made.key).unwrap(), Some(made.limits));

    let mut expected = made.records.iter();
    tree::walk(view, &view.metadata.state_root, &RecordKey::ZERO, &mut |leaf| {
        let (expected_key, value) = expected.next().unwrap();
        let found = view.read(&leaf.key, 0..u64::MAX)?.unwrap().bytes;
        assert_eq!((&leaf.key, &found[..]), (expected_key, &value[..]));
        Ok(ControlFlow::Continue(()))
    })
    .unwrap();
    assert_eq!((expected.next(), view.metadata.records), (None, made.records.len() as u64));

    let mut canonical: Vec<_> = forge.lineage(tip).collect();
    canonical.reverse();
    let mut receipts = vec![];
    for made in &canonical {
        let each = made.block.transactions.iter().zip(&made.block.receipts).zip(0u32..);
        receipts.extend(each.map(|((transaction, receipt), position)| {
            (made.key.id, position, transaction, receipt)
        }));
    }

    let topic = rng.choice([None, Some(TOPICS[0]), Some(TOPICS[1])]).unwrap();
    let filter = EventFilter { topic, ..EventFilter::default() };
    let found = all(rng.u64(5..100), |page| query::events(view, forge.kv_id(), filter, page));
    let found: Vec<_> = found
        .into_iter()
        .map(|event| (event.block, event.position, event.index, event.payload.0))
        .collect();
    let expected = receipts.iter().flat_map(|(block, position, _, receipt)| {
        let events = receipt
            .events
            .iter()
            .zip(0u32..)
            .filter(|(event, _)| topic.is_none() || event.topic() == topic);
        events.map(|(event, index)| (*block, *position, index, event.payload.clone()))
    });
    assert_eq!(found, expected.collect::<Vec<_>>());

    // One from any branch: it may occur many times, or only off the canonical chain.
    let any = forge.blocks.values().nth(rng.usize(..forge.blocks.len())).unwrap();
    for wanted in any.block.transactions.iter().take(1).chain([&super::repeated(forge)]) {
        let found =
            all(rng.u64(2..50), |page| query::occurrences(view, None, wanted.id(), 0, page));
        let found: Vec<_> =
            found.iter().map(|at| (at.block, at.position, at.receipt.compute)).collect();
        let expected = receipts.iter().filter(|(_, _, transaction, _)| *transaction == wanted);
        assert_eq!(
            found,
            expected
                .map(|(block, position, _, receipt)| (*block, *position, receipt.compute))
                .collect::<Vec<_>>()
        );
    }

    let past = canonical[rng
        .u64(view.metadata.undo_pruned.max(made.key.height.saturating_sub(20))..=made.key.height)
        as usize];
    let key = forge.kv_key([rng.u8(..super::KEYS)]);
    let record =
        query::record(view, RecordRead { key, height: Some(past.key.height), proof: false })
            .unwrap();
    assert_eq!(record.value, past.records.get(&key).map(|value| Hex(value.to_vec())));
}
