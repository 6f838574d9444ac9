//! What ordinary blocks cost in the VM, with their programs cached and no state to read.

use std::hint::black_box;
use std::time::Duration;

use ed25519_zebra::VerificationKey;
use ting::internals::protocol::Transaction;
use ting::programs::coin::{self, SigningKey, Terms};
use ting::programs::kv::{self, Op};

use crate::best_of;
use crate::world::{CHAIN_ID, World, call, done};

const COUNT: u32 = 1000;
const ROUNDS: u32 = 30;

pub fn report() {
    let mut world = World::new();
    let (kv, coin) = (world.deploy(kv::CODE), world.deploy(coin::CODE));
    let key = SigningKey::from([1; 32]);
    world.producer_data = coin::public_key(&key).to_vec();
    world.send(coin::claim_reward(coin));
    world.producer_data = vec![2; 32];

    println!("\n{:<44} {:>6} {:>12}", "everyday work, each of 1,000", "ns", "compute");
    let op = |n: u32| match ([n.to_le_bytes(); 8].concat(), n % 10) {
        (key, 0) => Op::Delete { key },
        (key, _) => Op::Put { key, value: vec![1; 32] },
    };
    let ops: Vec<_> = (0..COUNT).map(op).collect();
    time_block("kv operation, all in one call", &world, &[call(kv, kv::input(&ops))]);
    let calls: Vec<_> = ops.chunks(1).map(|op| call(kv, kv::input(op))).collect();
    time_block("kv operation, one to a transaction", &world, &calls);

    let transfer = |nonce: u32| {
        let (compute_limit, state_limit) = (coin::COMPUTE_LIMIT, coin::STATE_LIMIT);
        let nonce = nonce.into();
        let terms = Terms { chain_id: CHAIN_ID, coin, nonce, fee: 1, compute_limit, state_limit };
        terms.transfer(&key, blake3::hash(&nonce.to_le_bytes()).as_bytes(), 1)
    };
    time_block("coin transfer", &world, &(0..COUNT).map(transfer).collect::<Vec<_>>());

    let messages = (0..COUNT).map(|n| n.to_le_bytes().repeat(46));
    let signed: Vec<_> = messages.map(|message| (key.sign(&message), message)).collect();
    let public = coin::public_key(&key);
    let time = best_of(ROUNDS, || {
        for (signature, message) in &signed {
            let key = VerificationKey::try_from(black_box(public)).unwrap();
            key.verify(signature, message).unwrap();
        }
    });
    print_line("its signature alone", time, 0);
}

fn time_block(name: &str, world: &World, transactions: &[Transaction]) {
    let mut compute = 0;
    let time = best_of(ROUNDS, || {
        let mut run = world.run();
        compute = 0;
        for transaction in transactions {
            let outcome = done(run.apply(transaction));
            assert_eq!(outcome.trap, None);
            compute += outcome.receipt.compute;
        }
        black_box(run.finish());
    });
    print_line(name, time, compute);
}

fn print_line(name: &str, time: Duration, compute: u64) {
    println!("{name:<44} {:>6} {:>12}", (time / COUNT).as_nanos(), compute / u64::from(COUNT));
}
