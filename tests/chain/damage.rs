//! Flipped bits and lost files: no wrong answer, no block blamed, and a way back.

use std::collections::BTreeMap;

use fastrand::Rng;
use ting::chain::{BlockRef, Settings, Source};
use ting::programs::kv::Op;
use ting::protocol::BlockId;
use ting::query::{self, Answer, EventFilter, Kind, Page, RecordRead};
use ting::repair;
use ting::store::{Reader, Status, Table, View};

use crate::branches::node;
use crate::forge::{Forge, put};
use crate::format::dump;
use crate::image::Image;
use crate::rig::{self, DATA, Rig, knob};
use crate::sim_disk::{Fault, SimDisk};
use crate::tamper::{DATABASE, FIRST_SEGMENT, tamper};

fn add(key: &str) -> Op {
    Op::Add { key: key.into(), amount: 1 }
}

fn read(
    forge: &Forge,
    view: &View,
    key: impl AsRef<[u8]>,
    height: Option<u64>,
) -> Answer<query::Record> {
    query::record(view, RecordRead { key: forge.kv_key(key), height, proof: false })
}

#[test]
fn a_flipped_or_lost_record_fails_the_node_and_blames_no_block() {
    let mut forge = Forge::dev();
    let first = forge.child(forge.genesis, &[add("sum")]);
    let second = forge.child(first, &[add("sum")]);
    let mut rig = Rig::new(&forge, &rig::settings());
    rig.import(&forge, &[first]);
    let (image, key) = (rig.closed(), forge.kv_key("sum").0);
    let flipped = tamper(image.clone(), |rows| rows.flip(Table::Records, &key));
    let lost = tamper(image, |rows| {
        rows.put(Table::Records, &[0; 32], &rows.get(Table::Records, &key));
        rows.remove(Table::Records, &key);
    });
    for image in [flipped, lost] {
        assert!(rig::damage(&forge, &image, false)[0].contains("does not match the state root"));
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
        assert_eq!(view.blocks.unreadable(), []);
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
        assert_eq!((rig.tip(), rig.snapshot().marks), (rival[12], vec![rival[13]]));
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
    let mut image = rig.closed();
    image.delete("/data/marks.json");
    image.edit(FIRST_SEGMENT, |bytes| bytes.extend([0; 9]));
    let disk = SimDisk::new(image.clone());
    let reindex =
        || repair::reindex(&rig::setup(&forge, &disk, &rig::settings()), false, &mut |_, _, _| ());
    disk.machine().free_bytes = 512 << 20;
    assert!(reindex().unwrap_err().to_string().contains("needs about 513 MiB"));
    disk.machine().free_bytes = 1 << 30;
    assert_eq!(reindex().unwrap().tip, own[1]);
    assert_eq!(disk.image().bytes(FIRST_SEGMENT), image.bytes(FIRST_SEGMENT));
}

/// Everything that a client can ask of the small chain below, and then what it stores.
fn answers(forge: &Forge, view: &View, blocks: &[BlockId]) -> BTreeMap<String, Answer<String>> {
    fn json(answer: Answer<impl serde::Serialize>) -> Answer<String> {
        answer.map(|value| serde_json::to_string(&value).unwrap())
    }
    let mut answers = BTreeMap::new();
    for key in (0..45).map(|key| vec![key]).chain(["sum".into()]) {
        answers.insert(format!("record {key:?}"), json(read(forge, view, &key, None)));
    }
    answers.insert("record in the past".into(), json(read(forge, view, "sum", Some(2))));
    answers.insert("record list".into(), json(query::records(view, &Page::default())));
    answers.insert(
        "events".into(),
        json(query::events(view, forge.kv_id(), EventFilter::default(), &Page::default())),
    );
    for block in blocks {
        answers.insert(format!("block {block}"), json(query::block(view, BlockRef::Id(*block))));
        let id = forge.blocks[block].block.transactions[0].id();
        answers.insert(
            format!("transaction {id}"),
            json(query::occurrences(view, id, 0, &Page::default())),
        );
    }
    answers
}

/// `TING_FLIPS` is the number of trials.
#[test]
fn a_flipped_bit_gives_no_wrong_record_blames_no_block_and_is_found_by_verify() {
    let mut forge = Forge::dev();
    let mut blocks = vec![
        forge.child(forge.genesis, &(0..40).map(|key| put([key], [key; 20])).collect::<Vec<_>>()),
    ];
    for number in 0..5 {
        blocks.push(forge.child(
            blocks[number],
            &[add("sum"), put([number as u8], "new"), Op::Emit { payload: vec![number as u8; 32] }],
        ));
    }
    // The node first goes down a branch that it later comes back to, by undo data and redo data.
    let mut old = vec![forge.child(blocks[2], &[add("sum"), add("sum")])];
    for _ in 0..3 {
        old.push(forge.child(
            *old.last().unwrap(),
            &[add("sum"), Op::Get { key: vec![30] }, Op::Delete { key: vec![31] }],
        ));
    }
    let mut rig = Rig::new(&forge, &rig::settings());
    [&blocks[..3], &old[..1], &blocks[3..]]
        .into_iter()
        .for_each(|blocks| rig.import(&forge, blocks));
    rig.invalidate(BlockId([9; 32]));
    let (expected, rows) = (answers(&forge, &rig.view(), &blocks), dump(&rig.view()));
    let disk = rig.close().unwrap();
    // Packed, so that most flips land in pages that are in use.
    repair::compact(&rig::setup(&forge, &disk, &rig::settings())).unwrap();
    let whole = disk.image();
    let files: Vec<_> =
        whole.paths(DATA).into_iter().map(|path| (whole.bytes(&path), path)).collect();

    let mut outcomes = BTreeMap::<&str, u64>::new();
    let first = knob("TING_FLIPS_FIRST", 0);
    for trial in first..first + knob("TING_FLIPS", 300) {
        let mut rng = Rng::with_seed(trial);
        let path = rng
            .choice([
                DATABASE,
                DATABASE,
                DATABASE,
                DATABASE,
                DATABASE,
                DATABASE,
                FIRST_SEGMENT,
                "/data/marks.json",
            ])
            .unwrap();
        let bytes = &files.iter().find(|(_, name)| name == path).unwrap().0;
        let at = std::iter::repeat_with(|| rng.usize(..bytes.len()))
            .find(|at| bytes[at / 64 * 64..].iter().take(64).any(|&byte| byte != 0))
            .unwrap();
        let mut image = whole.clone();
        image.edit(path, |bytes| bytes[at] ^= 1 << rng.u8(..8));
        let place = format!("trial {trial}, offset {at} of {path}");
        if knob("TING_FLIPS_VERBOSE", 0) > 0 {
            eprintln!("{place}");
        }

        let found = !rig::damage(&forge, &image, false).is_empty();
        let disk = SimDisk::new(image);
        let outcome = match Rig::open(&forge, &disk, &rig::settings(), 0) {
            Err(error) => {
                assert!(found && error.needs_operator(), "{place}: {error}");
                "refused at opening"
            }
            Ok(mut rig) => {
                let given = answers(&forge, &rig.view(), &blocks);
                for (question, answer) in
                    given.iter().filter(|(question, _)| question.starts_with("record"))
                {
                    let failed =
                        answer.as_ref().is_err_and(|failure| failure.kind == Kind::Damaged);
                    assert!(
                        failed || *answer == expected[question],
                        "{place}: {question} is {answer:?}"
                    );
                }
                assert!(
                    found || (given == expected && dump(&rig.view()) == rows),
                    "{place}: verify missed it"
                );
                let moved = rig.offer(&forge, &old[1..], Source::Imported).and_then(|_| rig.rest());
                assert!(
                    rig.chain.snapshot().is_none_or(|chain| chain.faults.is_empty()),
                    "{place}: a valid block failed"
                );
                assert!(found || (moved.is_ok() && rig.tip() == old[3]), "{place}: {moved:?}");
                if moved.is_err() || given != expected {
                    "an error while running"
                } else if found {
                    "found by verify alone"
                } else {
                    "harmless"
                }
            }
        };
        // Whatever happened, the database is left with no valid block stored as failed.
        let settings = rig::settings();
        if let Ok(view) = Reader::inspect(
            &rig::setup(&forge, &disk, &settings).dir,
            &settings.store,
            &forge.network.chain_id,
            false,
        )
        .as_ref()
        .map(Reader::view)
        {
            let failed = |view: &View, block| {
                view.stored(&forge.key(block))
                    .is_ok_and(|row| row.is_some_and(|row| row.status == Status::Failed))
            };
            assert!(
                !view.is_ok_and(|view| old.iter().any(|block| failed(&view, *block))),
                "{place}"
            );
        }
        *outcomes.entry(outcome).or_default() += 1;
    }
    println!("{outcomes:#?}");
    assert!(outcomes.len() == 4 || knob("TING_FLIPS", 300) < 300, "{outcomes:?}");
}
