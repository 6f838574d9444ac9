//! The operator's transactions, from before they are acknowledged until they are well confirmed.
//!
//! What the operator asks for is on disk before it takes effect. What follows from the chain, such
//! as that one is mined, is written along with the next change: a start can follow the chain again
//! from the tip that the file names.

mod file;
mod item;

use std::collections::{BTreeMap, BTreeSet};

use file::{Change, File};
pub use file::{DEFERRED_FILE, MAX_DEFERRED_FILE_BYTES, check_deferred_file, set_aside_warning};
pub(super) use item::{Item, Mined, NonceUse, Obstacle};

use super::debit::Debit;
use super::rejection::{NotTaken, Rejection};
use crate::disk::Dir;
use crate::error::Result;
use crate::programs::coin::PublicKey;
use crate::protocol::{ContractId, TxId};
use crate::store::{BlockKey, View};

/// An item is forgotten once it has this many confirmations: a day of blocks.
const WELL_CONFIRMED: u64 = 1_440;
/// Past this many items, fewer confirmations have to do.
const MANY_ITEMS: usize = 20_000;
const WELL_CONFIRMED_AMONG_MANY: u64 = 100;
const MAX_ITEMS: usize = 100_000;
const MAX_UNMINED: usize = 10_000;
/// Unmined items may take this much more than the pool can hold.
const HELD_BACK_BYTES: u64 = 16 << 20;
/// A mined transaction that is longer is read from its block if it is needed again.
const KEPT_BYTES: u64 = 1 << 10;
/// About what an item takes in the file, besides its transaction.
const ITEM_BYTES: u64 = 400;
/// The file is replaced once it is this much longer than twice what it has to hold.
const SLACK_BYTES: u64 = 256 << 10;
/// The most blocks that a start has to follow again.
const UNSAVED_BLOCKS: u64 = 64;

pub(super) struct Deferred {
    file: File,
    coin: Option<ContractId>,
    items: BTreeMap<u64, Item>,
    index: Index,
    most_unmined_bytes: u64,
    /// The items that were changed or removed since the last line.
    unsaved: BTreeSet<u64>,
    saved_tip: BlockKey,
}

/// Serial numbers, by all that items are looked up by.
#[derive(Default)]
struct Index {
    /// By every id that an item has had, those that are not mined first.
    by_id: BTreeSet<(TxId, bool, u64)>,
    by_token: BTreeSet<(u64, u64)>,
    unmined: BTreeSet<u64>,
    /// The unmined items that `Item::by_nonce` gives a debit for, by its sender and nonce.
    by_nonce: BTreeSet<(PublicKey, u64, u64)>,
    /// The unmined whose nonce is open, by sender.
    open: BTreeSet<(PublicKey, u64)>,
    /// The mined items, by the height of their block.
    by_height: BTreeSet<(u64, u64)>,
    bytes: u64,
    unmined_bytes: u64,
}

fn toggle<T: Ord>(set: &mut BTreeSet<T>, member: T, is_in: bool) {
    _ = if is_in { set.insert(member) } else { set.remove(&member) };
}

impl Index {
    /// Adds an item to every table that it belongs in, or takes it out.
    fn set(&mut self, item: &Item, is_in: bool) {
        let (serial, bytes) = (item.serial, item.bytes());
        let count = |total: &mut u64| *total = if is_in { *total + bytes } else { *total - bytes };
        for id in item.ids() {
            toggle(&mut self.by_id, (id, item.mined.is_some(), serial), is_in);
        }
        toggle(&mut self.by_token, (item.token, serial), is_in);
        count(&mut self.bytes);
        if let Some(mined) = item.mined {
            return toggle(&mut self.by_height, (mined.block.height, serial), is_in);
        }
        let is_open = item.nonce == NonceUse::Open
            || (item.nonce == NonceUse::Renumbered && item.failure.is_some());
        toggle(&mut self.unmined, serial, is_in);
        count(&mut self.unmined_bytes);
        if let Some(debit) = item.debit.filter(|_| is_open) {
            toggle(&mut self.open, (debit.sender, serial), is_in);
        }
        if let Some(debit) = item.by_nonce() {
            toggle(&mut self.by_nonce, (debit.sender, debit.nonce, serial), is_in);
        }
    }
}

impl Deferred {
    /// Reads the file. Also returns the block from which the chain has to be followed.
    pub fn load(
        dir: &Dir,
        coin: Option<ContractId>,
        pool_bytes: u64,
        view: &View,
    ) -> Result<(Self, BlockKey)> {
        let (file, contents) = File::open(dir)?;
        let before_any = contents.items.values().map(|item| item.at_height.saturating_sub(1));
        let tip = match contents.tip.filter(|_| !contents.items.is_empty()) {
            Some(tip) => tip,
            None => view.canonical_at(before_any.fold(view.metadata.tip.height, u64::min))?,
        };
        let mut deferred = Self {
            file,
            coin,
            items: BTreeMap::new(),
            index: Index::default(),
            most_unmined_bytes: pool_bytes + HELD_BACK_BYTES,
            unsaved: BTreeSet::new(),
            saved_tip: tip,
        };
        contents.items.into_values().for_each(|item| deferred.put(item));
        deferred.unsaved.clear();
        Ok((deferred, tip))
    }

    pub fn get(&self, serial: u64) -> Option<&Item> {
        self.items.get(&serial)
    }

    pub fn all(&self) -> impl Iterator<Item = &Item> {
        self.items.values()
    }

    /// The unmined items in the order sent, those that have failed included.
    pub fn unmined(&self) -> impl Iterator<Item = &Item> {
        self.index.unmined.iter().filter_map(|serial| self.get(*serial))
    }

    /// The items that have had this id, in the order sent: either the mined or the unmined ones.
    pub fn with_id(&self, id: TxId, is_mined: bool) -> impl DoubleEndedIterator<Item = &Item> {
        let span = self.index.by_id.range((id, is_mined, 0)..=(id, is_mined, u64::MAX));
        span.filter_map(|(.., serial)| self.get(*serial))
    }

    /// The last item that has had this id. One that waits is preferred, and then one that is mined.
    pub fn find(&self, id: TxId) -> Option<&Item> {
        let waiting = self.with_id(id, false).rfind(|item| item.failure.is_none());
        waiting.or_else(|| self.with_id(id, false).chain(self.with_id(id, true)).next_back())
    }

    /// A sender's items that wait to be signed again, or were and have lost that nonce.
    pub fn open_of(&self, sender: &PublicKey) -> impl Iterator<Item = &Item> + use<'_> {
        let span = self.index.open.range((*sender, 0)..=(*sender, u64::MAX));
        span.filter_map(|(_, serial)| self.get(*serial))
    }

    pub fn with_token(&self, token: u64) -> Option<&Item> {
        let (_, serial) = self.index.by_token.range((token, 0)..=(token, u64::MAX)).next()?;
        self.get(*serial)
    }

    /// A sender's unmined items with these nonces, in order.
    pub fn of_sender(
        &self,
        sender: &PublicKey,
        nonces: std::ops::RangeInclusive<u64>,
    ) -> impl Iterator<Item = &Item> + use<'_> {
        let span = (*sender, *nonces.start(), 0)..=(*sender, *nonces.end(), u64::MAX);
        self.index.by_nonce.range(span).filter_map(|(.., serial)| self.get(*serial))
    }

    /// The item that keeps others from taking this nonce.
    pub fn holder(&self, sender: &PublicKey, nonce: u64) -> Option<&Item> {
        self.of_sender(sender, nonce..=nonce).find(|item| item.holds_nonce())
    }

    /// The mined ones from a height up, lowest first.
    pub fn mined_from(&self, height: u64) -> impl Iterator<Item = (&Item, Mined)> {
        let items =
            self.index.by_height.range((height, 0)..).filter_map(|(_, serial)| self.get(*serial));
        items.filter_map(|item| Some((item, item.mined?)))
    }

    /// The highest block that an item is mined in.
    pub fn last_block(&self) -> Option<BlockKey> {
        let (_, serial) = self.index.by_height.last()?;
        Some(self.get(*serial)?.mined?.block)
    }

    pub fn next_serial(&self) -> u64 {
        self.items.last_key_value().map_or(0, |(serial, _)| serial + 1)
    }

    /// Changes an item in memory, to be saved with the next line. It is only for changes that a
    /// start could work out again from the chain.
    pub fn update(&mut self, serial: u64, change: impl FnOnce(&mut Item)) {
        if let Some(mut item) = self.take(serial) {
            change(&mut item);
            if item.mined.is_some() && item.bytes() > KEPT_BYTES {
                item.transaction = None;
            }
            self.put(item);
        }
    }

    pub fn set_obstacle(&mut self, serial: u64, obstacle: Option<Obstacle>) {
        self.items.entry(serial).and_modify(|item| item.obstacle = obstacle);
    }

    /// Stores a new item, or one in place of that with its serial number. Unless that succeeds,
    /// nothing changes.
    pub fn store(&mut self, item: Item, tip: BlockKey) -> Result<(), NotTaken> {
        if !self.items.contains_key(&item.serial) {
            self.check_room(&item)?;
        }
        self.save(tip, Some((item.serial, Some(&item))))?;
        self.put(item);
        self.unsaved.clear();
        Ok(())
    }

    /// Removes an item. Unless that succeeds, nothing changes.
    pub fn discard(&mut self, serial: u64, tip: BlockKey) -> Result<(), NotTaken> {
        self.save(tip, Some((serial, None)))?;
        self.take(serial);
        self.unsaved.clear();
        Ok(())
    }

    /// Forgets the items that are well confirmed at `tip`. It saves if an item has failed, or if
    /// the file has fallen far behind the tip.
    pub fn reach(&mut self, tip: BlockKey) -> Result<(), NotTaken> {
        while let Some(&(height, serial)) = self.index.by_height.first() {
            let is_many = self.items.len() > MANY_ITEMS;
            let enough = if is_many { WELL_CONFIRMED_AMONG_MANY } else { WELL_CONFIRMED };
            if tip.height + 1 < height + enough {
                break;
            }
            self.take(serial);
        }
        let mut unsaved = self.unsaved.iter().filter_map(|serial| self.get(*serial));
        let has_failed = unsaved.any(|item| item.failure.is_some());
        let is_far = tip.height.abs_diff(self.saved_tip.height) >= UNSAVED_BLOCKS;
        if has_failed || (is_far && !(self.items.is_empty() && self.unsaved.is_empty())) {
            self.save(tip, None)?;
        }
        Ok(())
    }

    fn check_room(&self, item: &Item) -> Result<(), Rejection> {
        let bytes = self.index.unmined_bytes + item.bytes();
        Err(Rejection::DeferredFull(if self.index.unmined.len() >= MAX_UNMINED {
            format!("{MAX_UNMINED} transactions that are not mined")
        } else if self.items.len() >= MAX_ITEMS {
            format!("{MAX_ITEMS} transactions that are not well confirmed")
        } else if bytes > self.most_unmined_bytes {
            format!("{} MiB that are not mined", self.most_unmined_bytes >> 20)
        } else {
            return Ok(());
        }))
    }

    /// Appends one line with all that is unsaved, and with what the operator `asked` for: an item
    /// under a serial number, or none. That change is never part of a replacement of the file,
    /// since a replacement that reports failure may still have taken effect.
    fn save(&mut self, tip: BlockKey, asked: Option<(u64, Option<&Item>)>) -> Result<(), NotTaken> {
        let needed_bytes = 2 * self.index.bytes + ITEM_BYTES * self.items.len() as u64;
        let end = match self.file.end()? {
            Some(end) if end <= 2 * needed_bytes + SLACK_BYTES => end,
            _ => self.replace(tip)?,
        };
        let mut change = Change { tip, items: vec![], removed: vec![] };
        let unsaved =
            self.unsaved.iter().filter(|serial| asked.is_none_or(|(asked, _)| asked != **serial));
        for (serial, item) in unsaved.map(|&serial| (serial, self.get(serial))).chain(asked) {
            match item {
                Some(item) => change.items.push(item.clone()),
                None => change.removed.push(serial),
            }
        }
        self.file.append(end, &change)?;
        self.saved_tip = tip;
        self.unsaved.clear();
        Ok(())
    }

    /// Leaves the file as one line, so that no damage to it can pass for a torn append.
    pub fn close(mut self, tip: BlockKey) -> Result<(), NotTaken> {
        if self.file.is_appended { self.replace(tip).map(drop) } else { Ok(()) }
    }

    /// Writes all items as a new file, and returns its end.
    fn replace(&mut self, tip: BlockKey) -> Result<u64, NotTaken> {
        let all = Change { tip, items: self.all().cloned().collect(), removed: vec![] };
        let end = self.file.replace(&all)?;
        self.unsaved.clear();
        Ok(end)
    }

    fn put(&mut self, mut item: Item) {
        self.take(item.serial);
        item.debit =
            item.transaction.as_deref().and_then(|transaction| Debit::of(self.coin, transaction));
        self.index.set(&item, true);
        self.unsaved.insert(item.serial);
        self.items.insert(item.serial, item);
    }

    fn take(&mut self, serial: u64) -> Option<Item> {
        let item = self.items.remove(&serial)?;
        self.index.set(&item, false);
        self.unsaved.insert(serial);
        Some(item)
    }
}
