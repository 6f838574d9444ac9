//! Fork choice, failing blocks, pushed blocks and the operator's marks.

use ting::internals::chain::{Accepted, BlockRef, MarkError, Refusal, Source, TipStatus};
use ting::internals::execute::{Fault, dev_genesis};
use ting::internals::protocol::{BlockId, Capacity, Genesis, Limits};
use ting::internals::query::{self, BlockStatus, EventFilter, Kind, Page};
use ting::internals::store::{Status, Table};
use ting::programs::kv::Op;

use crate::forge::{Flaw, Forge, Recipe, put};
use crate::rig::{self, Rig, Turn};
use crate::tamper::FIRST_SEGMENT;

pub fn node(forge: &mut Forge, length: u64, window: u64) -> (Rig, Vec<BlockId>) {
    let (mut rig, blocks) =
        (Rig::new(forge, &rig::window(window)), forge.grow(forge.genesis, length));
    rig.import(forge, &blocks);
    (rig, blocks)
}

fn with_margin(fork_margin_percent: u64) -> Forge {
    Forge::new(Genesis { fork_margin_percent, ..dev_genesis() })
}

/// The tip's height after each step.
fn heights(rig: &mut Rig) -> Vec<u64> {
    let mut heights = vec![rig.chain.metadata().tip.height];
    while rig.turn().unwrap() != Turn::Idle {
        heights.push(rig.chain.metadata().tip.height);
    }
    heights.dedup();
    heights
}

#[test]
fn a_side_branch_is_stored_unexecuted_and_wins_only_by_the_margin() {
    let mut forge = with_margin(200);
    let (mut rig, own) = node(&mut forge, 3, 0);
    let rival = forge.grow(own[0], 5);
    rig.import(&forge, &rival[..3]);
    assert_eq!(
        (rig.tip(), rig.view().header(&forge.key(rival[2])).unwrap().status),
        (own[2], Status::Stored)
    );

    // The heavier branch does not hold the tip back.
    let grown = forge.grow(own[2], 1);
    rig.import(&forge, &grown);
    rig.import(&forge, &rival[3..4]);
    assert_eq!(rig.tip(), grown[0]);
    rig.import(&forge, &rival[4..]);
    let report = rig.chain.metadata().reorganization.unwrap();
    assert_eq!(
        (report.replaced, report.fork_height, report.height, report.tip, report.deep),
        (3, 1, 6, rival[4], false)
    );
    let tips: Vec<_> =
        rig.chain.list_tips().iter().map(|tip| (tip.id, tip.fork_height, tip.status)).collect();
    assert_eq!(tips, [(rival[4], 6, TipStatus::Active), (grown[0], 1, TipStatus::Valid)]);
}

#[test]
fn of_equal_branches_the_first_frame_wins() {
    let mut forge = Forge::dev();
    let rivals: Vec<_> = (0..6).map(|_| forge.child(forge.genesis, &[])).collect();
    let mut rig = Rig::new(&forge, &rig::settings());
    rig.import(&forge, &rivals);
    for rival in rivals {
        assert_eq!(rig.tip(), rival);
        rig.invalidate(rival);
    }
}

#[test]
fn a_move_goes_in_steps_of_64_and_the_way_back_executes_nothing() {
    let mut forge = Forge::dev();
    let (mut rig, own) = node(&mut forge, 150, 0);
    let rival = forge.grow(own[9], 141);
    rig.offer(&forge, &rival, Source::Imported).unwrap();
    assert_eq!(heights(&mut rig), [150, 86, 22, 10, 151]);
    assert!(rig.chain.metadata().reorganization.unwrap().deep);

    // A machine that is told to stop runs no program, so only redo data can make this move.
    let mut setup = rig.setup.clone();
    let stop = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
    setup.vm = ting::internals::vm::Vm::new(0, stop.clone()).into();
    let mut rig =
        Rig::with(setup, &rig.close().unwrap(), ting::internals::chain::Opening::Connect, 0)
            .unwrap();
    stop.store(true, std::sync::atomic::Ordering::SeqCst);
    rig.chain.invalidate(BlockRef::Id(rival[0])).unwrap().unwrap();
    assert_eq!(heights(&mut rig), [151, 87, 23, 10, 74, 138, 150]);
    assert_eq!(rig.chain.metadata().state_root, forge.root(own[149]));
}

#[test]
fn block_data_in_memory_is_bounded_whether_100_or_10000_blocks_are_replaced() {
    for replaced in [100, 10_000] {
        let mut forge = Forge::dev();
        let (mut rig, _) = node(&mut forge, replaced, 0);
        let rival = forge.grow(forge.genesis, replaced + 1);
        rig.offer(&forge, &rival, Source::Imported).unwrap();
        let steps = heights(&mut rig);
        assert!(steps.windows(2).all(|step| step[0] <= step[1] + 64) && steps.contains(&0));
        assert_eq!(rig.chain.metadata().state_root, forge.root(rival[replaced as usize]));
        assert_eq!(rig.chain.reader().blocks.cached().0, (2 * replaced as usize + 1).min(4_096));
    }
}

#[test]
fn a_failed_branch_is_measured_from_the_tip_that_the_move_began_at() {
    let mut forge = with_margin(200);
    let (mut rig, own) = node(&mut forge, 4, 0);
    // Its valid part is heavier than the old tip, but by less than the margin.
    let mut rival = forge.grow(own[0], 4);
    rival.push(forge.flawed(rival[3], Flaw::Receipt));
    rival.extend(forge.grow(rival[4], 1));
    rig.offer(&forge, &rival, Source::Imported).unwrap();
    assert_eq!(heights(&mut rig), [4, 1, 5, 1, 4]);
    assert_eq!((rig.tip(), rig.chain.metadata().reorganization), (own[3], None));

    let mut rig = rig.restart(&forge, &rig::settings());
    let status = |block| query::block(&rig.view(), BlockRef::Id(block)).unwrap().status;
    assert_eq!(
        [rival[3], rival[4], rival[5]].map(status),
        [BlockStatus::Valid, BlockStatus::Invalid, BlockStatus::Invalid]
    );
    assert_eq!(rig.summary().faults, [], "a restart tries none of it again");
    let above = forge.child(rival[5], &[]);
    assert_eq!(rig.send(&forge, above, Source::Imported), Accepted::Refused(Refusal::Failed));

    rig.reconsider(rival[5]);
    assert_eq!(
        (rig.tip(), rig.summary().faults),
        (own[3], vec![(forge.key(rival[4]), Fault::Receipt(0))])
    );
}

#[test]
fn each_way_to_be_invalid_is_found_and_the_blocks_before_it_commit() {
    let limits = Limits { data: 16_384, growth: 1_000, ..Limits::DEV };
    let mut forge = Forge::new(Genesis { limits, ..dev_genesis() });
    let base = forge.grow(forge.genesis, 2);
    let cases = [
        (forge.flawed(base[1], Flaw::Receipt), Fault::Receipt(0)),
        (
            forge.flawed(base[1], Flaw::MissingReceipt),
            Fault::ReceiptCount { receipts: 0, transactions: 1 },
        ),
        (forge.child(base[1], &[put("big", [0; 937])]), Fault::OverLimit(Capacity::Growth)),
        (
            forge.make(base[1], Recipe { producer_data: vec![0; 16_083], ..Recipe::default() }),
            Fault::OverLimit(Capacity::Data),
        ),
    ];
    for (block, fault) in cases {
        let mut rig = Rig::new(&forge, &rig::settings());
        rig.import(&forge, &[base[0], base[1], block]);
        assert_eq!((rig.tip(), rig.summary().faults), (base[1], vec![(forge.key(block), fault)]));
    }
    // G is compared once, at the block's end, and each limit may be reached.
    let transactions = vec![forge.kv(&[put("big", [0; 5_000])]), forge.kv(&[put("big", [0; 936])])];
    let full = forge.make(base[1], Recipe { transactions, ..Recipe::default() });
    let last = forge.make(full, Recipe { producer_data: vec![0; 16_082], ..Recipe::default() });
    let mut rig = Rig::new(&forge, &rig::settings());
    rig.import(&forge, &forge.chain_to(last));
    assert_eq!(rig.tip(), last);
}

#[test]
fn a_heavy_failed_branch_warns_until_the_tip_is_within_six_blocks() {
    let mut forge = Forge::dev();
    let (mut rig, own) = node(&mut forge, 2, 0);
    let failed = forge.flawed(own[1], Flaw::StateRoot);
    rig.import(&forge, &[failed]);
    // These are refused, and count as checked headers.
    for (lead, block) in (2..).zip(forge.grow(failed, 7)) {
        rig.send(&forge, block, Source::Pushed);
        assert_eq!(rig.summary().warnings.len(), usize::from(lead > 6), "a lead of {lead}");
    }
    assert!(rig.summary().warnings[0].text.contains("failed validation"));
    for (lead, block) in [7, 6].into_iter().zip(forge.grow(own[1], 2)) {
        rig.import(&forge, &[block]);
        assert_eq!(rig.summary().warnings.len(), usize::from(lead > 6));
    }
}

#[test]
fn a_pushed_block_is_stored_only_if_it_is_executed_at_once() {
    let mut forge = Forge::dev();
    let (mut rig, own) = node(&mut forge, 3, 0);
    let (rival, orphan) = (forge.grow(own[0], 3), forge.grow(own[2], 2)[1]);
    let file_bytes = |rig: &Rig| rig.disk.image().bytes(FIRST_SEGMENT).len();
    let before = file_bytes(&rig);
    assert!(matches!(
        rig.send(&forge, orphan, Source::Pushed),
        Accepted::Refused(Refusal::UnknownParent(_))
    ));
    for block in [rival[0], rival[1], rival[0]] {
        assert_eq!(rig.send(&forge, block, Source::Pushed), Accepted::Held);
    }
    assert_eq!(
        (rig.send(&forge, own[1], Source::Pushed), file_bytes(&rig)),
        (Accepted::Known, before)
    );
    assert_eq!(
        (rig.send(&forge, rival[2], Source::Pushed), rig.tip()),
        (Accepted::Stored, rival[2])
    );

    // One that was held is stored when the tip falls behind it.
    let held = forge.child(rival[1], &[]);
    assert_eq!(rig.send(&forge, held, Source::Pushed), Accepted::Held);
    rig.invalidate(own[1]);
    rig.invalidate(rival[2]);
    assert_eq!(rig.tip(), held);
}

#[test]
fn a_held_block_is_stored_with_an_imported_one_that_rests_on_it() {
    let mut forge = Forge::dev();
    let (mut rig, _) = node(&mut forge, 3, 0);
    let rival = forge.grow(forge.genesis, 5);
    rival[..2]
        .iter()
        .for_each(|block| assert_eq!(rig.send(&forge, *block, Source::Pushed), Accepted::Held));
    rig.import(&forge, &rival[2..]);
    assert_eq!(rig.tip(), rival[4]);
}

#[test]
fn a_node_is_not_behind_a_branch_that_it_will_never_follow() {
    let mut forge = with_margin(300);
    let (mut rig, own) = node(&mut forge, 3, 0);
    let within_margin = forge.grow(forge.genesis, 5);
    rig.import(&forge, &within_margin);
    assert_eq!(
        (rig.tip(), rig.summary().best_header.height, rig.summary().behind),
        (own[2], 5, false)
    );

    // Nor behind the headers of blocks that it refused, whose bodies it does not have.
    let refused = forge.grow(own[2], 9);
    rig.invalidate(refused[0]);
    rig.offer(&forge, &refused, Source::Imported).unwrap();
    rig.reconsider(refused[0]);
    assert_eq!((rig.summary().best_header.height, rig.summary().behind), (5, false));
    rig.offer(&forge, &refused, Source::Imported).unwrap();
    assert!(rig.summary().behind);
}

#[test]
fn before_anything_is_connected_a_height_is_taken_only_if_it_is_plain() {
    let mut forge = Forge::dev();
    let (mut rig, own) = node(&mut forge, 2, 0);
    let rival = forge.grow(own[0], 2);
    rig.import(&forge, &rival);
    let invalidate = |height| {
        let disk = crate::sim_disk::SimDisk::new(rig.disk.image());
        let mut held = Rig::with(
            rig::setup(&forge, &disk, &rig::settings()),
            &disk,
            ting::internals::chain::Opening::Hold,
            0,
        )
        .unwrap();
        held.chain.invalidate(BlockRef::Height(height)).unwrap()
    };
    assert_eq!([2, 3].map(invalidate), [Err(MarkError::Unconnected(2)), Ok(rival[1])]);
}

#[test]
fn held_blocks_take_bounded_memory() {
    let mut forge = Forge::dev();
    let (mut rig, _) = node(&mut forge, 2, 0);
    for _ in 0..4_200 {
        let block = forge.child(forge.genesis, &[]);
        assert_eq!(rig.chain.accept(forge.arrival(block), Source::Pushed).unwrap(), Accepted::Held);
    }
    assert_eq!(rig.summary().held_headers, 3 + 4_096);
    for _ in 0..3 {
        let block = forge
            .make(forge.genesis, Recipe { producer_data: vec![0; 12 << 20], ..Recipe::default() });
        rig.send(&forge, block, Source::Pushed);
    }
    assert_eq!(rig.summary().held_headers, 3 + 2);
}

#[test]
fn invalidating_and_reconsidering_the_tip_brings_it_and_the_best_header_back() {
    let mut forge = Forge::dev();
    let (mut rig, own) = node(&mut forge, 3, 0);
    rig.invalidate(own[2]);
    let mut rig = rig.restart(&forge, &rig::settings());
    assert_eq!(
        (rig.tip(), rig.summary().best_header.height, rig.summary().marks),
        (own[1], 2, vec![own[2]])
    );
    rig.reconsider(own[2]);
    assert_eq!(
        (rig.tip(), rig.summary().best_header.height, rig.summary().marks),
        (own[2], 3, vec![])
    );
    assert_eq!(
        [Table::RedoLeft, Table::RedoRight].map(|half| rig.view().rows(half).unwrap()),
        [0, 0]
    );
}

#[test]
fn reconsidering_either_of_two_marks_on_a_branch_clears_both() {
    for reconsidered in [1, 2, 3] {
        let mut forge = Forge::dev();
        let (mut rig, own) = node(&mut forge, 5, 0);
        let aside = forge.child(own[0], &[]);
        rig.import(&forge, &[aside]);
        [aside, own[3], own[1]].into_iter().for_each(|block| rig.invalidate(block));
        rig.reconsider(own[reconsidered]);
        assert_eq!((rig.tip(), rig.summary().marks), (own[4], vec![aside]));
    }
}

#[test]
fn a_mark_on_a_block_not_stored_holds_when_it_comes() {
    let mut forge = Forge::dev();
    let (mut rig, own) = node(&mut forge, 2, 0);
    let (unseen, header_only) = (forge.grow(own[1], 2), forge.grow(own[0], 2));
    assert_eq!(rig.send(&forge, header_only[0], Source::Pushed), Accepted::Held);
    rig.invalidate(header_only[0]);
    rig.invalidate(unseen[0]);
    for _ in 0..2 {
        for block in unseen.iter().chain(&header_only) {
            let Accepted::Refused(refusal) = rig.send(&forge, *block, Source::Pushed) else {
                panic!("not refused")
            };
            assert_eq!(refusal.to_string(), "block marked invalid by this node's operator");
        }
        rig = rig.restart(&forge, &rig::settings());
    }
    rig.reconsider(unseen[0]);
    rig.import(&forge, &unseen);
    assert_eq!(rig.tip(), unseen[1]);
}

#[test]
fn genesis_cannot_be_marked_and_a_marked_height_needs_an_id() {
    let mut forge = Forge::dev();
    let (mut rig, own) = node(&mut forge, 2, 0);
    let rival = forge.grow(own[0], 1);
    rig.import(&forge, &rival);
    let mut invalidate = |block| {
        let result = rig.chain.invalidate(block).unwrap();
        rig.rest().unwrap();
        result
    };
    assert_eq!(invalidate(BlockRef::Height(0)), Err(MarkError::Genesis));
    assert_eq!(invalidate(BlockRef::Id(forge.genesis)), Err(MarkError::Genesis));
    assert_eq!(invalidate(BlockRef::Height(3)), Err(MarkError::NoSuchHeight { height: 3, tip: 2 }));
    assert_eq!(invalidate(BlockRef::Height(2)), Ok(own[1]));
    assert_eq!(
        invalidate(BlockRef::Height(2)),
        Err(MarkError::Ambiguous { height: 2, id: own[1] })
    );
    assert_eq!(invalidate(BlockRef::Id(own[1])), Ok(own[1]));
    assert_eq!(rig.tip(), rival[0]);
}

#[test]
fn history_follows_a_switch_and_the_switch_back_and_an_overtaken_cursor_is_reported() {
    let mut forge = Forge::dev();
    let (mut rig, mut a) = node(&mut forge, 5, 0);
    let (b, kv) = (forge.grow(a[1], 4), forge.kv_id());
    let page = |rig: &Rig, limit, cursor| {
        query::events(&rig.view(), kv, EventFilter::default(), &Page { limit: Some(limit), cursor })
    };
    let blocks = |rig: &Rig| {
        page(rig, 100, None).unwrap().items.into_iter().map(|event| event.block).collect::<Vec<_>>()
    };
    let (below_fork, above_fork) =
        (page(&rig, 2, None).unwrap().next, page(&rig, 4, None).unwrap().next);

    rig.import(&forge, &b);
    assert_eq!(blocks(&rig), forge.chain_to(b[3]));
    assert_eq!(page(&rig, 1, below_fork).unwrap().items[0].block, b[0]);
    let overtaken = page(&rig, 1, above_fork).unwrap_err();
    assert_eq!((overtaken.kind, overtaken.resume_height), (Kind::Conflict, Some(3)));

    let rows = rig.view().rows(Table::ProgramEvents).unwrap();
    a.extend(forge.grow(a[4], 1));
    a.push(forge.child(a[5], &[Op::Emit { payload: vec![] }]));
    rig.import(&forge, &a[5..]);
    assert_eq!((blocks(&rig), rig.view().rows(Table::ProgramEvents).unwrap()), (a, rows + 2));
}
