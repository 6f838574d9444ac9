//! Proof of work: what a target is worth, and how it follows the clock.

use std::str::FromStr;

use borsh::{BorshDeserialize, BorshSerialize};
use derive_more::Display;
use ruint::aliases::{U320, U512};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::genesis::Genesis;
use super::ids::Target;

/// An expected number of hashes. 320 bits hold 2^64 blocks of the hardest target.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Display,
    SerializeDisplay,
    DeserializeFromStr,
)]
pub struct Work(U320);

impl Work {
    pub const MAX: Self = Self(U320::MAX);

    /// The work of one block: `floor(2^256 / (target + 1))`.
    pub fn of(target: &Target) -> Self {
        Self((U320::ONE << 256) / (U320::from_be_slice(&target.0) + U320::ONE))
    }

    /// `floor(self × percent / 100)`.
    pub fn percent(self, percent: u64) -> Self {
        Self(self.0.saturating_mul(U320::from(percent)) / U320::from(100))
    }
}

impl std::ops::Add for Work {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl FromStr for Work {
    type Err = ruint::ParseError;

    fn from_str(decimal: &str) -> Result<Self, Self::Err> {
        U320::from_str_radix(decimal, 10).map(Self)
    }
}

impl BorshSerialize for Work {
    fn serialize<W: std::io::Write>(&self, writer: &mut W) -> std::io::Result<()> {
        BorshSerialize::serialize(self.0.as_limbs(), writer)
    }
}

impl BorshDeserialize for Work {
    fn deserialize_reader<R: std::io::Read>(reader: &mut R) -> std::io::Result<Self> {
        <[u64; 5]>::deserialize_reader(reader).map(|limbs| Self(U320::from_limbs(limbs)))
    }
}

/// The target that follows a parent which came `gap_ms` after the grandparent.
pub fn retarget(genesis: &Genesis, parent: &Target, gap_ms: i128) -> Target {
    if genesis.half_life_ms == 0 {
        return genesis.target;
    }
    let late_ms = gap_ms - i128::from(genesis.block_interval_ms);
    let exponent = (late_ms * 65_536).div_euclid(i128::from(genesis.half_life_ms));
    let f = (exponent & 0xffff).unsigned_abs();
    let polynomial = 195_766_423_245_049 * f + 971_821_376 * f.pow(2) + 5_127 * f.pow(3);
    let factor = 65_536 + ((polynomial + (1 << 47)) >> 48);

    // A product has at most 273 bits, so any longer shift ends at one of the bounds as well.
    let shift = ((exponent >> 16) - 16).clamp(-300, 300);
    let product = U512::from_be_slice(&parent.0) * U512::from(factor);
    let distance = shift.unsigned_abs() as usize;
    let scaled = if shift < 0 { product >> distance } else { product.saturating_shl(distance) };

    let held = scaled.min(U512::from_be_slice(&genesis.target.0)).max(U512::ONE);
    let bytes = held.to_be_bytes::<64>();
    Target(std::array::from_fn(|index| bytes[32 + index]))
}
