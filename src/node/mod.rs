//! The threads: one short loop for each role, and the order in which they start and stop.

mod home;
mod limits;
mod listeners;
mod outputs;
mod roles;
mod threads;

use std::sync::Arc;

use anyhow::{Context, Result};
use crossbeam::channel::{Sender, bounded};
pub use home::{Home, LOCK_FILE, Lock};
pub use limits::check_memory;
pub use threads::is_interruption;
use threads::{Thread, Threads};

use crate::api::{Api, Peers, Roles, Shared};
use crate::chain::{self, Opening, Role, Workers};
use crate::mempool::Mempool;
use crate::miner::{self, Miner};

use crate::signal::Stop;
use crate::store::Store;

/// How many commands may wait for a role.
const QUEUE: usize = 16;

/// What a node is started for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To listen on its sockets until it is stopped.
    Serve,
    /// To answer the requests of this process, with no port opened.
    Command(Opening),
}

/// A running node. [`Node::shut_down`] ends it.
pub struct Node {
    api: Api,
    /// The listeners, `miner` and `replay`: all that gives the chain work.
    feeders: Threads,
    /// Dropping this lets `chain` make its last commit.
    last_commit: Sender<()>,
    chain: Thread<Store>,
    /// `blockfile`, and the roles that only read.
    others: Threads,
    lock: Lock,
}

impl Node {
    pub fn start(home: &Home, lock: Lock, purpose: Purpose, stop: Arc<Stop>) -> Result<Self> {
        let config = &home.config;
        let continuous = purpose == Purpose::Serve && config.mine;
        if let Some(objection) =
            miner::objection(config, &home.network.genesis).filter(|_| continuous)
        {
            anyhow::bail!(objection);
        }
        // A port in use should be found before the chain is opened, which can take a while.
        let ports =
            (purpose == Purpose::Serve).then(|| listeners::Ports::bind(home)).transpose()?;
        let opening =
            if let Purpose::Command(opening) = purpose { opening } else { Opening::Connect };
        let setup = home.setup(&stop);
        let (mut chain, writer) = threads::run("chain", || chain::open(setup.clone(), opening))?;
        let reader = chain.reader().clone();
        let mempool =
            threads::run("mempool", || Mempool::open(setup.clone(), reader.clone(), config))?;

        let peers = Peers::open(&setup, config)?;

        let (mut role, mailbox, Workers { appends, synced, replayed }) =
            Role::new(&mut chain, opening, stop.clone())?;
        let (mempool_sender, pool_commands) = bounded(QUEUE);
        let (miner_sender, mine_commands) = bounded(QUEUE);
        let (last_commit, feeders_done) = bounded::<()>(0);
        let shared = Arc::new(Shared {
            serving: purpose == Purpose::Serve,
            stop: stop.clone(),
            chain: mailbox.summary.clone(),
            pool: mempool.pool(),
            pool_changed: Default::default(),
            peers,
            own_votes: config.votes.into(),
            min_fee: config.min_fee(&setup.network.genesis),
            reward_to: config.reward_to,
            file_warnings: Default::default(),
            pool_warnings: mempool.warnings(),
            replay_height: Default::default(),

            damage: Default::default(),
        });
        let roles = Roles { chain: mailbox, mempool: mempool_sender, miner: miner_sender };
        let api = Api { setup, reader, shared, roles, has_left: None };

        api.look_at_files();

        let requester = stop.clone();
        let chain = Thread::spawn("chain", &stop, move || {
            role.run(&mut chain).context("the chain stopped")?;
            requester.request();
            _ = feeders_done.recv();
            role.finish(&mut chain).context("the last commit failed")?;
            Ok(chain.into_store())
        })?;
        let mut node = Self {
            feeders: Threads::new(&api),
            others: Threads::new(&api),
            api,
            last_commit,
            chain,
            lock,
        };
        let miner = Miner::new(node.api.clone(), config);
        let started = (|| {
            node.others.spawn("blockfile", move |_| roles::blockfile(writer, &appends, &synced))?;
            node.others.spawn("watch", |api| roles::watch(&api))?;
            node.others.spawn("flusher", |api| roles::flusher(&api))?;
            node.others
                .spawn("mempool", move |api| roles::mempool(mempool, &pool_commands, &api))?;
            ports.map(|ports| ports.serve(home, &mut node.feeders)).transpose()?;
            node.feeders.spawn("miner", move |api| {
                roles::miner(&miner, continuous, &mine_commands, &api)
            })?;
            node.feeders.spawn("replay", move |api| roles::replay(&replayed, &api))
        })();
        match started {
            Ok(()) => Ok(node),
            Err(error) => node.shut_down().and(Err(error)),
        }
    }

    pub fn api(&self) -> &Api {
        &self.api
    }

    /// Stops every thread, forces everything, closes the database and releases the directory.
    /// The error is that of the first role that failed.
    pub fn shut_down(self) -> Result<()> {
        let Self { api, feeders, last_commit, chain, others, lock } = self;
        api.shared.stop.request();
        let fed = feeders.join();
        drop(last_commit);
        let store = chain.join();
        let read = others.join();
        drop(api);
        // A failed append is the cause, and the chain's stop only its effect.
        let closed = store.and_then(|store| Ok(store.close()?));
        drop(lock);
        read.and(closed).and(fed)
    }
}
