use ting::internals::protocol::{
    Action, ChainId, ContractId, Hash, Limits, Receipt, Transaction, decode,
};
use ting::internals::vm::{Applied, Trap};
use ting::programs::coin::{self, Account, Credit, PublicKey, REWARD, SigningKey, Supply, Terms};
use ting::programs::kv::Op;

use crate::compilers::COUNTER;
use crate::kv;
use crate::world::{CHAIN_ID, World, call, deploy, id_of, unlimited};

const ALICE: u8 = 1;
const BOB: u8 = 2;
const MINER: u8 = 3;
const ABORTED: u8 = Trap::Aborted as u8;

fn key(who: u8) -> SigningKey {
    SigningKey::from([who; 32])
}

fn public(who: u8) -> PublicKey {
    coin::public_key(&key(who))
}

fn id() -> ContractId {
    id_of(coin::CODE)
}

/// Alice has one reward, and the miner produces the blocks to come.
fn world() -> World {
    let mut world = kv::world();
    world.deploy(coin::CODE);
    world.producer_data = public(ALICE).to_vec();
    assert_eq!(world.send(coin::claim_reward(id())).trap, None);
    world.producer_data = [&public(MINER)[..], b"and a tag"].concat();
    world
}

fn terms(nonce: u64, fee: u64) -> Terms {
    let (compute_limit, state_limit) = (coin::COMPUTE_LIMIT, coin::STATE_LIMIT);
    Terms { chain_id: CHAIN_ID, coin: id(), nonce, fee, compute_limit, state_limit }
}

fn to_bob(terms: Terms, amount: u64) -> Transaction {
    terms.transfer(&key(ALICE), &public(BOB), amount)
}

fn paid(nonce: u64, action: &Action) -> Transaction {
    Terms { compute_limit: 2_000_000, state_limit: 20, ..terms(nonce, 5) }.pay(&key(ALICE), action)
}

fn account(world: &World, who: u8) -> Account {
    let record = world.records.get(&Account::record_key(&id(), &public(who)));
    record.map_or_else(Account::default, |value| decode("account", value).unwrap())
}

fn balances(world: &World) -> [u64; 3] {
    [ALICE, BOB, MINER].map(|who| account(world, who).balance)
}

fn credits(receipt: &Receipt) -> Vec<Credit> {
    receipt.events.iter().filter_map(|event| Credit::of(&id(), event)).collect()
}

#[test]
fn a_transfer_moves_coins_pays_its_fee_and_tells_each_recipient() {
    let mut world = world();
    let transfer = to_bob(terms(0, 7), 100);
    let outcome = world.send(transfer.clone());
    assert_eq!(balances(&world), [REWARD - 107, 100, 7]);
    assert_eq!(outcome.output, 7u64.to_le_bytes());
    assert_eq!(coin::fee(&id(), &transfer, &outcome.receipt), 7);
    assert_eq!(outcome.receipt.state, coin::STATE_LIMIT);
    let credit = |to, amount| Credit { recipient: public(to), sender: public(ALICE), amount };
    assert_eq!(credits(&outcome.receipt), [credit(MINER, 7), credit(BOB, 100)]);
    assert_eq!(outcome.receipt.events[1].topic(), Some(Hash(public(BOB))));

    let output = world.send(call(id(), coin::account_input(&public(ALICE)))).output;
    assert_eq!(decode("account", &output), Ok(Account { balance: REWARD - 107, nonce: 1 }));
}

#[test]
fn a_transfer_works_once_and_in_nonce_order() {
    let mut world = world();
    let transfers = [1, 0, 0, 1].map(|nonce| to_bob(terms(nonce, 1), 10));
    let outcomes = world.block(&transfers);
    let fees = transfers.iter().zip(&outcomes).map(|(t, o)| coin::fee(&id(), t, &o.receipt));
    assert_eq!(fees.collect::<Vec<_>>(), [0, 1, 0, 1]);
    assert_eq!(balances(&world), [REWARD - 22, 20, 2]);
}

#[test]
fn nobody_spends_more_than_they_have() {
    let mut world = world();
    for (amount, fee) in [(REWARD + 1, 0), (REWARD, 1), (u64::MAX, 2), (2, u64::MAX)] {
        assert_eq!(world.send(to_bob(terms(0, fee), amount)).receipt.status, ABORTED);
    }
    world.send(to_bob(terms(0, 1), REWARD - 1));
    assert_eq!(balances(&world), [0, REWARD - 1, 1]);
}

#[test]
fn a_signature_binds_every_byte_the_limits_the_chain_and_the_program() {
    let mut world = world();
    let good = to_bob(terms(0, 1), 10);
    let Action::Call { input, .. } = good.action.clone() else { panic!() };
    let with_input = |input| Transaction { action: call(id(), input).action, ..good.clone() };
    let mut forged = vec![
        Transaction { compute_limit: good.compute_limit + 1, ..good.clone() },
        Transaction { state_limit: good.state_limit + 1, ..good.clone() },
        to_bob(Terms { chain_id: ChainId::ZERO, ..terms(0, 1) }, 10),
    ];
    let mut for_another_coin = to_bob(Terms { coin: kv::id(), ..terms(0, 1) }, 10);
    if let Action::Call { program, .. } = &mut for_another_coin.action {
        *program = id();
    }
    forged.push(for_another_coin);
    for at in 0..input.len() {
        let mut changed = input.clone();
        changed[at] ^= 1;
        forged.extend([with_input(changed), with_input(input[..at].to_vec())]);
    }
    assert!(world.block(&forged).iter().all(|outcome| outcome.receipt.status == ABORTED));
    assert_eq!(world.send(good).trap, None);
}

#[test]
fn another_program_cannot_submit_a_signed_order() {
    let mut world = world();
    let signed = paid(0, &kv::ops(&[]).action);
    let Action::Call { program, input } = signed.action.clone() else { panic!() };
    let action = kv::ops(&[Op::Call { program, input }]).action;
    assert_eq!(world.send(Transaction { action, ..signed }).trap, None);
    assert_eq!(account(&world, ALICE), Account { balance: REWARD, nonce: 0 });
}

#[test]
fn without_a_producer_key_the_sender_keeps_the_fee_and_there_is_no_reward() {
    let mut world = world();
    world.producer_data = vec![9; 31];
    let outcomes = world.block(&[to_bob(terms(0, 7), 100), coin::claim_reward(id())]);
    assert_eq!(outcomes[0].output, 7u64.to_le_bytes());
    assert_eq!(outcomes[1].receipt.status, ABORTED);
    assert_eq!(balances(&world), [REWARD - 100, 100, 0]);
}

#[test]
fn the_reward_is_claimed_once_a_block() {
    let mut world = world();
    let outcomes = world.block(&[coin::claim_reward(id()), coin::claim_reward(id())]);
    let reward = Credit { recipient: public(MINER), sender: [0; 32], amount: REWARD };
    assert_eq!(credits(&outcomes[0].receipt), [reward]);
    assert_eq!(outcomes[1].receipt.status, ABORTED);
    world.send(coin::claim_reward(id()));
    assert_eq!(balances(&world), [REWARD, 0, 2 * REWARD]);
}

#[test]
fn rewards_end_before_the_supply_overflows() {
    let mut world = world();
    let nearly_all = [(u64::MAX - REWARD).to_le_bytes(), [0; 8]].concat();
    world.records.insert(Supply::record_key(&id()), nearly_all.into());
    assert_eq!(world.send(coin::claim_reward(id())).trap, None);
    assert_eq!(world.send(coin::claim_reward(id())).receipt.status, ABORTED);
}

#[test]
fn a_paid_call_and_a_paid_deploy_run_and_pass_on_their_output() {
    let mut world = world();
    let long = [5; 2000];
    let action = kv::ops(&[kv::put(b"k", &long), Op::Get { key: b"k".to_vec() }]).action;
    let outcome = world.send(paid(0, &action));
    assert_eq!(coin::action_trap(&id(), &outcome.receipt), None);
    assert_eq!(coin::action_output(&outcome.output), &long[..1024]);
    assert_eq!(world.record(&kv::id(), b"k"), Some(&long[..]));

    world.send(paid(1, &deploy(COUNTER).action));
    assert_eq!(world.send(call(id_of(COUNTER), [])).output, 1u64.to_le_bytes());
    assert_eq!(balances(&world), [REWARD - 10, 0, 10]);
}

#[test]
fn the_fee_stays_paid_however_the_action_traps() {
    let mut world = world();
    let spinner = world.deploy(r#"(module (func (export "call") (loop br 0)))"#);
    let cases = [
        (kv::ops(&[kv::put(b"k", b"v"), Op::Trap]), Trap::Aborted),
        (call(spinner, []), Trap::OutOfCompute),
        (kv::ops(&vec![kv::put(b"k", b"v"); 20]), Trap::OutOfState),
        (call(ContractId::ZERO, []), Trap::NoSuchProgram),
        (deploy(b"junk"), Trap::ModuleRefused),
    ];
    for (nonce, (inner, trap)) in (0..).zip(cases) {
        let receipt = world.send(paid(nonce, &inner.action)).receipt;
        assert_eq!((receipt.status, coin::action_trap(&id(), &receipt)), (0, Some(trap as u8)));
        assert_eq!(account(&world, MINER).balance, 5 * (nonce + 1));
    }
    assert_eq!(world.record(&kv::id(), b"k"), None);
}

#[test]
fn the_reserve_covers_an_action_that_uses_all_its_compute_and_has_a_long_output() {
    let mut world = world();
    world.send(kv::ops(&[kv::put(b"k", &[5; 3000])]));
    let action = kv::ops(&[Op::Get { key: b"k".to_vec() }]).action;
    let used = world.send(paid(0, &action)).receipt.compute;
    let mut traps = Vec::new();
    for (nonce, compute_limit) in (1..).zip((used..=used + coin::RESERVE).step_by(16)) {
        let terms = Terms { compute_limit, state_limit: 20, ..terms(nonce, 1) };
        let receipt = world.send(terms.pay(&key(ALICE), &action)).receipt;
        assert_eq!(receipt.status, 0);
        traps.push(coin::action_trap(&id(), &receipt));
    }
    traps.dedup();
    assert_eq!(traps, [Some(Trap::OutOfCompute as u8), None]);
}

#[test]
fn the_balances_always_sum_to_the_rewards_claimed() {
    let (mut world, mut rng) = (world(), fastrand::Rng::with_seed(1));
    let (mut rewards, mut transfers) = (1, 0);
    for _ in 0..300 {
        let [from, to, producer] = [(); 3].map(|()| rng.u8(ALICE..=MINER));
        world.producer_data = public(producer)[..rng.usize(31..=32)].to_vec();
        let terms = terms(account(&world, from).nonce, rng.u64(0..3));
        let transfer = terms.transfer(&key(from), &public(to), rng.u64(..4 * REWARD));
        let outcomes = world.block(&[transfer, unlimited(coin::claim_reward(id()).action)]);
        transfers += u64::from(outcomes[0].trap.is_none());
        rewards += u64::from(outcomes[1].trap.is_none());
        let supply: Supply = decode("supply", &world.records[&Supply::record_key(&id())]).unwrap();
        assert_eq!([balances(&world).iter().sum(), supply.coins], [rewards * REWARD; 2]);
    }
    assert!(rewards > 100 && transfers > 100);
}

#[test]
fn state_accesses_bound_the_transfers_in_a_production_block() {
    let mut world = world();
    world.limits = Limits::PRODUCTION;
    for (fee, expected) in [(0, 256), (1, 186)] {
        let mut run = world.run();
        let fits = |&nonce: &u64| match run.apply(&to_bob(terms(nonce, fee), 1)).unwrap() {
            Applied::Done(outcome) => outcome.trap.is_none(),
            Applied::BlockFull(_) => false,
        };
        assert_eq!((0..).take_while(fits).count(), expected);
    }
}
