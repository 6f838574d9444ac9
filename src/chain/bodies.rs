//! Which bodies the chain wants from peers, and the branches whose bodies no peer supplies.

use std::collections::BTreeMap;
use std::time::Duration;

use super::index::Index;
use super::intake::Intake;
use super::known::Known;
use super::peers::Want;
use crate::error::Result;
use crate::protocol::Work;
use crate::store::BlockKey;
use crate::warning::{Cause, Warning};

/// Bodies are wanted up to this far above the first one that is missing.
const BODY_WINDOW: u64 = 8_192;
/// How many blocks of each kind are wanted alone at a time.
const SINGLES: usize = 16;
const WITHHELD_KEPT: usize = 1_024;
/// A withheld block is wanted for this long after a peer last offered its header.
const OFFER_LIFE: Duration = Duration::from_secs(60);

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

impl Withheld {
    /// A block's body has come. True if it was withheld.
    pub fn remove(&mut self, block: &BlockKey) -> bool {
        self.0.remove(block).is_some()
    }

    /// Whether a header that a peer offers is of a withheld block, which is then wanted again.
    pub fn is_offered(&mut self, known: &Known<'_>, block: &BlockKey) -> Result<bool> {
        let Some(offer) = self.0.get_mut(block) else { return Ok(false) };
        offer.at = known.setup.clock.uptime();
        Ok(known.work(block)?.is_none())
    }

    /// Takes a missing block and all above it out of the index, as a restart would, so that a
    /// lighter branch which can be had becomes the best header's.
    pub fn abandon(
        &mut self,
        index: &mut Index,
        intake: &mut Intake,
        block: BlockKey,
        now: Duration,
    ) {
        let Some(missing) = index.get(&block).filter(|entry| entry.location.is_none()) else {
            return;
        };
        let (max_bytes, parent) = (missing.limits.data, missing.parent());
        let branch = index.descendants(block, |_| true);
        if branch.iter().any(|block| intake.queue.contains(block)) {
            return;
        }
        log::warn!("no peer supplies {block}, so its branch is set aside until one does");
        let work = branch.iter().map(|block| index.work(block)).max().unwrap_or_default();
        for above in branch.iter().rev() {
            let stored = index.get(above).and_then(|at| Some((at.row(), at.location?)));
            index.waiting.extend(stored.map(|stored| (*above, stored)));
            index.remove(above);
            intake.held.release(above);
        }
        self.0.insert(block, Offer { max_bytes, parent, work, at: now });
        if self.0.len() > WITHHELD_KEPT {
            self.0.pop_first();
        }
    }

    /// Stands while the tip would move to an abandoned branch, if it could be had.
    pub fn warning(&self, index: &Index) -> Option<Warning> {
        let (block, _) = self.0.iter().find(|(block, offer)| {
            let leads = offer.parent == index.tip || index.clears_margin(offer.work, &index.tip);
            let is_invalid = index.marks().contains(&block.id)
                || index.get(&offer.parent).is_some_and(|parent| parent.invalid.is_some());
            leads && !is_invalid && index.get(block).is_none()
        })?;
        Some(Cause::MissingBlock.warning(format!(
            "no peer supplies {block}, whose branch has more work than the tip; add a peer that has it, \
             or `ting import` it"
        )))
    }

    /// The blocks to fetch alone: those whose frames no longer read back, and withheld ones.
    pub fn singles(&self, known: &Known<'_>, intake: &Intake) -> Result<Vec<Want>> {
        let mut singles = vec![];
        let unreadable: Vec<_> = known.reader.blocks.unreadable().blocks().take(SINGLES).collect();
        for block in unreadable {
            if !intake.queue.contains(&block) && known.view()?.stored(&block)?.is_some() {
                singles.push(Want { block, max_bytes: known.view()?.location(&block)?.length });
            }
        }
        let now = known.setup.clock.uptime();
        let offered = self.0.iter().rev().filter(|(_, offer)| now < offer.at + OFFER_LIFE);
        let want = |(&block, offer): (_, &Offer)| Want { block, max_bytes: offer.max_bytes };
        singles.extend(offered.take(SINGLES).map(want));
        Ok(singles)
    }
}

/// The missing bodies on the way to `best`, lowest first.
pub(super) fn missing(index: &Index, intake: &Intake, best: BlockKey) -> Vec<Want> {
    // A branch that ends in a held block is stored when it overtakes the tip, and no sooner.
    let ends_held = intake.held.body(&best).is_some();
    let lowest = index.connectable(best).height + 1;
    let mut next = index.ancestor(best, lowest + BODY_WINDOW - 1);
    let mut wanted = vec![];
    for (&block, entry) in index.between(lowest, next.height).rev() {
        if block != next {
            continue;
        }
        next = entry.parent();
        let at_hand = entry.location.is_some()
            || intake.queue.is_appending(&block)
            || (ends_held && intake.held.body(&block).is_some());
        if !at_hand {
            wanted.push(Want { block, max_bytes: entry.limits.data });
        }
    }
    wanted.reverse();
    wanted
}
