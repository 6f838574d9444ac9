//! Branches above a failed or a marked block. They can be of any length, so only the far end of
//! each is kept: for the warning about a failed branch, and for `reconsider` to find the invalid block.

use std::collections::VecDeque;
use std::num::NonZeroUsize;

use lru::LruCache;

use super::arrival::Refusal;
use crate::chain::index::{Class, Index, Invalid};
use crate::chain::known::{BranchEnd, Known};
use crate::error::Result;
use crate::protocol::{BlockId, Header, Work, check_clock};
use crate::store::BlockKey;
use crate::warning::{Cause, Warning};

/// A failed branch with more than this many blocks of work over the tip needs the operator.
const FAILED_LEAD_BLOCKS: u64 = 6;
const BRANCHES: usize = 64;
const LINKS: NonZeroUsize = NonZeroUsize::new(8_192).unwrap();

pub(in crate::chain) struct Refused {
    /// The one extended last comes last.
    branches: VecDeque<Branch>,
    /// For the blocks refused last: the parent, and the failed or marked block below.
    links: LruCache<BlockId, (BlockId, BlockId)>,
}

struct Branch {
    /// The block that failed or is marked.
    invalid: BlockKey,
    top: BlockKey,
    end: BranchEnd,
}

impl Default for Refused {
    fn default() -> Self {
        Self { branches: VecDeque::new(), links: LruCache::sparse(LINKS) }
    }
}

impl Refused {
    /// Whether a block that is not indexed is marked, or is known to lie above one that is. If so,
    /// its children will be known too.
    pub fn link_if_marked(&mut self, index: &Index, block: BlockId, parent: BlockId) -> bool {
        let below = self.links.peek(&parent).map(|(_, invalid)| *invalid);
        let marked = [block, parent].into_iter().chain(below).find(|id| index.marks().contains(id));
        marked.inspect(|marked| _ = self.links.put(block, (parent, *marked))).is_some()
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

    /// Why a branch that starts at `invalid` is refused, if it still is.
    fn refusal_of(index: &Index, invalid: &BlockKey) -> Option<Refusal> {
        let marked = index.marks().contains(&invalid.id).then_some(Invalid::Marked);
        marked.or(index.get(invalid).and_then(|entry| entry.invalid)).map(Refusal::from)
    }

    /// Why a child of `parent` is refused, if that is the end of such a branch.
    pub fn refusal_above(&self, index: &Index, parent: &BlockKey) -> Option<Refusal> {
        let branch = self.branches.iter().find(|branch| branch.top == *parent)?;
        Self::refusal_of(index, &branch.invalid)
    }

    /// Checks refused headers and counts their work. Returns the furthest block that is known above
    /// the same invalid one, unless the run could not be followed to its end.
    pub fn follow(
        &mut self,
        known: &Known<'_>,
        run: &[(BlockKey, Header)],
    ) -> Result<Option<BlockKey>> {
        let Some(((first, header), (last, _))) = run.first().zip(run.last()) else {
            return Ok(None);
        };
        let Some(mut branch) = self.take_branch(known, *first, BlockKey::parent_of(header))? else {
            run.iter()
                .for_each(|(key, header)| _ = self.links.put(key.id, (header.parent, first.id)));
            return Ok(None);
        };
        let (genesis, now_ms) = (&known.setup.network.genesis, known.setup.clock.time_ms());
        for (key, header) in run {
            if check_clock(header, now_ms)
                .and_then(|()| branch.end.advance(genesis, key, header))
                .is_err()
            {
                break;
            }
            branch.top = *key;
            self.links.put(key.id, (header.parent, branch.invalid.id));
        }
        let (invalid, followed) = (branch.invalid, branch.top == *last);
        self.keep_branch(known.index, branch);
        let above = self.branches.iter().filter(|branch| followed && branch.invalid == invalid);
        Ok(above.max_by_key(|branch| branch.end.work).map(|branch| branch.top))
    }

    /// The refused branch that ends in `parent`, or a new one from there if that block is known.
    fn take_branch(
        &mut self,
        known: &Known<'_>,
        first: BlockKey,
        parent: BlockKey,
    ) -> Result<Option<Branch>> {
        let branches = &mut self.branches;
        if let Some(position) = branches.iter().position(|branch| branch.top == parent) {
            return Ok(branches.remove(position));
        }
        let (Some(end), index) = (known.end_at(&parent)?, known.index) else { return Ok(None) };
        let sound = index.descend(parent, |entry| entry.invalid.is_some());
        let invalid =
            if sound == parent { first } else { index.ancestor(parent, sound.height + 1) };
        Ok(Some(Branch { invalid, top: parent, end }))
    }

    /// To make room, the branch extended longest ago goes, but never the one of the warning.
    fn keep_branch(&mut self, index: &Index, branch: Branch) {
        self.branches.retain(|other| other.top != branch.top);
        if branch.top.height >= branch.invalid.height {
            self.branches.push_back(branch);
        }
        if self.branches.len() > BRANCHES {
            let first = self.branches.front().map(|branch| branch.top);
            let is_heaviest = self.heaviest_failed(index).map(|branch| branch.top) == first;
            self.branches.remove(is_heaviest.into());
        }
    }

    /// Drops the branches that are no longer refused, and adds the heaviest that the index has
    /// above a failed block. The index may let go of it later.
    pub fn review(&mut self, known: &Known<'_>) -> Result<()> {
        let index = known.index;
        self.branches.retain(|branch| Self::refusal_of(index, &branch.invalid).is_some());
        let heaviest = index.side(Class::Failed).next();
        if let Some((_, top)) = heaviest
            && let Some(branch) = self.take_branch(known, top, top)?
        {
            self.keep_branch(known.index, branch);
        }
        Ok(())
    }

    fn heaviest_failed(&self, index: &Index) -> Option<&Branch> {
        let failed =
            |branch: &&Branch| Self::refusal_of(index, &branch.invalid) == Some(Refusal::Failed);
        self.branches.iter().filter(failed).max_by_key(|branch| branch.end.work)
    }

    /// The failed block under a branch that leads the tip by too much, and that branch's height.
    pub fn leading_failure(&self, index: &Index) -> Option<(BlockKey, u64)> {
        let (branch, tip) = (self.heaviest_failed(index)?, index.get(&index.tip)?);
        let Header { target, .. } = &tip.header;
        let leads = branch.end.work > tip.work + Work::of(target).percent(100 * FAILED_LEAD_BLOCKS);
        leads.then_some((branch.invalid, branch.top.height))
    }

    pub fn warning(&self, index: &Index) -> Option<Warning> {
        let (failed, height) = self.leading_failure(index)?;
        Some(Cause::FailedBranch.warning(format!(
            "a branch that failed validation here, at {failed}, reaches height {height} and has over \
             {FAILED_LEAD_BLOCKS} blocks of work more than the tip: either most of the work goes to an \
             invalid branch, or this node follows other rules than the network. After an upgrade, \
             `ting reconsider {}` tries it again",
            failed.id
        )))
    }
}
