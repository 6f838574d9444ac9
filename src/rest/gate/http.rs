//! The heads of requests and replies, as far as the gate needs to understand them.

use std::io::Write;

use super::MAX_HEAD_BYTES;
use super::body::{Body, within_limit};
use super::queue::Category;
use crate::rest::host::{Authority, Hosts};
use crate::rest::reply::Reply;
use crate::rest::{MORE_HEADER, TOTAL_HEADER, WAIT_HEADER};

const MAX_HEADERS: usize = 100;

/// The request headers that a worker looks at, besides `Host`. It is given no others, so nothing that a client
/// sends can change how tiny_http frames a message.
const PASSED_ON: [&str; 2] = ["Content-Type", "Origin"];

/// A client's request head.
pub(super) struct Head {
    pub length: usize,
    pub body: Body,
    /// The head to send to a worker, but for its last header, the length.
    pub forward: Vec<u8>,
    pub handling: Handling,
    pub expects_continue: bool,
}

/// What shapes the way in which a request is served.
#[derive(Clone, Copy, Default)]
pub(super) struct Handling {
    pub category: Category,
    pub head_only: bool,
    pub keep_alive: bool,
}

/// `None` until the head is whole.
pub(super) fn parse_request(bytes: &[u8], hosts: &Hosts) -> Result<Option<Head>, Reply> {
    let too_large = || {
        Reply::error(
            431,
            format!("a request head may have {MAX_HEAD_BYTES} bytes and {MAX_HEADERS} headers"),
        )
    };
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let length = match request.parse(&bytes[..bytes.len().min(MAX_HEAD_BYTES)]) {
        Ok(httparse::Status::Complete(length)) => length,
        Ok(httparse::Status::Partial) if bytes.len() < MAX_HEAD_BYTES => return Ok(None),
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            return Err(too_large());
        }
        Err(error) => return Err(Reply::error(400, format!("not an HTTP/1 request: {error}"))),
    };
    let values = |name: &'static str| {
        let named =
            request.headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
        named.map(|header| String::from_utf8_lossy(header.value))
    };
    let says =
        |name, word: &str| values(name).any(|value| value.to_ascii_lowercase().contains(word));
    let is_version_1_1 = request.version == Some(1);
    let lengths: Vec<_> = values("Content-Length").map(|value| length_in(&value)).collect();
    let codings: Vec<_> = values("Transfer-Encoding").collect();
    let body = match (&lengths[..], &codings[..]) {
        ([], []) => Body::Sized(0),
        ([Some(bytes)], []) => Body::Sized(within_limit(*bytes)?),
        ([], [coding]) if is_version_1_1 && coding.eq_ignore_ascii_case("chunked") => {
            Body::Chunked(0)
        }
        // A proxy in front might see the end of any other body elsewhere than we do.
        _ => return Err(Reply::error(400, "give one Content-Length, or only the chunked coding")),
    };
    let (method, target) = (request.method.unwrap_or_default(), request.path.unwrap_or_default());
    if !target.is_ascii() {
        return Err(Reply::error(400, "the path must be percent-encoded"));
    }
    let named: Vec<_> = values("Host").collect();
    let (target, host) = match &named[..] {
        [host] if Authority::parse(host).is_some() => split_target(target, host)?,
        [] if !is_version_1_1 => split_target(target, "")?,
        _ => {
            return Err(Reply::error(
                400,
                "give one Host, with a name or an address and perhaps a port",
            ));
        }
    };
    let authority = Authority::parse(host)
        .ok_or_else(|| Reply::error(400, "the target's host is malformed"))?;
    if !host.is_empty() && !hosts.admit(&authority, says("Connection", "keep-alive")) {
        return Err(Reply::error(
            403,
            format!(
                "this node listens on loopback, and {host} could be any web page's name; use its address, or add \
             the name to rest_hosts in config.json"
            ),
        ));
    }
    let handling = Handling {
        category: Category::of(method, &target),
        head_only: method == "HEAD",
        keep_alive: is_version_1_1 && !says("Connection", "close"),
    };
    let mut forward = vec![];
    _ = write!(
        forward,
        "{} {target} HTTP/1.1\r\nHost: {host}\r\n",
        if handling.head_only { "GET" } else { method }
    );
    for name in PASSED_ON {
        if let Some(value) = values(name).next() {
            _ = write!(
                forward,
                "{name}: {}\r\n",
                value.replace(|c: char| !c.is_ascii() || c.is_ascii_control(), "?")
            );
        }
    }
    Ok(Some(Head {
        length,
        body,
        forward,
        handling,
        expects_continue: is_version_1_1 && says("Expect", "100-continue"),
    }))
}

/// Digits alone: Rust's parser would also take a sign. A longer number than it can hold is too large.
fn length_in(value: &str) -> Option<u64> {
    (!value.is_empty() && value.bytes().all(|byte| byte.is_ascii_digit()))
        .then(|| value.parse().unwrap_or(u64::MAX))
}

/// A target's path and query, and its host. An absolute target has its own, which outweighs `Host`.
fn split_target<'a>(target: &'a str, host: &'a str) -> Result<(String, &'a str), Reply> {
    if target.starts_with('/') {
        return Ok((target.into(), host));
    }
    let is_http =
        |scheme: &str| ["http", "https"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
    let rest =
        target.split_once("://").filter(|(scheme, _)| is_http(scheme)).map_or("", |(_, rest)| rest);
    match rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len())) {
        ("", _) => Err(Reply::error(400, "the target must be a path, or an http URL")),
        (host, path) => Ok((format!("/{}", path.strip_prefix('/').unwrap_or(path)), host)),
    }
}

/// A worker's whole reply.
#[derive(Clone, Default)]
pub(super) struct Answer {
    pub ok: bool,
    /// The status line, and the headers that are the client's business.
    head: Vec<u8>,
    pub body: Vec<u8>,
    total_bytes: Option<u64>,
    /// The request for the next part.
    pub more: Option<Vec<u8>>,
    pub wait_secs: Option<u64>,
}

impl Answer {
    /// Takes a reply out of `bytes`, once it is whole.
    pub fn take(bytes: &mut Vec<u8>) -> Result<Option<Self>, httparse::Error> {
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut reply = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(length) = reply.parse(bytes)? else { return Ok(None) };
        let (mut answer, mut body_bytes) = (Self::new(reply.code.unwrap_or(500)), 0);
        for header in reply.headers {
            let value = String::from_utf8_lossy(header.value);
            match header.name {
                "Content-Length" => body_bytes = value.parse().unwrap_or(0),
                TOTAL_HEADER => answer.total_bytes = value.parse().ok(),
                MORE_HEADER => {
                    answer.more = Some(format!("GET {value} HTTP/1.1\r\n\r\n").into_bytes())
                }
                WAIT_HEADER => answer.wait_secs = value.parse().ok(),
                "Server" | "Connection" => {}
                name => _ = write!(answer.head, "{name}: {value}\r\n"),
            }
        }
        if bytes.len() < length + body_bytes {
            return Ok(None);
        }
        answer.body = std::mem::take(bytes);
        answer.body.drain(..length);
        Ok(Some(answer))
    }

    fn new(status: u16) -> Self {
        let head = format!(
            "HTTP/1.1 {status} {}\r\n",
            tiny_http::StatusCode(status).default_reason_phrase()
        );
        Self { ok: status == 200, head: head.into_bytes(), ..Self::default() }
    }

    /// The bytes that the client gets.
    pub fn into_bytes(mut self, handling: Handling) -> Vec<u8> {
        let length = self.total_bytes.unwrap_or(self.body.len() as u64);
        let closing = if handling.keep_alive { "" } else { "Connection: close\r\n" };
        _ = write!(self.head, "Content-Length: {length}\r\n{closing}\r\n");
        if !handling.head_only {
            self.head.append(&mut self.body);
        }
        self.head
    }
}

/// A reply of the gate's own.
impl From<Reply> for Answer {
    fn from(reply: Reply) -> Self {
        let mut answer = Self { body: reply.body, ..Self::new(reply.status) };
        reply
            .headers
            .iter()
            .for_each(|(name, value)| _ = write!(answer.head, "{name}: {value}\r\n"));
        answer
    }
}
