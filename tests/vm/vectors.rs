//! Numbers that stored chains depend on. If one of these fails, consensus has changed.

use ting::internals::protocol::{CodeHash, Limits};
use ting::internals::vm::{Trap, bounds, costs, status_name};
use ting::programs::coin::{self, SigningKey, Terms};
use ting::programs::kv::{self, Op};

use crate::compilers::{COUNTER, GREETER, WORDS};
use crate::kv::{nested, ops, put};
use crate::world::{CHAIN_ID, World, call, deploy, id_of};

#[test]
fn the_genesis_programs_are_pinned() {
    assert_eq!(
        CodeHash::of(kv::CODE).to_string(),
        "52fe3797b45b05a0424c8ea62b944aae08554c4a37a35219f9ec294bafe1ad69"
    );
    assert_eq!(
        CodeHash::of(coin::CODE).to_string(),
        "2ec32fbf180454d4599df660efad2fd7f565564ad44a5b2d690fd0aeaa93ba34"
    );
}

#[test]
fn the_trap_codes_are_pinned_and_named() {
    use Trap::*;
    let traps = [
        Aborted,
        OutOfCompute,
        OutOfState,
        NoSuchProgram,
        AlreadyDeployed,
        ModuleRefused,
        MemoryAccess,
        TableAccess,
        Arithmetic,
        StackHeight,
        CallDepth,
        MemoryLimit,
    ];
    assert!(traps.into_iter().map(|trap| trap as u8).eq(1..=12));
    assert_eq!([0, 2, 13].map(status_name), ["success", "out of compute", "unknown status"]);
}

#[test]
fn the_cost_table_is_pinned() {
    use costs::*;
    assert_eq!([STATE_READ, STATE_WRITE, STATE_CALL, STATE_DEPLOY], [1, 2, 2, 4]);
    assert_eq!([SIMPLE, BRANCH, BRANCH_TABLE, DIVIDE, FLOAT, LOAD, STORE], [1, 2, 8, 4, 8, 28, 8]);
    assert_eq!([CALL, CALL_INDIRECT, TABLE_ACCESS, BULK, LOCALS_PER_UNIT], [8, 24, 4, 64, 8]);
    assert_eq!([COPIED_BYTES_PER_UNIT, PAGE, TABLE_ELEMENT], [8, 12_288, 2]);
    assert_eq!([HASHED_BYTE, READ_BYTE, KEPT_BYTE], [1, 1, 4]);
    assert_eq!([INVOKE, MODULE_BYTE, MODULE_FUNCTION, MODULE_STRETCH], [10_000, 40, 400, 64]);
    assert_eq!([HOST_CALL, HASH, RECORD, EVENT, SIGNATURE], [64, 32, 256, 256, 12_000]);
}

#[test]
fn the_limits_are_pinned() {
    use bounds::*;
    assert_eq!([MODULE_BYTES, TYPES, IMPORTS, FUNCTIONS, TABLES], [1 << 20, 1024, 64, 16_384, 4]);
    assert_eq!([GLOBALS, EXPORTS, SEGMENTS, NAME_BYTES], [1024, 1024, 4096, 1024]);
    assert_eq!([PARAMETERS, RESULTS, BODY_BYTES, LOCALS], [32, 4, 1 << 18, 8192]);
    assert_eq!([OPERANDS, NESTING, BRANCH_TARGETS, TABLE_ELEMENTS], [512, 2048, 16_384, 65_536]);
    assert_eq!([STACK_HEIGHT, FRAME_HEIGHT, PAGES, CALL_DEPTH], [65_536, 16, 2048, 32]);
}

#[test]
fn the_receipts_of_a_varied_block_are_pinned() {
    let key = SigningKey::from([1; 32]);
    let (coin, compute_limit, state_limit) = (id_of(coin::CODE), 500_000, 20);
    let terms = Terms { chain_id: CHAIN_ID, coin, nonce: 0, fee: 1, compute_limit, state_limit };
    let mut block = [kv::CODE, coin::CODE, COUNTER, GREETER, WORDS].map(deploy).to_vec();
    block.extend([
        call(id_of(COUNTER), []),
        call(id_of(GREETER), "Ada"),
        call(id_of(WORDS), "to be or not to be"),
        ops(&[put(b"k", b"v"), nested(&[Op::Trap]), Op::Get { key: b"k".to_vec() }]),
        ops(&[Op::Fill { key: vec![], length: 100_000, byte: 1 }, Op::Trap]),
        coin::claim_reward(coin),
        terms.transfer(&key, &[2; 32], 3),
        Terms { nonce: 1, ..terms }.pay(&key, &call(id_of(COUNTER), []).action),
    ]);
    let mut world = World::new();
    (world.limits, world.producer_data) = (Limits::PRODUCTION, coin::public_key(&key).to_vec());
    let receipts = world.block(&block).into_iter().map(|outcome| outcome.receipt);
    let found: Vec<_> = receipts.map(|r| (r.status, r.compute, r.state, r.growth)).collect();
    let expected = [
        (0, 65710, 4, 1081),
        (0, 118794, 4, 2246),
        (0, 33534, 4, 405),
        (0, 337239, 4, 6366),
        (0, 2663138, 4, 52097),
        (0, 33797, 5, 72),
        (0, 321647, 2, 0),
        (0, 2505796, 2, 0),
        (0, 125535, 7, 65),
        (1, 487634, 4, 0),
        (0, 113519, 8, 160),
        (0, 128713, 11, 80),
        (0, 161014, 13, 0),
    ];
    assert_eq!(found, expected);
}
