//! The undo window, settling, forgetting, and reorganizations past them.

use std::time::Duration;

use ting::internals::chain::{Opening, Source};
use ting::internals::execute::dev_genesis;
use ting::internals::protocol::{BlockId, Genesis};
use ting::internals::store::{Reason, Table};

use crate::branches::node;
use crate::forge::Forge;
use crate::rig::{self, DATA, Rig, Turn};
use crate::sim_disk::SimDisk;
use crate::tamper::{FIRST_SEGMENT, tamper};

/// Holds 3 × 2 + 11 = 17 blocks, or the undo window if that is longer.
fn short_epochs() -> Forge {
    Forge::new(Genesis { epoch_blocks: 2, ..dev_genesis() })
}

fn has_replay_file(rig: &Rig) -> bool {
    rig.disk.image().paths(DATA).iter().any(|path| path.contains("replay"))
}

/// Comes to rest, and returns how many replays that took.
fn replays(rig: &mut Rig) -> usize {
    std::iter::repeat_with(|| rig.turn().unwrap())
        .take_while(|turn| *turn != Turn::Idle)
        .filter(|turn| *turn == Turn::ReplayEnded)
        .count()
}

#[test]
fn a_production_network_holds_60491_blocks_with_or_without_a_window() {
    let held = |window| {
        rig::setup(&Forge::dev(), &SimDisk::new(Default::default()), &rig::window(window))
            .held_blocks()
    };
    assert_eq!([held(43_200), held(0), held(100_000)], [60_491, 60_491, 100_000]);
}

#[test]
fn blocks_settle_64_at_a_time_and_undo_data_is_kept_for_the_window() {
    let mut forge = short_epochs();
    let (mut rig, mut blocks) = node(&mut forge, 79, 5);
    for height in 80..=146 {
        blocks.extend(forge.grow(*blocks.last().unwrap(), 1));
        rig.import(&forge, &blocks[height as usize - 1..]);
        let chain = rig.summary();
        let settled = (height - 17) / 64 * 64;
        assert_eq!(
            (chain.metadata.settled_height, chain.held_headers, chain.metadata.undo_pruned),
            (settled, height - settled + 1, height - 5)
        );
        let mut kept = 0;
        for block in &blocks {
            let count = |_, _| {
                kept += 1;
                Ok(std::ops::ControlFlow::Continue(()))
            };
            rig.view().replaced_digests(&forge.key(*block), count).unwrap();
        }
        assert_eq!(kept, 5 * 2);
    }
}

#[test]
fn a_fork_at_either_edge_ends_at_the_root_of_an_archive_node() {
    // The tip is at 90: undo data is pruned up to 85, and blocks are settled up to 64.
    for fork_height in [86, 85, 84, 65, 64, 63, 0] {
        let mut forge = short_epochs();
        let (mut rig, own) = node(&mut forge, 90, 5);
        let fork =
            forge.lineage(own[89]).find(|made| made.key.height == fork_height).unwrap().key.id;
        let rival = forge.grow(fork, 91 - fork_height);
        let mut archive = Rig::new(&forge, &rig::window(0));
        archive.import(&forge, &own);
        for (rig, expected_replays) in
            [(&mut rig, usize::from(fork_height < 85)), (&mut archive, 0)]
        {
            rig.offer(&forge, &rival, Source::Imported).unwrap();
            assert_eq!(replays(rig), expected_replays, "a fork at {fork_height}");
            assert_eq!(rig.chain.metadata().state_root, forge.root(*rival.last().unwrap()));
            assert_eq!(rig.chain.metadata().reorganization.unwrap().fork_height, fork_height);
            assert!(!has_replay_file(rig));
        }
        assert_eq!(rig::damage(&forge, &rig.closed(), true), [""; 0]);
    }
}

#[test]
fn undo_data_once_pruned_stays_pruned_and_a_window_may_change_both_ways() {
    let mut forge = short_epochs();
    let (rig, own) = node(&mut forge, 100, 0);
    let state = |rig: &Rig| (rig.chain.metadata().undo_pruned, rig.chain.metadata().settled_height);
    assert_eq!(state(&rig), (0, 64));
    let rig = rig.restart(&forge, &rig::window(3));
    assert_eq!(state(&rig), (97, 64));
    let mut rig = rig.restart(&forge, &rig::window(50));
    assert_eq!(state(&rig), (97, 0));

    let rival = forge.grow(own[89], 11);
    rig.offer(&forge, &rival, Source::Imported).unwrap();
    assert_eq!((replays(&mut rig), rig.tip(), state(&rig)), (1, rival[10], (90, 0)));
}

#[test]
fn a_mark_below_the_settled_height_is_reached_and_undone() {
    let mut forge = short_epochs();
    let (mut rig, own) = node(&mut forge, 150, 5);
    rig.invalidate(own[9]);
    let mut rig = rig.restart(&forge, &rig::window(5));
    assert_eq!((rig.tip(), rig.chain.metadata().settled_height), (own[8], 0));
    rig.reconsider(own[9]);
    assert_eq!((rig.tip(), rig.chain.metadata().settled_height), (own[149], 128));
}

#[test]
fn an_old_side_branch_is_forgotten_with_all_its_rows_and_can_come_again() {
    let mut forge = short_epochs();
    let (mut rig, old) = node(&mut forge, 3, 0);
    let own = forge.grow(forge.genesis, 81);
    let reaching = forge.grow(own[61], 3);
    rig.import(&forge, &own[..80]);
    rig.import(&forge, &reaching);
    assert_eq!(rig.view().side_blocks().unwrap().len(), 6);
    rig.import(&forge, &own[80..]);

    // The branch that reaches above the settled height stays whole.
    let mut never_saw_it = Rig::new(&forge, &rig::window(0));
    never_saw_it.import(&forge, &[&own[..], &reaching].concat());
    let rows = |rig: &Rig| Table::ALL.map(|table| rig.view().rows(table).unwrap());
    assert_eq!(
        (rows(&rig), rig.summary().tips),
        (rows(&never_saw_it), never_saw_it.summary().tips)
    );
    assert!(
        rig.disk
            .image()
            .bytes(FIRST_SEGMENT)
            .starts_with(&forge.segment(&[&[forge.genesis], &old[..]].concat()))
    );

    let again = [old.clone(), forge.grow(old[2], 80)].concat();
    rig.import(&forge, &again);
    assert_eq!(rig.tip(), again[82]);
}

/// A node with a window of 2 whose best branch forks at height 1.
fn waiting_for_a_replay(forge: &mut Forge) -> (Rig, Vec<BlockId>, Vec<BlockId>) {
    let (mut rig, own) = node(forge, 8, 2);
    let rival = forge.grow(own[0], 10);
    rival.iter().for_each(|block| drop(rig.chain.accept(forge.arrival(*block), Source::Imported)));
    while rig.blockfile().unwrap() != Turn::Idle {}
    while rig.step().unwrap() != Turn::Idle {}
    (rig, own, rival)
}

#[test]
fn during_a_replay_the_node_stays_on_its_tip_which_may_grow_and_a_restart_starts_it_again() {
    let mut forge = Forge::dev();
    let (mut rig, own, rival) = waiting_for_a_replay(&mut forge);
    let job = rig.summary().replay.unwrap();
    assert_eq!((rig.tip(), job.fork_height, job.top.height), (own[7], 1, 6));
    let grown = forge.child(own[7], &[]);
    rig.chain.accept(forge.arrival(grown), Source::Pushed).unwrap();
    while rig.blockfile().unwrap() != Turn::Idle || rig.step().unwrap() != Turn::Idle {}
    assert_eq!(
        (rig.tip(), rig.summary().replay, rig.chain.metadata().undo_pruned),
        (grown, Some(job), 6)
    );

    assert_eq!(rig.turn().unwrap(), Turn::Replayed);
    assert!(has_replay_file(&rig));
    rig.chain.force(Reason::Interval).unwrap();
    let disk = SimDisk::new(rig.disk.image());
    let mut killed =
        Rig::with(rig::setup(&forge, &disk, &rig::window(2)), &disk, Opening::Connect, 0).unwrap();
    assert!(!has_replay_file(&killed));
    assert_eq!((replays(&mut killed), killed.tip()), (1, rival[9]));
    assert_eq!(killed.chain.metadata().reorganization.unwrap().replaced, 8);

    // A replay that is no longer wanted is given up, and leaves nothing.
    rig.invalidate(rival[0]);
    assert!(rig.tip() == grown && !has_replay_file(&rig));
}

#[test]
fn a_replay_that_always_fails_backs_off_warns_and_leaves_no_file() {
    let mut forge = Forge::dev();
    let (rig, own, rival) = waiting_for_a_replay(&mut forge);
    let offset = rig.view().location(&forge.key(own[2])).unwrap().offset as usize;
    let mut image = rig.closed();
    image.edit(FIRST_SEGMENT, |bytes| bytes[offset + 400] ^= 1);
    let mut rig = Rig::on(&forge, image, &rig::window(2)).unwrap();

    let mut attempts = vec![];
    for second in 0..80 {
        attempts.extend((replays(&mut rig) > 0).then_some(second));
        rig.disk.machine().uptime += Duration::from_secs(1);
    }
    assert_eq!((attempts, rig.tip(), has_replay_file(&rig)), (vec![0, 10, 30, 70], own[7], false));
    assert!(rig.summary().warnings[0].text.contains("no longer reads back"));

    rig.import(&forge, &own[2..3]);
    rig.disk.machine().uptime += Duration::from_secs(80);
    assert_eq!((replays(&mut rig), rig.tip(), rig.summary().warnings), (1, rival[9], vec![]));
}

#[test]
fn a_replay_checks_for_room_first() {
    let mut forge = Forge::dev();
    let (mut rig, _, _) = waiting_for_a_replay(&mut forge);
    rig.disk.machine().free_bytes = 512 << 20;
    rig.rest().unwrap();
    assert!(rig.summary().replay_failure.unwrap().contains("needs about 513 MiB"));
}

#[test]
fn damaged_undo_data_leaves_the_node_on_its_tip_until_a_replay_rebuilds_it() {
    let mut forge = Forge::dev();
    let (rig, own) = node(&mut forge, 100, 0);

    let image = tamper(rig.closed(), |rows| {
        rows.alter_kept(Table::undo, forge.key(own[9]), &forge.kv_key("last"))
    });
    assert!(rig::damage(&forge, &image, true)[0].contains("undo data"));

    let mut rig = Rig::on(&forge, image, &rig::window(0)).unwrap();
    let rival = forge.grow(own[4], 96);
    rival.iter().for_each(|block| drop(rig.chain.accept(forge.arrival(*block), Source::Imported)));
    while rig.blockfile().unwrap() != Turn::Idle || rig.step().unwrap() != Turn::Idle {}
    assert_eq!(rig.tip(), own[99]);
    assert!(rig.summary().warnings[0].text.contains("undo data at height 10 is damaged"));
    rig.invalidate(rival[0]);
    assert_eq!(rig.summary().warnings, [], "no replay is due any more");
    rig.chain.reconsider(ting::internals::chain::BlockRef::Id(rival[0])).unwrap().unwrap();
    assert_eq!((replays(&mut rig), rig.tip(), rig.summary().warnings), (1, rival[95], vec![]));
    assert_eq!(rig::damage(&forge, &rig.closed(), true), [""; 0]);
}

#[test]
fn damaged_redo_data_is_replaced_by_executing() {
    let mut forge = Forge::dev();
    let (mut rig, own) = node(&mut forge, 4, 0);
    rig.invalidate(own[1]);

    let mut rig = Rig::on(
        &forge,
        tamper(rig.closed(), |rows| {
            rows.alter_kept(Table::redo, forge.key(own[2]), &forge.kv_key("last"))
        }),
        &rig::settings(),
    )
    .unwrap();
    rig.reconsider(own[1]);
    assert_eq!(rig.tip(), own[3]);
    assert_eq!(rig::damage(&forge, &rig.closed(), true), [""; 0]);
}

#[test]
fn a_replay_does_without_the_genesis_frame() {
    let (mut forge, mut settings) = (Forge::dev(), rig::window(2));
    settings.segment_bytes = 1_500;
    let (mut rig, own) = (Rig::new(&forge, &settings), forge.grow(forge.genesis, 12));
    rig.import(&forge, &own);
    let mut image = rig.closed();
    image.delete("/data/blocks/00000000.dat");
    let mut rig = Rig::on(&forge, image, &settings).unwrap();
    rig.offer(&forge, &own, Source::Imported).unwrap();
    let rival = forge.grow(own[3], 12);
    rig.import(&forge, &rival);
    assert_eq!(rig.tip(), rival[11]);
}
