//! Public keys and amounts, as people type them.

use std::fmt;
use std::str::FromStr;

use curve25519_dalek::edwards::CompressedEdwardsY;
use derive_more::Display;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::PublicKey;
use crate::protocol::Hash;

/// A public key that is written with a checksum in the case of its hex letters, as EIP-55 has it:
/// a letter is a capital if its digit of the BLAKE3 hash of the lowercase hex is 8 or more.
#[derive(Debug, Clone, Copy, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct CheckedKey(pub PublicKey);

impl CheckedKey {
    /// Whether it is a point of prime order. Nobody can spend from any other key, or anybody can.
    pub fn can_have_an_owner(&self) -> bool {
        let point = CompressedEdwardsY(self.0).decompress();
        point.is_some_and(|point| point.is_torsion_free() && !point.is_small_order())
    }
}

impl fmt::Display for CheckedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lower = const_hex::encode(self.0);
        let checksum = blake3::hash(lower.as_bytes()).to_hex();
        let cased = |(digit, check): (char, char)| {
            if check >= '8' { digit.to_ascii_uppercase() } else { digit }
        };
        f.write_str(&lower.chars().zip(checksum.chars()).map(cased).collect::<String>())
    }
}

impl FromStr for CheckedKey {
    type Err = String;

    /// Hex that is all in one case has no checksum, and is taken as it is.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let key = Self(text.parse::<Hash>()?.0);
        let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text);
        let is_mixed = digits.contains(char::is_lowercase) && digits.contains(char::is_uppercase);
        match is_mixed && digits != key.to_string() {
            true => Err("the key fails its checksum, so a digit is mistyped; copy it again".into()),
            false => Ok(key),
        }
    }
}

/// An amount. In JSON it is a decimal string, since many parsers round a large number.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Display, SerializeDisplay, DeserializeFromStr,
)]
pub struct Coins(pub u64);

impl FromStr for Coins {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let amount = text.trim().replace('_', "").parse();
        amount.map(Self).map_err(|error| {
            format!("expected a whole number of coins, such as 1000 or 1_000: {error}")
        })
    }
}
