//! Writes long chains to a file, quickly. It keeps the state tree in memory but no long value, so
//! its blocks may write and delete those, and read none but the programs'.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::Path;

use foldhash::HashMap;
use ting::internals::error::Result;
use ting::internals::execute::{Network, context, dev_genesis};
use ting::internals::protocol::*;
use ting::internals::store::{push_frame, segment_header};
use ting::internals::tree::{Digest, Patched, Position, Row, Rows};
use ting::internals::vm::{Applied, Run, Slice, State, Value, Vm};
use ting::programs::kv::{self, Op};

const KEPT_BYTES: usize = 64;

pub struct Maker {
    pub network: Network,
    vm: Vm,
    tree: Patched<'static>,
    /// Each record's length, and its value if that is kept.
    records: HashMap<RecordKey, (u64, Option<Value>)>,
    pub tip: Header,
    /// What the tip changed, by key.
    pub changes: Vec<(RecordKey, Option<Value>)>,
    /// Tells this branch from another that is made of the same operations.
    pub branch: u64,
    file: Option<BufWriter<File>>,
}

impl State for Maker {
    fn length(&self, key: &RecordKey) -> Result<Option<u64>> {
        Ok(self.records.get(key).map(|(length, _)| *length))
    }

    fn read(&self, key: &RecordKey, range: Range<u64>) -> Result<Option<Slice>> {
        Ok(self.records.get(key).map(|(_, value)| Slice::of(value.as_ref().unwrap(), range)))
    }
}

impl Maker {
    pub fn dev() -> Self {
        let (network, vm) =
            (Network::new(dev_genesis()).unwrap(), Vm::new(64 << 20, Default::default()));
        let (genesis, effects) = network.genesis_block(&vm).unwrap().unwrap();
        let (tree, tip) = (Patched::new(&NoRows, Hash::ZERO), genesis.header);
        let (records, changes) = Default::default();
        let mut maker = Self { network, vm, tree, records, tip, changes, branch: 0, file: None };
        let changes =
            effects.changes.iter().map(|change| (change.key, change.value().map(Value::from)));
        maker.apply(changes.collect());
        maker
    }

    fn apply(&mut self, changes: Vec<(RecordKey, Option<Value>)>) {
        let digest = |(key, value): &(_, Option<Value>)| (*key, value.as_deref().map(Digest::of));
        self.tree.apply(&changes.iter().map(digest).collect::<Vec<_>>()).unwrap();
        for (key, value) in &changes {
            let Some(value) = value else {
                self.records.remove(key);
                continue;
            };
            let kept = value.len() <= KEPT_BYTES || value.starts_with(b"\0asm");
            self.records.insert(*key, (value.len() as u64, kept.then(|| value.clone())));
        }
        self.changes = changes;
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
        unlimited(Action::Call {
            program: self.network.program("kv").unwrap(),
            input: kv::input(ops),
        })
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
        // A batch is checked twice as fast.
        run.assume_signatures();
        let receipt = |transaction| match run.apply(transaction).unwrap() {
            Applied::Done(outcome) if outcome.receipt.status == 0 => outcome.receipt,
            _ => panic!("a transaction of block {height} fails"),
        };
        let receipts = transactions.iter().map(receipt).collect();
        assert!(run.confirm_signatures());
        let changes = run.finish();
        self.apply(changes);
        header.state_root = self.tree.root;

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

pub fn unlimited(action: Action) -> Transaction {
    Transaction { compute_limit: Limits::DEV.compute, state_limit: Limits::DEV.state, action }
}

/// The tree of no records.
struct NoRows;

impl Rows for NoRows {
    fn row(&self, _: &Position) -> ting::internals::error::Result<Option<Row>> {
        Ok(None)
    }
}
