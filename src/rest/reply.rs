//! Replies, and the status that each kind of failure gets.

use std::fmt::Display;
use std::io::Cursor;

use serde_json::json;
use tiny_http::{Header, Response};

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
        let code = match status {
            403 => "forbidden",
            404 => "not_found",
            405 => "wrong_method",
            408 => "too_slow",
            413 | 431 => "too_large",
            503 => "not_ready",
            _ => "invalid",
        };
        Self::failure(status, Kind::Invalid.coded(code, message))
    }

    /// The body of every error. The failure's kind does not show in it.
    fn failure(status: u16, Failure { message, code, resume_height, .. }: Failure) -> Self {
        let mut body = json!({ "error": message, "code": code });
        if let Some(height) = resume_height {
            body["resume_height"] = height.into();
        }
        Self { status, ..Self::json(body.to_string()) }
    }

    pub fn with(mut self, header: &'static str, value: impl Display) -> Self {
        self.headers.push((header, value.to_string()));
        self
    }

    pub fn into_response(self) -> Response<Cursor<Vec<u8>>> {
        let header = |(name, value)| Header::from_bytes(name, value).ok();
        let headers = self.headers.into_iter().filter_map(header).collect();
        let length = self.body.len();
        // The gate finds the end of a reply by its length.
        Response::new(self.status.into(), headers, Cursor::new(self.body), Some(length), None)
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
        Self::failure(status, failure)
    }
}
