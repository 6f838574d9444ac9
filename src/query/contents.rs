//! What a transaction says, in fields.

use serde::{Deserialize, Serialize};

use crate::programs::coin::{self, Coins, Order, Purpose};
use crate::protocol::{Action, CodeHash, ContractId, Hash, Hex, Transaction, encoded_len};

/// How much of an input is shown.
const SHOWN_BYTES: usize = 1 << 10;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contents {
    pub bytes: u64,
    pub compute_limit: u64,
    pub state_limit: u64,
    #[serde(flatten)]
    pub signed_by: Option<SignedBy>,
    #[serde(flatten)]
    pub does: Does,
}

/// Who a transaction claims to be signed by. Only a receipt, or its place in the mempool, shows
/// that the claim holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignedBy {
    pub sender: Hash,
    pub nonce: u64,
    pub fee: Coins,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Does {
    Reward,
    Transfer { recipient: Hash, amount: Coins },
    Call { program: ContractId, input: Hex, input_bytes: u64 },
    Deploy { program: ContractId, code_bytes: u64, input: Hex, input_bytes: u64 },
}

impl From<&Action> for Does {
    fn from(action: &Action) -> Self {
        let (Action::Call { input, .. } | Action::Deploy { init: input, .. }) = action;
        let (input_bytes, input) =
            (input.len() as u64, Hex(input[..input.len().min(SHOWN_BYTES)].into()));
        match action {
            Action::Call { program, .. } => Self::Call { program: *program, input, input_bytes },
            Action::Deploy { code, salt, init } => {
                let program = ContractId::of(&CodeHash::of(code), salt, init);
                Self::Deploy { program, code_bytes: code.len() as u64, input, input_bytes }
            }
        }
    }
}

impl Contents {
    /// It does nothing but use up its nonce, as a cancellation does.
    pub fn is_empty(&self) -> bool {
        let nothing = |by: &SignedBy| Does::Transfer { recipient: by.sender, amount: Coins(0) };
        self.signed_by.as_ref().is_some_and(|by| self.does == nothing(by))
    }

    pub fn of(coin: Option<ContractId>, transaction: &Transaction) -> Self {
        let signed = coin
            .and_then(|coin| Order::of(&coin, transaction).zip(Purpose::of(&coin, transaction)));
        let is_reward =
            coin.is_some_and(|coin| coin::claim_reward(coin).action == transaction.action);
        Self {
            bytes: encoded_len(transaction),
            compute_limit: transaction.compute_limit,
            state_limit: transaction.state_limit,
            does: match &signed {
                Some((_, Purpose::Transfer { recipient, amount })) => {
                    Does::Transfer { recipient: Hash(*recipient), amount: Coins(*amount) }
                }
                Some((_, Purpose::Pay(action))) => action.into(),
                None if is_reward => Does::Reward,
                None => (&transaction.action).into(),
            },
            signed_by: signed.map(|(Order { sender, nonce, fee }, _)| SignedBy {
                sender: Hash(sender),
                nonce,
                fee: Coins(fee),
            }),
        }
    }
}
