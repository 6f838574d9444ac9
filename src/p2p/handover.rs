//! Handing the chain what peers bring, and acting on its reports. The chain has one batch at a
//! time, and whatever comes meanwhile goes with the next. So slower steps get larger batches.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::download::check;
use super::scope::Host;
use super::trouble::Early;
use super::wire::Message;
use super::{Action, Machine, Offence, PeerId, Read};
use crate::chain::{
    Accepted, Arrival, HeaderRun, PeerBatch, PeerReport, Refusal, Source, Summary, UnindexedChain,
};
use crate::protocol::{HeaderError, MAX_CLOCK_LEAD_MS};
use crate::store::BlockKey;

const RUNS_PER_BATCH: usize = 4;
/// How many of one peer's pushed blocks may wait for the chain. Others are dropped, and fetched
/// later if need be.
const PUSHES_PER_PEER: usize = 2;
/// A new tip is pushed to this many peers. The others ask for it, unless they have it by then.
const PUSH_FANOUT: usize = 4;
/// How many blocks have their senders remembered: more than can be stored and wait for execution.
const SENDERS_KEPT: usize = 32_768;

#[derive(Default)]
pub(super) struct Handover {
    blocks: Vec<(Delivery, Arrival)>,
    headers: VecDeque<(PeerId, HeaderRun, Option<UnindexedChain>)>,
    /// The batch that the chain has: who brought each block, and each run of headers.
    out: Option<(Vec<Delivery>, Vec<PeerId>)>,
    /// The bytes of the requested blocks that wait here, or are in the batch that the chain has.
    bytes: usize,
    /// The sender of each pushed block that waits here, or is in that batch.
    pushers: Vec<PeerId>,
    /// The `Needs` of the chain's last report are still up to date.
    knows_needs: bool,
    /// Who sent the latest blocks, since a block fails only when it is executed.
    senders: VecDeque<(BlockKey, Host)>,
}

#[derive(Clone, Copy)]
struct Delivery {
    block: BlockKey,
    peer: PeerId,
    host: Host,
    source: Source,
}

impl Handover {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn pushes_of(&self, peer: PeerId) -> usize {
        self.pushers.iter().filter(|pusher| **pusher == peer).count()
    }

    pub fn add_headers(&mut self, peer: PeerId, run: HeaderRun, unindexed: Option<UnindexedChain>) {
        self.headers.push_back((peer, run, unindexed));
    }

    /// Has the chain asked again what it needs, even if there is nothing to hand over.
    pub fn renew_needs(&mut self) {
        self.knows_needs = false;
    }
}

impl Machine {
    pub(super) fn got_push(&mut self, id: PeerId, bytes: Vec<u8>) -> Result<(), Offence> {
        let (arrival, handover) = (check(bytes)?, &mut self.handover);
        // The total counts those of peers that have left, so that coming again makes no room.
        if handover.pushes_of(id) < PUSHES_PER_PEER
            && handover.pushers.len() < PUSHES_PER_PEER * self.peers.len()
        {
            handover.pushers.push(id);
            self.queue_block(id, arrival, Source::Pushed);
        }
        Ok(())
    }

    pub(super) fn queue_block(&mut self, id: PeerId, arrival: Arrival, source: Source) {
        let Some(peer) = self.peers.get_mut(&id) else { return };
        peer.supply.delivered_blocks += 1;
        if source == Source::Requested {
            self.handover.bytes += arrival.bytes.len();
        }
        let delivery = Delivery { block: arrival.key, peer: id, host: peer.link.host, source };
        self.handover.blocks.push((delivery, arrival));
    }

    pub(super) fn hand_over(&mut self) {
        self.handover.headers.retain(|(id, ..)| self.peers.contains_key(id));
        if self.handover.out.is_some() {
            return;
        }
        let (abandon, handover) = (self.hopeless(), &mut self.handover);
        // An empty batch only asks the chain what it needs, which is of no use without a peer.
        let asks_needs = !handover.knows_needs && !self.peers.is_empty();
        let is_empty = handover.blocks.is_empty() && handover.headers.is_empty();
        if is_empty && abandon.is_none() && !asks_needs {
            return;
        }
        handover.blocks.sort_by_key(|(delivery, _)| delivery.block);
        let (deliveries, blocks): (Vec<_>, _) = (handover.blocks.drain(..))
            .map(|(delivery, arrival)| (delivery, (arrival, delivery.source)))
            .unzip();
        let runs = handover.headers.drain(..handover.headers.len().min(RUNS_PER_BATCH));
        let (talkers, headers) = runs.map(|(id, run, unindexed)| (id, (run, unindexed))).unzip();
        handover.senders.extend(deliveries.iter().map(|delivery| (delivery.block, delivery.host)));
        handover.senders.drain(..handover.senders.len().saturating_sub(SENDERS_KEPT));
        (handover.out, handover.knows_needs) = (Some((deliveries, talkers)), true);
        self.actions.push(Action::PeerBatch(PeerBatch { blocks, headers, abandon }));
    }

    pub(super) fn reported(&mut self, PeerReport { blocks, headers, needs }: PeerReport) {
        let Some((deliveries, talkers)) = self.handover.out.take() else { return };
        let waiting =
            |source| self.handover.blocks.iter().filter(move |(it, _)| it.source == source);
        let bytes = waiting(Source::Requested).map(|(_, block)| block.bytes.len()).sum();
        let pushers = waiting(Source::Pushed).map(|(delivery, _)| delivery.peer).collect();
        (self.handover.bytes, self.handover.pushers) = (bytes, pushers);

        let old = std::mem::replace(&mut self.needs, needs);
        let was_single = |it: &Delivery| old.singles.iter().any(|want| want.block == it.block);
        if self.needs.best_work < old.best_work || deliveries.iter().any(was_single) {
            self.renew_talks();
        }
        for (Delivery { block, peer, host, source }, accepted) in deliveries.into_iter().zip(blocks)
        {
            self.download.release((source == Source::Requested).then_some(block));
            if let Accepted::Refused(refusal) = accepted {
                self.refuse(peer, host, block, &refusal);
            }
        }
        self.follow_needs();
        talkers.into_iter().zip(headers).for_each(|(id, followed)| self.followed(id, followed));
    }

    /// Acts on the chain's refusal of a peer's block. The peer is banned only for what every node
    /// would refuse.
    pub(super) fn refuse(&mut self, id: PeerId, host: Host, block: BlockKey, refusal: &Refusal) {
        if let (Refusal::Header(HeaderError::Future { lead_ms }), Some(peer)) =
            (refusal, self.peers.get_mut(&id))
        {
            let wait = Duration::from_millis(lead_ms - MAX_CLOCK_LEAD_MS);
            let until = self.now.saturating_add(wait);
            peer.early = Some(Early { lead: Duration::from_millis(*lead_ms), until });
        }
        match refusal {
            Refusal::UnknownParent(_) | Refusal::NoRoom => {}
            Refusal::Marked | Refusal::Header(HeaderError::Future { .. }) => {
                self.send(id, Message::Refused { block, reason: refusal.to_string() });
            }
            Refusal::Header(_) | Refusal::Failed => {
                self.ban(host, &format!("it sent {block}, which is refused: {refusal}"));
            }
        }
    }

    pub(super) fn chain_changed(&mut self, chain: Arc<Summary>) {
        let old = std::mem::replace(&mut self.chain, chain.clone());
        self.handover.renew_needs();
        if chain.marks != old.marks {
            self.renew_talks();
        }
        for (block, fault) in chain.faults.iter().filter(|fault| !old.faults.contains(fault)) {
            let senders = self.handover.senders.iter().filter(|(sent, _)| sent == block);
            for host in senders.map(|(_, host)| *host).collect::<Vec<_>>() {
                self.ban(host, &format!("it sent {block}, which is invalid: {fault}"));
            }
        }
        let (tip, before) = (self.own_tip(), old.metadata.tip);
        if tip.block == before {
            return;
        }
        self.relay.tip_moved();
        let grew = tip.block.height == before.height + 1;
        let behind = self.peers.iter().filter(|(_, peer)| grew && peer.tip.block == before);
        for id in self.rng.choose_multiple(behind.map(|(id, _)| *id), PUSH_FANOUT) {
            self.serve(id, Read::Push(tip.block));
        }
        for id in self.greeted_ids().collect::<Vec<_>>() {
            self.send(id, Message::Tip(tip));
        }
    }
}
