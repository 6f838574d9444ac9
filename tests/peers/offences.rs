//! What is held against a peer, and what is not.

use ting::internals::p2p::wire::{Hello, Message};
use ting::internals::protocol::{BlockId, ChainId};

use ting::internals::warning::Cause;

use crate::forge::{Flaw, Forge, Recipe};
use crate::puppet::{Conduct, Puppet};
use crate::rig::{Rig, settings};
use crate::world::{World, extend, pad};

/// A node at genesis, 0, and a puppet that has dialled it, 1.
fn pair(forge: &Forge, tip: BlockId, conduct: Conduct) -> World<'_> {
    let mut world = World::new(forge, 0);
    world.add_node(forge.genesis);
    world.add_puppet(tip, conduct);
    world.dial_in(1, 0);
    world
}

fn refusals(world: &World<'_>, from: usize, to: usize) -> Vec<String> {
    let reason = |message: &Message| match message {
        Message::Refused { reason, .. } => Some(reason.clone()),
        _ => None,
    };
    world.messages(from, to).filter_map(reason).collect()
}

#[test]
fn a_peer_that_sends_an_invalid_block_is_dropped_and_kept_away_for_a_while() {
    let mut forge = Forge::dev();
    let good = forge.child(forge.genesis, &[]);
    let flawed = forge.flawed(good, Flaw::Receipt);
    let tip = extend(&mut forge, flawed, 10);
    let mut world = pair(&forge, tip, Conduct::Honest);
    world.until(5, |world| world.bans(0, 1, "is invalid"));
    assert_eq!(world.node(0).rig.tip(), good);
    assert!(world.node(0).shown.warnings[0].text.contains("failed validation"));

    let hellos = |world: &World<'_>| {
        world.messages(0, 1).filter(|message| matches!(message, Message::Hello(_))).count()
    };
    world.run(590);
    world.dial_in(1, 0);
    world.run(11);
    assert!(hellos(&world) == 1 && world.links(0, 1).is_empty());

    // Let in again, it offers the same branch, whose headers are now enough.
    world.dial_in(1, 0);
    world.until(5, |world| world.bans(0, 1, "lies above a block that is"));
    assert_eq!(hellos(&world), 2);
}

#[test]
fn a_bad_copy_is_held_against_its_sender_and_not_against_the_block() {
    let mut forge = Forge::dev();
    let genesis = forge.genesis;
    for bytes in [0, 300_000] {
        let block = pad(&mut forge, genesis, 1, bytes)[0];
        let mut world = pair(&forge, block, Conduct::Miscopies);
        world.until(5, |world| world.bans(0, 1, "bad copy"));
        let honest = world.add_node(block);
        world.configure(0, &[honest]);
        world.until_tip(5, 0, block);
    }
}

#[test]
fn a_header_that_breaks_a_rule_is_an_offence_and_leaves_those_before_it_unindexed() {
    let mut forge = Forge::dev();
    let genesis = forge.genesis;
    let blocks = pad(&mut forge, genesis, 3, 0);
    for (position, words) in [(2, "before the earliest"), (1, "do not follow")] {
        let mut headers: Vec<_> =
            blocks.iter().map(|id| forge.blocks[id].block.header.clone()).collect();
        headers[position].time_ms = 0;
        let mut world = pair(&forge, blocks[2], Conduct::Silent);
        world.run(1);
        world.inject(1, 0, Message::Headers { headers, more: false });
        world.until(1, |world| world.bans(0, 1, words));
        assert_eq!(world.node(0).shown.held_headers, 1);
    }
}

#[test]
fn an_answer_to_no_request_is_an_offence() {
    let forge = Forge::dev();
    for message in [
        Message::Pong(1),
        Message::Addresses(vec![]),
        Message::Headers { headers: vec![], more: false },
        Message::Blocks(vec![]),
        Message::Slice { length: 1 << 20, bytes: vec![] },
        Message::Transactions(vec![None]),
    ] {
        let mut world = pair(&forge, forge.genesis, Conduct::Honest);
        world.inject(1, 0, message);
        world.until(1, |world| world.bans(0, 1, "nobody asked for"));
    }
}

#[test]
fn a_length_above_the_data_limit_is_refused_at_the_first_slice() {
    let mut forge = Forge::dev();
    let block = forge.child(forge.genesis, &[]);
    let mut world = pair(&forge, block, Conduct::Stalls);
    world.run(1);
    world.inject(1, 0, Message::Slice { length: (1 << 28) + 1, bytes: vec![0; 256 << 10] });
    world.until(1, |world| world.bans(0, 1, "a length of"));
}

#[test]
fn a_marked_block_gets_the_operators_refusal_and_no_penalty_until_it_is_reconsidered() {
    let mut forge = Forge::dev();
    let genesis = forge.genesis;
    let blocks = pad(&mut forge, genesis, 8, 0);
    let mut world = World::new(&forge, 0);
    let (node, peer) = (world.add_node(genesis), world.add_node(blocks[7]));
    world.node(node).rig.invalidate(blocks[4]);
    world.configure(node, &[peer]);
    world.until_tip(5, node, blocks[3]);
    for pushed in [blocks[4], blocks[5]] {
        world.inject(peer, node, Message::Push(forge.bytes(pushed)));
        world.run(1);
    }
    assert_eq!(refusals(&world, node, peer), ["block marked invalid by this node's operator"; 3]);
    assert!(
        world.listing(peer).peers[0].refusal.as_ref().unwrap().contains("block marked invalid")
    );
    assert!(!world.bans(node, peer, "") && world.dialled.len() == 1);

    world.node(node).rig.reconsider(blocks[4]);
    world.until_tip(5, node, blocks[7]);
}

#[test]
fn a_block_from_the_future_is_no_offence_and_is_taken_when_its_time_comes() {
    let mut forge = Forge::dev();
    let now_ms = Rig::new(&forge, &settings()).setup.clock.time_ms();
    let gap_ms = now_ms + 340_000 - forge.network.genesis.time_ms;
    let block = forge.make(forge.genesis, Recipe { gap_ms, ..Recipe::default() });
    let mut world = pair(&forge, block, Conduct::Honest);
    world.run(5);
    assert!(refusals(&world, 0, 1)[0].contains("ahead of this machine's clock"));
    world.until_tip(70, 0, block);
    assert_eq!(world.links(0, 1).len(), 1);
}

#[test]
fn a_full_disk_is_not_held_against_a_peer_and_syncing_goes_on_once_there_is_room() {
    let mut forge = Forge::dev();
    let genesis = forge.genesis;
    let tip = extend(&mut forge, genesis, 5);
    let mut world = pair(&forge, tip, Conduct::Honest);
    world.node(0).rig.disk.machine().free_bytes = 0;
    world.run(100);
    assert!(world.node(0).rig.tip() == genesis && world.links(0, 1).len() == 1);
    assert!(world.messages(0, 1).filter(|sent| matches!(sent, Message::GetBlocks(_))).count() < 10);

    world.node(0).rig.disk.machine().free_bytes = 1 << 40;
    world.node(0).rig.chain.check_disk().unwrap();
    world.until_tip(5, 0, tip);
}

#[test]
fn another_chain_or_version_is_told_why_and_not_kept_away() {
    let forge = Forge::dev();
    let ours = Puppet::new(&forge, forge.genesis, Conduct::Honest).hello(&forge, 1);
    for (hello, words) in [
        (Hello { chain_id: ChainId::ZERO, ..ours.clone() }, "different chains"),
        (Hello { version: 2, ..ours }, "version 2"),
    ] {
        let mut world = World::new(&forge, 0);
        let node = world.add_node(forge.genesis);
        let (id, from) = (world.node(node).machine.new_id(), ([11, 9, 9, 9], 9).into());
        world.tell(node, ting::internals::p2p::Event::Accepted(id, from));
        let message = Message::from_bytes(&Message::Hello(hello).to_bytes());
        world.tell(node, ting::internals::p2p::Event::Received(id, message));
        let actions = world.node(node).machine.poll(Default::default());
        assert!(format!("{actions:?}").contains(words), "{actions:?}");
        assert_eq!(world.listing(node), Default::default());
    }
}

fn causes(world: &mut World<'_>) -> Vec<Cause> {
    let warnings = [world.node(0).shown.warnings.clone(), world.listing(0).warnings].concat();
    warnings.into_iter().filter_map(|warning| warning.cause).collect()
}

#[test]
fn the_headers_of_a_failed_branch_are_counted_to_their_end_before_its_peer_is_dropped() {
    let mut forge = Forge::dev();
    let flawed = forge.flawed(forge.genesis, Flaw::Receipt);
    let tip = extend(&mut forge, flawed, 7_000);
    let mut world = World::new(&forge, 0);
    world.add_node(forge.genesis);
    world.node(0).rig.import(&forge, &[flawed]);
    world.add_puppet(tip, Conduct::Honest);
    world.dial_in(1, 0);
    world.until(20, |world| world.bans(0, 1, "lies above a block that is"));
    assert!(world.node(0).rig.summary().warnings[0].text.contains("reaches height 7001"));
}

#[test]
fn a_block_that_no_peer_supplies_is_a_warning_until_it_comes() {
    let mut forge = Forge::dev();
    let tip = forge.child(forge.genesis, &[]);
    for (conduct, seconds) in [(Conduct::Stalls, 12), (Conduct::Withholds(tip), 7)] {
        let mut world = pair(&forge, tip, conduct);
        for seconds in [seconds, 100, 1_000] {
            world.run(seconds);
            assert!(
                causes(&mut world).contains(&Cause::MissingBlock),
                "{conduct:?} after {seconds} s"
            );
        }
        let honest = world.add_puppet(tip, Conduct::Honest);
        world.dial_in(honest, 0);
        world.until_tip(100, 0, tip);
        world.run(1);
        assert_eq!(causes(&mut world), []);
    }
}

#[test]
fn strangers_with_blocks_from_the_future_cannot_stop_the_mining_nor_outvote_a_peer() {
    let mut forge = Forge::dev();
    let ahead = forge.make(forge.genesis, Recipe { gap_ms: 1 << 40, ..Recipe::default() });
    let mut world = pair(&forge, ahead, Conduct::Honest);
    world.run(2);
    assert_eq!((causes(&mut world), world.listing(0).slow_clock), (vec![Cause::Clock], false));
    let honest = world.add_puppet(forge.genesis, Conduct::Honest);
    world.dial_in(honest, 0);
    world.run(2);
    assert_eq!(causes(&mut world), []);
}
