//! Damaged records and lost files: no wrong answer, no block blamed, and a way back.

use ting::internals::chain::{BlockRef, Settings, Source};
use ting::internals::mempool::{Instruction, Lookup, Mempool, Sending};
use ting::internals::protocol::BlockId;
use ting::internals::query::{self, Answer, Kind, RecordRead};
use ting::internals::repair;
use ting::internals::store::{Location, Status, Table, View};
use ting::programs::kv::Op;

use crate::branches::node;
use crate::forge::{Forge, put};
use crate::image::Image;
use crate::rig::{self, Rig};
use crate::sim_disk::{Fault, SimDisk};
use crate::tamper::{DATABASE, FIRST_SEGMENT, key, tamper};

pub fn add(key: &str) -> Op {
    Op::Add { key: key.into(), amount: 1 }
}

pub fn read(
    forge: &Forge,
    view: &View,
    key: impl AsRef<[u8]>,
    height: Option<u64>,
) -> Answer<query::Record> {
    query::record(view, RecordRead { key: forge.kv_key(key), height, proof: false })
}

/// Enough records that "sum" is not in the root's row, which opening checks.
fn sum_among_others(forge: &mut Forge) -> BlockId {
    let others = (0..40).map(|key| put([key], [key]));
    forge.child(forge.genesis, &others.chain([add("sum")]).collect::<Vec<_>>())
}

#[test]
fn a_flipped_or_lost_record_fails_the_node_and_blames_no_block() {
    let mut forge = Forge::dev();
    let first = sum_among_others(&mut forge);
    let second = forge.child(first, &[add("sum")]);
    let mut rig = Rig::new(&forge, &rig::settings());
    rig.import(&forge, &[first]);
    let (image, key) = (rig.closed(), forge.kv_key("sum"));
    let [flipped, lost] =
        [33, 31].map(|byte| tamper(image.clone(), |rows| rows.alter_record(&key, byte)));
    for image in [flipped, lost] {
        assert!(rig::damage(&forge, &image, false)[0].contains("the state tree's row"));
        let mut rig = Rig::on(&forge, image, &rig::settings()).unwrap();
        assert_eq!(read(&forge, &rig.view(), "sum", None).unwrap_err().kind, Kind::Damaged);
        let error =
            rig.offer(&forge, &[second], Source::Imported).and_then(|_| rig.rest()).unwrap_err();
        assert!(error.to_string().contains("`ting reindex`"), "{error}");
        assert_eq!(rig.view().header(&forge.key(second)).unwrap().status, Status::Stored);

        let disk = SimDisk::new(rig.disk.image());
        let reindexed =
            repair::reindex(&rig::setup(&forge, &disk, &rig::settings()), false, &mut |_, _, _| ())
                .unwrap();
        assert_eq!(reindexed.tip, second);
    }
}

#[test]
fn a_read_that_fails_under_a_query_is_a_storage_error_and_never_not_found() {
    let mut forge = Forge::dev();
    let (rig, own) = node(&mut forge, 30, 0);
    let (image, mut settings, mut failures) = (rig.closed(), rig::settings(), 0);
    settings.store.cache_bytes = 0;
    for later in 0..60 {
        let rig = Rig::on(&forge, image.clone(), &settings).unwrap();
        let (view, at) = (rig.view(), rig.disk.machine().operations + later);
        rig.disk.machine().fault = Some(Fault { at, for_good: false, no_space: false });
        let answers = [
            query::block(&view, BlockRef::Id(own[7])).map(drop),
            read(&forge, &view, "k3", None).map(|record| assert!(record.value.is_some())),
        ];
        for failure in answers.into_iter().filter_map(Result::err) {
            assert_eq!(failure.kind, Kind::Storage, "{failure}");
            failures += 1;
        }
        assert_eq!(view.blocks.unreadable().blocks().len(), 0);
    }
    assert!(failures > 10);
}

#[test]
fn without_its_database_the_node_names_reindex_which_brings_back_the_chain_and_the_marks() {
    let mut forge = Forge::dev();
    let settings = Settings { segment_bytes: 4_000, ..rig::window(3) };
    let (mut rig, own) = (Rig::new(&forge, &settings), forge.grow(forge.genesis, 12));
    let rival = forge.grow(own[1], 14);
    [&own, &rival].into_iter().for_each(|blocks| rig.import(&forge, blocks));
    rig.invalidate(rival[13]);
    let (whole, next) = (rig.closed(), forge.grow(rival[12], 1));

    let spoilers: [fn(&mut Image); 5] = [
        |image| image.delete(DATABASE),
        |image| image.put(DATABASE, &[]),
        |image| image.edit(DATABASE, |bytes| bytes.truncate(bytes.len() / 2)),
        |image| image.edit(DATABASE, |bytes| bytes[..4_096].fill(0x55)),
        |image| image.edit(DATABASE, |bytes| bytes[4_096..].fill(0)),
    ];
    for spoil in spoilers {
        let mut image = whole.clone();
        spoil(&mut image);
        assert_ne!(rig::damage(&forge, &image, false), [""; 0]);
        let disk = SimDisk::new(image);
        let error = Rig::open(&forge, &disk, &settings, 0).err().unwrap();
        assert!(error.needs_operator() && error.to_string().contains("`ting reindex`"), "{error}");

        disk.machine().trace = Some(vec![]);
        repair::reindex(&rig::setup(&forge, &disk, &settings), false, &mut |_, _, _| ()).unwrap();
        let changes = |line: &String| {
            (line.starts_with("write") || line.starts_with("resize")) && line.contains("/blocks/")
        };
        assert!(!disk.machine().trace.take().unwrap().iter().any(changes));
        let mut rig = Rig::open(&forge, &disk, &settings, 0).unwrap();
        assert_eq!((rig.tip(), rig.summary().marks), (rival[12], vec![rival[13]]));
        rig.import(&forge, &next);
        let image = rig.closed();
        assert!(
            whole
                .paths("/data/blocks")
                .iter()
                .all(|path| image.bytes(path).starts_with(&whole.bytes(path)))
        );
        assert_eq!(rig::damage(&forge, &image, true), [""; 0]);
    }
}

#[test]
fn reindex_checks_for_room_and_rescues_the_marks_from_the_old_database() {
    let mut forge = Forge::dev();
    let (mut rig, own) = node(&mut forge, 3, 0);
    rig.invalidate(own[2]);
    let stored_bytes: u64 =
        rig.view().table_sizes().unwrap().iter().map(|table| table.stored_bytes).sum();
    let mut image = rig.closed();
    image.delete("/data/marks.json");
    image.edit(FIRST_SEGMENT, |bytes| bytes.extend([0; 9]));
    let disk = SimDisk::new(image.clone());
    let reindex =
        || repair::reindex(&rig::setup(&forge, &disk, &rig::settings()), false, &mut |_, _, _| ());
    disk.machine().free_bytes = (18 << 20) + 6 * stored_bytes;
    let refusal = reindex().unwrap_err().to_string();
    assert!(refusal.contains("needs about") && refusal.contains("--discard"), "{refusal}");
    disk.machine().free_bytes = 1 << 20;
    let discarding =
        repair::reindex(&rig::setup(&forge, &disk, &rig::settings()), true, &mut |_, _, _| ());
    assert!(discarding.is_err() && disk.image().bytes(DATABASE) == image.bytes(DATABASE));
    // Far below the reserve, which is there to leave room for this.
    disk.machine().free_bytes = 22 << 20;
    assert_eq!(reindex().unwrap().tip, own[1]);
    assert_eq!(disk.image().bytes(FIRST_SEGMENT), image.bytes(FIRST_SEGMENT));
}

#[test]
fn no_block_is_mined_on_a_flipped_record() {
    let mut forge = Forge::dev();
    let first = sum_among_others(&mut forge);
    let mut rig = Rig::new(&forge, &rig::settings());
    rig.import(&forge, &[first]);
    let image = tamper(rig.closed(), |rows| rows.alter_record(&forge.kv_key("sum"), 33));
    let mut mempool = mempool(&Rig::on(&forge, image, &rig::settings()).unwrap());
    mempool.obey(Instruction::Send(forge.kv(&[add("sum")]).into())).unwrap().unwrap();
    assert!(mempool.template().unwrap_err().to_string().contains("the state tree's row"));
}

fn mempool(rig: &Rig) -> Mempool {
    Mempool::open(rig.setup.clone(), rig.chain.reader().clone(), &Default::default()).unwrap()
}

#[test]
fn a_write_of_deferred_json_that_fails_part_way_leaves_the_old_file_or_the_new() {
    let forge = Forge::dev();
    let (old, new) = (forge.kv(&[add("old")]), forge.kv(&[put("new", [1; 3_000])]));
    let mut found = std::collections::BTreeSet::new();
    for (later, seed) in (0..8).flat_map(|later| (0..6).map(move |seed| (later, seed))) {
        let rig = Rig::new(&forge, &rig::settings());
        let mut pool = mempool(&rig);
        let send =
            |transaction| Instruction::Send(Sending { at_height: 9, ..Sending::from(transaction) });
        pool.obey(send(old.clone())).unwrap().unwrap();
        let at = rig.disk.machine().operations + later;
        rig.disk.machine().fault = Some(Fault { at, for_good: true, no_space: seed % 2 == 0 });
        // `None` if the node stopped without an answer.
        let written = pool.obey(send(new.clone())).ok().map(|verdict| verdict.is_ok());

        let restarted =
            Rig::on(&forge, rig.disk.image().lose_power(seed), &rig::settings()).unwrap();
        let ids: Vec<_> =
            mempool(&restarted).report(Lookup::All).unwrap().iter().map(|item| item.id).collect();
        assert!(
            (ids == [old.id(), new.id()] && written != Some(false))
                || (ids == [old.id()] && written != Some(true)),
            "operation {later}: {ids:?}"
        );
        found.insert(written);
    }
    assert_eq!(found, [None, Some(false), Some(true)].into());
}

#[test]
fn reindex_keeps_an_old_database_that_reaches_past_a_damaged_frame() {
    let mut forge = Forge::dev();
    let mut image = node(&mut forge, 6, 0).0.closed();
    image.edit(FIRST_SEGMENT, |bytes| bytes[700] ^= 1);
    let disk = SimDisk::new(image.clone());
    let reindex = |discard| {
        repair::reindex(&rig::setup(&forge, &disk, &rig::settings()), discard, &mut |_, _, _| ())
    };
    assert!(reindex(false).unwrap_err().to_string().contains("the old database was kept"));
    assert!(disk.image().bytes(DATABASE) == image.bytes(DATABASE));
    let discarded = reindex(true).unwrap();
    assert_eq!(
        (discarded.height, discarded.recovery.passed_over_frames, discarded.previous_tip.is_some()),
        (0, 5, true)
    );
}

#[test]
fn a_location_that_is_longer_than_its_file_is_damage_and_nothing_is_allocated_for_it() {
    let mut forge = Forge::dev();
    let block = forge.child(forge.genesis, &[]);
    let mut rig = Rig::new(&forge, &rig::settings());
    rig.import(&forge, &[block]);
    let (image, row) = (rig.closed(), key(forge.key(block)));
    for length in [u64::MAX, 1 << 63, 1 << 60] {
        let image = tamper(image.clone(), |rows| {
            rows.edit(Table::BlockLocations, &row, |at: &mut Location| at.length = length);
        });
        let damage = rig::damage(&forge, &image, false);
        assert!(damage[0].contains(&block.to_string()), "{damage:?}");
    }
}

#[test]
fn verify_checks_the_limits_of_a_side_block_too() {
    let mut forge = Forge::dev();
    let (mut rig, own) = node(&mut forge, 3, 0);
    rig.invalidate(own[2]);
    let image = tamper(rig.closed(), |rows| {
        rows.edit(Table::BlockLimits, &key(forge.key(own[2])), |limits: &mut ting::Limits| {
            limits.data += 1
        })
    });
    assert!(rig::damage(&forge, &image, false)[0].contains("do not follow from the votes"));
}
