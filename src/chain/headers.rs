//! Headers first. A peer's headers are indexed only once their chain has overtaken the best header.
//!
//! A chain that needs several runs of headers for that is read twice. The first pass checks each
//! run and keeps only its last id, a waypoint. The second indexes the runs that end in those
//! waypoints, so a peer cannot show a heavy chain and then deliver a cheap one.

use std::collections::VecDeque;

use super::bodies::{self, Withheld};
use super::index::Index;
use super::intake::{Intake, Refusal, Source};
use super::known::Known;
use super::peers::{Followed, HeaderRun, Keyed, Needs, UnindexedChain};
use crate::error::Result;
use crate::protocol::check_clock;
use crate::store::{BlockKey, Status};

/// Headers are not indexed further than this above the stored part of their branch.
const HEADER_WINDOW: u64 = 32_768;
/// With full runs, a fork of 16 million blocks.
const MAX_WAYPOINTS: usize = 8_192;

#[derive(Default)]
pub(super) struct HeaderSync {
    pub withheld: Withheld,
}

impl HeaderSync {
    pub fn accept(
        &mut self,
        index: &mut Index,
        intake: &mut Intake,
        HeaderRun(run): &HeaderRun,
        unindexed: Option<UnindexedChain>,
    ) -> Result<Followed> {
        let best = index.best_header();
        let obstacle = self.obstacle(&intake.known(index), intake, run)?;
        let sound = &run[..obstacle.as_ref().map_or(run.len(), |(position, _)| *position)];
        let followed = follow(index, intake, sound, unindexed)?;
        drop_overtaken(index, intake, best);
        match (followed, obstacle) {
            (followed @ (Followed::Again { .. } | Followed::Refused(..)), _) | (followed, None) => {
                Ok(followed)
            }
            (_, Some((position, Followed::Refused(_, refusal)))) => {
                refuse_run(index, intake, &run[position..], refusal)
            }
            (_, Some((_, outcome))) => Ok(outcome),
        }
    }

    /// No body is wanted unless the chain `is_storing`.
    pub fn needs(&self, index: &Index, intake: &Intake, is_storing: bool) -> Result<Needs> {
        let (best, known) = (index.best_header(), intake.known(index));
        Ok(Needs {
            best_work: index.work(&best),
            locator: locator(&known, best)?,
            headers_full: is_a_window_ahead(index, best),
            wanted: if is_storing { bodies::missing(index, intake, best) } else { vec![] },
            singles: if is_storing { self.withheld.singles(&known, intake)? } else { vec![] },
        })
    }

    /// The first header that cannot be taken whatever its work, and why.
    fn obstacle(
        &mut self,
        known: &Known<'_>,
        intake: &Intake,
        run: &[Keyed],
    ) -> Result<Option<(usize, Followed)>> {
        let (index, now_ms) = (known.index, known.setup.clock.time_ms());
        for (position, (key, header)) in run.iter().enumerate() {
            let parent = (position == 0).then(|| BlockKey::parent_of(header));
            let invalid = index.get(key).or_else(|| index.get(&parent?)).and_then(|e| e.invalid);
            let refusal = match invalid {
                _ if index.marks().contains(&key.id) => Some(Refusal::Marked),
                Some(invalid) => Some(invalid.into()),
                None => parent.and_then(|parent| intake.refused.refusal_above(index, &parent)),
            };
            let refusal = refusal.or(check_clock(header, now_ms).err().map(Refusal::Header));
            if let Some(refusal) = refusal {
                return Ok(Some((position, Followed::Refused(*key, refusal))));
            }
            if self.withheld.is_offered(known, key)? {
                return Ok(Some((position, Followed::Later)));
            }
        }
        Ok(None)
    }
}

fn refuse_run(
    index: &Index,
    intake: &mut Intake,
    run: &[Keyed],
    refusal: Refusal,
) -> Result<Followed> {
    let ((block, header), last) = (&run[0], run[run.len() - 1].0);
    if let Refusal::Header(_) = refusal {
        // A header counts as a sign of a wrong clock only if nothing else is wrong with it.
        return Ok(match intake.check_header(index, *block, header, Source::Requested)? {
            Err(fault @ Refusal::Header(_)) => Followed::Refused(*block, fault),
            _ => Followed::Refused(*block, refusal),
        });
    }
    Ok(match intake.follow_refused(index, run)? {
        Some(furthest) => Followed::AboveInvalid { block: *block, refusal, last, furthest },
        None => Followed::Refused(*block, refusal),
    })
}

fn is_a_window_ahead(index: &Index, block: BlockKey) -> bool {
    block.height - index.connectable(block).height >= HEADER_WINDOW
}

fn locator(known: &Known<'_>, best: BlockKey) -> Result<Vec<BlockKey>> {
    let (mut locator, mut block, mut gap) = (vec![best], best, 1u64);
    while block.height > 0 {
        let height = block.height.saturating_sub(gap);
        block = match known.index.ancestor(block, height) {
            ancestor if ancestor.height == height => ancestor,
            _ => known.view()?.canonical_at(height)?,
        };
        locator.push(block);
        gap = gap.saturating_mul(if locator.len() > 4 { 4 } else { 1 });
    }
    Ok(locator)
}

fn follow(
    index: &mut Index,
    intake: &Intake,
    mut run: &[Keyed],
    mut unindexed: Option<UnindexedChain>,
) -> Result<Followed> {
    let Some(&(last, _)) = run.last() else { return Ok(Followed::Later) };
    let indexed_before = index.len();
    if let Some(mut unindexed) = unindexed.take_if(|unindexed| unindexed.end.is_none()) {
        let is_waypoint = |(key, _): &Keyed| unindexed.waypoints.binary_search(key).is_ok();
        let Some(end) = run.iter().rposition(is_waypoint) else { return Ok(Followed::Later) };
        if let Some(refused) = index_run(index, intake, &run[..=end])? {
            return Ok(refused);
        }
        let after = run[end].0;
        unindexed.waypoints.retain(|waypoint| waypoint.height > after.height);
        if !unindexed.waypoints.is_empty() {
            return Ok(Followed::Again { after, unindexed });
        }
    }

    let known = intake.known(index);
    unindexed
        .take_if(|unindexed| unindexed.waypoints.back() != Some(&BlockKey::parent_of(&run[0].1)));
    while let [(key, _), rest @ ..] = run
        && known.work(key)?.is_some()
    {
        (run, unindexed) = (rest, None);
    }
    let Some((first, header)) = run.first() else {
        return Ok(Followed::Indexed { last, grew: index.len() > indexed_before });
    };
    let parent = BlockKey::parent_of(header);
    let mut unindexed = match (unindexed, known.end_at(&parent)?) {
        (Some(unindexed), _) => unindexed,
        (None, Some(end)) => {
            UnindexedChain { anchor: parent, waypoints: VecDeque::new(), end: Some(Box::new(end)) }
        }
        (None, None) => {
            return Ok(Followed::Refused(*first, Refusal::UnknownParent(parent.id)));
        }
    };

    let best = index.best_header();
    if is_a_window_ahead(index, parent) {
        return Ok(Followed::Later);
    }
    let Some(mut end) = unindexed.end.take() else { return Ok(Followed::Later) };
    for (key, header) in run {
        if let Err(error) = end.advance(&known.setup.network.genesis, key, header) {
            return Ok(Followed::Refused(*key, error.into()));
        }
    }
    drop(known);
    unindexed.waypoints.push_back(last);
    Ok(match (end.work > index.work(&best), unindexed.waypoints.len()) {
        (true, 1) => {
            index_run(index, intake, run)?.unwrap_or(Followed::Indexed { last, grew: true })
        }
        (true, _) => Followed::Again { after: unindexed.anchor, unindexed },
        (false, MAX_WAYPOINTS..) => Followed::Later,
        (false, _) => {
            Followed::Lighter { last, unindexed: UnindexedChain { end: Some(end), ..unindexed } }
        }
    })
}

/// `None` if all of them are in the index afterwards.
fn index_run(index: &mut Index, intake: &Intake, run: &[Keyed]) -> Result<Option<Followed>> {
    for (key, header) in run {
        if intake.known(index).work(key)?.is_none()
            && let Some(refusal) = intake.index_header(index, *key, header, Source::Requested)?
        {
            return Ok(Some(Followed::Refused(*key, refusal)));
        }
    }
    Ok(None)
}

/// Drops the bare headers of a branch that another has overtaken.
fn drop_overtaken(index: &mut Index, intake: &Intake, mut block: BlockKey) {
    if block == index.best_header() {
        return;
    }
    while let Some(entry) = index.get(&block)
        && entry.status == Status::Header
        && index.children(&block).next().is_none()
        && intake.held.body(&block).is_none()
        && !intake.queue.is_appending(&block)
    {
        let parent = entry.parent();
        index.remove(&std::mem::replace(&mut block, parent));
    }
}
