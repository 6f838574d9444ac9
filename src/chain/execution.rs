//! Execution: running stored blocks against the last commit, and the verdict on one that looks invalid.

use std::collections::VecDeque;
use std::time::Duration;

use super::known::Known;
use super::pace::{PATIENCE, Pace};
use super::settings::Setup;
use crate::error::{Result, StorageError, ensure_sound};
use crate::execute::{Fault, Pending, Proved, Verdict};
use crate::programs::coin::{Account, Credit};
use crate::protocol::{CheckedBlock, ContractId, RecordKey};
use crate::store::sizes::Load;
use crate::store::{BlockKey, Executed, Signal};

const FAULTS_KEPT: usize = 32;

#[derive(Default)]
pub(super) struct Execution {
    pub pace: Pace,
    /// A block that looked invalid. A flipped bit in our own data looks the same, so it is executed
    /// again, alone, with its reads proved.
    suspect: Option<BlockKey>,
    /// The block of the latest run, if that was the suspect and was found valid.
    cleared: Option<BlockKey>,
    /// What the latest run has to write.
    load: Load,
    /// Why the latest failed blocks failed, newest first.
    pub faults: VecDeque<(BlockKey, Fault)>,
}

/// What came of trying the blocks above the tip.
pub(super) enum Run {
    Executed(Box<Executed>),
    /// The first is invalid.
    Failed,
    /// The first one's frame no longer reads back.
    Unreadable,
    /// The first has become the suspect.
    Suspect,
}

impl Execution {
    pub fn has_suspect_among(&self, blocks: &[BlockKey]) -> bool {
        self.suspect.is_some_and(|suspect| blocks.contains(&suspect))
    }

    /// Executes as many of `blocks` as fit in one step, each on the one before.
    pub fn run(
        &mut self,
        known: &Known<'_>,
        mut blocks: &[BlockKey],
        operator_waits: Signal<'_>,
    ) -> Result<Run> {
        let (Setup { clock, settings, vm, .. }, view) = (known.setup, known.view()?);
        let began = clock.uptime();
        let suspect_at = blocks.iter().position(|block| Some(*block) == self.suspect);
        blocks = &blocks[..suspect_at.map_or(blocks.len(), |at| at.max(1))];
        self.cleared = self.suspect.take_if(|_| suspect_at == Some(0));
        if let Some(suspect) = self.cleared
            && let Some(Verdict::Invalid(fault)) = judge(known, &suspect)?
        {
            log::warn!("{suspect} is invalid: {fault}");
            self.faults.truncate(FAULTS_KEPT - 1);
            self.faults.push_front((suspect, fault));
            return Ok(Run::Failed);
        }

        // An estimate, so that few steps have to be given up for want of room.
        let room =
            known.setup.database().spare_bytes(&settings.store.file, settings.min_free_bytes)?;
        let memory = settings.store.step_bytes().saturating_sub(view.unforced_bytes());
        let mut state = Pending::new(view, memory);
        let (mut executed, mut unexecuted) = (Executed::default(), Run::Unreadable);
        self.load = Load { records: view.metadata.records, ..Load::default() };
        for key in blocks {
            let Some(block) = body(known, key)? else { break };
            view.fetch(&**clock, &accounts(known.setup.network.coin(), &block));
            let limits = known.index.entry(key)?.limits;
            match state.execute(vm, &block, limits) {
                Ok(true) => {}
                Ok(false) => {
                    self.suspect(*key)?;
                    unexecuted = Run::Suspect;
                    break;
                }
                // The block cut short has changed nothing, and those before it are worth keeping.
                Err(StorageError::Interrupted) if !executed.blocks.is_empty() => break,
                Err(error) => return Err(error),
            }
            executed.blocks.push(*key);
            executed.limits.push(limits);
            executed.history.add(&block);
            let load = &mut self.load;
            (load.changes, load.history_rows) =
                (state.changes(), executed.history.scattered_rows());
            load.memory_bytes = state.memory_bytes() + executed.history.memory_bytes();
            if load.memory_bytes >= memory
                || load.disk_bytes() >= room
                || self.pace.is_full(clock.uptime().saturating_sub(began), load)
                || operator_waits()
            {
                break;
            }
        }
        let (count, took) = (executed.blocks.len(), clock.uptime().saturating_sub(began));
        log::debug!("executed {count} blocks with {} changes in {took:.1?}", self.load.changes);
        let executed = Executed { effects: state.into_effects(), ..executed };
        Ok(if count == 0 { unexecuted } else { Run::Executed(Box::new(executed)) })
    }

    /// A block of the latest run looks invalid.
    pub fn suspect(&mut self, block: BlockKey) -> Result<()> {
        ensure_sound!(
            self.cleared != Some(block),
            "{block} is valid only while its reads are proved"
        );
        self.suspect = Some(block);
        Ok(())
    }

    pub fn is_slow_to_write(&self) -> bool {
        self.pace.writing_time(&self.load) >= PATIENCE
    }

    pub fn wrote(&mut self, took: Duration) {
        log::debug!("wrote {} changes in {took:.1?}", self.load.changes);
        self.pace.wrote(&self.load, took);
    }
}

/// The accounts that a block's events name. Its programs will read those, if it is valid.
fn accounts(coin: Option<ContractId>, block: &CheckedBlock) -> Vec<RecordKey> {
    let Some(coin) = coin else { return vec![] };
    let events = block.receipts.iter().flat_map(|receipt| &receipt.events);
    let credits = events.filter_map(|event| Credit::of(&coin, event));
    let mut keys: Vec<_> = credits.flat_map(|credit| [credit.sender, credit.recipient]).collect();
    keys.sort_unstable();
    keys.dedup();
    keys.iter().map(|key| Account::record_key(&coin, key)).collect()
}

/// The verdict on a child of the tip, unless its frame no longer reads back.
fn judge(known: &Known<'_>, key: &BlockKey) -> Result<Option<Verdict>> {
    let (view, limits) = (known.view()?, known.index.entry(key)?.limits);
    let state = Proved::new(view, view.metadata.state_root);
    body(known, key)?.map(|block| state.judge(&known.setup.vm, &block, limits)).transpose()
}

fn body(known: &Known<'_>, key: &BlockKey) -> Result<Option<CheckedBlock>> {
    let location = known.index.entry(key)?.location;
    Ok(location.map(|at| known.reader.blocks.block(key, &at)).transpose()?.flatten())
}
