//! Our own limits on modules and calls. They are consensus, and each lies inside wasmi's.

// The shape of a module.
pub const MODULE_BYTES: u64 = 1 << 20;
pub const TYPES: u64 = 1_024;
pub const IMPORTS: u64 = 64;
pub const FUNCTIONS: u64 = 16_384;
pub const TABLES: u64 = 4;
pub const GLOBALS: u64 = 1_024;
pub const EXPORTS: u64 = 1_024;
/// Of element segments, and of data segments.
pub const SEGMENTS: u64 = 4_096;
pub const NAME_BYTES: u64 = 1_024;
pub const PARAMETERS: u64 = 32;
/// Of a function's or a block's results, and of a block's parameters: what one branch can carry.
pub const RESULTS: u64 = 4;

// The shape of a function.
/// Metering can make a body 12 times as long, and wasmi takes 7,654,321 bytes.
pub const BODY_BYTES: u64 = 1 << 18;
/// With parameters. A whole module may declare this many more than it has bytes.
pub const LOCALS: u64 = 8_192;
pub const OPERANDS: u64 = 512;
pub const NESTING: u64 = 2_048;
pub const BRANCH_TARGETS: u64 = 16_384;

// A running program.
/// The sum, over a program's active functions, of locals, most operands and [`FRAME_HEIGHT`].
pub const STACK_HEIGHT: u64 = 65_536;
pub const FRAME_HEIGHT: u64 = 16;
pub const TABLE_ELEMENTS: u64 = 65_536;
pub const PAGE_BYTES: u64 = 65_536;
/// Of all the programs on one call stack: 128 MiB.
pub const PAGES: u64 = 2_048;
/// Programs on one call stack, the transaction's own included.
pub const CALL_DEPTH: u64 = 32;

/// Why a module cannot be deployed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

impl From<wasmparser::BinaryReaderError> for Refusal {
    fn from(error: wasmparser::BinaryReaderError) -> Self {
        Self(format!("not valid WebAssembly: {error}"))
    }
}

pub(super) fn at_most(limit: u64, count: impl TryInto<u64>, what: &str) -> Result<(), Refusal> {
    match count.try_into().unwrap_or(u64::MAX) {
        count if count <= limit => Ok(()),
        count => Err(Refusal(format!("{count} {what}, over the limit of {limit}"))),
    }
}
