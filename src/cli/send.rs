//! Sending transactions, and trying them without sending.

use std::path::Path;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use serde::Serialize;

use super::args::{Deferred, Input, Sending};
use super::connection::{Connection, POLL_INTERVAL};
use super::output::{Fields, table};
use super::{Context, Reported, keys, show};
use crate::api::{Occurrences, Public, Request};
use crate::config::compression;
use crate::mempool::{DeferredItem, Submitted};
use crate::node::Home;
use crate::programs::coin::{self, SigningKey, Terms};
use crate::protocol::{
    Action, CodeHash, ContractId, Event, Hash, Receipt, Transaction, TxId, encoded_len,
};
use crate::query::{CallResult, List, Occurrence, Page, Status};
use crate::vm::status_name;

/// Above any input that fits in a program's memory.
const MAX_FILE_BYTES: u64 = 256 << 20;
const NEEDS_A_NODE: &str = ", and sending needs one; start it with `ting run`";

#[derive(Serialize)]
struct Sent {
    id: TxId,
    /// What a deploy makes.
    #[serde(skip_serializing_if = "Option::is_none")]
    program: Option<ContractId>,
    deferred: bool,
    /// With `--wait`.
    #[serde(flatten)]
    mined: Option<Occurrence>,
}

pub(super) fn read_file(context: &Context, path: &Path) -> Result<Vec<u8>> {
    context.read_input(path, MAX_FILE_BYTES)
}

impl Input {
    fn bytes(self, context: &Context) -> Result<Vec<u8>> {
        self.input_file
            .map_or(Ok(self.input.unwrap_or_default().0), |path| read_file(context, &path))
    }
}

pub(super) fn program(home: &Home, name: &str) -> Result<ContractId> {
    home.network.resolve(name).map_err(|error| anyhow!(error))
}

pub fn deploy(
    context: &Context,
    file: &Path,
    salt: Option<Hash>,
    input: Input,
    sending: &Sending,
) -> Result<()> {
    let mut code = read_file(context, file)?;
    if let Some(packed) = compression(&code) {
        bail!("cannot deploy {}: {packed}", file.display());
    }
    // A pipe has no extension to go by.
    let is_wasm = file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("wasm"));
    if !is_wasm && !code.starts_with(b"\0asm") {
        code = wat::Parser::new().parse_str(Some(file), encoding_rs::UTF_8.decode(&code).0)?;
    }
    let action =
        Action::Deploy { code, salt: salt.unwrap_or_default(), init: input.bytes(context)? };
    send_action(context, &context.home()?, action, sending)
        .with_context(|| format!("cannot deploy {}", file.display()))
}

pub fn call(context: &Context, name: &str, input: Input, sending: &Sending) -> Result<()> {
    let home = context.home()?;
    send_action(
        context,
        &home,
        Action::Call { program: program(&home, name)?, input: input.bytes(context)? },
        sending,
    )
}

pub fn query(context: &Context, name: &str, input: Input) -> Result<()> {
    let home = context.home()?;
    let action = Action::Call { program: program(&home, name)?, input: input.bytes(context)? };
    let result: CallResult = context.connect(&home, |node| node.read(Public::Query(action)))?;
    context.output.report(&result, |result| {
        show::receipt(Fields::default().add("output", &result.output), &result.receipt)
            .add_all("cause", &result.trap)
            .end()
    })?;
    if result.receipt.status == 0 { Ok(()) } else { Err(Reported.into()) }
}

/// Estimates the limits of an action, wraps it in a payment if there is a fee, and sends it.
pub(super) fn send_action(
    context: &Context,
    home: &Home,
    action: Action,
    sending: &Sending,
) -> Result<()> {
    let mut node = context.running_node(NEEDS_A_NODE)?;
    let (compute_limit, state_limit) = match (sending.compute_limit, sending.state_limit) {
        (Some(compute), Some(state)) => (compute, state),
        (compute, state) => {
            let (mut needed_compute, mut needed_state) = estimate(&mut node, &action)?;
            if sending.fee.is_some() {
                // `coin` holds the whole action in its memory, and hashes it for the signature.
                needed_compute += coin::COMPUTE_LIMIT + coin::RESERVE + 4 * encoded_len(&action);
                needed_state += coin::STATE_LIMIT;
            }
            (compute.unwrap_or(needed_compute), state.unwrap_or(needed_state))
        }
    };
    let program = match &action {
        Action::Deploy { code, salt, init } => {
            Some(ContractId::of(&CodeHash::of(code), salt, init))
        }
        Action::Call { .. } => None,
    };
    let transaction = match sending.fee {
        Some(fee) => {
            let (terms, key) = terms(home, &mut node, sending, 0, fee)?;
            Terms { compute_limit, state_limit, ..terms }.pay(&key, &action)
        }
        None => Transaction { compute_limit, state_limit, action },
    };
    if sending.fee.is_none() && home.config.min_fee(&home.network.genesis) > 0 {
        log::warn!("with no --fee, only this node will mine the transaction");
    }
    send(context, home, &mut node, transaction, sending, program)
}

/// Limits with room for the state to change before the action is mined. Only what is used counts.
fn estimate(node: &mut Connection, action: &Action) -> Result<(u64, u64)> {
    let CallResult { receipt, trap, .. } = node.ask(Request::Estimate(action.clone()))?;
    if receipt.status != 0 {
        bail!("it would trap, so it was not sent: {}", trap.unwrap_or(receipt.status_name));
    }
    Ok((
        receipt.compute.saturating_mul(2).saturating_add(100_000),
        receipt.state.saturating_mul(2).saturating_add(8),
    ))
}

/// What the next signed transaction of a key agrees to, with limits that cover a transfer.
pub(super) fn terms(
    home: &Home,
    node: &mut Connection,
    sending: &Sending,
    amount: u64,
    fee: u64,
) -> Result<(Terms, SigningKey)> {
    let key = keys::load(&home.dir, &sending.key)?;
    let (balance, nonce): (u64, u64) =
        node.ask(Request::WaitingAccount(Hash(coin::public_key(&key))))?;
    let insists = sending.compute_limit.is_some() && sending.state_limit.is_some();
    ensure!(
        insists || amount.checked_add(fee).is_some_and(|cost| cost <= balance),
        "key {:?} has {balance} coins after its waiting transactions, which does not cover {amount} and a fee of {fee}",
        sending.key
    );
    let terms = Terms {
        chain_id: home.network.chain_id,
        coin: program(home, "coin")?,
        nonce,
        fee,
        compute_limit: sending.compute_limit.unwrap_or(coin::COMPUTE_LIMIT),
        state_limit: sending.state_limit.unwrap_or(coin::STATE_LIMIT),
    };
    Ok((terms, key))
}

pub(super) fn send_signed(
    context: &Context,
    home: &Home,
    sending: &Sending,
    sign: impl FnOnce(&mut Connection) -> Result<Transaction>,
) -> Result<()> {
    let mut node = context.running_node(NEEDS_A_NODE)?;
    let transaction = sign(&mut node)?;
    send(context, home, &mut node, transaction, sending, None)
}

fn send(
    context: &Context,
    home: &Home,
    node: &mut Connection,
    transaction: Transaction,
    sending: &Sending,
    program: Option<ContractId>,
) -> Result<()> {
    let from = sending.at_height.unwrap_or(0).max(node.read::<Status>(Public::Status)?.height + 1);
    let Submitted { id, deferred } =
        node.ask(Request::Send { transaction, at_height: sending.at_height })?;
    let mined = sending.wait.then(|| wait(node, id, from)).transpose()?;
    // A paid action that traps leaves a receipt that is a success, because the fee was paid.
    let inner_trap = mined
        .as_ref()
        .zip(home.network.coin())
        .filter(|_| sending.fee.is_some())
        .and_then(|(mined, coin)| {
            let events = mined
                .receipt
                .events
                .iter()
                .map(|event| Event { program: event.program, payload: event.payload.0.clone() });
            coin::action_trap(
                &coin,
                &Receipt { status: 0, compute: 0, state: 0, growth: 0, events: events.collect() },
            )
        });
    let trapped = inner_trap
        .or(mined.as_ref().map(|mined| mined.receipt.status))
        .filter(|&status| status != 0);
    context.output.report(&Sent { id, program, deferred, mined }, |sent| {
        let fields = Fields::default().add("transaction", id).add_all("program", program);
        match &sent.mined {
            Some(mined) => show::receipt(fields.add("height", mined.height), &mined.receipt).end(),
            None if deferred => fields.add("status", "deferred; see `ting deferred list`").end(),
            None => fields.add("status", "waits in the mempool").end(),
        }
    })?;
    trapped
        .map_or(Ok(()), |status| Err(anyhow!("it was mined, and trapped: {}", status_name(status))))
}

/// Waits for the transaction to occur at or above a height.
fn wait(node: &mut Connection, id: TxId, from: u64) -> Result<Occurrence> {
    let mut missing = false;
    for round in 0u64.. {
        let found: Occurrences =
            node.read(Public::Transaction { id, from, page: Page::default() })?;
        if let Some(mined) = found.list.items.into_iter().next() {
            return Ok(mined);
        }
        let waits = found.pending
            || node.ask::<Vec<DeferredItem>>(Request::Deferred)?.iter().any(|item| item.id == id);
        // Once may be the moment between leaving one place and showing in the next.
        ensure!(waits || !missing, "transaction {id} left the mempool without being mined");
        missing = !waits;
        if round == 100 {
            log::info!(
                "transaction {id} waits for a block; on a node that does not mine, `ting mine 1` makes one"
            );
        }
        std::thread::sleep(POLL_INTERVAL * if round < 100 { 1 } else { 10 });
    }
    bail!("transaction {id} was never mined")
}

pub fn deferred(context: &Context, command: &Deferred) -> Result<()> {
    let home = context.home()?;
    if let Deferred::Drop { id } = command {
        let dropped: serde_json::Value =
            context.connect(&home, |node| node.ask(Request::DropDeferred(*id)))?;
        return context.output.report(&dropped, |_| format!("dropped {id}"));
    }
    let items: Vec<DeferredItem> = context.connect(&home, |node| node.ask(Request::Deferred))?;
    context.output.report(&List { items, next: None }, |list| {
        let reason = |item: &DeferredItem| {
            item.limits.map_or(format!("height {}", item.at_height), |_| "higher limits".into())
        };
        table(
            ["WAITS FOR", "BYTES", "ID"],
            list.items.iter().map(|item| {
                [reason(item), item.transaction.0.len().to_string(), item.id.to_string()]
            }),
        )
    })
}
