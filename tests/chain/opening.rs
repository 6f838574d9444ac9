//! An opening with much to do: it can be stopped, it ends in time, and a bad frame does not end it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use ting::internals::chain::{Opening, Setup, Source};
use ting::internals::error::StorageError;
use ting::internals::protocol::BlockId;
use ting::internals::store::Table;
use ting::internals::vm::Vm;

use crate::forge::Forge;
use crate::image::Image;
use crate::restarts::{appended, frames, open};
use crate::rig::{self, Rig};
use crate::sim_disk::SimDisk;
use crate::tamper::{FIRST_SEGMENT, tamper};

/// They run no program, which would look for a stop itself.
fn empty_blocks(forge: &mut Forge, count: usize) -> Vec<BlockId> {
    let mut tip = forge.genesis;
    let next = |_| {
        tip = forge.child(tip, &[]);
        tip
    };
    (0..count).map(next).collect()
}

/// A closed node that has stored these blocks, and connected none.
fn with_backlog(forge: &Forge, blocks: &[BlockId]) -> Image {
    let mut rig = Rig::new(forge, &rig::settings());
    rig.offer(forge, blocks, Source::Imported).unwrap();
    assert_eq!(rig.tip(), forge.genesis);
    rig.closed()
}

fn without_history(image: Image) -> Image {
    let tables = [Table::TransactionOccurrences, Table::ProgramEvents, Table::ProgramEventTopics];
    tamper(image, |rows| tables.into_iter().for_each(|table| rows.drop_table(table)))
}

/// Opening must give up for a stop, and leave a directory that opens with this tip.
#[track_caller]
fn stops_and_then_opens(forge: &Forge, image: Image, opening: Opening, tip: BlockId) {
    let disk = SimDisk::new(image);
    let vm = Arc::new(Vm::new(1 << 20, Arc::new(AtomicBool::new(true))));
    let setup = Setup { vm, ..rig::setup(forge, &disk, &rig::settings()) };
    let error = Rig::with(setup, &disk, opening, 0).err();
    assert!(matches!(error, Some(StorageError::Interrupted)), "{error:?}");

    let rig = open(forge, &disk.image());
    assert_eq!(rig.tip(), tip);
    assert_eq!(rig::damage(forge, &rig.closed(), true), [""; 0]);
}

#[test]
fn a_stop_ends_an_opening_that_stores_frames_again() {
    let mut forge = Forge::dev();
    let blocks = empty_blocks(&mut forge, 20);
    let image = appended(&Rig::new(&forge, &rig::settings()).closed(), &frames(&forge, &blocks));
    stops_and_then_opens(&forge, image, Opening::Hold, blocks[19]);
}

#[test]
fn a_stop_ends_an_opening_that_connects_a_backlog() {
    let mut forge = Forge::dev();
    let blocks = empty_blocks(&mut forge, 20);
    stops_and_then_opens(&forge, with_backlog(&forge, &blocks), Opening::Connect, blocks[19]);
}

#[test]
fn a_stop_ends_an_opening_that_fills_a_table() {
    let mut forge = Forge::dev();
    let (mut rig, blocks) = (Rig::new(&forge, &rig::settings()), forge.grow(forge.genesis, 5));
    rig.import(&forge, &blocks);
    stops_and_then_opens(&forge, without_history(rig.closed()), Opening::Hold, blocks[4]);
}

#[test]
fn opening_connects_for_eleven_seconds_and_leaves_the_rest_to_the_running_node() {
    let mut forge = Forge::dev();
    let blocks = empty_blocks(&mut forge, 2_000);
    let disk = SimDisk::new(with_backlog(&forge, &blocks));
    // Reading them all takes 20 s.
    disk.machine().read_time = Duration::from_millis(10);
    let mut rig = Rig::open(&forge, &disk, &rig::settings(), 0).unwrap();
    let (took, height) = (disk.machine().uptime, forge.key(rig.tip()).height);
    assert!(took.as_secs() == 11 && (1..2_000).contains(&height), "{height} after {took:?}");
    assert_eq!(rig.summary().forcing.forced_height, height);

    rig.rest().unwrap();
    assert_eq!(rig.tip(), blocks[1_999]);
}

#[test]
fn a_fill_names_an_unreadable_block_and_goes_on_with_the_others() {
    let mut forge = Forge::dev();
    let (mut rig, blocks) = (Rig::new(&forge, &rig::settings()), forge.grow(forge.genesis, 5));
    rig.import(&forge, &blocks);
    let history = |rig: &Rig| {
        [Table::TransactionOccurrences, Table::ProgramEvents]
            .map(|table| rig.view().rows(table).unwrap())
    };
    let whole = history(&rig);
    let offset = rig.view().location(&forge.key(blocks[1])).unwrap().offset as usize;
    let mut image = without_history(rig.closed());
    image.edit(FIRST_SEGMENT, |bytes| bytes[offset + 350] ^= 1);

    let rig = open(&forge, &image);
    // Each block has one transaction and one event.
    assert_eq!((rig.tip(), history(&rig)), (blocks[4], whole.map(|rows| rows - 1)));
    let repairs = rig.summary().recovery.repairs;
    let names_it = |repair: &String| {
        repair.contains(&blocks[1].to_string()) && repair.contains("`ting reindex`")
    };
    assert!(repairs.iter().any(names_it), "{repairs:?}");
}
