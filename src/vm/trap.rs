//! The ways in which a program stops early.

use crate::error::StorageError;
use crate::protocol::Capacity;

macro_rules! traps {
    ($($variant:ident = $code:literal, $name:literal;)*) => {
        /// A receipt's status, when it is not success. Stored receipts hold these numbers.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        #[repr(u8)]
        pub enum Trap { $($variant = $code,)* }

        /// A few words for a receipt's status.
        pub fn status_name(status: u8) -> &'static str {
            match status {
                0 => "success",
                $($code => $name,)*
                _ => "unknown status",
            }
        }
    };
}

traps! {
    Aborted = 1, "the program aborted";
    OutOfCompute = 2, "out of compute";
    OutOfState = 3, "out of state accesses";
    NoSuchProgram = 4, "no such program";
    AlreadyDeployed = 5, "already deployed";
    ModuleRefused = 6, "module refused";
    MemoryAccess = 7, "memory access out of bounds";
    TableAccess = 8, "bad table access or indirect call";
    Arithmetic = 9, "arithmetic error";
    StackHeight = 10, "stack too high";
    CallDepth = 11, "calls nested too deeply";
    MemoryLimit = 12, "memory limit reached";
}

/// Why execution unwinds. A trap ends one call; the others end the whole transaction, unrecorded.
#[derive(Debug)]
pub(super) enum Halt {
    /// With details for people, where the trap's name does not say it all.
    Trap(Trap, Option<String>),
    BlockFull(Capacity),
    Failed(StorageError),
}

impl From<Trap> for Halt {
    fn from(trap: Trap) -> Self {
        Self::Trap(trap, None)
    }
}

impl From<StorageError> for Halt {
    fn from(error: StorageError) -> Self {
        Self::Failed(error)
    }
}
