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

use crate::flips::answers;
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

fn fixture(format: u32) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/format-{format}"))
}

pub fn settings() -> Settings {
    Settings { segment_bytes: 3_000, ..rig::window(4) }
}

/// A chain that leaves rows in every table. Returns its tip, and the marked block above that.
pub fn build() -> (Forge, Rig, [BlockId; 2]) {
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
    let is_empty = |table: &Table| view.rows(*table).unwrap() == 0;
    assert_eq!(Table::ALL.into_iter().filter(is_empty).collect::<Vec<_>>(), []);
    let tables = dump(&view);
    drop(view);
    if knob("TING_WRITE_FIXTURE", 0) == 1 {
        let disk = rig.close().unwrap();
        repair::compact(&rig::setup(&forge, &disk, &settings())).unwrap();
        fs::create_dir_all(fixture(FORMAT).join("data/blocks")).unwrap();
        let image = disk.image();
        image.paths(DATA).iter().for_each(|path| {
            fs::write(fixture(FORMAT).join(&path[1..]), image.bytes(path)).unwrap()
        });
        fs::write(
            fixture(FORMAT).join("data/genesis.json"),
            config::pretty(&forge.network.genesis),
        )
        .unwrap();
        fs::write(fixture(FORMAT).join("tables.txt"), &tables).unwrap();
    }
    let snapshot = fs::read_to_string(fixture(FORMAT).join("tables.txt")).unwrap();
    assert_eq!(tables.lines().zip(snapshot.lines()).find(|(now, then)| now != then), None);
    assert_eq!(tables.len(), snapshot.len());
}

/// The data directory of a format.
pub fn stored(forge: &Forge, format: u32) -> Image {
    let disk = SimDisk::new(Image::default());
    rig::setup(forge, &disk, &settings()).dir.create_dir("blocks").unwrap();
    let mut image = disk.image();
    for dir in ["data", "data/blocks"] {
        for file in fs::read_dir(fixture(format).join(dir))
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
    image
}

#[test]
fn the_committed_data_directory_of_each_format_opens_whole() {
    (1..=FORMAT).for_each(opens_whole);
}

/// Less the two rows that the first fixture lacks.
pub fn rows(view: &View) -> String {
    let optional = ["marks_serial", "segment_ends"].map(const_hex::encode);
    dump(view)
        .split_inclusive('\n')
        .filter(|line| !optional.iter().any(|key| line.contains(key)))
        .collect()
}

fn opens_whole(format: u32) {
    let (forge, built, [tip, marked]) = build();
    let image = stored(&forge, format);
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
    assert!(rows(&rig.view()) == rows(&built.view()));
    let blocks = &forge.chain_to(marked)[..];
    assert_eq!(answers(&forge, &rig.view(), blocks), answers(&forge, &built.view(), blocks));
    rig.reconsider(marked);
    assert_eq!(rig.tip(), marked);
    rig.invalidate(forge.chain_to(tip)[0]);
    assert_eq!(rig.chain.metadata().state_root, forge.root(forge.genesis));
}
