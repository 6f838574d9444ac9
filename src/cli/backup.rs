//! `ting backup`. However slow it is, it keeps no node from running or from starting.

use std::path::Path;
use std::time::SystemTime;

use anyhow::{Result, bail, ensure};
use indicatif::HumanBytes;
use serde_json::json;

use super::Context;
use super::connection::{Connection, Holder, holder};
use super::maintain::shell_word;
use super::progress::Progress;
use crate::api::{Hold, Request};
use crate::chain::Setup;
use crate::disk::Dir;
use crate::repair::{self, Backup};
use crate::store::{DATABASE_FILE, Reader, Store};

/// How often a backup asks the node to hold its commits, for what it wrote during the last try.
const TRIES: usize = 20;

pub fn backup(context: &Context, target: &Path) -> Result<()> {
    let home = context.home()?;
    ensure!(
        target != Path::new("-"),
        "a backup is a directory; `ting export -` writes the blocks to a pipe"
    );
    home.check_output(target)?;
    let (setup, copy, mut progress) = (home.setup(&context.stop), Dir::os(target), Progress::new());
    let mut show = |doing, done, total| progress.show(doing, done, total);
    let bytes = loop {
        // A directory that nothing runs in is only recovered here, unless that cannot be written down.
        let opening = context.apart();
        let through_node = opening.connect(&home, |node| match node {
            Connection::Local(_) if !context.is_read_only => Ok(None),
            node => copy_running(node, &home.setup(&opening.stop), &copy, &mut show).map(Some),
        })?;
        if let Some(bytes) = through_node.map_or_else(
            || copy_stopped(context, &setup, &copy, &mut show),
            |bytes| Ok(Some(bytes)),
        )? {
            break bytes;
        }
    };
    drop(progress);
    context.output.report(&json!({ "dir": target.to_string_lossy(), "bytes": bytes }), |_| {
        format!(
            "copied and verified {}; `ting run --datadir {}` starts from it",
            HumanBytes(bytes),
            shell_word(target)
        )
    })
}

fn copy_running(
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
    let cursor =
        Reader::inspect(&setup.dir, &setup.settings.store, &setup.network.chain_id, false)?
            .view()?
            .metadata
            .cursor;
    drop(lock);
    let mut backup = Backup::begin(setup, copy)?;
    backup.copy_database(show)?;
    backup.catch_up(vec![])?;
    match closed_at(&setup.dir)? == Some(before) {
        true => Ok(Some(backup.finish(cursor, show)?)),
        false => Ok(None),
    }
}

/// When the database was last written, if it is closed. Every opening writes to it.
fn closed_at(dir: &Dir) -> Result<Option<SystemTime>> {
    let is_closed = Store::closed_cleanly(dir, DATABASE_FILE.as_ref())?;
    Ok(Some(dir.path(DATABASE_FILE).metadata()?.modified()?).filter(|_| is_closed))
}
