//! What a signed transaction takes from its sender's account.

use crate::programs::coin::{Account, Order, PublicKey, Purpose};
use crate::protocol::{ContractId, Transaction};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Debit {
    pub sender: PublicKey,
    pub nonce: u64,
    pub fee: u64,
    /// The recipient and the amount, unless it pays for an action.
    pub transfer: Option<(PublicKey, u64)>,
}

impl Debit {
    /// `None` if the transaction is not signed.
    pub fn of(coin: Option<ContractId>, transaction: &Transaction) -> Option<Self> {
        let Order { sender, nonce, fee } = Order::of(&coin?, transaction)?;
        let transfer = match Purpose::of(&coin?, transaction) {
            Some(Purpose::Transfer { recipient, amount }) => Some((recipient, amount)),
            _ => None,
        };
        Some(Self { sender, nonce, fee, transfer })
    }

    /// The balance that the sender must have.
    pub fn needs(&self) -> u128 {
        u128::from(self.fee) + u128::from(self.transfer.map_or(0, |(_, amount)| amount))
    }

    /// It does nothing but use up its nonce, as a cancellation does.
    pub fn is_empty(&self) -> bool {
        self.transfer == Some((self.sender, 0))
    }

    /// The account afterwards, if this is its next transaction and it can pay.
    pub fn after(&self, account: Account) -> Option<Account> {
        let left = u128::from(account.balance).checked_sub(self.needs())? as u64;
        let comes_back = self.transfer.filter(|(recipient, _)| *recipient == self.sender);
        let balance = left + comes_back.map_or(0, |(_, amount)| amount);
        Some(Account { balance, nonce: account.nonce.checked_add(1)? })
            .filter(|_| self.nonce == account.nonce)
    }
}
