//! Sending transactions, and trying them without sending.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};

use super::args::{Input, Sending};
use super::connection::{Connection, POLL_INTERVAL};
use super::outcome::{self, Tracking};
use super::output::Fields;
use super::{Context, Reported, keys, words};
use crate::api::{Public, Request};
use crate::clock::{Clock, SystemClock};
use crate::config::compression;
use crate::mempool::{self, Draft, Instruction, Lookup, Sent};
use crate::node::Home;
use crate::programs::coin::{self, Coins, Purpose};
use crate::protocol::{Action, CodeHash, ContractId, Hash, Transaction, encoded_len};
use crate::query::{CallResult, STOPPING, Status};

/// Above any input that fits in a program's memory.
const MAX_FILE_BYTES: u64 = 256 << 20;
/// A fee above this needs a flag, unless it is within so many times `min_fee`.
const HIGH_FEE: u64 = coin::REWARD / 100;
const HIGH_FEE_TIMES: u64 = 1_000;
/// The longest that a node should take to stop.
const ENDING_TIME: Duration = Duration::from_secs(300);
const NOT_SENT: &str = "nothing was sent";
const NEEDS_A_NODE: &str = ", and sending needs one; start it with `ting run`";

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
    let action = Action::Call { program: program(&home, name)?, input: input.bytes(context)? };
    send_action(context, &home, action, sending)
}

pub fn query(context: &Context, name: &str, input: Input) -> Result<()> {
    let home = context.home()?;
    let action = Action::Call { program: program(&home, name)?, input: input.bytes(context)? };
    let result: CallResult = context.connect(&home, |node| node.read(Public::Query(action)))?;
    let fields = Fields::default().add("output", &result.output);
    let fields = words::receipt(fields, home.network.coin(), &result.receipt);
    context.output.report(&result, |_| fields.add_all("cause", &result.trap).end())?;
    if result.receipt.status == 0 { Ok(()) } else { Err(Reported.into()) }
}

/// Estimates the limits of an action, has it wrapped in a payment if there is a fee, and sends it.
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
    let draft = match sending.fee {
        Some(fee) => {
            let (key, fee) = (sending.key.clone(), checked_fee(home, fee, sending.allow_high_fee)?);
            Draft::Unsigned { key, purpose: Purpose::Pay(action), fee, compute_limit, state_limit }
        }
        None => Draft::Whole(Transaction { compute_limit, state_limit, action }),
    };
    let tip_height = status(&mut node)?.height;
    send(context, home, node, tip_height, draft, sending, program)
}

pub(super) fn send_transfer(
    context: &Context,
    home: &Home,
    purpose: Purpose,
    sending: &Sending,
) -> Result<()> {
    let mut node = context.running_node(NEEDS_A_NODE)?;
    let fee = sending.fee.map(|fee| checked_fee(home, fee, sending.allow_high_fee)).transpose()?;
    let Status { height, min_fee, .. } = status(&mut node)?;
    let draft = Draft::Unsigned {
        key: sending.key.clone(),
        purpose,
        fee: fee.unwrap_or(min_fee),
        compute_limit: sending.compute_limit.unwrap_or(coin::COMPUTE_LIMIT),
        state_limit: sending.state_limit.unwrap_or(coin::STATE_LIMIT),
    };
    send(context, home, node, height, draft, sending, None)
}

fn status(node: &mut Connection) -> Result<Status> {
    node.read(Public::Status).context(NOT_SENT)
}

/// Refuses a fee that is likelier a slip of the hand than meant.
pub(super) fn checked_fee(home: &Home, Coins(fee): Coins, allow_high_fee: bool) -> Result<u64> {
    let min_fee = home.config.min_fee(&home.network.genesis);
    ensure!(
        allow_high_fee || fee <= HIGH_FEE.max(min_fee.saturating_mul(HIGH_FEE_TIMES)),
        "a fee of {fee} is over a hundredth of a block's reward, and a transfer needs {min_fee}; nothing was sent. \
         If you mean it, add --allow-high-fee"
    );
    Ok(fee)
}

/// Limits with room for the state to change before the action is mined. Only what is used counts.
fn estimate(node: &mut Connection, action: &Action) -> Result<(u64, u64)> {
    let CallResult { receipt, trap, .. } =
        node.ask(Request::Estimate(action.clone())).context(NOT_SENT)?;
    if receipt.status != 0 {
        bail!("it would trap, so it was not sent: {}", trap.unwrap_or(receipt.status_name));
    }
    let twice = |used: u64, spare| used.saturating_mul(2).saturating_add(spare);
    Ok((twice(receipt.compute, 100_000), twice(receipt.state, 8)))
}

fn send(
    context: &Context,
    home: &Home,
    mut node: Connection,
    tip_height: u64,
    draft: Draft,
    sending: &Sending,
    program: Option<ContractId>,
) -> Result<()> {
    let token = u64::from_le_bytes(keys::random()?);
    let insists = sending.compute_limit.is_some() && sending.state_limit.is_some();
    let at_height = sending.at_height.unwrap_or(0);
    let instruction = Instruction::Send(mempool::Sending { draft, at_height, insists, token });
    let sent = match node.request(Request::Obey(instruction)) {
        Err(failure) if failure.code == STOPPING => find_out(context, home, token)?,
        answer => answer?.parse()?,
    };
    let from = tip_height + 1;
    let tracking = Tracking { token: Some(token), from, program, wants_cancellation: false };
    outcome::show(context, home, sent, tracking, &sending.waiting)
}

/// The node ended before it answered. To fail now could make the operator pay twice, so this looks
/// at what it stored: through the next node, or by opening the directory.
fn find_out(context: &Context, home: &Home, token: u64) -> Result<Sent> {
    let deadline = SystemClock.uptime() + ENDING_TIME;
    let found = loop {
        match context.apart().connect(home, |node| node.report(Lookup::Token(token))) {
            Err(error) if outcome::is_node_gone(&error) && SystemClock.uptime() < deadline => {
                std::thread::sleep(POLL_INTERVAL)
            }
            found => break found,
        }
    };
    let unknown = "the node stopped, and MAY HAVE STORED the transaction; see `ting tx list --all` before you send it again";
    let report = found
        .context(unknown)?
        .context("the node stopped before it stored the transaction, so nothing was sent")?;
    let notes =
        vec!["the node stopped, but had stored the transaction, and offers it when it runs".into()];
    Ok(Sent { id: report.id, stage: report.status, is_new: true, notes })
}
