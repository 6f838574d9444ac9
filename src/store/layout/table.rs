//! The tables. `docs/storage.md` gives the bytes of their rows.

use serde::{Deserialize, Serialize};

use crate::store::engine::{MAX_TABLES, TableId};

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

// A table's number is stored in the keys of `value_parts`: new tables go at the end.
tables! {
    Metadata = "metadata",
    BlockLocations = "block_locations",
    Headers = "headers",
    OperatorMarks = "operator_marks",
    BlockLimits = "block_limits",
    SideBlocks = "side_blocks",
    Canonical = "canonical",
    Records = "records",
    RecordLengths = "record_lengths",
    MerkleNodes = "merkle_nodes",
    BlockChanges = "block_changes",
    BlockRedo = "block_redo",
    RedoBlocks = "redo_blocks",
    ValueParts = "value_parts",
    TransactionOccurrences = "transaction_occurrences",
    ProgramEvents = "program_events",
    ProgramEventTopics = "program_event_topics",
    BlockHeights = "block_heights",
}

const _: () = assert!(Table::ALL.len() <= MAX_TABLES);

impl TableId for Table {
    fn number(self) -> usize {
        self as usize
    }

    fn name(self) -> &'static str {
        self.name()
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
