//! What the fuzz targets share.

use std::fmt::{Debug, Display};
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use ting::internals::disk::Dir;
use ting::internals::protocol::{Action, BlockId, Hash, Transaction, decode, encode};
use ting::programs::coin::{self, SigningKey, Terms};
use ting::programs::kv::{self, Op};

#[path = "../../../tests/support/forge.rs"]
pub mod forge;
#[path = "../../../tests/support/image.rs"]
pub mod image;
#[path = "../../../tests/support/rig.rs"]
pub mod rig;
#[path = "../../../tests/support/sim_disk.rs"]
pub mod sim_disk;
#[path = "../../../tests/vm/world.rs"]
#[expect(clippy::new_without_default)]
pub mod world;

use forge::{Forge, Recipe, put};

/// Writes a target's first inputs into the directory that `TING_SEEDS` names, if it is set.
pub fn sow(seeds: impl FnOnce() -> Vec<Vec<u8>>) {
    let Some(dir) = std::env::var_os("TING_SEEDS") else { return };
    for (number, seed) in seeds().iter().enumerate() {
        std::fs::write(Path::new(&dir).join(format!("seed-{number}")), seed).unwrap();
    }
}

/// Decodes a value, and requires that no other bytes stand for it.
pub fn canonical<T: BorshSerialize + BorshDeserialize>(bytes: &[u8]) -> Option<T> {
    let value = decode("input", bytes).ok()?;
    assert_eq!(encode(&value), bytes);
    Some(value)
}

/// Requires that text which parses is printed as text that parses to the same.
pub fn reprints<T: FromStr + Display + PartialEq + Debug>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse().ok(), Some(value));
    }
}

/// A directory in memory that has this one file.
pub fn dir_with(name: &str, bytes: &[u8]) -> Dir {
    let mut image = image::Image::default();
    image.put(&format!("/{name}"), bytes);
    Dir::new(Arc::new(sim_disk::SimDisk::new(image)), "/")
}

/// One of each of `kv`'s operations.
pub fn ops(forge: &Forge) -> Vec<Op> {
    vec![
        put("a", "1"),
        Op::Fill { key: "b".into(), length: 100, byte: 7 },
        Op::Add { key: "c".into(), amount: 5 },
        Op::Emit { payload: vec![9; 40] },
        Op::Call { program: forge.kv_id(), input: kv::input(&[put("d", "2"), Op::Trap]) },
        Op::Get { key: "a".into() },
        Op::Delete { key: "a".into() },
    ]
}

/// A call, a deploy, a transfer and a paid action.
pub fn transactions(forge: &Forge) -> Vec<Transaction> {
    let (call, key) = (forge.kv(&ops(forge)), SigningKey::from([1; 32]));
    let deploy = Action::Deploy { code: b"\0asm\x01\0\0\0".into(), salt: Hash::ZERO, init: vec![] };
    let terms = Terms {
        chain_id: forge.network.chain_id,
        coin: forge.kv_id(),
        nonce: 0,
        fee: 1,
        compute_limit: coin::COMPUTE_LIMIT,
        state_limit: coin::STATE_LIMIT,
    };
    vec![
        Transaction { action: deploy, ..call.clone() },
        terms.transfer(&key, &[2; 32], 3),
        terms.pay(&key, &call.action),
        call,
    ]
}

/// A short chain, from an empty block to one with each kind of transaction.
pub fn chain() -> (Forge, Vec<BlockId>) {
    let mut forge = Forge::dev();
    let empty = forge.child(forge.genesis, &[]);
    let small = forge.grow(empty, 1)[0];
    let (transactions, producer_data) = (transactions(&forge), vec![3; 32]);
    let full = forge.make(small, Recipe { transactions, producer_data, ..Recipe::default() });
    (forge, vec![empty, small, full])
}
