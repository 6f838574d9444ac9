//! The `miner` role: grinding a template. A mined block enters the chain like any other.

use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::api::{Api, PoolCommand, PushResult};
use crate::chain::Source;
use crate::config::{Config, DEV_NETWORK};
use crate::programs::coin;
use crate::protocol::{Block, CheckedBlock, Genesis, check_clock};
use crate::query::{Answer, Kind};
use crate::store::BlockKey;

/// The nonces that are tried between looks at the tip: a few milliseconds of hashing.
const ATTEMPTS: u64 = 1 << 14;
/// A template is made again after this long, for a fresh time, and sooner for a new transaction.
const TEMPLATE_LIFE: Duration = Duration::from_secs(10);
const TEMPLATE_LIFE_WITH_NEWS: Duration = Duration::from_secs(1);

pub struct Miner {
    api: Api,
    /// Why this node may not mine.
    objection: Option<String>,
}

/// Why a node with this configuration may not mine, if it may not.
pub fn objection(config: &Config, genesis: &Genesis) -> Option<String> {
    let problem = match config.reward_to {
        None if genesis.name != DEV_NETWORK => {
            "mining on this network needs a key to reward".into()
        }
        Some(key) if !key.can_have_an_owner() => {
            format!("{key} is no public key, so nobody could spend its rewards, or anybody could")
        }
        _ => return None,
    };
    Some(format!(
        "{problem}: set reward_to in config.json to the public key that `ting key new` prints"
    ))
}

impl Miner {
    pub fn new(api: Api, config: &Config) -> Self {
        Self { objection: objection(config, &api.setup.network.genesis), api }
    }

    /// A template on the best branch, once the tip has settled on it.
    fn template(&self) -> Answer<Block> {
        if let Some(objection) = &self.objection {
            return Err(Kind::Invalid.because(objection));
        }
        self.api.wait(Duration::MAX, |chain| Ok(!chain.moving && chain.replay.is_none()))?;
        if let Some(problem) = self.api.wrong_clock() {
            return Err(Kind::Conflict.because(problem));
        }
        let block = self.api.ask(&self.api.roles.mempool, PoolCommand::Template)?;
        check_clock(&block.header, self.api.setup.clock.time_ms()).map_err(|error| {
            Kind::Conflict.because(format!("no other node would take the next block: {error}"))
        })?;
        Ok(block)
    }

    /// Mines one block for whoever holds `asker`, and gives up when they have gone.
    pub fn mine_for(&self, asker: Weak<()>) -> Answer<BlockKey> {
        let api =
            Api { has_left: Some(Arc::new(move || asker.strong_count() == 0)), ..self.api.clone() };
        let miner = Self { api, objection: self.objection.clone() };
        loop {
            miner.api.check_wanted()?;
            if let Some(block) = miner.mine(miner.template()?)? {
                return Ok(block);
            }
        }
    }

    /// Grinds a template and connects the block. `None` if the template went stale first.
    fn mine(&self, mut block: Block) -> Answer<Option<BlockKey>> {
        let (shared, clock) = (&self.api.shared, &self.api.setup.clock);
        let (began, arrivals) = (clock.uptime(), shared.pool.read().arrivals());
        // From a fixed nonce, a block mined after `invalidate` could be the marked one again.
        block.header.nonce = u128::from(clock.time_ms()) << 64 | began.as_nanos();
        while !block.header.grind(ATTEMPTS) {
            self.api.check_wanted()?;
            let has_news = shared.pool.read().arrivals() != arrivals;
            let life = if has_news { TEMPLATE_LIFE_WITH_NEWS } else { TEMPLATE_LIFE };
            let has_moved = shared.chain.get().metadata.tip.id != block.header.parent;
            if has_moved || clock.uptime() > began + life {
                return Ok(None);
            }
        }
        if self.api.reader.view()?.metadata.tip.id != block.header.parent {
            return Ok(None);
        }
        let block = CheckedBlock::new(block).map_err(|error| Kind::Storage.because(error))?;
        let key = BlockKey::of(&block.header, block.id());
        let result = self.api.connect(block, Source::Mined, Duration::MAX)?;
        Ok((result == PushResult::Connected).then_some(key))
    }

    /// One round of continuous mining. Returns how long it is until the next block is due.
    pub fn mine_if_due(&self) -> Answer<Duration> {
        let pause = self.pause()?;
        if !pause.is_zero() && self.api.shared.pool.read().is_empty() {
            return Ok(pause);
        }
        let template = self.template()?;
        let claim = self.api.setup.network.coin().map(coin::claim_reward);
        let is_empty = template.transactions.iter().all(|mined| Some(mined) == claim.as_ref());
        if !pause.is_zero() && is_empty {
            return Ok(pause);
        }
        self.mine(template).map(|_| Duration::ZERO)
    }

    /// How long continuous mining waits before a block that has no transaction to take. A fixed
    /// target sets no pace, so the block interval does.
    fn pause(&self) -> Answer<Duration> {
        let genesis = &self.api.setup.network.genesis;
        if genesis.half_life_ms != 0 {
            return Ok(Duration::ZERO);
        }
        let view = self.api.reader.view()?;
        let tip_time_ms = view.header(&view.metadata.tip)?.header.time_ms;
        let due_ms = tip_time_ms.saturating_add(genesis.block_interval_ms);
        Ok(Duration::from_millis(due_ms.saturating_sub(self.api.setup.clock.time_ms())))
    }
}
