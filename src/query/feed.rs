//! The feed: the way from any stored block to the tip.

use serde::{Deserialize, Serialize};

use super::error::{Answer, Failure, Kind};
use super::page::{List, Page};
use crate::protocol::BlockId;
use crate::store::{BlockKey, View};

/// Whether a follower is to undo a block or to apply it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FeedKind {
    Disconnected,
    Connected,
}

/// One step of the way to the tip.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FeedItem {
    #[serde(rename = "type")]
    pub kind: FeedKind,
    pub height: u64,
    pub block: BlockId,
    /// Where a follower stands once it has undone a disconnected block.
    pub parent: BlockId,
}

fn unknown(id: BlockId) -> Failure {
    let message = format!(
        "block {id} is unknown here, or its branch is forgotten: resume after the newest block of \
         yours that /v1/blocks/ID shows as canonical, or leave `after` out to start from genesis"
    );
    Failure { resume_height: Some(0), ..Kind::NotFound.coded("unknown_block", message) }
}

/// What happened since the block `after`; everything from genesis on without one.
pub fn feed(view: &View, after: Option<BlockId>, page: &Page) -> Answer<List<FeedItem>> {
    let (limit, tip, mut items) = (page.limit()?, view.unmarked_tip()?, vec![]);
    let mut at = match page.cursor()?.or(after) {
        Some(id) => Some(view.find(&id)?.ok_or_else(|| unknown(id))?),
        None => None,
    };
    while items.len() < limit && at != Some(tip) {
        let (kind, block) = match at {
            Some(side) if !view.is_confirmed(&side)? => (FeedKind::Disconnected, side),
            _ => (FeedKind::Connected, view.canonical_at(at.map_or(0, |at| at.height + 1))?),
        };
        let header = view.stored(&block)?.ok_or_else(|| unknown(block.id))?.header;
        items.push(FeedItem { kind, height: block.height, block: block.id, parent: header.parent });
        at = Some(if kind == FeedKind::Connected { block } else { BlockKey::parent_of(&header) });
    }
    Ok(List::new(items, at.filter(|at| *at != tip).map(|at| at.id)))
}
