//! What the peers show to be wrong: with the clock, the configured peers, or a missing block.

use std::time::Duration;

use super::book::Entry;
use super::{Machine, Peer};
use crate::config::PeerAddress;
use crate::warning::{Cause, Warning};

/// The next block counts as missing once nothing of it has come for this long.
const MISSING_TIME: Duration = Duration::from_secs(10);

/// A peer's block, sound but for being dated too far ahead of this machine's clock.
#[derive(Clone, Copy)]
pub(super) struct Early {
    pub lead: Duration,
    /// When the block will be taken.
    pub until: Duration,
}

impl Machine {
    /// A `sign` of trouble, if enough peers show it: half of those that this node dialled or has
    /// configured. Anyone can dial in, so with none of those every peer has to show it. The flag is
    /// true in the first case.
    fn witnessed<T>(&self, sign: impl Fn(&Peer) -> Option<T>) -> Option<(T, bool)> {
        let is_chosen =
            |peer: &&Peer| peer.link.dialled.is_some() || self.book.is_configured(&peer.link);
        let chosen = self.peers.values().filter(is_chosen).count();
        let witnesses = self.peers.values().filter(|peer| chosen == 0 || is_chosen(peer));
        let mut signs: Vec<_> = witnesses.filter_map(sign).collect();
        let needed = if chosen == 0 { self.peers.len() } else { chosen.div_ceil(2) };
        (signs.len() >= needed).then(|| signs.pop()).flatten().map(|sign| (sign, chosen > 0))
    }

    /// Judges by the peers' blocks whether the clock is slow. The verdict outlasts the last peer,
    /// whose leaving does not make the clock right.
    pub(super) fn judge_clock(&mut self) {
        if !self.peers.is_empty() {
            self.slow_clock =
                self.witnessed(|peer| peer.early.filter(|_| peer.tip.work > self.chain.work));
        }
        self.slow_clock.take_if(|(early, _)| self.now >= early.until);
    }

    /// The first configured peer and why it is not connected, if every one has failed.
    fn all_lost(&self) -> Option<(&PeerAddress, &String)> {
        let is_lost = |entry: &Entry| entry.error.is_some() && !self.is_linked(entry);
        let are_all_lost = self.configured_others().all(|(_, entry)| is_lost(entry));
        let (address, entry) = self.configured_others().next().filter(|_| are_all_lost)?;
        Some((address, entry.error.as_ref()?))
    }

    pub(super) fn warnings(&self) -> Vec<Warning> {
        let slow_clock = self.slow_clock.map(|(Early { lead, .. }, _)| {
            Cause::Clock.warning(format!(
                "the peers' blocks are dated {} s ahead of this machine's clock, and are refused; set the clock",
                lead.as_secs()
            ))
        });
        let refusal = self.witnessed(|peer| {
            let stays_behind =
                peer.refused_tip == Some(peer.tip.block) && peer.tip.work < self.chain.work;
            peer.link.refusal.as_ref().filter(|_| stays_behind).cloned()
        });
        let refusal = refusal.map(|(refusal, _)| {
            format!("peers do not follow this node, and say of {refusal}").into()
        });
        let lost = self.all_lost().map(|(address, reason)| {
            Cause::Peers.warning(format!(
                "no configured peer is connected, so this node may be behind or on a branch of its own ({address}: {reason})"
            ))
        });
        let missing =
            self.download.waits_for().filter(|(_, since)| self.now >= *since + MISSING_TIME);
        let missing = missing.map(|(block, _)| {
            Cause::MissingBlock.warning(format!("no peer supplies {block}, which comes next"))
        });
        [slow_clock, lost, missing, refusal].into_iter().flatten().collect()
    }
}
