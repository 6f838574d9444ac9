//! What a request brings: its path's segments, its query string and its body.

use std::fmt::Display;
use std::str::FromStr;

use serde::Deserialize;

use crate::config;
use crate::execute::Network;
use crate::protocol::{Action, ContractId, Hash, Hex, Transaction, decode};
use crate::query::{Answer, Kind, Page};

/// Parses one piece of a request. The error names it, and repeats no more of it than is useful.
pub(super) fn parse<T: FromStr<Err: Display>>(what: &str, text: &str) -> Answer<T> {
    text.parse().map_err(|error| {
        let shown: String = text.chars().take(80).collect();
        Kind::Invalid.because(format!("{what} is {shown:?}: {error}"))
    })
}

pub(super) fn program(network: &Network, name: &str) -> Answer<ContractId> {
    let name = percent_encoding::percent_decode_str(name).decode_utf8_lossy();
    network.resolve(&name).map_err(|error| Kind::NotFound.because(error))
}

/// A query string. One that names an unknown parameter is refused: a misspelt `height` would
/// otherwise give a plausible, wrong answer.
pub(super) struct Params {
    given: Vec<(String, String)>,
    known: Vec<&'static str>,
}

impl Params {
    pub fn new(query: &str) -> Self {
        let given = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        Self { given, known: vec![] }
    }

    /// An empty value counts as none, as in a filled-in URL template.
    pub fn take<T: FromStr<Err: Display>>(&mut self, name: &'static str) -> Answer<Option<T>> {
        self.known.push(name);
        let mut values = self.given.extract_if(.., |(key, _)| key == name).map(|(_, value)| value);
        match (values.next(), values.next()) {
            (value, None) => {
                value.filter(|value| !value.is_empty()).map(|value| parse(name, &value)).transpose()
            }
            _ => Err(Kind::Invalid.because(format!("{name} is given more than once"))),
        }
    }

    pub fn flag(&mut self, name: &'static str) -> Answer<bool> {
        match self.take::<String>(name)?.map(|value| value.to_lowercase()).as_deref() {
            None | Some("false" | "0") => Ok(false),
            Some("true" | "1") => Ok(true),
            Some(_) => Err(Kind::Invalid.because(format!("{name} must be true or false"))),
        }
    }

    pub fn page(&mut self) -> Answer<Page> {
        Ok(Page { limit: self.take("limit")?, cursor: self.take("cursor")? })
    }

    pub fn finish(&self) -> Answer<()> {
        let Some((unknown, _)) = self.given.first() else { return Ok(()) };
        let known = if self.known.is_empty() { "none".into() } else { self.known.join(", ") };
        Err(Kind::Invalid
            .because(format!("unknown parameter {unknown:?}; this path takes {known}")))
    }
}

/// A request's body: the bytes themselves, or JSON that describes them.
pub(super) struct Body {
    pub bytes: Vec<u8>,
    pub binary: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TransactionJson {
    /// The encoded transaction, in place of all other fields.
    transaction: Option<Hex>,
    compute_limit: Option<u64>,
    state_limit: Option<u64>,
    program: Option<String>,
    input: Option<Hex>,
    code: Option<Hex>,
    salt: Option<Hash>,
    init: Option<Hex>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct QueryJson {
    #[serde(default)]
    input: Hex,
}

impl Body {
    fn json<T: serde::de::DeserializeOwned>(&self) -> Answer<T> {
        let advice = "raw bytes need Content-Type: application/octet-stream";
        config::parse(&self.bytes).map_err(|error| {
            Kind::Invalid.because(format!("the body, read as JSON: {error} ({advice})"))
        })
    }

    pub fn input(self) -> Answer<Vec<u8>> {
        if self.binary || self.bytes.is_empty() {
            Ok(self.bytes)
        } else {
            Ok(self.json::<QueryJson>()?.input.0)
        }
    }

    /// `default_limits` gives compute and state for JSON that names none.
    pub fn transaction(self, network: &Network, default_limits: (u64, u64)) -> Answer<Transaction> {
        let decoded = |bytes: &[u8]| {
            decode("transaction", bytes).map_err(|error| Kind::Invalid.because(error))
        };
        if self.binary {
            return decoded(&self.bytes);
        }
        let json: TransactionJson = self.json()?;
        let TransactionJson { compute_limit, state_limit, input, salt, init, .. } = json;
        let action = match (json.transaction, json.program, json.code) {
            (Some(bytes), None, None)
                if (compute_limit, state_limit, salt) == (None, None, None)
                    && input.is_none()
                    && init.is_none() =>
            {
                return decoded(&bytes.0);
            }
            (None, Some(name), None) if salt.is_none() && init.is_none() => {
                let program =
                    network.resolve(&name).map_err(|error| Kind::Invalid.because(error))?;
                Action::Call { program, input: input.unwrap_or_default().0 }
            }
            (None, None, Some(code)) if input.is_none() => Action::Deploy {
                code: code.0,
                salt: salt.unwrap_or_default(),
                init: init.unwrap_or_default().0,
            },
            _ => {
                let forms = "give `program` and `input` for a call, `code`, `salt` and `init` for a deploy, or `transaction` alone";
                return Err(Kind::Invalid.because(forms));
            }
        };
        let compute_limit = compute_limit.unwrap_or(default_limits.0);
        let state_limit = state_limit.unwrap_or(default_limits.1);
        Ok(Transaction { compute_limit, state_limit, action })
    }
}
