//! Following peers' chains: whom to ask for headers, and from where.
//!
//! One peer leads at a time, so that a long sync fetches each header once. It loses the lead as
//! soon as it is slow or brings less than a full run that the chain indexes.

use std::time::Duration;

use super::wire::{MAX_HEADERS, Message};
use super::{Machine, Offence, Peer, PeerId, unasked};
use crate::chain::{Followed, HeaderRun, Refusal, UnindexedChain};
use crate::protocol::Header;
use crate::store::BlockKey;

const LEAD_TIME: Duration = Duration::from_secs(1);
/// A peer whose headers fell short of its claim is asked again after this long, or, if there is
/// news, after the shorter pause.
const RETRY_PAUSE: Duration = Duration::from_secs(30);
const NEWS_PAUSE: Duration = Duration::from_millis(500);

/// The exchange of headers with one peer.
#[derive(Default)]
pub(super) struct Talk {
    state: State,
    /// When the last exchange began.
    began: Option<Duration>,
    /// Something has changed since the last exchange began that makes another worthwhile.
    news: bool,
    paused_until: Duration,
    /// The height that the next run has to pass, so that every exchange ends.
    floor: u64,
    /// An exchange has run to its end.
    finished: bool,
    /// The first header of a refused branch, while the rest of that is still coming.
    refused: Option<(BlockKey, Refusal)>,
}

#[derive(Default)]
enum State {
    #[default]
    Idle,
    Asked {
        since: Duration,
        leads: bool,
        /// What the chain has checked of the peer's headers without indexing them. It goes back
        /// to the chain with the next run.
        unindexed: Option<UnindexedChain>,
    },
    /// A run has come, and waits for the chain's verdict. `full` if it is as long as a run may be,
    /// and `more` if the peer has further headers.
    Checking { leads: bool, full: bool, more: bool },
}

impl Talk {
    pub fn renew(&mut self) {
        self.news = true;
    }

    pub fn waits_since(&self) -> Option<Duration> {
        if let State::Asked { since, .. } = self.state { Some(since) } else { None }
    }

    /// Whether its headers are overdue. It is then asked for no bodies, which would wait behind
    /// them.
    pub fn is_slow(&self, now: Duration) -> bool {
        self.waits_since().is_some_and(|since| now >= since + LEAD_TIME)
    }

    fn leads(&self, now: Duration) -> bool {
        match self.state {
            State::Idle => false,
            State::Asked { leads, .. } => leads && !self.is_slow(now),
            State::Checking { leads, .. } => leads,
        }
    }

    fn is_due(&self, now: Duration, hurry: bool) -> bool {
        matches!(self.state, State::Idle)
            && now >= self.paused_until
            && self.began.is_none_or(|began| (self.news && hurry) || now >= began + RETRY_PAUSE)
    }

    fn end(&mut self, paused_until: Duration) {
        (self.state, self.finished, self.paused_until) = (State::Idle, true, paused_until);
    }
}

impl Machine {
    pub(super) fn ask_for_headers(&mut self) {
        let (now, needs) = (self.now, &self.needs);
        if needs.locator.is_empty() {
            return;
        }
        let is_ahead = |peer: &Peer| peer.tip.work > needs.best_work;
        self.heard = self.heard
            || self.peers.values().any(|peer| {
                (peer.talk.finished || !is_ahead(peer)) && self.book.is_configured(&peer.link)
            });
        if self.peers.values().any(|peer| peer.talk.leads(now)) {
            return;
        }
        let due = self.peers.iter_mut().filter(|(id, peer)| {
            is_ahead(peer)
                && peer.talk.is_due(now, !needs.headers_full)
                && self.handover.pushes_of(**id) == 0
        });
        // The longest wait comes first, so neither a new connection nor a dialled one keeps the lead.
        let next = due.min_by_key(|(_, peer)| {
            (peer.talk.began.unwrap_or(peer.link.began), peer.link.dialled.is_none())
        });
        if let Some((&id, Peer { talk, .. })) = next {
            (talk.began, talk.news, talk.floor) = (Some(now), false, 0);
            talk.state = State::Asked { since: now, leads: true, unindexed: None };
            self.send(id, Message::GetHeaders(self.needs.locator.clone()));
        }
    }

    pub(super) fn got_headers(
        &mut self,
        id: PeerId,
        headers: Vec<Header>,
        more: bool,
    ) -> Result<(), Offence> {
        let Some(Peer { talk, link, .. }) = self.peers.get_mut(&id) else { return Ok(()) };
        let leads = talk.leads(self.now);
        let State::Asked { unindexed, .. } = std::mem::take(&mut talk.state) else {
            return Err(unasked("headers"));
        };
        if headers.first().is_none_or(|first| first.height <= talk.floor) {
            talk.end(self.now + NEWS_PAUSE);
            if let (Some((block, refusal)), host) = (talk.refused.take(), link.host) {
                self.refuse(id, host, block, &refusal);
            }
            return Ok(());
        }
        talk.state = State::Checking { leads, full: headers.len() == MAX_HEADERS, more };
        let run = HeaderRun::new(headers).ok_or("its headers do not follow one another")?;
        self.handover.add_headers(id, run, unindexed);
        Ok(())
    }

    /// Goes on from what the chain made of a peer's run.
    pub(super) fn followed(&mut self, id: PeerId, followed: Followed) {
        let Some(Peer { talk, link, .. }) = self.peers.get_mut(&id) else { return };
        let State::Checking { full, more, .. } = talk.state else { return };
        let (now, host) = (self.now, link.host);
        let (refused, mut shortcut) = (talk.refused.take(), self.needs.locator.first().copied());
        let (after, leads, unindexed) = match followed {
            Followed::Indexed { last, grew } if more && !(grew && self.needs.headers_full) => {
                (last, grew && full, None)
            }
            Followed::Indexed { grew: true, .. } => {
                talk.news |= more;
                return talk.end(now);
            }
            Followed::Lighter { last, unindexed } if more => (last, false, Some(unindexed)),
            Followed::Again { after, unindexed } => (after, false, Some(unindexed)),
            Followed::AboveInvalid { block, refusal, last, furthest } if more => {
                (talk.refused, shortcut) = (refused.or(Some((block, refusal))), Some(furthest));
                (last, false, None)
            }
            Followed::Refused(block, refusal) | Followed::AboveInvalid { block, refusal, .. } => {
                let (block, refusal) = refused.unwrap_or((block, refusal));
                talk.end(now + NEWS_PAUSE);
                return self.refuse(id, host, block, &refusal);
            }
            _ => {
                talk.news |= self.needs.headers_full;
                return talk.end(now + NEWS_PAUSE);
            }
        };
        // Another peer may have brought the same branch further.
        let best = shortcut.filter(|best| unindexed.is_none() && best.height > after.height);
        (talk.floor, talk.state) = (after.height, State::Asked { since: now, leads, unindexed });
        self.send(id, Message::GetHeaders(best.into_iter().chain([after]).collect()));
    }

    /// Makes every peer worth asking again: a chain that was too light, or could not be followed,
    /// may do now.
    pub(super) fn renew_talks(&mut self) {
        self.peers.values_mut().for_each(|peer| peer.talk.renew());
    }
}
