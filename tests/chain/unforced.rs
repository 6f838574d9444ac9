//! Unforced commits, whose rows stay in memory.

use ting::internals::chain::Settings;
use ting::internals::store::Reason;

use crate::damage::read;
use crate::forge::{Forge, put};
use crate::format::dump;
use crate::rig::{self, Rig};
use crate::tamper::DATABASE;

/// A chain past its first forced commits.
fn started(forge: &mut Forge, settings: &Settings) -> Rig {
    let (mut rig, first) = (Rig::new(forge, settings), forge.grow(forge.genesis, 1));
    rig.import(forge, &first);
    rig
}

fn write(rig: &mut Rig, forge: &mut Forge, keys: std::ops::Range<u32>, byte: u8) {
    let ops: Vec<_> = keys.map(|key| put(key.to_le_bytes(), [byte; 40])).collect();
    let block = forge.child(rig.tip(), &ops);
    rig.import(forge, &[block]);
}

#[test]
fn the_file_changes_only_in_a_forced_commit_and_readers_see_no_difference() {
    let mut forge = Forge::dev();
    let mut rig = started(&mut forge, &rig::settings());
    write(&mut rig, &mut forge, 0..100, 1);
    rig.chain.force(Reason::Interval).unwrap();
    let (file, forced) = (rig.disk.image().bytes(DATABASE), rig.view());
    write(&mut rig, &mut forge, 50..150, 2);
    let (unforced, rows) = (rig.view(), dump(&rig.view()));
    write(&mut rig, &mut forge, 0..150, 3);
    assert!(rig.disk.image().bytes(DATABASE) == file);

    let latest = dump(&rig.view());
    rig.chain.force(Reason::Interval).unwrap();
    assert!(rig.disk.image().bytes(DATABASE) != file && rig.view().unforced_bytes() == 0);
    assert!(dump(&rig.view()) == latest && dump(&unforced) == rows);
    let bytes = [&forced, &unforced, &rig.view()]
        .map(|view| read(&forge, view, 60u32.to_le_bytes(), None).unwrap().value.unwrap().0[0]);
    assert_eq!(bytes, [1, 2, 3]);
}

#[test]
fn rows_are_forced_before_they_outgrow_the_cache_or_the_disk() {
    for (cache_bytes, free_bytes, most_bytes) in
        [(1 << 20, u64::MAX / 2, 420 << 10), (256 << 20, 12 << 20, 1 << 20)]
    {
        let (mut forge, mut settings) =
            (Forge::dev(), Settings { min_free_bytes: 0, ..rig::settings() });
        settings.store.cache_bytes = cache_bytes;
        let mut rig = started(&mut forge, &settings);
        rig.disk.machine().free_bytes = free_bytes;
        let mut held = vec![];
        for block in 0..40 {
            write(&mut rig, &mut forge, block * 100..block * 100 + 100, 1);
            held.push(rig.view().unforced_bytes());
        }
        assert!(
            !held.is_sorted() && (1..most_bytes).contains(held.iter().max().unwrap()),
            "{held:?}"
        );
    }
}

#[test]
fn a_view_that_begins_during_a_forced_commit_is_of_one_commit() {
    let mut forge = Forge::dev();
    let mut settings = rig::settings();
    settings.store.helper_changes = usize::MAX;
    let mut rig = started(&mut forge, &settings);
    let (reader, (_open, closed)) =
        (rig.chain.reader().clone(), crossbeam::channel::bounded::<()>(0));
    std::thread::scope(|scope| {
        let _open = _open;
        scope.spawn(move || {
            while closed.try_recv().is_err_and(|error| error.is_empty()) {
                reader.view().unwrap().check_tip().unwrap();
            }
        });
        for block in 0..200 {
            // Every other step is forced, and has rows that are newer than those in memory.
            rig.disk.machine().uptime += settings.store.commit_interval * (block % 2);
            write(&mut rig, &mut forge, 0..2, block as u8);
        }
    });
}

#[test]
fn rows_are_forced_while_they_still_fit_on_a_disk_that_something_else_fills() {
    let mut forge = Forge::dev();
    let mut rig = started(&mut forge, &rig::settings());
    write(&mut rig, &mut forge, 0..5_000, 1);
    assert!(rig.view().unforced_bytes() > 0);
    rig.disk.machine().free_bytes = rig.setup.settings.min_free_bytes + (30 << 20);
    rig.chain.check_disk().unwrap();
    assert!(rig.view().unforced_bytes() == 0 && rig.summary().storing);
}
