//! A chain as files: blocks for the node, and for state churn the same changes for its rivals.

use std::fs::File;
use std::io::BufWriter;

use serde::{Deserialize, Serialize};
use ting::internals::protocol::RecordKey;
use ting::programs::kv::Op;

use crate::support::churn::{Change, Churn, ops};
use crate::support::maker::Maker;

const LOAD_CHANGES: usize = 50_000;
/// Each pass sweeps the key space in order, which every store loads faster than random order.
/// Several passes leave the pages as unevenly filled as that would.
const LOAD_PASSES: usize = 5;
/// A balance and a nonce.
const ACCOUNT_BYTES: usize = 16;

/// Some blocks, on top of those made before them.
#[derive(Serialize, Deserialize)]
pub struct Batch {
    pub blocks: String,
    pub height: u64,
    pub root: String,
}

impl Batch {
    /// The rivals' file, which a load and churn have.
    pub fn changes(&self) -> String {
        format!("{}.changes", self.blocks)
    }
}

pub struct Workload {
    pub maker: Maker,
    pub dir: String,
    churn: Churn,
    batches: usize,
}

impl Workload {
    pub fn new(dir: String) -> Self {
        Self { maker: Maker::dev(), dir, churn: Churn::new(), batches: 0 }
    }

    /// The blocks that store this many records.
    pub fn load(&mut self, records: u64) -> Batch {
        let blocks = self.new_records(records);
        self.write_for_rivals_too(blocks)
    }

    /// The blocks that store this many records of an account's length.
    pub fn bystanders(&mut self, records: u64) -> Batch {
        let put = |(key, value): Change| Op::Put {
            key: key.into(),
            value: value.unwrap()[..ACCOUNT_BYTES].into(),
        };
        let blocks = self.new_records(records);
        self.write(blocks, |maker, block| {
            maker.block(&block.into_iter().map(put).collect::<Vec<_>>());
        })
    }

    pub fn churn(&mut self, blocks: usize) -> Batch {
        let blocks = (0..blocks).map(|_| self.churn.block()).collect();
        self.write_for_rivals_too(blocks)
    }

    pub fn empty(&mut self, blocks: u64) -> Batch {
        self.write(0..blocks, |maker, _| _ = maker.block(&[]))
    }

    /// Has `make` add a block for each item.
    pub fn write<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut make: impl FnMut(&mut Maker, T),
    ) -> Batch {
        self.batches += 1;
        let (blocks, maker) = (format!("{}/{}.dat", self.dir, self.batches), &mut self.maker);
        maker.write_to(&blocks);
        items.into_iter().for_each(|item| make(maker, item));
        maker.close();
        Batch { blocks, height: maker.tip.height, root: maker.tip.state_root.to_string() }
    }

    fn new_records(&mut self, records: u64) -> Vec<Vec<Change>> {
        let (kv, mut blocks) = (self.maker.network.program("kv").unwrap(), vec![]);
        for _ in 0..LOAD_PASSES {
            let mut pass = self.churn.load(records as usize / LOAD_PASSES);
            pass.sort_by_cached_key(|(key, _)| RecordKey::of(&kv, key));
            blocks.extend(pass.chunks(LOAD_CHANGES).map(Vec::from));
        }
        blocks
    }

    fn write_for_rivals_too(&mut self, blocks: Vec<Vec<Change>>) -> Batch {
        let unnamed = format!("{}/changes", self.dir);
        let mut file = BufWriter::new(File::create(&unnamed).unwrap());
        if self.maker.tip.height == 0 {
            write_changes(&self.maker, &mut file);
        }
        let batch = self.write(blocks, |maker, block| {
            maker.block(&ops(&block));
            write_changes(maker, &mut file);
        });
        file.into_inner().unwrap().sync_all().unwrap();
        std::fs::rename(unnamed, batch.changes()).unwrap();
        batch
    }
}

fn write_changes(maker: &Maker, file: &mut BufWriter<File>) {
    let changes = maker.changes.iter().map(|(key, value)| (key, value.as_deref()));
    borsh::to_writer(file, &changes.collect::<Vec<_>>()).unwrap();
}
