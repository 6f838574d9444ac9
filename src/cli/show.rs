//! Commands that only report.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, anyhow};
use indicatif::HumanBytes;
use serde::de::DeserializeOwned;

use super::args::{Heights, Paging};
use super::output::{Fields, plural, table};
use super::words::{self, word};
use super::{Context, Reported};
use crate::api::{DatabaseStats, Public, Request};
use crate::chain::{BlockRef, Tip};
use crate::protocol::{Capacity, Hash, Hex, Limits};
use crate::query::{BlockSummary, EventFilter, EventItem, List, Page, Status, Voting};

/// The last second of the year 9999. A block's time may be later, but no date can show it.
const LAST_DATE_MS: u64 = 253_402_300_799_000;

fn fetch<T: DeserializeOwned>(context: &Context, request: Public) -> Result<T> {
    context.connect(&context.home()?, |node| node.read(request))
}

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

fn votes(fields: Fields, votes: &Voting) -> Fields {
    let own = (votes.own != Limits::default()).then(|| capacities(&votes.own));
    let so_far =
        |median| format!("{}, the median of epoch {} so far", capacities(median), votes.epoch);
    let next = format!(
        "{}, from height {} if that holds",
        capacities(&votes.next_limits),
        votes.next_epoch_height
    );
    fields
        .add_all("own votes", own)
        .add_all("votes", votes.medians.last().map(so_far))
        .add("next limits", next)
}

pub fn status(context: &Context) -> Result<()> {
    let status: Status = fetch(context, Public::Status)?;
    context.output.report(&status, |status| {
        let (durability, recovery) = (status.durability, &status.recovery);
        let replaying = status.replaying.map(|replay| {
            format!(
                "at height {} of {}, for a fork at height {}",
                replay.height, replay.target_height, replay.fork_height
            )
        });
        let reorganization = status.reorganization.map(|last| {
            let deep = if last.deep { ", a deep one" } else { "" };
            format!(
                "{} replaced above height {} at {}{deep}",
                plural(last.replaced, "block"),
                last.fork_height,
                date(last.time.saturating_mul(1000))
            )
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
        let fields = status
            .votes
            .iter()
            .fold(fields, votes)
            .add(
                "settled",
                format!(
                    "up to height {}, with {} held",
                    status.settled_height,
                    plural(status.held_headers, "header")
                ),
            )
            .add("undo data", format!("above height {}", status.undo_pruned))
            .add(
                "forced",
                format!(
                    "height {}, {} s ago; {} since",
                    durability.forced_height,
                    durability.seconds_since_forced,
                    plural(durability.unforced_commits, "unforced commit")
                ),
            )
            .add("peers", status.peers)
            .add("mempool", plural(status.mempool, "transaction"))
            .add("min fee", status.min_fee)
            .add_all("replaying", replaying)
            .add_all("reorganization", reorganization)
            .add_all("marked", &status.marks)
            .add_all("last start", replayed.iter().chain(&recovery.repairs))
            .add_all("WARNING", &status.warnings);
        let first = if status.running {
            format!("ting {} is running", status.version)
        } else {
            "The node is not running. This is its stored state.".into()
        };
        format!("{first}\n{}", fields.end())
    })?;
    if status.running { Ok(()) } else { Err(Reported.into()) }
}

pub fn block(context: &Context, block: BlockRef) -> Result<()> {
    context.output.report(&fetch::<BlockSummary>(context, Public::Block(block))?, |block| {
        let place = if block.canonical {
            format!("canonical, {}", plural(block.confirmations, "confirmation"))
        } else {
            "on a side branch".into()
        };
        let used = [
            block.used.compute.into(),
            block.used.state.into(),
            block.used.data.into(),
            i128::from(block.used.growth),
        ];
        let fields = Fields::default()
            .add("id", block.id)
            .add("height", block.height)
            .add("parent", block.parent)
            .add("time", date(block.time_ms))
            .add("state root", block.state_root)
            .add("status", format!("{}, {place}", word(&block.status)));
        let fields =
            Capacity::ALL.into_iter().zip(used).fold(fields, |fields, (capacity, used)| {
                fields.add(
                    &capacity.to_string(),
                    block.limits.map_or(used.to_string(), |limits| {
                        format!("{used} of {}", limits[capacity])
                    }),
                )
            });
        let votes = (block.votes != Limits::default()).then(|| capacities(&block.votes));
        fields
            .add_all("votes", votes)
            .add("transactions", block.transactions.len())
            .add_all("", &block.transactions)
            .end()
    })
}

pub fn tips(context: &Context) -> Result<()> {
    let tips = context.connect(&context.home()?, |node| {
        let mut all = List::<Tip> { items: vec![], next: None };
        loop {
            let page: List<Tip> =
                node.read(Public::Tips(Page { limit: Some(1_000), cursor: all.next }))?;
            all.items.extend(page.items);
            all.next = page.next;
            if all.next.is_none() {
                return Ok(all);
            }
        }
    })?;
    context.output.report(&tips, |tips| {
        let row = |tip: &Tip| {
            [
                tip.height.to_string(),
                tip.fork_height.to_string(),
                word(&tip.status),
                tip.id.to_string(),
            ]
        };
        table(["HEIGHT", "FORK", "STATUS", "ID"], tips.items.iter().map(row))
    })
}

pub fn events(
    context: &Context,
    program: &str,
    topic: Option<Hash>,
    heights: &Heights,
    page: Paging,
) -> Result<()> {
    let network = context.home()?.network;
    let program = network.resolve(program).map_err(|error| anyhow!(error))?;
    let filter = EventFilter { topic, from: heights.from, to: heights.to };
    context.output.report(
        &fetch::<List<EventItem>>(context, Public::Events { program, filter, page: page.into() })?,
        |events| {
            let row = |event: &EventItem| {
                [
                    event.height.to_string(),
                    format!("{}.{}", event.position, event.index),
                    event.transaction.to_string(),
                    match words::event(network.coin(), program, &event.payload) {
                        Some(said) => format!("{}  {said}", event.payload),
                        None => event.payload.to_string(),
                    },
                ]
            };
            table(["HEIGHT", "PLACE", "TRANSACTION", "PAYLOAD"], events.items.iter().map(row))
                + &more(events.next.as_ref())
        },
    )
}

pub fn database(context: &Context) -> Result<()> {
    let stats: DatabaseStats =
        context.connect(&context.home()?, |node| node.ask(Request::DatabaseStats))?;
    context.output.report(&stats, |stats| {
        let rows = stats.tables.iter().map(|table| {
            [
                table.name.clone(),
                table.rows.to_string(),
                HumanBytes(table.stored_bytes).to_string(),
                HumanBytes(table.disk_bytes).to_string(),
            ]
        });
        format!(
            "{}chain.redb has {}",
            table(["TABLE", "ROWS", "STORED", "PAGES"], rows),
            HumanBytes(stats.file_bytes)
        )
    })
}
