//! Real nodes that listen for peers, on loopback ports that the system picks.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::process::{Home, Running, eventually};

pub struct Server {
    pub node: Running,
    pub home: Home,
}

/// A production network in all but its target, which takes no time to meet.
pub fn easy_network(settings: &[&str]) -> Home {
    let target = format!("target={}", "f".repeat(64));
    let settings = [&[&*target, "half_life_ms=0"], settings].concat();
    let settings = settings.into_iter().flat_map(|setting| ["--set", setting]);
    Home::init(&["--new-network", "test"].into_iter().chain(settings).collect::<Vec<_>>())
}

pub fn joining(founder: &Home) -> Home {
    Home::init(&["--genesis", founder.dir.join("genesis.json").to_str().unwrap()])
}

pub fn listen(home: &Home, args: &[&str]) -> Running {
    home.configure(json!({ "p2p_listen": "127.0.0.1:0" })).start(args)
}

pub fn address(node: &Running) -> SocketAddr {
    node.logged_address("peers can connect to ")
}

pub fn status(node: &Running) -> Value {
    node.get("/v1/status").ok()
}

#[track_caller]
pub fn until(what: &str, mut check: impl FnMut() -> bool) {
    eventually(what, || {
        std::thread::sleep(std::time::Duration::from_millis(20));
        check().then_some(())
    });
}

pub fn public_key(home: &Home) -> String {
    home.ok(&["key", "show"]).trim().into()
}

pub fn balance(home: &Home, key: &str) -> u64 {
    home.ok(&["coin", "balance", key]).trim().parse().unwrap()
}

impl Server {
    pub fn start(home: Home) -> Self {
        Self { node: listen(&home, &[]), home }
    }

    /// A node that only dials `peer`, so that nobody learns of a port that it may give up.
    pub fn follower(home: Home, peer: &Server) -> Self {
        Self { node: home.configure(json!({ "peers": [peer.address()] })).start(&[]), home }
    }

    pub fn restart(self, meanwhile: impl FnOnce(&Home)) -> Self {
        self.node.stop();
        meanwhile(&self.home);
        Self { node: self.home.start(&[]), home: self.home }
    }

    pub fn address(&self) -> String {
        address(&self.node).to_string()
    }

    pub fn peers(&self) -> Value {
        self.node.get("/v1/peers").ok()
    }

    #[track_caller]
    pub fn await_status(&self, field: &str, value: impl Into<Value>) {
        let value = value.into();
        until(&format!("{field} is {value}"), || status(&self.node)[field] == value);
    }

    #[track_caller]
    pub fn await_tip_of(&self, other: &Server) {
        self.await_status("tip", status(&other.node)["tip"].clone());
    }
}
