//! A step: all that one database transaction is to do, as plain data.

use std::collections::BTreeMap;

use super::format_1::Older;
use super::history::History;
use super::rows::{Fills, HeaderRow, Marks, Move, Reorganization};
use super::view::Reader;
use crate::error::StorageError;
use crate::execute::Effects;
use crate::protocol::{ChainId, Hash, Limits};
use crate::store::blocks::{Cursor, SyncedFrame};
use crate::store::key::BlockKey;

/// A number of frames, counted in the order that they are appended.
pub type Ticket = u64;

/// The frames that are synced and not yet indexed. The next commit indexes them, whatever its step.
#[derive(Default)]
pub struct NewFrames {
    /// One of a block that is stored already takes its old frame's place.
    pub frames: BTreeMap<BlockKey, SyncedFrame>,
    /// The rows of the blocks that are new.
    pub headers: BTreeMap<BlockKey, HeaderRow>,
    /// How many frames have been appended and synced in all.
    pub ticket: Ticket,
    /// A frame that recovery has yet to index. The cursor stays before it.
    pub cursor_limit: Option<Cursor>,
}

#[derive(Default)]
pub struct Step {
    pub action: Action,
    /// The rows of the blocks whose status changes.
    pub statuses: BTreeMap<BlockKey, HeaderRow>,
    /// The move that is under way afterwards.
    pub current_move: Option<Move>,
    /// The free space that the step has to leave, or else be given up.
    pub reserve_bytes: Option<u64>,
}

#[derive(Default)]
pub enum Action {
    #[default]
    None,
    Execute(Box<Executed>),
    /// Newest first. The step may end early, to stay within its memory.
    Disconnect(Vec<TipChange>),
    /// Oldest first. The step may end early too.
    Redo(Vec<TipChange>),
    /// With a report, if the move replaced blocks.
    EndMove(Option<Reorganization>),
    /// Replaces all of the operator's marks.
    Mark(Marks),
    /// Moves the settled height, up or down.
    Settle(u64),
    /// Drops undo and redo data up to and including a height.
    Prune(u64),
    /// Removes all that is stored of these side blocks.
    Forget(Vec<BlockKey>),
    /// The same, for one whose frame no longer reads back.
    ForgetUnreadable(BlockKey),
    /// Drops a block's redo data, so that it is executed again.
    DropRedo(BlockKey),
    /// Takes the undo data of these canonical blocks, newest first, from a replay's database.
    CopyUndo(Reader, Vec<BlockKey>),
    /// The first step of a new database.
    CreateTables(ChainId),
    /// The only step of a database that takes over the contents of one in an older format.
    Convert(Box<Older>),
    /// Makes the tables that were found missing, and notes that they must be filled.
    RestoreTables(Fills),
    Fill(Box<Fill>),
}

impl Step {
    /// Whether it may be given up for an operator. One block has to be written some time,
    /// however long that takes.
    pub fn may_give_way(&self) -> bool {
        match &self.action {
            Action::Execute(executed) => executed.blocks.len() > 1,
            action => matches!(action, Action::Convert(_)),
        }
    }

    /// About what it holds.
    pub fn memory_bytes(&self) -> usize {
        let Action::Execute(executed) = &self.action else { return 0 };
        executed.effects.memory_bytes() + executed.history.memory_bytes()
    }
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

/// A block to disconnect or to connect again, and the tip and root that this must lead to.
#[derive(Debug, Clone, Copy)]
pub struct TipChange {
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

/// A block's effects, or its undo or redo data, did not lead where they should.
#[derive(Debug)]
pub struct Unusable {
    pub block: BlockKey,
    pub cause: StorageError,
}
