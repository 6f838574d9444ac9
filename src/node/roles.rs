//! The loops of the `addresses`, `blockfile`, `flusher`, `mempool`, `miner`, `replay` and `watch` threads.

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam::channel::{Receiver, Sender, select};

use crate::api::{Api, MineCommand, PoolCommand};
use crate::chain::{Chore, Rebuilt, Replay, ReplayJob};
use crate::error::{self, StorageError};
use crate::mempool::{self, Mempool};
use crate::miner::Miner;
use crate::query::{Failure, Kind};
use crate::store::{Append, BlockWriter, SyncedFrame};

use crate::warning::Warning;

/// How long a role sleeps when only the clock can bring it work.
const TICK: Duration = Duration::from_secs(1);
/// How soon continuous mining notices that the node has caught up, and a warning is logged.
const SHORT_TICK: Duration = Duration::from_millis(200);

/// Keeps the learnt addresses in `peers.json`, so that `net` never waits for a sync.
pub(super) fn addresses(api: &Api) -> Result<()> {
    let (stop, mut failing) = (&api.shared.stop, false);
    while !stop.is_requested() {
        _ = stop.requested.recv_timeout(TICK);
        // They can be learnt again, so this is no reason to stop the node.
        let failure = api.remember_addresses().err();
        if let Some(failure) = failure.as_ref().filter(|_| !failing) {
            log::warn!("the addresses of peers are not being remembered: {failure}");
        }
        failing = failure.is_some();
    }
    Ok(())
}

/// Logs each warning from outside the chain when it begins, and when it ends.
pub(super) fn watch(api: &Api) -> Result<()> {
    let (stop, mut logged) = (&api.shared.stop, Vec::<Warning>::new());
    while !stop.is_requested() {
        api.look_at_files();
        let mut warnings = api.outside_warnings();
        let has =
            |list: &[Warning], warning: &Warning| list.iter().any(|other| other.is_like(warning));
        for over in logged.extract_if(.., |warning| !has(&warnings, warning)) {
            log::info!("no longer so: {}", over.text);
        }
        warnings.retain(|warning| !has(&logged, warning));
        warnings.iter().for_each(|warning| log::warn!("{}", warning.text));
        logged.extend(warnings);
        _ = stop.requested.recv_timeout(SHORT_TICK);
    }
    Ok(())
}

/// Ends when `chain` has, so that the last commit can still get its frames.
pub(super) fn blockfile(
    mut writer: BlockWriter,
    appends: &Receiver<Vec<Append>>,
    synced: &Sender<Vec<SyncedFrame>>,
) -> Result<()> {
    for blocks in appends {
        let frames;
        (writer, frames) = writer.append(&blocks).context("a block could not be stored")?;
        _ = synced.send(frames);
    }
    Ok(())
}

/// Tells `chain` to force once commits have been left unforced for the interval.
pub(super) fn flusher(api: &Api) -> Result<()> {
    let (stop, interval) = (&api.shared.stop, api.setup.settings.store.commit_interval);
    while !stop.is_requested() {
        let forcing = api.shared.chain.get().forcing;
        let left = (forcing.forced_at + interval).saturating_sub(api.setup.clock.uptime());
        if left.is_zero() && forcing.unforced_commits > 0 && api.roles.chain.chores.is_empty() {
            _ = api.roles.chain.chores.try_send(Chore::Force);
        }
        // Past the deadline a commit forces itself, so there is no hurry to look again.
        _ = stop.requested.recv_timeout(if left.is_zero() { TICK } else { left });
    }
    Ok(())
}

pub(super) fn mempool(
    mut mempool: Mempool,
    commands: &Receiver<PoolCommand>,
    api: &Api,
) -> Result<()> {
    let (shared, tip_moved) = (&api.shared, api.shared.chain.changed.wakes());
    loop {
        let arrivals = shared.pool.read().arrivals();
        select! {
            recv(shared.stop.requested) -> _ => return Ok(mempool.close()?),
            recv(tip_moved.receiver) -> _ => {
                // In the middle of a move, transactions would come back only to leave again.
                if !shared.chain.get().moving {
                    mempool.catch_up()?;
                }
            }
            recv(commands) -> command => obey(&mut mempool, command?, api)?,
        }
        if shared.pool.read().arrivals() != arrivals {
            shared.pool_changed.ring();
        }
    }
}

fn obey(mempool: &mut Mempool, command: PoolCommand, api: &Api) -> error::Result<()> {
    match command {
        // A stranger's transaction must not stop the node.
        PoolCommand::Submit(transaction, reply) => {
            let verdict =
                mempool.submit(transaction, mempool::Sender::Client).map_err(Failure::from);
            _ = reply.send(verdict.and_then(|verdict| Ok(verdict?)));
        }
        PoolCommand::Obey(instruction, reply) => {
            _ = reply.send(mempool.obey(instruction)?.map_err(Into::into))
        }
        PoolCommand::Relayed(transactions, reply) => {
            let busy =
                mempool.relayed(transactions).map_err(|error| api.note_damage(&error.into()));
            _ = reply.send(busy.unwrap_or_default());
            api.shared.peers.answered.ring();
        }
        PoolCommand::Template(reply) => _ = reply.send(mempool.template()?),
        PoolCommand::Report(lookup, reply) => _ = reply.send(mempool.report(lookup)?),
    }
    Ok(())
}

pub(super) fn miner(
    miner: &Miner,
    continuous: bool,
    commands: &Receiver<MineCommand>,
    api: &Api,
) -> Result<()> {
    let shared = &api.shared;
    let (tip_moved, pool_changed) = (shared.chain.changed.wakes(), shared.pool_changed.wakes());
    let mut pause = Duration::ZERO;
    if continuous && !api.is_caught_up() {
        log::info!("mining starts once the node has heard from its peers and caught up");
    }
    loop {
        select! {
            recv(shared.stop.requested) -> _ => return Ok(()),
            recv(commands) -> command => {
                let MineCommand { reply, asker } = command?;
                _ = reply.send(miner.mine_for(asker));
            }
            recv(tip_moved.receiver) -> _ => {}
            recv(pool_changed.receiver) -> _ => {}
            default(pause) => {}
        }
        pause = if continuous { SHORT_TICK } else { TICK };
        if continuous
            && api.is_caught_up()
            && shared.chain.get().storing
            && api.wrong_clock().is_none()
        {
            match miner.mine_if_due() {
                Ok(left) => pause = left.min(TICK),
                // A block of ours that is refused or invalid is no reason to stop serving.
                Err(failure)
                    if matches!(
                        failure.kind,
                        Kind::Invalid | Kind::Conflict | Kind::Unavailable
                    ) =>
                {
                    api.setup.vm.check_stop()?;
                    log::warn!("mining: {failure}");
                    _ = shared.stop.requested.recv_timeout(TICK);
                }
                Err(failure) => return Err(failure.into()),
            }
        }
    }
}

/// Runs whichever replay the chain's summary asks for, and gives one up when it no longer does.
pub(super) fn replay(
    replayed: &Sender<(ReplayJob, error::Result<Rebuilt>)>,
    api: &Api,
) -> Result<()> {
    let (shared, changed) = (&api.shared, api.shared.chain.changed.wakes());
    let mut last = None;
    loop {
        if let Some(job) = shared.chain.get().replay.filter(|job| Some(*job) != last) {
            last = Some(job);
            match run_replay(job, api) {
                Err(StorageError::Interrupted) => continue,
                result => select! {
                    send(replayed, (job, result)) -> _ => {}
                    recv(shared.stop.requested) -> _ => {}
                },
            }
        }
        select! {
            recv(shared.stop.requested) -> _ => return Ok(()),
            recv(changed.receiver) -> _ => {}
        }
    }
}

fn run_replay(job: ReplayJob, api: &Api) -> error::Result<Rebuilt> {
    let shared = &api.shared;
    let cancelled = || shared.stop.is_requested() || shared.chain.get().replay != Some(job);
    shared.replay_height.store(0, Ordering::Relaxed);
    let mut replay = Replay::start(&api.setup, api.reader.clone(), job)?;
    while !replay.advance(&cancelled)? {
        shared.replay_height.store(replay.height(), Ordering::Relaxed);
        if cancelled() {
            return Err(StorageError::Interrupted);
        }
    }
    Ok(replay.finish())
}
