//! `ting tx` and `ting deferred`.

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::args::{Deferred, Paging, Tx};
use super::outcome::{self, Followed};
use super::output::{Fields, plural, table};
use super::send::checked_fee;
use super::{Context, show, words};
use crate::api::{Occurrences, Public, Request};
use crate::mempool::{Instruction, Lookup, Report, Sent, Stage};
use crate::protocol::TxId;
use crate::query::List;

#[derive(Serialize)]
struct Found {
    #[serde(flatten)]
    occurrences: Occurrences,
    /// If it is the operator's.
    #[serde(skip_serializing_if = "Option::is_none")]
    own: Option<Report>,
}

pub fn show(context: &Context, id: TxId, page: Paging) -> Result<()> {
    let home = context.home()?;
    let found = context.connect(&home, |node| {
        let own = node.ask::<Vec<Report>>(Request::Report(Lookup::Id(id)))?.pop();
        Ok(Found {
            own,
            occurrences: node.read(Public::Transaction { id, from: 0, page: page.into() })?,
        })
    })?;
    context.output.report(&found, |Found { occurrences, own }| {
        let contents = occurrences
            .contents
            .as_ref()
            .or(own.as_ref().filter(|own| own.id == id).and_then(|own| own.contents.as_ref()));
        let head =
            contents.map(|contents| words::contents(Fields::default(), contents).end() + "\n");
        let places = occurrences.list.items.iter().map(|at| {
            let place = format!(
                "{}, position {}, {}",
                at.height,
                at.position,
                plural(at.confirmations, "confirmation")
            );
            let fields = Fields::default().add("height", place).add("block", at.block);
            words::receipt(fields, home.network.coin(), &at.receipt).end() + "\n"
        });
        let state = match (own.as_ref().and_then(|own| fate(id, own)), occurrences.pending) {
            (Some(fate), _) => fate,
            (None, true) => "It waits in the mempool.\n".into(),
            (None, false) if occurrences.list.items.is_empty() => {
                "It is neither on the canonical chain nor in the mempool.\n".into()
            }
            (None, false) => String::new(),
        };
        head.into_iter().chain(places).collect::<String>()
            + &state
            + &show::more(occurrences.list.next.as_ref())
    })
}

/// What became of the operator's transaction, where its occurrences and the mempool do not tell.
fn fate(asked: TxId, own: &Report) -> Option<String> {
    let (id, height) = (own.id, own.height.unwrap_or(0));
    let reason = own.reason.as_ref().map_or(String::new(), |reason| format!(": {reason}"));
    Some(match (own.status, id == asked) {
        (Stage::Failed, _) => format!("It has failed, and is not paid{reason}.\n"),
        (Stage::Cancelled, true) => "It cancelled an earlier transaction.\n".into(),
        (Stage::Cancelled, false) => {
            format!("It was cancelled by {id}, at height {height}, and is not paid.\n")
        }
        (Stage::Mined, false) => {
            format!("It is paid: {id} was mined in its place, at height {height}{reason}.\n")
        }
        (status, false) => {
            let by = if own.cancelling { "the cancellation " } else { "" };
            format!(
                "It is replaced by {by}{id}, which is {}{reason}. At most one of them will be mined.\n",
                words::word(&status)
            )
        }
        (_, true) if reason.is_empty() => return None,
        (status, true) => format!("It is {}{reason}.\n", words::word(&status)),
    })
}

pub fn tx(context: &Context, command: Tx) -> Result<()> {
    let home = context.home()?;
    let (instruction, waiting) = match command {
        Tx::List { all } => return list(context, if all { Lookup::All } else { Lookup::Unmined }),
        Tx::Bump { id, fee, allow_high_fee, waiting } => {
            (Instruction::Bump { id, fee: checked_fee(&home, fee, allow_high_fee)? }, waiting)
        }
        Tx::Cancel { id, fee, allow_high_fee, waiting } => {
            let fee = fee.map(|fee| checked_fee(&home, fee, allow_high_fee)).transpose()?;
            (Instruction::Cancel { id, fee }, waiting)
        }
    };
    let wants_cancellation = matches!(instruction, Instruction::Cancel { .. });
    let mut sent: Sent = context.connect(&home, |node| node.ask(Request::Obey(instruction)))?;
    if wants_cancellation && sent.stage != Stage::Dropped {
        sent.notes.push(
            "the first may still be mined instead, if a peer has it; `ting tx` of either id tells"
                .into(),
        );
    }
    outcome::show(
        context,
        &home,
        sent,
        Followed { token: None, from: 0, program: None, wants_cancellation },
        &waiting,
    )
}

fn reports(context: &Context, lookup: Lookup) -> Result<List<Report>> {
    Ok(List {
        items: context.connect(&context.home()?, |node| node.ask(Request::Report(lookup)))?,
        next: None,
    })
}

fn list(context: &Context, lookup: Lookup) -> Result<()> {
    context.output.report(&reports(context, lookup)?, |list| {
        let row = |own: &Report| {
            let does = match &own.contents {
                _ if own.cancelling && own.status != Stage::Mined => {
                    Some("cancels a transaction".into())
                }
                contents => contents.as_ref().map(|contents| words::does(&contents.does)),
            };
            let height = own.height.map(|height| format!("at height {height}"));
            let about: Vec<_> = does.into_iter().chain(height).chain(own.reason.clone()).collect();
            [words::word(&own.status), own.id.to_string(), about.join("; ")]
        };
        table(["STATUS", "ID", "ABOUT"], list.items.iter().map(row))
    })
}

pub fn deferred(context: &Context, command: &Deferred) -> Result<()> {
    if let Deferred::Drop { id } = *command {
        let sent: Sent = context
            .connect(&context.home()?, |node| node.ask(Request::Obey(Instruction::Drop(id))))?;
        sent.notes.iter().for_each(|note| log::warn!("{note}"));
        return context.output.report(&json!({ "dropped": id }), |_| format!("dropped {id}"));
    }
    context.output.report(&reports(context, Lookup::Deferred)?, |list| {
        let row = |own: &Report| {
            let reason =
                own.limits.map_or(format!("height {}", own.at_height), |_| "higher limits".into());
            [
                reason,
                own.contents.as_ref().map_or(0, |contents| contents.bytes).to_string(),
                own.id.to_string(),
            ]
        };
        table(["WAITS FOR", "BYTES", "ID"], list.items.iter().map(row))
    })
}
