//! `coin`, money and fees: its transactions, records, events and output.

mod text;

use borsh::{BorshDeserialize, BorshSerialize};
pub use ed25519_zebra::SigningKey;
use ed25519_zebra::{Signature, VerificationKey, VerificationKeyBytes};
pub use text::{CheckedKey, Coins};

use crate::protocol::{
    Action, ChainId, ContractId, Event, Receipt, RecordKey, Transaction, decode, encode,
};

/// The module. Its init input is empty.
pub const CODE: &[u8] = include_bytes!("../../../programs/coin.wasm");

/// What one block's claim creates.
pub const REWARD: u64 = 1_000_000_000;
/// Compute that a paid action cannot use. A limit must exceed what the transaction uses by this.
pub const RESERVE: u64 = 8_192;
/// Limits that cover any transfer or reward claim, and `coin`'s own part of a paid action but for
/// 2 compute a byte and 12,288 a page of its input.
pub const COMPUTE_LIMIT: u64 = 250_000;
pub const STATE_LIMIT: u64 = 11;

const CLAIM_REWARD: u8 = 1;
const TRANSFER: u8 = 2;
const PAY: u8 = 3;
const GET_ACCOUNT: u8 = 4;
const SIGNATURE_BYTES: usize = 64;
const SIGNING_DOMAIN: &[u8; 16] = b"ting/coin/signed";

/// An Ed25519 public key, which names an account.
pub type PublicKey = [u8; 32];

pub fn public_key(key: &SigningKey) -> PublicKey {
    VerificationKeyBytes::from(key).into()
}

/// Claims the block's reward for the key that its producer data begins with.
pub fn claim_reward(coin: ContractId) -> Transaction {
    let action = Action::Call { program: coin, input: vec![CLAIM_REWARD] };
    Transaction { compute_limit: COMPUTE_LIMIT, state_limit: STATE_LIMIT, action }
}

/// The input of a call whose output is `key`'s [`Account`].
pub fn account_input(key: &PublicKey) -> Vec<u8> {
    encode(&(GET_ACCOUNT, key))
}

/// What a sender signs, besides the transfer or the action.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Terms {
    pub chain_id: ChainId,
    pub coin: ContractId,
    /// The account's count of signed transactions so far.
    pub nonce: u64,
    pub fee: u64,
    pub compute_limit: u64,
    pub state_limit: u64,
}

impl Terms {
    pub fn transfer(&self, key: &SigningKey, recipient: &PublicKey, amount: u64) -> Transaction {
        self.sign(key, TRANSFER, (recipient, amount))
    }

    /// Pays the fee and then runs `action`. The fee stays paid if that traps.
    pub fn pay(&self, key: &SigningKey, action: &Action) -> Transaction {
        self.sign(key, PAY, action)
    }

    /// A transfer or a paid action, as `purpose` says.
    pub fn sign_for(&self, key: &SigningKey, purpose: &Purpose) -> Transaction {
        match purpose {
            Purpose::Transfer { recipient, amount } => self.transfer(key, recipient, *amount),
            Purpose::Pay(action) => self.pay(key, action),
        }
    }

    fn sign(&self, key: &SigningKey, tag: u8, operands: impl BorshSerialize) -> Transaction {
        let Self { coin, nonce, fee, compute_limit, state_limit, .. } = *self;
        let mut input = encode(&(tag, public_key(key), nonce, fee, operands));
        input.extend(key.sign(&self.message(&input)).to_bytes());
        Transaction { compute_limit, state_limit, action: Action::Call { program: coin, input } }
    }

    fn message(&self, unsigned_input: &[u8]) -> Vec<u8> {
        let Self { chain_id, coin, compute_limit, state_limit, .. } = *self;
        let mut message = encode(&(SIGNING_DOMAIN, chain_id, coin, compute_limit, state_limit));
        message.extend_from_slice(unsigned_input);
        message
    }
}

/// What a signed transaction does once its fee is paid.
#[derive(Debug, Clone, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub enum Purpose {
    Transfer { recipient: PublicKey, amount: u64 },
    Pay(Action),
}

impl Purpose {
    /// `None` unless `transaction` is a well-formed transfer or paid action.
    pub fn of(coin: &ContractId, transaction: &Transaction) -> Option<Self> {
        let (unsigned, _) = signed_input(coin, transaction)?;
        let (&tag, mut operands) = unsigned.split_first()?;
        Order::deserialize(&mut operands).ok()?;
        match tag {
            TRANSFER => decode("transfer", operands)
                .ok()
                .map(|(recipient, amount)| Self::Transfer { recipient, amount }),
            PAY => decode("action", operands).ok().map(Self::Pay),
            _ => None,
        }
    }
}

/// The input of a call to `coin` up to its signature, and that.
fn signed_input<'a>(
    coin: &ContractId,
    transaction: &'a Transaction,
) -> Option<(&'a [u8], &'a [u8; SIGNATURE_BYTES])> {
    match &transaction.action {
        Action::Call { program, input } if program == coin => input.split_last_chunk(),
        _ => None,
    }
}

/// Whether `transaction` is a paid action, and not a transfer or anything else.
pub fn is_paid_action(coin: &ContractId, transaction: &Transaction) -> bool {
    signed_input(coin, transaction).is_some_and(|(input, _)| input.first() == Some(&PAY))
}

/// Whether `transaction` has its sender's signature, for this chain and with these limits.
pub fn is_signed(chain_id: ChainId, coin: ContractId, transaction: &Transaction) -> bool {
    let Transaction { compute_limit, state_limit, .. } = *transaction;
    let signed = Order::of(&coin, transaction).zip(signed_input(&coin, transaction));
    signed.is_some_and(|(Order { sender, nonce, fee }, (input, signature))| {
        let message =
            Terms { chain_id, coin, nonce, fee, compute_limit, state_limit }.message(input);
        let signature = Signature::from_bytes(signature);
        VerificationKey::try_from(sender).is_ok_and(|key| key.verify(&signature, &message).is_ok())
    })
}

/// Who a signed transaction claims to be from, and what it offers. Only running it checks that.
#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshDeserialize)]
pub struct Order {
    pub sender: PublicKey,
    pub nonce: u64,
    pub fee: u64,
}

impl Order {
    /// `None` unless `transaction` is a transfer or a paid action.
    pub fn of(coin: &ContractId, transaction: &Transaction) -> Option<Self> {
        let Action::Call { program, input } = &transaction.action else { return None };
        match input.split_first() {
            Some((&(TRANSFER | PAY), mut rest)) if program == coin => {
                Self::deserialize(&mut rest).ok()
            }
            _ => None,
        }
    }
}

/// The fee that a transaction with this receipt pays to a producer that has a key.
pub fn fee(coin: &ContractId, transaction: &Transaction, receipt: &Receipt) -> u64 {
    Order::of(coin, transaction).filter(|_| receipt.status == 0).map_or(0, |order| order.fee)
}

/// The trap code of the paid action in a receipt that is itself a success, if that trapped.
pub fn action_trap(coin: &ContractId, receipt: &Receipt) -> Option<u8> {
    match receipt.events.last() {
        Some(Event { program, payload }) if program == coin && payload.len() == 1 => {
            payload.first().copied()
        }
        _ => None,
    }
}

/// The first 1,024 bytes of a paid action's output, from `coin`'s: they follow fee and status.
pub fn action_output(output: &[u8]) -> &[u8] {
    output.get(size_of::<u64>() + 1..).unwrap_or_default()
}

/// The record under a public key. An absent one is all zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Account {
    pub balance: u64,
    pub nonce: u64,
}

impl Account {
    pub fn record_key(coin: &ContractId, key: &PublicKey) -> RecordKey {
        RecordKey::of(coin, key)
    }
}

/// The record that rewards keep. An absent one is all zero.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, BorshDeserialize)]
pub struct Supply {
    pub coins: u64,
    pub claimed_height: u64,
}

impl Supply {
    pub fn record_key(coin: &ContractId) -> RecordKey {
        RecordKey::of(coin, b"supply")
    }
}

/// The event of a transfer, a fee or a reward. Its topic is the recipient.
#[derive(Debug, Clone, Copy, PartialEq, Eq, BorshDeserialize)]
pub struct Credit {
    pub recipient: PublicKey,
    /// All zero for a reward.
    pub sender: PublicKey,
    pub amount: u64,
}

impl Credit {
    pub fn of(coin: &ContractId, event: &Event) -> Option<Self> {
        (event.program == *coin).then(|| decode("credit", &event.payload).ok()).flatten()
    }
}
