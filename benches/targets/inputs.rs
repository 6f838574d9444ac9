//! The blocks that the parts import. They do not depend on the node's storage, so they are made
//! once, and kept for later runs.

use std::collections::{BTreeSet, HashMap};
use std::fs;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use ting::internals::protocol::{Action, Hash};
use ting::programs::coin::{self, SigningKey, Terms};

use crate::support::maker::{Maker, unlimited};
use crate::support::sizes;
use crate::workload::{Batch, Workload};

const DIR: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/inputs");
/// A change to one of these makes the kept inputs stale.
const SOURCES: [&str; 3] =
    [include_str!("inputs.rs"), include_str!("workload.rs"), include_str!("../support/churn.rs")];

pub const RECORDS: [u64; 2] = [1_000_000, 10_000_000];
pub const IMPORTED_BLOCKS: usize = 1_000;
pub const SINGLE_BLOCKS: usize = 512;
pub const UNDONE_BLOCKS: usize = 64;
const BACKLOG_BLOCKS: usize = 2_000;

pub const ACCOUNTS: [u64; 2] = [50_000, 5_000_000];
/// As many as a production block holds.
const BLOCK_TRANSFERS: usize = 186;
pub const TRANSFERS: usize = 1_000 * BLOCK_TRANSFERS;
const FUNDING_BLOCK_TRANSFERS: usize = 5_000;

pub const EMPTY_BLOCKS: u64 = 1_000_000;

const SYNCED_BLOCKS: usize = 3_000;
const PROGRAMS: u32 = 100;
/// More than the index holds, and than undo data is kept for.
const BRANCH_BLOCKS: u64 = 70_000;

/// Makes what is missing on two threads, which cannot be done while a part measures.
pub fn run() {
    std::thread::scope(|scope| {
        scope.spawn(|| sizes(&RECORDS).into_iter().for_each(|records| _ = churn(records)));
        sizes(&ACCOUNTS).into_iter().for_each(|accounts| _ = transfers(accounts));
        _ = (empty_tenths(), replay());
    });
}

/// What `make` returned when it filled the directory that it was given, now or in an earlier run.
fn kept<T: Serialize + DeserializeOwned>(name: &str, make: impl FnOnce(Workload) -> T) -> T {
    let workload = Workload::new(format!("{DIR}/{name}"));
    let origin = format!("{DIR}{}{}", workload.maker.network.chain_id, SOURCES.concat());
    let index = format!("{}/{}.json", workload.dir, blake3::hash(origin.as_bytes()));
    if let Some(found) = fs::read(&index).ok().and_then(|it| serde_json::from_slice(&it).ok()) {
        return found;
    }
    _ = fs::remove_dir_all(&workload.dir);
    fs::create_dir_all(&workload.dir).unwrap();
    let made = make(workload);
    fs::write(index, serde_json::to_vec(&made).unwrap()).unwrap();
    made
}

/// A state, and the churn that follows it, in this order.
#[derive(Serialize, Deserialize)]
pub struct Churn {
    pub load: Batch,
    pub imported: Batch,
    /// With `undone`, the blocks that come one at a time.
    pub kept: Batch,
    pub undone: Batch,
    pub unforced: Batch,
    pub backlog: Batch,
}

pub fn churn(records: u64) -> Churn {
    kept(&format!("churn-{records}"), |mut workload| Churn {
        load: workload.load(records),
        imported: workload.churn(IMPORTED_BLOCKS),
        kept: workload.churn(SINGLE_BLOCKS - UNDONE_BLOCKS),
        undone: workload.churn(UNDONE_BLOCKS),
        unforced: workload.churn(SINGLE_BLOCKS),
        backlog: workload.churn(BACKLOG_BLOCKS),
    })
}

#[derive(Serialize, Deserialize)]
pub struct Transfers {
    pub bystanders: Batch,
    pub funding: Batch,
    pub measured: Batch,
}

/// Transfers whose two sides are drawn uniformly from this many accounts.
///
/// To fund an account takes a signature, so only those that are drawn get one. Each of the others
/// is a record of `kv` with an account's length. Keys are hashed, so the state mixes them evenly.
pub fn transfers(accounts: u64) -> Transfers {
    kept(&format!("transfers-{accounts}"), |mut workload| {
        let mut rng = fastrand::Rng::with_seed(1);
        let pairs: Vec<_> = (0..TRANSFERS).map(|_| [(); 2].map(|()| rng.u64(..accounts))).collect();
        // Account 0 mines the blocks and funds the others.
        let drawn: BTreeSet<_> = pairs.iter().flatten().copied().chain([0]).collect();
        let bystanders = workload.bystanders(accounts - drawn.len() as u64);

        let seed = |account: u64| *blake3::hash(&account.to_le_bytes()).as_bytes();
        let senders: BTreeSet<_> = pairs.iter().map(|[from, _]| *from).chain([0]).collect();
        let keys: HashMap<_, _> =
            senders.into_iter().map(|account| (account, SigningKey::from(seed(account)))).collect();
        // Any bytes can receive.
        let address = |account| keys.get(&account).map_or_else(|| seed(account), coin::public_key);
        let network = &workload.maker.network;
        let (chain_id, coin) = (network.chain_id, network.coin().unwrap());
        let mut nonces = HashMap::new();
        let mut transfer = |[from, to]: [u64; 2], amount| {
            let (compute_limit, state_limit) = (coin::COMPUTE_LIMIT, coin::STATE_LIMIT);
            let next = nonces.entry(from).or_insert(0);
            let terms = Terms { chain_id, coin, nonce: *next, fee: 1, compute_limit, state_limit };
            *next += 1;
            terms.transfer(&keys[&from], &address(to), amount)
        };
        let funds = drawn.iter().skip(1).map(|&to| transfer([0, to], 2_000));
        let funds: Vec<_> = [coin::claim_reward(coin)].into_iter().chain(funds).collect();
        let measured: Vec<_> = pairs.iter().map(|&pair| transfer(pair, 1)).collect();
        let [funding, measured] = [(funds, FUNDING_BLOCK_TRANSFERS), (measured, BLOCK_TRANSFERS)]
            .map(|(transactions, each)| {
                workload.write(transactions.chunks(each), |maker, block| {
                    maker.block_of(block.into(), address(0).into());
                })
            });
        Transfers { bystanders, funding, measured }
    })
}

pub fn empty_tenths() -> Vec<Batch> {
    kept("empty", |mut workload| (0..10).map(|_| workload.empty(EMPTY_BLOCKS / 10)).collect())
}

/// A chain to sync, and then two branches that fill the program cache and the index.
#[derive(Serialize, Deserialize)]
pub struct Replay {
    pub load: Batch,
    pub churn: Batch,
    pub programs: Batch,
    pub losing: Batch,
    pub winning: Batch,
}

pub fn replay() -> Replay {
    kept("replay", |mut workload| {
        let (load, churn) = (workload.load(RECORDS[0]), workload.churn(SYNCED_BLOCKS));
        let programs = workload.write(0..PROGRAMS, deploy);
        let fork = workload.maker.tip.clone();
        let [losing, winning] = [1, 2].map(|branch| {
            (workload.maker.tip, workload.maker.branch) = (fork.clone(), branch);
            workload.empty(BRANCH_BLOCKS + branch)
        });
        Replay { load, churn, programs, losing, winning }
    })
}

/// Adds a block that deploys a program of about 600 KB.
fn deploy(maker: &mut Maker, number: u32) {
    let step = format!(
        "(local.set 0 (i32.mul (i32.add (local.get 0) (i32.const {number})) (local.get 1)))"
    );
    let function = format!("(func (param i32 i32) {})", step.repeat(60));
    let module = format!(
        r#"(module (memory (export "memory") 1) (func (export "call")) {})"#,
        function.repeat(1_000)
    );
    let code = wat::parse_str(module).unwrap();
    maker
        .block_of(vec![unlimited(Action::Deploy { code, salt: Hash::ZERO, init: vec![] })], vec![]);
}
