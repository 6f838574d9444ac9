//! `ting tx` and `ting deferred`.

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use super::args::{Deferred, Paging, Tx};
use super::outcome::{self, Tracking};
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
        let own = node.report(Lookup::Id(id))?;
        let occurrences = node.read(Public::Transaction { id, from: 0, page: page.into() })?;
        Ok(Found { occurrences, own })
    })?;
    context.output.report(&found, |Found { occurrences, own }| {
        let Occurrences { list, pending, contents } = occurrences;
        let own_contents = own.iter().filter(|own| own.id == id).flat_map(|own| &own.contents);
        let mut text = String::new();
        if let Some(contents) = contents.iter().chain(own_contents).next() {
            text += &(words::contents(Fields::default(), contents).end() + "\n");
        }
        for at in &list.items {
            let confirmations = plural(at.confirmations, "confirmation");
            let place = format!("{}, position {}, {confirmations}", at.height, at.position);
            let fields = Fields::default().add("height", place).add("block", at.block);
            text += &(words::receipt(fields, home.network.coin(), &at.receipt).end() + "\n");
        }
        if let Some(fate) = own.as_ref().and_then(|own| fate(id, own)) {
            text += &fate;
        } else if *pending {
            text += "It waits in the mempool.\n";
        } else if list.items.is_empty() {
            text += "It is neither on the canonical chain nor in the mempool.\n";
        }
        text + &show::more(list.next.as_ref())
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
        Tx::List { all } => {
            let lookup = if all { Lookup::All } else { Lookup::Unmined };
            return list(context, lookup, ["STATUS", "ID", "ABOUT"], status_row);
        }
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
    let tracking = Tracking { token: None, from: 0, program: None, wants_cancellation };
    outcome::show(context, &home, sent, tracking, &waiting)
}

/// Prints the operator's transactions that `lookup` finds, each as a `row` of a table.
fn list(
    context: &Context,
    lookup: Lookup,
    heading: [&str; 3],
    row: fn(&Report) -> [String; 3],
) -> Result<()> {
    let list = List { items: context.ask(Request::Report(lookup))?, next: None };
    context.output.report(&list, |list| table(heading, list.items.iter().map(row)))
}

fn status_row(own: &Report) -> [String; 3] {
    let does = match own.cancelling && own.status != Stage::Mined {
        true => Some("cancels a transaction".into()),
        false => own.contents.as_ref().map(|contents| words::does(&contents.does)),
    };
    let height = own.height.map(|height| format!("at height {height}"));
    let about: Vec<_> = does.into_iter().chain(height).chain(own.reason.clone()).collect();
    [words::word(&own.status), own.id.to_string(), about.join("; ")]
}

fn deferred_row(own: &Report) -> [String; 3] {
    let reason = own.limits.map_or(format!("height {}", own.at_height), |_| "higher limits".into());
    let bytes = own.contents.as_ref().map_or(0, |contents| contents.bytes);
    [reason, bytes.to_string(), own.id.to_string()]
}

pub fn deferred(context: &Context, command: &Deferred) -> Result<()> {
    let Deferred::Drop { id } = *command else {
        return list(context, Lookup::Deferred, ["WAITS FOR", "BYTES", "ID"], deferred_row);
    };
    let sent: Sent = context.ask(Request::Obey(Instruction::Drop(id)))?;
    sent.notes.iter().for_each(|note| log::warn!("{note}"));
    context.output.report(&json!({ "dropped": id }), |_| format!("dropped {id}"))
}
