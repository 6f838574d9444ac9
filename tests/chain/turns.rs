//! No steady stream of one kind of message keeps the `chain` loop from its other work.

use std::time::Duration;

use crossbeam::channel::bounded;
use ting::internals::chain::{BlockBatch, Chore, PeerBatch, PeerCommand, Source, Turn};

use crate::forge::Forge;
use crate::rig::{self, Rig};

fn turn(rig: &mut Rig) -> Turn {
    rig.role.turn(&mut rig.chain, Duration::ZERO, &|| false).unwrap()
}

#[test]
fn a_trickle_of_blocks_from_peers_is_connected_every_second() {
    let mut forge = Forge::dev();
    let (mut rig, blocks) = (Rig::new(&forge, &rig::settings()), forge.grow(forge.genesis, 60));
    rig.send_headers(&forge, &blocks);
    let mut heights = vec![];
    for block in &blocks[..50] {
        let blocks = vec![(forge.arrival(*block), Source::Requested)];
        let batch = PeerBatch { blocks, ..PeerBatch::default() };
        rig.mailbox.from_peers.send(PeerCommand { batch, reply: bounded(1).0 }).unwrap();
        while turn(&mut rig) != Turn::TookMessage {}
        while rig.blockfile().unwrap() != rig::Turn::Idle {}
        while turn(&mut rig) == Turn::Stepped {}
        rig.disk.machine().uptime += Duration::from_millis(100);
        heights.push(rig.chain.metadata().tip.height);
    }
    assert!((1..).zip(&heights).all(|(sent, height)| sent - height <= 11), "{heights:?}");
    heights.dedup();
    assert!(heights.len() < 10, "the blocks share steps: {heights:?}");
}

#[test]
fn a_chore_does_not_wait_for_a_queue_of_blocks() {
    let mut forge = Forge::dev();
    let (mut rig, blocks) = (Rig::new(&forge, &rig::settings()), forge.grow(forge.genesis, 1));
    rig.import(&forge, &blocks);
    for _ in 0..4 {
        let (blocks, source) = (vec![forge.arrival(blocks[0])], Source::Pushed);
        rig.mailbox.blocks.send(BlockBatch { blocks, source, reply: bounded(1).0 }).unwrap();
    }
    let (reply, tips) = bounded(1);
    rig.mailbox.chores.send(Chore::ListTips(reply)).unwrap();
    turn(&mut rig);
    assert_eq!(tips.try_recv().unwrap().len(), 1);
}
