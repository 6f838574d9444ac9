//! Each path, and each way to get a request wrong.

use serde_json::{Value, json};
use ting::internals::protocol::{BlockId, Hex, Limits, encode};
use ting::programs::kv::{self, Op};

use crate::forge::{Flaw, put};
use crate::process::request;
use crate::served::{Served, record};

#[track_caller]
fn assert_fields(object: &Value, names: &str) {
    names.split(' ').for_each(|name| assert!(object.get(name).is_some(), "no {name} in {object}"));
}

#[test]
fn status_blocks_and_tips_describe_the_chain_as_the_command_does() {
    let mut served = Served::dev();
    let main = served.grow(served.forge.genesis, 5);
    let side = served.grow(main[1], 2);
    let Served { node, home, forge } = &served;

    let status = node.get("/v1/status").ok();
    assert_fields(
        &status,
        "running version storage_format chain_id network marks height tip work state_root records \
         limits best_header_height settled_height held_headers undo_pruned replaying \
         reorganization warnings peers mempool durability recovery",
    );
    assert_fields(&status["durability"], "forced_height unforced_commits seconds_since_forced");
    assert_eq!((&status["tip"], &status["work"]), (&json!(main[4]), &json!("6")));

    let (block, made) = (node.get("/v1/blocks/3").ok(), &forge.blocks[&main[2]].block);
    let expected = json!({
        "id": main[2], "height": 3, "parent": main[1], "time_ms": made.header.time_ms,
        "state_root": made.header.state_root, "status": "valid", "canonical": true,
        "confirmations": 3, "transactions": [made.transactions[0].id()], "limits": Limits::DEV,
    });
    expected.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(&block[name], value));
    assert_eq!(block["used"]["data"], forge.bytes(main[2]).len());
    assert_eq!(block, home.json(&["block", "3"]));
    assert_eq!(
        block,
        node.get(&format!("/v1/blocks/0x{}", main[2].to_string().to_uppercase())).ok()
    );
    assert_eq!(node.get("/v1/blocks/3/raw").body, forge.bytes(main[2]));

    let stored = node.get(&format!("/v1/blocks/{}", side[1])).ok();
    assert_eq!(
        json!([stored["status"], stored["canonical"], stored["confirmations"]]),
        json!(["stored", false, 0])
    );
    let tips = [
        json!({ "id": main[4], "height": 5, "fork_height": 5, "status": "active" }),
        json!({ "id": side[1], "height": 4, "fork_height": 2, "status": "stored" }),
    ];
    assert_eq!(served.all("/v1/tips?", 1), tips);
    assert_eq!(served.all("/v1/programs?", 1)[0], json!({ "name": "kv", "id": forge.kv_id() }));
}

#[test]
fn a_wrong_request_gets_the_fitting_status_and_a_reason() {
    let Served { node, .. } = &Served::dev();
    for (path, status, words) in [
        ("/v2/status", 404, "no such path"),
        ("/v1/blocks/1", 404, "the tip is at height 0"),
        (&format!("/v1/blocks/{}", BlockId::ZERO), 404, "there is no block"),
        ("/v1/blocks/tip", 400, "the block is \"tip\""),
        ("/v1/blocks/99999999999999999999", 400, "the block is"),
        ("/v1/transactions/abcd", 400, "64 hex digits"),
        ("/v1/programs/nope/events", 404, "genesis programs"),
        ("/v1/programs/kv/events?topic=ab", 400, "topic"),
        ("/v1/programs/kv/events?from=-1", 400, "from"),
        ("/v1/programs/kv/records/xyz", 400, "not hex"),
        ("/v1/programs/kv/records/00?heigth=1", 400, "this path takes height, proof"),
        ("/v1/programs/kv/records/00?proof=yes", 400, "true or false"),
        ("/v1/records?limit=0", 400, "from 1 to 1000"),
        ("/v1/records?limit=1001", 400, "from 1 to 1000"),
        ("/v1/records?limit=1&limit=2", 400, "more than once"),
        ("/v1/records?cursor=00", 400, "cursor"),
        ("/v1/transactions", 405, "POST"),
    ] {
        node.get(path).error(status, words);
    }
    node.post("/v1/status", b"").error(405, "GET");
    node.post("/v1/transactions", b"short").error(400, "malformed transaction");
    node.post("/v1/blocks", b"short").error(400, "malformed block");
    node.post_json("/v1/transactions", json!({ "progam": "kv" })).error(400, "`program`");
    node.post_json("/v1/transactions", json!({})).error(400, "give `program`");
}

#[test]
fn a_transaction_is_taken_as_bytes_or_json_and_a_query_keeps_nothing() {
    let Served { node, home, forge } = &Served::dev();
    let sent = |key| ting::internals::protocol::Transaction {
        compute_limit: 1_000_000,
        state_limit: 10,
        ..forge.kv(&[put(key, "1")])
    };
    let id = node.post("/v1/transactions", &encode(&sent("a"))).ok()["id"].clone();
    assert_eq!(id, json!(sent("a").id()));
    node.post_json("/v1/transactions", json!({ "transaction": Hex(encode(&sent("b"))) })).ok();
    let call = |op| json!({ "program": "kv", "input": Hex(kv::input(&[op])) });
    node.post_json("/v1/transactions", call(put("c", "1"))).ok();
    let asks_a_fee = Served::with(json!({ "min_fee": 5 }));
    asks_a_fee.node.post_json("/v1/transactions", call(put("c", "1"))).error(400, "asks 5");

    let path = format!("/v1/transactions/{}", sent("a").id());
    let mut found = node.get(&path).ok();
    assert_eq!(found["contents"].take()["type"], "call");
    assert_eq!(found, json!({ "items": [], "next": null, "pending": true, "contents": null }));
    home.ok(&["mine", "2"]);
    let mined = &node.get(&path).ok()["items"][0];
    assert_eq!(
        json!([mined["height"], mined["confirmations"], mined["receipt"]["status"]]),
        json!([1, 2, 0])
    );
    ["a", "b", "c"]
        .into_iter()
        .for_each(|key| assert_eq!(node.get(&record(key)).ok()["value"], "31"));

    let input = kv::input(&[put("a", "2"), Op::Get { key: "a".into() }]);
    assert_eq!(node.post("/v1/programs/kv/query", &input).ok()["output"], "32");
    assert_eq!(node.get(&record("a")).ok()["value"], "31");

    let spin = wat::parse_str(r#"(module (func (export "call") (loop br 0)))"#).unwrap();
    let deployed = home.json(&["deploy", &home.write("spin.wasm", spin)]);
    home.ok(&["mine", "1"]);
    let query = format!("/v1/programs/{}/query", deployed["program"].as_str().unwrap());
    let receipt = &node.post(&query, b"").ok()["receipt"];
    assert_eq!(
        json!([receipt["status"], receipt["compute"]]),
        json!([2, Limits::PRODUCTION.compute])
    );
}

#[test]
fn a_posted_block_is_connected_known_held_or_refused() {
    let mut served = Served::dev();
    let main = served.forge.grow(served.forge.genesis, 3);
    served.push(main[1]).error(409, "parent");
    main.iter().for_each(|block| assert_eq!(served.push(*block).ok()["result"], "connected"));
    assert_eq!(served.push(main[0]).ok()["result"], "known");
    let lighter = served.forge.child(main[0], &[]);
    assert_eq!(served.push(lighter).ok()["result"], "held");
    let flawed = served.forge.flawed(main[2], Flaw::StateRoot);
    served.push(flawed).error(400, "invalid");
    assert_eq!(served.tip(), main[2]);
}

#[test]
fn a_page_from_another_origin_cannot_post_and_no_path_has_the_operators_powers() {
    let Served { node, .. } = &Served::dev();
    let post = |origin: &str| {
        request(node.rest(), "POST /v1/programs/kv/query", &[&format!("Origin: {origin}")], b"")
    };
    for origin in ["https://site.example", "null", "http://127.0.0.1:1"] {
        post(origin).error(403, "another origin");
    }
    post(&format!("http://{}", node.rest())).ok();
    assert!(!node.get("/v1/status").head.contains("Access-Control"));
    for path in ["/v1/stop", "/v1/mine", "/v1/invalidate/0", "/v1/blocks/0/invalidate"] {
        assert_eq!((node.get(path).status, node.post(path, b"").status), (404, 405), "{path}");
    }
}

#[test]
fn a_name_that_points_at_this_machine_is_still_another_origin() {
    let head = "POST /v1/programs/kv/query HTTP/1.1\r\nHost: site.example\r\nOrigin: http://site.example\r\n\r\n";
    Served::dev().open(head).reply().error(403, "another origin");
}

#[test]
fn a_block_that_no_longer_reads_is_a_500_and_a_warning_never_a_404() {
    let mut served = Served::dev();
    served.grow(served.forge.genesis, 3);
    served.node.stop();
    let segment = served.home.dir.join("blocks/00000000.dat");
    let mut bytes = std::fs::read(&segment).unwrap();
    bytes[700] ^= 1;
    std::fs::write(segment, bytes).unwrap();
    let node = served.home.start(&[]);
    for path in ["/v1/blocks/1", "/v1/blocks/1/raw", "/v1/programs/kv/events"] {
        node.get(path).error(500, "no longer reads back");
    }
    assert!(node.get("/v1/status").ok()["warnings"][0].as_str().unwrap().contains("ting import"));
    node.get("/v1/blocks/2").ok();
}
