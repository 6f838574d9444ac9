//! The tables. `docs/storage.md` gives the bytes of their rows.

use serde::{Deserialize, Serialize};

use crate::store::engine::{MAX_TABLES, TableId};
use crate::tree::Half;

macro_rules! tables {
    ($($variant:ident = $name:literal,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Table { $($variant,)* }

        impl Table {
            pub const ALL: [Self; [$($name,)*].len()] = [$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

// A table's number is in its rows' checksums: new tables go at the end. A forced commit writes the
// even ones on one thread and the odd ones on another, so neighbours should be of a size.
tables! {
    TreeLeft = "merkle_nodes_0",
    TreeRight = "merkle_nodes_1",
    RecordsLeft = "records_0",
    RecordsRight = "records_1",
    UndoLeft = "block_changes_0",
    UndoRight = "block_changes_1",
    RedoLeft = "block_redo_0",
    RedoRight = "block_redo_1",
    TransactionOccurrences = "transaction_occurrences",
    ProgramEventTopics = "program_event_topics",
    Headers = "headers",
    BlockHeights = "block_heights",
    BlockLocations = "block_locations",
    ProgramEvents = "program_events",
    BlockLimits = "block_limits",
    SideBlocks = "side_blocks",
    Canonical = "canonical",
    RedoBlocks = "redo_blocks",
    Metadata = "chain_metadata",
    OperatorMarks = "operator_marks",
}

const _: () = assert!(Table::ALL.len() < MAX_TABLES);

impl Table {
    pub fn tree(half: Half) -> Self {
        [Self::TreeLeft, Self::TreeRight][half as usize]
    }

    pub fn records(half: Half) -> Self {
        [Self::RecordsLeft, Self::RecordsRight][half as usize]
    }

    pub fn undo(half: Half) -> Self {
        [Self::UndoLeft, Self::UndoRight][half as usize]
    }

    pub fn redo(half: Half) -> Self {
        [Self::RedoLeft, Self::RedoRight][half as usize]
    }
}

impl TableId for Table {
    fn number(self) -> usize {
        self as usize
    }

    fn name(self) -> &'static str {
        self.name()
    }

    fn is_sealed(self) -> bool {
        true
    }
}

/// How much a table holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableSize {
    pub name: String,
    pub rows: u64,
    /// Of its keys and values.
    pub stored_bytes: u64,
    /// Of its pages.
    pub disk_bytes: u64,
}
