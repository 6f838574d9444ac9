//! The node's figures, as Prometheus text.
//!
//! There are only gauges and histograms. Those read the same in OpenMetrics, which the library
//! writes, and in the older format that many tools still expect; counters do not.

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use crate::api::Api;
use crate::error::Result;
use crate::query::{Answer, Kind};
use crate::store::{segment_name, segment_numbers};
use crate::warning::Cause;

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub fn text(api: &Api) -> Answer<String> {
    let mut registry = Registry::with_prefix("ting");
    for (name, help, value) in chain(api).into_iter().chain(resources(api)?) {
        registry.register(name, help, ConstGauge::new(value as f64));
    }

    let info = Family::<[(&str, String); 2], Gauge>::default();
    let version = ("version", env!("CARGO_PKG_VERSION").into());
    info.get_or_create(&[version, ("chain_id", api.setup.network.chain_id.to_string())]).set(1);
    registry.register("build_info", "The release and the chain, as labels", info);

    let (causes, warnings) = (Family::<[(&str, &str); 1], Gauge>::default(), api.warnings());
    for &cause in <Cause as strum::VariantArray>::VARIANTS {
        let holds = warnings.iter().any(|warning| warning.cause == Some(cause));
        causes.get_or_create(&[("cause", cause.into())]).set(holds.into());
    }
    let help = "1 for each cause of a warning that keeps the node from being ready";
    registry.register("not_ready", help, causes);

    let meters = &api.setup.meters;
    for (name, help, histogram) in [
        ("fsync_seconds", "Syncs of files and directories", &meters.syncs),
        ("forced_commit_seconds", "Database commits forced to disk", meters.commits(true)),
        ("unforced_commit_seconds", "Database commits left in memory", meters.commits(false)),
        ("reorganization_blocks", "Blocks replaced by a reorganization", &meters.reorganizations),
    ] {
        registry.register(name, help, histogram.clone());
    }

    let mut text = String::new();
    encode(&mut text, &registry).map_err(|error| Kind::Storage.because(error))?;
    Ok(text)
}

/// A gauge's name, help and value.
type Reading = (&'static str, &'static str, u64);

fn chain(api: &Api) -> Vec<Reading> {
    let (status, chain) = (api.status(), api.shared.chain.get());
    let durability = status.durability;
    let unforced_age =
        if durability.unforced_commits == 0 { 0 } else { durability.seconds_since_forced };
    let tip_age = api.setup.clock.time_ms().saturating_sub(chain.tip_time_ms) / 1000;
    vec![
        ("height", "The tip's height", status.height),
        ("best_header_height", "The best header's height", status.best_header_height),
        ("tip_age_seconds", "How long ago the tip is dated", tip_age),
        ("caught_up", "1 while the node is ready", api.unready().is_none().into()),
        ("settled_height", "The highest settled block", status.settled_height),
        ("undo_pruned_height", "The highest block without undo data", status.undo_pruned),
        ("held_headers", "Index entries in memory", status.held_headers),
        ("branches", "Branches, the canonical one included", chain.branches),
        ("replaying", "1 while a replay runs", status.replaying.is_some().into()),
        ("records", "Records in the state", status.records),
        ("warnings", "Warnings in the status", status.warnings.len() as u64),
        ("storing", "0 while the disk is too full to store blocks", chain.storing.into()),
        ("forced_height", "The tip's height at the last forced commit", durability.forced_height),
        ("unforced_commits", "Commits since the last forced one", durability.unforced_commits),
        ("unforced_age_seconds", "Time since the last force, if commits wait", unforced_age),
        ("peers", "Connected peers", status.peers),
        ("mempool_transactions", "Transactions in the mempool", status.mempool),
    ]
}

fn resources(api: &Api) -> Result<Vec<Reading>> {
    let (dir, settings) = (&api.setup.dir, &api.setup.settings);
    let lengths = segment_numbers(dir)?.into_iter().map(|file| dir.length(segment_name(file)));
    let segments = lengths.sum::<Result<u64>>()?;
    let database = dir.length(&settings.store.file)?;
    let free = dir.space(api.setup.least_spare()?.1)?.free_bytes;
    let cache_limit = settings.store.cache_bytes as u64;
    let (blocks, programs) = (api.reader.blocks.cached().1, api.setup.vm.cached_bytes());
    let meters = &api.setup.meters;
    Ok(vec![
        ("block_cache_bytes", "Blocks kept in memory", blocks as u64),
        ("program_cache_bytes", "Decoded programs kept in memory", programs as u64),
        ("db_cache_limit_bytes", "The most state that is cached", cache_limit),
        ("database_bytes", "The length of chain.redb", database),
        ("block_files_bytes", "The length of all block files", segments),
        ("disk_free_bytes", "Free space on the fullest disk that is written", free),
        ("disk_reserve_bytes", "The free space below which storing stops", settings.min_free_bytes),
        ("http_connections", "Open HTTP connections", meters.http_connections.get() as u64),
        ("http_buffered_bytes", "Held for HTTP clients", meters.http_buffered_bytes.get() as u64),
    ])
}
