//! The input file: Borsh-encoded blocks, one after another.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use borsh::BorshDeserialize;

/// Keys in ascending order, each with its new value, or `None` to delete it.
pub type Block = Vec<([u8; 32], Option<Vec<u8>>)>;

/// Reads one block at a time, so that the file does not count towards a store's memory.
pub struct Blocks(BufReader<File>);

impl Blocks {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("opening {}", path.display()))?;
        Ok(Self(BufReader::with_capacity(1 << 17, file)))
    }

    pub fn read(&mut self) -> Result<Option<Block>> {
        if self.0.fill_buf().context("reading a block")?.is_empty() {
            return Ok(None);
        }
        let block = Block::deserialize_reader(&mut self.0).context("decoding a block")?;
        // NOMT relies on this, and checks it only in debug builds.
        ensure!(block.is_sorted_by(|a, b| a.0 < b.0), "a block's keys do not strictly ascend");
        Ok(Some(block))
    }

    /// The whole file in memory, as one block with the same effect.
    pub fn merged(mut self) -> Result<Block> {
        let mut changes = Block::new();
        while let Some(block) = self.read()? {
            changes.extend(block);
        }
        // The sort is stable, so this puts each key's last change first, where it is kept.
        changes.reverse();
        changes.sort_by_key(|change| change.0);
        changes.dedup_by_key(|change| change.0);
        Ok(changes)
    }
}
