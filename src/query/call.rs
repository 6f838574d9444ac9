//! Running a transaction at the tip, and keeping nothing of it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::error::{Answer, Kind};
use super::history::ReceiptJson;
use crate::chain::Setup;
use crate::execute::Proved;
use crate::protocol::{Action, Capacity, Hex, Limits, Transaction};
use crate::store::View;
use crate::vm::{Applied, BlockContext, Run};

/// What a call may take besides a block's limits.
#[derive(Debug, Clone, Copy)]
pub struct Allowance {
    compute: u64,
    /// Of its output, and of its events.
    output_bytes: u64,
}

impl Allowance {
    /// A production block's compute, about a second at worst, and twice its data.
    pub const QUERY: Self =
        Self { compute: Limits::PRODUCTION.compute, output_bytes: 2 * Limits::PRODUCTION.data };
    pub const OPERATOR: Self = Self { compute: u64::MAX, output_bytes: u64::MAX };
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallResult {
    pub output: Hex,
    pub receipt: ReceiptJson,
    /// Why it trapped.
    pub trap: Option<String>,
    /// Of the tip that it ran on.
    pub height: u64,
}

/// Runs `action` within a block's limits and `allowance`, after the transactions in `earlier`.
pub fn call(
    view: &View,
    Setup { vm, clock, network, .. }: &Setup,
    earlier: &[Arc<Transaction>],
    action: Action,
    allowance: Allowance,
) -> Answer<CallResult> {
    let (tip, time_ms) = (view.metadata.tip, clock.time_ms());
    let (chain_id, limits) = (view.header(&tip)?.header.chain_id, view.executed_limits(&tip)?);
    // As in a block made now, with no producer data. The transactions' own limits bound the work,
    // and they need not fit in one block together.
    let context = BlockContext {
        chain_id,
        height: tip.height + 1,
        time_ms,
        producer_data: &[],
        limits: Limits { compute: u64::MAX, state: u64::MAX, ..limits },
    };
    let state = Proved::new(view, view.metadata.state_root);
    let mut run = Run::new(vm, &state, context);
    for transaction in earlier {
        run.apply(transaction)?;
    }
    run.limit_output(allowance.output_bytes);
    let compute_limit = limits.compute.min(allowance.compute);
    let transaction = Transaction { compute_limit, state_limit: limits.state, action };
    match run.apply(&transaction)? {
        Applied::Done(outcome) => Ok(CallResult {
            output: Hex(outcome.output),
            receipt: ReceiptJson::new(network.coin(), &transaction, &outcome.receipt),
            trap: outcome.trap,
            height: tip.height,
        }),
        Applied::BlockFull(Capacity::Data) => Err(Kind::Invalid.because(format!(
            "the call's output or its events pass {} bytes, which is the limit for a query",
            allowance.output_bytes
        ))),
        Applied::BlockFull(capacity) => {
            Err(Kind::Invalid.because(format!("the call passes the {capacity} limit")))
        }
    }
}
