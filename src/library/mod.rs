//! The crate's public face: a node without ports, inside the caller's process.

mod view;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use view::View;

use crate::api::{Api, PushResult};
use crate::chain::{Opening, Source};
use crate::config::{self, GENESIS_FILE};
use crate::disk::{Dir, Mode};
use crate::error::StorageError;
use crate::execute::Network;
use crate::mempool::Instruction;
use crate::node::{Home, Lock, Node, Purpose};
use crate::protocol::{BlockId, ChainId, CheckedBlock, ContractId, Genesis, Transaction, TxId};
use crate::query::{self, Answer, Failure, FeedItem, Kind, Page, Status};
use crate::signal::Stop;
use crate::store::BLOCKS_DIR;

/// An open data directory, with the node's threads at work in it. It opens no port and has no
/// peers. Any number of threads may share it.
///
/// Dropping it closes it too, but only [`Chain::close`] tells whether that succeeded.
pub struct Chain {
    api: Api,
    // Dropped after `api`: the database closes only once its readers are gone.
    node: Closing,
}

struct Closing(Option<Node>);

impl Closing {
    fn close(&mut self) -> Answer<()> {
        self.0.take().map_or(Ok(()), Node::shut_down).map_err(failure)
    }
}

impl Drop for Closing {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            log::error!("{error}");
        }
    }
}

fn failure(error: anyhow::Error) -> Failure {
    let message = format!("{error:#}");
    let kind =
        error.downcast::<StorageError>().map_or(Kind::Invalid, |cause| Failure::from(cause).kind);
    kind.because(message)
}

fn lock(dir: &Dir) -> Answer<Lock> {
    let held = || Kind::Unavailable.because(format!("{} is in use", dir.root().display()));
    Lock::try_take(dir).map_err(failure)?.ok_or_else(held)
}

impl Chain {
    /// Makes a data directory for a network, and opens it. It never overwrites a chain.
    pub fn create(dir: impl AsRef<Path>, genesis: Genesis) -> Result<Self, Failure> {
        let (dir, refused) = (Dir::os(dir.as_ref()), |error| Kind::Invalid.because(error));
        let network = Arc::new(Network::new(genesis).map_err(refused)?);
        let home = Home::new(dir.clone(), Default::default(), network);
        home.network.genesis_block(&home.setup(&Stop::default()).vm)?.map_err(refused)?;
        dir.create_dir(".")?;
        let lock = lock(&dir)?;
        if dir.exists(GENESIS_FILE)? || !dir.list(BLOCKS_DIR)?.is_empty() {
            return Err(Kind::Conflict.because(format!("{} holds a chain", dir.root().display())));
        }
        dir.replace(GENESIS_FILE, Mode::Create, &config::pretty(&home.network.genesis))?;
        Self::start(Home::read(dir).map_err(failure)?, lock)
    }

    /// Opens a directory that [`Chain::create`] or `ting init` made, with the settings of its
    /// `config.json`, and recovers it if need be. Only one process at a time can.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self, Failure> {
        let home = Home::read(Dir::os(dir.as_ref())).map_err(failure)?;
        let lock = lock(&home.dir)?;
        Self::start(home, lock)
    }

    fn start(mut home: Home, lock: Lock) -> Answer<Self> {
        home.open_durability_log(&lock).map_err(failure)?;
        let purpose = Purpose::Command(Opening::Connect);
        let node = Node::start(&home, lock, purpose, Arc::default()).map_err(failure)?;
        Ok(Self { api: node.api().clone(), node: Closing(Some(node)) })
    }

    /// The network's id, which signatures cover.
    pub fn chain_id(&self) -> ChainId {
        self.api.setup.network.chain_id
    }

    /// The genesis program with this name.
    pub fn program(&self, name: &str) -> Option<ContractId> {
        self.api.setup.network.program(name)
    }

    /// Where the chain stands, with its warnings.
    pub fn status(&self) -> Status {
        self.api.status()
    }

    /// Checks and stores an encoded block, on any branch, and connects the best branch. Its parent
    /// must be stored. When this returns `Ok`, no crash loses the block.
    pub fn submit(&self, block: impl Into<Vec<u8>>) -> Result<PushResult, Failure> {
        let block =
            CheckedBlock::decode(block.into()).map_err(|error| Kind::Invalid.because(error))?;
        self.api.connect(block, Source::Imported, Duration::MAX)
    }

    /// Sends a transaction as the operator's, which needs no fee. When this returns `Ok`, no crash
    /// loses it. A signed one that cannot be paid is refused.
    pub fn send(&self, transaction: Transaction) -> Result<TxId, Failure> {
        Ok(self.api.obey(Instruction::Send(transaction.into()))?.id)
    }

    /// Mines one block from the mempool, and returns once it is connected.
    pub fn mine(&self) -> Result<BlockId, Failure> {
        Ok(self.api.mine()?.id)
    }

    /// The last commit.
    pub fn view(&self) -> Result<View<'_>, Failure> {
        Ok(View::new(self.api.reader.view()?, self))
    }

    /// Up to 100 steps of the way from the block `after` to the tip, or from genesis without one.
    /// If `after` is the tip, it waits up to `wait` for that to move.
    ///
    /// Go on after `block` of a connected item, and after `parent` of a disconnected one. A block
    /// whose branch is forgotten gives [`ErrorKind::NotFound`](crate::ErrorKind::NotFound).
    pub fn feed(&self, after: Option<BlockId>, wait: Duration) -> Result<Vec<FeedItem>, Failure> {
        let mut items = vec![];
        self.api.wait(wait, |_| {
            items = query::feed(&self.api.reader.view()?, after, &Page::default())?.items;
            Ok(!items.is_empty())
        })?;
        Ok(items)
    }

    /// Forces everything to disk, and releases the directory. If the node had stopped on a
    /// failure, this returns it.
    pub fn close(self) -> Result<(), Failure> {
        let Self { api, mut node } = self;
        drop(api);
        node.close()
    }
}
