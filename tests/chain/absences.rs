//! Flipped bits that could hide a row, in tables of several pages.

use ting::internals::chain::Source;
use ting::internals::protocol::{BlockId, Hash};
use ting::internals::query::{self, EventFilter, Page};
use ting::internals::store::{Table, View};
use ting::internals::tree::Half;
use ting::programs::kv::Op;

use crate::damage::read;
use crate::forge::{Forge, put};
use crate::image::Image;
use crate::rig::{self, Rig};
use crate::sim_disk::SimDisk;
use crate::tamper::{DATABASE, key, tamper};

const BLOCKS: u8 = 12;
const TOPICS: u8 = 50;
const PAGE_BYTES: usize = 4_096;

/// Each block overwrites the same records, and has an event of each topic.
fn subject(forge: &mut Forge, records: u16) -> (Image, Vec<BlockId>) {
    let (mut rig, mut blocks) = (Rig::new(forge, &rig::settings()), vec![forge.genesis]);
    for number in 1..=BLOCKS {
        let puts = (0..records).map(|key| put(key.to_le_bytes(), [number; 32]));
        let ops: Vec<_> =
            puts.chain((0..TOPICS).map(|topic| Op::Emit { payload: vec![topic; 32] })).collect();
        blocks.push(forge.child(*blocks.last().unwrap(), &ops));
    }
    rig.import(forge, &blocks[1..]);
    (rig.closed(), blocks.split_off(1))
}

/// How many questions fail. The others must have their right answers.
fn failures(forge: &Forge, view: &View, blocks: &[BlockId]) -> usize {
    let events = (0..TOPICS).map(|topic| {
        let filter =
            EventFilter { topic: Some(Hash([topic; 32])), to: Some(BLOCKS.into()), from: None };
        let found = query::events(view, forge.kv_id(), filter, &Page::default());
        found
            .map(|found| assert_eq!(found.items.len(), usize::from(BLOCKS), "topic {topic}"))
            .is_err()
    });
    let undo = blocks
        .iter()
        .flat_map(|block| (0..100u16).step_by(9).map(move |key| (block, key)))
        .map(|(block, key)| {
            let found = view.replaced(&forge.key(*block), &forge.kv_key(key.to_le_bytes()));
            found.map(|found| assert!(found.is_some(), "record {key} in {block}")).is_err()
        });
    events.chain(undo).filter(|failed| *failed).count()
}

#[test]
fn a_flipped_pointer_hides_no_row() {
    let mut forge = Forge::dev();
    let ((image, blocks), mut noticed) = (subject(&mut forge, 100), 0);
    let bytes = image.bytes(DATABASE);
    // redb's branch: the tag 2, a count of keys, a checksum for each child, and then their numbers.
    for (page, branch) in bytes.chunks(PAGE_BYTES).enumerate().filter(|(_, page)| page[0] == 2) {
        let children = usize::from(branch[2]) + 1;
        for (child, bit) in (0..children).flat_map(|child| (0..4).map(move |bit| (child, bit))) {
            let mut image = image.clone();
            image.edit(DATABASE, |bytes| {
                bytes[page * PAGE_BYTES + 8 + 16 * children + 8 * child] ^= 1 << bit
            });
            let reader = rig::setup(&forge, &SimDisk::new(image), &rig::settings())
                .database()
                .inspect(false);
            if let Ok(view) = reader.and_then(|reader| reader.view()) {
                noticed += usize::from(failures(&forge, &view, &blocks) > 0);
            }
        }
    }
    assert!(noticed > 50, "{noticed}");
}

#[test]
fn a_flipped_key_hides_no_row_even_after_more_are_written_beside_it() {
    let mut forge = Forge::dev();
    let (image, blocks) = subject(&mut forge, 100);
    let ops: Vec<_> = (0..TOPICS).map(|topic| Op::Emit { payload: vec![topic; 32] }).collect();
    let (next, end) =
        (forge.child(blocks[11], &ops), [&[BLOCKS][..], &blocks[11].0[30..]].concat());
    let topic = blake3::hash(&[forge.kv_id().0, [7; 32]].concat());
    let row = [&topic.as_bytes()[..8], &[0; 5], &end].concat();
    for bit in 0..8 * row.len() {
        let mut image = image.clone();
        image.edit(DATABASE, |bytes| {
            let at = bytes.windows(row.len()).position(|found| found == row).unwrap();
            bytes[at + bit / 8] ^= 1 << (bit % 8);
        });
        let mut rig = Rig::on(&forge, image, &rig::settings()).unwrap();
        assert!(failures(&forge, &rig.view(), &blocks) > 0, "bit {bit}");
        let disk = rig.disk.clone();
        _ = rig
            .offer(&forge, &[next], Source::Imported)
            .and_then(|_| rig.rest())
            .and_then(|()| rig.close());
        let reader = rig::setup(&forge, &disk, &rig::settings()).database().inspect(false).unwrap();
        assert!(failures(&forge, &reader.view().unwrap(), &blocks) > 0, "bit {bit}");
    }
}

#[test]
fn a_past_value_that_is_too_old_to_prove_is_checked_and_a_replay_mends_it() {
    let mut forge = Forge::dev();
    let (image, blocks) = subject(&mut forge, 1_000);
    let past = |rig: &Rig| read(&forge, &rig.view(), 5u16.to_le_bytes(), Some(1));
    let sound = past(&Rig::on(&forge, image.clone(), &rig::settings()).unwrap()).unwrap();
    assert_eq!((sound.proved, sound.value.unwrap().0), (false, vec![1; 32]));

    let record = forge.kv_key(5u16.to_le_bytes());
    let (entry, mut flipped) = ([&record.0[..], &[32], &[1; 32]].concat(), image.clone());
    flipped.edit(DATABASE, |bytes| {
        let at = bytes.windows(entry.len()).position(|found| found == entry).unwrap();
        bytes[at + 40] ^= 1;
    });
    let mut rig = Rig::on(&forge, flipped, &rig::settings()).unwrap();
    assert!(past(&rig).unwrap_err().to_string().contains("fails its checksum"));
    rig.invalidate(blocks[1]);
    assert_eq!(rig.tip(), blocks[0]);

    // So does a damaged row beside those that are needed stop nothing.
    let last_row = [key(forge.key(blocks[0])), vec![1]].concat();
    let beside = tamper(image, |rows| rows.flip(Table::undo(Half::Left), &last_row));
    let mut rig = Rig::on(&forge, beside, &rig::settings()).unwrap();
    rig.invalidate(blocks[1]);
    rig.reconsider(blocks[1]);
    assert_eq!(rig.tip(), blocks[11]);
    rig.close().unwrap();
}
