//! What a transaction weighs: the share that it takes of a block's scarcest limit.

use crate::programs::coin;
use crate::protocol::{Capacity, Limits, Usage};

/// The weight of a plain transfer. Nothing weighs less.
pub(super) const TRANSFER_WEIGHT: u64 = 1_000;

/// At least what any transfer uses.
const TRANSFER: Usage =
    Usage { compute: coin::COMPUTE_LIMIT, state: coin::STATE_LIMIT, data: 512, growth: 512 };

/// In units of 2^-48 of a block.
fn share(usage: &Usage, limits: &Limits) -> u128 {
    let of =
        |capacity| (u128::from(usage.of(capacity)) << 48) / u128::from(limits[capacity].max(1));
    Capacity::ALL.into_iter().map(of).max().unwrap_or(0)
}

pub(super) fn weight(usage: &Usage, limits: &Limits) -> u64 {
    let weight =
        share(usage, limits) * u128::from(TRANSFER_WEIGHT) / share(&TRANSFER, limits).max(1);
    u64::try_from(weight).unwrap_or(u64::MAX).max(TRANSFER_WEIGHT)
}

/// What a node asks for a transaction of this weight. A transfer needs `min_fee` itself.
pub(super) fn least_fee(min_fee: u64, weight: u64) -> u64 {
    let fee = u128::from(min_fee) * u128::from(weight) / u128::from(TRANSFER_WEIGHT);
    fee.try_into().unwrap_or(u64::MAX)
}

/// Orders fees by what they pay for each unit of weight.
pub(super) fn rate(fee: u64, weight: u64) -> u128 {
    (u128::from(fee) << 64) / u128::from(weight.max(1))
}
