//! What peers bring the chain, what it answers, and what it needs from them next.

use std::collections::VecDeque;

use super::intake::{Accepted, Arrival, Refusal, Source};
use super::known::BranchEnd;
use crate::protocol::{Header, Work};
use crate::store::BlockKey;

pub(super) type Keyed = (BlockKey, Header);

#[derive(Debug, Default)]
pub struct PeerBatch {
    pub blocks: Vec<(Arrival, Source)>,
    pub headers: Vec<(HeaderRun, Option<UnindexedChain>)>,
    /// A wanted block that no peer supplies.
    pub abandon: Option<BlockKey>,
}

/// The answer to a [`PeerBatch`], item for item. It comes before the commit, so it acknowledges
/// nothing: peers hear of a block only through the summary.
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

/// One or more headers, each the parent of the next.
#[derive(Debug, Clone)]
pub struct HeaderRun(pub(super) Vec<Keyed>);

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
    pub(super) anchor: BlockKey,
    pub(super) waypoints: VecDeque<BlockKey>,
    /// `None` in the second pass.
    pub(super) end: Option<Box<BranchEnd>>,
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
