//! A step: all that one database transaction is to do, as plain data.

use std::collections::BTreeMap;

use super::blocks::{Cursor, SyncedFrame};
use super::history::History;
use super::rows::{BlockKey, Fills, HeaderRow, Marks, Origin, Reorganization};
use super::view::Reader;
use crate::error::StorageError;
use crate::execute::Effects;
use crate::protocol::{Hash, Limits};

/// Asked often during a long step, from any of its threads.
pub type Signal<'a> = &'a (dyn Fn() -> bool + Sync);

#[derive(Default)]
pub struct Step {
    /// Frames to index. One of a block that is stored already takes its old frame's place.
    pub frames: BTreeMap<BlockKey, SyncedFrame>,
    /// The rows of new blocks, and of those whose status changes.
    pub headers: BTreeMap<BlockKey, HeaderRow>,
    /// All of the operator's marks, if they change.
    pub marks: Option<Marks>,
    pub action: Action,
    /// The free space that the step has to leave, or else be given up.
    pub reserve_bytes: Option<u64>,
    /// A frame that recovery has yet to index. The cursor stays before it.
    pub unindexed: Option<Cursor>,
    pub moving_from: Option<Origin>,
    /// The report of a reorganization that this step ends.
    pub reorganization: Option<Reorganization>,
}

#[derive(Default)]
pub enum Action {
    #[default]
    None,
    Execute(Box<Executed>),
    /// Newest first. The step may end early, to stay within its memory.
    Disconnect(Vec<Crossing>),
    /// Oldest first. The step may end early too.
    Redo(Vec<Crossing>),
    /// Moves the settled height, up or down.
    Settle {
        height: u64,
    },
    /// Drops undo and redo data up to and including a height.
    Prune {
        height: u64,
    },
    /// Removes all that is stored of these side blocks.
    Forget(Vec<BlockKey>),
    /// Drops a block's redo data, so that it is executed again.
    DropRedo(BlockKey),
    /// Takes the undo data of these canonical blocks, newest first, from a replay's database.
    CopyUndo {
        from: Reader,
        blocks: Vec<BlockKey>,
    },
    Fill(Box<Fill>),
}

/// A run of blocks on top of the tip. They are valid if the claims in their effects hold.
#[derive(Default)]
pub struct Executed {
    pub blocks: Vec<BlockKey>,
    /// Those that each ran under.
    pub limits: Vec<Limits>,
    pub effects: Effects,
    pub history: History,
}

/// A block to disconnect or to connect again, and where that must lead.
#[derive(Debug, Clone, Copy)]
pub struct Crossing {
    pub block: BlockKey,
    pub tip: BlockKey,
    pub state_root: Hash,
}

/// Rows for tables that were found missing.
#[derive(Default)]
pub struct Fill {
    pub side_blocks: Vec<BlockKey>,
    pub limits: Vec<(BlockKey, Limits)>,
    pub history: History,
    pub left: Fills,
}

/// A block's effects, or its undo or redo data, did not lead where they should. Nothing was committed.
#[derive(Debug)]
pub struct Unusable {
    pub block: BlockKey,
    pub cause: StorageError,
}
