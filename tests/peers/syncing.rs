//! Headers first, and then bodies: the state machine against the real chain.

use std::time::Duration;

use ting::internals::chain::{Followed, Source};
use ting::internals::execute::dev_genesis;
use ting::internals::mempool::Sender;
use ting::internals::p2p::Event;
use ting::internals::p2p::wire::Message;
use ting::internals::protocol::{Action, BlockId, Genesis, Hash, Limits, Transaction};
use ting::internals::store::{SLICE_BYTES, segment_name};

use crate::forge::{Forge, Recipe, put};
use crate::puppet::{Conduct, claim};
use crate::world::{World, extend, pad};

fn count(world: &World<'_>, from: usize, to: usize, kind: fn(&Message) -> bool) -> usize {
    world.messages(from, to).filter(|message| kind(message)).count()
}

fn asks_for_headers(message: &Message) -> bool {
    matches!(message, Message::GetHeaders(_))
}

fn segment_bytes(world: &mut World<'_>, node: usize) -> u64 {
    let dir = &world.node(node).rig.setup.dir;
    dir.open(segment_name(0), ting::internals::disk::Mode::Read).unwrap().length().unwrap()
}

/// A network on which each block that comes at once doubles the work of the next.
fn steep() -> Forge {
    Forge::new(Genesis { half_life_ms: 60_000, ..dev_genesis() })
}

fn hurry(forge: &mut Forge, parent: BlockId, count: usize) -> BlockId {
    (0..count)
        .fold(parent, |parent, _| forge.make(parent, Recipe { gap_ms: 1, ..Recipe::default() }))
}

#[test]
fn a_long_chain_of_little_work_is_read_to_its_end_and_never_indexed() {
    let mut forge = steep();
    let genesis = forge.genesis;
    let (heavy, cheap) = (hurry(&mut forge, genesis, 15), extend(&mut forge, genesis, 9_000));
    let mut world = World::new(&forge, 0);
    let (node, liar) = (world.add_node(heavy), world.add_puppet(cheap, Conduct::Boasts));
    world.dial_in(liar, node);
    world.until(10, |world| {
        assert_eq!(world.node(node).shown.held_headers, 16);
        world.now > Duration::from_secs(5)
    });
    assert_eq!(count(&world, node, liar, asks_for_headers), 5);
}

#[test]
fn a_peer_cannot_show_a_heavy_chain_and_then_deliver_a_cheap_one() {
    let mut forge = Forge::dev();
    let genesis = forge.genesis;
    let [own, heavy, cheap] = [40, 50, 39].map(|count| extend(&mut forge, genesis, count));
    let mut world = World::new(&forge, 0);
    world.max_run = 8;
    let (node, liar) = (world.add_node(own), world.add_puppet(heavy, Conduct::Switches(cheap)));
    world.dial_in(liar, node);
    world.run(5);
    assert_eq!(count(&world, node, liar, asks_for_headers), 6 + 1);
    assert_eq!(world.node(node).shown.held_headers, 41);
}

#[test]
fn two_forks_of_over_4000_blocks_converge() {
    let mut forge = Forge::dev();
    let genesis = forge.genesis;
    let fork = extend(&mut forge, genesis, 10);
    let [light, heavy] = [4_110, 4_150].map(|count| extend(&mut forge, fork, count));
    let mut world = World::new(&forge, 0);
    let (loser, winner) = (world.add_node(light), world.add_node(heavy));
    world.configure(winner, &[loser]);
    world.until_tip(60, loser, heavy);
    assert_eq!(world.node(winner).shown.held_headers, 1 + 10 + 4_150);
}

#[test]
fn headers_stop_a_window_ahead_of_the_bodies_and_go_on_when_those_come() {
    let mut forge = Forge::dev();
    let genesis = forge.genesis;
    let tip = extend(&mut forge, genesis, 37_000);
    let mut world = World::new(&forge, 0);
    let (node, stalls) = (world.add_node(genesis), world.add_puppet(tip, Conduct::Stalls));
    world.dial_in(stalls, node);
    world.run(10);
    assert_eq!(world.node(node).shown.best_header.height, 32_768);

    let honest = world.add_puppet(tip, Conduct::Honest);
    world.dial_in(honest, node);
    world.until(20, |world| world.node(node).shown.best_header.id == tip);
}

#[test]
fn bodies_come_from_several_peers_out_of_order_and_each_once() {
    let mut forge = Forge::dev();
    let genesis = forge.genesis;
    let blocks = pad(&mut forge, genesis, 200, 30_000);
    let mut world = World::new(&forge, 1);
    world.max_delay_ms = 300;
    let node = world.add_node(genesis);
    let peers = [(); 3].map(|()| world.add_puppet(blocks[199], Conduct::Honest));
    world.configure(node, &peers);
    world.until_tip(30, node, blocks[199]);

    let received = world.listing(node).peers.into_iter().map(|peer| peer.blocks_received);
    let received: Vec<_> = received.collect();
    assert!(received.iter().all(|count| *count > 20) && received.iter().sum::<u64>() == 200);
    let view = world.node(node).rig.view();
    let offsets = blocks.iter().map(|id| view.location(&forge.key(*id)).unwrap().offset);
    assert!(!offsets.is_sorted());
}

#[test]
fn no_more_than_the_window_is_fetched_while_the_chain_is_busy() {
    const WINDOW: usize = 16 << 20;
    let mut forge = Forge::dev();
    let genesis = forge.genesis;
    let tip = *pad(&mut forge, genesis, 80, 600_000).last().unwrap();
    let mut world = World::new(&forge, 0);
    let node = world.add_node(genesis);
    let peers = [(); 2].map(|()| world.add_puppet(tip, Conduct::Honest));
    world.configure(node, &peers);
    world.until(5, |world| world.node(node).shown.best_header.id == tip);
    world.node(node).busy_until = Duration::from_secs(20);
    world.run(15);
    let slice = |(.., message): &(_, _, _, Message)| match message {
        Message::Slice { bytes, .. } => bytes.len(),
        _ => 0,
    };
    assert!((WINDOW - (1 << 20)..=WINDOW).contains(&world.sent.iter().map(slice).sum()));
    world.until_tip(30, node, tip);
}

#[test]
fn a_request_moves_from_a_silent_peer_to_a_good_one_within_seconds() {
    let mut forge = Forge::dev();
    let genesis = forge.genesis;
    let tip = extend(&mut forge, genesis, 3);
    for conduct in [Conduct::Silent, Conduct::Stalls] {
        let mut world = World::new(&forge, 0);
        let node = world.add_node(genesis);
        let (silent, good) = (world.add_puppet(tip, conduct), world.add_node(tip));
        world.configure(node, &[silent]);
        let awaited: fn(&Message) -> bool = match conduct {
            Conduct::Silent => asks_for_headers,
            _ => |message| matches!(message, Message::GetBlocks(_)),
        };
        world.until(1, |world| count(world, node, silent, awaited) > 0);
        world.configure(good, &[node]);
        world.until_tip(4, node, tip);

        world.until(61, |world| world.links(node, silent).is_empty());
        assert!(!world.bans(node, silent, ""), "silence may be this side's fault");
    }
}

#[test]
fn a_block_larger_than_the_window_crosses_in_slices_and_is_read_from_disk_once() {
    let mut forge = Forge::dev();
    let genesis = forge.genesis;
    let large = pad(&mut forge, genesis, 1, 33 << 20)[0];
    let mut world = World::new(&forge, 0);
    let (source, node) = (world.add_node(large), world.add_node(genesis));
    // Pushes it out of the cache.
    let reader = world.node(source).rig.chain.reader();
    reader.blocks.remember(BlockId::ZERO, vec![0; 64 << 20].into());
    world.node(source).rig.disk.machine().trace = Some(vec![]);
    world.configure(node, &[source]);
    world.until_tip(30, node, large);

    let slices = count(&world, source, node, |message| matches!(message, Message::Slice { .. }));
    let length = forge.bytes(large).len();
    assert_eq!(slices, length.div_ceil(SLICE_BYTES));
    let trace = world.node(source).rig.disk.machine().trace.take().unwrap();
    let reads = trace.iter().filter(|line| line.starts_with("read") && line.contains(".dat"));
    let read: usize = reads.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap_or(0)).sum();
    assert!((length..length + 100).contains(&read), "{read} bytes read of {length}");
}

#[test]
fn a_pushed_lighter_fork_and_an_orphan_leave_the_block_files_as_they_are() {
    let mut forge = Forge::dev();
    let genesis = forge.genesis;
    let (own, fork) = (extend(&mut forge, genesis, 3), pad(&mut forge, genesis, 6, 0));
    let mut world = World::new(&forge, 0);
    let (node, peer) = (world.add_node(own), world.add_puppet(genesis, Conduct::Honest));
    world.dial_in(peer, node);
    let before = segment_bytes(&mut world, node);
    for block in [fork[5], fork[0], fork[1], fork[2]] {
        world.inject(peer, node, Message::Push(forge.bytes(block)));
        world.run(1);
    }
    assert_eq!(segment_bytes(&mut world, node), before);

    world.inject(peer, node, Message::Push(forge.bytes(fork[3])));
    world.until_tip(2, node, fork[3]);
    assert!(!world.bans(node, peer, ""));
}

#[test]
fn a_new_block_is_pushed_along_a_line_of_nodes_with_no_request() {
    let mut forge = Forge::dev();
    let block = forge.child(forge.genesis, &[put("a", "b")]);
    let mut world = World::new(&forge, 0);
    let line = [(); 3].map(|()| world.add_node(forge.genesis));
    world.configure(line[1], &[line[0], line[2]]);
    world.run(1);
    world.node(line[0]).rig.chain.accept(forge.arrival(block), Source::Mined).unwrap();
    world.until_tip(2, line[2], block);
    assert!(!world.sent.iter().any(|(.., message)| asks_for_headers(message)));
}

#[test]
fn withheld_bodies_hold_up_neither_a_lighter_chain_nor_their_own_once_they_come() {
    let mut forge = Forge::dev();
    let genesis = forge.genesis;
    let (light, hidden) = (extend(&mut forge, genesis, 5), pad(&mut forge, genesis, 9, 0));
    let mut world = World::new(&forge, 0);
    let (node, honest) = (world.add_node(genesis), world.add_node(light));
    let liar = world.add_puppet(hidden[8], Conduct::Withholds(hidden[1]));
    world.dial_in(liar, node);
    world.until(2, |world| world.node(node).shown.best_header.id == hidden[8]);
    world.configure(node, &[honest]);
    world.until_tip(10, node, light);

    world.dial_in(liar, node);
    let end = world.now + Duration::from_secs(100);
    world.until(101, |world| {
        assert_eq!(world.node(node).shown.best_header.id, light);
        world.now > end
    });
    let generous = world.add_node(hidden[8]);
    world.configure(generous, &[node]);
    world.until_tip(5, node, hidden[8]);
}

#[test]
fn a_body_that_waits_for_a_long_step_does_not_count_as_withheld() {
    let mut forge = Forge::dev();
    let genesis = forge.genesis;
    let tip = extend(&mut forge, genesis, 3);
    let mut world = World::new(&forge, 0);
    let (node, source) = (world.add_node(genesis), world.add_node(tip));
    world.configure(node, &[source]);
    world.until(2, |world| {
        count(world, node, source, |sent| matches!(sent, Message::GetBlocks(_))) > 0
    });
    // The chain is asked for what it needs just as it begins the step, and the bodies come meanwhile.
    world.node(node).busy_until = world.now + Duration::from_secs(70);
    let shown = world.node(node).shown.clone();
    world.tell(node, Event::Chain(shown));
    world.run(69);
    assert!(count(&world, source, node, |sent| matches!(sent, Message::Blocks(_))) > 0);
    world.until(3, |world| {
        assert_eq!(world.node(node).shown.best_header.id, tip);
        world.node(node).rig.tip() == tip
    });
}

#[test]
fn a_transaction_is_announced_to_all_and_fetched_by_each_once() {
    let forge = Forge::dev();
    let mut world = World::new(&forge, 0);
    let nodes = [(); 4].map(|()| world.add_node(forge.genesis));
    (1..3).for_each(|index| world.configure(index, &nodes[..index]));
    world.run(1);
    let transaction = forge.kv(&[put("a", "b")]);
    world.node(0).mempool.submit(transaction, Sender::Client).unwrap().unwrap();
    world.run(2);
    // One that comes later hears of what waits.
    world.configure(3, &nodes[..3]);
    world.run(2);
    assert!(nodes.iter().all(|node| world.node(*node).mempool.pool().read().len() == 1));
    let copies = world.sent.iter().filter(|(.., sent)| matches!(sent, Message::Transactions(_)));
    assert_eq!(copies.count(), 3);
}

#[test]
fn slices_that_get_no_further_do_not_keep_a_withheld_branch_alive() {
    let mut forge = Forge::dev();
    let genesis = forge.genesis;
    let hidden = extend(&mut forge, genesis, 3);
    let mut world = World::new(&forge, 0);
    let (node, liar) = (world.add_node(genesis), world.add_puppet(hidden, Conduct::Teases));
    world.dial_in(liar, node);
    world.until(2, |world| world.node(node).shown.behind);
    for _ in 0..3 {
        world.run(25);
        world.dial_in(liar, node);
    }
    assert!(!world.node(node).shown.behind);
}

#[test]
fn a_withheld_block_that_is_pushed_is_stored_and_not_withheld_again() {
    let mut forge = Forge::dev();
    let genesis = forge.genesis;
    let (own, hidden) = (extend(&mut forge, genesis, 1), pad(&mut forge, genesis, 4, 0));
    let mut world = World::new(&forge, 0);
    let node = world.add_node(own);
    let liar = world.add_puppet(hidden[3], Conduct::Withholds(hidden[0]));
    world.dial_in(liar, node);
    world.until(2, |world| world.node(node).shown.behind);
    world.until(10, |world| !world.node(node).shown.behind);
    world.inject(liar, node, Message::Push(forge.bytes(hidden[0])));
    world.run(1);
    assert!(world.node(node).rig.view().find(&hidden[0]).unwrap().is_some());
}

#[test]
fn silent_newcomers_do_not_keep_an_honest_peer_from_being_asked_again() {
    let mut forge = Forge::dev();
    let genesis = forge.genesis;
    let tip = extend(&mut forge, genesis, 3);
    let mut world = World::new(&forge, 0);
    let (node, honest) = (world.add_node(genesis), world.add_puppet(genesis, Conduct::Boasts));
    world.dial_in(honest, node);
    world.run(1);
    for round in 0..8 {
        for _ in 0..2 {
            let liar = world.add_puppet(tip, Conduct::Silent);
            world.dial_in(liar, node);
        }
        world.run(1);
        if round == 1 {
            world.inject(honest, node, Message::Tip(claim(&forge, tip)));
        }
    }
    assert_eq!(count(&world, node, honest, asks_for_headers), 2);
}

#[test]
fn a_sibling_of_the_best_header_does_not_pass_the_header_window() {
    let mut forge = Forge::dev();
    let genesis = forge.genesis;
    let fork = extend(&mut forge, genesis, 32_768);
    let (best, rival) = (extend(&mut forge, fork, 1), pad(&mut forge, fork, 9, 0));
    let mut world = World::new(&forge, 0);
    let node = world.add_node(genesis);
    let rig = &mut world.node(node).rig;
    let mut offer = |blocks: &[BlockId]| rig.send_headers(&forge, blocks);
    assert!(matches!(offer(&forge.chain_to(best)), Followed::Indexed { .. }));
    assert!(matches!(offer(&rival), Followed::Later));
}

#[test]
fn a_peer_whose_transactions_use_up_the_budget_does_not_hold_up_another_peers() {
    let limits = Limits { compute: 200_000_000, ..Limits::DEV };
    let forge = Forge::new(Genesis { limits, ..dev_genesis() });
    let endless =
        wat::parse_str(r#"(module (func (export "call")) (func (export "init") (loop (br 0))))"#)
            .unwrap();
    let deploy = |code: &[u8], salt| Transaction {
        compute_limit: u64::MAX,
        state_limit: 9,
        action: Action::Deploy { code: code.into(), salt: Hash([salt; 32]), init: vec![] },
    };
    let mut world = World::new(&forge, 0);
    let node = world.add_node(forge.genesis);
    let costly: Vec<_> = (0..20).map(|salt| deploy(&endless, salt)).collect();
    let cheap = deploy(ting::programs::kv::CODE, 0);
    for transactions in [costly, vec![cheap.clone()]] {
        let peer = world.add_puppet(forge.genesis, Conduct::Honest);
        world.dial_in(peer, node);
        world.run(1);
        world.inject(
            peer,
            node,
            Message::Announce(transactions.iter().map(Transaction::id).collect()),
        );
        world.run(1);
        world.inject(
            peer,
            node,
            Message::Transactions(transactions.into_iter().map(Some).collect()),
        );
    }
    // In the order of arrival it would wait for over a minute.
    world.until(15, |world| world.node(node).mempool.pool().read().get(&cheap.id()).is_some());
}
