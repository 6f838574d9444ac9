//! A client's bytes, through the gate and tiny_http to the routes of a node on a simulated disk.
//! The first byte says how many bytes each read gives.

#![no_main]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ting::internals::chain::Opening;
use ting::internals::config::Config;
use ting::internals::disk::Dir;
use ting::internals::node::{Home, Lock, Node, Purpose};
use ting::internals::protocol::{Hex, encode};
use ting::internals::rest::{Connection, Hosts, respond};
use ting::internals::signal::Stop;
use ting_fuzz::rig::{DATA, Rig, settings};
use ting_fuzz::{chain, sow, transactions};

/// A worker that waits for more of a request has framed it otherwise than the gate.
const PATIENCE: Duration = Duration::from_secs(60);

struct Worker {
    node: Node,
    server: tiny_http::Server,
    stream: UnixStream,
}

static WORKER: LazyLock<Worker> = LazyLock::new(|| {
    let (forge, blocks) = chain();
    let mut rig = Rig::new(&forge, &settings());
    rig.import(&forge, &blocks);
    let dir = Dir::new(Arc::new(rig.close().unwrap()), DATA);
    let lock = Lock::try_take(&dir).unwrap().unwrap();
    let home = Home::new(dir, Config::default(), forge.network.clone());
    let purpose = Purpose::Command(Opening::Connect);
    let node = Node::start(&home, lock, purpose, Arc::new(Stop::default())).unwrap();

    let name = SocketAddr::from_abstract_name(format!("ting-fuzz-{}", std::process::id())).unwrap();
    let listener = UnixListener::bind_addr(&name).unwrap();
    let server = tiny_http::Server::from_listener(listener, None).unwrap();
    Worker { node, server, stream: UnixStream::connect_addr(&name).unwrap() }
});

libfuzzer_sys::fuzz_target!(init: sow(seeds), |input: &[u8]| {
    let Some((&read_bytes, sent)) = input.split_first() else { return };
    let mut exchanges = vec![];
    let whole = converse(sent, usize::MAX, |request| {
        let reply = WORKER.answer(request);
        exchanges.push((request.to_vec(), reply.clone()));
        reply
    });

    // Where the reads end changes no request, and no reply but for a refusal's reason.
    let mut exchanges = exchanges.into_iter();
    let read_bytes = usize::from(read_bytes).max(1 + sent.len() / 64);
    let in_pieces = converse(sent, read_bytes, |request| {
        let (same, reply) = exchanges.next().expect("one request more");
        assert_eq!(request.escape_ascii().to_string(), same.escape_ascii().to_string());
        reply
    });
    assert_eq!((exchanges.len(), in_pieces), (0, whole));
});

fn seeds() -> Vec<Vec<u8>> {
    let (forge, blocks) = chain();
    let (block, transaction, key) = (blocks[2], &transactions(&forge)[3], forge.kv_key("b"));
    let paths = [
        "/metrics".into(),
        "/readyz".into(),
        // Just within the limit on a head, which no input would otherwise grow to.
        format!("/{}", "a".repeat(32_730)),
        "http://localhost:1/v1/status".into(),
        "/v1/tips?limit=1&cursor=00000000".into(),
        "/v1/peers".into(),
        "/v1/mempool".into(),
        "/v1/programs".into(),
        format!("/v1/accounts/{key}"),
        format!("/v1/feed?after={block}&wait=1"),
        format!("/v1/feed?after={}", blocks[0]),
        format!("/v1/blocks/{block}"),
        "/v1/blocks/1/raw?offset=1".into(),
        format!("/v1/transactions/{}?from=1", transaction.id()),
        format!("/v1/programs/kv/events?from=1&to=3&topic={}&limit=1", "09".repeat(32)),
        "/v1/programs/kv/records/62?height=2&proof=true".into(),
        format!("/v1/records?limit=2&cursor={key}"),
        format!("/v1/records/{key}/raw?offset=1&height=3&pin={}", forge.root(block)),
    ];
    let post = |path: &str, kind: &str, body: &[u8]| {
        let head = format!(
            "POST /v1/{path} HTTP/1.1\r\nHost: [::1]:1\r\nOrigin: http://[::1]:1\r\n\
             Content-Type: application/{kind}\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        [head.as_bytes(), body].concat()
    };
    let wrapped = format!(r#"{{"transaction":"{}"}}"#, Hex(encode(transaction)));
    let mut seeds = vec![
        post("blocks", "octet-stream", &forge.bytes(block)),
        post("transactions", "octet-stream", &encode(transaction)),
        post("transactions", "json", wrapped.as_bytes()),
        post("transactions", "json", br#"{"program":"kv","input":"06","state_limit":9}"#),
        post("transactions", "json", br#"{"code":"0061736d01000000","init":""}"#),
        b"POST /v1/programs/kv/query HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\n\
          Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\nd;a=b\r\n\"input\":\"06\"}\r\n0\r\nA: b\r\n\r\n\
          HEAD / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"
            .into(),
    ];
    seeds.extend(paths.map(|path| format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n").into_bytes()));
    seeds.into_iter().map(|sent| [vec![7], sent].concat()).collect()
}

impl Worker {
    fn answer(&self, request: &[u8]) -> Vec<u8> {
        (&self.stream).write_all(request).unwrap();
        let taken = self.server.recv_timeout(PATIENCE).unwrap().expect("the worker got no request");
        let head_bytes = 4 + request.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap();
        assert_eq!(taken.body_length().unwrap_or(0), request.len() - head_bytes);
        // On a thread of its own, since a reply may be longer than the socket holds.
        std::thread::scope(|scope| {
            let reply = scope.spawn(|| self.read_reply());
            respond(self.node.api(), taken);
            reply.join().unwrap()
        })
    }

    fn read_reply(&self) -> Vec<u8> {
        let (mut reader, mut head, mut length) = (BufReader::new(&self.stream), String::new(), 0);
        while !head.ends_with("\r\n\r\n") {
            let start = head.len();
            assert!(reader.read_line(&mut head).unwrap() > 0, "the worker hung up");
            if let Some(value) = head[start..].strip_prefix("Content-Length:") {
                length = value.trim().parse().unwrap();
            }
        }
        let mut body = vec![0; length];
        reader.read_exact(&mut body).unwrap();
        assert!(reader.buffer().is_empty());
        assert!(!head.starts_with("HTTP/1.1 500"), "{}", body.escape_ascii());
        [head.into_bytes(), body].concat()
    }
}

/// Sends `sent` and closes that half. Returns how many replies came.
fn converse(sent: &[u8], read_bytes: usize, mut worker: impl FnMut(&[u8]) -> Vec<u8>) -> usize {
    let (mut client, socket) = UnixStream::pair().unwrap();
    [&client, &socket].iter().for_each(|end| end.set_nonblocking(true).unwrap());
    let hosts = Hosts::new(([127, 0, 0, 1], 1).into(), &["allowed".into()]);
    let (mut connection, mut received) = (Connection::new(socket.into(), hosts), vec![]);
    for piece in sent.chunks(read_bytes).chain([&[][..]]) {
        match piece {
            [] => client.shutdown(Shutdown::Write).unwrap(),
            _ => client.write_all(piece).unwrap(),
        }
        loop {
            let before = received.len();
            connection.advance(&mut worker).unwrap();
            _ = client.read_to_end(&mut received);
            if received.len() == before {
                break;
            }
        }
    }
    let end_of_head = b"\r\nContent-Length: ";
    received.windows(end_of_head.len()).filter(|bytes| bytes == end_of_head).count()
}
