//! The operator's transactions: each that was acknowledged is mined, and none twice.

use std::collections::BTreeMap;

use ting::internals::chain::Setup;
use ting::internals::config::KEYS_DIR;
use ting::internals::disk::Mode;
use ting::internals::error::{Result, StorageError};
use ting::internals::mempool::{Draft, Instruction, Lookup, Mempool, Sending, Sent, Stage};
use ting::internals::protocol::{BlockId, Hash, RecordKey, Transaction};
use ting::internals::vm::State;
use ting::programs::coin::{self, Purpose, SigningKey};
use ting::programs::kv::Op;

use super::check::Loss;
use super::workloads::Workload;
use crate::forge::{Recipe, put};
use crate::rig::Rig;

const SECRET: [u8; 32] = [1; 32];
const LAST_HEIGHT: u64 = 4;

/// Whether the send with each token must be there or must not. One that is under way is not listed.
pub type Sends = BTreeMap<u64, bool>;

fn shop() -> coin::PublicKey {
    coin::public_key(&SigningKey::from([2; 32]))
}

/// Each send adds 2 to the power of its token, to the shop's balance or to a record.
fn draft(work: &Workload<'_>, token: u64, is_signed: bool) -> Draft {
    let (purpose, compute_limit) =
        (Purpose::Transfer { recipient: shop(), amount: 1 << token }, coin::COMPUTE_LIMIT);
    // Long enough for the file to be replaced once it is mined.
    let padding = put("padding", vec![0; if token == 4 { 150_000 } else { 0 }]);
    match is_signed {
        true => Draft::Unsigned {
            key: "default".into(),
            purpose,
            fee: 1,
            compute_limit,
            state_limit: coin::STATE_LIMIT,
        },
        false => Draft::Whole(
            work.forge.kv(&[Op::Add { key: "sum".into(), amount: 1 << token }, padding]),
        ),
    }
}

fn open(rig: &Rig) -> Result<Mempool> {
    Mempool::open(rig.setup.clone(), rig.chain.reader().clone(), &Default::default())
}

fn obey(mempool: &mut Mempool, instruction: Instruction) -> Result<Sent> {
    mempool.obey(instruction)?.map_err(|rejection| StorageError::Refused(rejection.to_string()))
}

impl Workload<'_> {
    fn pay(
        &mut self,
        mempool: &mut Mempool,
        token: u64,
        is_signed: bool,
        at_height: u64,
    ) -> Result<Sent> {
        let sending =
            Sending { draft: draft(self, token, is_signed), at_height, insists: false, token };
        let sent = obey(mempool, Instruction::Send(sending))?;
        self.promise(|promises| _ = promises.sends.insert(token, true));
        Ok(sent)
    }

    fn mine(
        &mut self,
        rig: &mut Rig,
        parent: BlockId,
        transactions: Vec<Transaction>,
    ) -> Result<BlockId> {
        let recipe = Recipe {
            transactions,
            producer_data: coin::public_key(&SigningKey::from(SECRET)).into(),
            ..Recipe::default()
        };
        let block = self.forge.make(parent, recipe);
        self.send(rig, &[block]).map(|()| block)
    }
}

pub fn sending(work: &mut Workload<'_>) -> Result<()> {
    let (mut rig, _) = work.start(0)?;
    let Setup { dir, network, .. } = rig.setup.clone();
    dir.create_dir(KEYS_DIR)?;
    dir.replace("keys/default.key", Mode::CreatePrivate, Hash(SECRET).to_string().as_bytes())?;
    let fork =
        work.mine(&mut rig, work.forge.genesis, vec![coin::claim_reward(network.coin().unwrap())])?;
    work.from = work.disk.machine().operations;

    let mut opened = open(&rig)?;
    let mempool = &mut opened;
    let first = work.pay(mempool, 1, true, 0)?;
    work.pay(mempool, 2, false, 0)?;
    obey(mempool, Instruction::Bump { id: first.id, fee: 5 })?;
    work.pay(mempool, 3, false, LAST_HEIGHT)?;
    work.pay(mempool, 4, false, 0)?;
    work.mine(&mut rig, fork, mempool.template()?.transactions)?;
    work.pay(mempool, 5, true, 0)?;
    work.pay(mempool, 6, true, LAST_HEIGHT)?;
    let dropped = work.pay(mempool, 7, true, LAST_HEIGHT)?;
    work.promise(|promises| _ = promises.sends.remove(&7));
    obey(mempool, Instruction::Drop(dropped.id))?;
    work.promise(|promises| _ = promises.sends.insert(7, false));
    let rival = work.mine(&mut rig, fork, vec![])?;
    let tip = work.mine(&mut rig, rival, vec![])?;
    work.mine(&mut rig, tip, mempool.template()?.transactions)?;
    opened.close()
}

/// Mines what a recovered node has, and looks at what that adds up to.
pub fn check(work: &mut Workload<'_>, rig: &mut Rig, promised: &Sends) -> Result<(), Loss> {
    if !rig.setup.dir.exists(KEYS_DIR).unwrap() {
        return Ok(());
    }
    let mut check = || -> Result<Option<Loss>> {
        let mempool = &mut open(rig).or_else(|_| {
            work.remount();
            open(rig)
        })?;
        let mut expected = 0;
        for token in 1..8 {
            let is_there = !mempool.report(Lookup::Token(token))?.is_empty();
            if promised.get(&token).is_some_and(|must_be| *must_be != is_there) {
                return Ok(Some(format!(
                    "send {token} is {}",
                    if is_there { "back" } else { "lost" }
                )));
            }
            // The command that got no answer now gets this one.
            work.promise(|promises| _ = promises.sends.insert(token, is_there));
            expected += u64::from(is_there) << token;
        }
        for _ in 0..LAST_HEIGHT {
            work.mine(rig, rig.tip(), mempool.template()?.transactions)?;
        }
        let (view, coin) = (rig.view(), rig.setup.network.coin().unwrap());
        let number = |key| {
            view.read(&key, 0..8).map(|found| {
                found.map_or(0, |found| u64::from_le_bytes(found.bytes.try_into().unwrap()))
            })
        };
        let paid = number(work.forge.kv_key("sum"))? + number(RecordKey::of(&coin, &shop()))?;
        let is_all_mined =
            mempool.report(Lookup::All)?.iter().all(|report| report.status == Stage::Mined);
        Ok((paid != expected || !is_all_mined)
            .then(|| format!("the sends add up to {paid:b}, and not to {expected:b}")))
    };
    check().map_err(|error| format!("the mempool stops: {error}"))?.map_or(Ok(()), Err)
}
