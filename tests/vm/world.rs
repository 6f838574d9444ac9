//! A state in memory, with helpers that run blocks on it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ting::internals::error::Result;
use ting::internals::protocol::{
    Action, ChainId, CodeHash, ContractId, Hash, Limits, RecordKey, Transaction,
};
use ting::internals::vm::{Applied, BlockContext, Outcome, Run, Slice, State, Value, Vm};

pub const CHAIN_ID: ChainId = ChainId([7; 32]);

pub struct World {
    pub vm: Vm,
    pub records: BTreeMap<RecordKey, Value>,
    /// These three are the next block's.
    pub height: u64,
    pub producer_data: Vec<u8>,
    pub limits: Limits,
    /// How often the state was asked for each.
    pub lengths: Cell<u64>,
    pub reads: Cell<u64>,
}

impl State for World {
    fn length(&self, key: &RecordKey) -> Result<Option<u64>> {
        self.lengths.update(|count| count + 1);
        Ok(self.records.get(key).map(|value| value.len() as u64))
    }

    fn read(&self, key: &RecordKey, range: Range<u64>) -> Result<Option<Slice>> {
        self.reads.update(|count| count + 1);
        Ok(self.records.get(key).map(|value| Slice::of(value, range)))
    }
}

impl World {
    pub fn new() -> Self {
        Self {
            vm: Vm::new(256 << 20, Arc::default()),
            records: BTreeMap::new(),
            height: 1,
            producer_data: Vec::new(),
            limits: Limits::DEV,
            lengths: Cell::new(0),
            reads: Cell::new(0),
        }
    }

    pub fn context(&self) -> BlockContext<'_> {
        BlockContext {
            chain_id: CHAIN_ID,
            height: self.height,
            time_ms: self.height * 60_000,
            producer_data: &self.producer_data,
            limits: self.limits,
        }
    }

    /// Begins a block whose changes will not be kept.
    pub fn run(&self) -> Run<'_> {
        Run::new(&self.vm, self, self.context())
    }

    /// Runs a block, all of which must fit, and keeps its changes.
    pub fn block(&mut self, transactions: &[Transaction]) -> Vec<Outcome> {
        let mut run = self.run();
        let outcomes = transactions.iter().map(|each| done(run.apply(each))).collect();
        for (key, value) in run.finish() {
            match value {
                Some(value) => self.records.insert(key, value),
                None => self.records.remove(&key),
            };
        }
        self.height += 1;
        outcomes
    }

    pub fn send(&mut self, transaction: Transaction) -> Outcome {
        self.block(&[transaction]).remove(0)
    }

    /// Deploys a module, binary or text, which must succeed.
    pub fn deploy(&mut self, module: impl AsRef<[u8]>) -> ContractId {
        let code = wat::parse_bytes(module.as_ref()).unwrap();
        assert_eq!(self.send(deploy(&code)).trap, None);
        id_of(&code)
    }

    pub fn record(&self, program: &ContractId, key: &[u8]) -> Option<&[u8]> {
        self.records.get(&RecordKey::of(program, key)).map(|value| &**value)
    }
}

pub fn done(applied: Result<Applied>) -> Outcome {
    match applied.unwrap() {
        Applied::Done(outcome) => outcome,
        Applied::BlockFull(capacity) => panic!("the block ran out of {capacity}"),
    }
}

/// The id that [`deploy`] gives a module.
pub fn id_of(code: &[u8]) -> ContractId {
    ContractId::of(&CodeHash::of(code), &Hash::ZERO, &[])
}

pub fn deploy(code: &[u8]) -> Transaction {
    unlimited(Action::Deploy { code: code.to_vec(), salt: Hash::ZERO, init: Vec::new() })
}

pub fn call(program: ContractId, input: impl Into<Vec<u8>>) -> Transaction {
    unlimited(Action::Call { program, input: input.into() })
}

pub fn unlimited(action: Action) -> Transaction {
    Transaction { compute_limit: u64::MAX, state_limit: u64::MAX, action }
}
