//! The host functions, but for the two that start other programs.
//!
//! Each checks its pointers, then charges state accesses, then compute, and only then works.
//! That order decides which trap a receipt records, so it is consensus.

use ed25519_zebra::Signature;

use super::costs;
use super::frame::{Frame, Memory, host_call, pause};
use super::state::clip;
use super::trap::{Halt, Trap};
use crate::error::StorageError;
use crate::protocol::{Capacity, Event, RecordKey};

pub type Caller<'c, 'f, 'a> = wasmi::Caller<'c, Frame<'f, 'a>>;
pub type Result<T, E = wasmi::Error> = std::result::Result<T, E>;

const ABSENT: i64 = -1;

/// Instrumented code calls this when its helping of fuel has run out.
pub fn refuel(caller: Caller) -> Result<()> {
    pause(caller, |_, _| Ok(()))
}

pub fn abort(caller: Caller, _message: u32, _file: u32, line: u32, column: u32) -> Result<()> {
    host_call(caller, |_, _| {
        Err(Halt::Trap(Trap::Aborted, Some(format!("at line {line}, column {column}"))))
    })
}

pub fn input(caller: Caller, to: u32, capacity: u32, offset: u32) -> Result<u32> {
    host_call(caller, |frame, memory| copy_out(frame, memory, frame.input, to, capacity, offset))
}

pub fn returned(caller: Caller, to: u32, capacity: u32, offset: u32) -> Result<u32> {
    host_call(caller, |frame, memory| {
        let returned = std::mem::take(&mut frame.returned);
        let length = copy_out(frame, memory, &returned, to, capacity, offset);
        frame.returned = returned;
        length
    })
}

pub fn producer_data(caller: Caller, to: u32, capacity: u32, offset: u32) -> Result<u32> {
    host_call(caller, |frame, memory| {
        copy_out(frame, memory, frame.machine.block.producer_data, to, capacity, offset)
    })
}

/// Copies what fits of `source` from `offset` on, and returns the length of all of it.
fn copy_out(
    frame: &mut Frame,
    mut memory: Memory,
    source: &[u8],
    to: u32,
    capacity: u32,
    offset: u32,
) -> Result<u32, Halt> {
    let buffer = memory.bytes_mut(to, capacity)?;
    let part = clip(source, offset.into()..u64::from(offset) + u64::from(capacity));
    frame.charge(costs::copied(part.len() as u64))?;
    buffer[..part.len()].copy_from_slice(part);
    Ok(u32::try_from(source.len()).unwrap_or(u32::MAX))
}

pub fn output(caller: Caller, at: u32, length: u32) -> Result<()> {
    host_call(caller, |frame, memory| {
        let bytes = memory.bytes(at, length)?;
        frame.charge(u64::from(length) * costs::KEPT_BYTE)?;
        within_limit(frame, (frame.output.len() + bytes.len()) as u64)?;
        append(&mut frame.output, bytes)
    })
}

pub fn emit(caller: Caller, at: u32, length: u32) -> Result<()> {
    host_call(caller, |frame, memory| {
        let bytes = memory.bytes(at, length)?;
        frame.charge(costs::EVENT + u64::from(length) * costs::KEPT_BYTE)?;
        frame.machine.emitted_bytes += size_of::<Event>() as u64 + u64::from(length);
        within_limit(frame, frame.machine.emitted_bytes)?;
        let mut payload = Vec::new();
        append(&mut payload, bytes)?;
        frame.machine.events.push(Event { program: frame.id, payload });
        Ok(())
    })
}

fn within_limit(frame: &Frame, bytes: u64) -> Result<(), Halt> {
    if bytes <= frame.machine.most_kept_bytes {
        Ok(())
    } else {
        Err(Halt::BlockFull(Capacity::Data))
    }
}

fn append(to: &mut Vec<u8>, bytes: &[u8]) -> Result<(), Halt> {
    to.try_reserve(bytes.len()).map_err(|_| StorageError::OutOfMemory)?;
    to.extend_from_slice(bytes);
    Ok(())
}

/// Charges for an access to the program's record `key`, and finds its place in the tree.
fn access(frame: &mut Frame, key: &[u8], state: u64) -> Result<RecordKey, Halt> {
    frame.machine.state.charge(state)?;
    frame.charge(costs::RECORD + key.len() as u64 * costs::HASHED_BYTE)?;
    Ok(RecordKey::of(&frame.id, key))
}

pub fn read(
    caller: Caller,
    key: u32,
    key_length: u32,
    to: u32,
    capacity: u32,
    offset: u32,
) -> Result<i64> {
    host_call(caller, |frame, mut memory| {
        memory.bytes(to, capacity)?;
        let key = access(frame, memory.bytes(key, key_length)?, costs::STATE_READ)?;
        let buffer = memory.bytes_mut(to, capacity)?;

        // The price is known only after the read, so read no more than could be paid for.
        let (offset, capacity) = (u64::from(offset), u64::from(capacity));
        let affordable = frame.machine.compute.affordable() / costs::READ_BYTE;
        let range = offset..offset + capacity.min(affordable);
        let length = frame.machine.overlay.read(&key, range, |bytes| {
            let count = bytes.len().min(buffer.len());
            buffer[..count].copy_from_slice(&bytes[..count]);
        })?;
        let Some(length) = length else { return Ok(ABSENT) };
        frame.charge(length.saturating_sub(offset).min(capacity) * costs::READ_BYTE)?;
        Ok(length as i64)
    })
}

pub fn length(caller: Caller, key: u32, key_length: u32) -> Result<i64> {
    host_call(caller, |frame, memory| {
        let key = access(frame, memory.bytes(key, key_length)?, costs::STATE_READ)?;
        Ok(frame.machine.overlay.length(&key)?.map_or(ABSENT, |length| length as i64))
    })
}

pub fn write(caller: Caller, key: u32, key_length: u32, at: u32, length: u32) -> Result<()> {
    host_call(caller, |frame, memory| {
        let value = memory.bytes(at, length)?;
        let key = access(frame, memory.bytes(key, key_length)?, costs::STATE_WRITE)?;
        frame.charge(u64::from(length) * costs::KEPT_BYTE)?;
        Ok(frame.machine.overlay.set(&key, Some(value.into()))?)
    })
}

pub fn delete(caller: Caller, key: u32, key_length: u32) -> Result<()> {
    host_call(caller, |frame, memory| {
        let key = access(frame, memory.bytes(key, key_length)?, costs::STATE_WRITE)?;
        Ok(frame.machine.overlay.set(&key, None)?)
    })
}

pub fn own_id(caller: Caller, to: u32) -> Result<()> {
    host_call(caller, |frame, mut memory| memory.put_hash(to, &frame.id.0))
}

pub fn caller(caller: Caller, to: u32) -> Result<u32> {
    host_call(caller, |frame, mut memory| {
        memory.put_hash(to, &frame.below.caller.unwrap_or_default().0)?;
        Ok(frame.below.caller.is_some().into())
    })
}

pub fn chain_id(caller: Caller, to: u32) -> Result<()> {
    host_call(caller, |frame, mut memory| memory.put_hash(to, &frame.machine.block.chain_id.0))
}

pub fn compute_limit(caller: Caller) -> Result<u64> {
    host_call(caller, |frame, _| Ok(frame.machine.compute_limit))
}

pub fn state_limit(caller: Caller) -> Result<u64> {
    host_call(caller, |frame, _| Ok(frame.machine.state_limit))
}

pub fn compute_left(caller: Caller) -> Result<u64> {
    host_call(caller, |frame, _| Ok(frame.machine.compute.left()))
}

pub fn state_left(caller: Caller) -> Result<u64> {
    host_call(caller, |frame, _| Ok(frame.machine.state.left()))
}

pub fn height(caller: Caller) -> Result<u64> {
    host_call(caller, |frame, _| Ok(frame.machine.block.height))
}

pub fn time_ms(caller: Caller) -> Result<u64> {
    host_call(caller, |frame, _| Ok(frame.machine.block.time_ms))
}

pub fn blake3(caller: Caller, at: u32, length: u32, to: u32) -> Result<()> {
    host_call(caller, |frame, mut memory| {
        memory.bytes(to, 32)?;
        let bytes = memory.bytes(at, length)?;
        frame.charge(costs::HASH + u64::from(length) * costs::HASHED_BYTE)?;
        let hash = blake3::hash(bytes);
        memory.put_hash(to, hash.as_bytes())
    })
}

pub fn ed25519_verify(
    caller: Caller,
    key: u32,
    signature: u32,
    message: u32,
    length: u32,
) -> Result<u32> {
    host_call(caller, |frame, memory| {
        let key: [u8; 32] = memory.array(key)?;
        let signature = Signature::from_bytes(&memory.array(signature)?);
        let message = memory.bytes(message, length)?;
        frame.charge(costs::SIGNATURE + u64::from(length) * costs::HASHED_BYTE)?;
        Ok(frame.machine.signatures.verify(key, signature, message).into())
    })
}
