//! Opening: its checks, the frames past the cursor, and the one-time fills.

use ting::internals::chain::{Accepted, Settings, Source};
use ting::internals::execute::dev_genesis;
use ting::internals::protocol::{BlockId, ChainId, Genesis, Hash, Limits, Target, Work, encode};
use ting::internals::store::{
    BlockKey, HeaderRow, Reason, Status, Table, push_frame, segment_header,
};

use crate::branches::node;
use crate::forge::{Forge, Recipe};
use crate::format::dump;
use crate::image::Image;
use crate::rig::{self, Rig};
use crate::sim_disk::SimDisk;
use crate::tamper::{DATABASE, FIRST_SEGMENT, Rows, key, tamper};

const SECOND_SEGMENT: &str = "/data/blocks/00000001.dat";

type Tampering<'a> = &'a dyn Fn(&Rows<'_>);

pub fn open(forge: &Forge, image: &Image) -> Rig {
    Rig::on(forge, image.clone(), &rig::settings()).unwrap()
}

/// Opening must fail for good, with these words, and leave the block files alone.
#[track_caller]
pub fn refused(forge: &Forge, image: &Image, words: &str) {
    let disk = SimDisk::new(image.clone());
    let error = Rig::open(forge, &disk, &rig::settings(), 0)
        .err()
        .unwrap_or_else(|| panic!("it opens: {words}"));
    assert!(error.needs_operator() && error.to_string().contains(words), "{error}");
    let segments = |image: &Image| {
        image.paths("/data/blocks").iter().map(|path| image.bytes(path)).collect::<Vec<_>>()
    };
    assert!(segments(&disk.image()) == segments(image));
}

pub fn frames(forge: &Forge, blocks: &[BlockId]) -> Vec<u8> {
    forge.segment(blocks).split_off(40)
}

pub fn appended(image: &Image, bytes: &[u8]) -> Image {
    let mut image = image.clone();
    image.edit(FIRST_SEGMENT, |file| file.extend(bytes));
    image
}

#[test]
fn each_check_at_opening_has_its_own_message() {
    let mut forge = Forge::new(Genesis { target: Target([0x7f; 32]), ..dev_genesis() });
    let (mut rig, own) = node(&mut forge, 4, 0);
    let side = forge.grow(own[1], 2);
    rig.import(&forge, &side);
    let image = rig.closed();
    let (second, aside) = (key(forge.key(own[1])), key(forge.key(side[0])));
    let row = |rows: &Rows<'_>, key: &[u8], change: &dyn Fn(&mut HeaderRow)| {
        rows.edit(Table::Headers, key, change)
    };
    // A side block whose id is right, whatever its header says.
    let forged = |rows: &Rows<'_>, height: u64, change: &dyn Fn(&mut HeaderRow)| {
        let mut row = HeaderRow {
            header: forge.blocks[&side[0]].block.header.clone(),
            status: Status::Stored,
            work: forge.blocks[&side[0]].work,
        };
        change(&mut row);
        let key = key(BlockKey { height, id: row.header.id() });
        rows.seal(Table::Headers, &key, &encode(&row));
        rows.seal(Table::SideBlocks, &key, &[]);
        rows.seal(Table::BlockLocations, &key, &rows.get(Table::BlockLocations, &aside)[..20]);
    };
    let cases: [(Tampering<'_>, &str); 17] = [
        (&|rows| row(rows, &second, &|row| row.header.nonce += 1), "does not hash to its id"),
        (
            &|rows| forged(rows, 3, &|row| row.header.chain_id = ChainId::ZERO),
            "is of another chain",
        ),
        (&|rows| rows.remove(Table::BlockLocations, &aside), "of block_locations is missing"),
        (
            &|rows| rows.metadata(|metadata| metadata.tip = forge.key(side[1])),
            "is not the canonical block at its height",
        ),
        (
            &|rows| rows.remove(Table::Canonical, &2u64.to_be_bytes()),
            "the canonical mapping has 4 rows",
        ),
        (
            &|rows| {
                rows.seal(Table::Canonical, &3u64.to_be_bytes(), &side[0].0);
                rows.seal(Table::BlockLimits, &aside, &encode(&Limits::DEV));
                row(rows, &aside, &|row| row.status = Status::Valid);
            },
            "does not have the one before it as its parent",
        ),
        (&|rows| forged(rows, 4, &|_| ()), "has height 3"),
        (&|rows| forged(rows, 3, &|row| row.header.target = Target::ZERO), "has no proof of work"),
        (&|rows| row(rows, &aside, &|row| row.work = Work::default()), "accumulated work"),
        (&|rows| row(rows, &second, &|row| row.status = Status::Stored), "is not stored as valid"),
        (
            &|rows| rows.metadata(|metadata| metadata.state_root = Hash::ZERO),
            "is not the one in the tip's header",
        ),
        (&|rows| rows.remove(Table::TreeLeft, &[0]), "the tree's root node"),
        (&|rows| rows.flip(Table::Headers, &aside), "of headers fails its checksum"),
        (&|rows| rows.flip(Table::BlockLimits, &second), "of block_limits fails its checksum"),
        (&|rows| rows.drop_table(Table::RecordsLeft), "has no table records_0"),
        (&|rows| rows.put_plain(b"format", &3u32.to_le_bytes()), "has storage format 3"),
        (&|rows| rows.put_plain(b"chain_id", &[0; 32]), "belongs to chain 0000"),
    ];
    for (change, words) in cases {
        let image = tamper(image.clone(), change);
        refused(&forge, &image, words);
        refused(&forge, &image, "`ting reindex`");
    }
}

#[test]
fn a_restart_after_a_kill_reads_no_block_and_no_more_on_a_chain_100_times_as_long() {
    let reads = [81, 8_145].map(|length| {
        let mut forge = Forge::new(Genesis { epoch_blocks: 2, ..dev_genesis() });
        let (mut rig, _) = node(&mut forge, length, 5);
        rig.chain.force(Reason::Interval).unwrap();
        let disk = SimDisk::new(rig.disk.image());
        disk.machine().trace = Some(vec![]);
        let rig = Rig::open(&forge, &disk, &rig::window(5), 0).unwrap();
        assert_eq!(rig.summary().held_headers, 18);
        let trace = disk.machine().trace.take().unwrap();
        let reads: Vec<_> = trace.iter().filter(|line| line.starts_with("read")).collect();
        assert!(reads.iter().all(|line| line.contains("chain.redb")
            || line.contains(".json")
            || line.ends_with(" 0 40")));
        reads.len()
    });
    // Each table's B-tree may have gained a level. A repair would read thousands of pages.
    assert!(reads[1] <= reads[0] + Table::ALL.len(), "{reads:?}");
}

#[test]
fn frames_past_the_cursor_are_stored_again_in_any_order_without_a_second_copy() {
    let mut forge = Forge::dev();
    let (rig, own) = node(&mut forge, 1, 0);
    let (blocks, lost_parent) = (forge.grow(own[0], 5), forge.grow(own[0], 2));
    let order = [blocks[4], blocks[2], lost_parent[1], blocks[0], blocks[3], blocks[0], blocks[1]];
    let image = appended(&rig.closed(), &frames(&forge, &order));
    let mut rig = open(&forge, &image);
    let recovery = rig.summary().recovery;
    assert_eq!(
        (rig.tip(), recovery.replayed_frames, recovery.passed_over_frames),
        (blocks[4], 6, 1)
    );
    assert_eq!(rig.disk.image().bytes(FIRST_SEGMENT), image.bytes(FIRST_SEGMENT));
    rig.import(&forge, &lost_parent);
    assert_eq!(rig::damage(&forge, &rig.closed(), false), [""; 0]);
}

#[test]
fn recovery_keeps_the_tip_that_came_first_against_a_rival_within_the_margin() {
    let mut forge = Forge::new(Genesis { fork_margin_percent: 200, ..dev_genesis() });
    let (mut rig, own) = node(&mut forge, 1, 0);
    let (first, rival) = (forge.grow(own[0], 3), forge.grow(own[0], 4));
    for (blocks, tip) in [
        (&first[..1], first[0]),
        (&rival[..2], first[0]),
        (&first[1..], first[2]),
        (&rival[2..], first[2]),
    ] {
        rig.import(&forge, blocks);
        assert_eq!((rig.tip(), open(&forge, &rig.disk.image()).tip()), (tip, tip));
    }
}

#[test]
fn a_torn_zero_filled_or_wrongly_checksummed_tail_is_cut() {
    let mut forge = Forge::dev();
    let (rig, own) = node(&mut forge, 1, 0);
    let blocks = forge.grow(own[0], 2);
    let (good, whole) =
        (appended(&rig.closed(), &frames(&forge, &blocks[..1])), frames(&forge, &blocks[1..]));
    let changed = |at: usize, byte: u8| [&whole[..at], &[byte], &whole[at + 1..]].concat();
    let mut too_short = vec![];
    push_frame(&mut too_short, &[0; 301]);
    let tails = [
        whole[..5].to_vec(),
        whole[..whole.len() - 1].to_vec(),
        vec![0; 5_000],
        changed(350, 0xee),
        changed(7, 0x7f),
        too_short,
    ];
    for tail in tails {
        let mut rig = open(&forge, &appended(&good, &tail));
        assert_eq!(
            (rig.tip(), rig.summary().recovery.truncated_bytes),
            (blocks[0], tail.len() as u64)
        );
        assert_eq!(rig.disk.image().lose_power(0).bytes(FIRST_SEGMENT), good.bytes(FIRST_SEGMENT));
        rig.import(&forge, &blocks[1..]);
        assert_eq!(
            rig.closed().bytes(FIRST_SEGMENT),
            forge.segment(&[&[forge.genesis], &own[..], &blocks].concat())
        );
    }
}

#[test]
fn a_damaged_frame_with_good_ones_after_it_is_skipped_and_reported() {
    let mut forge = Forge::dev();
    let (rig, own) = node(&mut forge, 1, 0);
    let (damaged, blocks) = (forge.grow(own[0], 1), forge.grow(own[0], 2));
    let image = rig.closed();
    for at in [2, 350] {
        let mut tail = frames(&forge, &[damaged[0], blocks[0], blocks[1]]);
        tail[at] ^= 1;
        let image = appended(&image, &tail);
        let rig = open(&forge, &image);
        assert!(rig.tip() == blocks[1] && rig.summary().recovery.repairs[0].contains("skipped"));
        let after = rig.closed();
        assert_eq!(after.bytes(FIRST_SEGMENT), image.bytes(FIRST_SEGMENT));
        let report = ting::internals::repair::verify(
            &rig::setup(&forge, &SimDisk::new(after), &rig::settings()),
            false,
            &mut |_, _, _| (),
        )
        .unwrap();
        assert!(report.ok && report.notes[0].contains("nothing refers to them"), "{report:?}");
    }
}

#[test]
fn a_segment_that_lost_its_header_gets_it_back_and_a_foreign_one_is_refused() {
    let mut forge = Forge::dev();
    let (rig, own) = node(&mut forge, 1, 0);
    let (blocks, header, mut image) =
        (forge.grow(own[0], 1), segment_header(&forge.network.chain_id), rig.closed());
    for (bytes, held) in [
        (vec![], 0),
        (header[..17].to_vec(), 0),
        (vec![0; 700], 0),
        ([vec![0; 40], frames(&forge, &blocks)].concat(), 1),
    ] {
        image.put(SECOND_SEGMENT, &bytes);
        let rig = open(&forge, &image);
        assert_eq!(rig.chain.metadata().tip.height, 1 + held as u64);
        assert_eq!(
            rig.disk.image().lose_power(0).bytes(SECOND_SEGMENT),
            forge.segment(&blocks[..held])
        );
    }
    image.put(SECOND_SEGMENT, &segment_header(&ChainId([1; 32])));
    refused(&forge, &image, "00000001.dat belongs to chain 0101");
    image.put(SECOND_SEGMENT, &[b"TINGBLK\x01", &header[8..]].concat());
    refused(&forge, &image, "storage format");
}

#[test]
fn another_genesis_is_refused_with_no_byte_changed() {
    let image = node(&mut Forge::dev(), 2, 0).0.closed();
    let other = Forge::new(Genesis { name: "other".into(), ..dev_genesis() });
    let disk = SimDisk::new(image.clone());
    assert!(
        Rig::open(&other, &disk, &rig::settings(), 0)
            .err()
            .unwrap()
            .to_string()
            .contains("genesis.json describes chain")
    );
    let files = |image: &Image| {
        image
            .paths(rig::DATA)
            .into_iter()
            .map(|path| (image.bytes(&path), path))
            .collect::<Vec<_>>()
    };
    assert!(files(&disk.image()) == files(&image));
}

#[test]
fn block_files_shorter_than_the_cursor_are_reported_and_not_written_over() {
    let mut forge = Forge::dev();
    let mut image = node(&mut forge, 3, 0).0.closed();
    image.edit(FIRST_SEGMENT, |bytes| bytes.truncate(bytes.len() - 1));
    refused(&forge, &image, "but chain.redb has indexed it up to");
    image.delete(FIRST_SEGMENT);
    refused(&forge, &image, "has 0 bytes");
}

#[test]
fn an_older_database_beside_newer_block_files_catches_up() {
    let mut forge = Forge::dev();
    let (old, own) = node(&mut forge, 2, 0);
    let (old, settings) = (old.closed(), Settings { segment_bytes: 2_000, ..rig::settings() });
    let mut rig = Rig::on(&forge, old.clone(), &settings).unwrap();
    let (blocks, rival) = (forge.grow(own[1], 20), forge.grow(own[0], 25));
    [&blocks, &rival].into_iter().for_each(|blocks| rig.import(&forge, blocks));
    rig.invalidate(rival[23]);
    let mut image = rig.closed();
    image.put(DATABASE, &old.bytes(DATABASE));
    let rig = open(&forge, &image);
    assert_eq!((rig.tip(), rig.summary().marks), (rival[22], vec![rival[23]]));
}

#[test]
fn a_side_block_whose_frame_is_lost_is_forgotten_and_those_above_it_wait_for_it() {
    let mut forge = Forge::dev();
    let (mut rig, side) = node(&mut forge, 3, 0);
    let own = forge.grow(forge.genesis, 4);
    rig.import(&forge, &own);
    let offset = rig.view().location(&forge.key(side[1])).unwrap().offset as usize;
    let mut image = rig.closed();
    image.edit(FIRST_SEGMENT, |bytes| bytes[offset + 20] ^= 1);

    // It has redo data, but a block that cannot be read is never connected.
    let mut rig = open(&forge, &image);
    let longer = forge.grow(side[2], 2);
    rig.import(&forge, &longer);
    assert_eq!(
        (rig.tip(), rig.view().find(&side[1]).unwrap(), rig.summary().best_header.id),
        (own[3], None, longer[1])
    );

    let image = rig.closed();
    assert_eq!(rig::damage(&forge, &image, false), [""; 0]);
    let mut rig = open(&forge, &image);
    assert_eq!((rig.summary().held_headers, rig.view().side_blocks().unwrap().len()), (6, 4));
    assert_eq!(rig.send(&forge, side[1], Source::Pushed), Accepted::Stored);
    assert_eq!(rig.tip(), longer[1]);
    assert_eq!(rig::damage(&forge, &rig.closed(), true), [""; 0]);
}

#[test]
fn a_waiting_block_below_the_settled_height_is_forgotten() {
    let mut forge = Forge::new(Genesis { epoch_blocks: 2, ..dev_genesis() });
    let (mut rig, own) = node(&mut forge, 10, 0);
    let side = forge.grow(own[0], 3);
    rig.import(&forge, &side);
    let image = tamper(rig.closed(), |rows| {
        [Table::Headers, Table::BlockLocations, Table::SideBlocks]
            .into_iter()
            .for_each(|table| rows.remove(table, &key(forge.key(side[0]))));
        rows.remove(Table::BlockHeights, &side[0].0);
    });
    let mut rig = Rig::on(&forge, image, &rig::window(0)).unwrap();
    assert_eq!(rig.view().side_blocks().unwrap().len(), 2);
    let more = forge.grow(own[9], 71);
    rig.import(&forge, &more);
    assert_eq!(rig.view().side_blocks().unwrap(), []);
}

#[test]
fn a_damaged_canonical_frame_keeps_its_rows_and_only_that_block_is_stored_again() {
    let mut forge = Forge::dev();
    let (rig, own) = node(&mut forge, 5, 0);
    let offset = rig.view().location(&forge.key(own[1])).unwrap().offset as usize;
    let mut image = rig.closed();
    image.edit(FIRST_SEGMENT, |bytes| bytes[offset + 350] ^= 1);
    assert!(rig::damage(&forge, &image, false)[0].contains(&own[1].to_string()));

    let mut rig = open(&forge, &image);
    assert!(
        rig.view()
            .block(&forge.key(own[1]))
            .err()
            .unwrap()
            .to_string()
            .contains("no longer reads back")
    );
    assert_eq!(
        (rig.tip(), rig.chain.reader().blocks.unreadable().blocks().collect()),
        (own[4], vec![forge.key(own[1])])
    );
    let answers = rig.offer(&forge, &own, Source::Imported).unwrap();
    assert_eq!(
        answers.iter().map(|answer| *answer == Accepted::Stored).collect::<Vec<_>>(),
        [false, true, false, false, false]
    );
    assert_eq!(rig.chain.reader().blocks.unreadable().blocks().len(), 0);
    // Also if a kill takes the commit that moved it.
    for image in [rig.disk.image(), rig.closed()] {
        assert_eq!(rig::damage(&forge, &open(&forge, &image).closed(), true), [""; 0]);
    }
}

#[test]
fn marks_json_is_written_again_if_it_is_lost_damaged_or_older() {
    let mut forge = Forge::dev();
    let (mut rig, own) = node(&mut forge, 3, 0);
    let unmarked = rig.disk.image().bytes("/data/marks.json");
    rig.invalidate(own[2]);
    let image = rig.closed();
    let marked = image.bytes("/data/marks.json");
    let flipped = String::from_utf8(marked.clone())
        .unwrap()
        .replace(&own[2].to_string(), &own[1].to_string());
    for (file, words) in [
        (Some(&unmarked[..]), "is older"),
        (None, "is missing"),
        (Some(b"{"), "not valid JSON"),
        (Some(flipped.as_bytes()), "fails its checksum"),
    ] {
        let mut image = image.clone();
        match file {
            Some(bytes) => image.put("/data/marks.json", bytes),
            None => image.delete("/data/marks.json"),
        }
        let rig = open(&forge, &image);
        assert!(rig.tip() == own[1] && rig.summary().recovery.repairs[0].contains(words));
        assert_eq!(rig.closed().bytes("/data/marks.json"), marked);
    }
}

#[test]
fn of_the_marks_in_the_file_and_the_table_the_newer_win_and_of_equals_none_is_dropped() {
    let mut forge = Forge::dev();
    let (mut rig, own) = node(&mut forge, 3, 0);
    rig.invalidate(own[2]);
    let (older, mut rig) = (rig.disk.image(), rig.restart(&forge, &rig::settings()));
    rig.reconsider(own[2]);
    let mut image = rig.closed();
    let newer = image.bytes(DATABASE);
    image.put(DATABASE, &older.bytes(DATABASE));
    let chain = open(&forge, &image).summary();
    assert!(chain.marks.is_empty() && chain.recovery.repairs[0].contains("is newer"));

    // Without serials, as a directory of the first release has them.
    image.put(DATABASE, &newer);
    let mut image = tamper(image, |rows| {
        rows.remove(Table::Metadata, b"marks_serial");
        rows.seal(Table::OperatorMarks, &own[1].0, &[]);
    });
    image.put("/data/marks.json", include_bytes!("../fixtures/format-1/data/marks.json"));
    let chain = open(&forge, &image).summary();
    assert!(chain.marks.len() == 2 && chain.recovery.repairs[0].contains("both are kept"));
}

#[test]
fn missing_tables_are_filled_once_and_a_crash_resumes_the_fill() {
    let mut forge = Forge::new(Genesis { epoch_blocks: 100, ..dev_genesis() });
    let mut blocks = forge.grow(forge.genesis, 20);
    while blocks.len() < 2_100 {
        let votes = Limits { state: (1 << 20) + blocks.len() as u64, ..Limits::default() };
        blocks.push(forge.make(*blocks.last().unwrap(), Recipe { votes, ..Recipe::default() }));
    }
    let (replaced, last) = (forge.grow(blocks[2_099], 2), forge.grow(blocks[2_099], 3));
    let mut rig = Rig::new(&forge, &rig::window(5));
    [&blocks, &replaced, &last].into_iter().for_each(|blocks| rig.import(&forge, blocks));
    let expected = dump(&rig.view());
    let tables = [
        Table::SideBlocks,
        Table::BlockLimits,
        Table::ProgramEvents,
        Table::ProgramEventTopics,
        Table::TransactionOccurrences,
    ];
    let image =
        tamper(rig.closed(), |rows| tables.into_iter().for_each(|table| rows.drop_table(table)));

    let (disk, mut settings) = (SimDisk::new(image), rig::window(5));
    settings.store.commit_interval = std::time::Duration::ZERO;
    (disk.machine().syncs_only, disk.machine().moments) = (true, Some(vec![]));
    let rig = Rig::open(&forge, &disk, &settings, 0).unwrap();
    assert!(dump(&rig.view()) == expected && rig.summary().recovery.repairs.len() == 3);
    let mut resumed_from = std::collections::BTreeSet::new();
    for (operation, image) in disk.machine().moments.take().unwrap() {
        let disk = SimDisk::new(image.lose_power(operation));
        let stored = rig::setup(&forge, &disk, &settings).database().inspect(false);
        resumed_from.insert(stored.unwrap().view().unwrap().metadata.fills.next.height);
        assert!(dump(&Rig::open(&forge, &disk, &settings, 0).unwrap().view()) == expected);
    }
    assert_eq!(resumed_from, [0, 1_000, 2_000].into());
    assert_eq!(rig.restart(&forge, &settings).summary().recovery.repairs, [""; 0]);
}
