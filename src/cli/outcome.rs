//! Showing what came of a transaction that was sent, and waiting for it.

use anyhow::{Context as _, Result, bail, ensure};
use serde::Serialize;

use super::args::Waiting;
use super::connection::{Connection, POLL_INTERVAL};
use super::output::{Fields, Output};
use super::{Context, words};
use crate::api::{Occurrences, Public};
use crate::control::Client;
use crate::mempool::{Lookup, Report, Sent, Stage};
use crate::node::Home;
use crate::protocol::{ContractId, TxId};
use crate::query::{Failure, Occurrence, Page, STOPPING};
use crate::vm::status_name;

/// After this many looks, a wait says what it is for, and looks less often.
const QUICK_LOOKS: u64 = 100;

/// What it takes to follow a transaction, besides its id.
pub(super) struct Tracking {
    /// Tells it from other sends of the same transaction.
    pub token: Option<u64>,
    /// The lowest height that it can be mined at. An occurrence below that is of an earlier send.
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
    home: &Home,
    sent: Sent,
    tracking: Tracking,
    waiting: &Waiting,
) -> Result<()> {
    let Sent { id, stage, is_new, notes } = sent;
    notes.iter().for_each(|note| log::warn!("{note}"));
    let (program, output) = (tracking.program, context.output);
    // A failure to print is only a warning. An error status could make the operator pay twice.
    let unprinted = |error: anyhow::Error| {
        let done = if stage == Stage::Dropped { "dropped" } else { "sent" };
        log::warn!("transaction {id} is {done}, but: {error:#}")
    };
    let head = Fields::default().add("transaction", id).add_all("program", program);
    let shown =
        Shown { id, program, status: stage, deferred: stage == Stage::Deferred, mined: None };
    let confirmations = waiting.confirmations.or(waiting.wait.then_some(1));
    let Some(confirmations) = confirmations.filter(|_| stage != Stage::Dropped) else {
        let status = match stage {
            Stage::Waiting => "waits in the mempool".into(),
            Stage::Deferred => "deferred; see `ting deferred list`".into(),
            stage => words::word(&stage),
        };
        output.report(&shown, |_| head.add("status", status).end()).unwrap_or_else(unprinted);
        // With `--wait`, success has to mean that it will not be paid.
        let is_unsure = confirmations.is_some() && !notes.is_empty();
        ensure!(!is_unsure, "it is dropped here, but may be mined all the same");
        return Ok(());
    };
    // The id is printed before the wait. With `--json` it goes to standard error, since standard
    // output has only one object.
    let aside = Output { json: false, to_stderr: output.json };
    aside.report(&(), |()| head.end()).unwrap_or_else(unprinted);
    // A transaction that the node had already is not stored under this token.
    let lookup = tracking.token.filter(|_| is_new).map_or(Lookup::Id(id), Lookup::Token);
    let mut watch =
        Watch { lookup, id, from: if is_new { tracking.from } else { 0 }, report: None };
    let mined = watch.wait(context, confirmations)?;
    let (trap, coin) = (mined.receipt.trap(), home.network.coin());
    let Watch { id: mined_id, report, .. } = watch;
    let status = report.as_ref().map_or(Stage::Mined, |report| report.status);
    let fields = Fields::default().add_all("mined as", Some(mined_id).filter(|mined| *mined != id));
    let fields = words::receipt(fields.add("height", mined.height), coin, &mined.receipt);
    let shown = Shown { id: mined_id, status, mined: Some(mined), ..shown };
    output.report(&shown, |_| fields.end()).unwrap_or_else(unprinted);
    match (trap, status, report.is_some_and(|report| report.cancelling)) {
        (Some(trap), ..) => bail!("it was mined, and trapped: {}", status_name(trap)),
        (_, Stage::Cancelled, _) if !tracking.wants_cancellation => {
            bail!("it was cancelled, and is not paid")
        }
        (_, Stage::Mined, true) if tracking.wants_cancellation => {
            bail!("the cancellation came too late: it is paid")
        }
        _ => Ok(()),
    }
}

/// A transaction that is being waited for.
struct Watch {
    lookup: Lookup,
    id: TxId,
    from: u64,
    /// The last that the node said of it. The node lets go of one that is well confirmed.
    report: Option<Report>,
}

impl Watch {
    /// Looks until it has its confirmations, at whichever node runs in the directory.
    fn wait(&mut self, context: &Context, confirmations: u64) -> Result<Occurrence> {
        let (mut node, mut said) = (None, None);
        for looks in 0.. {
            if node.is_none() {
                let client = Client::connect(&context.dir);
                node = client.context("cannot reach the control channel")?.map(Connection::Remote);
            }
            let news = match node.as_mut().map(|node| self.look(node)) {
                Some(Ok(Some(mined))) if mined.confirmations >= confirmations => return Ok(mined),
                Some(Ok(_)) => self.report.as_ref().and_then(|report| report.reason.clone()),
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
                    "transaction {} waits for a block; on a node that does not mine, `ting mine 1` makes one",
                    self.id
                );
            }
            std::thread::sleep(POLL_INTERVAL * if looks < QUICK_LOOKS { 1 } else { 10 });
        }
        bail!("transaction {} was never mined", self.id)
    }

    /// Fails if the transaction will never be mined.
    fn look(&mut self, node: &mut Connection) -> Result<Option<Occurrence>> {
        let Some(report) = node.report(self.lookup)? else {
            return self.look_on_chain(node).map(Some);
        };
        let report = self.report.insert(report);
        let id = report.id;
        self.id = id;
        match (report.height, report.position, report.status) {
            (Some(height), Some(position), _) => {
                let mut found = occurrences(node, id, height)?.list.items.into_iter();
                Ok(found.rfind(|at| at.height == height && at.position <= position))
            }
            (.., Stage::Failed) => {
                let last = occurrences(node, id, self.from)?.list.items.pop();
                let is_trap = last.as_ref().is_some_and(|last| last.receipt.status != 0);
                let reason = report.reason.as_deref().unwrap_or_default();
                ensure!(is_trap, "transaction {id} has failed, and is not paid: {reason}");
                Ok(last)
            }
            _ => Ok(None),
        }
    }

    /// Finds a transaction that the node no longer follows: it is well confirmed, or was dropped.
    fn look_on_chain(&mut self, node: &mut Connection) -> Result<Occurrence> {
        let (last, others) =
            (self.id, self.report.as_ref().map_or(vec![], |report| report.other_ids.clone()));
        for id in [last].into_iter().chain(others) {
            let Occurrences { list, contents, .. } = occurrences(node, id, self.from)?;
            let mut found = list.items.into_iter();
            // A signed transaction may also occur as a trap.
            let Some(mined) = found.clone().find(|at| at.receipt.status == 0).or(found.next())
            else {
                continue;
            };
            if let Some(report) = self.report.as_mut().filter(|report| report.height.is_none()) {
                let is_cancelled = report.cancelling && contents.is_some_and(|it| it.is_empty());
                report.status = if is_cancelled { Stage::Cancelled } else { Stage::Mined };
                report.height = Some(mined.height);
            }
            self.id = id;
            return Ok(mined);
        }
        bail!(
            "transaction {last} is not mined, and the node no longer has it. It was dropped, cancelled or bumped; \
             if bumped, it MAY HAVE BEEN PAID under the id that `ting tx bump` printed"
        )
    }
}

fn occurrences(node: &mut Connection, id: TxId, from: u64) -> Result<Occurrences> {
    node.read(Public::Transaction { id, from, page: Page::largest(None) })
}
