//! Five real miners, through a split and kills.

use fastrand::Rng;
use serde_json::json;
use ting::internals::protocol::{Hex, decode};
use ting::programs::coin::{REWARD, Supply};

use crate::cable::Cable;
use crate::process::{Home, Running};
use crate::server::{address, balance, easy_network, joining, listen, public_key, status, until};

const NODES: usize = 5;

struct Network {
    nodes: Vec<Option<Running>>,
    homes: Vec<Home>,
    /// Who dials whom, through which cable.
    cables: Vec<(usize, usize, Cable)>,
    split: bool,
}

impl Network {
    fn node(&self, index: usize) -> &Running {
        self.nodes[index].as_ref().unwrap()
    }

    fn height(&self, index: usize) -> u64 {
        status(self.node(index))["height"].as_u64().unwrap()
    }

    fn rewire(&self) {
        for (from, to, cable) in &self.cables {
            let cut = self.split && (*from < 2) != (*to < 2);
            cable.plug(self.nodes[*to].as_ref().filter(|_| !cut).map(address));
        }
    }

    /// SIGKILL, and a new start.
    fn restart(&mut self, index: usize, args: &[&str]) {
        let old = self.nodes[index].take();
        self.rewire();
        old.into_iter().for_each(Running::kill);
        self.nodes[index] = Some(listen(&self.homes[index], args));
        self.rewire();
    }

    fn grow(&self, blocks: u64) {
        let goals: Vec<_> = (0..NODES).map(|index| self.height(index) + blocks).collect();
        until("every chain grows", || (0..NODES).all(|index| self.height(index) >= goals[index]));
    }

    /// A node that has no reward on its chain just now sends nothing.
    fn send(&self, from: usize, to: &str, rng: &mut Rng) {
        let (amount, fee) = (rng.u64(1..1_000).to_string(), rng.u64(1..9).to_string());
        let ran = self.homes[from].run(&["coin", "send", to, &amount, "--fee", &fee]);
        assert!(ran.code == Some(0) || ran.stderr.contains("does not cover"), "{ran:?}");
    }
}

#[test]
fn five_miners_that_are_split_healed_and_killed_end_on_one_tip_with_the_supply_and_limits_right() {
    let target = format!("target=003f{}", "f".repeat(60));
    let founder =
        easy_network(&[&target, "block_interval_ms=150", "half_life_ms=600", "epoch_blocks=8"]);
    let mut homes: Vec<_> = (1..NODES).map(|_| joining(&founder)).collect();
    homes.push(founder);
    let pairs = (0..NODES).flat_map(|from| (0..from).map(move |to| (from, to, Cable::new())));
    let cables: Vec<_> = pairs.collect();
    for (index, home) in homes.iter().enumerate() {
        let own = cables.iter().filter(|(from, ..)| *from == index);
        let peers: Vec<_> = own.map(|(.., cable)| cable.address).collect();
        home.configure(
            json!({ "peers": peers, "discover_peers": false, "votes": { "state": 5_000 } }),
        );
    }
    let mut keys: Vec<_> = homes.iter().map(public_key).collect();
    let shop = homes[0].ok(&["key", "new", "shop"]).trim().to_owned();
    let mut net =
        Network { nodes: (0..NODES).map(|_| None).collect(), homes, cables, split: false };
    let rng = &mut Rng::with_seed(5);
    let trade =
        |net: &Network, rng: &mut Rng| (0..NODES).for_each(|from| net.send(from, &shop, rng));

    (0..NODES).for_each(|index| net.restart(index, &["--mine"]));
    until("all are connected", || (0..NODES).all(|index| status(net.node(index))["peers"] == 4));
    net.grow(10);
    trade(&net, rng);

    net.split = true;
    net.rewire();
    trade(&net, rng);
    net.grow(8);
    let height = net.height(0).min(net.height(4)) - 1;
    let block = |net: &Network, index| {
        net.node(index).get(&format!("/v1/blocks/{height}")).json()["id"].clone()
    };
    assert_ne!(block(&net, 0), block(&net, 4));

    net.split = false;
    net.rewire();
    until("the split heals", || (1..NODES).all(|index| block(&net, index) == block(&net, 0)));
    for _ in 0..5 {
        trade(&net, rng);
        net.restart(rng.usize(..NODES), &["--mine"]);
        net.grow(rng.u64(1..3));
    }
    until("three epochs have voted, and a fourth", || net.height(0) > 40);

    // Without miners, two tips may be too close in work to replace each other. A block settles that.
    (0..NODES).for_each(|index| net.restart(index, &[]));
    let end = |index| ["tip", "state_root"].map(|field| status(net.node(index))[field].clone());
    until("all are connected", || (0..NODES).all(|index| status(net.node(index))["peers"] == 4));
    let mut looks = 0;
    until("all are on one tip", || {
        looks += 1;
        if looks % 25 == 0 {
            net.homes[0].ok(&["mine", "1"]);
        }
        (1..NODES).all(|index| end(index) == end(0))
    });

    keys.push(shop.clone());
    let (height, target) = (net.height(0), net.homes[0].json(&["block", "0"])["target"].clone());
    assert!(net.homes[0].json(&["block", "20"])["target"].as_str() < target.as_str());
    for (index, home) in net.homes.iter().enumerate() {
        let path = format!("/v1/programs/coin/records/{}", const_hex::encode("supply"));
        let record: Hex =
            serde_json::from_value(net.node(index).get(&path).ok()["value"].clone()).unwrap();
        assert_eq!(decode::<Supply>("supply", &record.0).unwrap().coins, height * REWARD);
        assert_eq!(keys.iter().map(|key| balance(home, key)).sum::<u64>(), height * REWARD);
        assert!(balance(home, &shop) > 0);
        let limits =
            ["23", "24", "32"].map(|at| home.json(&["block", at])["limits"]["state"].clone());
        assert_eq!(limits, [2_048, 4_096, 5_000]);
        assert_eq!(net.node(index).get("/v1/peers").ok()["kept_away"], json!([]));
    }
    net.cables.iter().for_each(|(.., cable)| cable.plug(None));
    net.nodes.drain(..).flatten().for_each(|node| _ = node.stop());
    net.homes.iter().for_each(|home| _ = home.ok(&["verify", "--deep"]));
}
