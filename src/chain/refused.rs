//! Branches above a failed or a marked block. They can be of any length, so only the far end of
//! each is kept: for the warning about a failed branch, and for `reconsider` to find its foot.

use std::collections::VecDeque;
use std::num::NonZeroUsize;

use lru::LruCache;

use super::Chain;
use super::accept::Refusal;
use super::headers::{Front, Keyed};
use super::index::{Bar, Class};
use super::lineage::{Known, Lineage};
use crate::error::Result;
use crate::protocol::{BlockId, Header, Work, check_clock};
use crate::store::BlockKey;
use crate::warning::{Cause, Warning};

/// A failed branch with more than this many blocks of work over the tip needs the operator.
const FAILED_LEAD_BLOCKS: u64 = 6;
const BRANCHES: usize = 64;
const LINKS: NonZeroUsize = NonZeroUsize::new(8_192).unwrap();

pub(super) struct Refused {
    /// The one extended last comes last.
    branches: VecDeque<Branch>,
    /// For the blocks refused last: the parent, and the failed or marked block below.
    links: LruCache<BlockId, (BlockId, BlockId)>,
}

struct Branch {
    /// The block that failed or is marked.
    invalid: BlockKey,
    top: BlockKey,
    front: Front,
}

impl Default for Refused {
    fn default() -> Self {
        Self { branches: VecDeque::new(), links: LruCache::sparse(LINKS) }
    }
}

impl Refused {
    /// Notes a block that is not indexed, and was refused because of `invalid`.
    pub fn link(&mut self, block: BlockId, parent: BlockId, invalid: BlockId) {
        self.links.put(block, (parent, invalid));
    }

    /// The invalid block that this one was refused for.
    pub fn invalid_below(&self, block: &BlockId) -> Option<BlockId> {
        self.links.peek(block).map(|(_, invalid)| *invalid)
    }

    /// Each block that is remembered, with the nearest one that is known to lie below it.
    pub fn links(&self) -> impl Iterator<Item = (BlockId, BlockId)> {
        let tops = self.branches.iter().filter(|branch| branch.top != branch.invalid);
        let tops = tops.map(|branch| (branch.top.id, branch.invalid.id));
        tops.chain(self.links.iter().map(|(block, &(parent, invalid))| {
            (
                *block,
                if *block == invalid || self.links.contains(&parent) { parent } else { invalid },
            )
        }))
    }
}

impl Chain {
    /// Why a branch that starts at `invalid` is refused, if it still is.
    fn refusal_of(&self, invalid: &BlockKey) -> Option<Refusal> {
        let marked = self.index.marks().contains(&invalid.id).then_some(Bar::Marked);
        marked.or(self.index.get(invalid).and_then(|entry| entry.bar)).map(Refusal::from)
    }

    /// Why a child of `parent` is refused, if that is the end of such a branch.
    pub(super) fn refusal_above(&self, parent: &BlockKey) -> Option<Refusal> {
        let branch = self.refused.branches.iter().find(|branch| branch.top == *parent)?;
        self.refusal_of(&branch.invalid)
    }

    /// Checks refused headers and counts their work. Returns the furthest block that is known above
    /// the same invalid one, unless the run could not be followed to its end.
    pub(super) fn follow_refused(&mut self, run: &[Keyed]) -> Result<Option<BlockKey>> {
        let Some(((first, header), (last, _))) = run.first().zip(run.last()) else {
            return Ok(None);
        };
        let Some(mut branch) = self.take_branch(*first, BlockKey::parent_of(header))? else {
            run.iter().for_each(|(key, header)| self.refused.link(key.id, header.parent, first.id));
            return Ok(None);
        };
        let (genesis, now_ms) = (&self.setup.network.genesis, self.setup.clock.time_ms());
        for (key, header) in run {
            if check_clock(header, now_ms)
                .and_then(|()| branch.front.advance(genesis, key, header))
                .is_err()
            {
                break;
            }
            branch.top = *key;
            self.refused.link(key.id, header.parent, branch.invalid.id);
        }
        let (invalid, followed) = (branch.invalid, branch.top == *last);
        self.keep_branch(branch);
        let above =
            self.refused.branches.iter().filter(|branch| followed && branch.invalid == invalid);
        Ok(above.max_by_key(|branch| branch.front.work).map(|branch| branch.top))
    }

    /// The refused branch that ends in `parent`, or a new one from there if that block is known.
    fn take_branch(&mut self, first: BlockKey, parent: BlockKey) -> Result<Option<Branch>> {
        let branches = &mut self.refused.branches;
        if let Some(position) = branches.iter().position(|branch| branch.top == parent) {
            return Ok(branches.remove(position));
        }
        let known = Known::new(&self.index, self.store.reader());
        let Some(work) = known.work(&parent)? else { return Ok(None) };
        let sound = self.index.descend(parent, |entry| entry.bar.is_some());
        let invalid =
            if sound == parent { first } else { self.index.ancestor(parent, sound.height + 1) };
        Ok(Some(Branch {
            invalid,
            top: parent,
            front: Front { ancestry: known.ancestry(&parent)?, work },
        }))
    }

    /// To make room, the branch extended longest ago goes, but never the one of the warning.
    fn keep_branch(&mut self, branch: Branch) {
        self.refused.branches.retain(|other| other.top != branch.top);
        if branch.top.height >= branch.invalid.height {
            self.refused.branches.push_back(branch);
        }
        if self.refused.branches.len() > BRANCHES {
            let first = self.refused.branches.front().map(|branch| branch.top);
            let is_heaviest = self.heaviest_failed().map(|branch| branch.top) == first;
            self.refused.branches.remove(is_heaviest.into());
        }
    }

    /// Drops the branches that are no longer refused, and adds the heaviest that the index has
    /// above a failed block. The index may let go of it later.
    pub(super) fn review_refused(&mut self) -> Result<()> {
        let mut branches = std::mem::take(&mut self.refused.branches);
        branches.retain(|branch| self.refusal_of(&branch.invalid).is_some());
        self.refused.branches = branches;
        let heaviest = self.index.side(Class::Failed).next();
        if let Some((_, top)) = heaviest
            && let Some(branch) = self.take_branch(top, top)?
        {
            self.keep_branch(branch);
        }
        Ok(())
    }

    fn heaviest_failed(&self) -> Option<&Branch> {
        let failed = |branch: &&Branch| self.refusal_of(&branch.invalid) == Some(Refusal::Failed);
        self.refused.branches.iter().filter(failed).max_by_key(|branch| branch.front.work)
    }

    /// The failed block under a branch that leads the tip by too much, and that branch's height.
    pub(super) fn leading_failure(&self) -> Option<(BlockKey, u64)> {
        let (branch, tip) = (self.heaviest_failed()?, self.index.get(&self.index.tip)?);
        let Header { target, .. } = &tip.header;
        let leads =
            branch.front.work > tip.work + Work::of(target).percent(100 * FAILED_LEAD_BLOCKS);
        leads.then_some((branch.invalid, branch.top.height))
    }

    pub(super) fn failed_branch_warning(&self) -> Option<Warning> {
        let (failed, height) = self.leading_failure()?;
        Some(Cause::FailedBranch.warning(format!(
            "a branch that failed validation here, at {failed}, reaches height {height} and has over \
             {FAILED_LEAD_BLOCKS} blocks of work more than the tip: either most of the work goes to an \
             invalid branch, or this node follows other rules than the network. After an upgrade, \
             `ting reconsider {}` tries it again",
            failed.id
        )))
    }
}
