//! Every host function, at its smallest and its largest, and calls between programs.

use ting::programs::coin::{SigningKey, public_key};

use crate::Case;
use crate::instructions::spin;

/// Calls `function` with constants for ever, or `times` times a transaction. Memory begins with a
/// public key and a signature.
fn repeat(name: &str, function: &str, arguments: &[u32], result: &str, times: Option<u32>) -> Case {
    let key = SigningKey::from([1; 32]);
    let data = [&public_key(&key)[..], &key.sign(b"").to_bytes()].concat();
    let data: String = data.iter().map(|byte| format!("\\{byte:02x}")).collect();
    let pages = arguments.iter().max().map_or(0, |most| most >> 16) + 1;
    let items = format!(
        r#"(import "ting" "{function}" (func $host (param {}) (result {result})))
           (memory {pages}) (data (i32.const 0) "{data}")"#,
        "i32 ".repeat(arguments.len())
    );
    let mut body: String = arguments.iter().map(|value| format!("i32.const {value} ")).collect();
    body += if result.is_empty() { "call $host " } else { "call $host drop " };
    let setup = times.map(|times| body.repeat(times as usize) + "return");
    spin(&format!("host: {function}{name}"), &items, &setup.unwrap_or_default(), &body)
}

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for function in
        ["compute_limit", "state_limit", "compute_left", "state_left", "height", "time_ms"]
    {
        cases.push(repeat("", function, &[], "i64", None));
    }
    for function in ["input", "returned", "producer_data"] {
        cases.push(repeat("", function, &[0, 64, 0], "i32", None));
    }
    cases.extend([
        repeat("", "own_id", &[0], "", None),
        repeat("", "chain_id", &[0], "", None),
        repeat("", "caller", &[0], "i32", None),
        repeat(", 1 byte", "output", &[0, 1], "", None),
        repeat(", 1 MiB", "output", &[0, 1 << 20], "", None),
        repeat(", 1 byte", "emit", &[0, 1], "", None),
        repeat(", 1 MiB", "emit", &[0, 1 << 20], "", None),
        repeat(", 1 byte", "blake3", &[0, 1, 0], "", None),
        repeat(", 1 KiB", "blake3", &[0, 1024, 0], "", None),
        repeat(", 1 MiB", "blake3", &[0, 1 << 20, 0], "", None),
        repeat(", empty", "ed25519_verify", &[0, 32, 0, 0], "i32", None),
        repeat(", 1 MiB", "ed25519_verify", &[0, 32, 0, 1 << 20], "i32", None),
        repeat(", 1 MiB", "write", &[0, 8, 0, 1 << 20], "", None),
        repeat(", 1 MiB key", "read", &[0, 1 << 20, 0, 8, 0], "i64", None),
        repeat(", 1 MiB key", "length", &[0, 1 << 20], "i64", None),
        repeat("", "delete", &[0, 8], "", Some(100)),
    ]);
    cases.extend(two_step_cases());
    cases
}

fn two_step_cases() -> [Case; 3] {
    let items = r#"
        (import "ting" "own_id" (func $own_id (param i32)))
        (import "ting" "caller" (func $caller (param i32) (result i32)))
        (import "ting" "call" (func $call (param i32 i32 i32 i64 i64) (result i32)))
        (import "ting" "output" (func $output (param i32 i32)))
        (import "ting" "returned" (func $returned (param i32 i32 i32) (result i32)))
        (import "ting" "write" (func $write (param i32 i32 i32 i32)))
        (import "ting" "read" (func $read (param i32 i32 i32 i32 i32) (result i64)))"#;
    let large = format!("{items} (memory 256)");
    let (zero, length) = ("(i32.const 0)", "(i32.const 0x1000000)");
    let recurse = format!(
        "(call $own_id {zero})
         (drop (call $call {zero} {zero} {zero} (i64.const -1) (i64.const -1)))"
    );
    let answer = format!("(if (call $caller {zero}) (then (call $output {zero} {length}) return))");
    [
        spin(
            "host: call, nested",
            &format!("{items} (memory 1)"),
            &format!("{recurse} return"),
            "",
        ),
        spin(
            "host: returned, 16 MiB",
            &large,
            &format!("{answer} {recurse}"),
            &format!("(drop (call $returned {zero} {length} {zero}))"),
        ),
        spin(
            "host: read, 16 MiB",
            &large,
            &format!("(call $write {zero} {zero} {zero} {length})"),
            &format!("(drop (call $read {zero} {zero} {zero} {length} {zero}))"),
        ),
    ]
}
