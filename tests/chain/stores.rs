//! Block files, values in parts, and per-block changes.

use std::ops::ControlFlow;
use std::sync::Arc;

use ting::internals::chain::{Settings, Source};
use ting::internals::protocol::{BlockId, RecordKey};
use ting::internals::store::{
    BlockKey, BlockReader, PART_BYTES, SEGMENT_BYTES, SLICE_BYTES, Table, View, segment_name,
};
use ting::internals::vm::State;
use ting::programs::kv::Op;

use crate::forge::{Forge, Recipe, put};
use crate::rig::{self, Rig};

/// A block whose frame has exactly this many bytes.
fn sized(forge: &mut Forge, parent: BlockId, frame_bytes: usize) -> BlockId {
    forge.make(parent, Recipe { producer_data: vec![7; frame_bytes - 342], ..Recipe::default() })
}

fn reads_of_segments(rig: &Rig, work: impl FnOnce()) -> Vec<String> {
    rig.disk.machine().trace = Some(vec![]);
    work();
    let trace = rig.disk.machine().trace.take().unwrap();
    trace.into_iter().filter(|line| line.contains("/blocks/")).collect()
}

#[test]
fn a_segment_ends_where_the_next_frame_would_not_fit_and_an_oversized_frame_is_alone() {
    assert_eq!((rig::settings().segment_bytes, SEGMENT_BYTES), (128 << 20, 128 << 20));
    let mut forge = Forge::dev();
    let mut blocks = vec![forge.genesis];
    for frame_bytes in [2_000 - 40 - 342, 1_000, 961, 5_000, 342, 342] {
        blocks.push(sized(&mut forge, *blocks.last().unwrap(), frame_bytes));
    }
    let mut rig = Rig::new(&forge, &Settings { segment_bytes: 2_000, ..rig::settings() });
    rig.import(&forge, &blocks[1..]);
    let image = rig.closed();
    for (number, held) in [&blocks[..2], &blocks[2..3], &blocks[3..4], &blocks[4..5], &blocks[5..]]
        .into_iter()
        .enumerate()
    {
        assert_eq!(
            image.bytes(&format!("/data/{}", segment_name(number as u32))),
            forge.segment(held)
        );
    }
    assert_eq!(image.paths("/data/blocks").len(), 5);
}

#[test]
fn sixteen_segments_stay_open_for_reading() {
    let mut forge = Forge::dev();
    let blocks = forge.grow(forge.genesis, 40);
    let settings = Settings { segment_bytes: 1, ..rig::settings() };
    let mut rig = Rig::new(&forge, &settings);
    rig.import(&forge, &blocks);
    let rig = rig.restart(&forge, &settings);
    let (view, open_before) = (rig.view(), rig.disk.machine().open_files);
    let read = |blocks: &[BlockId]| {
        blocks.iter().for_each(|block| {
            assert_eq!(*view.block_bytes(&forge.key(*block)).unwrap(), forge.bytes(*block))
        })
    };
    read(&blocks);
    assert_eq!(rig.disk.machine().open_files - open_before, 16);
    let again = reads_of_segments(&rig, || read(&blocks[24..]));
    assert!(again.len() == 16 && again.iter().all(|line| line.starts_with("read")), "{again:?}");
}

#[test]
fn a_block_just_stored_or_large_and_just_served_is_not_read_again() {
    let mut forge = Forge::dev();
    let genesis = forge.genesis;
    let large = sized(&mut forge, genesis, SLICE_BYTES + 100);
    let mut rig = Rig::new(&forge, &rig::settings());
    rig.disk.machine().trace = Some(vec![]);
    rig.send(&forge, large, Source::Mined);
    assert!(
        !rig.disk
            .machine()
            .trace
            .take()
            .unwrap()
            .iter()
            .any(|line| line.starts_with("read \"/data/blocks"))
    );

    let rig = rig.restart(&forge, &rig::settings());
    let (view, key) = (rig.view(), forge.key(large));
    let mut served = vec![];
    let io = reads_of_segments(&rig, || {
        for offset in [0, SLICE_BYTES as u64] {
            served.extend(
                view.blocks
                    .slice(&key, &view.location(&key).unwrap(), offset, SLICE_BYTES)
                    .unwrap()
                    .unwrap(),
            );
        }
    });
    assert_eq!(
        (served, io.iter().filter(|line| line.starts_with("read")).count()),
        (forge.bytes(large), 1)
    );
}

#[test]
fn the_block_cache_holds_4096_blocks_and_64_mib() {
    let cache = BlockReader::new(ting::internals::disk::Dir::os("unused"));
    let id = |number: u32| BlockId(blake3::hash(&number.to_le_bytes()).into());
    (0..5_000).for_each(|number| cache.remember(id(number), Arc::new(vec![0; 302])));
    assert_eq!(cache.cached(), (4_096, 4_096 * 302));
    let large = Arc::new(vec![0; 16 << 20]);
    (0..9).for_each(|number| cache.remember(id(number), large.clone()));
    assert_eq!(cache.cached(), (4, 64 << 20));
}

#[test]
fn the_docs_have_every_table() {
    let rig = Rig::new(&Forge::dev(), &rig::settings());
    let tables = rig.view().table_sizes().unwrap();
    assert_eq!(tables.len(), 20);
    for table in tables {
        let row = format!("| `{}` |", table.name.replace("_0", "_H").replace("_1", "_H"));
        assert!(include_str!("../../docs/storage.md").contains(&row), "{row}");
    }
}

fn whole(view: &View, key: &RecordKey) -> Option<Vec<u8>> {
    let value = view.read(key, 0..u64::MAX).unwrap().map(|slice| slice.bytes);
    assert_eq!(view.length(key).unwrap(), value.as_ref().map(|value| value.len() as u64));
    value
}

#[test]
fn values_of_every_size_go_through_undo_and_redo_a_part_at_a_time() {
    let mut forge = Forge::dev();
    let sizes = [
        Some(0),
        Some(PART_BYTES),
        Some(2 * PART_BYTES + 5),
        Some(PART_BYTES + 1),
        None,
        Some(2 * PART_BYTES),
        Some(3),
    ];
    let values = sizes.map(|size| {
        size.map(|size| (0..size).map(|at| (at % 251 + size) as u8).collect::<Vec<_>>())
    });
    let mut blocks = vec![forge.genesis];
    for value in &values {
        let op = value.as_ref().map_or(Op::Delete { key: "v".into() }, |value| put("v", value));
        blocks.push(forge.child(*blocks.last().unwrap(), &[op]));
    }
    let key = forge.kv_key("v");
    // In one step, previous values come from the step. Block by block, they come from the records.
    for batch in [blocks.len(), 1] {
        let mut rig = Rig::new(&forge, &rig::settings());
        blocks[1..].chunks(batch).for_each(|batch| rig.import(&forge, batch));
        for (undone, value) in blocks[2..].iter().zip(&values).rev() {
            rig.invalidate(*undone);
            assert_eq!(whole(&rig.view(), &key), *value);
        }
        rig.reconsider(blocks[1]);
        rig.invalidate(blocks[4]);
        let (view, across) = (rig.view(), PART_BYTES - 2..2 * PART_BYTES + 2);
        let slice = view.read(&key, across.start as u64..across.end as u64).unwrap().unwrap();
        assert_eq!(slice.bytes, values[2].as_ref().unwrap()[across]);
        for table in Table::ALL {
            view.raw_rows(table, &[], |_, row| {
                Ok(if row.len() <= 1 << 20 {
                    ControlFlow::Continue(())
                } else {
                    panic!("a row of {table:?} is over 1 MiB")
                })
            })
            .unwrap();
        }
        drop(view);
        assert_eq!(rig::damage(&forge, &rig.closed(), true), [""; 0]);
    }
}

#[test]
fn a_length_query_and_an_overwrite_do_not_read_the_value() {
    let mut forge = Forge::dev();
    let written =
        forge.child(forge.genesis, &[Op::Fill { key: "v".into(), length: 3 << 20, byte: 1 }]);
    let mut rig = Rig::new(&forge, &rig::settings());
    rig.import(&forge, &[written]);
    let rig = rig.restart(&forge, &rig::settings());
    let view = rig.view();
    rig.disk.machine().trace = Some(vec![]);
    assert_eq!(view.length(&forge.kv_key("v")).unwrap(), Some(3 << 20));
    let overwrite = forge.kv(&[put("v", "small")]).action;
    assert_eq!(
        ting::internals::query::call(
            &view,
            &rig.setup,
            &[],
            overwrite,
            ting::internals::query::Allowance::OPERATOR
        )
        .unwrap()
        .receipt
        .growth,
        5 - (3 << 20)
    );
    let read: u64 = rig
        .disk
        .machine()
        .trace
        .take()
        .unwrap()
        .iter()
        .filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok())
        .sum();
    assert!(read < 100_000, "{read} bytes were read");
}

fn undo(view: &View, block: BlockKey) -> Vec<(RecordKey, Option<Vec<u8>>)> {
    let mut keys = vec![];
    view.replaced_digests(&block, |key, _| {
        keys.push(key);
        Ok(ControlFlow::Continue(()))
    })
    .unwrap();
    keys.into_iter()
        .map(|key| {
            let value = |digest| view.replaced_value((&block, &key), &digest, 0..99).unwrap().bytes;
            (key, view.replaced(&block, &key).unwrap().unwrap().map(value))
        })
        .collect()
}

#[test]
fn undo_data_has_each_changed_record_once_and_leaves_out_what_did_not_change() {
    let mut forge = Forge::dev();
    let first =
        forge.child(forge.genesis, &[put("twice", "0"), put("back", "0"), put("empty", "")]);
    let transactions = vec![
        forge.kv(&[
            put("twice", "1"),
            put("back", "1"),
            put("new", "1"),
            put("fleeting", "1"),
            Op::Delete { key: "empty".into() },
        ]),
        forge.kv(&[put("trapped", "1"), Op::Trap]),
        forge.kv(&[put("twice", "2"), put("back", "0"), Op::Delete { key: "fleeting".into() }]),
    ];
    let second = forge.make(first, Recipe { transactions, ..Recipe::default() });
    let mut rig = Rig::new(&forge, &rig::settings());
    rig.import(&forge, &[first, second]);
    let mut expected = [("twice", Some(b"0".to_vec())), ("new", None), ("empty", Some(vec![]))]
        .map(|(key, value)| (forge.kv_key(key), value));
    expected.sort();
    assert_eq!(undo(&rig.view(), forge.key(second)), expected);
}

#[test]
fn a_view_shows_one_commit_whatever_comes_after() {
    let mut forge = Forge::dev();
    let blocks = [forge.child(forge.genesis, &[put("a", "old")])];
    let next = forge.child(blocks[0], &[put("a", "new")]);
    let mut rig = Rig::new(&forge, &rig::settings());
    rig.import(&forge, &blocks);
    let old = rig.view();
    rig.import(&forge, &[next]);
    assert_eq!(
        (old.metadata.tip.id, whole(&old, &forge.kv_key("a"))),
        (blocks[0], Some("old".into()))
    );
    assert_eq!(whole(&rig.view(), &forge.kv_key("a")), Some("new".into()));
}

#[test]
fn the_file_levels_off_under_overwrites_and_kills() {
    let mut forge = Forge::dev();
    let (settings, mut tip, mut sizes) = (rig::window(4), forge.genesis, vec![]);
    let mut rig = Rig::new(&forge, &settings);
    for round in 0..12u8 {
        for block in 0..10 {
            tip = forge.child(
                tip,
                &(0..40).map(|key| put([key], [round * 10 + block; 2_000])).collect::<Vec<_>>(),
            );
            rig.import(&forge, &[tip]);
        }
        let image = rig.disk.image();
        sizes.push(image.bytes(crate::tamper::DATABASE).len());
        rig = Rig::on(&forge, image, &settings).unwrap();
    }
    // Each round writes 800 kB of values, and as much undo data.
    assert!(sizes[6..].iter().max() <= sizes[..6].iter().max(), "{sizes:?}");
}
