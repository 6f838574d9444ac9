//! `GET /v1/status` under `wrk`: against a server that does nothing, and during an import.

use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tiny_http::{Response, Server};

use crate::Target::{self, AtLeast, AtMost};
use crate::homes::copy;
use crate::inputs::{self, Churn, RECORDS};
use crate::support::process::Home;
use crate::support::timed;
use crate::{Figures, timed_row};

/// As many as the node has by default.
const WORKERS: usize = 2;
const ROUNDS: usize = 3;
const ROUND_TIME: Duration = Duration::from_secs(3);

/// Equal requests that wait together share an answer. A header of their own keeps these apart.
const DISTINCT: &str = "n = 0
function request() n = n + 1; return wrk.format(nil, nil, { Origin = tostring(n) }) end";

pub fn run() {
    let (churn, home) = (inputs::churn(RECORDS[0]), Home::dev());
    timed(&home, &["import", &churn.load.blocks]);
    let (equal, distinct) = (|| against_bare(&home, &[]), home.write("distinct.lua", DISTINCT));
    timed_row("`GET /v1/status` under `wrk`", "%", AtLeast(60.0), equal(), equal);
    let distinct = || against_bare(&home, &["-s", &distinct]);
    timed_row("The same, with no two requests alike", "%", Target::None, distinct(), distinct);
    let busy = || during_import(&copy(&home), &churn);
    timed_row("The status's p99 during an import", " ms", AtMost(20.0), busy(), busy);
}

fn against_bare(home: &Home, options: &[&str]) -> Figures {
    let node = home.start(&[]);
    let reply = node.get("/v1/status").body;

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    // Without this its replies would wait for acknowledgements, which flatters the node.
    rustix::net::sockopt::set_tcp_nodelay(&listener, true).unwrap();
    let address = listener.local_addr().unwrap();
    let server = Server::from_listener(listener, None).unwrap();
    let mut best = [0f64; 2];
    std::thread::scope(|scope| {
        let serve = || {
            let respond =
                |request: tiny_http::Request| request.respond(Response::from_data(&reply[..]));
            server.incoming_requests().for_each(|request| _ = respond(request))
        };
        (0..WORKERS).for_each(|_| _ = scope.spawn(serve));
        for _ in 0..ROUNDS {
            for (best, address) in best.iter_mut().zip([node.rest(), address]) {
                *best = best.max(wrk(address, options, || std::thread::sleep(ROUND_TIME)).0);
            }
        }
        (0..WORKERS).for_each(|_| server.unblock());
    });
    node.stop();
    let [ours, bare] = best;
    (format!("{ours:.0} requests/s; bare tiny_http {bare:.0}"), 100.0 * ours / bare)
}

fn during_import(home: &Home, churn: &Churn) -> Figures {
    let Churn { imported, kept, undone, unforced, backlog, .. } = churn;
    let files = [imported, kept, undone, unforced, backlog].map(|batch| batch.blocks.as_str());
    let (node, import) = (home.start(&[]), [&["import"], &files[..]].concat());
    let (rate, p99_ms) = wrk(node.rest(), &[], || drop(timed(home, &import)));
    node.stop();
    (format!("{rate:.0} requests/s"), p99_ms)
}

/// Requests a second, and the 99th percentile of their latency in milliseconds, during `work`.
fn wrk(address: SocketAddr, options: &[&str], work: impl FnOnce()) -> (f64, f64) {
    let (mut command, url) = (Command::new("wrk"), format!("http://{address}/v1/status"));
    command.args(["-t1", "-c16", "--latency", "-d5m", &url]).args(options);
    let wrk = command.stdout(Stdio::piped()).spawn().unwrap();
    work();
    // It reports when it is interrupted.
    kill_process(Pid::from_child(&wrk), Signal::INT).unwrap();
    let report = String::from_utf8(wrk.wait_with_output().unwrap().stdout).unwrap();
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
