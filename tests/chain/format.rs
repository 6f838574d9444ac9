//! Stored data lasts: the bytes of every table, and a data directory that must always open whole.
//!
//! A failure here means that the storage format changed. Raise `FORMAT`, add a migration, and
//! keep the old fixture beside a new one, which `TING_WRITE_FIXTURE=1` writes.

use std::fmt::Write;
use std::fs;
use std::ops::ControlFlow;
use std::path::PathBuf;

use ting::internals::chain::Settings;
use ting::internals::config;
use ting::internals::execute::dev_genesis;
use ting::internals::protocol::{BlockId, Genesis};
use ting::internals::repair;
use ting::internals::store::{FORMAT, PART_BYTES, Table, View};
use ting::programs::kv::Op;

use crate::forge::{Flaw, Forge, put};
use crate::image::Image;
use crate::rig::{self, DATA, Rig, knob};
use crate::sim_disk::SimDisk;

/// Every row, as text. A long value is shown by its length and hash.
pub fn dump(view: &View) -> String {
    let mut text = String::new();
    for table in Table::ALL {
        writeln!(text, "{}", table.name()).unwrap();
        let line = |key: &[u8], row: &[u8]| {
            let value = if row.len() > 600 {
                format!("{} bytes, BLAKE3 {}", row.len(), blake3::hash(row))
            } else {
                const_hex::encode(row)
            };
            writeln!(text, "  {} = {value}", const_hex::encode(key)).unwrap();
            Ok(ControlFlow::Continue(()))
        };
        view.raw_rows(table, &[], line).unwrap();
    }
    text
}

fn fixture() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/format-{FORMAT}"))
}

fn settings() -> Settings {
    Settings { segment_bytes: 3_000, ..rig::window(4) }
}

/// A chain that leaves rows in every table. Returns its tip, and the marked block above that.
fn build() -> (Forge, Rig, [BlockId; 2]) {
    let mut forge = Forge::new(Genesis { name: "fixture".into(), ..dev_genesis() });
    let mut own =
        vec![forge.child(forge.genesis, &(0..34).map(|key| put([key], [key])).collect::<Vec<_>>())];
    own.extend(forge.grow(own[0], 2));
    own.push(forge.child(
        own[2],
        &[put("empty", ""), Op::Delete { key: vec![0] }, Op::Emit { payload: vec![5; 33] }],
    ));
    own.push(forge.child(
        own[3],
        &[Op::Fill { key: "large".into(), length: PART_BYTES as u32 + 1, byte: 0 }],
    ));
    own.push(forge.child(own[4], &[put("marked", "x"), Op::Delete { key: "empty".into() }]));
    let (replaced, stored, failed) =
        (forge.grow(own[2], 1), forge.grow(own[0], 1), forge.flawed(own[5], Flaw::StateRoot));
    let mut rig = Rig::new(&forge, &settings());
    [&own[..3], &replaced, &own[3..], &stored, &[failed]]
        .into_iter()
        .for_each(|blocks| rig.import(&forge, blocks));
    rig.invalidate(own[5]);
    (forge, rig, [own[4], own[5]])
}

#[test]
fn every_table_has_the_bytes_of_the_snapshot() {
    let (forge, rig, _) = build();
    let view = rig.view();
    assert!(Table::ALL.into_iter().all(|table| view.rows(table).unwrap() > 0));
    // A database may lack these two rows, as that of the snapshot does.
    let is_optional = |line: &&str| {
        ["marks_serial", "segment_ends"].iter().any(|key| line.contains(&const_hex::encode(key)))
    };
    let all = dump(&view);
    let (optional, tables): (String, String) = all.split_inclusive('\n').partition(is_optional);
    assert_eq!(
        optional,
        concat!(
            "  6d61726b735f73657269616c = 0100000000000000a7be6022\n",
            "  7365676d656e745f656e6473 = 0200000000000000630a00000000000001000000c805000000000000548f7229\n"
        )
    );
    drop(view);
    if knob("TING_WRITE_FIXTURE", 0) == 1 {
        let disk = rig.close().unwrap();
        repair::compact(&rig::setup(&forge, &disk, &settings())).unwrap();
        fs::create_dir_all(fixture().join("data/blocks")).unwrap();
        let image = disk.image();
        image
            .paths(DATA)
            .iter()
            .for_each(|path| fs::write(fixture().join(&path[1..]), image.bytes(path)).unwrap());
        fs::write(fixture().join("data/genesis.json"), config::pretty(&forge.network.genesis))
            .unwrap();
        fs::write(fixture().join("tables.txt"), &tables).unwrap();
    }
    let snapshot = fs::read_to_string(fixture().join("tables.txt")).unwrap();
    assert_eq!(tables.lines().zip(snapshot.lines()).find(|(now, then)| now != then), None);
    assert_eq!(tables.len(), snapshot.len());
}

#[test]
fn the_committed_data_directory_opens_whole() {
    let (forge, _, [tip, marked]) = build();
    let disk = SimDisk::new(Image::default());
    rig::setup(&forge, &disk, &settings()).dir.create_dir("blocks").unwrap();
    let mut image = disk.image();
    for dir in ["data", "data/blocks"] {
        for file in fs::read_dir(fixture().join(dir))
            .unwrap()
            .map(Result::unwrap)
            .filter(|file| file.path().is_file())
        {
            image.put(
                &format!("/{dir}/{}", file.file_name().display()),
                &fs::read(file.path()).unwrap(),
            );
        }
    }
    assert_eq!(
        config::parse::<Genesis>(&image.bytes("/data/genesis.json")).unwrap(),
        forge.network.genesis
    );
    // Executing the chain again also shows that no program's charges have changed.
    assert_eq!(rig::damage(&forge, &image, true), [""; 0]);

    let mut rig = Rig::on(&forge, image, &settings()).unwrap();
    assert_eq!(
        (rig.tip(), rig.summary().marks, rig.summary().recovery),
        (tip, vec![marked], Default::default())
    );
    assert!(dump(&rig.view()) == fs::read_to_string(fixture().join("tables.txt")).unwrap());
    rig.reconsider(marked);
    assert_eq!(rig.tip(), marked);
    rig.invalidate(forge.chain_to(tip)[0]);
    assert_eq!(rig.chain.metadata().state_root, forge.root(forge.genesis));
}
