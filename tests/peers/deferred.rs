//! The operator's transactions through restarts and reorganizations, on a simulated disk.

use serde_json::json;
use ting::internals::disk::Mode;
use ting::internals::mempool::{DEFERRED_FILE, Instruction, Lookup, Rejection, Sender, Stage};
use ting::internals::protocol::{Hex, encode};
use ting::programs::coin::REWARD;
use ting::programs::kv::Op;

use crate::bank::{Bank, key};
use crate::forge::put;

fn add(bank: &Bank) -> ting::internals::protocol::Transaction {
    bank.forge.kv(&[Op::Add { key: "sum".into(), amount: 1 }])
}

#[test]
fn an_unsigned_transaction_is_mined_once_for_each_send_wherever_a_reorganization_puts_it() {
    let mut bank = Bank::new(json!({}));
    let (fork, add) = (bank.rig.tip(), add(&bank));
    (0..3).for_each(|_| _ = bank.mine());
    (0..2).for_each(|_| bank.send(&add));
    bank.reopen();
    assert_eq!(bank.mine(), [add.clone(), add.clone()]);
    bank.reopen();
    assert_eq!(bank.mine(), []);

    // One of the two is now mined below the height that it was sent at, while the mempool was away.
    bank.reorganize(fork, std::slice::from_ref(&add));
    bank.reopen();
    assert_eq!(bank.submit(&add, Sender::Peer), Ok(()));
    assert_eq!([bank.mine(), bank.mine()], [vec![add], vec![]]);
}

#[test]
fn a_large_one_comes_back_from_its_block_after_a_reorganization_of_any_depth() {
    let mut bank = Bank::new(json!({}));
    let (fork, large) = (bank.rig.tip(), bank.forge.kv(&[put("large", [1; 200_000])]));
    bank.send(&large);
    (0..300).for_each(|_| _ = bank.mine());
    assert!(bank.rig.setup.dir.length(DEFERRED_FILE).unwrap() < 10_000);
    bank.reopen();
    bank.reorganize(fork, &[]);
    assert!(bank.mine() == [large]);
}

#[test]
fn it_is_let_go_once_it_is_well_confirmed() {
    let mut bank = Bank::new(json!({}));
    bank.send(&bank.transfer(0, 0, 1));
    bank.mine();
    let blocks: Vec<_> = (0..1_439)
        .scan(bank.rig.tip(), |tip, _| {
            *tip = bank.forge.child(*tip, &[]);
            Some(*tip)
        })
        .collect();
    let mut kept = |blocks| {
        bank.rig.import(&bank.forge, blocks);
        bank.reopen();
        bank.mempool.report(Lookup::All).unwrap().len()
    };
    assert_eq!([kept(&blocks[..1_438]), kept(&blocks[1_438..])], [1, 0]);
}

#[test]
fn one_that_another_miner_included_too_early_is_still_paid() {
    let mut bank = Bank::new(json!({}));
    let sent = [0, 1].map(|nonce| bank.transfer(0, nonce, 1));
    sent.iter().for_each(|transaction| bank.send(transaction));
    bank.connect(bank.rig.tip(), &sent[1..]);
    assert_eq!(bank.report(sent[1].id()).status, Stage::Waiting);
    assert_eq!(bank.mine(), sent);
    assert_eq!(bank.report(sent[1].id()).status, Stage::Mined);
}

#[test]
fn a_nonce_that_is_spent_elsewhere_fails_it_for_good_unless_that_was_the_same_payment() {
    let mut bank = Bank::new(json!({}));
    let (fork, [lost, bumped]) = (bank.rig.tip(), [0, 1].map(|from| bank.transfer(from, 0, 1)));
    [&lost, &bumped].into_iter().for_each(|transaction| bank.send(transaction));
    let rivals = [bank.terms(0, 5).transfer(&key(0), &[8; 32], 10), bank.transfer(1, 0, 5)];
    assert_eq!(bank.submit(&rivals[0], Sender::Client), Err(Rejection::NonceTaken));
    bank.connect(fork, &rivals);
    let (failed, paid) = (bank.report(lost.id()), bank.report(bumped.id()));
    assert!(
        failed.status == Stage::Failed
            && failed.reason.unwrap().contains(&rivals[0].id().to_string())
    );
    assert_eq!((paid.status, paid.id), (Stage::Mined, rivals[1].id()));

    // Its sender may have paid again by now.
    bank.reopen();
    bank.reorganize(fork, &[]);
    bank.reopen();
    assert_eq!(bank.submit(&lost, Sender::Peer), Err(Rejection::NonceTaken));
    assert!(!bank.mine().contains(&lost));
    assert!(bank.mempool.warnings().read()[0].contains("has failed"));
}

#[test]
fn cancelling_one_that_failed_spares_the_payment_that_took_its_nonce() {
    let mut bank = Bank::new(json!({}));
    let (fork, lost) = (bank.rig.tip(), bank.transfer(0, 0, 1));
    bank.send(&lost);
    let rival = bank.terms(0, 5).transfer(&key(0), &[8; 32], 10);
    bank.connect(fork, std::slice::from_ref(&rival));
    assert_eq!(bank.report(lost.id()).status, Stage::Failed);
    bank.reorganize(fork, &[]);
    let cancel = Instruction::Cancel { id: lost.id(), fee: Some(9) };
    assert_eq!(bank.mempool.obey(cancel).unwrap().unwrap().stage, Stage::Dropped);
    assert!(bank.mine().contains(&rival));
}

#[test]
fn one_whose_coins_a_reorganization_takes_is_stuck_until_they_are_back() {
    let mut bank = Bank::new(json!({}));
    let (fork, poor) = (bank.rig.tip(), ting::programs::coin::public_key(&key(50)));
    let gift = |from| bank.terms(0, 0).transfer(&key(from), &poor, REWARD);
    let (first, second, payment) = (gift(0), gift(1), bank.transfer(50, 0, 1));
    bank.connect(fork, &[first]);
    bank.send(&payment);
    bank.reorganize(fork, &[bank.transfer(0, 0, 0)]);
    assert_eq!((bank.mine(), bank.report(payment.id()).status), (vec![], Stage::Stuck));
    assert!(bank.mempool.warnings().read()[0].contains("does not cover"));
    bank.connect(bank.rig.tip(), &[second]);
    assert_eq!(bank.mine(), [payment]);
    assert!(bank.mempool.warnings().read().is_empty());
}

#[test]
fn a_file_of_the_first_release_loads_with_what_is_mined_what_waits_and_what_is_dead() {
    let mut bank = Bank::new(json!({}));
    let (mined, later, dead) = (add(&bank), bank.transfer(0, 0, 1), bank.transfer(1, 0, 1));
    let item = |transaction: &ting::internals::protocol::Transaction, at_height| json!({ "id": transaction.id(), "at_height": at_height, "limits": null, "transaction": Hex(encode(transaction)) });
    let file = json!({ "transactions": [item(&mined, 14), item(&later, 16), item(&dead, 16)] });
    bank.connect(bank.rig.tip(), &[bank.terms(0, 1).transfer(&key(1), &[8; 32], 1)]);
    bank.connect(bank.rig.tip(), std::slice::from_ref(&mined));
    bank.rig
        .setup
        .dir
        .replace(DEFERRED_FILE, Mode::Create, format!("{file:#}\n").as_bytes())
        .unwrap();
    for _ in 0..2 {
        bank.reopen();
        let stages =
            [&mined, &later, &dead].map(|transaction| bank.report(transaction.id()).status);
        assert_eq!(stages, [Stage::Mined, Stage::Deferred, Stage::Failed]);
    }
    assert_eq!([bank.mine(), bank.mine(), bank.mine()], [vec![], vec![later], vec![]]);
}

#[test]
fn no_flipped_bit_in_the_file_passes_unnoticed() {
    let mut bank = Bank::new(json!({}));
    (0..2).for_each(|nonce| bank.send(&bank.transfer(0, nonce, 1)));
    bank.mempool.obey(Instruction::Drop(bank.transfer(0, 1, 1).id())).unwrap().unwrap();
    let dir = bank.rig.setup.dir.clone();
    let sound = dir.read(DEFERRED_FILE, u64::MAX).unwrap().unwrap();
    for at in 0..sound.len() {
        let mut bytes = sound.clone();
        bytes[at] ^= 1 << (at % 8);
        dir.replace(DEFERRED_FILE, Mode::Create, &bytes).unwrap();
        assert!(ting::internals::mempool::check_deferred_file(&dir).is_err(), "byte {at}");
    }
}

#[test]
fn one_that_its_sender_replaces_by_another_payment_is_not_shown_as_paid() {
    let mut bank = Bank::new(json!({}));
    let (first, other) = (bank.transfer(0, 0, 1), bank.terms(0, 5).transfer(&key(0), &[8; 32], 1));
    [&first, &other].into_iter().for_each(|transaction| bank.send(transaction));
    bank.reopen();
    assert_eq!(bank.mine(), std::slice::from_ref(&other));
    assert_eq!(
        [first, other].map(|sent| bank.report(sent.id()).status),
        [Stage::Failed, Stage::Mined]
    );
}
