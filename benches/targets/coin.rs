//! Importing signed transfers, against checking their signatures and nothing else.

use ed25519_zebra::VerificationKey;
use ting::programs::coin::{self, SigningKey, Terms};

use crate::Target::AtMost;
use crate::row;
use crate::support::maker::Maker;
use crate::support::process::Home;
use crate::support::{seconds, timed};

const ACCOUNTS: usize = 50_000;
const BLOCKS: usize = 1_000;
/// As many as a production block holds.
const BLOCK_TRANSFERS: usize = 186;
/// What a transfer's signature covers.
const MESSAGE_BYTES: usize = 185;

pub fn run() {
    let (home, mut maker, mut rng) = (Home::dev(), Maker::dev(), fastrand::Rng::with_seed(1));
    let (chain_id, coin) = (maker.network.chain_id, maker.network.coin().unwrap());
    let key = |number: usize| SigningKey::from(*blake3::hash(&number.to_le_bytes()).as_bytes());
    let keys: Vec<_> = (0..ACCOUNTS).map(key).collect();
    let (producer, mut nonces) = (coin::public_key(&keys[0]).to_vec(), vec![0; ACCOUNTS]);
    let mut transfer = |from: usize, to: usize, amount| {
        let (compute_limit, state_limit) = (coin::COMPUTE_LIMIT, coin::STATE_LIMIT);
        let terms =
            Terms { chain_id, coin, nonce: nonces[from], fee: 1, compute_limit, state_limit };
        nonces[from] += 1;
        terms.transfer(&keys[from], &coin::public_key(&keys[to]), amount)
    };
    let (funding, transfers) = (home.scratch("funding.dat"), home.scratch("transfers.dat"));
    maker.write_to(&funding);
    let funds = (1..ACCOUNTS).map(|to| transfer(0, to, 10_000));
    let funds: Vec<_> = [coin::claim_reward(coin)].into_iter().chain(funds).collect();
    funds.chunks(5_000).for_each(|block| _ = maker.block_of(block.into(), producer.clone()));
    maker.write_to(&transfers);
    for _ in 0..BLOCKS {
        let any = |_| transfer(rng.usize(..ACCOUNTS), rng.usize(..ACCOUNTS), 1);
        maker.block_of((0..BLOCK_TRANSFERS).map(any).collect(), producer.clone());
    }
    maker.close();
    timed(&home, &["import", &funding]);

    let message = [7; MESSAGE_BYTES];
    let signed: Vec<_> =
        keys.iter().map(|key| (coin::public_key(key), key.sign(&message))).collect();
    let alone = seconds(|| {
        for (key, signature) in signed.iter().cycle().take(BLOCKS * BLOCK_TRANSFERS) {
            VerificationKey::try_from(*key).unwrap().verify(signature, &message).unwrap();
        }
    });
    let import = timed(&home, &["import", &transfers]).seconds;
    assert_eq!(home.status()["state_root"], maker.tip.state_root.to_string());
    let [ours, theirs] = [import, alone].map(|time| time * 1e6 / (BLOCKS * BLOCK_TRANSFERS) as f64);
    let figures = format!("{ours:.1} µs each; its signature alone {theirs:.1}");
    row("Importing `coin` transfers", &figures, (import / alone, "×"), AtMost(1.5));
}
