//! Each host function, called from a few lines of WebAssembly.

use ting::internals::protocol::{CodeHash, ContractId, Hash, Transaction};
use ting::internals::vm::{Outcome, Trap, costs};
use ting::programs::coin::{SigningKey, public_key};
use ting::programs::kv::{self, Op};

use crate::world::{CHAIN_ID, World, call};

/// Name, parameters and result.
const FUNCTIONS: [(&str, &str, &str); 22] = [
    ("input", "i32 i32 i32", "i32"),
    ("output", "i32 i32", ""),
    ("read", "i32 i32 i32 i32 i32", "i64"),
    ("length", "i32 i32", "i64"),
    ("write", "i32 i32 i32 i32", ""),
    ("delete", "i32 i32", ""),
    ("emit", "i32 i32", ""),
    ("call", "i32 i32 i32 i64 i64", "i32"),
    ("deploy", "i32 i32 i32 i32 i32 i64 i64 i32", "i32"),
    ("returned", "i32 i32 i32", "i32"),
    ("own_id", "i32", ""),
    ("caller", "i32", "i32"),
    ("compute_limit", "", "i64"),
    ("state_limit", "", "i64"),
    ("compute_left", "", "i64"),
    ("state_left", "", "i64"),
    ("height", "", "i64"),
    ("time_ms", "", "i64"),
    ("producer_data", "i32 i32 i32", "i32"),
    ("chain_id", "i32", ""),
    ("blake3", "i32 i32 i32", ""),
    ("ed25519_verify", "i32 i32 i32 i32", "i32"),
];

/// Where a script's results go, as i64s one after another.
const RESULTS: i64 = 60_000;
/// Free memory, which is output after the results.
const BUFFER: i64 = 50_000;
const BUFFER_BYTES: usize = 32;

type Script<'a> = &'a [(&'a str, &'a [i64])];

/// A module that loads its input at 0, calls host functions with constants, and outputs their
/// results and the buffer.
fn module(script: Script) -> String {
    let import = |(name, params, result)| {
        format!(r#"(import "ting" "{name}" (func ${name} (param {params}) (result {result})))"#)
    };
    let (mut body, mut end) = (String::new(), RESULTS);
    for (name, arguments) in script {
        let (_, params, result) = FUNCTIONS.iter().find(|each| each.0 == *name).unwrap();
        let push = |(ty, value)| format!("({ty}.const {value})");
        let arguments: String = params.split(' ').zip(*arguments).map(push).collect();
        let call = format!("(call ${name} {arguments})");
        if result.is_empty() {
            body += &call;
        } else {
            body += &format!("({result}.store (i32.const {end}) {call})");
            end += 8;
        }
    }
    format!(
        r#"(module {} (memory 1) (func (export "call")
            (drop (call $input (i32.const 0) (i32.const {BUFFER}) (i32.const 0)))
            {body}
            (call $output (i32.const {RESULTS}) (i32.const {}))
            (call $output (i32.const {BUFFER}) (i32.const {BUFFER_BYTES}))))"#,
        FUNCTIONS.map(import).concat(),
        end - RESULTS,
    )
}

/// The results and the buffer.
fn unpack(outcome: Outcome) -> (Vec<i64>, [u8; BUFFER_BYTES]) {
    assert_eq!(outcome.trap, None);
    let (results, buffer) = outcome.output.split_last_chunk().unwrap();
    (results.as_chunks().0.iter().copied().map(i64::from_le_bytes).collect(), *buffer)
}

fn run(world: &mut World, script: Script, input: &[u8]) -> (Vec<i64>, [u8; BUFFER_BYTES]) {
    let program = world.deploy(module(script));
    unpack(world.send(call(program, input)))
}

fn padded(bytes: &[u8]) -> [u8; BUFFER_BYTES] {
    std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
}

#[test]
fn input_and_producer_data_are_copied_by_range() {
    let mut world = World::new();
    world.producer_data = b"producer".to_vec();
    let script: Script = &[
        ("input", &[BUFFER, 2, 1]),
        ("input", &[BUFFER + 2, 9, -1]),
        ("producer_data", &[BUFFER + 2, 9, 5]),
    ];
    assert_eq!(run(&mut world, script, b"abcde"), (vec![5, 5, 8], padded(b"bccer")));
}

#[test]
fn records_are_read_by_range_whether_stored_or_just_written() {
    let mut world = World::new();
    let script: Script = &[
        ("read", &[0, 1, BUFFER, 2, 1]),
        ("read", &[0, 1, BUFFER + 2, 9, 3]),
        ("delete", &[0, 1]),
        ("length", &[0, 1]),
        ("write", &[0, 1, 1, 4]),
        ("length", &[0, 1]),
        ("read", &[0, 1, BUFFER + 3, 2, 0]),
        ("read", &[0, 1, BUFFER + 5, 2, 5]),
        ("write", &[0, 0, 0, 0]),
        ("length", &[0, 0]),
    ];
    let program = world.deploy(module(script));
    let first = unpack(world.send(call(program, "kabcd")));
    assert_eq!(first, (vec![-1, -1, -1, 4, 4, 4, 0], padded(b"\0\0\0ab")));
    let second = unpack(world.send(call(program, "kwxyz")));
    assert_eq!(second, (vec![4, 4, -1, 4, 4, 4, 0], padded(b"bcdwx")));
}

#[test]
fn a_program_learns_its_block_its_limits_and_who_it_is() {
    let mut world = World::new();
    let names = ["height", "time_ms", "compute_limit", "state_limit", "state_left", "compute_left"];
    let program = world.deploy(module(&names.map(|name| (name, &[][..]))));
    // What is left is the transaction's, whatever the block has.
    (world.limits.compute, world.limits.state) = (1_000_000, 5);
    let transaction = Transaction { compute_limit: 9_000_000, state_limit: 9, ..call(program, []) };
    let outcome = world.send(transaction);
    let left_at_the_end = 9_000_000 - outcome.receipt.compute;
    let outputs = 2 * costs::HOST_CALL + outcome.output.len() as u64 * costs::KEPT_BYTE;
    assert_eq!(
        unpack(outcome).0,
        [2, 120_000, 9_000_000, 9, 7, (left_at_the_end + outputs) as i64]
    );

    assert_eq!(run(&mut world, &[("chain_id", &[BUFFER])], b"").1, CHAIN_ID.0);
    let program = world.deploy(module(&[("own_id", &[BUFFER])]));
    assert_eq!(unpack(world.send(call(program, []))).1, program.0);
}

#[test]
fn a_callee_learns_its_caller_which_reads_its_output() {
    let mut world = World::new();
    let callee = world.deploy(module(&[("caller", &[BUFFER])]));
    assert_eq!(unpack(world.send(call(callee, []))), (vec![0], [0; 32]));
    let script: Script = &[
        ("call", &[0, 0, 0, -1, -1]),
        ("returned", &[BUFFER, 32, 8]),
        ("call", &[1, 0, 0, -1, -1]),
        ("returned", &[BUFFER, 32, 0]),
    ];
    let caller = world.deploy(module(script));
    let results = vec![0, 40, Trap::NoSuchProgram as i64, 0];
    assert_eq!(unpack(world.send(call(caller, callee.0))), (results, caller.0));
}

#[test]
fn a_program_deploys_another_and_calls_it() {
    let mut world = World::new();
    let put = kv::input(&[Op::Put { key: b"k".to_vec(), value: b"v".to_vec() }]);
    let (code_at, code_length) = (32 + put.len() as i64, kv::CODE.len() as i64);
    let script: Script = &[
        ("deploy", &[code_at, code_length - 1, 0, 0, 3, -1, -1, BUFFER]),
        ("deploy", &[code_at, code_length, 0, 0, 3, -1, 3, BUFFER]),
        ("deploy", &[code_at, code_length, 0, 0, 3, -1, -1, BUFFER]),
        ("call", &[BUFFER, 32, put.len() as i64, -1, -1]),
    ];
    let (results, id) = run(&mut world, script, &[&[9; 32][..], &put, kv::CODE].concat());
    assert_eq!(results, [Trap::ModuleRefused as i64, Trap::OutOfState as i64, 0, 0]);
    assert_eq!(id, ContractId::of(&CodeHash::of(kv::CODE), &Hash([9; 32]), &[9; 3]).0);
    assert_eq!(world.record(&ContractId(id), b"k"), Some(&b"v"[..]));
}

#[test]
fn hashes_are_plain_blake3_and_signatures_follow_zip_215() {
    let mut world = World::new();
    assert_eq!(
        run(&mut world, &[("blake3", &[0, 3, BUFFER])], b"abc").1,
        *blake3::hash(b"abc").as_bytes()
    );

    let verifier = world.deploy(module(&[("ed25519_verify", &[0, 32, 96, 3])]));
    let mut verify = |parts: [&[u8]; 3]| unpack(world.send(call(verifier, parts.concat()))).0[0];
    let key = SigningKey::from([1; 32]);
    let (public, signature) = (public_key(&key), key.sign(b"abc").to_bytes());
    assert_eq!(verify([&public, &signature, b"abc"]), 1);
    assert_eq!(verify([&public, &signature, b"abd"]), 0);
    assert_eq!(verify([&padded(&[2]), &signature, b"abc"]), 0, "not a point");
    assert_eq!(verify([&[0; 32], &[0; 64], b"abc"]), 1, "points of small order are accepted");
}

#[test]
fn every_pointer_outside_memory_traps() {
    // Each function's pointers. All its other arguments are 1.
    let pointers: [(&str, &[usize]); 16] = [
        ("input", &[0]),
        ("output", &[0]),
        ("read", &[0, 2]),
        ("length", &[0]),
        ("write", &[0, 2]),
        ("delete", &[0]),
        ("emit", &[0]),
        ("call", &[0, 1]),
        ("deploy", &[0, 2, 3, 7]),
        ("returned", &[0]),
        ("own_id", &[0]),
        ("caller", &[0]),
        ("producer_data", &[0]),
        ("chain_id", &[0]),
        ("blake3", &[0, 2]),
        ("ed25519_verify", &[0, 1, 2]),
    ];
    let mut world = World::new();
    for (name, positions) in pointers {
        for (&position, address) in positions.iter().flat_map(|at| [(at, 65_536), (at, -1)]) {
            let mut arguments = [1; 8];
            arguments[position] = address;
            let program = world.deploy(module(&[(name, &arguments)]));
            let status = world.send(call(program, [])).receipt.status;
            assert_eq!(status, Trap::MemoryAccess as u8, "{name} {arguments:?}");
        }
    }
}
