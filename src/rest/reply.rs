//! Replies, and the status that each kind of failure gets.

use std::fmt::Display;
use std::io::Cursor;

use serde_json::json;

use crate::query::{Failure, Kind};

pub(super) struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn new(content_type: &str, body: Vec<u8>) -> Self {
        // Chain data is anyone's, so no browser may take it for a page.
        let headers = vec![
            ("Content-Type", content_type.into()),
            ("X-Content-Type-Options", "nosniff".into()),
        ];
        Self { status: 200, headers, body }
    }

    pub fn json(mut text: String) -> Self {
        text.push('\n');
        Self::new("application/json", text.into_bytes())
    }

    pub fn error(status: u16, message: impl Display) -> Self {
        Self { status, ..Self::json(json!({ "error": message.to_string() }).to_string()) }
    }

    pub fn with(mut self, header: &'static str, value: impl Display) -> Self {
        self.headers.push((header, value.to_string()));
        self
    }

    pub fn into_response(self) -> tiny_http::Response<Cursor<Vec<u8>>> {
        let headers = self
            .headers
            .into_iter()
            .filter_map(|(name, value)| tiny_http::Header::from_bytes(name, value).ok());
        let length = self.body.len();
        // The gate finds the end of a reply by its length.
        tiny_http::Response::new(
            self.status.into(),
            headers.collect(),
            Cursor::new(self.body),
            Some(length),
            None,
        )
        .with_chunked_threshold(usize::MAX)
    }
}

impl From<Failure> for Reply {
    fn from(failure: Failure) -> Self {
        let status = match failure.kind {
            Kind::Invalid => 400,
            Kind::NotFound => 404,
            Kind::Conflict => 409,
            Kind::Unavailable => 503,
            Kind::Storage | Kind::NeedsOperator | Kind::Damaged => 500,
        };
        match failure.resume_height {
            Some(height) => Self {
                status,
                ..Self::json(
                    json!({ "error": failure.message, "resume_height": height }).to_string(),
                )
            },
            None => Self::error(status, failure),
        }
    }
}
