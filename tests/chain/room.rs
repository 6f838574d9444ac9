//! A disk that fills up: the reserve holds, the node says why it waits, and room ends the wait.

use ting::internals::chain::{Accepted, BlockRef, MarkError, Refusal, Settings, Source};
use ting::internals::mempool::{Instruction, Lookup, Mempool, Rejection, Sending};
use ting::internals::warning::Cause;
use ting::programs::kv::Op;

use crate::forge::{Forge, put};
use crate::rig::{self, Rig, Turn};
use crate::sim_disk::Fault;

const RESERVE: u64 = 8 << 20;

fn settings() -> Settings {
    Settings { min_free_bytes: RESERVE, ..rig::settings() }
}

fn free_bytes(rig: &Rig) -> u64 {
    rig.setup.database_free_bytes().unwrap()
}

/// From now on the disk has this much over the reserve, and what is written comes off it.
fn leave_room(rig: &mut Rig, bytes: u64) {
    let mut machine = rig.disk.machine();
    (machine.fills_up, machine.free_bytes) = (true, machine.image.used_bytes() + RESERVE + bytes);
    drop(machine);
    rig.chain.check_disk().unwrap();
}

#[track_caller]
fn rest_within_the_reserve(rig: &mut Rig) {
    while rig.turn().unwrap() != Turn::Idle {
        assert!(free_bytes(rig) >= RESERVE, "{} bytes are left", free_bytes(rig));
    }
    rig.chain.check_disk().unwrap();
    let chain = rig.summary();
    assert!(free_bytes(rig) >= RESERVE && !chain.storing && !chain.moving);
    assert!(chain.warnings[0].cause == Some(Cause::Disk) && chain.forcing.unforced_commits == 0);
}

#[test]
fn a_sync_stops_short_of_the_reserve_and_goes_on_when_there_is_room() {
    let mut forge = Forge::dev();
    let mut blocks = vec![forge.genesis];
    for number in 0..40u8 {
        blocks.push(
            forge.child(blocks[usize::from(number)], &[put([number], vec![number + 1; 300_000])]),
        );
    }
    let mut rig = Rig::new(&forge, &settings());
    leave_room(&mut rig, 10 << 20);
    let answers = rig.offer(&forge, &blocks[1..], Source::Requested).unwrap();
    assert!(
        answers[0] == Accepted::Stored && answers.contains(&Accepted::Refused(Refusal::NoRoom))
    );
    rest_within_the_reserve(&mut rig);

    leave_room(&mut rig, 100 << 20);
    rig.offer(&forge, &blocks[1..], Source::Requested).unwrap();
    rig.rest().unwrap();
    assert_eq!((rig.tip(), rig.summary().warnings), (blocks[40], vec![]));
}

#[test]
fn a_block_that_deletes_much_waits_for_room_across_restarts() {
    let mut forge = Forge::dev();
    let fill = |key: u8| Op::Fill { key: vec![key], length: 8 << 20, byte: 1 };
    let filled = forge.child(forge.genesis, &[0, 1, 2, 3, 4, 5].map(fill));
    let emptied = forge.child(filled, &[0, 1, 2, 3, 4, 5].map(|key| Op::Delete { key: vec![key] }));
    let mut rig = Rig::new(&forge, &settings());
    rig.import(&forge, &[filled]);
    leave_room(&mut rig, 40 << 20);
    assert_eq!(rig.offer(&forge, &[emptied], Source::Imported).unwrap(), [Accepted::Stored]);
    rest_within_the_reserve(&mut rig);

    let mut rig = Rig::open(&forge, &rig.close().unwrap(), &settings(), 0).unwrap();
    rest_within_the_reserve(&mut rig);
    assert_eq!(rig.tip(), filled);
    leave_room(&mut rig, 200 << 20);
    rig.rest().unwrap();
    assert_eq!((rig.tip(), rig.summary().warnings), (emptied, vec![]));
}

#[test]
fn a_full_disk_under_a_small_file_refuses_the_command_and_stops_nothing() {
    let mut forge = Forge::dev();
    let block = forge.child(forge.genesis, &[put("a", "b")]);
    let mut rig = Rig::new(&forge, &settings());
    let mut pool =
        Mempool::open(rig.setup.clone(), rig.chain.reader().clone(), &Default::default()).unwrap();
    let later =
        |transaction| Instruction::Send(Sending { at_height: 9, ..Sending::from(transaction) });
    let sent = pool.obey(later(forge.kv(&[put("a", "b")]))).unwrap().unwrap();
    let set_full = |rig: &Rig, full: bool| {
        rig.disk.machine().fault = full.then_some(Fault { at: 0, for_good: true, no_space: true });
    };
    set_full(&rig, true);
    assert!(matches!(pool.obey(later(forge.kv(&[]))).unwrap(), Err(Rejection::DiskFull(_))));
    assert!(matches!(pool.obey(Instruction::Drop(sent.id)).unwrap(), Err(Rejection::DiskFull(_))));
    assert!(matches!(
        rig.chain.invalidate(BlockRef::Id(block)).unwrap(),
        Err(MarkError::DiskFull(_))
    ));
    assert_eq!(pool.report(Lookup::All).unwrap().len(), 1);

    set_full(&rig, false);
    rig.import(&forge, &[block]);
    assert_eq!(rig.tip(), block);
}

#[test]
fn compact_packs_only_if_all_the_tables_fit_and_never_takes_more_room_than_there_is() {
    let mut forge = Forge::dev();
    let puts =
        |byte| (0..6_000u32).map(|key| put(key.to_le_bytes(), [byte; 700])).collect::<Vec<_>>();
    let first = forge.child(forge.genesis, &puts(1));
    let blocks = [first, forge.child(first, &puts(2))];
    let mut rig = Rig::new(&forge, &settings());
    blocks.iter().for_each(|block| rig.import(&forge, &[*block]));
    let (setup, disk) = (rig.setup.clone(), rig.close().unwrap());
    for (room, packed) in [(5 << 20, false), (60 << 20, true)] {
        let mut machine = disk.machine();
        let capacity = machine.image.used_bytes() + room;
        (machine.fills_up, machine.free_bytes, machine.syncs_only, machine.moments) =
            (true, capacity, true, Some(vec![]));
        drop(machine);
        assert_eq!(ting::internals::repair::compact(&setup).unwrap().packed, packed);
        assert!(
            disk.machine()
                .moments
                .take()
                .unwrap()
                .iter()
                .all(|(_, image)| image.used_bytes() < capacity)
        );
    }
}
