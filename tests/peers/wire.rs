//! The bytes of messages: their limits, and what damaged ones do.

use ting::internals::p2p::wire::*;
use ting::internals::protocol::{
    Action, BlockId, ContractId, Transaction, TxId, Work, encoded_len,
};
use ting::internals::store::{BlockKey, SLICE_BYTES};

use crate::forge::Forge;
use crate::puppet::{Conduct, Puppet, claim, garble};
use crate::world::{World, extend};

/// One message of each tag, in order. With `most` each is as large as it may be, and otherwise
/// its lists have two items.
fn samples(forge: &Forge, tip: BlockId, most: bool) -> Vec<Message> {
    let count = |limit| if most { limit } else { 2 };
    let (block, text) = (forge.key(tip), "x".repeat(count(MAX_REASON_BYTES)));
    let body = |bytes| if most { vec![0; bytes] } else { forge.bytes(tip) };
    let call = |input| Transaction {
        compute_limit: 1,
        state_limit: 1,
        action: Action::Call { program: ContractId::ZERO, input },
    };
    let input = count(MAX_TRANSACTION_BYTES - encoded_len(&call(vec![])) as usize);
    let mut answers = vec![None; count(MAX_TRANSACTIONS)];
    answers[0] = Some(call(vec![0; input]));
    let header = forge.blocks[&tip].block.header.clone();
    vec![
        Message::Hello(Puppet::new(forge, tip, Conduct::Honest).hello(forge, 1)),
        Message::Goodbye(text.clone()),
        Message::Ping(1),
        Message::Pong(1),
        Message::GetAddresses,
        Message::Addresses(vec!["[2001:db8::1]:1".parse().unwrap(); count(MAX_ADDRESSES)]),
        Message::Tip(claim(forge, tip)),
        Message::GetHeaders(vec![block; count(64)]),
        Message::Headers { headers: vec![header; count(MAX_HEADERS)], more: true },
        Message::GetBlocks(vec![block; count(MAX_BLOCKS)]),
        Message::Blocks(vec![body(SLICE_BYTES / MAX_BLOCKS); count(MAX_BLOCKS)]),
        Message::GetSlice { block, offset: u64::MAX },
        Message::Slice { length: u64::MAX, bytes: body(SLICE_BYTES) },
        Message::Push(body(SLICE_BYTES)),
        Message::Refused { block, reason: text },
        Message::Announce(vec![TxId::ZERO; count(MAX_ANNOUNCED)]),
        Message::GetTransactions(vec![TxId::ZERO; count(MAX_TRANSACTIONS)]),
        Message::Transactions(answers),
    ]
}

#[test]
fn each_message_may_be_as_long_as_documented_and_a_longer_one_is_refused_by_its_prefix() {
    let (forge, page) = (Forge::dev(), include_str!("../../docs/peers.md").replace(',', ""));
    for (tag, message) in samples(&forge, forge.genesis, true).into_iter().enumerate() {
        let bytes = message.to_bytes();
        assert_eq!(bytes[4] as usize, tag);
        assert_eq!(needed_bytes(&bytes[..PREFIX_BYTES], false), Ok(bytes.len()));
        assert!(Message::from_bytes(&bytes) == Ok(message));

        let row = page.lines().find(|line| line.starts_with(&format!("| {tag} |"))).unwrap();
        let limit: usize = row.split('|').rev().nth(1).unwrap().trim().parse().unwrap();
        assert!(tag == 0 || limit == bytes.len() - 4, "tag {tag}: {}", bytes.len() - 4);
        let prefix = |length: usize| [&(length as u32).to_le_bytes()[..], &[tag as u8]].concat();
        assert!(needed_bytes(&prefix(limit), false).is_ok());
        assert!(matches!(needed_bytes(&prefix(limit + 1), false), Err(WireError::Length { .. })));
        assert_eq!(needed_bytes(&prefix(1), true).is_ok(), tag < 2);
    }
}

#[test]
fn a_list_of_too_many_small_items_is_refused() {
    for message in [
        Message::Addresses(vec![([203, 0, 113, 1], 1).into(); MAX_ADDRESSES + 1]),
        Message::Blocks(vec![vec![]; MAX_BLOCKS + 1]),
        Message::Transactions(vec![None; MAX_TRANSACTIONS + 1]),
    ] {
        assert_eq!(Message::from_bytes(&message.to_bytes()), Err(WireError::Count));
    }
}

#[test]
fn a_truncated_message_is_an_error() {
    let forge = Forge::dev();
    for bytes in samples(&forge, forge.genesis, false).iter().map(Message::to_bytes) {
        assert!((0..bytes.len()).all(|length| Message::from_bytes(&bytes[..length]).is_err()));
    }
}

#[test]
fn random_and_damaged_messages_cause_no_panic_and_the_node_syncs_afterwards() {
    let mut forge = Forge::dev();
    let genesis = forge.genesis;
    let (own, tip) = (extend(&mut forge, genesis, 2), extend(&mut forge, genesis, 6));
    let mut samples = samples(&forge, tip, false);
    let far = BlockKey { height: u64::MAX, id: tip };
    samples.extend([
        Message::Tip(Claim { block: far, work: Work::MAX }),
        Message::GetHeaders(vec![far, forge.key(genesis)]),
        Message::GetBlocks(vec![forge.key(own), far]),
        Message::GetSlice { block: forge.key(own), offset: u64::MAX },
    ]);
    let mut world = World::new(&forge, 0);
    let (node, vandal) = (world.add_node(own), world.add_puppet(tip, Conduct::Stalls));
    for round in 0..6_000u32 {
        if world.links(vandal, node).is_empty() {
            world.addresses[vandal] = ([12, 0, (round >> 8) as u8, round as u8], 1).into();
            world.dial_in(vandal, node);
            (0..world.rng.u8(..6)).for_each(|_| world.tick());
        }
        let mut bytes = world.rng.choice(&samples).unwrap().to_bytes();
        match world.rng.u8(..4) {
            0 => bytes[PREFIX_BYTES..].fill_with(|| world.rng.u8(..)),
            1 => {}
            _ => garble(&mut bytes, &mut world.rng),
        }
        if let Some(end) = world.links(vandal, node).pop() {
            world.carry(end, Some(bytes));
        }
        world.tick();
        world.sent.clear();
    }
    let honest = world.add_node(tip);
    world.configure(node, &[honest]);
    world.until_tip(100, node, tip);
}
