//! The commands and the REST paths, on a short chain and on a long one.
//!
//! Every block writes ten records and emits an event of its own topic. A hundred of them, evenly
//! spread, also have the transaction and the topic that are looked for.

use std::time::Instant;

use serde_json::json;
use ting::internals::protocol::{Hash, Hex, Transaction, TxId, encode};
use ting::programs::kv::{self, Op};

use crate::support::maker::Maker;
use crate::support::process::{Home, Running, request};
use crate::support::{seconds, sizes, timed};

const FOUND: u64 = 100;
const WRITES: u64 = 10;
const WANTED: Hash = Hash([0x77; 32]);
/// Each gives the median of this many.
const REQUESTS: usize = 51;
const COMMANDS: usize = 7;

/// Names, and milliseconds.
type Times = Vec<(String, f64)>;

fn topic_at(height: u64) -> Hash {
    blake3::hash(&height.to_le_bytes()).into()
}

fn emit(maker: &Maker, topic: Hash) -> Transaction {
    maker.kv(&[Op::Emit { payload: topic.0.into() }])
}

fn median(count: usize, mut work: impl FnMut()) -> f64 {
    let mut times: Vec<_> = (0..count).map(|_| seconds(&mut work) * 1e3).collect();
    times.sort_by(f64::total_cmp);
    times[count / 2]
}

pub fn run() {
    let lengths = sizes(&[10_000, 100_000]);
    let columns: Vec<_> = lengths.iter().map(|&length| measure(length)).collect();
    print!("| Milliseconds |");
    lengths.iter().for_each(|length| print!(" {length} blocks |"));
    print!("\n|---|{}", "---|".repeat(lengths.len()));
    for (row, (name, _)) in columns[0].iter().enumerate() {
        print!("\n| {name} |");
        let times = columns.iter().map(|column| column[row].1);
        times.for_each(|time| print!(" {time:.*} |", if time < 10.0 { 2 } else { 0 }));
    }
    println!();
}

fn measure(length: u64) -> Times {
    assert!(length >= 10 * FOUND && length.is_multiple_of(FOUND), "give hundreds, from 1000 up");
    let (home, mut maker) = (Home::dev(), Maker::dev());
    maker.write_to(home.scratch("chain.dat"));
    for height in 1..=length {
        let put = |index| Op::Put { key: encode(&(height * WRITES + index)), value: vec![1; 32] };
        let writes = maker.kv(&(0..WRITES).map(put).collect::<Vec<_>>());
        let wanted = (height % (length / FOUND) == 0).then_some(WANTED);
        let events = [topic_at(height)].into_iter().chain(wanted).map(|topic| emit(&maker, topic));
        maker.block_of(events.chain([writes]).collect(), vec![]);
    }
    maker.close();
    let mut times = vec![(
        "`import`".into(),
        timed(&home, &["import", &home.scratch("chain.dat")]).seconds * 1e3,
    )];
    let began = Instant::now();
    let node = home.start(&[]);
    times.push(("`run`, until it serves".into(), began.elapsed().as_secs_f64() * 1e3));
    rest(&home, &node, &maker, &mut times);
    commands(&home, &maker, &mut times);
    times.push(("`stop`".into(), timed(&home, &["stop"]).seconds * 1e3));
    let (export, backup) = (home.scratch("export.dat"), home.scratch("backup"));
    let stopped: [&[&str]; 8] = [
        &["block", "1"],
        &["db", "stats"],
        &["export", &export],
        &["backup", &backup],
        &["verify"],
        &["verify", "--deep"],
        &["compact"],
        &["reindex"],
    ];
    for command in stopped {
        let words: Vec<_> = command.iter().copied().filter(|word| !word.contains('/')).collect();
        times
            .push((format!("`{}`, stopped", words.join(" ")), timed(&home, command).seconds * 1e3));
    }
    times
}

fn rest(home: &Home, node: &Running, maker: &Maker, times: &mut Times) {
    let (address, length) = (node.rest(), maker.tip.height);
    let middle = length / 2;
    let middle_id = home.json(&["block", &middle.to_string()])["id"].as_str().unwrap().to_owned();
    let occurrences = |id: TxId| format!("/v1/transactions/{id}");
    let events = |filter: String| format!("/v1/programs/kv/events?{filter}");
    let record = format!("/v1/programs/kv/records/{}", Hex(encode(&(middle * WRITES))));
    let plain = [
        "/",
        "/healthz",
        "/readyz",
        "/metrics",
        "/v1/status",
        "/v1/tips",
        "/v1/peers",
        "/v1/programs",
        "/v1/records",
    ];
    let plain = plain.map(|path| (format!("`{path}`"), path.to_owned(), None));
    let named = [
        ("A block", format!("/v1/blocks/{middle_id}"), None),
        ("Its bytes", format!("/v1/blocks/{middle}/raw"), None),
        ("A transaction that never occurs", occurrences(TxId([1; 32])), Some(0)),
        ("One that occurs once", occurrences(emit(maker, topic_at(middle)).id()), Some(1)),
        ("One that occurs 100 times", occurrences(emit(maker, WANTED).id()), Some(FOUND)),
        ("A topic with 100 events", events(format!("topic={WANTED}")), Some(FOUND)),
        ("100 events from the middle", events(format!("from={middle}")), Some(FOUND)),
        ("100 items of the feed", format!("/v1/feed?after={middle_id}"), Some(FOUND)),
        ("A record", record.clone(), None),
        ("Its bytes, raw", format!("{record}/raw"), None),
        ("The record with a proof", format!("{record}?proof=true"), None),
        ("The record 500 blocks back", format!("{record}?height={}", length - 500), None),
        (
            "The record 5,000 blocks back",
            format!("{record}?height={}", length.saturating_sub(5_000).max(middle)),
            None,
        ),
    ];
    for (name, path, items) in
        plain.into_iter().chain(named.map(|(name, path, items)| (name.into(), path, items)))
    {
        let get = || request(address, &format!("GET {path}"), &[], &[]);
        let reply = get();
        assert_eq!(reply.status, 200, "{path}: {}", String::from_utf8_lossy(&reply.body));
        assert!(items.is_none_or(|items| reply.json()["items"].as_array().unwrap().len() as u64 == items), "{path}");
        times.push((name, median(REQUESTS, || _ = get())));
    }
    let input = Hex(kv::input(&[Op::Get { key: encode(&(middle * WRITES)) }]));
    let query = || _ = node.post_json("/v1/programs/kv/query", json!({ "input": input })).ok();
    times.push(("Posting a query".into(), median(REQUESTS, query)));
    let mut unsent = (0..).map(|number| encode(&emit(maker, topic_at(length + 1 + number))));
    let submit = || {
        _ = node.post("/v1/transactions", &unsent.next().unwrap()).json()["id"].as_str().unwrap()
    };
    times.push(("Posting a transaction".into(), median(REQUESTS, submit)));
}

fn commands(home: &Home, maker: &Maker, times: &mut Times) {
    let (transaction, tip) = (emit(maker, WANTED).id().to_string(), maker.tip.id().to_string());
    let commands: [&[&str]; 13] = [
        &["status"],
        &["block", "1"],
        &["tips"],
        &["peers"],
        &["tx", &transaction],
        &["events", "kv"],
        &["query", "kv"],
        &["kv", "put", "key", "value"],
        &["call", "kv"],
        &["mine", "1"],
        &["kv", "get", "key"],
        &["coin", "balance", &tip],
        &["deferred", "list"],
    ];
    let name = |command: &[&str]| {
        let words: Vec<_> = command.iter().copied().filter(|word| word.len() < 64).collect();
        format!("`{}`", words.join(" "))
    };
    for command in commands {
        times.push((name(command), median(COMMANDS, || _ = home.ok(command))));
    }
    for command in [["invalidate", &tip], ["reconsider", &tip]] {
        times.push((name(&command), median(1, || _ = home.ok(&command))));
    }
}
