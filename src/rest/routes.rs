//! From a method and a path to a request, and from its answer to a reply.

use serde_json::json;
use tiny_http::Method;

use super::host::Authority;
use super::params::{Body, Params, parse, program};
use super::reply::Reply;
use super::{MORE_HEADER, TOTAL_HEADER, WAIT_HEADER, page};
use crate::api::{Api, Part, Public};
use crate::metrics;
use crate::programs::coin::CheckedKey;
use crate::protocol::{Action, Hash, Hex, RecordKey};
use crate::query::{Answer, EventFilter, FeedItem, List, RecordRead};

/// The longest that the feed waits for news.
const MAX_WAIT_SECS: u64 = 300;

pub(super) fn route(api: &Api, request: &tiny_http::Request, body: Vec<u8>) -> Answer<Reply> {
    let (path, query) = request.url().split_once('?').unwrap_or((request.url(), ""));
    let path: Vec<&str> = path.strip_prefix('/').unwrap_or(path).split('/').collect();
    let posted =
        matches!(path[..], ["v1", "transactions" | "blocks"] | ["v1", "programs", _, "query"]);
    let params = Params::new(query);
    match request.method() {
        Method::Get if !posted => get(api, &path, params),
        Method::Post if posted && is_from_another_origin(request) => {
            Ok(Reply::error(403, "a page from another origin may not post here"))
        }
        Method::Post if posted => {
            let content_type =
                header(request, "Content-Type").unwrap_or_default().to_ascii_lowercase();
            let body =
                Body { bytes: body, binary: content_type.starts_with("application/octet-stream") };
            answer(api, post(api, &path, body)?, &params)
        }
        _ => {
            let allowed = if posted { "POST" } else { "GET, HEAD" };
            Ok(Reply::error(405, format!("this path takes {allowed}")).with("Allow", allowed))
        }
    }
}

fn answer(api: &Api, request: Public, params: &Params) -> Answer<Reply> {
    params.finish()?;
    Ok(Reply::json(api.answer(request)?.json))
}

fn get(api: &Api, path: &[&str], mut params: Params) -> Answer<Reply> {
    let network = &api.setup.network;
    let request = match *path {
        [""] => return page::reply(),
        ["metrics"] => return Ok(Reply::new(metrics::CONTENT_TYPE, metrics::text(api)?.into())),
        ["healthz"] => return Ok(Reply::json(r#"{"alive":true}"#.into())),
        ["readyz"] => {
            let ready = || Reply::json(r#"{"ready":true}"#.into());
            return Ok(api.unready().map_or_else(ready, |why| Reply::error(503, why)));
        }
        ["v1", "status"] => Public::Status,
        ["v1", "tips"] => Public::Tips(params.page()?),
        ["v1", "peers"] => Public::Peers(params.page()?),
        ["v1", "mempool"] => Public::Mempool(params.page()?),
        ["v1", "accounts", key] => {
            let key = percent_encoding::percent_decode_str(key).decode_utf8_lossy();
            Public::Account(Hash(parse::<CheckedKey>("the key", &key)?.0))
        }
        ["v1", "feed"] => return feed(api, params),
        ["v1", "blocks", block] => Public::Block(parse("the block", block)?),
        ["v1", "blocks", block, "raw"] => {
            let (block, offset) = (parse("the block", block)?, params.take("offset")?.unwrap_or(0));
            let more = |id, offset| format!("/v1/blocks/{id}/raw?offset={offset}");
            return raw(api, Public::BlockPart { block, offset }, offset, &params, more);
        }
        ["v1", "transactions", id] => Public::Transaction {
            id: parse("the transaction id", id)?,
            from: params.take("from")?.unwrap_or(0),
            page: params.page()?,
        },
        ["v1", "programs"] => return genesis_programs(api, params),
        ["v1", "programs", name, "events"] => {
            let filter = EventFilter {
                topic: params.take("topic")?,
                from: params.take("from")?,
                to: params.take("to")?,
            };
            Public::Events { program: program(network, name)?, filter, page: params.page()? }
        }
        ["v1", "programs", name, "records", key, ref rest @ ..] => {
            let key = RecordKey::of(&program(network, name)?, &parse::<Hex>("the key", key)?.0);
            return record(api, key, rest, params);
        }
        ["v1", "records"] => Public::Records(params.page()?),
        ["v1", "records", key, ref rest @ ..] => {
            return record(api, parse("the record key", key)?, rest, params);
        }
        _ => return Ok(no_such_path()),
    };
    answer(api, request, &params)
}

fn genesis_programs(api: &Api, mut params: Params) -> Answer<Reply> {
    let (network, page) = (&api.setup.network, params.page()?);
    params.finish()?;
    let names = network.genesis.programs.iter().map(|program| &program.name);
    let all: Vec<_> =
        names.map(|name| json!({ "name": name, "id": network.program(name) })).collect();
    Ok(Reply::json(json!(page.of(&all)?).to_string()))
}

fn no_such_path() -> Reply {
    Reply::error(404, "no such path; /v1/status is a place to start")
}

fn post(api: &Api, path: &[&str], body: Body) -> Answer<Public> {
    let (network, limits) = (&api.setup.network, api.shared.chain.get().limits);
    Ok(match *path {
        [_, "programs", name, _] => {
            Public::Query(Action::Call { program: program(network, name)?, input: body.input()? })
        }
        // The default limits are half a block's, so that a transaction that uses them up still fits
        // in a block and leaves a receipt.
        [_, "transactions"] => {
            Public::Submit(body.transaction(network, (limits.compute / 2, limits.state / 2))?)
        }
        _ => Public::Push(body.bytes),
    })
}

fn record(api: &Api, key: RecordKey, rest: &[&str], mut params: Params) -> Answer<Reply> {
    let height = params.take("height")?;
    match rest {
        [] => {
            let proof = params.flag("proof")?;
            answer(api, Public::Record(RecordRead { key, height, proof }), &params)
        }
        ["raw"] => {
            let (pin, offset) = (params.take("pin")?, params.take("offset")?.unwrap_or(0));
            let as_of = height.map_or(String::new(), |height| format!("&height={height}"));
            let more =
                |pin, offset| format!("/v1/records/{key}/raw?pin={pin}&offset={offset}{as_of}");
            let read = RecordRead { key, height, proof: false };
            raw(api, Public::RecordPart { read, pin, offset }, offset, &params, more)
        }
        _ => Ok(no_such_path()),
    }
}

/// One part of a block or a value. `more` gives the target that continues it from an offset.
fn raw(
    api: &Api,
    request: Public,
    offset: u64,
    params: &Params,
    more: impl Fn(Hash, u64) -> String,
) -> Answer<Reply> {
    params.finish()?;
    let response = api.answer(request)?;
    let Part { of, length } = response.parse()?;
    let end = offset.saturating_add(response.bytes.len() as u64);
    let reply = Reply::new("application/octet-stream", response.bytes);
    Ok(if end < length {
        reply.with(TOTAL_HEADER, length - offset).with(MORE_HEADER, more(of, end))
    } else {
        reply
    })
}

fn feed(api: &Api, mut params: Params) -> Answer<Reply> {
    let (after, page, wait) =
        (params.take("after")?, params.page()?, params.take::<u64>("wait")?.unwrap_or(0));
    params.finish()?;
    let response = api.answer(Public::Feed { after, page })?;
    let quiet = wait > 0 && response.parse::<List<FeedItem>>()?.items.is_empty();
    let reply = Reply::json(response.json);
    Ok(if quiet { reply.with(WAIT_HEADER, wait.min(MAX_WAIT_SECS)) } else { reply })
}

fn header<'a>(request: &'a tiny_http::Request, name: &'static str) -> Option<&'a str> {
    let header = request.headers().iter().find(|header| header.field.equiv(name))?;
    Some(header.value.as_str())
}

/// A browser names the page's origin on every post. A domain name proves nothing, even if it
/// matches `Host`: its owner can point it at this machine.
fn is_from_another_origin(request: &tiny_http::Request) -> bool {
    let Some(origin) = header(request, "Origin") else { return false };
    let ours = header(request, "Host").is_some_and(|host| {
        Authority::parse(host).is_some_and(|host| host.is_fixed())
            && origin.split_once("://").is_some_and(|(_, authority)| authority == host)
    });
    !ours
}
