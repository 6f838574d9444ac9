//! Calls and deploys, from a transaction or from a program. Each runs in a fresh instance.

use wasmi::errors::{ErrorKind, InstantiationError};
use wasmi::{Extern, Func, Instance, Ref, Store, TrapCode, Val};

use super::abi::{self, Import};
use super::frame::{Below, Frame, Memory, collect_fuel, grant_fuel, host_call};
use super::host::{self, Caller};
use super::machine::Machine;
use super::program::Program;
use super::trap::{Halt, Trap};
use super::{bounds, costs, instrument};
use crate::error::StorageError;
use crate::protocol::{ContractId, Hash};

/// The native stack that a thread needs to run programs at the greatest call depth.
pub const THREAD_STACK_BYTES: usize = 2 << 20;

/// An action whose bytes stay where they are: in a transaction, or in the caller's memory.
#[derive(Clone, Copy)]
pub enum Request<'r> {
    Call { program: ContractId, input: &'r [u8] },
    Deploy { code: &'r [u8], salt: Hash, init: &'r [u8] },
}

/// Returns the program's id and output. If it halts, its writes and events are taken back.
pub fn invoke(
    machine: &mut Machine,
    request: Request,
    below: Below,
) -> Result<(ContractId, Vec<u8>), Halt> {
    let (checkpoint, events) = (machine.overlay.checkpoint(), machine.events.len());
    start(machine, request, below).inspect_err(|_| {
        machine.overlay.revert(checkpoint);
        machine.events.truncate(events);
    })
}

fn start(
    machine: &mut Machine,
    request: Request,
    below: Below,
) -> Result<(ContractId, Vec<u8>), Halt> {
    machine.vm.check_stop()?;
    if below.depth >= bounds::CALL_DEPTH {
        return Err(Trap::CallDepth.into());
    }
    let ((id, program), entry, input) = match request {
        Request::Call { program, input } => ((program, machine.load(&program)?), abi::CALL, input),
        Request::Deploy { code, salt, init } => {
            (machine.install(code, &salt, init)?, abi::INIT, init)
        }
    };
    if below.pages + program.pages > bounds::PAGES {
        return Err(Trap::MemoryLimit.into());
    }
    let sizes = program.pages * costs::PAGE + program.table_elements * costs::TABLE_ELEMENT;
    machine.compute.charge(sizes)?;

    let mut store = Store::new(program.module.engine(), Frame::new(machine, id, below, input));
    store.limiter(|frame| frame);
    let instance =
        instantiate(&mut store, &program).map_err(|error| explain(&mut store, &error))?;
    for name in [instrument::START, entry] {
        run_export(&mut store, instance, name)?;
    }
    Ok((id, store.into_data().output))
}

fn instantiate(store: &mut Store<Frame>, program: &Program) -> Result<Instance, wasmi::Error> {
    let imports: Vec<Extern> = program.imports.iter().map(|&i| link(store, i).into()).collect();
    let instance = Instance::new(&mut *store, &program.module, &imports)?;
    if let Some(table) = instance.get_table(&*store, instrument::REFUEL) {
        let refuel = Func::wrap(&mut *store, host::refuel);
        table.set(&mut *store, 0, Ref::Func(refuel.into()))?;
    }
    store.data_mut().memory = instance.get_memory(&*store, instrument::MEMORY);
    store.data_mut().fuel = instance.get_global(&*store, instrument::FUEL);
    Ok(instance)
}

/// Runs the function exported as `name`, if there is one.
fn run_export(store: &mut Store<Frame>, instance: Instance, name: &str) -> Result<(), Halt> {
    let function = instance.get_func(&*store, name);
    let Some((function, height)) = function.zip(instance.get_global(&*store, instrument::HEIGHT))
    else {
        return Ok(());
    };
    height.set(&mut *store, Val::I32(0)).map_err(|error| explain(store, &error.into()))?;
    grant_fuel(&mut *store)?;
    let result =
        function.call(&mut *store, &[], &mut []).map_err(|error| match height.get(&*store) {
            Val::I32(instrument::OVERFLOWED) => Trap::StackHeight.into(),
            _ => explain(store, &error),
        });
    if matches!(result, Ok(()) | Err(Halt::Trap(..))) {
        collect_fuel(store)?;
    }
    result
}

/// Puts an error from wasmi in our terms. Trap codes are coarser than its own, so that they do
/// not depend on which of two faults an interpreter notices first.
fn explain(store: &mut Store<Frame>, error: &wasmi::Error) -> Halt {
    use TrapCode::*;
    if let Some(halt) = store.data_mut().halt.take() {
        return halt;
    }
    let trap = match (error.as_trap_code(), error.kind()) {
        (Some(OutOfSystemMemory), _) => return StorageError::OutOfMemory.into(),
        (Some(UnreachableCodeReached), _) => return Trap::Aborted.into(),
        (Some(MemoryOutOfBounds), _) => return Trap::MemoryAccess.into(),
        (Some(IntegerDivisionByZero | IntegerOverflow | BadConversionToInteger), _) => {
            Trap::Arithmetic
        }
        (Some(TableOutOfBounds | IndirectCallToNull | BadSignature), _) => Trap::TableAccess,
        (_, ErrorKind::Instantiation(InstantiationError::ElementSegmentDoesNotFit { .. })) => {
            return Trap::TableAccess.into();
        }
        // Our limits leave no other case. As with a module that wasmi will not translate, all
        // nodes trapping alike is better than all nodes stopping.
        _ => return Halt::Trap(Trap::Aborted, Some(format!("the interpreter failed: {error}"))),
    };
    Halt::Trap(trap, Some(error.to_string()))
}

fn link(store: &mut Store<Frame>, import: Import) -> Func {
    match import {
        Import::Input => Func::wrap(store, host::input),
        Import::Output => Func::wrap(store, host::output),
        Import::Read => Func::wrap(store, host::read),
        Import::Length => Func::wrap(store, host::length),
        Import::Write => Func::wrap(store, host::write),
        Import::Delete => Func::wrap(store, host::delete),
        Import::Emit => Func::wrap(store, host::emit),
        Import::Call => Func::wrap(store, call),
        Import::Deploy => Func::wrap(store, deploy),
        Import::Returned => Func::wrap(store, host::returned),
        Import::OwnId => Func::wrap(store, host::own_id),
        Import::Caller => Func::wrap(store, host::caller),
        Import::ComputeLimit => Func::wrap(store, host::compute_limit),
        Import::StateLimit => Func::wrap(store, host::state_limit),
        Import::ComputeLeft => Func::wrap(store, host::compute_left),
        Import::StateLeft => Func::wrap(store, host::state_left),
        Import::Height => Func::wrap(store, host::height),
        Import::TimeMs => Func::wrap(store, host::time_ms),
        Import::ProducerData => Func::wrap(store, host::producer_data),
        Import::ChainId => Func::wrap(store, host::chain_id),
        Import::Blake3 => Func::wrap(store, host::blake3),
        Import::Ed25519Verify => Func::wrap(store, host::ed25519_verify),
        Import::Abort => Func::wrap(store, host::abort),
    }
}

fn call(
    caller: Caller,
    program: u32,
    input: u32,
    input_length: u32,
    compute: u64,
    state: u64,
) -> host::Result<u32> {
    host_call(caller, |frame, memory| {
        let program = ContractId(memory.array(program)?);
        let request = Request::Call { program, input: memory.bytes(input, input_length)? };
        Ok(nest(frame, &memory, request, compute, state)?.0)
    })
}

#[expect(clippy::too_many_arguments, reason = "it is the signature that programs import")]
fn deploy(
    caller: Caller,
    code: u32,
    code_length: u32,
    salt: u32,
    init: u32,
    init_length: u32,
    compute: u64,
    state: u64,
    id_to: u32,
) -> host::Result<u32> {
    host_call(caller, |frame, mut memory| {
        memory.bytes(id_to, 32)?;
        let request = Request::Deploy {
            code: memory.bytes(code, code_length)?,
            salt: Hash(memory.array(salt)?),
            init: memory.bytes(init, init_length)?,
        };
        let (status, id) = nest(frame, &memory, request, compute, state)?;
        memory.put_hash(id_to, &id.0)?;
        Ok(status)
    })
}

/// Runs `request` within its allowances, which pay for all of it. Returns its status, and its id
/// unless it trapped.
fn nest(
    frame: &mut Frame,
    memory: &Memory,
    request: Request,
    compute: u64,
    state: u64,
) -> Result<(u32, ContractId), Halt> {
    let below = Below {
        caller: Some(frame.id),
        depth: frame.below.depth + 1,
        pages: frame.below.pages + memory.pages(),
    };
    frame.returned = Vec::new();
    let machine = &mut *frame.machine;
    let ceilings = (machine.compute.narrow(compute), machine.state.narrow(state));
    let result = invoke(machine, request, below);
    machine.compute.restore(ceilings.0);
    machine.state.restore(ceilings.1);
    match result {
        Ok((id, output)) => {
            frame.returned = output;
            Ok((0, id))
        }
        Err(Halt::Trap(trap, _)) => Ok((trap as u32, ContractId::ZERO)),
        Err(halt) => Err(halt),
    }
}
