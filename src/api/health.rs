//! Whether the node follows the chain. The status, the log, the metrics and `/readyz` all ask here.

use std::sync::atomic::Ordering;

use super::handle::Api;
use crate::config::reward_warning;
use crate::mempool::set_aside_warning;
use crate::protocol::MAX_CLOCK_LEAD_MS;
use crate::warning::{Cause, Warning};

/// Three times the longest that a step aims to take.
const STUCK_SECS: u64 = 120;

impl Api {
    pub fn warnings(&self) -> Vec<Warning> {
        let damage = self.shared.damage.lock().clone();
        let damage = damage.into_iter().chain(self.reader.blocks.unreadable().warning());
        let mut warnings = self.shared.chain.get().warnings.clone();
        warnings.extend(damage.map(|text| Cause::Damage.warning(text)));
        warnings.extend(self.outside_warnings());
        warnings.extend(self.shared.pool_warnings.read().iter().cloned().map(Warning::from));
        warnings
    }

    /// The warnings about the clock, the disk, files and peers. Unlike the others, no role logs
    /// them as it meets them.
    pub fn outside_warnings(&self) -> Vec<Warning> {
        let ran_at = self.roles.chain.ran_at.load(Ordering::Relaxed);
        let idle_secs = self.setup.clock.uptime().as_secs().saturating_sub(ran_at);
        let stuck = (idle_secs >= STUCK_SECS).then(|| {
            Cause::Stuck.warning(format!(
                "a step or a write has not ended for {idle_secs} s; see whether the disk hangs"
            ))
        });
        let mut warnings = Vec::from_iter(self.tip_ahead().map(|text| Cause::Clock.warning(text)));
        warnings.extend(stuck);
        warnings.extend(self.log_trouble().map(Warning::from));
        warnings.extend(self.shared.file_warnings.lock().iter().cloned().map(Warning::from));
        warnings.extend(self.shared.peers.listing.get().warnings.clone());
        warnings
    }

    /// Renews the warnings about files. That is too slow for every status, so the `watch` thread
    /// does it.
    pub fn look_at_files(&self) {
        let warning = |key| reward_warning(&self.setup.dir, &self.setup.network.genesis, key);
        let found = [
            self.shared.reward_to.and_then(warning),
            set_aside_warning(&self.setup.dir).unwrap_or_default(),
        ];
        *self.shared.file_warnings.lock() = found.into_iter().flatten().collect();
    }

    fn tip_ahead(&self) -> Option<String> {
        let lead_ms =
            self.shared.chain.get().tip_time_ms.saturating_sub(self.setup.clock.time_ms());
        (lead_ms > MAX_CLOCK_LEAD_MS).then(|| {
            format!(
                "the tip is dated {} s ahead of this machine's clock, so no new block is taken or mined. \
                 Set the clock; if it is right, `ting invalidate` the first block that is dated too late",
                lead_ms / 1000
            )
        })
    }

    /// The node can do without its durability log, so a low disk there stops nothing.
    fn log_trouble(&self) -> Option<String> {
        let (dir, reserve) = (&self.setup.dir, self.setup.settings.min_free_bytes);
        let log = dir.log()?;
        log.failure().or_else(|| {
            let space = dir.at("").space(log.path()).ok().filter(|_| log.path().is_file())?;
            let is_apart = dir.space(".").is_ok_and(|own| own.device != space.device);
            let (mib, path) = (space.free_bytes >> 20, log.path().display());
            let is_low = is_apart && space.free_bytes < reserve;
            is_low.then(|| format!("low disk: {mib} MiB are free for {path}"))
        })
    }

    /// Why a block mined now would begin a branch that no other node follows.
    pub fn wrong_clock(&self) -> Option<String> {
        let listing = self.shared.peers.listing.get();
        let is_slow_clock = |it: &&Warning| listing.slow_clock && it.cause == Some(Cause::Clock);
        let of_peers = listing.warnings.iter().find(is_slow_clock);
        self.tip_ahead().or(of_peers.map(|warning| warning.text.clone()))
    }

    /// Whether the tip is within one block of the best header and, if peers are configured, one of
    /// them has been heard from since the start.
    pub fn is_caught_up(&self) -> bool {
        let (unheard, chain) = (self.shared.peers.listing.get().unheard, self.shared.chain.get());
        !unheard && !chain.behind && chain.replay.is_none()
    }

    /// Why the node is not ready, if it is not.
    pub fn unready(&self) -> Option<String> {
        let causes = self.warnings().into_iter().filter(|warning| warning.cause.is_some());
        let behind = (!self.is_caught_up()).then(|| "the node is catching up".into());
        let reasons: Vec<_> = causes.map(|warning| warning.text).chain(behind).collect();
        (!reasons.is_empty()).then(|| reasons.join("; "))
    }
}
