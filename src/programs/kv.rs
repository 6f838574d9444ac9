//! `kv`, the development network's open store.

use borsh::BorshSerialize;

use crate::protocol::{ContractId, encode};

/// The module. Its init input is empty.
pub const CODE: &[u8] = include_bytes!("../../programs/kv.wasm");

/// One operation. A call runs a sequence of them, in order.
#[derive(Debug, Clone, PartialEq, Eq, BorshSerialize)]
#[borsh(use_discriminant = true)]
#[repr(u8)]
pub enum Op {
    /// Writes the record.
    Put { key: Vec<u8>, value: Vec<u8> } = 1,
    /// Deletes the record, present or not.
    Delete { key: Vec<u8> } = 2,
    /// Writes `byte`, `length` times.
    Fill { key: Vec<u8>, length: u32, byte: u8 } = 3,
    /// Emits an event.
    Emit { payload: Vec<u8> } = 4,
    /// Calls with all that is left of the limits, and goes on whether or not that trapped.
    Call { program: ContractId, input: Vec<u8> } = 5,
    /// Traps.
    Trap = 6,
    /// Adds to a u64, with wrap-around. An absent record is 0, and another length traps.
    Add { key: Vec<u8>, amount: u64 } = 7,
    /// Appends the value, if there is one, to the output.
    Get { key: Vec<u8> } = 8,
}

/// The input of a call that runs `ops`.
pub fn input(ops: &[Op]) -> Vec<u8> {
    // Borsh's list, without its count.
    let mut input = encode(ops);
    input.drain(..size_of::<u32>());
    input
}
