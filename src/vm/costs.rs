//! The cost table. Stored receipts depend on every number here, so none may change.
//!
//! A unit of compute stands for about 5 ns of the slowest use of what it pays for, which
//! `cargo bench --bench costs` measures.

use wasmparser::Operator;

// State accesses.
pub const STATE_READ: u64 = 1;
pub const STATE_WRITE: u64 = 2;
pub const STATE_CALL: u64 = 2;
pub const STATE_DEPLOY: u64 = 4;

// Instructions.
pub const SIMPLE: u64 = 1;
pub const BRANCH: u64 = 2;
pub const BRANCH_TABLE: u64 = 8;
pub const DIVIDE: u64 = 4;
/// Some processors take a slow path for subnormal numbers.
pub const FLOAT: u64 = 8;
/// A load can miss every cache, with the next one waiting for it.
pub const LOAD: u64 = 28;
pub const STORE: u64 = 8;
pub const CALL: u64 = 8;
pub const CALL_INDIRECT: u64 = 24;
pub const TABLE_ACCESS: u64 = 4;
/// A bulk or growing instruction, before its bytes, pages or elements.
pub const BULK: u64 = 64;
/// Entering a function costs one unit for this many parameters and locals.
pub const LOCALS_PER_UNIT: u64 = 8;

// Sizes.
/// Copying or filling costs one unit for this many bytes.
pub const COPIED_BYTES_PER_UNIT: u64 = 8;
pub const PAGE: u64 = 12_288;
pub const TABLE_ELEMENT: u64 = 2;
pub const HASHED_BYTE: u64 = 1;
/// A byte of a record, which may come from the disk.
pub const READ_BYTE: u64 = 1;
/// A byte that outlives the call: written, emitted or output.
pub const KEPT_BYTE: u64 = 4;

// Decoding a module. Every call pays for it, since no charge may depend on the cache.
pub const MODULE_BYTE: u64 = 40;
pub const MODULE_FUNCTION: u64 = 400;
/// For each stretch of instructions that costs anything, and so gets a charge put before it.
pub const MODULE_STRETCH: u64 = 64;

// Host work.
pub const HOST_CALL: u64 = 64;
pub const HASH: u64 = 32;
pub const RECORD: u64 = 256;
pub const EVENT: u64 = 256;
pub const SIGNATURE: u64 = 12_000;
/// Starting a program, before its module, pages and table elements.
pub const INVOKE: u64 = 10_000;

pub(super) fn copied(bytes: u64) -> u64 {
    bytes / COPIED_BYTES_PER_UNIT
}

/// What the count on top of the stack measures, for an instruction that is also charged by size.
#[derive(Debug, Clone, Copy)]
pub(super) enum Measure {
    Bytes,
    Pages,
    Elements,
}

impl Measure {
    pub const ALL: [Self; 3] = [Self::Bytes, Self::Pages, Self::Elements];

    pub fn of(operator: &Operator) -> Option<Self> {
        use Operator::*;
        match operator {
            MemoryCopy { .. } | MemoryFill { .. } | MemoryInit { .. } => Some(Self::Bytes),
            MemoryGrow { .. } => Some(Self::Pages),
            TableCopy { .. } | TableFill { .. } | TableInit { .. } | TableGrow { .. } => {
                Some(Self::Elements)
            }
            _ => None,
        }
    }

    /// The units charged, and for how many of the count.
    pub fn rate(self) -> (u64, u64) {
        match self {
            Self::Bytes => (1, COPIED_BYTES_PER_UNIT),
            Self::Pages => (PAGE, 1),
            Self::Elements => (TABLE_ELEMENT, 1),
        }
    }
}

/// The fixed cost of the valid instruction that `bytes` encode.
pub(super) fn instruction(bytes: &[u8]) -> u64 {
    match bytes {
        // `else`, `end` and a `block` without values are punctuation. A switch opens one a case.
        [0x05 | 0x0b, ..] | [0x02, 0x40] => 0,
        // `if`, `br`, `br_if`, `return`
        [0x04 | 0x0c | 0x0d | 0x0f, ..] => BRANCH,
        [0x0e, ..] => BRANCH_TABLE,
        [0x10, ..] => CALL,
        [0x11, ..] => CALL_INDIRECT,
        // `table.get`, `table.set`
        [0x25 | 0x26, ..] => TABLE_ACCESS,
        [0x28..=0x35, ..] => LOAD,
        [0x36..=0x3e, ..] => STORE,
        // `memory.grow`
        [0x40, ..] => BULK,
        // Integer `div` and `rem`.
        [0x6d..=0x70 | 0x7f..=0x82, ..] => DIVIDE,
        // Float arithmetic, and conversions to and from floats.
        [0x8b..=0xa6 | 0xa8..=0xab | 0xae..=0xbb, ..] => FLOAT,
        // Saturating conversions. The second opcode is a LEB128, which may be padded.
        [0xfc, second, ..] if second & 0x7f < 8 => FLOAT,
        [0xfc, ..] => BULK,
        _ => SIMPLE,
    }
}
