//! Commands that move the tip, or look after the data directory.

use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use indicatif::HumanBytes;
use serde_json::json;

use super::output::{Fields, plural};
use super::progress::Progress;
use super::{Context, Reported};
use crate::api::{Marked, Public, Request};
use crate::chain::{BlockRef, Opening};
use crate::config::compression;
use crate::query::Status;
use crate::repair;

pub fn mine(context: &Context, count: u64) -> Result<()> {
    let status: Status = context.connect(&context.home()?, |node| {
        let mut progress = Progress::new();
        for mined in 0..count {
            progress.show("mining", mined, count);
            node.request(Request::Mine)
                .with_context(|| format!("mined {mined} of {}", plural(count, "block")))?;
        }
        node.read(Public::Status)
    })?;
    let report = json!({ "mined": count, "height": status.height, "tip": status.tip, "state_root": status.state_root });
    context.output.report(&report, |_| {
        format!(
            "mined {}; the tip is {} at height {}",
            plural(count, "block"),
            status.tip,
            status.height
        )
    })
}

pub fn mark(context: &Context, block: BlockRef, invalid: bool) -> Result<()> {
    let request = if invalid { Request::Invalidate(block) } else { Request::Reconsider(block) };
    let marked: Marked =
        context.connect_as(&context.home()?, Opening::Hold, |node| node.ask(request))?;
    let (done, opposite) =
        if invalid { ("marked invalid", "reconsider") } else { ("reconsidered", "invalidate") };
    let datadir = if context.is_default_dir {
        String::new()
    } else {
        format!(" --datadir {}", shell_word(context.dir.root()))
    };
    let undo = format!("ting {opposite} {}{datadir}", marked.id);
    let report = json!({ "id": marked.id, "settled": marked.settled, "height": marked.height, "tip": marked.tip, "undo": undo });
    context.output.report(&report, |_| {
        let moving = (!marked.settled).then_some("the tip has not settled yet; a running node carries on, and `ting status` shows where it is");
        Fields::default().add(done, marked.id).add("tip", format!("{} at height {}", marked.tip, marked.height)).add_all("note", moving).add("to undo", &undo).end()
    })
}

pub(super) fn shell_word(path: &Path) -> String {
    let path = path.to_string_lossy();
    shlex::try_quote(&path).unwrap_or_default().into()
}

pub fn verify(context: &Context, deep: bool) -> Result<()> {
    let (home, _lock) = context.stopped_node("verify")?;
    let setup = home.setup(&context.stop);
    let mut progress = Progress::new();
    let report =
        repair::verify(&setup, deep, &mut |doing, done, total| progress.show(doing, done, total))?;
    drop(progress);
    context.output.report(&report, |report| {
        let findings = Fields::default().add_all("DAMAGE", &report.damage).add_all("note", &report.notes).end();
        findings + &match report.ok {
            true => format!("No damage in {} and {}, up to height {}.", plural(report.blocks, "block"), plural(report.records, "record"), report.height),
            false => "Unless a line above says what to do: `ting import` mends a block from a copy of it, and `ting reindex` rebuilds the database.".into(),
        }
    })?;
    if report.ok { Ok(()) } else { Err(Reported.into()) }
}

pub fn reindex(context: &Context, discard: bool) -> Result<()> {
    let (mut home, lock) = context.stopped_node("reindex")?;
    home.open_durability_log(&lock)?;
    let setup = home.setup(&context.stop);
    let mut progress = Progress::new();
    let report = repair::reindex(&setup, discard, &mut |doing, done, total| {
        progress.show(doing, done, total)
    })?;
    drop(progress);
    context.output.report(&report, |report| {
        let passed_over = report.recovery.passed_over_frames;
        let advice = (passed_over > 0).then(|| {
            format!("{} could not be indexed. If a block below them is damaged, `ting import` a copy of it and reindex again", plural(passed_over, "frame"))
        });
        Fields::default().add("height", report.height).add("tip", report.tip).add("state root", report.state_root).add_all("the old tip was", report.previous_tip).add_all("note", advice).end()
    })
}

pub fn compact(context: &Context) -> Result<()> {
    let (mut home, lock) = context.stopped_node("compact")?;
    home.open_durability_log(&lock)?;
    let setup = home.setup(&context.stop);
    context.output.report(&repair::compact(&setup)?, |report| {
        let rest = if report.packed {
            ""
        } else {
            "; with more room, compacting again would also pack its pages"
        };
        format!(
            "chain.redb went from {} to {}{rest}",
            HumanBytes(report.bytes_before),
            HumanBytes(report.bytes_after)
        )
    })
}

pub fn audit(context: &Context, file: &Path, strace: Option<&Path>) -> Result<()> {
    let open = |file: &Path| {
        let mut input = BufReader::new(context.open_input(file)?);
        let start = input.fill_buf().with_context(|| format!("cannot read {}", file.display()))?;
        if let Some(packed) = compression(start) {
            bail!("{}: {packed}, or pipe it in, as in `zcat FILE | ting audit -`", file.display());
        }
        ensure!(!start.is_empty(), "{} is empty, so nothing was checked", file.display());
        Ok(input)
    };
    let (log, mut trace) = (open(file)?, strace.map(open).transpose()?);
    let audit = repair::audit(log, trace.as_mut().map(|trace| trace as _))
        .context("cannot read to the end of the input")?;
    context.output.report(&audit, |audit| {
        let notes = Fields::default().add_all("note", &audit.notes);
        match &audit.violation {
            Some(violation) => {
                format!("{}line {}: {}", notes.end(), violation.line, violation.rule)
            }
            None => format!(
                "{}A power cut at any of {} would keep all that was acknowledged: {}, {} and {}, \
                 with {} and {} among them.",
                notes.add_all("taken on trust", &audit.trusted).end(),
                plural(audit.lines, "line"),
                plural(audit.frames, "frame"),
                plural(audit.commits, "commit"),
                plural(audit.acknowledgements, "acknowledgement"),
                plural(audit.marks, "mark"),
                plural(audit.transactions, "transaction")
            ),
        }
    })?;
    if audit.ok { Ok(()) } else { Err(Reported.into()) }
}
