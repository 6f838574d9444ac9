//! Showing what came of a transaction that was sent, and waiting for it.

use anyhow::{Context as _, Result, bail};
use serde::Serialize;

use super::args::Waiting;
use super::connection::{Connection, POLL_INTERVAL};
use super::output::{Fields, Output};
use super::{Context, words};
use crate::api::{Occurrences, Public, Request};
use crate::control::Client;
use crate::mempool::{Lookup, Report, Sent, Stage};
use crate::protocol::{ContractId, TxId};
use crate::query::{Failure, Occurrence, Page, STOPPING};
use crate::vm::status_name;

/// After this many looks, a wait says what it is for, and looks less often.
const QUICK_LOOKS: u64 = 100;

/// What it takes to follow a transaction, besides its id.
pub(super) struct Followed {
    /// Tells it from other sends of the same transaction.
    pub token: Option<u64>,
    /// No earlier occurrence is this one.
    pub from: u64,
    /// What a deploy makes.
    pub program: Option<ContractId>,
    pub wants_cancellation: bool,
}

#[derive(Serialize)]
struct Shown {
    id: TxId,
    #[serde(skip_serializing_if = "Option::is_none")]
    program: Option<ContractId>,
    status: Stage,
    deferred: bool,
    /// With `--wait`.
    #[serde(flatten)]
    mined: Option<Occurrence>,
}

pub(super) fn is_node_gone(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Failure>().is_some_and(|failure| failure.code == STOPPING)
}

pub(super) fn show(
    context: &Context,
    sent: Sent,
    followed: Followed,
    waiting: &Waiting,
) -> Result<()> {
    let Sent { id, stage, notes } = sent;
    notes.iter().for_each(|note| log::warn!("{note}"));
    let (program, output) = (followed.program, context.output);
    let head = Fields::default().add("transaction", id).add_all("program", program);
    let shown =
        Shown { id, program, status: stage, deferred: stage == Stage::Deferred, mined: None };
    let Some(confirmations) =
        waiting.confirmations.or(waiting.wait.then_some(1)).filter(|_| stage != Stage::Dropped)
    else {
        let status = match stage {
            Stage::Waiting => "waits in the mempool".into(),
            Stage::Deferred => "deferred; see `ting deferred list`".into(),
            stage => words::word(&stage),
        };
        return output.report(&shown, |_| head.add("status", status).end());
    };
    // Standard output has only one JSON object, so the id that comes first goes beside it.
    Output { json: false, to_stderr: output.json }.report(&(), |()| head.end())?;
    let (report, mined) = wait(context, id, &followed, confirmations)?;
    let (trap, coin) = (mined.receipt.trap(), context.home()?.network.coin());
    let (mined_id, status) =
        report.as_ref().map_or((id, Stage::Mined), |report| (report.id, report.status));
    let fields = Fields::default().add_all("mined as", Some(mined_id).filter(|mined| *mined != id));
    let fields = words::receipt(fields.add("height", mined.height), coin, &mined.receipt);
    output
        .report(&Shown { id: mined_id, status, mined: Some(mined), ..shown }, |_| fields.end())?;
    match (trap, status, report.is_some_and(|report| report.cancelling)) {
        (Some(trap), ..) => bail!("it was mined, and trapped: {}", status_name(trap)),
        (_, Stage::Cancelled, _) if !followed.wants_cancellation => {
            bail!("it was cancelled, and is not paid")
        }
        (_, Stage::Mined, true) if followed.wants_cancellation => {
            bail!("the cancellation came too late: it is paid")
        }
        _ => Ok(()),
    }
}

/// Looks until the transaction has its confirmations, at whichever node runs in the directory.
fn wait(
    context: &Context,
    mut id: TxId,
    followed: &Followed,
    confirmations: u64,
) -> Result<(Option<Report>, Occurrence)> {
    let (mut node, mut said) = (None, None);
    for looks in 0.. {
        if node.is_none() {
            node = Client::connect(&context.dir)
                .context("cannot reach the control channel")?
                .map(Connection::Remote);
        }
        let news = match node.as_mut().map(|node| look(node, id, followed)) {
            Some(Ok((report, Some(mined)))) if mined.confirmations >= confirmations => {
                return Ok((report, mined));
            }
            Some(Ok((report, _))) => {
                id = report.as_ref().map_or(id, |report| report.id);
                report.and_then(|report| report.reason)
            }
            Some(Err(error)) if !is_node_gone(&error) => return Err(error),
            _ => {
                node = None;
                Some("the node is not running. It has the transaction on disk, and offers it when it runs".into())
            }
        };
        if let Some(news) = news.filter(|news| said.as_ref() != Some(news)) {
            log::info!("still waiting: {}", said.insert(news));
        } else if looks == QUICK_LOOKS {
            log::info!(
                "transaction {id} waits for a block; on a node that does not mine, `ting mine 1` makes one"
            );
        }
        std::thread::sleep(POLL_INTERVAL * if looks < QUICK_LOOKS { 1 } else { 10 });
    }
    bail!("transaction {id} was never mined")
}

/// Fails if the transaction will never be mined.
fn look(
    node: &mut Connection,
    id: TxId,
    followed: &Followed,
) -> Result<(Option<Report>, Option<Occurrence>)> {
    let mut report = None;
    for lookup in followed.token.map(Lookup::Token).into_iter().chain([Lookup::Id(id)]) {
        if report.is_none() {
            report = node.ask::<Vec<Report>>(Request::Report(lookup))?.pop();
        }
    }
    let (id, from) = match &report {
        Some(Report { status: Stage::Failed, reason, .. }) => {
            bail!(
                "transaction {id} has failed, and is not paid: {}",
                reason.as_deref().unwrap_or_default()
            )
        }
        Some(Report { id, height: Some(height), .. }) => (*id, *height),
        Some(_) => return Ok((report, None)),
        // The node lets go of one that is well confirmed.
        None => (id, followed.from),
    };
    let page = Page { limit: Some(1_000), cursor: None };
    let found: Occurrences = node.read(Public::Transaction { id, from, page })?;
    let is_this = |at: &Occurrence| {
        report.as_ref().is_none_or(|report| {
            at.height == from && report.position.is_some_and(|position| at.position <= position)
        })
    };
    let mined = found
        .list
        .items
        .into_iter()
        .filter(is_this)
        .reduce(|first, later| if report.is_some() { later } else { first });
    if mined.is_none() && report.is_none() {
        bail!("transaction {id} was dropped without being mined");
    }
    Ok((report, mined))
}
