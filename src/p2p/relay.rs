//! Transactions: announced by id, and fetched from one peer at a time.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashSet;

use super::wire::{MAX_ANNOUNCED, MAX_TRANSACTION_BYTES, MAX_TRANSACTIONS, Message};
use super::{Action, Machine, Offence, Peer, PeerId, STALL, unasked};
use crate::protocol::{Transaction, TxId, encoded_len};

const OFFERS_PER_PEER: usize = 4_096;
const SEEN_KEPT: usize = 65_536;
/// Transactions that are asked for or wait for the mempool.
const WINDOW_BYTES: usize = 8 << 20;
/// How many transactions the mempool is given at once: few enough that a template or the operator
/// does not wait long behind them.
const PER_SUBMISSION: usize = 64;
/// A peer announces its pool as soon as it is connected. After this long, the announcement should
/// have come.
const ANNOUNCEMENT_TIME: Duration = Duration::from_millis(300);
/// After this long a peer counts as having shown its pool, since on a busy network there may always
/// be more to fetch.
const FETCHING_TIME: Duration = Duration::from_secs(4);
const BUSY_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Relay {
    asked: HashSet<TxId>,
    /// Fetched or pooled since the tip last moved. After that, a refused one may have become good.
    seen: HashSet<TxId>,
    arrived: VecDeque<(PeerId, Transaction)>,
    arrived_bytes: usize,
    /// The peer whose transactions the mempool is checking, and how many they are.
    submitting: Option<(PeerId, usize)>,
    paused_until: Duration,
}

/// What one peer has announced.
#[derive(Default)]
pub(super) struct Offers {
    ids: VecDeque<TxId>,
    request: Option<(Vec<TxId>, Duration)>,
    /// The request has been given up on.
    stalled: bool,
    /// How many of its transactions have come, and wait for the mempool.
    arrived: usize,
}

fn memory_bytes(transaction: &Transaction) -> usize {
    size_of::<Transaction>() + encoded_len(transaction) as usize
}

impl Offers {
    pub fn add(&mut self, ids: Vec<TxId>) {
        self.ids.extend(ids.into_iter().take(OFFERS_PER_PEER.saturating_sub(self.ids.len())));
    }

    pub fn waits_since(&self) -> Option<Duration> {
        self.request.as_ref().map(|(_, since)| *since)
    }
}

impl Relay {
    pub fn tip_moved(&mut self) {
        self.seen.clear();
    }

    /// False if it has been seen already.
    fn see(&mut self, id: TxId) -> bool {
        if self.seen.len() >= SEEN_KEPT {
            self.seen.clear();
        }
        self.seen.insert(id)
    }

    /// Stops counting on a peer's request.
    pub fn release(&mut self, offers: &mut Offers) {
        if let Some((ids, _)) = offers.request.as_ref().filter(|_| !offers.stalled) {
            ids.iter().for_each(|id| _ = self.asked.remove(id));
            offers.stalled = true;
        }
    }

    /// The next ids to ask a peer for. They stop at one that another peer is bringing, so that the
    /// transactions of one key reach the mempool in the order that they were announced in.
    fn take(&mut self, offers: &mut Offers) -> Vec<TxId> {
        let mut ids = vec![];
        while ids.len() < MAX_TRANSACTIONS
            && let Some(id) = offers.ids.pop_front_if(|id| !self.asked.contains(id))
        {
            if !self.seen.contains(&id) {
                self.asked.insert(id);
                ids.push(id);
            }
        }
        ids
    }
}

impl Machine {
    pub(super) fn announce(&mut self, ids: &[TxId]) {
        ids.iter().for_each(|id| _ = self.relay.see(*id));
        for &peer in self.peers.keys() {
            let messages = ids.chunks(MAX_ANNOUNCED).map(|ids| Message::Announce(ids.into()));
            self.actions.extend(messages.map(|message| Action::Send(peer, message)));
        }
    }

    pub(super) fn ask_for_transactions(&mut self) {
        let (relay, now) = (&mut self.relay, self.now);
        let mut bytes = relay.arrived_bytes;
        for Peer { offers, .. } in self.peers.values_mut() {
            if offers.waits_since().is_some_and(|since| now >= since + STALL) {
                relay.release(offers);
            }
            if offers.request.is_some() && !offers.stalled {
                bytes += MAX_TRANSACTION_BYTES;
            }
        }
        // A peer that is ahead may offer what only its blocks make valid, so those come first.
        let ready = |peer: &Peer| {
            peer.offers.request.is_none()
                && peer.offers.arrived == 0
                && peer.tip.work <= self.chain.work
        };
        let has_shown_all = |peer: &Peer| {
            let is_drained = ready(peer) && peer.offers.ids.is_empty();
            now >= peer.link.began + if is_drained { ANNOUNCEMENT_TIME } else { FETCHING_TIME }
        };
        self.heard_of_waiting = self.heard_of_waiting || self.peers.values().any(has_shown_all);
        let mut peers: Vec<_> = self.peers.iter_mut().filter(|(_, peer)| ready(peer)).collect();
        self.rng.shuffle(&mut peers);
        for (&id, Peer { offers, .. }) in peers {
            if bytes + MAX_TRANSACTION_BYTES > WINDOW_BYTES {
                break;
            }
            let ids = relay.take(offers);
            if !ids.is_empty() {
                bytes += MAX_TRANSACTION_BYTES;
                (offers.request, offers.stalled) = (Some((ids.clone(), now)), false);
                self.actions.push(Action::Send(id, Message::GetTransactions(ids)));
            }
        }
        self.submit_arrived();
    }

    /// Gives the mempool the next transactions of one peer, unless it is busy.
    fn submit_arrived(&mut self) {
        let relay = &mut self.relay;
        if relay.submitting.is_some() || self.now < relay.paused_until {
            return;
        }
        let Some(&(sender, _)) = relay.arrived.front() else { return };
        let of_sender = relay.arrived.iter().take_while(|(peer, _)| *peer == sender);
        let count = of_sender.take(PER_SUBMISSION).count();
        let batch: Vec<_> = relay.arrived.drain(..count).map(|(_, arrived)| arrived).collect();
        relay.arrived_bytes -= batch.iter().map(memory_bytes).sum::<usize>();
        relay.submitting = Some((sender, count));
        self.actions.push(Action::Submit(batch));
    }

    pub(super) fn got_transactions(
        &mut self,
        id: PeerId,
        answers: Vec<Option<Transaction>>,
    ) -> Result<(), Offence> {
        let Some(Peer { offers, .. }) = self.peers.get_mut(&id) else { return Ok(()) };
        let relay = &mut self.relay;
        relay.release(offers);
        let (ids, _) = offers.request.take().ok_or(unasked("transactions"))?;
        let unanswered = ids.get(answers.len()..).filter(|_| !answers.is_empty());
        let unanswered = unanswered.ok_or("it answered for too few transactions, or too many")?;
        unanswered.iter().rev().for_each(|id| offers.ids.push_front(*id));
        for (asked, transaction) in ids.iter().zip(answers) {
            let Some(transaction) = transaction else { continue };
            if transaction.id() != *asked {
                return Err(format!("it sent another transaction in place of {asked}"));
            }
            if relay.arrived_bytes < WINDOW_BYTES && relay.see(*asked) {
                relay.arrived_bytes += memory_bytes(&transaction);
                relay.arrived.push_back((id, transaction));
                offers.arrived += 1;
            }
        }
        Ok(())
    }

    /// Takes the mempool's answer: `busy` has the transactions that it had no time for. One that it
    /// refused is no offence, since that is each node's own policy.
    pub(super) fn submitted(&mut self, busy: Vec<Transaction>) {
        let relay = &mut self.relay;
        let Some((sender, count)) = relay.submitting.take() else { return };
        let (checked, paused) = (count.saturating_sub(busy.len()), !busy.is_empty());
        for transaction in busy.into_iter().rev() {
            relay.paused_until = self.now + BUSY_PAUSE;
            relay.arrived_bytes += memory_bytes(&transaction);
            relay.arrived.push_front((sender, transaction));
        }
        match self.peers.get_mut(&sender) {
            Some(Peer { offers, .. }) => {
                offers.arrived = offers.arrived.saturating_sub(checked);
                // Whoever used up the mempool's budget lets the others go first.
                if paused && checked > 0 {
                    relay.arrived.make_contiguous().sort_by_key(|(peer, _)| *peer == sender);
                }
            }
            // What a peer left behind gets no budget that others are waiting for.
            None if paused => {
                relay.arrived.retain(|(peer, _)| *peer != sender);
                relay.arrived_bytes =
                    relay.arrived.iter().map(|(_, waiting)| memory_bytes(waiting)).sum();
            }
            None => {}
        }
    }
}
