//! State churn as files: blocks for the node, and the same changes for its rivals.

use std::fs::File;
use std::io::BufWriter;

use borsh::BorshSerialize;
use ting::internals::protocol::RecordKey;

use crate::support::churn::{Change, Churn, ops};
use crate::support::maker::Maker;
use crate::support::process::Home;

const LOAD_CHANGES: usize = 50_000;
/// Each pass sweeps the key space in order, which every store loads faster than random order.
/// Several passes leave the pages as unevenly filled as that would.
const LOAD_PASSES: usize = 5;

/// Some blocks, on top of those made before them.
pub struct Batch {
    pub blocks: String,
    pub changes: String,
    pub height: u64,
    pub root: String,
}

pub struct Workload {
    pub maker: Maker,
    churn: Churn,
    pub scratch: Home,
}

impl Workload {
    pub fn new() -> Self {
        Self { maker: Maker::dev(), churn: Churn::new(), scratch: Home::empty() }
    }

    /// The blocks that store this many records.
    pub fn load(&mut self, records: u64) -> Batch {
        let (kv, mut blocks) = (self.maker.network.program("kv").unwrap(), vec![]);
        for _ in 0..LOAD_PASSES {
            let mut pass = self.churn.load(records as usize / LOAD_PASSES);
            pass.sort_by_cached_key(|(key, _)| RecordKey::of(&kv, key));
            blocks.extend(pass.chunks(LOAD_CHANGES).map(Vec::from));
        }
        self.write(blocks)
    }

    pub fn churn(&mut self, blocks: usize) -> Batch {
        let blocks = (0..blocks).map(|_| self.churn.block()).collect();
        self.write(blocks)
    }

    fn write(&mut self, blocks: Vec<Vec<Change>>) -> Batch {
        let maker = &mut self.maker;
        let [path, changes] = ["dat", "changes"]
            .map(|kind| self.scratch.scratch(&format!("from-{}.{kind}", maker.tip.height + 1)));
        let mut file = BufWriter::new(File::create(&changes).unwrap());
        if maker.tip.height == 0 {
            write_changes(maker, &mut file);
        }
        maker.write_to(&path);
        for block in blocks {
            maker.block(&ops(&block));
            write_changes(maker, &mut file);
        }
        maker.close();
        file.into_inner().unwrap().sync_all().unwrap();
        let (height, root) = (maker.tip.height, maker.tip.state_root.to_string());
        Batch { blocks: path, changes, height, root }
    }
}

fn write_changes(maker: &Maker, file: &mut BufWriter<File>) {
    let changes = maker.changes.iter().map(|(key, value)| (key, value.as_deref()));
    changes.collect::<Vec<_>>().serialize(file).unwrap();
}
