//! HTTP itself: what ordinary clients send, and what no client should.

use std::io::Read;
use std::net::Shutdown;

use ting::programs::kv::{self, Op};

use crate::forge::put;
use crate::process::Response;
use crate::served::{Served, curl, get};

const QUERY: &str = "POST /v1/programs/kv/query HTTP/1.1\r\nHost: localhost\r\n";

#[test]
fn curl_posts_a_large_body_after_100_continue_or_in_chunks() {
    let served = Served::dev();
    let input =
        kv::input(&[put("a", vec![7; 2 << 20]), put("a", "z"), Op::Get { key: "a".into() }]);
    let file = format!("@{}", served.home.write("input", input));
    let url = format!("http://{}/v1/programs/kv/query", served.node.rest());
    let binary = "Content-Type: application/octet-stream";
    for header in ["Expect: 100-continue", "Transfer-Encoding: chunked"] {
        let (reply, log) = curl(&["-v", "-H", binary, "-H", header, "--data-binary", &file, &url]);
        assert!(reply.contains(r#""output":"7a""#), "{reply}");
        assert!(!header.starts_with("Expect") || log.contains("< HTTP/1.1 100 Continue"), "{log}");
    }
}

#[test]
fn one_connection_serves_pipelined_requests_in_order() {
    let served = Served::dev();
    let post = format!("{QUERY}Content-Length: 2\r\n\r\n{{}}");
    let mut wire =
        served.open([get("/healthz"), post, get("/nowhere"), get("/v1/blocks/0")].concat());
    assert_eq!(wire.reply().ok()["alive"], true);
    assert_eq!(wire.reply().ok()["output"], "");
    wire.reply().error(404, "no such path");
    assert_eq!(wire.reply().ok()["height"], 0);
    get("/readyz").bytes().for_each(|byte| wire.send([byte]));
    assert_eq!(wire.reply().ok()["ready"], true);
}

#[test]
fn http_1_0_connection_close_and_head_end_as_their_clients_expect() {
    let served = Served::dev();
    for (request, ending) in [
        ("GET /healthz HTTP/1.0\r\n\r\n", "{\"alive\":true}\n"),
        (
            "GET /healthz HTTP/1.1\r\nhost: localhost\r\nconnection: Close\r\n\r\n",
            "{\"alive\":true}\n",
        ),
        ("HEAD /healthz HTTP/1.0\r\n\r\n", "Content-Length: 15\r\nConnection: close\r\n\r\n"),
    ] {
        let mut reply = String::new();
        served.open(request).0.read_to_string(&mut reply).unwrap();
        assert!(reply.starts_with("HTTP/1.1 200 OK\r\n") && reply.ends_with(ending), "{reply}");
    }
}

#[test]
fn what_is_oversized_or_ambiguous_is_refused_and_its_connection_closed() {
    let served = Served::dev();
    let with = |headers: &str| format!("{QUERY}{headers}\r\n\r\n");
    let chunked = |body: &str| with("Transfer-Encoding: chunked") + body;
    for (request, status, words) in [
        (get(&"/a".repeat(20_000)), 431, "32768 bytes"),
        (with(&format!("Cookie: {}", "a".repeat(1 << 20))), 431, "32768 bytes"),
        (with(&["A: b"; 101].join("\r\n")), 431, "100 headers"),
        (with("Content-Length: 33554433\r\nExpect: 100-continue"), 413, "33554432 bytes"),
        (chunked("1\r\na\r\n2000000\r\n"), 413, "33554432 bytes"),
        (chunked("ffffffffffffffff\r\n"), 413, "33554432 bytes"),
        (chunked("1\r\nabc\r\n"), 400, "chunks"),
        (chunked(&format!("1;{}", "a".repeat(2_000))), 400, "chunks"),
        (chunked("\r\n\r\n"), 400, "chunks"),
        (chunked(";a\r\n\r\n"), 400, "chunks"),
        (chunked("2;a\nb\r\n{}\r\n0\r\n\r\n"), 400, "chunks"),
        (chunked("2\r\n{}\r\n0\r\n\n"), 400, "chunks"),
        (with("Content-Length: +0"), 400, "one Content-Length"),
        (with("Host: localhost"), 400, "one Host"),
        ("GET /healthz HTTP/1.1\r\n\r\n".into(), 400, "one Host"),
        ("GET /healthz HTTP/1.1\r\nHost: a b\r\n\r\n".into(), 400, "one Host"),
        ("POST /v1/blocks HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n".into(), 400, "chunked"),
        (get("healthz"), 400, "must be a path"),
        (get("http://user@localhost/healthz"), 400, "host is malformed"),
        (with("Content-Length: -1"), 400, "one Content-Length"),
        (with("Content-Length: 1\r\nContent-Length: 2"), 400, "one Content-Length"),
        (with("Content-Length: 1\r\nTransfer-Encoding: chunked"), 400, "one Content-Length"),
        (with("Transfer-Encoding: gzip"), 400, "chunked"),
        ("GET / HTTP/2.0\r\n\r\n".into(), 400, "not an HTTP/1 request"),
        (get("/é"), 400, "percent-encoded"),
    ] {
        let mut wire = served.open(request + &get("/healthz"));
        wire.reply().error(status, words);
        assert!(Response::read(&mut wire.0).is_err(), "{words}: a second request was served");
    }
    // A browser's cookies for `localhost` may well come to this.
    served.open(with(&format!("Cookie: {}", "a".repeat(16 << 10)))).reply().ok();
}

#[test]
fn an_absolute_target_is_served_and_its_host_outweighs_the_header() {
    let served = Served::dev();
    assert_eq!(served.open(get("http://localhost/v1/blocks/0")).reply().ok()["height"], 0);
    assert_eq!(served.open(get("HTTP://[::1]:80")).reply().status, 200);
    let rebound = format!("http://page.example:{}/v1/status", served.node.rest().port());
    served.open(get(&rebound)).reply().error(403, "rest_hosts");
}

#[test]
fn a_page_that_rebinds_its_name_cannot_read_the_node_and_a_proxy_can() {
    let served = Served::with(serde_json::json!({ "rest_hosts": ["Mine.example"] }));
    let (port, browser) = (served.node.rest().port(), "Connection: keep-alive\r\n");
    for (host, headers, status) in [
        (format!("page.example:{port}"), browser, 403),
        (format!("page.example:{port}"), "", 403),
        ("page.example:8000".into(), browser, 403),
        (format!("localhost.page.example:{port}"), browser, 403),
        (format!("localhost:{port}"), browser, 200),
        (format!("[::1]:{port}"), browser, 200),
        (format!("mine.example:{port}"), browser, 200),
        // As tools/nginx.conf passes a browser's request on.
        ("node.example".into(), "", 200),
        ("node.example:8443".into(), "", 200),
    ] {
        let reply = served
            .open(format!("GET /v1/status HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n"))
            .reply();
        assert_eq!(reply.status, status, "{host} {headers}");
    }
}

/// If tiny_http refused anything that the gate passes on, it would hang up, and the node stop.
#[test]
fn no_mangled_request_stops_the_node() {
    let served = Served::dev();
    let originals = [
        get("/v1/programs/kv/records/00/raw?height=0&offset=18446744073709551615"),
        get("/v1/blocks/0/raw?offset=18446744073709551615"),
        get("/v1/programs/kv/events?from=18446744073709551615&to=0&limit=1000"),
        format!("{QUERY}Origin: b\r\nContent-Type: c\r\nContent-Length: 2\r\n\r\n{{}}"),
        format!("{QUERY}Transfer-Encoding: chunked\r\n\r\n2\r\n{{}}\r\n0\r\n\r\n"),
        "CONNECT * HTTP/1.1\r\nHost:\r\nUpgrade: h2c\r\nConnection: upgrade\r\n\r\n".into(),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..1_500 {
        let mut request = originals[round % originals.len()].clone().into_bytes();
        for _ in 0..random.usize(0..4) {
            let (at, special) =
                (random.usize(..request.len()), random.choice(*b" \t\r\n:%/?&=\0").unwrap());
            match random.u8(..3) {
                0 => _ = request.remove(at),
                1 => request.insert(at, special),
                _ => request[at] = random.u8(..),
            }
        }
        let (mut wire, mut reply) = (served.open(&request), vec![]);
        _ = wire.0.get_ref().shutdown(Shutdown::Write);
        _ = wire.0.read_to_end(&mut reply);
        assert!(!reply.starts_with(b"HTTP/1.1 500"), "{}", request.escape_ascii());
    }
    served.node.get("/healthz").ok();
    served.node.stop();
}

#[test]
fn a_head_that_never_ends_gets_408() {
    Served::dev().open("GET /v1/status HTTP/1.1\r\nHost").reply().error(408, "too long");
}
