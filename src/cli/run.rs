//! `ting run` and `ting stop`.

use anyhow::{Result, bail, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::Context;
use super::args::Init;
use super::connection::{Holder, POLL_INTERVAL, holder};
use crate::api::{Public, Request};
use crate::config::GENESIS_FILE;
use crate::control::Client;
use crate::node::{Lock, Node, Purpose, check_memory, is_interruption};
use crate::store::{DATABASE_FILE, closed_cleanly};

pub fn run(context: &Context, mine: bool) -> Result<()> {
    super::logs::detach()?;
    let stop = &context.stop;
    // The flag interrupts the opening of the node, which may take long. Once the node runs, the
    // iterator wakes this thread.
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, stop.flag.clone())?;
    }
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    let handle = signals.handle();
    let _wake = stop.bell.listen(move || handle.close());

    let root = context.dir.root().display();
    if context.is_default_dir && !context.dir.exists(GENESIS_FILE)? {
        super::init::make(context, &Init::default())?;
    }
    let mut home = context.home()?;
    home.config.mine |= mine;
    check_memory(&home.config)?;
    let Holder::Us(lock) = holder(context)? else {
        bail!(
            "a node is already running in {root}, and holds its lock; stop it with `ting stop`, or use another --datadir"
        );
    };
    // The usual soft limit of 1,024 descriptors would leave few for HTTP clients.
    let descriptors = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors });

    let (version, network) = (env!("CARGO_PKG_VERSION"), &home.network.genesis.name);
    log::info!("ting {version} opens {root}, on network {network:?}");
    let durability_log = home.open_durability_log(&lock)?;
    let node = match Node::start(&home, lock, Purpose::Serve, stop.clone()) {
        Err(error) if stop.is_requested() && is_interruption(&error) => return Ok(()),
        node => node?,
    };
    log::info!("ready, with the tip at {}", node.api().shared.chain.get().metadata.tip);
    notify(NotifyState::Ready);
    for _hangup in signals.forever().take_while(|&signal| signal == SIGHUP) {
        if let Some(Err(error)) = durability_log.as_ref().map(|log| log.reopen()) {
            log::warn!("{error}");
        }
    }
    log::info!("stopping");
    notify(NotifyState::Stopping);
    node.shut_down()?;
    log::info!("stopped, with everything forced to disk");
    Ok(())
}

/// Tells systemd, if that started the node.
fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        log::warn!("cannot notify the service manager at NOTIFY_SOCKET: {error}");
    }
}

pub fn stop(context: &Context) -> Result<()> {
    let (dir, root) = (&context.dir, context.dir.root().display());
    // A config.json that was edited badly since the start must not keep the node from stopping.
    ensure!(dir.exists(".")?, "no node is running in {root}, which does not exist");
    let mut node = context.running_node("")?;
    node.request(Request::Stop)?;
    // A stopping node refuses every request, so one that answers is a new one, started by a
    // supervisor.
    let answers = || match Client::connect(dir) {
        Ok(Some(mut node)) => node.ask(&Request::Public(Public::Status)).is_ok(),
        _ => false,
    };
    while !answers() {
        if let Some(_lock) = Lock::try_take(dir)? {
            ensure!(
                closed_cleanly(dir, DATABASE_FILE.as_ref())?,
                "the node stopped, but not cleanly; see its log. The next start recovers"
            );
            break;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    context.output.report(&serde_json::json!({ "stopped": true }), |_| "stopped".into())
}
