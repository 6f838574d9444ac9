//! What a signed transaction takes from its sender's account.

use super::rejection::Rejection;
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
    fn needs(&self) -> u128 {
        u128::from(self.fee) + u128::from(self.transfer.map_or(0, |(_, amount)| amount))
    }

    /// Fails unless this is the account's next transaction, and the account can pay for it.
    pub fn check_against(&self, account: Account) -> Result<(), Rejection> {
        if self.after(account).is_some() {
            Ok(())
        } else if self.nonce == account.nonce {
            Err(Rejection::LowBalance { balance: account.balance, needed: self.needs() })
        } else {
            Err(Rejection::NonceGap { nonce: self.nonce, next: account.nonce })
        }
    }

    /// Fails if this costs more than `old` by more than `left`, which is the key's balance after
    /// all of its waiting transactions.
    pub fn check_in_place_of(&self, old: &Self, left: u64) -> Result<(), Rejection> {
        let spent = |debit: &Self| debit.needs() - u128::from(debit.comes_back());
        let needed = spent(self).saturating_sub(spent(old));
        if needed > u128::from(left) {
            return Err(Rejection::LowBalance { balance: left, needed });
        }
        Ok(())
    }

    /// The amount of a transfer to the sender's own key.
    fn comes_back(&self) -> u64 {
        self.transfer.filter(|(to, _)| *to == self.sender).map_or(0, |(_, amount)| amount)
    }

    /// It does nothing but use up its nonce, as a cancellation does.
    pub fn is_empty(&self) -> bool {
        self.transfer == Some((self.sender, 0))
    }

    /// The account afterwards, if this is its next transaction and it can pay.
    pub fn after(&self, account: Account) -> Option<Account> {
        let left = u128::from(account.balance).checked_sub(self.needs())? as u64;
        let balance = left + self.comes_back();
        Some(Account { balance, nonce: account.nonce.checked_add(1)? })
            .filter(|_| self.nonce == account.nonce)
    }
}
