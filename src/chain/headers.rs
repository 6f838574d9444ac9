//! Headers first. A peer's headers are indexed only once their chain has overtaken the best header.
//!
//! A chain that needs several runs of headers for that is read twice. The first pass checks each
//! run and keeps only its last id, a waypoint. The second indexes the runs that end in those
//! waypoints, so a peer cannot show a heavy chain and then deliver a cheap one.

use std::collections::VecDeque;

use super::Chain;
use super::accept::{Refusal, Source};

use super::lineage::{Known, Lineage};
use crate::error::Result;
use crate::protocol::{Ancestry, Genesis, Header, HeaderError, MEDIAN_SPAN, Work, check_clock};
use crate::store::{BlockKey, Status};

/// Headers are not indexed further than this above the stored part of their branch.
const HEADER_WINDOW: u64 = 32_768;
/// With full runs, a fork of 16 million blocks.
const MAX_WAYPOINTS: usize = 8_192;

pub(super) type Keyed = (BlockKey, Header);

/// The end of a chain of checked headers, with all that it takes to check the next.
#[derive(Debug, Clone)]
pub(super) struct Front {
    pub ancestry: Ancestry,
    pub work: Work,
}

impl Front {
    /// Applies the header rules to the next header, and moves on to it if it passes.
    pub fn advance(
        &mut self,
        genesis: &Genesis,
        key: &BlockKey,
        header: &Header,
    ) -> Result<(), HeaderError> {
        let ancestry = &mut self.ancestry;
        ancestry.check(genesis, header, &key.id)?;
        ancestry.times_ms.truncate(MEDIAN_SPAN - 1);
        ancestry.times_ms.insert(0, header.time_ms);
        ancestry.parent = header.clone();
        self.work = self.work + Work::of(&header.target);
        Ok(())
    }
}

/// One or more headers, each the parent of the next.
#[derive(Debug, Clone)]
pub struct HeaderRun(Vec<Keyed>);

impl HeaderRun {
    pub fn new(headers: Vec<Header>) -> Option<Self> {
        let keyed = |header: Header| (BlockKey::of(&header, header.id()), header);
        let run: Vec<_> = headers.into_iter().map(keyed).collect();
        let linked = run.windows(2).all(|pair| BlockKey::parent_of(&pair[1].1) == pair[0].0);
        (linked && !run.is_empty()).then_some(Self(run))
    }
}

/// All that is kept of a chain that is not indexed yet. It comes back with the next run.
#[derive(Debug, Clone)]
pub struct UnindexedChain {
    /// The known block that the chain starts from.
    anchor: BlockKey,
    waypoints: VecDeque<BlockKey>,
    /// `None` in the second pass.
    front: Option<Box<Front>>,
}

/// What became of a run of headers.
#[derive(Debug, Clone)]
pub enum Followed {
    /// The index has them up to `last`. `grew` unless it had all of them before.
    Indexed {
        last: BlockKey,
        grew: bool,
    },
    /// They are sound, but their chain has not overtaken the best header by `last`.
    Lighter {
        last: BlockKey,
        unindexed: UnindexedChain,
    },
    /// Their chain did overtake it, and is wanted again from the child of `after` on.
    Again {
        after: BlockKey,
        unindexed: UnindexedChain,
    },
    /// They cannot be taken now, which is nobody's fault.
    Later,
    Refused(BlockKey, Refusal),
    /// As `Refused`, for sound headers above an invalid block. Their work counts, so those after
    /// `furthest` are wanted too, or else those after `last`.
    AboveInvalid {
        block: BlockKey,
        refusal: Refusal,
        last: BlockKey,
        furthest: BlockKey,
    },
}

impl Chain {
    pub fn accept_headers(
        &mut self,
        run: &HeaderRun,
        unindexed: Option<UnindexedChain>,
    ) -> Result<Followed> {
        let best = self.best_header();
        let obstacle = self.obstacle(&run.0)?;
        let sound = &run.0[..obstacle.as_ref().map_or(run.0.len(), |(position, _)| *position)];
        let followed = self.follow(sound, unindexed)?;
        self.shed(best);
        match (followed, obstacle) {
            (followed @ (Followed::Again { .. } | Followed::Refused(..)), _) | (followed, None) => {
                Ok(followed)
            }
            (_, Some((position, Followed::Refused(_, refusal)))) => {
                self.refuse_run(&run.0[position..], refusal)
            }
            (_, Some((_, outcome))) => Ok(outcome),
        }
    }

    fn refuse_run(&mut self, run: &[Keyed], refusal: Refusal) -> Result<Followed> {
        let ((block, header), last) = (&run[0], run[run.len() - 1].0);
        if let Refusal::Header(_) = refusal {
            // A header counts as a sign of a wrong clock only if nothing else is wrong with it.
            return Ok(match self.check_header(*block, header, Source::Requested)? {
                Err(fault @ Refusal::Header(_)) => Followed::Refused(*block, fault),
                _ => Followed::Refused(*block, refusal),
            });
        }
        Ok(match self.follow_refused(run)? {
            Some(furthest) => Followed::AboveInvalid { block: *block, refusal, last, furthest },
            None => Followed::Refused(*block, refusal),
        })
    }

    /// Whether the best header is as far ahead of the stored blocks as it may be.
    pub(super) fn header_window_is_full(&self) -> bool {
        self.is_a_window_ahead(self.best_header())
    }

    fn is_a_window_ahead(&self, block: BlockKey) -> bool {
        block.height - self.index.connectable(block).height >= HEADER_WINDOW
    }

    /// The first header that cannot be taken whatever its work, and why.
    fn obstacle(&mut self, run: &[Keyed]) -> Result<Option<(usize, Followed)>> {
        let now_ms = self.setup.clock.time_ms();
        for (position, (key, header)) in run.iter().enumerate() {
            let parent = (position == 0).then(|| BlockKey::parent_of(header));
            let bar = self.index.get(key).or_else(|| self.index.get(&parent?)).and_then(|e| e.bar);
            let refusal = match bar {
                _ if self.index.marks().contains(&key.id) => Some(Refusal::Marked),
                Some(bar) => Some(bar.into()),
                None => parent.and_then(|parent| self.refusal_above(&parent)),
            };
            let refusal = refusal.or(check_clock(header, now_ms).err().map(Refusal::Header));
            if let Some(refusal) = refusal {
                return Ok(Some((position, Followed::Refused(*key, refusal))));
            }
            if self.is_offered_withheld(key)? {
                return Ok(Some((position, Followed::Later)));
            }
        }
        Ok(None)
    }

    fn follow(
        &mut self,
        mut run: &[Keyed],
        mut unindexed: Option<UnindexedChain>,
    ) -> Result<Followed> {
        let Some(&(last, _)) = run.last() else { return Ok(Followed::Later) };
        let indexed_before = self.index.len();
        if let Some(mut unindexed) = unindexed.take_if(|unindexed| unindexed.front.is_none()) {
            let is_waypoint = |(key, _): &Keyed| unindexed.waypoints.binary_search(key).is_ok();
            let Some(end) = run.iter().rposition(is_waypoint) else { return Ok(Followed::Later) };
            if let Some(refused) = self.index_run(&run[..=end])? {
                return Ok(refused);
            }
            let after = run[end].0;
            unindexed.waypoints.retain(|waypoint| waypoint.height > after.height);
            if !unindexed.waypoints.is_empty() {
                return Ok(Followed::Again { after, unindexed });
            }
        }

        let known = Known::new(&self.index, self.store.reader());
        unindexed.take_if(|unindexed| {
            unindexed.waypoints.back() != Some(&BlockKey::parent_of(&run[0].1))
        });
        while let [(key, _), rest @ ..] = run
            && known.work(key)?.is_some()
        {
            (run, unindexed) = (rest, None);
        }
        let Some((first, header)) = run.first() else {
            return Ok(Followed::Indexed { last, grew: self.index.len() > indexed_before });
        };
        let parent = BlockKey::parent_of(header);
        let mut unindexed = match (unindexed, known.work(&parent)?) {
            (Some(unindexed), _) => unindexed,
            (None, Some(work)) => {
                let front = Some(Box::new(Front { ancestry: known.ancestry(&parent)?, work }));
                UnindexedChain { anchor: parent, waypoints: VecDeque::new(), front }
            }
            (None, None) => {
                return Ok(Followed::Refused(*first, Refusal::UnknownParent(parent.id)));
            }
        };
        drop(known);

        let best = self.best_header();
        if self.is_a_window_ahead(parent) {
            return Ok(Followed::Later);
        }
        let Some(mut front) = unindexed.front.take() else { return Ok(Followed::Later) };
        for (key, header) in run {
            if let Err(error) = front.advance(&self.setup.network.genesis, key, header) {
                return Ok(Followed::Refused(*key, error.into()));
            }
        }
        unindexed.waypoints.push_back(last);
        Ok(match (front.work > self.work(&best), unindexed.waypoints.len()) {
            (true, 1) => self.index_run(run)?.unwrap_or(Followed::Indexed { last, grew: true }),
            (true, _) => Followed::Again { after: unindexed.anchor, unindexed },
            (false, MAX_WAYPOINTS..) => Followed::Later,
            (false, _) => Followed::Lighter {
                last,
                unindexed: UnindexedChain { front: Some(front), ..unindexed },
            },
        })
    }

    /// `None` if all of them are in the index afterwards.
    fn index_run(&mut self, run: &[Keyed]) -> Result<Option<Followed>> {
        for (key, header) in run {
            if Known::new(&self.index, self.store.reader()).work(key)?.is_none()
                && let Err(refusal) = self.index_header(*key, header, Source::Requested)?
            {
                return Ok(Some(Followed::Refused(*key, refusal)));
            }
        }
        Ok(None)
    }

    /// Drops the bare headers of a branch that another has overtaken.
    fn shed(&mut self, mut block: BlockKey) {
        if block == self.best_header() {
            return;
        }
        while let Some(entry) = self.index.get(&block)
            && entry.status == Status::Header
            && self.index.children(&block).next().is_none()
            && self.held.body(&block).is_none()
            && !self.intake.is_appending(&block)
        {
            let parent = entry.parent();
            self.index.remove(&std::mem::replace(&mut block, parent));
        }
    }
}
