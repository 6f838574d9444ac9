//! Transactions, receipts and events, for people.

use serde::Serialize;

use super::output::{Fields, plural};
use crate::programs::coin::{CheckedKey, Credit};
use crate::protocol::{ContractId, Event, Hex};
use crate::query::{Contents, Does, ReceiptJson};
use crate::vm::status_name;

/// An enum's name as JSON has it.
pub(super) fn word(value: &impl Serialize) -> String {
    serde_json::to_value(value).and_then(serde_json::from_value).unwrap_or_default()
}

/// What an event of `coin` says. `None` for any other.
pub(super) fn event(
    coin: Option<ContractId>,
    program: ContractId,
    payload: &Hex,
) -> Option<String> {
    let coin = coin.filter(|coin| *coin == program)?;
    if let [status] = payload.0[..] {
        return Some(format!("the paid action trapped: {}", status_name(status)));
    }
    let Credit { recipient, sender, amount } =
        Credit::of(&coin, &Event { program, payload: payload.0.clone() })?;
    let (coins, recipient) = (plural(amount, "coin"), CheckedKey(recipient));
    Some(match sender == [0; 32] {
        true => format!("a reward of {coins} to {recipient}"),
        false => format!("{coins} from {} to {recipient}", CheckedKey(sender)),
    })
}

pub(super) fn receipt(fields: Fields, coin: Option<ContractId>, receipt: &ReceiptJson) -> Fields {
    let events = receipt.events.iter().map(|found| {
        event(coin, found.program, &found.payload)
            .unwrap_or_else(|| format!("{} from {}", found.payload, found.program))
    });
    let status = match receipt.trap() {
        Some(trap) => format!("trap {trap}: {}", receipt.status_name),
        None => receipt.status_name.clone(),
    };
    let used =
        format!("compute {}, state {}, growth {}", receipt.compute, receipt.state, receipt.growth);
    fields.add("status", status).add("used", used).add_all("event", events)
}

pub(super) fn does(does: &Does) -> String {
    match does {
        Does::Reward => "claims the block's reward".into(),
        Does::Transfer { recipient, amount } => {
            format!("pays {} to {}", plural(amount.0, "coin"), CheckedKey(recipient.0))
        }
        Does::Call { program, input_bytes, .. } => {
            format!("calls {program} with {}", plural(*input_bytes, "byte"))
        }
        Does::Deploy { program, code_bytes, .. } => {
            format!("deploys {} as {program}", plural(*code_bytes, "byte"))
        }
    }
}

pub(super) fn contents(fields: Fields, contents: &Contents) -> Fields {
    let input = match &contents.does {
        Does::Call { input, input_bytes, .. } | Does::Deploy { input, input_bytes, .. }
            if *input_bytes > 0 =>
        {
            Some(format!("{input}{}", if input.0.len() as u64 == *input_bytes { "" } else { "…" }))
        }
        _ => None,
    };
    let signed = contents.signed_by.as_ref();
    let from = signed.map(|by| format!("{}, nonce {}", CheckedKey(by.sender.0), by.nonce));
    let limits = format!("compute {}, state {}", contents.compute_limit, contents.state_limit);
    fields
        .add("does", does(&contents.does))
        .add_all("input", input)
        .add_all("from", from)
        .add_all("fee", signed.map(|by| by.fee))
        .add("limits", limits)
}
