//! What can end a transaction early: a disk that is filling up, or an operator who waits.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::{Result, StorageError};
use crate::parallel::Turns;

/// The free space is measured again after this much has been written.
const MEASURE_BYTES: u64 = 1 << 20;
const ROWS_BETWEEN_SIGNALS: u64 = 16;

/// Asked often during a long step, from any of its threads.
pub type Signal<'a> = &'a (dyn Fn() -> bool + Sync);

pub struct Watch<'a> {
    /// Nothing bounds what a step writes, since a block that deletes much copies it all to its
    /// undo data. So this is asked as pages reach the file.
    has_room: HasRoom<'a>,
    give_way: Signal<'a>,
    pub(super) turns: Option<&'a dyn Turns>,
    /// How much had been written to the file at the last measurement.
    measured_at: AtomicU64,
}

type HasRoom<'a> = &'a (dyn Fn() -> Result<bool> + Sync);

impl<'a> Watch<'a> {
    pub fn new(has_room: HasRoom<'a>, give_way: Signal<'a>, turns: Option<&'a dyn Turns>) -> Self {
        Self { has_room, give_way, turns, measured_at: 0.into() }
    }

    /// Called before a thread's `number`th row, with all the bytes that the file has been given.
    pub(super) fn check_row(&self, number: u64, written_bytes: u64) -> Result<()> {
        if number.is_multiple_of(ROWS_BETWEEN_SIGNALS) && (self.give_way)() {
            return Err(StorageError::GaveWay);
        }
        let is_due = written_bytes >= self.measured_at.load(Ordering::Relaxed) + MEASURE_BYTES;
        if is_due { self.check_room(written_bytes) } else { Ok(()) }
    }

    pub(super) fn check_room(&self, written_bytes: u64) -> Result<()> {
        self.measured_at.store(written_bytes, Ordering::Relaxed);
        if (self.has_room)()? { Ok(()) } else { Err(StorageError::NoRoom) }
    }
}
