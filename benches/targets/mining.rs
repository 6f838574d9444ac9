//! Mining blocks of churn, against connecting the same blocks on another node.

use ting::internals::api::Request;
use ting::internals::control::Client;
use ting::internals::disk::Dir;
use ting::internals::protocol::{Block, decode, encode};

use crate::homes::{assert_at, copy};
use crate::support::process::Home;
use crate::support::{blocks_in, seconds};
use crate::workload::Batch;
use crate::{Figures, state};

/// Mines a block of each call in `batch`, which follows the tip of `start`. Both times run on to
/// the forced close.
pub fn against_connecting(start: &Home, batch: &Batch) -> Figures {
    let (miner, follower) = (copy(start), copy(start));
    let node = miner.start(&[]);
    // `ting mine` would add the time of its own process.
    let mut control = Client::connect(&Dir::os(&miner.dir)).unwrap().unwrap();
    let (mut mining, mut mined) = (0.0, vec![]);
    for block in blocks_in(&batch.blocks) {
        let Block { header, transactions, .. } = decode("block", &block).unwrap();
        node.post("/v1/transactions", &encode(&transactions[0])).ok();
        mining += seconds(|| drop(control.ask(&Request::Mine).unwrap()));
        mined.push(node.get(&format!("/v1/blocks/{}/raw", header.height)).body);
    }
    drop(control);
    mining += seconds(|| drop(node.stop()));
    let connecting = state::post_each(&follower, &mined);
    assert_at(&follower, batch);
    let [ours, theirs] = [mining, connecting].map(|time| time * 1e3 / mined.len() as f64);
    (format!("{ours:.1} ms; connecting it {theirs:.1}"), mining / connecting)
}
