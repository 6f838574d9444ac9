//! The first start on a directory of storage format 1.

use redb::TableDefinition;
use ting::internals::repair;
use ting::internals::store::Table;

use crate::forge::Forge;
use crate::format::{build, rows, settings, stored};
use crate::image::Image;
use crate::rig::{self, DATA, Rig};
use crate::sim_disk::{Fault, SimDisk};
use crate::tamper::{DATABASE, tamper};

fn files(image: &Image) -> Vec<(String, Vec<u8>)> {
    image.paths(DATA).into_iter().map(|path| (path.clone(), image.bytes(&path))).collect()
}

/// The old directory, on the disk itself.
fn old_directory(forge: &Forge) -> Image {
    stored(forge, 1).lose_power(0)
}

#[test]
fn a_crash_or_a_failure_at_any_operation_loses_nothing() {
    let (forge, built, _) = build();
    let (old, expected) = (old_directory(&forge), rows(&built.view()));
    let check = |image: Image, what: String| {
        for (path, bytes) in files(&old).into_iter().filter(|(path, _)| path.contains("blocks/")) {
            assert!(image.bytes(&path) == bytes, "{what} changed {path}");
        }
        let was_old = image.bytes(DATABASE) == old.bytes(DATABASE);
        let rig =
            Rig::on(&forge, image, &settings()).unwrap_or_else(|error| panic!("{what}: {error}"));
        assert!(rows(&rig.view()) == expected, "{what}");
        assert!(!rig.closed().paths(DATA).iter().any(|path| path.ends_with(".new")), "{what}");
        was_old
    };
    let disk = SimDisk::new(old.clone());
    disk.machine().moments = Some(vec![]);
    let _running = Rig::open(&forge, &disk, &settings(), 0).unwrap();
    let (moments, mut still_old) = (disk.machine().moments.take().unwrap(), vec![]);
    for (at, image) in moments {
        check(image.clone().lose_power(at), format!("a power failure at {at}"));
        still_old.push(check(image, format!("a kill at {at}")));
        let disk = SimDisk::new(old.clone());
        disk.machine().fault = Some(Fault { at, for_good: at % 2 == 0, no_space: at % 3 == 0 });
        drop(Rig::open(&forge, &disk, &settings(), 0));
        check(disk.image(), format!("a failure at {at}"));
    }
    still_old.dedup();
    assert_eq!(still_old, [true, false]);
}

#[test]
fn frames_that_a_crash_left_past_the_old_cursor_are_connected() {
    let (mut forge, _, [tip, _]) = build();
    let (mut image, blocks) = (old_directory(&forge), forge.grow(tip, 1));
    image.edit("/data/blocks/00000001.dat", |file| file.extend(&forge.segment(&blocks)[40..]));
    image.put("/data/chain.redb.open", &[]);
    let rig = Rig::on(&forge, image, &settings()).unwrap();
    assert_eq!(rig.tip(), blocks[0]);
    assert_eq!(rig::damage(&forge, &rig.closed(), true), [""; 0]);
}

#[test]
fn tables_that_the_old_database_lacks_are_filled() {
    let (forge, built, _) = build();
    let image = tamper(old_directory(&forge), |rows| {
        [Table::SideBlocks, Table::ProgramEvents]
            .into_iter()
            .for_each(|table| rows.drop_table(table))
    });
    assert!(rows(&Rig::on(&forge, image, &settings()).unwrap().view()) == rows(&built.view()));
}

#[test]
fn without_room_nothing_is_changed() {
    let (forge, ..) = build();
    let (old, disk) = (old_directory(&forge), SimDisk::new(old_directory(&forge)));
    disk.machine().free_bytes = 17 << 20;
    let error = Rig::open(&forge, &disk, &settings(), 0).err().unwrap().to_string();
    assert!(error.contains("converting the database needs about"), "{error}");
    assert!(files(&disk.image()) == files(&old));
}

/// Its undo data had no checksum of ours, and must not get one now.
#[test]
fn a_flipped_bit_in_old_undo_data_is_not_converted_and_reindex_mends_it() {
    let (forge, built, _) = build();
    let mut undo_key = vec![];
    tamper(old_directory(&forge), |rows| {
        let table =
            rows.0.open_table(TableDefinition::<&[u8], &[u8]>::new("block_changes")).unwrap();
        undo_key = redb::ReadableTable::last(&table).unwrap().unwrap().0.value().to_vec();
    });
    let mut image = old_directory(&forge);
    image.edit(DATABASE, |bytes| {
        let at = bytes.windows(72).position(|found| found == undo_key).unwrap();
        bytes[at + 71] ^= 1;
    });
    let disk = SimDisk::new(image.clone());
    let error = Rig::open(&forge, &disk, &settings(), 0).err().unwrap().to_string();
    assert!(error.contains("`ting reindex`") && files(&disk.image()) == files(&image), "{error}");
    repair::reindex(&rig::setup(&forge, &disk, &settings()), false, &mut |_, _, _| ()).unwrap();
    let rig = Rig::open(&forge, &disk, &settings(), 0).unwrap();
    assert_eq!((rig.tip(), rig.summary().marks), (built.tip(), built.summary().marks));
}

#[test]
fn verify_leaves_the_old_format_as_it_is() {
    let (forge, ..) = build();
    let disk = SimDisk::new(old_directory(&forge));
    let report =
        repair::verify(&rig::setup(&forge, &disk, &settings()), true, &mut |_, _, _| ()).unwrap();
    assert!(report.ok && report.blocks > 8, "{report:?}");
    assert!(files(&disk.image()) == files(&old_directory(&forge)));
}

#[test]
fn a_reindex_that_the_old_release_left_unfinished_starts_over() {
    let (forge, built, _) = build();
    let mut image = old_directory(&forge);
    image.put("/data/reindex.redb", &image.bytes(DATABASE));
    let setup = rig::setup(&forge, &SimDisk::new(image), &settings());
    assert_eq!(repair::reindex(&setup, false, &mut |_, _, _| ()).unwrap().tip, built.tip());
}

#[test]
fn a_copy_onto_a_mount_that_a_crash_cut_short_is_made_again() {
    let (forge, built, _) = build();
    let converted =
        Rig::on(&forge, old_directory(&forge), &settings()).unwrap().closed().bytes(DATABASE);
    for part in [vec![], [&[0; 4_096], &converted[4_096..20_000]].concat()] {
        let mut image = old_directory(&forge);
        image.put("/data/chain.redb.new", &converted);
        image.put(DATABASE, &part);
        assert!(rows(&Rig::on(&forge, image, &settings()).unwrap().view()) == rows(&built.view()));
    }
}

#[test]
fn verify_does_not_take_want_of_room_for_damage() {
    let (forge, ..) = build();
    let disk = SimDisk::new(old_directory(&forge));
    disk.machine().free_bytes = 17 << 20;
    let verified =
        repair::verify(&rig::setup(&forge, &disk, &settings()), false, &mut |_, _, _| ());
    assert!(verified.unwrap_err().to_string().contains("needs about"));
}
