//! Older segments that are missing or damaged, files that are no segments, and their remedies.

use ting::internals::chain::{Settings, Source};
use ting::internals::protocol::{BlockId, ChainId};
use ting::internals::repair::{self, Backup};
use ting::internals::store::{Table, segment_header};
use ting::internals::warning::Cause;

use crate::forge::{Forge, Recipe};
use crate::image::{Image, Node};
use crate::restarts::refused;
use crate::rig::{self, Rig};
use crate::sim_disk::SimDisk;
use crate::tamper::{DATABASE, FIRST_SEGMENT, tamper};

const SECOND: &str = "/data/blocks/00000001.dat";

fn settings() -> Settings {
    Settings { segment_bytes: 2_000, ..rig::settings() }
}

/// A closed node with several segments.
fn node(forge: &mut Forge) -> (Image, Vec<BlockId>) {
    let (mut rig, blocks) = (Rig::new(forge, &settings()), forge.grow(forge.genesis, 12));
    blocks.chunks(5).for_each(|blocks| rig.import(forge, blocks));
    (rig.closed(), blocks)
}

fn open(forge: &Forge, image: &Image) -> Rig {
    Rig::on(forge, image.clone(), &settings()).unwrap()
}

fn warning(rig: &Rig) -> Option<String> {
    rig.chain.reader().blocks.unreadable().warning()
}

fn reindex(forge: &Forge, image: &Image, discard: bool) -> ting::internals::error::Result<Image> {
    let disk = SimDisk::new(image.clone());
    repair::reindex(&rig::setup(forge, &disk, &settings()), discard, &mut |_, _, _| ())?;
    Ok(disk.image())
}

const HARMS: [fn(&mut Image, &str); 4] = [
    |image, file| image.delete(file),
    |image, file| image.put(file, &[]),
    |image, file| image.edit(file, |bytes| _ = bytes.pop()),
    |image, file| image.edit(file, |bytes| bytes.fill(0)),
];

#[test]
fn a_missing_short_or_blank_older_segment_is_named_and_each_remedy_mends_it() {
    let mut forge = Forge::dev();
    let (whole, blocks) = node(&mut forge);
    let all = [&[forge.genesis], &blocks[..]].concat();
    // As the first release left it, with no row for the segments' ends.
    let without_row = tamper(whole.clone(), |rows| rows.remove(Table::Metadata, b"segment_ends"));
    for (whole, file) in [(&whole, FIRST_SEGMENT), (&whole, SECOND), (&without_row, SECOND)] {
        for harm in HARMS {
            let mut image = whole.clone();
            harm(&mut image, file);
            let mut rig = open(&forge, &image);
            assert!(warning(&rig).unwrap().contains(&file[6..]));
            assert!(rig.summary().recovery.repairs[0].contains(file));

            let mut put_back = open(&forge, &image).closed();
            put_back.put(file, &whole.bytes(file));
            rig.offer(&forge, &all, Source::Imported).unwrap();
            assert_eq!(warning(&rig), None);
            let mut rebuilt = open(&forge, &reindex(&forge, &image, true).unwrap());
            rebuilt.offer(&forge, &all, Source::Imported).unwrap();
            rebuilt.rest().unwrap();
            let imported = rig.closed();
            let reindexed = reindex(&forge, &imported, true).unwrap();
            for mended in [put_back, imported, rebuilt.closed()] {
                let rig = open(&forge, &mended);
                assert_eq!((rig.tip(), warning(&rig)), (blocks[11], None));
                assert_eq!(rig::damage(&forge, &rig.closed(), false), [""; 0]);
            }
            assert_eq!(open(&forge, &reindexed).tip(), blocks[11]);
        }
    }
}

#[test]
fn the_check_of_older_segments_reads_only_their_headers() {
    let mut forge = Forge::dev();
    let disk = SimDisk::new(node(&mut forge).0);
    disk.machine().trace = Some(vec![]);
    Rig::open(&forge, &disk, &settings(), 0).unwrap();
    let trace = disk.machine().trace.take().unwrap();
    let reads: Vec<_> =
        trace.iter().filter(|line| line.starts_with("read") && line.contains(".dat")).collect();
    assert!(
        reads.iter().any(|line| line.contains(SECOND))
            && reads.iter().all(|line| line.ends_with(" 0 40"))
    );
}

#[test]
fn an_older_segment_that_lost_only_its_header_gets_it_back() {
    let mut forge = Forge::dev();
    let (whole, _) = node(&mut forge);
    let mut image = whole.clone();
    image.edit(SECOND, |bytes| bytes[..40].fill(0));
    let rig = open(&forge, &image);
    assert!(
        warning(&rig).is_none() && rig.summary().recovery.repairs[0].contains("lost its header")
    );
    assert_eq!(rig.closed().bytes(SECOND), whole.bytes(SECOND));
}

#[test]
fn another_chains_or_formats_files_are_refused_before_any_is_opened_for_writing() {
    let mut forge = Forge::dev();
    let (whole, _) = node(&mut forge);
    let with_header = |header: Vec<u8>| {
        let mut image = whole.clone();
        image.edit(SECOND, |bytes| bytes[..header.len()].copy_from_slice(&header));
        image
    };
    for (image, words) in [
        (with_header(segment_header(&ChainId([1; 32]))), "00000001.dat belongs to chain"),
        (with_header(b"TINGBLK\x01".into()), "00000001.dat does not begin"),
        (tamper(whole.clone(), |rows| rows.put_plain(b"format", &[3, 0, 0, 0])), "format 3"),
    ] {
        refused(&forge, &image, words);
        let disk = SimDisk::new(image);
        disk.machine().trace = Some(vec![]);
        assert!(Rig::open(&forge, &disk, &settings(), 0).is_err());
        let trace = disk.machine().trace.take().unwrap();
        assert_eq!(
            trace.iter().find(|line| line.starts_with("open") && !line.ends_with("Read")),
            None
        );
    }
}

#[test]
fn block_files_that_end_before_the_cursor_are_mended_as_the_message_says() {
    let mut forge = Forge::dev();
    let (whole, blocks) = node(&mut forge);
    let files = whole.paths("/data/blocks");
    for gone in [&files[files.len() - 1..], &files[..]] {
        let mut image = whole.clone();
        gone.iter().for_each(|file| image.delete(file));
        refused(&forge, &image, "`ting reindex --discard`");
        assert!(
            reindex(&forge, &image, false).is_err_and(|why| why.to_string().contains("--discard"))
        );
        let mut rig = open(&forge, &reindex(&forge, &image, true).unwrap());
        rig.offer(&forge, &blocks, Source::Imported).unwrap();
        rig.rest().unwrap();
        assert_eq!(rig.tip(), blocks[11]);
    }
}

#[test]
fn a_stray_file_is_named_and_never_written_whatever_its_number() {
    let mut forge = Forge::dev();
    let (whole, blocks) = node(&mut forge);
    let (mut rig, more) = (open(&forge, &whole), forge.grow(blocks[11], 14));
    // So that the last segment is not full.
    rig.import(&forge, &more[..2]);
    let (whole, more) = (rig.closed(), &more[2..]);
    let next = whole.paths("/data/blocks").len();
    let exports = [forge.segment(&[forge.genesis]), forge.segment(&blocks[4..6])];
    for (number, export) in
        [next, next + 1, 20_270_102].into_iter().flat_map(|n| exports.iter().map(move |e| (n, e)))
    {
        let (mut image, stray) = (whole.clone(), format!("/data/blocks/{number:08}.dat"));
        image.put(&stray, export);
        let mut lost = image.clone();
        lost.delete(DATABASE);
        for image in
            [reindex(&forge, &image, false).unwrap(), reindex(&forge, &lost, false).unwrap(), image]
        {
            let mut rig = open(&forge, &image);
            let warning = &rig.summary().warnings[0];
            assert!(warning.text.contains(&stray) && warning.cause != Some(Cause::Damage));
            rig.import(&forge, more);
            let mut image = rig.closed();
            let kept = if number < 100 { format!("{stray}.stray") } else { stray.clone() };
            assert_eq!(image.bytes(&kept), *export);
            image.delete(&kept);
            assert_eq!(rig::damage(&forge, &image, false), [""; 0]);
        }
    }
}

#[test]
fn verify_reads_the_disk_and_not_the_page_cache() {
    let mut forge = Forge::dev();
    let (whole, _) = node(&mut forge);
    for file in [SECOND, DATABASE] {
        let mut image = whole.clone();
        image.edit(file, |bytes| bytes[500..].fill(7));
        let Ok(Node::File(index)) = image.find(file.as_ref()) else { panic!() };
        image.files[index].seen.write(0, &whole.bytes(file));
        assert_ne!(rig::damage(&forge, &image, false), [""; 0], "{file}");
    }
}

#[test]
fn a_backup_of_damaged_or_missing_blocks_fails_and_leaves_nothing() {
    let mut forge = Forge::dev();
    let (mut whole, _) = node(&mut forge);
    whole.put("/data/genesis.json", b"{}");
    for harm in HARMS
        .into_iter()
        .chain([(|image, file| image.edit(file, |bytes| bytes[500] ^= 1)) as fn(&mut Image, &str)])
    {
        let mut image = whole.clone();
        harm(&mut image, SECOND);
        let rig = open(&forge, &image);
        let mut backup = Backup::begin(&rig.setup, &rig.setup.dir.at("/copy")).unwrap();
        backup.copy_database(&mut |_, _, _| ()).unwrap();
        backup.catch_up(vec![]).unwrap();
        let error = backup.finish(rig.chain.metadata().cursor, &mut |_, _, _| ()).unwrap_err();
        assert!(error.to_string().contains("00000001.dat"), "{error}");
        assert_eq!(rig.setup.dir.at("/").list(".").unwrap(), ["data"]);
    }
}

#[test]
fn a_panic_in_our_own_callback_is_not_called_damage() {
    let rig = Rig::new(&Forge::dev(), &settings());
    let error = rig.view().raw_rows(Table::Headers, &[], |_, _| panic!("ours")).unwrap_err();
    assert!(
        !error.needs_operator() && error.to_string().contains("a fault in ting itself"),
        "{error}"
    );
}

#[test]
fn an_export_under_the_next_segments_name_is_read_as_a_peers_blocks_and_never_written() {
    for is_full in [false, true] {
        let mut forge = Forge::dev();
        let (mut rig, known) = (Rig::new(&forge, &rig::settings()), forge.grow(forge.genesis, 3));
        rig.import(&forge, &known);
        let next = forge.child(known[2], &[]);
        let ahead = forge.make(next, Recipe { gap_ms: 1 << 50, ..Recipe::default() });
        let (mut image, path) = (rig.closed(), "/data/blocks/00000001.dat");
        let export = forge.segment(&[known[2], next, ahead][usize::from(!is_full)..]);
        image.put(path, &export);
        let segment_bytes = if is_full {
            image.bytes("/data/blocks/00000000.dat").len() as u64 + 1
        } else {
            1 << 20
        };
        let mut rig =
            Rig::on(&forge, image, &Settings { segment_bytes, ..rig::settings() }).unwrap();
        assert_eq!(rig.tip(), next);
        let new = forge.child(next, &[]);
        rig.import(&forge, &[new]);
        assert!(rig.closed().bytes(path) == export);
    }
}

#[test]
fn an_older_segment_that_a_longer_one_was_copied_over_is_named() {
    let mut forge = Forge::dev();
    let (mut image, _) = node(&mut forge);
    let longer = [image.bytes("/data/blocks/00000000.dat"), vec![0; 3_000]].concat();
    image.put("/data/blocks/00000001.dat", &longer);
    assert!(warning(&open(&forge, &image)).unwrap().contains("00000001.dat"));
}

#[test]
fn a_reindex_trusts_and_writes_a_foreign_file_no_more_than_a_start_does() {
    let mut forge = Forge::dev();
    let (mut rig, first) = (Rig::new(&forge, &settings()), forge.child(forge.genesis, &[]));
    let known = [first, forge.child(first, &[])];
    rig.import(&forge, &[first]);
    let ahead = forge.make(known[1], Recipe { gap_ms: 1 << 50, ..Recipe::default() });
    let new = forge.child(known[1], &[]);
    // Its copying was cut short.
    let export = [forge.segment(&[known[1], ahead]), vec![9; 50]].concat();
    let closed = rig.closed();
    for (number, is_started, is_lost) in
        [(1, false, false), (1, true, false), (1, true, true), (77, false, true)]
    {
        let (mut image, path) = (closed.clone(), format!("/data/blocks/{number:08}.dat"));
        image.put(&path, &export);
        if is_started {
            let again = open(&forge, &open(&forge, &image).closed());
            assert_eq!(again.tip(), known[1]);
            image = again.closed();
        }
        if is_lost {
            image.delete(DATABASE);
        }
        let mut rig = open(&forge, &reindex(&forge, &image, false).unwrap());
        assert_eq!(rig.tip(), known[1]);
        rig.import(&forge, &[new]);
        assert!(rig.closed().bytes(&path) == export);
    }
}

#[test]
fn a_foreign_file_that_gives_no_block_costs_one_new_segment_however_many_starts_read_it() {
    let mut forge = Forge::dev();
    let mut image = Rig::new(&forge, &settings()).closed();
    let ahead = forge.make(forge.genesis, Recipe { gap_ms: 1 << 50, ..Recipe::default() });
    image.put(SECOND, &forge.segment(&[ahead]));
    let image = (0..3).fold(image, |image, _| open(&forge, &image).closed());
    assert_eq!(image.paths("/data/blocks").len(), 3);
}

#[test]
fn a_segment_that_begins_with_a_block_that_a_foreign_file_also_has_is_not_taken_for_a_copy() {
    let mut forge = Forge::dev();
    let (rig, blocks) = (Rig::new(&forge, &rig::settings()), forge.grow(forge.genesis, 3));
    let mut image = rig.closed();
    image.put("/data/blocks/00000001.dat", &forge.segment(&blocks[..1]));
    image.put("/data/blocks/00000002.dat", &forge.segment(&blocks));
    image.delete(DATABASE);
    assert_eq!(open(&forge, &reindex(&forge, &image, false).unwrap()).tip(), blocks[2]);
}
