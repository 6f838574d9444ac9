//! Fees by a transaction's share of a block, and what cannot keep a paying one out of it.

use serde_json::json;
use ting::internals::mempool::{Rejection, Sender};
use ting::internals::protocol::{
    Action, Capacity, CodeHash, ContractId, Hash, Limits, Transaction,
};
use ting::programs::coin::REWARD;
use ting::programs::kv::{self, Op};

use crate::bank::{Bank, key};

fn production(min_fee: u64) -> Bank {
    Bank::under(Limits::PRODUCTION, json!({ "min_fee": min_fee }))
}

fn paid(bank: &Bank, from: u8, nonce: u64, fee: u64, op: Op) -> Transaction {
    let action = Action::Call { program: bank.forge.kv_id(), input: kv::input(&[op]) };
    bank.terms(nonce, fee).pay(&key(from), &action)
}

fn fill(length: u32) -> Op {
    Op::Fill { key: length.to_le_bytes().into(), length, byte: 1 }
}

#[test]
fn min_fee_goes_by_the_scarcest_limit_and_a_transfer_needs_only_that() {
    let mut bank = production(1);
    bank.submit(&bank.transfer(0, 0, 1), Sender::Client).unwrap();
    // Each takes just over half of a block, which holds 186 transfers.
    for (from, op) in [(1, fill(132_000)), (2, Op::Delete { key: vec![0; 527_000] })] {
        let refused = bank.submit(&paid(&bank, from, 0, 92, op.clone()), Sender::Client);
        assert_eq!(refused, Err(Rejection::Unpaid { fee: 92, least_fee: 93 }));
        bank.submit(&paid(&bank, from, 0, 93, op), Sender::Client).unwrap();
    }
}

#[test]
fn a_large_transaction_comes_after_a_transfer_that_pays_more_for_its_share_and_is_evicted_first() {
    let mut bank = Bank::under(Limits::PRODUCTION, json!({ "mempool_mib": 1 }));
    let large = |from, fee| paid(&bank, from, 0, fee, Op::Delete { key: vec![0; 520_000] });
    let (cheap, dear, larger) = (large(0, 100), large(1, 500), large(2, 300));
    // A high fee on a small transaction does not buy the large one before it a place.
    let (transfer, child) = (bank.transfer(3, 0, 2), bank.transfer(0, 1, 50));
    for transaction in [&cheap, &child, &transfer] {
        bank.submit(transaction, Sender::Peer).unwrap();
    }
    assert!(bank.next_block() == [transfer.clone(), cheap, child]);
    for transaction in [&dear, &larger] {
        bank.submit(transaction, Sender::Peer).unwrap();
    }
    assert!(bank.next_block() == [dear, larger, transfer]);
}

#[test]
fn what_fits_no_block_is_refused_for_any_limit_signed_or_not() {
    let mut bank = production(0);
    let unsigned = |op| bank.forge.kv(&[op]);
    let many =
        (0..3_000u32).map(|key| Op::Delete { key: key.to_le_bytes().into() }).collect::<Vec<_>>();
    let cases = [
        (paid(&bank, 0, 0, 9_999, fill(300_000)), Capacity::Growth),
        (unsigned(fill(300_000)), Capacity::Growth),
        (unsigned(Op::Delete { key: vec![0; 1 << 20] }), Capacity::Data),
        (unsigned(Op::Emit { payload: vec![0; 600_000] }), Capacity::Data),
        (bank.forge.kv(&many), Capacity::State),
    ];
    for (transaction, capacity) in cases {
        assert_eq!(bank.submit(&transaction, Sender::Client), Err(Rejection::NeverFits(capacity)));
    }
}

#[test]
fn large_transactions_that_do_not_fit_together_keep_no_small_one_out() {
    let mut bank = production(1);
    for from in 0..11 {
        bank.submit(&paid(&bank, from, 0, 100_000, fill(200_000 + u32::from(from))), Sender::Peer)
            .unwrap();
    }
    let transfer = bank.transfer(11, 0, 1);
    bank.submit(&transfer, Sender::Peer).unwrap();
    let block = bank.next_block();
    assert!(block.len() == 2 && block[1] == transfer);
}

#[test]
fn transactions_that_are_small_when_checked_and_fill_a_block_when_mined_keep_none_out() {
    // Only when it is checked does a signed transaction see a producer's key here.
    let text = r#"(module (import "ting" "producer_data" (func $producer (param i32 i32 i32) (result i32))) (memory 1)
        (func (export "call") (if (i32.eqz (call $producer (i32.const 0) (i32.const 0) (i32.const 0))) (then (loop (br 0))))))"#;
    let (mut bank, code) = (production(1), wat::parse_str(text).unwrap());
    let program = ContractId::of(&CodeHash::of(&code), &Hash::ZERO, &[]);
    let action = Action::Deploy { code, salt: Hash::ZERO, init: vec![] };
    bank.connect(
        bank.rig.tip(),
        &[Transaction { compute_limit: 10_000_000, state_limit: 10, action }],
    );
    for from in 0..11 {
        let greedy = bank.terms(0, 1_000).pay(&key(from), &Action::Call { program, input: vec![] });
        bank.submit(&greedy, Sender::Peer).unwrap();
    }
    let transfer = bank.transfer(11, 0, 1);
    bank.submit(&transfer, Sender::Peer).unwrap();
    assert_eq!(bank.next_block().first(), Some(&transfer));
    assert!(bank.mempool.pool().read().len() < 12, "none of them was dropped");
}

#[test]
fn one_of_the_operators_that_waits_for_the_next_block_keeps_no_paying_one_out_of_this() {
    let mut bank = production(1);
    let own = [200_000, 200_001].map(|length| bank.forge.kv(&[fill(length)]));
    own.iter().for_each(|transaction| bank.send(transaction));
    let transfer = bank.transfer(0, 0, 1);
    bank.submit(&transfer, Sender::Peer).unwrap();
    assert_eq!([bank.mine(), bank.mine()], [vec![own[0].clone(), transfer], vec![own[1].clone()]]);
}

#[test]
fn fees_that_a_key_can_no_longer_pay_keep_no_place_in_the_pool() {
    let mut bank = production(1);
    let sent = [bank.transfer(0, 0, 1), bank.transfer(0, 1, 1_000_000)];
    sent.iter().for_each(|transaction| bank.submit(transaction, Sender::Client).unwrap());
    let empties = bank.terms(0, 2).transfer(&key(0), &[9; 32], REWARD - 2);
    assert!(matches!(bank.submit(&empties, Sender::Client), Err(Rejection::LowBalance { .. })));
    bank.connect(bank.rig.tip(), &[bank.terms(0, 0).transfer(&key(0), &[9; 32], REWARD)]);
    bank.mempool.catch_up().unwrap();
    assert!(bank.mempool.pool().read().is_empty());
}

#[test]
fn a_retry_of_a_transfer_that_was_often_mined_as_a_trap_is_never_told_that_another_spent_its_nonce()
{
    for (blocks, times, answer) in [(1, 1_100, Ok(())), (101, 1, Err(Rejection::Untraced))] {
        let mut bank = Bank::new(json!({}));
        let sent = [0, 1].map(|nonce| bank.transfer(0, nonce, 1));
        (0..blocks).for_each(|_| _ = bank.connect(bank.rig.tip(), &vec![sent[1].clone(); times]));
        bank.connect(bank.rig.tip(), &sent);
        assert_eq!(bank.submit(&sent[1], Sender::Client), answer);
    }
}
