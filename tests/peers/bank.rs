//! A mempool on a real chain and a simulated disk.

use serde_json::Value;
use ting::internals::chain::Source;
use ting::internals::config::Config;
use ting::internals::execute::dev_genesis;
use ting::internals::mempool::{Instruction, Lookup, Mempool, Rejection, Report, Sender};
use ting::internals::protocol::{BlockId, Genesis, Limits, Transaction, TxId};
use ting::programs::coin::{self, SigningKey, Terms};

use crate::forge::{Forge, Recipe};
use crate::rig::{Rig, settings};

/// A chain on which the keys 0 to 11 have one reward each.
pub struct Bank {
    pub forge: Forge,
    pub rig: Rig,
    pub mempool: Mempool,
    config: Config,
}

pub fn key(number: u8) -> SigningKey {
    SigningKey::from([number; 32])
}

impl Bank {
    pub fn new(config: Value) -> Self {
        Self::under(Limits::DEV, config)
    }

    pub fn under(limits: Limits, config: Value) -> Self {
        let mut forge = Forge::new(Genesis { limits, ..dev_genesis() });
        let tip = (0..12).fold(forge.genesis, |parent, number| {
            let transactions = vec![coin::claim_reward(forge.network.coin().unwrap())];
            let producer_data = coin::public_key(&key(number)).into();
            forge.make(parent, Recipe { transactions, producer_data, ..Recipe::default() })
        });
        let mut rig = Rig::new(&forge, &settings());
        rig.import(&forge, &forge.chain_to(tip));
        let config = serde_json::from_value(config).unwrap();
        let mempool =
            Mempool::open(rig.setup.clone(), rig.chain.reader().clone(), &config).unwrap();
        Self { forge, rig, mempool, config }
    }

    /// Starts the mempool again, from what it has stored.
    pub fn reopen(&mut self) {
        self.mempool =
            Mempool::open(self.rig.setup.clone(), self.rig.chain.reader().clone(), &self.config)
                .unwrap();
    }

    /// Connects the next template's transactions, and returns them.
    pub fn mine(&mut self) -> Vec<Transaction> {
        let transactions = self.next_block();
        self.connect(self.rig.tip(), &transactions);
        transactions
    }

    /// Replaces the blocks above `fork` by a longer branch that begins with these transactions.
    pub fn reorganize(&mut self, fork: BlockId, transactions: &[Transaction]) {
        let replaced = self.forge.key(self.rig.tip()).height - self.forge.key(fork).height;
        let first = self.forge.make(
            fork,
            Recipe { transactions: transactions.into(), gap_ms: 77, ..Recipe::default() },
        );
        let blocks = [
            vec![first],
            (0..=replaced)
                .scan(first, |tip, _| {
                    *tip = self.forge.child(*tip, &[]);
                    Some(*tip)
                })
                .collect(),
        ]
        .concat();
        self.rig.import(&self.forge, &blocks);
    }

    pub fn report(&mut self, id: TxId) -> Report {
        self.mempool.report(Lookup::Id(id)).unwrap().pop().unwrap()
    }

    pub fn terms(&self, nonce: u64, fee: u64) -> Terms {
        let (chain_id, coin) = (self.forge.network.chain_id, self.forge.network.coin().unwrap());
        Terms { chain_id, coin, nonce, fee, compute_limit: 200_000_000, state_limit: 100 }
    }

    pub fn transfer(&self, from: u8, nonce: u64, fee: u64) -> Transaction {
        self.terms(nonce, fee).transfer(&key(from), &[9; 32], 10)
    }

    pub fn submit(&mut self, transaction: &Transaction, sender: Sender) -> Result<(), Rejection> {
        self.mempool.submit(transaction.clone(), sender).unwrap().map(drop)
    }

    pub fn send(&mut self, transaction: &Transaction) {
        self.mempool.obey(Instruction::Send(transaction.clone().into())).unwrap().unwrap();
    }

    pub fn next_block(&mut self) -> Vec<Transaction> {
        self.mempool.template().unwrap().transactions
    }

    pub fn connect(&mut self, parent: BlockId, transactions: &[Transaction]) -> BlockId {
        let recipe = Recipe { transactions: transactions.into(), ..Recipe::default() };
        let block = self.forge.make(parent, recipe);
        self.rig.send(&self.forge, block, Source::Imported);
        block
    }
}
