//! Runs one block's transactions, in order, and collects what they change.

use super::cache::Vm;
use super::frame::Below;
use super::invoke::{Request, invoke};
use super::machine::{BlockContext, Machine};
use super::meter::Meter;
use super::overlay::{Checkpoint, Overlay, Written};
use super::signatures::Signatures;
use super::state::{State, Value};
use super::trap::{Halt, status_name};
use crate::error::Result;
use crate::protocol::{Action, Capacity, Receipt, RecordKey, Transaction};

/// One block's overlay and journal. It holds the block to C and S; D and G are the caller's.
pub struct Run<'a> {
    machine: Machine<'a>,
    left: Room,
    /// What was left before the last transaction.
    left_before: Room,
}

#[derive(Clone, Copy)]
struct Room {
    compute: u64,
    state: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Applied {
    Done(Outcome),
    /// The transaction would take the block past this limit, and was not applied.
    BlockFull(Capacity),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outcome {
    pub receipt: Receipt,
    /// Empty after a trap.
    pub output: Vec<u8>,
    /// Why it trapped: for people, not consensus.
    pub trap: Option<String>,
}

impl<'a> Run<'a> {
    pub fn new(vm: &'a Vm, state: &'a dyn State, context: BlockContext<'a>) -> Self {
        Self::on(vm, Overlay::new(state, true), context)
    }

    /// As `new`, but a write does not ask the state for the length that it replaces. No program can
    /// tell: only the receipts' growth differs, by what [`Written::unmeasured_by`] says.
    pub fn unmeasured(vm: &'a Vm, state: &'a dyn State, context: BlockContext<'a>) -> Self {
        Self::on(vm, Overlay::new(state, false), context)
    }

    fn on(vm: &'a Vm, overlay: Overlay<'a>, context: BlockContext<'a>) -> Self {
        let left = Room { compute: context.limits.compute, state: context.limits.state };
        let machine = Machine {
            vm,
            block: context,
            overlay,
            signatures: Signatures::default(),
            compute_limit: 0,
            state_limit: 0,
            compute: Meter::compute(0, 0),
            state: Meter::state(0, 0),
            events: Vec::new(),
            most_kept_bytes: u64::MAX,
            emitted_bytes: 0,
        };
        Self { machine, left, left_before: left }
    }

    /// From here on programs are told that every signature is valid. The run is worth nothing
    /// unless [`Self::confirm_signatures`] then agrees.
    pub fn assume_signatures(&mut self) {
        self.machine.signatures = Signatures::assuming();
    }

    /// From here on, a transaction with more output or events than this does not fit, as if it had
    /// passed the data limit. This is no part of consensus.
    pub fn limit_output(&mut self, bytes: u64) {
        self.machine.most_kept_bytes = bytes;
    }

    pub fn confirm_signatures(&mut self) -> bool {
        self.machine.signatures.confirm()
    }

    /// Runs the next transaction. Stops as soon as the block passes its C or S; then, as after an
    /// error, the run's records and charges are as they were before.
    pub fn apply(&mut self, transaction: &Transaction) -> Result<Applied> {
        self.apply_within(transaction, u64::MAX, u64::MAX)
    }

    /// As `apply`, but as if the block had no more than this much compute and state left.
    pub fn apply_within(
        &mut self,
        transaction: &Transaction,
        compute: u64,
        state: u64,
    ) -> Result<Applied> {
        let machine = &mut self.machine;
        self.left_before = self.left;
        machine.overlay.begin_transaction();
        machine.emitted_bytes = 0;
        machine.compute_limit = transaction.compute_limit;
        machine.state_limit = transaction.state_limit;
        machine.compute = Meter::compute(transaction.compute_limit, self.left.compute.min(compute));
        machine.state = Meter::state(transaction.state_limit, self.left.state.min(state));

        let request = match &transaction.action {
            Action::Call { program, input } => Request::Call { program: *program, input },
            Action::Deploy { code, salt, init } => Request::Deploy { code, salt: *salt, init },
        };
        let (status, output, trap) = match invoke(machine, request, Below::default()) {
            Ok((_, output)) => (0, output, None),
            Err(Halt::Trap(trap, detail)) => {
                let name = status_name(trap as u8);
                let why = detail.map_or_else(|| name.into(), |detail| format!("{name}: {detail}"));
                (trap as u8, Vec::new(), Some(why))
            }
            Err(Halt::BlockFull(capacity)) => return Ok(Applied::BlockFull(capacity)),
            Err(Halt::Failed(error)) => return Err(error),
        };
        let receipt = Receipt {
            status,
            compute: machine.compute.used(),
            state: machine.state.used(),
            growth: machine.overlay.growth(),
            events: std::mem::take(&mut machine.events),
        };
        self.left.compute -= receipt.compute;
        self.left.state -= receipt.state;
        Ok(Applied::Done(Outcome { receipt, output, trap }))
    }

    /// Takes back the effects and charges of the latest [`Self::apply`], if it left any.
    pub fn revert_last(&mut self) {
        self.machine.overlay.revert(Checkpoint::START);
        self.left = self.left_before;
    }

    /// The final value of each record written or deleted. Reverted changes are left out, but a
    /// record may have ended where it began.
    pub fn into_written(self) -> Vec<Written> {
        self.machine.overlay.into_written()
    }

    /// As `into_written`, sorted by key.
    pub fn finish(self) -> Vec<(RecordKey, Option<Value>)> {
        let mut values: Vec<_> =
            self.into_written().into_iter().map(|written| (written.key, written.value)).collect();
        values.sort_unstable_by_key(|(key, _)| *key);
        values
    }
}
