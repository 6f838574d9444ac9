//! The mempool's policy, against a real chain on a simulated disk.

use std::time::Duration;

use serde_json::json;
use ting::internals::mempool::{Rejection, Sender};
use ting::internals::protocol::{Action, Hash, Transaction};

use crate::bank::{Bank, key};
use crate::forge::put;
use crate::world::extend;

#[test]
fn a_block_takes_the_operators_first_then_the_highest_fees_and_each_keys_by_nonce() {
    let mut bank = Bank::new(json!({}));
    let sent = [(0, 0, 2), (1, 0, 5), (2, 0, 1), (2, 1, 11)]
        .map(|(from, nonce, fee)| bank.transfer(from, nonce, fee));
    sent.iter().for_each(|transaction| bank.submit(transaction, Sender::Peer).unwrap());
    let own = bank.forge.kv(&[put("a", "b")]);
    bank.send(&own);
    assert_eq!(bank.next_block(), [&own, &sent[2], &sent[3], &sent[1], &sent[0]].map(Clone::clone));
}

#[test]
fn sixty_four_transfers_of_one_key_wait_together_and_a_higher_fee_replaces_one() {
    let mut bank = Bank::new(json!({ "min_fee": 1 }));
    (0..64).for_each(|nonce| bank.submit(&bank.transfer(0, nonce, 2), Sender::Peer).unwrap());
    assert_eq!(
        bank.submit(&bank.transfer(0, 64, 2), Sender::Peer),
        Err(Rejection::SenderLimit(64))
    );
    assert_eq!(bank.submit(&bank.transfer(0, 5, 1), Sender::Peer), Err(Rejection::Underbid(2)));
    let better = bank.transfer(0, 5, 3);
    bank.submit(&better, Sender::Peer).unwrap();
    let block = bank.mempool.template().unwrap();
    assert!(block.transactions.len() == 64 && block.transactions[5] == better);
    assert!(block.receipts.iter().all(|receipt| receipt.status == 0));
}

#[test]
fn with_a_min_fee_only_what_pays_or_is_the_operators_is_taken() {
    let mut bank = Bank::new(json!({ "min_fee": 2 }));
    let free = bank.forge.kv(&[put("a", "b")]);
    for sender in [Sender::Peer, Sender::Client] {
        assert!(matches!(bank.submit(&free, sender), Err(Rejection::Unpaid { fee: 0, .. })));
        assert!(matches!(
            bank.submit(&bank.transfer(0, 0, 1), sender),
            Err(Rejection::Unpaid { .. })
        ));
        // A fee that is only promised is none.
        assert!(matches!(
            bank.submit(&bank.transfer(77, 0, 5), sender),
            Err(Rejection::LowBalance { .. })
        ));
    }
    bank.send(&free);
    assert_eq!(bank.next_block(), [free]);
}

#[test]
fn a_peers_transfer_that_is_early_is_not_mined_as_a_trap_even_where_nothing_must_pay() {
    let mut bank = Bank::new(json!({}));
    assert!(matches!(
        bank.submit(&bank.transfer(0, 1, 0), Sender::Peer),
        Err(Rejection::NonceGap { .. })
    ));
    assert_eq!(bank.next_block(), []);
}

#[test]
fn a_full_pool_drops_its_lowest_fee_for_a_higher_one_only() {
    let mut bank = Bank::new(json!({ "mempool_mib": 1 }));
    let action = Action::Call { program: bank.forge.kv_id(), input: vec![0; 400_000] };
    let paid = |from, fee| bank.terms(0, fee).pay(&key(from), &action);
    let sent = [paid(0, 3), paid(1, 5), paid(2, 2), paid(2, 4)];
    let answers = sent.each_ref().map(|transaction| bank.submit(transaction, Sender::Peer));
    assert_eq!(answers, [Ok(()), Ok(()), Err(Rejection::Full), Ok(())]);
    assert!(bank.mempool.pool().read().bytes() <= 1 << 20);
    assert!(bank.next_block() == [sent[1].clone(), sent[3].clone()]);
}

#[test]
fn checking_strangers_transactions_stops_at_the_budget_and_goes_on_as_time_passes() {
    let mut bank = Bank::new(json!({}));
    // Each is charged its whole limit for memory that it is never given.
    let grows = r#"(module (memory 0) (func (export "call")) (func (export "init") (drop (memory.grow (i32.const 60000)))))"#;
    let costly = |salt| Transaction {
        compute_limit: 150_000_000,
        state_limit: 10,
        action: Action::Deploy {
            code: wat::parse_str(grows).unwrap(),
            salt: Hash([salt; 32]),
            init: vec![],
        },
    };
    let left = bank.mempool.relayed((0..5).map(costly).collect()).unwrap();
    assert_eq!(left, [costly(3), costly(4)]);
    assert_eq!(bank.submit(&costly(5), Sender::Client), Err(Rejection::Busy));
    bank.send(&costly(6));

    bank.rig.disk.machine().uptime += Duration::from_secs(2);
    assert_eq!(bank.mempool.relayed(left).unwrap(), [costly(4)]);
}

#[test]
fn a_peers_copy_of_a_mined_transaction_is_refused_and_a_clients_is_not() {
    let mut bank = Bank::new(json!({}));
    let transaction = bank.forge.kv(&[put("a", "b")]);
    bank.submit(&transaction, Sender::Peer).unwrap();
    bank.connect(bank.rig.tip(), std::slice::from_ref(&transaction));
    assert_eq!(bank.submit(&transaction, Sender::Peer), Err(Rejection::OnChain));
    assert_eq!(bank.next_block(), []);
    bank.submit(&transaction, Sender::Client).unwrap();
}

#[test]
fn a_reorganization_brings_back_what_the_new_branch_has_neither_mined_nor_spent() {
    let mut bank = Bank::new(json!({ "min_fee": 1 }));
    let (fork, own) = (bank.rig.tip(), bank.forge.kv(&[put("a", "b")]));
    let [first, second, both, spent] =
        [(0, 0), (0, 1), (1, 0), (2, 0)].map(|(from, nonce)| bank.transfer(from, nonce, 1));
    bank.send(&own);
    let old = bank.connect(fork, &[own.clone(), first.clone(), both.clone()]);
    bank.connect(old, &[second.clone(), spent]);
    let third = bank.transfer(0, 2, 1);
    bank.submit(&third, Sender::Peer).unwrap();

    let new = bank.connect(fork, &[both, bank.transfer(2, 0, 7)]);
    let tip = extend(&mut bank.forge, new, 2);
    bank.rig.import(&bank.forge, &bank.forge.chain_to(tip)[13..]);
    assert_eq!(bank.next_block(), [own, first, second, third]);
}
