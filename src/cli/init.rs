//! `ting init`.

use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use serde_json::{Map, Value, json};

use super::args::Init;
use super::output::Fields;
use super::{Context, keys};
use crate::chain;
use crate::clock::{Clock, SystemClock};
use crate::config::{self, CONFIG_FILE, Config, DEV_NETWORK, GENESIS_FILE, key_file, list_keys};
use crate::disk::{Dir, Mode};
use crate::execute::{Network, dev_genesis, production_genesis};
use crate::node::{Home, Lock};
use crate::protocol::{Genesis, MAX_CLOCK_LEAD_MS};
use crate::signal::Stop;
use crate::store::{BLOCKS_DIR, DATABASE_FILE};

pub fn init(context: &Context, args: &Init) -> Result<()> {
    let Home { dir, network, config: Config { reward_to, .. }, .. } = make(context, args)?;
    let is_rewarded =
        |name: &String| reward_to.is_some() && keys::public(&dir, name).ok() == reward_to;
    let rewarded = list_keys(&dir)?.into_iter().find(is_rewarded).map(|name| key_file(&name));
    let back_up = rewarded.transpose()?.map(|file| dir.path(file).display().to_string());
    let root = dir.root().display().to_string();
    let report = json!({ "back_up": back_up, "datadir": root, "network": network.genesis.name, "chain_id": network.chain_id, "reward_to": reward_to });
    let next = format!("hand {} to whoever joins", dir.path(GENESIS_FILE).display());
    let fields = Fields::default()
        .add("data directory", root)
        .add("network", &network.genesis.name)
        .add("chain id", network.chain_id)
        .add_all("reward to", reward_to)
        .add_all("back up", back_up.map(|file| file + ", the only way to spend the rewards"))
        .add_all("next", args.new_network.is_some().then_some(next));
    context.output.report(&report, |_| fields.end())
}

/// Everything is checked before anything is written, and `genesis.json` is written before the
/// chain, so that `ting run` finishes what a crash interrupted.
pub(super) fn make(context: &Context, args: &Init) -> Result<Home> {
    let dir = &context.dir;
    let mut genesis = starting_genesis(context, args)?;
    for setting in &args.set {
        genesis = set(&genesis, setting).with_context(|| format!("--set {setting}"))?;
    }
    let refused = "no network can start from this genesis";
    let network = Arc::new(Network::new(genesis).context(refused)?);
    let mut home =
        Home::new(dir.clone(), config::read(dir, CONFIG_FILE)?.unwrap_or_default(), network);
    let setup = home.setup(&Stop::default());
    home.network.genesis_block(&setup.vm)?.context(refused)?;
    if home.network.genesis.time_ms > SystemClock.time_ms().saturating_add(MAX_CLOCK_LEAD_MS) {
        log::warn!(
            "the genesis time_ms lies in the future: until then, other nodes refuse this network's blocks"
        );
    }
    // This bound is in 1973 as milliseconds, and thousands of years away as seconds.
    if (1..100_000_000_000).contains(&home.network.genesis.time_ms) {
        log::warn!("the genesis time_ms looks like seconds, and is taken as milliseconds");
    }

    check_unused(dir, &home.network.genesis)?;
    dir.create_dir(".")?;
    let _lock = Lock::try_take(dir)?
        .ok_or_else(|| anyhow!("{} is locked by another ting process", dir.root().display()))?;
    check_unused(dir, &home.network.genesis)?;
    home.config = write_config(&home, args)?;
    dir.replace(GENESIS_FILE, Mode::Create, &config::pretty(&home.network.genesis))?;
    chain::create(&setup)?;
    Ok(home)
}

fn starting_genesis(context: &Context, args: &Init) -> Result<Genesis> {
    Ok(match (&args.new_network, &args.genesis) {
        (Some(name), _) => {
            ensure!(
                name != DEV_NETWORK && !name.trim().is_empty(),
                "a new network needs a name, other than {DEV_NETWORK:?}"
            );
            production_genesis(name.clone(), SystemClock.time_ms())
        }
        (_, Some(file)) => config::parse(&context.read_input(file, config::MAX_FILE_BYTES)?)
            .map_err(|cause| anyhow!("{}: {cause}", file.display()))?,
        _ => dev_genesis(),
    })
}

/// Fails if the directory holds a chain. A `genesis.json` alone is no obstacle, if it is this
/// genesis.
fn check_unused(dir: &Dir, genesis: &Genesis) -> Result<()> {
    let other_genesis =
        config::read::<Genesis>(dir, GENESIS_FILE)?.is_some_and(|found| found != *genesis);
    let used = other_genesis || dir.length(DATABASE_FILE)? > 0 || !dir.list(BLOCKS_DIR)?.is_empty();
    ensure!(
        !used,
        "{} already holds a chain, which `ting init` never overwrites; use another --datadir",
        dir.root().display()
    );
    Ok(())
}

/// Applies one `KEY=VALUE`. The value is a number or a string, as the field is.
fn set(genesis: &Genesis, setting: &str) -> Result<Genesis> {
    let (key, text) = setting.split_once('=').context("expected KEY=VALUE")?;
    let mut json = serde_json::to_value(genesis)?;
    let pointer = format!("/{}", key.trim().replace('.', "/"));
    match json.pointer_mut(&pointer) {
        Some(field @ Value::Number(_)) => {
            *field = text.trim().parse::<u64>().context("expected a whole number")?.into()
        }
        Some(field @ Value::String(_)) => *field = text.into(),
        _ => bail!(
            "the keys are protocol, name, time_ms, target, block_interval_ms, half_life_ms, epoch_blocks, \
             fork_margin_percent, and limits.compute, .state, .data and .growth"
        ),
    }
    Ok(serde_json::from_value(json)?)
}

/// Adds the peers and the reward key to whatever `config.json` has already.
fn write_config(home: &Home, args: &Init) -> Result<Config> {
    let found: Option<Map<String, Value>> = config::read(&home.dir, CONFIG_FILE)?;
    let mut json = found.clone().unwrap_or_default();
    if !args.peer.is_empty() {
        let new = args.peer.iter().filter(|peer| !home.config.peers.contains(peer));
        json.insert("peers".into(), json!(home.config.peers.iter().chain(new).collect::<Vec<_>>()));
    }
    if home.network.genesis.name != DEV_NETWORK && home.config.reward_to.is_none() {
        let key = match list_keys(&home.dir)?.iter().any(|name| name == keys::DEFAULT_KEY) {
            true => keys::public(&home.dir, keys::DEFAULT_KEY)?,
            false => keys::create(&home.dir, keys::DEFAULT_KEY)?,
        };
        json.insert("reward_to".into(), json!(key));
    }
    if found.as_ref() != Some(&json) {
        home.dir.replace(CONFIG_FILE, Mode::Create, &config::pretty(&json))?;
    }
    Ok(serde_json::from_value(json.into())?)
}
