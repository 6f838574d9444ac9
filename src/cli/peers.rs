//! `ting peers`.

use anyhow::Result;
use serde_json::json;

use super::Context;
use super::args::Peers;
use super::output::table;
use crate::api::{PeerList, Public, Request};
use crate::p2p::{Absent, PeerInfo};
use crate::query::Page;

pub fn peers(context: &Context, command: Option<Peers>) -> Result<()> {
    let (done, address, request) = match command {
        Some(Peers::Add { address }) => ("added", address.clone(), Request::AddPeer(address)),
        Some(Peers::Remove { address }) => {
            ("removed", address.clone(), Request::RemovePeer(address))
        }
        None => {
            // One page holds more than `max_peers` and the operator's own can come to.
            let all = Request::Public(Public::Peers(Page::largest(None)));
            return context.output.report(&context.ask(all)?, list);
        }
    };
    context.ask::<()>(request)?;
    context.output.report(&json!({ done: address }), |_| format!("{done} {address}"))
}

fn list(PeerList { list, unreachable, kept_away }: &PeerList) -> String {
    let row = |peer: &PeerInfo| {
        let kind = match (peer.configured, peer.inbound) {
            (true, _) => "configured",
            (_, true) => "inbound",
            _ => "learnt",
        };
        [
            peer.address.to_string(),
            kind.into(),
            peer.height.to_string(),
            peer.ping_ms.map_or("-".into(), |ms| format!("{ms} ms")),
            format!("{} s", peer.connected_secs),
            peer.blocks_received.to_string(),
        ]
    };
    let heading = ["ADDRESS", "KIND", "HEIGHT", "PING", "CONNECTED", "BLOCKS"];
    let mut text = match &list.items[..] {
        [] => "No peer is connected.\n".into(),
        peers => table(heading, peers.iter().map(row)),
    };
    for PeerInfo { address, refusal, .. } in &list.items {
        text.extend(refusal.iter().map(|refusal| format!("{address} refused {refusal}\n")));
    }
    for (state, absent) in [("not connected", unreachable), ("kept away", kept_away)] {
        let line = |Absent { address, reason }: &_| format!("{address} is {state}: {reason}\n");
        text.extend(absent.iter().map(line));
    }
    text
}
