//! Writes long chains to a file, quickly. It keeps the state tree in memory but not the values,
//! so its blocks may write and delete records, and read none but the genesis programs'.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::Path;

use ting::error::Result;
use ting::execute::{Network, context, dev_genesis};
use ting::programs::kv::{self, Op};
use ting::protocol::*;
use ting::store::{push_frame, segment_header};
use ting::tree::{Digest, Position, Row, Rows, Tree};
use ting::vm::{Applied, Run, Slice, State, Value, Vm};

pub struct Maker {
    network: Network,
    vm: Vm,
    tree: RefCell<Tree>,
    programs: HashMap<RecordKey, Value>,
    pub tip: Header,
    /// Tells this branch from another that is made of the same operations.
    pub branch: u64,
    file: Option<BufWriter<File>>,
}

struct NoRows;

impl Rows for NoRows {
    fn row(&self, _: &Position) -> Result<Option<Row>> {
        Ok(None)
    }
}

impl State for Maker {
    fn length(&self, key: &RecordKey) -> Result<Option<u64>> {
        Ok(self.tree.borrow_mut().get(&NoRows, key)?.map(|digest| digest.length.into()))
    }

    fn read(&self, key: &RecordKey, range: Range<u64>) -> Result<Option<Slice>> {
        Ok(Some(Slice::of(&self.programs[key], range)))
    }
}

impl Maker {
    pub fn dev() -> Self {
        let (network, vm) =
            (Network::new(dev_genesis()).unwrap(), Vm::new(64 << 20, Default::default()));
        let (genesis, effects) = network.genesis_block(&vm).unwrap().unwrap();
        let programs =
            effects.changes.into_iter().map(|change| (change.key, change.value.unwrap())).collect();
        Self {
            network,
            vm,
            tree: effects.tree.into(),
            programs,
            tip: genesis.header,
            branch: 0,
            file: None,
        }
    }

    /// The blocks that follow go to this file, up to the next call or `close`.
    pub fn write_to(&mut self, path: impl AsRef<Path>) {
        self.close();
        let file = self.file.insert(BufWriter::new(File::create(path).unwrap()));
        file.write_all(&segment_header(&self.network.chain_id)).unwrap();
    }

    /// Syncs the file, so that its writing does not run on into a measurement.
    pub fn close(&mut self) {
        if let Some(file) = self.file.take() {
            file.into_inner().unwrap().sync_all().unwrap();
        }
    }

    pub fn kv(&self, ops: &[Op]) -> Transaction {
        let action =
            Action::Call { program: self.network.program("kv").unwrap(), input: kv::input(ops) };
        Transaction { compute_limit: Limits::DEV.compute, state_limit: Limits::DEV.state, action }
    }

    /// Adds a block that makes one call of `kv`, or an empty one.
    pub fn block(&mut self, ops: &[Op]) -> BlockId {
        self.block_of((!ops.is_empty()).then(|| self.kv(ops)).into_iter().collect(), vec![])
    }

    pub fn block_of(&mut self, transactions: Vec<Transaction>, producer_data: Vec<u8>) -> BlockId {
        let (height, parent, time_ms) = (self.tip.height + 1, self.tip.id(), self.tip.time_ms + 1);
        let mut header =
            Header { height, parent, time_ms, nonce: self.branch.into(), ..self.tip.clone() };
        let mut run = Run::new(&self.vm, self, context(&header, &producer_data, Limits::DEV));
        let receipt = |transaction| match run.apply(transaction).unwrap() {
            Applied::Done(outcome) if outcome.receipt.status == 0 => outcome.receipt,
            _ => panic!("a transaction of block {height} fails"),
        };
        let receipts = transactions.iter().map(receipt).collect();
        let mut changes: Vec<_> = run
            .finish()
            .into_iter()
            .map(|(key, value)| (key, value.as_deref().map(Digest::of)))
            .collect();
        self.tree.get_mut().swap(&NoRows, &mut changes).unwrap();
        header.state_root = self.tree.get_mut().root();

        let mut block = Block { header, producer_data, transactions, receipts };
        block.commit_to_body();
        if let Some(file) = &mut self.file {
            let mut frame = vec![];
            push_frame(&mut frame, &encode(&block));
            file.write_all(&frame).unwrap();
        }
        self.tip = block.header;
        self.tip.id()
    }
}
