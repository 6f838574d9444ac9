//! Many payments between real nodes, through kills, restores, partitions, reorganizations and bumps.
//!
//! `TING_PAYMENTS` and `TING_FIRST_SEED` choose another run.

use std::collections::BTreeMap;
use std::process::Stdio;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::cable::Cable;
use crate::process::{Home, Ran, Running};
use crate::rig::knob;
use crate::server::{address, easy_network, joining, listen, public_key, status, until};

const NODES: usize = 3;

/// No two have the same amount, so the chain's events tell how often each is paid.
struct Payment {
    from: usize,
    amount: u64,
    id: String,
    cancelled: bool,
}

struct Network {
    rng: Rng,
    nodes: Vec<Option<Running>>,
    homes: Vec<Home>,
    /// Who dials whom, through which cable.
    cables: Vec<(usize, usize, Cable)>,
    cut_off: Option<usize>,
    shop: String,
    accepted: Vec<Payment>,
    /// What the command said, by amount.
    refusals: BTreeMap<u64, String>,
    amounts: u64,
    fee: u64,
    counts: BTreeMap<&'static str, u64>,
}

impl Network {
    fn status(&self, index: usize) -> Value {
        status(self.nodes[index].as_ref().unwrap())
    }

    fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    fn rewire(&self) {
        for (from, to, cable) in &self.cables {
            let is_cut = self.cut_off.is_some_and(|node| node == *from || node == *to);
            cable.plug(self.nodes[*to].as_ref().filter(|_| !is_cut).map(address));
        }
    }

    /// SIGKILL, and a new start.
    fn restart(&mut self, index: usize, meanwhile: &str) {
        self.nodes[index] = None;
        self.rewire();
        self.homes[index].sh(meanwhile);
        self.nodes[index] = Some(listen(&self.homes[index], &[]));
        self.rewire();
    }

    /// Sends some payments at once, and has `meanwhile` happen while they are under way.
    fn pay(&mut self, from: usize, count: u64, meanwhile: impl FnOnce(&mut Self)) {
        let send = |_| {
            self.amounts += 1;
            let (amount, fee) = (self.amounts.to_string(), self.rng.u64(1..4).to_string());
            let mut command = self.homes[from]
                .command(&["coin", "send", &self.shop, &amount, "--fee", &fee, "--json"]);
            (self.amounts, command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
        };
        let sends: Vec<_> = (0..count).map(send).collect();
        meanwhile(self);
        for (amount, send) in sends {
            let output = send.wait_with_output().unwrap();
            if output.status.success() {
                let id = serde_json::from_slice::<Value>(&output.stdout).unwrap()["id"]
                    .as_str()
                    .unwrap()
                    .into();
                self.accepted.push(Payment { from, amount, id, cancelled: false });
            } else {
                let said = String::from_utf8_lossy(&output.stderr).into_owned();
                assert!(!said.contains("MAY HAVE"), "{said}");
                self.refusals.insert(amount, said);
                self.count("refusals");
            }
        }
    }

    /// Bumps or cancels a recent payment. It may well be too late.
    fn replace(&mut self, command: &'static str) {
        let at = self.accepted.len() - 1 - self.rng.usize(..self.accepted.len().min(30));
        self.fee += 1;
        let Payment { from, id, .. } = &self.accepted[at];
        let Ran { code, .. } =
            self.homes[*from].run(&["tx", command, id, "--fee", &self.fee.to_string()]);
        if code == Some(0) {
            self.accepted[at].cancelled |= command == "cancel";
            self.count(command);
        }
    }

    fn mine(&self, index: usize) {
        self.homes[index].ok(&["mine", "1"]);
    }

    fn unmined(&self, index: usize) -> Vec<Value> {
        self.homes[index].json(&["tx", "list"])["items"].as_array().unwrap().clone()
    }

    /// Heals the network, and mines until all are on one tip and nothing is left that could be mined.
    fn settle(&mut self) {
        self.cut_off = None;
        self.rewire();
        until("all are connected", || {
            (0..NODES).all(|index| self.status(index)["peers"] == NODES - 1)
        });
        let mut looks = 0;
        until("everything is mined", || {
            looks += 1;
            let agree = (1..NODES).all(|index| self.status(index)["tip"] == self.status(0)["tip"]);
            let waits =
                |index: &usize| self.unmined(*index).iter().any(|own| own["status"] != "failed");
            let is_done = agree && !(0..NODES).any(|index| waits(&index));
            // One miner, so that the payments of the others have to reach it as its peers'.
            if !is_done && (agree || looks % 10 == 0) {
                self.mine(0);
            }
            is_done
        });
    }

    fn trouble(&mut self) {
        let (node, other) = (self.rng.usize(..NODES), self.rng.usize(..NODES));
        let delay = std::time::Duration::from_millis(self.rng.u64(..25));
        // A node that starts while it is cut off would only refuse to sign.
        let may_start = self.cut_off.is_none();
        match self.rng.u8(..12) {
            0 | 1 if may_start => {
                self.pay(node, 10, |net| {
                    std::thread::sleep(delay);
                    net.restart(node, "true");
                });
                self.count("kills");
            }
            2 if may_start => {
                self.homes[node].sh("ting backup copy");
                self.mine(other);
                self.restart(node, "rm -r data; mv copy data");
                self.count("restores");
            }
            // An older backup knows nothing of later payments, so those have to be mined first.
            3 if may_start && self.rng.bool() => {
                self.homes[node].sh("ting backup copy");
                self.replace("bump");
                self.pay(node, 10, |_| ());
                self.settle();
                self.restart(node, "rm -r data; mv copy data");
                // A block mined before it has caught up could undo them again.
                self.settle();
                self.count("restores of an older backup");
            }
            4 | 5 if may_start => {
                (0..NODES).for_each(|from| self.pay(from, 1, |_| ()));
                self.cut_off = Some(node);
                self.rewire();
                self.count("partitions");
            }
            4..=6 => {
                self.cut_off = None;
                self.rewire();
            }
            7..=9 => self.replace("bump"),
            10 => self.replace("cancel"),
            _ => self.mine(node),
        }
    }

    /// How often each amount has reached the shop.
    fn paid(&self) -> BTreeMap<u64, u64> {
        let (mut paid, mut cursor) = (BTreeMap::new(), Some(String::new()));
        while let Some(from) = cursor {
            let path =
                format!("/v1/programs/coin/events?topic={}&limit=1000&cursor={from}", self.shop);
            let page = self.nodes[0].as_ref().unwrap().get(&path).ok();
            for event in page["items"].as_array().unwrap() {
                let amount =
                    const_hex::decode_to_array(&event["payload"].as_str().unwrap()[128..]).unwrap();
                *paid.entry(u64::from_le_bytes(amount)).or_default() += 1;
            }
            cursor = page["next"].as_str().map(String::from);
        }
        paid
    }
}

#[test]
fn every_accepted_payment_is_paid_once_or_shown_as_not_paid_and_no_other_is() {
    let founder = easy_network(&[]);
    let mut homes: Vec<_> = (1..NODES).map(|_| joining(&founder)).collect();
    homes.push(founder);
    let pairs = (0..NODES).flat_map(|from| (0..from).map(move |to| (from, to, Cable::new())));
    let cables: Vec<_> = pairs.collect();
    for (index, home) in homes.iter().enumerate() {
        let peers: Vec<_> = cables
            .iter()
            .filter(|(from, ..)| *from == index)
            .map(|(.., cable)| cable.address)
            .collect();
        home.configure(json!({ "peers": peers, "discover_peers": false }));
    }
    let mut net = Network {
        rng: Rng::with_seed(knob("TING_FIRST_SEED", 0)),
        nodes: (0..NODES).map(|_| None).collect(),
        shop: public_key(&joining(&homes[0])),
        homes,
        cables,
        cut_off: None,
        accepted: vec![],
        refusals: BTreeMap::new(),
        amounts: 0,
        fee: 10,
        counts: BTreeMap::new(),
    };
    (0..NODES).for_each(|index| net.restart(index, "true"));
    for index in 0..NODES {
        net.settle();
        net.mine(index);
    }
    net.settle();

    let mut reorganizations = std::collections::BTreeSet::new();
    while net.accepted.len() < knob("TING_PAYMENTS", 2_000) as usize {
        let from = net.rng.usize(..NODES);
        net.pay(from, 12, |_| ());
        net.trouble();
        if net.rng.u8(..3) == 0 || net.cut_off.is_some() {
            let miner = net.rng.usize(..NODES);
            net.mine(miner);
        }
        reorganizations.extend((0..NODES).filter_map(|index| {
            net.status(index)["reorganization"]["tip"].as_str().map(String::from)
        }));
    }
    net.settle();
    net.counts.insert("reorganizations", reorganizations.len() as u64);

    let mut paid = net.paid();
    for Payment { from, amount, id, cancelled } in std::mem::take(&mut net.accepted) {
        match paid.remove(&amount) {
            Some(times) => assert_eq!(times, 1, "payment {amount}, {id}"),
            None => {
                // An older backup may know neither the payment nor its cancellation.
                let shown = &net.homes[from].json(&["tx", &id])["own"]["status"];
                assert!(
                    shown == "failed" || (cancelled && (shown == "cancelled" || shown.is_null())),
                    "payment {amount}, {id}, is {shown}"
                );
                net.count(if cancelled { "cancelled" } else { "failed" });
            }
        }
    }
    println!("{:?}", net.counts);
    let refused: Vec<_> = paid.keys().map(|amount| (amount, net.refusals.get(amount))).collect();
    assert!(refused.is_empty(), "these were refused, and are paid: {refused:?}");
    assert_eq!(net.counts.get("failed"), None, "no key here is used anywhere else");
    for what in [
        "kills",
        "restores",
        "restores of an older backup",
        "partitions",
        "reorganizations",
        "bump",
        "cancelled",
    ] {
        assert!(net.counts.get(what).is_some_and(|count| *count > 0), "no {what}");
    }
}
