//! `GET /v1/status` under `wrk`: against a server that does nothing, and during an import.

use std::net::SocketAddr;
use std::process::Command;

use tiny_http::{Response, Server};

use crate::Target::{self, AtLeast, AtMost};
use crate::row;
use crate::support::process::Home;
use crate::support::{measure, timed};
use crate::workload::Workload;

/// As many as the node has by default.
const WORKERS: usize = 2;
const ROUNDS: usize = 3;
const IMPORT_BLOCKS: usize = 4_000;

/// Equal requests that wait together share an answer. A header of their own keeps these apart.
const DISTINCT: &str = "n = 0
function request() n = n + 1; return wrk.format(nil, nil, { Origin = tostring(n) }) end";

pub fn run() {
    let (mut workload, home) = (Workload::new(), Home::dev());
    let (load, churn) = (workload.load(1_000_000), workload.churn(IMPORT_BLOCKS));
    timed(&home, &["import", &load.blocks]);
    let node = home.start(&[]);
    let reply = node.get("/v1/status").body;

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    // Without this its replies would wait for acknowledgements, which flatters the node.
    rustix::net::sockopt::set_tcp_nodelay(&listener, true).unwrap();
    let address = listener.local_addr().unwrap();
    let server = Server::from_listener(listener, None).unwrap();
    let script = home.write("distinct.lua", DISTINCT);
    let runs: [(_, &[&str]); 4] = [
        (node.rest(), &[]),
        (address, &[]),
        (node.rest(), &["-s", &script]),
        (address, &["-s", &script]),
    ];
    let mut best = [0f64; 4];
    std::thread::scope(|scope| {
        let serve = || {
            let respond =
                |request: tiny_http::Request| request.respond(Response::from_data(&reply[..]));
            server.incoming_requests().for_each(|request| _ = respond(request))
        };
        (0..WORKERS).for_each(|_| _ = scope.spawn(serve));
        for _ in 0..ROUNDS {
            for (best, (address, options)) in best.iter_mut().zip(runs) {
                *best = best.max(wrk(address, 3, options).0);
            }
        }
        (0..WORKERS).for_each(|_| server.unblock());
    });
    let works = [
        ("`GET /v1/status` under `wrk`", AtLeast(60.0)),
        ("The same, with no two requests alike", Target::None),
    ];
    for ((work, target), [ours, bare]) in works.into_iter().zip(best.as_chunks().0) {
        let figures = format!("{ours:.0} requests/s; bare tiny_http {bare:.0}");
        row(work, &figures, (100.0 * ours / bare, "%"), target);
    }

    let (rate, p99_ms) = std::thread::scope(|scope| {
        let import = scope.spawn(|| timed(&home, &["import", &churn.blocks]));
        let measured = wrk(node.rest(), 10, &[]);
        assert!(!import.is_finished(), "the import was too short");
        measured
    });
    row(
        "The status's p99 during an import",
        &format!("{rate:.0} requests/s"),
        (p99_ms, " ms"),
        AtMost(20.0),
    );
    node.stop();
}

/// Requests a second, and the 99th percentile of their latency in milliseconds.
fn wrk(address: SocketAddr, seconds: u32, options: &[&str]) -> (f64, f64) {
    let (duration, url) = (format!("-d{seconds}s"), format!("http://{address}/v1/status"));
    let report = measure(
        Command::new("wrk").args(["-t1", "-c16", "--latency", &duration, &url]).args(options),
    )
    .stdout;
    assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
    let after =
        |label| report.lines().find_map(|line| line.trim().strip_prefix(label)).unwrap().trim();
    let (number, unit) = after("99%").split_at(after("99%").find(char::is_alphabetic).unwrap());
    let unit_ms = match unit {
        "us" => 1e-3,
        "ms" => 1.0,
        _ => 1e3,
    };
    (after("Requests/sec:").parse().unwrap(), number.parse::<f64>().unwrap() * unit_ms)
}
