//! REST. The gate faces the clients, and tiny_http's workers behind it route and reply.
//!
//! ```text
//! client ── TCP ──▶ gate ── whole requests, over rest.sock ──▶ rest-N ──▶ Api::answer
//! ```
//!
//! A worker never waits for a client or for news. Where an answer has more parts, or nothing to
//! say yet, it tells the gate so in a header, and the gate asks again.

mod gate;
mod host;
mod page;
mod params;
mod reply;
mod routes;

use std::io::Read;

#[cfg(feature = "internals")]
pub use gate::Connection;
pub use gate::Gate;
pub use host::Hosts;
use reply::Reply;

use crate::api::Api;

pub const SOCKET_FILE: &str = "rest.sock";

/// With this reply header the body is the first part of a longer one: the value is its whole length.
const TOTAL_HEADER: &str = "Ting-Total";
/// The request target that gives the next part.
const MORE_HEADER: &str = "Ting-More";
/// The reply stands only if the tip stays where it is for this many seconds.
const WAIT_HEADER: &str = "Ting-Wait";

/// Answers one request that the gate has passed on.
pub fn respond(api: &Api, mut request: tiny_http::Request) {
    let mut body = Vec::with_capacity(request.body_length().unwrap_or(0).min(gate::MAX_BODY_BYTES));
    let reply = match request.as_reader().take(gate::MAX_BODY_BYTES as u64).read_to_end(&mut body) {
        Ok(_) => routes::route(api, &request, body).unwrap_or_else(Reply::from),
        Err(error) => Reply::error(400, error),
    };
    _ = request.respond(reply.into_response());
}
