//! One running program, as host functions see it: its memory, its fuel and its place on the stack.

use std::ops::Range;

use wasmi::errors::{LimiterError, MemoryError, TableError};
use wasmi::{AsContextMut, Caller, Global, ResourceLimiter, TrapCode, Val};

use super::bounds;
use super::costs;
use super::machine::Machine;
use super::trap::{Halt, Trap};
use crate::error::StorageError;
use crate::protocol::ContractId;

/// The most fuel handed over at once. The stop signal is seen between helpings, some 5 ms apart.
const FUEL_HELPING: u64 = 1 << 20;

/// What lies under a program on the call stack.
#[derive(Debug, Clone, Copy, Default)]
pub struct Below {
    pub caller: Option<ContractId>,
    pub depth: u64,
    pub pages: u64,
}

pub struct Frame<'f, 'a> {
    pub machine: &'f mut Machine<'a>,
    pub id: ContractId,
    pub below: Below,
    pub input: &'f [u8],
    pub output: Vec<u8>,
    /// The output of the last program that this one called or deployed.
    pub returned: Vec<u8>,
    pub memory: Option<wasmi::Memory>,
    pub fuel: Option<Global>,
    /// The fuel when the meter last agreed with it. The difference is yet to be charged.
    fuel_seen: i64,
    /// Why the host stopped the program, if it did. wasmi only carries the fact.
    pub halt: Option<Halt>,
}

impl<'f, 'a> Frame<'f, 'a> {
    pub fn new(
        machine: &'f mut Machine<'a>,
        id: ContractId,
        below: Below,
        input: &'f [u8],
    ) -> Self {
        let (output, returned) = (Vec::new(), Vec::new());
        let (memory, fuel, halt) = (None, None, None);
        Self { machine, id, below, input, output, returned, memory, fuel, fuel_seen: 0, halt }
    }

    pub fn charge(&mut self, compute: u64) -> Result<(), Halt> {
        self.machine.compute.charge(compute)
    }

    fn fail_for_memory(&mut self) -> Result<(), LimiterError> {
        self.halt = Some(StorageError::OutOfMemory.into());
        Err(LimiterError::ResourceLimiterDeniedAllocation)
    }
}

/// Charges for the fuel that the program has used since it was last looked at.
pub fn collect_fuel<'f, 'a: 'f>(
    mut store: impl AsContextMut<Data = Frame<'f, 'a>>,
) -> Result<(), Halt> {
    let mut store = store.as_context_mut();
    let Some(Val::I64(fuel)) = store.data().fuel.map(|fuel| fuel.get(&store)) else {
        return Ok(());
    };
    let frame = store.data_mut();
    let used = std::mem::replace(&mut frame.fuel_seen, fuel).abs_diff(fuel);
    frame.charge(used)
}

/// Hands the program its next helping of fuel, unless the node is stopping.
pub fn grant_fuel<'f, 'a: 'f>(
    mut store: impl AsContextMut<Data = Frame<'f, 'a>>,
) -> Result<(), Halt> {
    let mut store = store.as_context_mut();
    let frame = store.data_mut();
    frame.machine.vm.check_stop()?;
    let helping = frame.machine.compute.affordable().min(FUEL_HELPING) as i64;
    if let Some(fuel) = frame.fuel
        && fuel.set(&mut store, Val::I64(helping)).is_ok()
    {
        store.data_mut().fuel_seen = helping;
    }
    Ok(())
}

/// Does `work` for a program with the meter up to date, and lets the program go on after it.
pub fn pause<'f, 'a, R>(
    mut caller: Caller<Frame<'f, 'a>>,
    work: impl FnOnce(&mut Frame<'f, 'a>, Memory) -> Result<R, Halt>,
) -> Result<R, wasmi::Error> {
    let result = collect_fuel(&mut caller).and_then(|()| {
        let (memory, frame) = match caller.data().memory {
            Some(memory) => memory.data_and_store_mut(&mut caller),
            None => (&mut [][..], caller.data_mut()),
        };
        let value = work(frame, Memory(memory))?;
        grant_fuel(&mut caller)?;
        Ok(value)
    });
    result.map_err(|halt| {
        caller.data_mut().halt = Some(halt);
        TrapCode::UnreachableCodeReached.into()
    })
}

/// [`pause`], at the price that every host function starts from.
pub fn host_call<'f, 'a, R>(
    caller: Caller<Frame<'f, 'a>>,
    work: impl FnOnce(&mut Frame<'f, 'a>, Memory) -> Result<R, Halt>,
) -> Result<R, wasmi::Error> {
    pause(caller, |frame, memory| {
        frame.charge(costs::HOST_CALL)?;
        work(frame, memory)
    })
}

/// A program's linear memory. Reaching outside it traps.
pub struct Memory<'m>(&'m mut [u8]);

impl Memory<'_> {
    pub fn pages(&self) -> u64 {
        self.0.len() as u64 / bounds::PAGE_BYTES
    }

    pub fn bytes(&self, at: u32, length: u32) -> Result<&[u8], Trap> {
        self.0.get(span(at, length)).ok_or(Trap::MemoryAccess)
    }

    pub fn bytes_mut(&mut self, at: u32, length: u32) -> Result<&mut [u8], Trap> {
        self.0.get_mut(span(at, length)).ok_or(Trap::MemoryAccess)
    }

    pub fn array<const N: usize>(&self, at: u32) -> Result<[u8; N], Trap> {
        self.bytes(at, N as u32)?.try_into().map_err(|_| Trap::MemoryAccess)
    }

    pub fn put_hash(&mut self, at: u32, hash: &[u8; 32]) -> Result<(), Halt> {
        self.bytes_mut(at, 32)?.copy_from_slice(hash);
        Ok(())
    }
}

fn span(at: u32, length: u32) -> Range<usize> {
    at as usize..(at as usize).saturating_add(length as usize)
}

/// Growth past our limits fails as the standard says. Growth that the machine refuses must not:
/// the program would see it.
impl ResourceLimiter for Frame<'_, '_> {
    fn memory_growing(
        &mut self,
        _current: usize,
        desired: usize,
        _maximum: Option<usize>,
    ) -> Result<bool, LimiterError> {
        Ok(self.below.pages + desired as u64 / bounds::PAGE_BYTES <= bounds::PAGES)
    }

    fn table_growing(
        &mut self,
        _current: usize,
        desired: usize,
        _maximum: Option<usize>,
    ) -> Result<bool, LimiterError> {
        Ok(desired as u64 <= bounds::TABLE_ELEMENTS)
    }

    fn memory_grow_failed(&mut self, error: &MemoryError) -> Result<(), LimiterError> {
        match error {
            MemoryError::OutOfSystemMemory => self.fail_for_memory(),
            _ => Ok(()),
        }
    }

    fn table_grow_failed(&mut self, error: &TableError) -> Result<(), LimiterError> {
        match error {
            TableError::OutOfSystemMemory => self.fail_for_memory(),
            _ => Ok(()),
        }
    }

    fn instances(&self) -> usize {
        1
    }

    fn tables(&self) -> usize {
        // The module's own, and the one that leads to the host.
        bounds::TABLES as usize + 1
    }

    fn memories(&self) -> usize {
        1
    }
}
