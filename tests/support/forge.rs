//! The one way that tests build chains. It keeps every block's whole state in memory and hashes
//! it naively, so it shares no storage, tree or index code with the node.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use ting::internals::chain::Arrival;
use ting::internals::execute::{Network, context, dev_genesis};
use ting::internals::protocol::*;
use ting::internals::store::{BlockKey, push_frame, segment_header};
use ting::internals::vm::{Applied, Run, Slice, State, Value, Vm};
use ting::programs::kv::{self, Op};

pub type Records = BTreeMap<RecordKey, Value>;

pub struct Made {
    pub block: Block,
    pub key: BlockKey,
    pub records: Arc<Records>,
    pub limits: Limits,
    pub work: Work,
    /// Its own execution fails.
    pub flawed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Flaw {
    StateRoot,
    Receipt,
    MissingReceipt,
}

#[derive(Default, Clone)]
pub struct Recipe {
    pub transactions: Vec<Transaction>,
    /// After the parent; 0 is the block interval.
    pub gap_ms: u64,
    pub votes: Limits,
    pub producer_data: Vec<u8>,
    pub flaw: Option<Flaw>,
}

pub struct Forge {
    pub network: Arc<Network>,
    pub vm: Arc<Vm>,
    pub genesis: BlockId,
    pub blocks: BTreeMap<BlockId, Made>,
}

pub fn put(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Op {
    Op::Put { key: key.as_ref().into(), value: value.as_ref().into() }
}

/// The protocol's state root, straight from its definition.
pub fn naive_root(records: &Records) -> Hash {
    fn subtree(depth: usize, records: &[(&RecordKey, &Value)]) -> [u8; 32] {
        match records {
            [] => [0; 32],
            [(key, value)] => {
                let mut leaf =
                    hash(Domain::Leaf, &[key.0, hash(Domain::Value, value).0].concat()).0;
                leaf[0] |= 0x80;
                leaf
            }
            _ => {
                let (left, right) = records.split_at(
                    records.partition_point(|(key, _)| key.0[depth / 8] << (depth % 8) < 0x80),
                );
                let mut node = hash(
                    Domain::Node,
                    &[subtree(depth + 1, left), subtree(depth + 1, right)].concat(),
                )
                .0;
                node[0] &= 0x7f;
                node
            }
        }
    }
    Hash(subtree(0, &records.iter().collect::<Vec<_>>()))
}

struct InMemory<'a>(&'a Records);

impl State for InMemory<'_> {
    fn length(&self, key: &RecordKey) -> ting::internals::error::Result<Option<u64>> {
        Ok(self.0.get(key).map(|value| value.len() as u64))
    }

    fn read(
        &self,
        key: &RecordKey,
        range: Range<u64>,
    ) -> ting::internals::error::Result<Option<Slice>> {
        Ok(self.0.get(key).map(|value| Slice::of(value, range)))
    }
}

impl Forge {
    pub fn dev() -> Self {
        Self::new(dev_genesis())
    }

    pub fn new(genesis: Genesis) -> Self {
        // Shared, so that thousands of small chains do not each decode the genesis programs.
        static VM: LazyLock<Arc<Vm>> =
            LazyLock::new(|| Arc::new(Vm::new(64 << 20, Arc::default())));
        let (network, vm) = (Arc::new(Network::new(genesis).unwrap()), VM.clone());
        let (block, effects) = network.genesis_block(&vm).unwrap().unwrap();
        let records = effects
            .changes
            .into_iter()
            .map(|change| (change.key, change.value().unwrap().into()))
            .collect();
        let (id, work, limits) =
            (block.header.id(), Work::of(&block.header.target), network.genesis.limits);
        let made = Made {
            key: BlockKey::of(&block.header, id),
            block,
            records: Arc::new(records),
            limits,
            work,
            flawed: false,
        };
        Self { network, vm, genesis: id, blocks: [(id, made)].into() }
    }

    pub fn kv_id(&self) -> ContractId {
        self.network.program("kv").unwrap()
    }

    pub fn kv_key(&self, key: impl AsRef<[u8]>) -> RecordKey {
        RecordKey::of(&self.kv_id(), key.as_ref())
    }

    pub fn kv(&self, ops: &[Op]) -> Transaction {
        let action = Action::Call { program: self.kv_id(), input: kv::input(ops) };
        Transaction { compute_limit: Limits::DEV.compute, state_limit: Limits::DEV.state, action }
    }

    /// `block` and its ancestors, down to genesis.
    pub fn lineage(&self, block: BlockId) -> impl Iterator<Item = &Made> {
        std::iter::successors(self.blocks.get(&block), |made| {
            self.blocks.get(&made.block.header.parent)
        })
    }

    /// The blocks above genesis up to `tip`, oldest first.
    pub fn chain_to(&self, tip: BlockId) -> Vec<BlockId> {
        let mut chain: Vec<_> = self.lineage(tip).map(|made| made.key.id).collect();
        chain.pop();
        chain.reverse();
        chain
    }

    pub fn child(&mut self, parent: BlockId, ops: &[Op]) -> BlockId {
        let transactions = if ops.is_empty() { vec![] } else { vec![self.kv(ops)] };
        self.make(parent, Recipe { transactions, ..Recipe::default() })
    }

    /// A branch whose blocks each overwrite one record, add another and emit an event.
    pub fn grow(&mut self, mut parent: BlockId, count: u64) -> Vec<BlockId> {
        let mut next = |_| {
            let serial = self.blocks.len().to_string();
            let ops = [
                put("last", &serial),
                put(format!("k{}", self.blocks.len() % 50), &serial),
                Op::Emit { payload: serial.into() },
            ];
            parent = self.child(parent, &ops);
            parent
        };
        (0..count).map(&mut next).collect()
    }

    pub fn flawed(&mut self, parent: BlockId, flaw: Flaw) -> BlockId {
        let transactions = vec![self.kv(&[put("flawed", "x")])];
        self.make(parent, Recipe { transactions, flaw: Some(flaw), ..Recipe::default() })
    }

    pub fn make(&mut self, parent: BlockId, recipe: Recipe) -> BlockId {
        let (genesis, below) = (&self.network.genesis, &self.blocks[&parent]);
        let times_ms =
            self.lineage(parent).take(MEDIAN_SPAN).map(|made| made.block.header.time_ms).collect();
        let gap_ms = if recipe.gap_ms == 0 { genesis.block_interval_ms } else { recipe.gap_ms };
        let mut header = Header {
            height: below.key.height + 1,
            parent,
            time_ms: below.block.header.time_ms + gap_ms,
            target: Ancestry { parent: below.block.header.clone(), times_ms }.target(genesis),
            votes: recipe.votes,
            // No two blocks are the same, even from one recipe.
            nonce: (self.blocks.len() as u128) << 64,
            ..below.block.header
        };
        let limits = self.limits_above(parent);
        let state = InMemory(&below.records);
        let mut run = Run::new(&self.vm, &state, context(&header, &recipe.producer_data, limits));
        let receipt = |transaction| match run.apply(transaction).unwrap() {
            Applied::Done(outcome) => outcome.receipt,
            Applied::BlockFull(capacity) => panic!("the recipe passes the {capacity} limit"),
        };
        let mut receipts: Vec<_> = recipe.transactions.iter().map(receipt).collect();
        let mut records = below.records.clone();
        for (key, value) in run.finish() {
            match value {
                Some(value) => Arc::make_mut(&mut records).insert(key, value),
                None => Arc::make_mut(&mut records).remove(&key),
            };
        }
        if !Arc::ptr_eq(&records, &below.records) || below.flawed {
            header.state_root = naive_root(&records);
        }
        match recipe.flaw {
            Some(Flaw::StateRoot) => header.state_root.0[31] ^= 1,
            Some(Flaw::Receipt) => receipts[0].compute += 1,
            Some(Flaw::MissingReceipt) => _ = receipts.pop().unwrap(),
            None => {}
        }
        let mut block = Block {
            header,
            producer_data: recipe.producer_data,
            transactions: recipe.transactions,
            receipts,
        };
        block.commit_to_body();
        while !block.header.grind(1 << 16) {}

        let over_limits =
            CheckedBlock::new(block.clone()).unwrap().usage().exceeded(&limits).is_some();
        let (key, work) = (
            BlockKey::of(&block.header, block.header.id()),
            below.work + Work::of(&block.header.target),
        );
        self.blocks.insert(
            key.id,
            Made {
                block,
                key,
                records,
                limits,
                work,
                flawed: over_limits || recipe.flaw.is_some(),
            },
        );
        key.id
    }

    fn limits_above(&self, parent: BlockId) -> Limits {
        let (genesis, mut limits) = (&self.network.genesis, self.blocks[&parent].limits);
        let (height, epoch) = (self.blocks[&parent].key.height + 1, genesis.epoch_blocks as usize);
        if !height.is_multiple_of(epoch as u64) || height < 3 * epoch as u64 {
            return limits;
        }
        let voters: Vec<_> = self.lineage(parent).take(3 * epoch).collect();
        for capacity in Capacity::ALL {
            let median = |index: usize| {
                let vote = |made: &&Made| {
                    Some(made.block.header.votes[capacity])
                        .filter(|&vote| vote != 0)
                        .unwrap_or(made.limits[capacity])
                };
                let mut votes: Vec<_> = voters[index * epoch..][..epoch].iter().map(vote).collect();
                votes.sort();
                votes[(epoch - 1) / 2]
            };
            limits[capacity] = next_limit(
                limits[capacity],
                genesis.limits[capacity],
                [median(0), median(1), median(2)],
            );
        }
        limits
    }

    pub fn key(&self, block: BlockId) -> BlockKey {
        self.blocks[&block].key
    }

    pub fn root(&self, block: BlockId) -> Hash {
        self.blocks[&block].block.header.state_root
    }

    pub fn bytes(&self, block: BlockId) -> Vec<u8> {
        encode(&self.blocks[&block].block)
    }

    pub fn arrival(&self, block: BlockId) -> Arrival {
        CheckedBlock::decode(self.bytes(block)).unwrap().into()
    }

    /// A file in the segment format.
    pub fn segment(&self, blocks: &[BlockId]) -> Vec<u8> {
        let mut bytes = segment_header(&self.network.chain_id);
        blocks.iter().for_each(|block| push_frame(&mut bytes, &self.bytes(*block)));
        bytes
    }
}
