//! Honest nodes on different forks end on one tip, whatever the network and the liars do.

use std::time::Duration;

use ting::internals::chain::Source;
use ting::internals::mempool::Sender;
use ting::internals::protocol::BlockId;

use crate::forge::{Flaw, Forge, put};
use crate::puppet::Conduct;
use crate::rig::knob;
use crate::world::{World, extend, pad};

struct Branches {
    forge: Forge,
    /// The heaviest chain that honest nodes have. Its last blocks are mined during a run.
    best: Vec<BlockId>,
    starts: Vec<BlockId>,
    liars: Vec<(BlockId, Conduct)>,
}

const MINED: usize = 3;

fn branches() -> Branches {
    let mut forge = Forge::dev();
    let genesis = forge.genesis;
    let trunk = forge.grow(genesis, 12);
    let large = pad(&mut forge, trunk[11], 1, 270_000)[0];
    let end = *forge.grow(large, 14).last().unwrap();
    let best = forge.chain_to(end);
    let forks = [*forge.grow(trunk[1], 20).last().unwrap(), extend(&mut forge, trunk[9], 9)];

    // The liars' own branches are the heaviest of all, and none of them can be connected.
    let flawed = forge.flawed(trunk[6], Flaw::StateRoot);
    let invalid = extend(&mut forge, flawed, 30);
    let unseen = pad(&mut forge, trunk[4], 35, 0);
    let (hidden, short) = (unseen[34], extend(&mut forge, trunk[4], 14));
    let liars = vec![
        (invalid, Conduct::Honest),
        (hidden, Conduct::Silent),
        (hidden, Conduct::Stalls),
        (hidden, Conduct::Withholds(unseen[3])),
        (hidden, Conduct::Miscopies),
        (forks[0], Conduct::Boasts),
        (invalid, Conduct::Switches(short)),
        (best[20], Conduct::Stalls),
        (best[20], Conduct::Garbles),
    ];
    Branches { starts: vec![genesis, trunk[7], forks[0], forks[1]], forge, best, liars }
}

fn converge(branches: &Branches, seed: u64) -> World<'_> {
    let (forge, mut world) = (&branches.forge, World::new(&branches.forge, seed));
    let (start, to_mine) = branches.best.split_at(branches.best.len() - MINED);
    (world.max_delay_ms, world.max_run) = (world.rng.u64(..1_500), world.rng.usize(4..40));
    let nodes = world.rng.usize(3..=4);
    for index in 0..nodes {
        let other = *world.rng.choice(&branches.starts).unwrap();
        let discover = world.rng.bool();
        let tip = if index == 0 { *start.last().unwrap() } else { other };
        world.add_node_with(tip, |settings| settings.discover = discover);
    }
    let liars = nodes..nodes + world.rng.usize(1..=3);
    for _ in liars.clone() {
        let (tip, conduct) = *world.rng.choice(&branches.liars).unwrap();
        world.add_puppet(tip, conduct);
    }
    for index in 0..nodes {
        let peers = [world.rng.usize(..index.max(1)), world.rng.usize(..liars.end)];
        world.configure(index, &peers);
    }
    let transaction = forge.kv(&[put("seed", seed.to_string())]);
    let (id, sender) = (transaction.id(), world.rng.usize(..nodes));
    world.node(sender).mempool.submit(transaction, Sender::Client).unwrap().unwrap();

    let (mut to_mine, end) = (to_mine.iter().peekable(), *branches.best.last().unwrap());
    let rough_until = Duration::from_secs(world.rng.u64(5..60));
    world.until(900, |world| {
        let (index, liar) = (world.rng.usize(..nodes), world.rng.usize(liars.clone()));
        match world.rng.u8(..100) {
            0..2 if world.now < rough_until => world.cut_any(),
            2 => world.node(index).busy_until = world.now + Duration::from_secs(2),
            3..6 if world.links(liar, index).is_empty() => world.dial_in(liar, index),
            6..12 => {
                // As the real miner does, it waits until it has caught up.
                let node = world.node(index);
                let (tip, ahead) = (node.rig.tip(), node.shown.best_header.height);
                let fits = |block: &&BlockId| {
                    let header = &forge.blocks[*block].block.header;
                    header.parent == tip && ahead <= header.height
                };
                if let Some(block) = to_mine.next_if(fits) {
                    node.rig.chain.accept(forge.arrival(*block), Source::Mined).unwrap();
                }
            }
            _ => {}
        }
        (0..nodes).all(|index| {
            let node = world.node(index);
            node.shown.metadata.tip.id == end
                && node.shown.best_header.id == end
                && node.mempool.pool().read().get(&id).is_some()
        })
    });
    for index in 0..nodes {
        assert_eq!(world.node(index).shown.metadata.state_root, forge.root(end));
        assert!(!(0..nodes).any(|other| world.bans(index, other, "")), "an honest node is banned");
    }
    world
}

/// `TING_SEEDS` sets how many seeds are run, and `TING_FIRST_SEED` the first.
#[test]
fn nodes_converge_despite_delay_lost_connections_and_silent_and_lying_peers() {
    let (branches, first) = (branches(), knob("TING_FIRST_SEED", 0));
    for seed in first..first + knob("TING_SEEDS", 40) {
        println!("seed {seed}");
        converge(&branches, seed);
    }
}

#[test]
fn a_seed_gives_the_same_messages_every_time() {
    let branches = branches();
    assert!(converge(&branches, 7).sent == converge(&branches, 7).sent);
}
