//! Which commits are forced, and the low-disk guard.

use std::time::Duration;

use ting::internals::chain::{Accepted, Refusal, Settings, Source};
use ting::internals::store::{Cursor, Forcing, Reason};

use crate::forge::Forge;
use crate::rig::{self, Rig};
use crate::sim_disk::Fault;

#[test]
fn only_the_first_block_a_new_segment_and_the_interval_force() {
    let mut forge = Forge::dev();
    let blocks = forge.grow(forge.genesis, 8);
    let frame_bytes = forge.bytes(blocks[0]).len() as u64 + 40;
    let mut rig =
        Rig::new(&forge, &Settings { segment_bytes: 382 + 6 * frame_bytes, ..rig::settings() });
    let mut forced = vec![];
    for (block, wait_secs) in blocks.iter().zip([0, 0, 299, 1, 0, 0, 0, 0]) {
        rig.disk.machine().uptime += Duration::from_secs(wait_secs);
        rig.import(&forge, &[*block]);
        forced.push(rig.summary().forcing.forced_height);
    }
    assert_eq!(forced, [1, 1, 1, 4, 4, 4, 7, 7]);
}

#[test]
fn the_first_commit_and_too_much_unforced_work_force_too() {
    let (interval, frames) = (Duration::from_secs(300), Some(Cursor { file: 0, offset: 999 }));
    let reason =
        |forcing: Forcing, frames| forcing.reason(frames, Duration::from_secs(1), interval);
    let running = Forcing { committed: true, stored_a_block: true, ..Forcing::default() };
    assert_eq!(reason(Forcing::default(), None), Some(Reason::FirstCommit));
    assert_eq!(
        reason(Forcing { stored_a_block: false, ..running }, frames),
        Some(Reason::FirstBlock)
    );
    assert_eq!(
        reason(Forcing { unforced_work: Duration::from_secs(10), ..running }, None),
        Some(Reason::RecoveryBudget)
    );
    assert_eq!(reason(running, frames), None);
}

#[test]
fn the_moves_of_opening_are_forced_before_it_returns() {
    let mut forge = Forge::dev();
    let blocks = forge.grow(forge.genesis, 5);
    let mut rig = Rig::new(&forge, &rig::settings());
    blocks.iter().for_each(|block| rig.import(&forge, &[*block]));
    let chain = Rig::on(&forge, rig.disk.image(), &rig::settings()).unwrap().summary();
    assert_eq!(
        (
            chain.recovery.replayed_frames,
            chain.forcing.forced_height,
            chain.forcing.unforced_commits
        ),
        (4, 5, 0)
    );
}

#[test]
fn after_a_failed_commit_the_store_takes_no_more() {
    let mut forge = Forge::dev();
    let blocks = forge.grow(forge.genesis, 2);
    let mut rig = Rig::new(&forge, &rig::settings());
    blocks.iter().for_each(|block| rig.import(&forge, &[*block]));
    let at = rig.disk.machine().operations;
    rig.disk.machine().fault = Some(Fault { at, for_good: false, no_space: false });
    assert!(
        rig.chain.force(Reason::Interval).unwrap_err().to_string().contains("Input/output error")
    );
    assert!(
        rig.chain
            .force(Reason::Interval)
            .unwrap_err()
            .to_string()
            .contains("an earlier commit failed")
    );
}

#[test]
fn on_a_low_disk_the_node_warns_then_forces_and_stores_nothing_but_takes_marks() {
    let mut forge = Forge::dev();
    let blocks = forge.grow(forge.genesis, 3);
    let mut rig = Rig::new(&forge, &rig::settings());
    blocks[..2].iter().for_each(|block| rig.import(&forge, &[*block]));
    let with_free_mib = |rig: &mut Rig, mib: u64| {
        rig.disk.machine().free_bytes = mib << 20;
        rig.chain.check_disk().unwrap();
        let chain = rig.summary();
        (
            chain.warnings.iter().any(|warning| warning.text.contains("low disk")),
            chain.storing,
            chain.forcing.forced_height,
        )
    };
    assert_eq!(with_free_mib(&mut rig, 1_024), (false, true, 1));
    assert_eq!(with_free_mib(&mut rig, 1_023), (true, true, 1));
    assert_eq!(with_free_mib(&mut rig, 511), (true, false, 2));
    for source in [Source::Imported, Source::Pushed, Source::Mined] {
        assert_eq!(rig.send(&forge, blocks[2], source), Accepted::Refused(Refusal::NoRoom));
    }
    rig.invalidate(blocks[1]);
    assert_eq!(rig.tip(), blocks[0]);
    rig.reconsider(blocks[1]);

    assert_eq!(with_free_mib(&mut rig, 2_000), (false, true, rig.summary().forcing.forced_height));
    assert_eq!(
        (rig.send(&forge, blocks[2], Source::Pushed), rig.tip()),
        (Accepted::Stored, blocks[2])
    );
}
