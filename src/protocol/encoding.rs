//! Borsh for the wire and the disk, hex for people.

use std::str::FromStr;

use borsh::{BorshDeserialize, BorshSerialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// Bytes that are not the encoding of what they were taken for.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("malformed {what}: {cause}")]
pub struct DecodeError {
    what: &'static str,
    cause: String,
}

/// The canonical bytes of a value.
///
/// # Panics
/// If a list in it has over `u32::MAX` items. Every way into the node has a lower limit.
#[expect(clippy::expect_used, reason = "writing to memory cannot fail")]
pub fn encode<T: BorshSerialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(encoded_len(value) as usize);
    value.serialize(&mut bytes).expect("lists are bounded below u32::MAX");
    bytes
}

/// The length of [`encode`]'s result, without making it.
pub fn encoded_len<T: BorshSerialize + ?Sized>(value: &T) -> u64 {
    borsh::object_length(value).map_or(0, |length| length as u64)
}

/// Decodes all of `bytes` as one value. Memory follows the bytes present, not a claimed count.
pub fn decode<T: BorshDeserialize>(what: &'static str, bytes: &[u8]) -> Result<T, DecodeError> {
    let mut rest = bytes;
    let cause = match T::deserialize(&mut rest) {
        Ok(value) if rest.is_empty() => return Ok(value),
        Ok(_) => format!("{} bytes follow its end", rest.len()),
        Err(error) if error.to_string().contains("length of input") => {
            format!("it is cut short at {} bytes", bytes.len())
        }
        Err(error) => error.to_string(),
    };
    Err(DecodeError { what, cause })
}

/// Bytes that people and JSON see as hex: written in lower case, read in either, `0x` optional.
#[derive(
    Clone,
    Default,
    PartialEq,
    Eq,
    BorshSerialize,
    BorshDeserialize,
    derive_more::Debug,
    derive_more::Display,
    SerializeDisplay,
    DeserializeFromStr,
)]
#[debug("{self}")]
#[display("{}", const_hex::encode(_0))]
pub struct Hex(pub Vec<u8>);

impl FromStr for Hex {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const_hex::decode(text).map(Self).map_err(|error| format!("not hex: {error}"))
    }
}
