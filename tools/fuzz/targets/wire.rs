//! What reaches a node as messages or as a file of its own. The first byte says which.

#![no_main]

use ting::internals::api::{Public, Request, Response};
use ting::internals::config::{self, Config};
use ting::internals::mempool::{DEFERRED_FILE, check_deferred_file};
use ting::internals::p2p::wire::*;
use ting::internals::protocol::{Genesis, Hex, Work, encode};
use ting::internals::query::Answer;
use ting_fuzz::{canonical, chain, dir_with, sow, transactions};

libfuzzer_sys::fuzz_target!(init: sow(seeds), |input: &[u8]| {
    match input {
        [0, bytes @ ..] => stream(bytes),
        [1, bytes @ ..] => message(bytes),
        [2, bytes @ ..] => _ = canonical::<Request>(bytes),
        [3, bytes @ ..] => _ = canonical::<Answer<Response>>(bytes),
        [4, bytes @ ..] => _ = is_deferred_file(bytes),
        [5, bytes @ ..] => deferred_changes(bytes),
        [6, bytes @ ..] => settings(bytes),
        _ => {}
    }
});

fn seeds() -> Vec<Vec<u8>> {
    let (forge, blocks) = chain();
    let (made, transactions) = (&forge.blocks[&blocks[1]], transactions(&forge));
    let (block, body, id) = (made.key, encode(&made.block), transactions[0].id());
    let (tip, chain_id) = (Claim { block, work: Work::MAX }, forge.network.chain_id);
    let (magic, version) = (MAGIC, VERSION);
    let hello =
        Message::Hello(Hello { magic, version, chain_id, node: 1, port: 2, advertise: true, tip });
    let messages = [
        hello.clone(),
        Message::Goodbye("why".into()),
        Message::Ping(1),
        Message::Pong(1),
        Message::GetAddresses,
        Message::Addresses(["192.0.2.1:1", "[2001:db8::1]:1"].map(|a| a.parse().unwrap()).into()),
        Message::Tip(tip),
        Message::GetHeaders(vec![block; 2]),
        Message::Headers { headers: vec![made.block.header.clone()], more: true },
        Message::GetBlocks(vec![block; 2]),
        Message::Blocks(vec![body.clone()]),
        Message::GetSlice { block, offset: 1 },
        Message::Slice { length: 1, bytes: body.clone() },
        Message::Push(body.clone()),
        Message::Refused { block, reason: "why".into() },
        Message::Announce(vec![id]),
        Message::GetTransactions(vec![id]),
        Message::Transactions(transactions.iter().cloned().map(Some).chain([None]).collect()),
    ];
    let item = serde_json::json!({ "id": id, "transaction": Hex(encode(&transactions[0])) });
    let mined = serde_json::json!({
        "serial": 1, "token": 2, "at_height": 3, "limits": made.limits, "offered": true,
        "nonce": "open", "replaced": [id], "cancels": true, "failure": "why",
        "mined": { "id": id, "block": block, "position": 0, "cancelled": false },
    });
    let change = serde_json::json!({ "tip": block, "items": [item, mined], "removed": [0] });
    let changes = format!("{change}\n{change}").into_bytes();
    assert!(is_deferred_file(&sealed(&changes)));
    let genesis = Genesis { programs: vec![], ..forge.network.genesis.clone() };

    let mut seeds = vec![
        (2, encode(&Public::Push(body))),
        (2, vec![0; 40]),
        (3, vec![1; 1]),
        (4, format!(r#"{{"transactions":[{item}]}}"#).into()),
        (4, sealed(&changes)),
        (5, changes),
        (6, config::pretty(&genesis)),
        (6, include_bytes!("../../../config.example.json").into()),
    ];
    for message in &messages {
        seeds.push((0, message.to_bytes()));
        seeds.extend([(0, [hello.to_bytes(), message.to_bytes()].concat()), (1, encode(message))]);
    }
    seeds.into_iter().map(|(kind, bytes)| [vec![kind], bytes].concat()).collect()
}

/// Cuts a connection's bytes into messages, as a link does.
fn stream(mut bytes: &[u8]) {
    let mut first = true;
    while let Ok(needed) = needed_bytes(bytes, first) {
        assert!((PREFIX_BYTES..2 << 20).contains(&needed));
        let Some((whole, rest)) = bytes.split_at_checked(needed) else { return };
        assert_eq!(needed_bytes(&whole[..PREFIX_BYTES], first), Ok(needed));
        let Ok(message) = Message::from_bytes(whole) else { return };
        assert!(!first || matches!(message, Message::Hello(_) | Message::Goodbye(_)));
        assert_eq!(message.to_bytes(), whole);
        within_limits(&message);
        (bytes, first) = (rest, false);
    }
}

/// One message under a length that is right, which mutation alone would seldom keep.
fn message(bytes: &[u8]) {
    let whole = encode(bytes);
    if let (Ok(_), Ok(message)) = (needed_bytes(&whole, false), Message::from_bytes(&whole)) {
        assert_eq!(message.to_bytes(), whole);
        within_limits(&message);
    }
}

fn within_limits(message: &Message) {
    let (count, most) = match message {
        Message::Addresses(list) => (list.len(), MAX_ADDRESSES),
        Message::Headers { headers, .. } => (headers.len(), MAX_HEADERS),
        Message::GetBlocks(list) => (list.len(), MAX_BLOCKS),
        Message::Blocks(list) => (list.len(), MAX_BLOCKS),
        Message::Announce(list) => (list.len(), MAX_ANNOUNCED),
        Message::GetTransactions(list) => (list.len(), MAX_TRANSACTIONS),
        Message::Transactions(list) => (list.len(), MAX_TRANSACTIONS),
        Message::Goodbye(reason) | Message::Refused { reason, .. } => {
            assert!(!printable_reason(reason).contains(char::is_control));
            (reason.len(), MAX_REASON_BYTES)
        }
        _ => return,
    };
    assert!(count <= most);
}

fn is_deferred_file(bytes: &[u8]) -> bool {
    check_deferred_file(&dir_with(DEFERRED_FILE, bytes)).is_ok()
}

/// The file that has these changes, one to a line, under checksums that are right.
fn sealed(changes: &[u8]) -> Vec<u8> {
    let line = |change| {
        let start = format!(r#"{{"crc32":{},"change":"#, crc32fast::hash(change));
        [start.as_bytes(), change, b"}\n"].concat()
    };
    changes.split(|&byte| byte == b'\n').flat_map(line).collect()
}

/// A crash that tears an append must leave a good file good.
fn deferred_changes(changes: &[u8]) {
    let file = sealed(changes);
    if is_deferred_file(&file) && !changes.contains(&0) {
        let next = file.split(|&byte| byte == b'\n').next().unwrap();
        let torn = &next[..crc32fast::hash(changes) as usize % next.len()];
        assert!(is_deferred_file(&[&file, torn].concat()));
    }
}

fn settings(bytes: &[u8]) {
    _ = config::parse::<Config>(bytes);
    if let Ok(genesis) = config::parse::<Genesis>(bytes) {
        _ = genesis.check();
        assert_eq!(config::parse(&config::pretty(&genesis)), Ok(genesis));
    }
}
