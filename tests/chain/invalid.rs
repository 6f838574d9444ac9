//! Failed and marked branches: the warning, `reconsider`, and what is served of them.

use ting::internals::chain::{Accepted, BlockRef, MarkError, Refusal, Source};
use ting::internals::protocol::{BlockId, Genesis};
use ting::internals::query::{self, BlockStatus, EventFilter, FeedKind, Page};
use ting::internals::store::Table;
use ting::internals::warning::Cause;

use crate::branches::node;
use crate::forge::{Flaw, Forge};
use crate::image::Image;
use crate::restarts::open;
use crate::rig::{self, Rig, Turn};
use crate::tamper::{self, FIRST_SEGMENT, tamper};

fn empty_blocks(forge: &mut Forge, mut parent: BlockId, count: usize) -> Vec<BlockId> {
    let next = |_| {
        parent = forge.child(parent, &[]);
        parent
    };
    (0..count).map(next).collect()
}

fn warns(rig: &Rig) -> bool {
    rig.summary().warnings.iter().any(|warning| warning.cause == Some(Cause::FailedBranch))
}

/// Takes every step that needs no replay.
fn step_on(rig: &mut Rig) {
    while rig.blockfile().unwrap() != Turn::Idle || rig.step().unwrap() != Turn::Idle {}
}

fn with_damaged_frame(rig: Rig, forge: &Forge, block: BlockId) -> Image {
    let offset = rig.view().location(&forge.key(block)).unwrap().offset as usize;
    let mut image = rig.closed();
    image.edit(FIRST_SEGMENT, |bytes| bytes[offset + 20] ^= 1);
    image
}

#[test]
fn the_warning_stands_while_a_failed_branch_of_any_length_leads_and_takes_no_memory() {
    let mut forge = Forge::new(Genesis { epoch_blocks: 100, ..ting::dev_genesis() });
    let (mut rig, base) = node(&mut forge, 1, 5);
    let failed = forge.flawed(base[0], Flaw::StateRoot);
    let (above, own) =
        (empty_blocks(&mut forge, failed, 9_000), empty_blocks(&mut forge, base[0], 8_995));
    rig.import(&forge, &[failed]);
    above.chunks(2_048).for_each(|run| _ = rig.send_headers(&forge, run));
    assert!(warns(&rig) && rig.summary().held_headers == 3);

    for _ in 0..4_200 {
        let pushed = forge.child(forge.genesis, &[]);
        rig.chain.accept(forge.arrival(pushed), Source::Pushed).unwrap();
    }
    for _ in 0..100 {
        let short = forge.child(failed, &[]);
        rig.send_headers(&forge, &[short]);
    }
    // By now the failed block lies far below the settled height.
    rig.import(&forge, &own[..8_994]);
    assert!(warns(&rig));
    rig.import(&forge, &own[8_994..]);
    assert!(!warns(&rig));
}

#[test]
fn the_id_in_the_warning_is_one_that_reconsider_takes_after_a_restart() {
    let mut forge = Forge::dev();
    let (mut rig, own) = node(&mut forge, 1, 0);
    let failed = forge.flawed(own[0], Flaw::StateRoot);
    let above = empty_blocks(&mut forge, failed, 9);
    rig.import(&forge, &[failed]);
    rig.send_headers(&forge, &above);
    let warning = rig.summary().warnings.remove(0).text;
    let named = warning.split(' ').find_map(|word| word.parse().ok()).unwrap();

    let mut rig = rig.restart(&forge, &rig::settings());
    rig.reconsider(named);
    assert_eq!(rig.summary().faults[0].0.id, failed, "it was executed again");
    let unknown = rig.chain.reconsider(BlockRef::Id(above[8])).unwrap();
    assert_eq!(unknown, Err(MarkError::Unknown(above[8])));
}

#[test]
fn reconsider_clears_marks_on_unseen_blocks_below_and_above_refused_ones() {
    let mut forge = Forge::dev();
    let (rig, own) = node(&mut forge, 1, 0);
    let (image, unseen, aside) =
        (rig.closed(), empty_blocks(&mut forge, own[0], 6), BlockId([7; 32]));
    let marked = || {
        let mut rig = open(&forge, &image);
        [unseen[0], unseen[4], aside].into_iter().for_each(|block| rig.invalidate(block));
        rig
    };
    for reconsidered in [0, 2, 5] {
        let mut rig = marked();
        rig.send_headers(&forge, &unseen);
        rig.reconsider(unseen[reconsidered]);
        assert_eq!(rig.summary().marks, [aside], "{reconsidered}");
    }
    // Blocks whose parent never came.
    let mut rig = marked();
    assert_eq!(
        rig.offer(&forge, &unseen[1..], Source::Pushed).unwrap(),
        vec![Accepted::Refused(Refusal::Marked); 5]
    );
    rig.reconsider(unseen[3]);
    assert_eq!(rig.summary().marks, [aside]);
}

#[test]
fn reconsider_reaches_blocks_that_wait_for_a_parent() {
    let mut forge = Forge::dev();
    let (mut rig, _) = node(&mut forge, 5, 0);
    let side = forge.grow(forge.genesis, 4);
    rig.import(&forge, &side);
    [side[0], side[3]].into_iter().for_each(|block| rig.invalidate(block));
    let image = tamper(rig.closed(), |rows| {
        [Table::Headers, Table::BlockLocations, Table::SideBlocks]
            .into_iter()
            .for_each(|table| rows.remove(table, &tamper::key(forge.key(side[0]))));
        rows.remove(Table::BlockHeights, &side[0].0);
    });
    for reconsidered in [side[0], side[2]] {
        let mut rig = open(&forge, &image);
        rig.reconsider(reconsidered);
        assert_eq!(rig.summary().marks, []);
    }
}

#[test]
fn a_side_block_that_a_reader_cannot_read_is_forgotten_and_can_come_again() {
    let mut forge = Forge::dev();
    let (mut rig, _) = node(&mut forge, 3, 0);
    let side = forge.grow(forge.genesis, 2);
    rig.import(&forge, &side);
    let mut rig = open(&forge, &with_damaged_frame(rig, &forge, side[0]));
    assert!(query::block(&rig.view(), BlockRef::Id(side[0])).is_err());
    rig.rest().unwrap();
    assert_eq!(
        (rig.view().find(&side[0]).unwrap(), rig.chain.reader().blocks.unreadable().warning()),
        (None, None)
    );

    // Pushed, it is only held: the block that waits above it would not be executed.
    assert_eq!(rig.send(&forge, side[0], Source::Pushed), Accepted::Held);
    rig.import(&forge, &side[..1]);
    assert_eq!(rig::damage(&forge, &rig.closed(), false), [""; 0]);
}

#[test]
fn verify_names_a_remedy_that_works_for_an_unreadable_side_block() {
    let mut forge = Forge::dev();
    let (mut rig, _) = node(&mut forge, 3, 0);
    let side = forge.grow(forge.genesis, 2);
    rig.import(&forge, &side);
    let image = with_damaged_frame(rig, &forge, side[0]);
    assert!(rig::damage(&forge, &image, false)[0].contains("`ting reindex` drops it"));
    let disk = crate::sim_disk::SimDisk::new(image);
    ting::internals::repair::reindex(
        &rig::setup(&forge, &disk, &rig::settings()),
        false,
        &mut |_, _, _| (),
    )
    .unwrap();
    assert_eq!(rig::damage(&forge, &disk.image(), false), [""; 0]);
}

#[test]
fn while_its_replay_runs_a_marked_block_is_invalid_and_confirms_nothing() {
    let mut forge = Forge::dev();
    let (mut rig, own) = node(&mut forge, 10, 2);
    rig.chain.invalidate(BlockRef::Id(own[3])).unwrap().unwrap();
    step_on(&mut rig);
    let (chain, view) = (rig.summary(), rig.view());
    assert!(rig.tip() == own[9] && chain.warnings[0].cause == Some(Cause::Replay));
    let status = query::status(&forge.network, &chain, Default::default());
    assert_eq!(
        status.replaying.map(|replay| (replay.fork_height, replay.target_height)),
        Some((3, 8))
    );

    let shown = |block| {
        let block = query::block(&view, BlockRef::Id(block)).unwrap();
        (block.status, block.canonical, block.confirmations)
    };
    let invalid = (BlockStatus::Invalid, false, 0);
    assert_eq!(
        [own[1], own[3], own[9]].map(shown),
        [(BlockStatus::Valid, true, 2), invalid, invalid]
    );
    let events =
        query::events(&view, forge.kv_id(), EventFilter::default(), &Page::default()).unwrap();
    assert_eq!(events.items.iter().map(|event| event.confirmations).collect::<Vec<_>>(), [3, 2, 1]);
    let feed = query::feed(&view, Some(own[4]), &Page::default()).unwrap().items;
    assert_eq!(
        feed.iter().map(|item| (item.kind, item.height)).collect::<Vec<_>>(),
        [5, 4].map(|height| (FeedKind::Disconnected, height))
    );
}

#[test]
fn a_reorganization_is_deep_from_exactly_six_blocks() {
    let deep = [5, 6].map(|replaced| {
        let mut forge = Forge::dev();
        let (mut rig, _) = node(&mut forge, replaced, 0);
        let rival = forge.grow(forge.genesis, replaced + 1);
        rig.import(&forge, &rival);
        rig.chain.metadata().reorganization.unwrap().deep
    });
    assert_eq!(deep, [false, true]);
}

#[test]
fn a_best_header_without_bodies_that_forks_below_the_settled_height_lowers_it() {
    let mut forge = Forge::new(Genesis { epoch_blocks: 2, ..ting::dev_genesis() });
    let (mut rig, own) = node(&mut forge, 90, 5);
    assert_eq!(rig.chain.metadata().settled_height, 64);
    let rival = empty_blocks(&mut forge, own[9], 85);
    rig.send_headers(&forge, &rival);
    rig.rest().unwrap();
    assert_eq!((rig.tip(), rig.chain.metadata().settled_height), (own[89], 10));
}

#[test]
fn damaged_undo_data_that_a_start_meets_leaves_the_node_on_its_tip_until_the_replay() {
    let mut forge = Forge::dev();
    let (rig, own) = node(&mut forge, 4, 0);
    let rival = forge.grow(own[0], 4);
    let image = tamper(rig.closed(), |rows| {
        rows.alter_kept(Table::undo, forge.key(own[2]), &forge.kv_key("last"))
    });
    let mut rig =
        open(&forge, &crate::restarts::appended(&image, &crate::restarts::frames(&forge, &rival)));
    assert!(
        rig.tip() == own[3] && rig.summary().warnings[0].text.contains("undo data at height 3")
    );
    rig.rest().unwrap();
    assert_eq!((rig.tip(), rig.summary().warnings), (rival[3], vec![]));
}

#[test]
fn a_page_of_events_jumps_over_side_branches_and_ends_after_a_bounded_number_of_jumps() {
    let mut forge = Forge::dev();
    let (mut rig, _) = node(&mut forge, 4_000, 0);
    let genesis = forge.genesis;
    let mut own = empty_blocks(&mut forge, genesis, 4_000);
    own.extend(forge.grow(own[3_999], 1));
    rig.import(&forge, &own);
    let page = |cursor| {
        query::events(
            &rig.view(),
            forge.kv_id(),
            EventFilter::default(),
            &Page { limit: None, cursor },
        )
        .unwrap()
    };
    let first = page(None);
    assert!(first.items.is_empty() && first.next.is_some());
    let second = page(first.next);
    assert_eq!((second.items[0].height, second.items.len(), second.next), (4_001, 1, None));
}

#[test]
fn many_branches_are_listed_on_demand_and_the_list_follows_the_index() {
    let mut forge = Forge::dev();
    let (mut rig, own) = node(&mut forge, 3, 0);
    let side: Vec<_> = (0..100).map(|_| forge.child(own[0], &[])).collect();
    rig.import(&forge, &side);
    assert_eq!(
        (rig.summary().tips, rig.summary().branches, rig.chain.list_tips().len()),
        (None, 101, 101)
    );
    assert!(rig.summary().tips.is_some());
    rig.invalidate(own[1]);
    assert_eq!((rig.summary().tips, rig.chain.list_tips()[0].id), (None, side[0]));
}
