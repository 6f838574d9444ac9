//! The names and signatures that a program shares with the node.

use wasmi::ValType::{self, I32, I64};

/// The export that a call runs.
pub const CALL: &str = "call";
/// The export that a deploy runs, if the module has it.
pub const INIT: &str = "init";

macro_rules! imports {
    ($(
        $variant:ident = $module:literal $name:literal ($($param:ident)*) ($($result:ident)?);
    )*) => {
        /// A host function.
        #[derive(Debug, Clone, Copy)]
        pub enum Import { $($variant,)* }

        impl Import {
            pub fn named(module: &str, name: &str) -> Option<Self> {
                match (module, name) {
                    $(($module, $name) => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// Parameters and results.
            pub fn signature(self) -> (&'static [ValType], &'static [ValType]) {
                match self { $(Self::$variant => (&[$($param),*], &[$($result)?]),)* }
            }
        }
    };
}

imports! {
    Input = "ting" "input" (I32 I32 I32) (I32);
    Output = "ting" "output" (I32 I32) ();
    Read = "ting" "read" (I32 I32 I32 I32 I32) (I64);
    Length = "ting" "length" (I32 I32) (I64);
    Write = "ting" "write" (I32 I32 I32 I32) ();
    Delete = "ting" "delete" (I32 I32) ();
    Emit = "ting" "emit" (I32 I32) ();
    Call = "ting" "call" (I32 I32 I32 I64 I64) (I32);
    Deploy = "ting" "deploy" (I32 I32 I32 I32 I32 I64 I64 I32) (I32);
    Returned = "ting" "returned" (I32 I32 I32) (I32);
    OwnId = "ting" "own_id" (I32) ();
    Caller = "ting" "caller" (I32) (I32);
    ComputeLimit = "ting" "compute_limit" () (I64);
    StateLimit = "ting" "state_limit" () (I64);
    ComputeLeft = "ting" "compute_left" () (I64);
    StateLeft = "ting" "state_left" () (I64);
    Height = "ting" "height" () (I64);
    TimeMs = "ting" "time_ms" () (I64);
    ProducerData = "ting" "producer_data" (I32 I32 I32) (I32);
    ChainId = "ting" "chain_id" (I32) ();
    Blake3 = "ting" "blake3" (I32 I32 I32) ();
    Ed25519Verify = "ting" "ed25519_verify" (I32 I32 I32 I32) (I32);
    // AssemblyScript imports this for its failed assertions.
    Abort = "env" "abort" (I32 I32 I32 I32) ();
}
