//! Commands that only report.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use indicatif::HumanBytes;

use super::args::{Heights, Paging};
use super::output::{Fields, plural, table};
use super::words::{self, word};
use super::{Context, Reported, send};
use crate::api::{DatabaseStats, Public, Request};
use crate::chain::{BlockRef, Tip};
use crate::protocol::{Capacity, Hash, Hex, Limits};
use crate::query::{BlockSummary, EventFilter, EventItem, List, Page, Status, Voting};

/// The last second of the year 9999. A block's time may be later, but no date can show it.
const LAST_DATE_MS: u64 = 253_402_300_799_000;

impl From<Paging> for Page {
    fn from(Paging { limit, cursor }: Paging) -> Self {
        Self { limit, cursor }
    }
}

fn date(time_ms: u64) -> String {
    match time_ms {
        ..=LAST_DATE_MS => {
            humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(time_ms))
                .to_string()
        }
        _ => format!("{time_ms} ms"),
    }
}

fn capacities(numbers: &Limits) -> String {
    Capacity::ALL.map(|capacity| format!("{capacity} {}", numbers[capacity])).join(", ")
}

pub(super) fn more(next: Option<&Hex>) -> String {
    next.map_or(String::new(), |cursor| format!("There are more: add --cursor {cursor}\n"))
}

fn votes(fields: Fields, votes: Option<&Voting>) -> Fields {
    let Some(votes) = votes else { return fields };
    let own = (votes.own != Limits::default()).then(|| capacities(&votes.own));
    let so_far =
        |median| format!("{}, the median of epoch {} so far", capacities(median), votes.epoch);
    let (limits, height) = (capacities(&votes.next_limits), votes.next_epoch_height);
    fields
        .add_all("own votes", own)
        .add_all("votes", votes.medians.last().map(so_far))
        .add("next limits", format!("{limits}, from height {height} if that holds"))
}

pub fn status(context: &Context) -> Result<()> {
    let status: Status = context.ask(Request::Public(Public::Status))?;
    context.output.report(&status, describe_status)?;
    if status.running { Ok(()) } else { Err(Reported.into()) }
}

fn describe_status(status: &Status) -> String {
    let (durability, recovery) = (status.durability, &status.recovery);
    let held = plural(status.held_headers, "header");
    let (height, secs) = (durability.forced_height, durability.seconds_since_forced);
    let unforced = plural(durability.unforced_commits, "unforced commit");
    let replaying = status.replaying.map(|replay| {
        let (height, target, fork) = (replay.height, replay.target_height, replay.fork_height);
        format!("at height {height} of {target}, for a fork at height {fork}")
    });
    let reorganization = status.reorganization.map(|last| {
        let (blocks, time) = (plural(last.replaced, "block"), date(last.time.saturating_mul(1000)));
        let deep = if last.deep { ", a deep one" } else { "" };
        format!("{blocks} replaced above height {} at {time}{deep}", last.fork_height)
    });
    let replayed = (recovery.replayed_frames > 0)
        .then(|| format!("stored {} again", plural(recovery.replayed_frames, "frame")));
    let fields = Fields::default()
        .add("network", format!("{} ({})", status.network, status.chain_id))
        .add("height", format!("{} (best header {})", status.height, status.best_header_height))
        .add("tip", status.tip)
        .add("work", status.work)
        .add("state root", status.state_root)
        .add("records", status.records)
        .add("limits", capacities(&status.limits));
    let fields = votes(fields, status.votes.as_ref())
        .add("settled", format!("up to height {}, with {held} held", status.settled_height))
        .add("undo data", format!("above height {}", status.undo_pruned))
        .add("forced", format!("height {height}, {secs} s ago; {unforced} since"))
        .add("peers", status.peers)
        .add("mempool", plural(status.mempool, "transaction"))
        .add("min fee", status.min_fee)
        .add_all("replaying", replaying)
        .add_all("reorganization", reorganization)
        .add_all("marked", &status.marks)
        .add_all("last start", replayed.iter().chain(&recovery.repairs))
        .add_all("WARNING", &status.warnings);
    match status.running {
        true => format!("ting {} is running\n{}", status.version, fields.end()),
        false => format!("The node is not running. This is its stored state.\n{}", fields.end()),
    }
}

pub fn block(context: &Context, block: BlockRef) -> Result<()> {
    context.output.report(&context.ask(Request::Public(Public::Block(block)))?, describe_block)
}

fn describe_block(block: &BlockSummary) -> String {
    let place = match block.canonical {
        true => format!("canonical, {}", plural(block.confirmations, "confirmation")),
        false => "on a side branch".into(),
    };
    let of_limit =
        |capacity| block.limits.map_or(String::new(), |it| format!(" of {}", it[capacity]));
    Fields::default()
        .add("id", block.id)
        .add("height", block.height)
        .add("parent", block.parent)
        .add("time", date(block.time_ms))
        .add("state root", block.state_root)
        .add("status", format!("{}, {place}", word(&block.status)))
        .add("compute", format!("{}{}", block.used.compute, of_limit(Capacity::Compute)))
        .add("state", format!("{}{}", block.used.state, of_limit(Capacity::State)))
        .add("data", format!("{}{}", block.used.data, of_limit(Capacity::Data)))
        .add("growth", format!("{}{}", block.used.growth, of_limit(Capacity::Growth)))
        .add_all("votes", (block.votes != Limits::default()).then(|| capacities(&block.votes)))
        .add("transactions", block.transactions.len())
        .add_all("", &block.transactions)
        .end()
}

pub fn tips(context: &Context) -> Result<()> {
    let tips = context.connect(&context.home()?, |node| {
        let mut all: List<Tip> = node.read(Public::Tips(Page::largest(None)))?;
        while all.next.is_some() {
            let page: List<Tip> = node.read(Public::Tips(Page::largest(all.next)))?;
            all.items.extend(page.items);
            all.next = page.next;
        }
        Ok(all)
    })?;
    let rows = tips.items.iter().map(|Tip { height, fork_height, status, id, .. }| {
        [height.to_string(), fork_height.to_string(), word(status), id.to_string()]
    });
    context.output.report(&tips, |_| table(["HEIGHT", "FORK", "STATUS", "ID"], rows))
}

pub fn events(
    context: &Context,
    program: &str,
    topic: Option<Hash>,
    heights: &Heights,
    page: Paging,
) -> Result<()> {
    let home = context.home()?;
    let program = send::program(&home, program)?;
    let filter = EventFilter { topic, from: heights.from, to: heights.to };
    let request = Public::Events { program, filter, page: page.into() };
    let events: List<EventItem> = context.connect(&home, |node| node.read(request))?;
    let rows = events.items.iter().map(|event| {
        let payload = match words::event(home.network.coin(), program, &event.payload) {
            Some(said) => format!("{}  {said}", event.payload),
            None => event.payload.to_string(),
        };
        let place = format!("{}.{}", event.position, event.index);
        [event.height.to_string(), place, event.transaction.to_string(), payload]
    });
    context.output.report(&events, |events| {
        table(["HEIGHT", "PLACE", "TRANSACTION", "PAYLOAD"], rows) + &more(events.next.as_ref())
    })
}

pub fn database(context: &Context) -> Result<()> {
    let stats: DatabaseStats = context.ask(Request::DatabaseStats)?;
    let size = |bytes| HumanBytes(bytes).to_string();
    let rows = stats.tables.iter().map(|it| {
        [it.name.clone(), it.rows.to_string(), size(it.stored_bytes), size(it.disk_bytes)]
    });
    let tables = table(["TABLE", "ROWS", "STORED", "PAGES"], rows);
    context.output.report(&stats, |_| format!("{tables}chain.redb has {}", size(stats.file_bytes)))
}
