//! All that peers bring the chain, and what it wants from them next.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Chain;
use super::accept::{Accepted, Arrival, Source};
use super::headers::{Followed, HeaderRun, UnindexedChain};
use super::lineage::Known;
use crate::error::Result;
use crate::protocol::{Work, clears_margin};
use crate::store::BlockKey;
use crate::warning::{Cause, Warning};

/// Bodies are wanted up to this far above the first one that is missing.
const BODY_WINDOW: u64 = 8_192;
/// How many blocks of each kind are wanted alone at a time.
const SINGLES: usize = 16;
const WITHHELD_KEPT: usize = 1_024;
/// A withheld block is wanted for this long after a peer last offered its header.
const OFFER_LIFE: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct PeerBatch {
    pub blocks: Vec<(Arrival, Source)>,
    pub headers: Vec<(HeaderRun, Option<UnindexedChain>)>,
    /// A wanted block that no peer supplies.
    pub abandon: Option<BlockKey>,
}

/// The answer to an [`PeerBatch`], item for item. It comes before the commit, so it acknowledges
/// nothing: peers hear of a block only through the snapshot.
#[derive(Debug)]
pub struct PeerReport {
    pub blocks: Vec<Accepted>,
    pub headers: Vec<Followed>,
    pub needs: Needs,
}

#[derive(Debug, Clone, Default)]
pub struct Needs {
    pub best_work: Work,
    /// The best header and its ancestors, ever further apart, down to genesis.
    pub locator: Vec<BlockKey>,
    /// More headers have to wait for bodies.
    pub headers_full: bool,
    /// The missing bodies along the best header's branch, lowest first.
    pub wanted: Vec<Want>,
    /// Blocks to fetch alone: their frames no longer read back, or they were withheld before.
    pub singles: Vec<Want>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Want {
    pub block: BlockKey,
    /// No valid copy is longer.
    pub max_bytes: u64,
}

/// The blocks at which branches were abandoned. Headers count again above one only once its body
/// has come. Otherwise two headers with no bodies, offered over and over, would stop all mining.
#[derive(Default)]
pub(super) struct Withheld(BTreeMap<BlockKey, Offer>);

struct Offer {
    max_bytes: u64,
    parent: BlockKey,
    /// Of the branch that was abandoned.
    work: Work,
    at: Duration,
}

impl Chain {
    pub fn accept_from_peers(
        &mut self,
        PeerBatch { blocks, headers, abandon }: PeerBatch,
    ) -> Result<PeerReport> {
        if !blocks.is_empty() {
            self.check_disk()?;
        }
        let blocks = blocks.into_iter().map(|(block, source)| {
            // Merely held, it could be dropped and its branch offered again, over and over.
            let was_withheld = self.withheld.0.remove(&block.key).is_some();
            self.accept(block, if was_withheld { Source::Requested } else { source })
        });
        let blocks = blocks.collect::<Result<_>>()?;
        abandon.into_iter().for_each(|block| self.abandon(block));
        let headers =
            headers.into_iter().map(|(run, unindexed)| self.accept_headers(&run, unindexed));
        Ok(PeerReport { blocks, headers: headers.collect::<Result<_>>()?, needs: self.needs()? })
    }

    /// Whether a header that a peer offers is of a withheld block, which is then wanted again.
    pub(super) fn is_offered_withheld(&mut self, block: &BlockKey) -> Result<bool> {
        let Some(offer) = self.withheld.0.get_mut(block) else { return Ok(false) };
        offer.at = self.setup.clock.uptime();
        Ok(Known::new(&self.index, self.store.reader()).work(block)?.is_none())
    }

    /// Takes a missing block and all above it out of the index, as a restart would, so that a
    /// lighter branch which can be had becomes the best header's.
    fn abandon(&mut self, block: BlockKey) {
        let missing = self.index.get(&block).filter(|entry| entry.location.is_none());
        let Some((max_bytes, parent)) = missing.map(|entry| (entry.limits.data, entry.parent()))
        else {
            return;
        };
        let branch = self.index.descendants(block, |_| true);
        if branch.iter().any(|block| self.is_being_stored(block)) {
            return;
        }
        log::warn!("no peer supplies {block}, so its branch is set aside until one does");
        let work = branch.iter().map(|block| self.work(block)).max().unwrap_or_default();
        for above in branch.iter().rev() {
            let stored = self.index.get(above).and_then(|at| Some((at.row(), at.location?)));
            self.index.waiting.extend(stored.map(|stored| (*above, stored)));
            self.index.remove(above);
            self.held.release(above);
        }
        self.withheld
            .0
            .insert(block, Offer { max_bytes, parent, work, at: self.setup.clock.uptime() });
        if self.withheld.0.len() > WITHHELD_KEPT {
            self.withheld.0.pop_first();
        }
    }

    /// Stands while the tip would move to an abandoned branch, if it could be had.
    pub(super) fn withheld_warning(&self) -> Option<Warning> {
        let (tip, genesis) = (self.index.get(&self.index.tip)?, &self.setup.network.genesis);
        let (block, _) = self.withheld.0.iter().find(|(block, offer)| {
            let leads = offer.parent == self.index.tip
                || clears_margin(genesis, offer.work, tip.work, &tip.header.target);
            let is_barred =
                self.index.get(&offer.parent).is_some_and(|parent| parent.bar.is_some());
            leads
                && !is_barred
                && self.index.get(block).is_none()
                && !self.index.marks().contains(&block.id)
        })?;
        Some(Cause::MissingBlock.warning(format!(
            "no peer supplies {block}, whose branch has more work than the tip; add a peer that has it, \
             or `ting import` it"
        )))
    }

    fn is_being_stored(&self, block: &BlockKey) -> bool {
        self.intake.is_appending(block) || self.unwritten.frames.contains_key(block)
    }

    fn needs(&self) -> Result<Needs> {
        let (best, storing) = (self.best_header(), self.room.is_storing());
        let known = Known::new(&self.index, self.reader());
        Ok(Needs {
            best_work: self.work(&best),
            locator: self.locator(best, &known)?,
            headers_full: self.header_window_is_full(),
            wanted: if storing { self.wanted(best) } else { vec![] },
            singles: if storing { self.singles(&known)? } else { vec![] },
        })
    }

    fn locator(&self, best: BlockKey, known: &Known<'_>) -> Result<Vec<BlockKey>> {
        let (mut locator, mut block, mut gap) = (vec![best], best, 1u64);
        while block.height > 0 {
            let height = block.height.saturating_sub(gap);
            block = match self.index.ancestor(block, height) {
                ancestor if ancestor.height == height => ancestor,
                _ => known.view()?.canonical_at(height)?,
            };
            locator.push(block);
            gap = gap.saturating_mul(if locator.len() > 4 { 4 } else { 1 });
        }
        Ok(locator)
    }

    fn wanted(&self, best: BlockKey) -> Vec<Want> {
        // A branch that ends in a held block is stored when it overtakes the tip, and no sooner.
        let ends_held = self.held.body(&best).is_some();
        let lowest = self.index.connectable(best).height + 1;
        let mut next = self.index.ancestor(best, lowest + BODY_WINDOW - 1);
        let mut wanted = vec![];
        for (&block, entry) in self.index.between(lowest, next.height).rev() {
            if block != next {
                continue;
            }
            next = entry.parent();
            let at_hand = entry.location.is_some()
                || self.intake.is_appending(&block)
                || (ends_held && self.held.body(&block).is_some());
            if !at_hand {
                wanted.push(Want { block, max_bytes: entry.limits.data });
            }
        }
        wanted.reverse();
        wanted
    }

    fn singles(&self, known: &Known<'_>) -> Result<Vec<Want>> {
        let mut singles = vec![];
        let unreadable: Vec<_> = self.reader().blocks.unreadable().blocks().take(SINGLES).collect();
        for block in unreadable {
            if !self.is_being_stored(&block) && known.view()?.stored(&block)?.is_some() {
                let max_bytes = known.view()?.frame(&block)?.location().length;
                singles.push(Want { block, max_bytes });
            }
        }
        let now = self.setup.clock.uptime();
        let offered = self.withheld.0.iter().rev().filter(|(_, offer)| now < offer.at + OFFER_LIFE);
        let want = |(&block, offer): (_, &Offer)| Want { block, max_bytes: offer.max_bytes };
        singles.extend(offered.take(SINGLES).map(want));
        Ok(singles)
    }
}
