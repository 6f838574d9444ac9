//! A running node, and a forge that makes its blocks.

use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::{Value, json};
use ting::internals::protocol::BlockId;
use ting::programs::kv::Op;

use crate::forge::Forge;
use crate::process::{Home, Response, Running, eventually};

pub struct Served {
    pub node: Running,
    pub home: Home,
    pub forge: Forge,
}

impl Served {
    pub fn dev() -> Self {
        Self::with(json!({}))
    }

    pub fn with(config: Value) -> Self {
        let home = Home::dev();
        Self { node: home.configure(config).start(&[]), home, forge: Forge::dev() }
    }

    pub fn restart(self) -> Self {
        self.node.kill();
        Self { node: self.home.start(&[]), ..self }
    }

    pub fn tip(&self) -> BlockId {
        parse(&self.node.get("/v1/status").ok()["tip"])
    }

    #[track_caller]
    pub fn import(&self, blocks: &[BlockId]) {
        self.home.ok(&["import", &self.home.write("blocks.dat", self.forge.segment(blocks))]);
    }

    /// Imports `count` of the forge's blocks on `parent`.
    #[track_caller]
    pub fn grow(&mut self, parent: BlockId, count: u64) -> Vec<BlockId> {
        let blocks = self.forge.grow(parent, count);
        self.import(&blocks);
        blocks
    }

    /// Connects one block on the tip.
    #[track_caller]
    pub fn extend(&mut self, ops: &[Op]) -> BlockId {
        let block = self.forge.child(self.tip(), ops);
        assert_eq!(self.push(block).ok()["result"], "connected");
        block
    }

    pub fn push(&self, block: BlockId) -> Response {
        self.node.post("/v1/blocks", &self.forge.bytes(block))
    }

    /// Every item of a list, through pages of `limit`. `path` ends with `?` or `&`.
    #[track_caller]
    pub fn all(&self, path: &str, limit: usize) -> Vec<Value> {
        let (mut items, mut cursor) = (vec![], String::new());
        loop {
            let page = self.node.get(&format!("{path}limit={limit}&cursor={cursor}")).ok();
            let found = page["items"].as_array().unwrap();
            assert!(found.len() <= limit);
            items.extend(found.clone());
            match page["next"].as_str() {
                Some(next) => cursor = next.into(),
                None => return items,
            }
        }
    }

    /// A connection on which `bytes` have been sent.
    pub fn open(&self, bytes: impl AsRef<[u8]>) -> Wire {
        let stream = TcpStream::connect(self.node.rest()).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        let mut wire = Wire(BufReader::new(stream));
        wire.send(bytes);
        wire
    }

    /// A request for the feed that waits for far longer than any test.
    pub fn long_poll(&self) -> Wire {
        self.open(get(&format!("/v1/feed?after={}&wait=300", self.tip())))
    }

    #[track_caller]
    pub fn metric(&self, name: &str) -> f64 {
        let text = String::from_utf8(self.node.get("/metrics").body).unwrap();
        let line = text.lines().find_map(|line| line.strip_prefix(&format!("ting_{name} ")));
        line.unwrap_or_else(|| panic!("no {name} in {text}")).parse().unwrap()
    }

    pub fn await_metric(&self, name: &str, accept: impl Fn(f64) -> bool) {
        eventually(name, || accept(self.metric(name)).then_some(()));
    }

    /// A number from one of the node's files in `/proc`.
    pub fn proc(&self, file: &str, label: &str) -> u64 {
        let text =
            std::fs::read_to_string(format!("/proc/{}/{file}", self.node.child.id())).unwrap();
        text.split(label).nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
    }
}

pub struct Wire(pub BufReader<TcpStream>);

impl Wire {
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        // The node may have refused the request and closed by now.
        _ = self.0.get_mut().write_all(bytes.as_ref());
    }

    #[track_caller]
    pub fn reply(&mut self) -> Response {
        Response::read(&mut self.0).unwrap()
    }
}

pub fn get(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n")
}

#[track_caller]
pub fn parse<T: serde::de::DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap()
}

/// The path of one of `kv`'s records.
pub fn record(key: &str) -> String {
    format!("/v1/programs/kv/records/{}", const_hex::encode(key))
}

pub fn fill(key: &str, length: u32, byte: u8) -> Op {
    Op::Fill { key: key.into(), length, byte }
}

/// curl's standard output and error.
#[track_caller]
pub fn curl(args: &[&str]) -> (String, String) {
    let mut curl = std::process::Command::new("curl");
    let output = curl.args(["-sS", "--fail", "--noproxy", "*"]).args(args).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}
