//! Dialling, limits on connections, and which addresses are learnt. No socket is opened here.

use std::net::SocketAddr;

use ting::internals::p2p::wire::Message;
use ting::internals::p2p::{Event, Listed};

use crate::forge::Forge;
use crate::puppet::Conduct;
use crate::world::World;

fn parse(addresses: &[&str]) -> Vec<SocketAddr> {
    let mut addresses: Vec<_> = addresses.iter().map(|text| text.parse().unwrap()).collect();
    addresses.sort();
    addresses
}

/// What a node learns when the peer at `peer` names these addresses.
fn learnt(peer: &str, named: Vec<SocketAddr>) -> Vec<SocketAddr> {
    let forge = Forge::dev();
    let mut world = World::new(&forge, 0);
    let node = world.add_node_with(forge.genesis, |settings| settings.discover = true);
    let teller = world.add_puppet(forge.genesis, Conduct::Silent);
    world.addresses[teller] = peer.parse().unwrap();
    world.configure(node, &[teller]);
    world.run(1);
    world.inject(teller, node, Message::Addresses(named));
    world.run(1);
    world.listing(node).learnt
}

#[test]
fn a_peer_cannot_steer_a_node_to_an_address_more_private_than_its_own() {
    let public = ["203.0.113.5:7340", "[2001:db8::5]:7340"];
    let private = ["10.0.0.5:7340", "192.168.1.1:80", "100.64.0.1:1", "[fd00::1]:7340"];
    let loopback = ["127.0.0.1:7341", "[::1]:7341"];
    let disguised = ["[::ffff:127.0.0.1]:7341", "[::ffff:10.0.0.5]:7340"];
    let never = [
        "0.0.0.0:7341",
        "[::]:7341",
        "169.254.1.1:80",
        "[fe80::1]:80",
        "224.0.0.1:1",
        "255.255.255.255:1",
        "203.0.113.6:0",
        "[2002:a00:5::]:1",
        "[64:ff9b::a00:5]:1",
    ];
    let all = parse(&[&public[..], &private, &loopback, &disguised, &never].concat());
    assert_eq!(learnt("11.1.1.1:7340", all.clone()), parse(&public));
    assert_eq!(learnt("10.1.1.1:7340", all.clone()), parse(&[&public[..], &private].concat()));
    assert_eq!(learnt("127.0.0.1:7340", all), parse(&[&public[..], &private, &loopback].concat()));
}

#[test]
fn one_peer_cannot_fill_the_address_book() {
    let named = (0..=255).map(|host| ([203, 0, 113, host], 7340).into()).collect();
    assert_eq!(learnt("11.1.1.1:7340", named).len(), 64);
}

#[test]
fn nodes_find_each_other_through_a_third_unless_discovery_is_off() {
    let forge = Forge::dev();
    let mut world = World::new(&forge, 0);
    let [hub, first, second, shy] = [true, true, true, false].map(|discover| {
        world.add_node_with(forge.genesis, |settings| settings.discover = discover)
    });
    [first, second, shy].into_iter().for_each(|node| world.configure(node, &[hub]));
    world.run(70);
    assert_eq!(world.links(first, second).len(), 1);
    assert_eq!(world.listing(shy).peers.len(), 1);
    assert!(world.listing(shy).learnt.is_empty());
    let hidden = world.addresses[shy];
    assert!([hub, first, second].iter().all(|node| !world.listing(*node).learnt.contains(&hidden)));

    // A removed address is dropped, and not learnt again.
    let configured = [world.addresses[hub].into()].into();
    let removed = [world.addresses[second].into()].into();
    world.tell(first, Event::Listed(Listed { configured, removed }));
    world.run(70);
    assert!(!world.listing(first).learnt.contains(&world.addresses[second]));
}

#[test]
fn a_configured_peer_is_redialled_with_back_off_until_it_answers() {
    let forge = Forge::dev();
    let mut world = World::new(&forge, 0);
    let (node, peer) = (world.add_node(forge.genesis), world.add_node(forge.genesis));
    world.configure(node, &[peer]);
    let address = std::mem::replace(&mut world.addresses[peer], ([11, 9, 9, 9], 9).into());
    world.run(100);
    let pauses: Vec<_> =
        world.dialled.windows(2).map(|two| (two[1].1 - two[0].1).as_secs_f64()).collect();
    assert!(pauses[0] < 0.5 && pauses[..6].is_sorted(), "{pauses:?}");
    assert!(pauses[6..].iter().all(|pause| (11.0..15.1).contains(pause)), "{pauses:?}");
    assert!(world.listing(node).unheard && world.listing(node).unreachable.len() == 1);

    world.addresses[peer] = address;
    world.until(16, |world| !world.listing(node).unheard);
    world.cut_any();
    world.until(1, |world| world.listing(node).peers.len() == 1);
}

#[test]
fn nodes_with_one_list_of_peers_keep_one_connection_each_and_none_to_themselves() {
    let forge = Forge::dev();
    let mut world = World::new(&forge, 0);
    let nodes = [(); 3].map(|()| world.add_node(forge.genesis));
    nodes.iter().for_each(|node| world.configure(*node, &nodes));
    world.run(100);
    for node in nodes {
        let listing = world.listing(node);
        assert!(listing.peers.len() == 2 && !listing.unheard && listing.unreachable.is_empty());
        assert!(listing.peers.iter().all(|peer| peer.configured && peer.ping_ms.is_some()));
    }
    assert_eq!(world.dialled.len(), 9);
}

#[test]
fn inbound_connections_are_limited_by_host_and_in_all_and_leave_room_to_dial() {
    let forge = Forge::dev();
    let mut world = World::new(&forge, 0);
    let node = world.add_node_with(forge.genesis, |settings| settings.max_peers = 6);
    let [crowd, others, configured] =
        [(); 3].map(|()| world.add_puppet(forge.genesis, Conduct::Honest));
    for caller in [crowd, others] {
        (0..10).for_each(|_| world.dial_in(caller, node));
        world.run(1);
    }
    world.configure(node, &[configured]);
    world.run(1);
    assert_eq!([crowd, others, configured].map(|peer| world.links(node, peer).len()), [4, 2, 1]);
}

#[test]
fn a_connection_that_never_says_hello_or_answers_no_ping_is_closed() {
    let forge = Forge::dev();
    let mut world = World::new(&forge, 0);
    let node = world.add_node_with(forge.genesis, |settings| settings.max_peers = 1);
    let silent = world.add_puppet(forge.genesis, Conduct::Silent);
    let mute = world.node(node).machine.new_id();
    world.tell(node, Event::Accepted(mute, ([11, 9, 9, 9], 9).into()));
    for (seconds, links) in [(11, 0), (58, 1)] {
        world.dial_in(silent, node);
        world.run(seconds);
        assert_eq!(world.links(node, silent).len(), links);
    }
    world.until(3, |world| world.links(node, silent).is_empty());
}
