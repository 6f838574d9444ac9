//! `ting backup`. However slow it is, it keeps no node from running or from starting.

use std::path::Path;
use std::time::SystemTime;

use anyhow::{Result, bail, ensure};
use indicatif::HumanBytes;
use serde_json::json;

use super::Context;
use super::connection::{Connection, Holder, catch_signals, holder};
use super::maintain::shell_word;
use super::progress::Progress;
use crate::api::{Hold, Request};
use crate::chain::Setup;
use crate::config::reward_warning;
use crate::disk::Dir;
use crate::error::StorageError;
use crate::repair::{self, Backup};
use crate::store::{Cursor, DATABASE_FILE, closed_cleanly, segment_name};

/// How often a backup asks the node to hold its commits, for what it wrote during the last try.
const TRIES: usize = 20;
/// How often a stopped node is copied without its lock, before other commands have to wait.
const UNLOCKED_TRIES: usize = 3;

pub fn backup(context: &Context, target: &Path) -> Result<()> {
    let home = context.home()?;
    ensure!(
        target != Path::new("-"),
        "a backup is a directory; `ting export -` writes the blocks to a pipe"
    );
    home.check_output(target)?;
    let (setup, copy, mut progress) = (home.setup(&context.stop), Dir::os(target), Progress::new());
    let mut show = |doing, done, total| progress.show(doing, done, total);
    catch_signals(&context.stop)?;
    // What recovery does to a read-only directory lasts only while that stays open.
    let mut unlocked_tries = if context.is_read_only { 0 } else { UNLOCKED_TRIES };
    let bytes = loop {
        // Opening it would convert it, and a backup is the way back from that.
        if is_whole_in_older_format(context, &setup)?
            && let Some(bytes) = copy_stopped(context, &setup, &copy, &mut show)?
        {
            break bytes;
        }
        let mut copied = context.apart().connect(&home, |node| match node {
            Connection::Local(_) if unlocked_tries > 0 => Ok(None),
            node => copy_open(node, &setup, &copy, &mut show).map(Some),
        })?;
        if copied.is_none() {
            copied = copy_stopped(context, &setup, &copy, &mut show)?;
        }
        match copied {
            Some(bytes) => break bytes,
            None => log::info!("the directory was opened meanwhile, so the copy begins again"),
        }
        unlocked_tries -= 1;
    };
    drop(progress);
    let lack = |key| reward_warning(&copy, &home.network.genesis, key);
    home.config.reward_to.and_then(lack).inspect(|lack| log::warn!("{lack}"));
    context.output.report(&json!({ "dir": target.to_string_lossy(), "bytes": bytes }), |_| {
        format!(
            "copied and verified {}; `ting run --datadir {}` starts from it",
            HumanBytes(bytes),
            shell_word(target)
        )
    })
}

/// Whether no node runs, and the database is of an older format and has every frame.
fn is_whole_in_older_format(context: &Context, setup: &Setup) -> Result<bool> {
    let Holder::Us(_lock) = holder(context)? else { return Ok(false) };
    if !matches!(setup.database().inspect(false), Err(StorageError::OlderFormat)) {
        return Ok(false);
    }
    let Cursor { file, offset } = setup.database().standing()?.0.cursor;
    Ok(setup.dir.length(segment_name(file))? == offset
        && !setup.dir.exists(segment_name(file + 1))?)
}

fn copy_open(
    node: &mut Connection,
    setup: &Setup,
    copy: &Dir,
    show: repair::Progress<'_>,
) -> Result<u64> {
    let mut backup = Backup::begin(setup, copy)?;
    node.ask::<()>(Request::TrackWrites)?;
    backup.copy_database(show)?;
    for _ in 0..TRIES {
        let Hold { cursor, written } = node.ask(Request::HoldCommits)?;
        backup.catch_up(written)?;
        if node.ask(Request::EndHold)? {
            return Ok(backup.finish(cursor, show)?);
        }
    }
    bail!(
        "the node writes faster than the copy can follow; back up once it has caught up, or stop it first"
    )
}

/// Copies without the lock. `None`, with nothing kept, if the database was opened meanwhile.
fn copy_stopped(
    context: &Context,
    setup: &Setup,
    copy: &Dir,
    show: repair::Progress<'_>,
) -> Result<Option<u64>> {
    let Holder::Us(lock) = holder(context)? else { return Ok(None) };
    let Some(before) = closed_at(&setup.dir)? else { return Ok(None) };
    let cursor = setup.database().standing()?.0.cursor;
    drop(lock);
    let mut backup = Backup::begin(setup, copy)?;
    backup.copy_database(show)?;
    backup.catch_up(vec![])?;
    match closed_at(&setup.dir)? == Some(before) {
        true => Ok(Some(backup.finish(cursor, show)?)),
        false => Ok(None),
    }
}

/// When the database was last written, and its length, if it is closed. Every opening writes to it.
fn closed_at(dir: &Dir) -> Result<Option<(SystemTime, u64)>> {
    let is_closed = closed_cleanly(dir, DATABASE_FILE.as_ref())?;
    let found = dir.path(DATABASE_FILE).metadata()?;
    Ok(Some((found.modified()?, found.len())).filter(|_| is_closed))
}
