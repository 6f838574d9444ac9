//! Whatever a node goes through, its own log passes.

use std::fs;
use std::sync::Arc;

use fastrand::Rng;
use rustix::process::Signal;
use serde_json::json;
use ting::internals::chain::{BlockRef, Opening, Source};
use ting::internals::disk::DurabilityLog;
use ting::internals::error::Result;
use ting::internals::repair;
use ting::internals::store::Append;

use super::{Log, logging_home, parse, real_log, refusal, text};
use crate::forge::Forge;
use crate::image::Image;
use crate::process::{Home, eventually};
use crate::rig::{self, Rig, knob};
use crate::sim_disk::{Fault, SimDisk};

/// The log of several processes on a simulated disk. They create the chain, fill segments, store
/// frames out of order, mark, reindex and compact, and end in a kill or a power cut,
/// or from seed 3 on also in a failure.
pub fn simulated_log(seed: u64, processes: usize) -> Log {
    let (mut forge, rng, home) = (Forge::dev(), &mut Rng::with_seed(seed), Home::empty());
    let mut settings = rig::window(3);
    settings.segment_bytes = 1_500;
    let (mut image, mut log) = (Image::default(), vec![]);
    for process in 0..processes {
        let (disk, file) = (SimDisk::new(image), home.scratch(&process.to_string()));
        if rng.bool() {
            settings.store.commit_interval = std::time::Duration::from_secs(rng.u64(..2) * 300);
        }
        let mut setup = rig::setup(&forge, &disk, &settings);
        setup.dir.create_dir(".").unwrap();
        setup.dir = setup.dir.with_log(Arc::new(DurabilityLog::open(file.clone().into()).unwrap()));
        let is_created = setup.dir.exists("chain.redb").unwrap();
        if seed > 2 && rng.u8(..3) == 0 {
            let at = disk.machine().operations + rng.u64(..if is_created { 400 } else { 90 });
            disk.machine().fault = Some(Fault { at, for_good: true, no_space: false });
        }
        let mut run = || -> Result<Option<Rig>> {
            match rng.u8(..8) {
                0 if is_created => return repair::compact(&setup).map(|_| None),
                1 if is_created => {
                    return repair::reindex(&setup, false, &mut |_, _, _| ()).map(|_| None);
                }
                _ => {}
            }
            let mut rig = Rig::with(setup.clone(), &disk, Opening::Connect, rng.u64(..))?;
            for _ in 0..rng.u8(1..4) {
                let parent = forge.chain_to(rig.tip()).into_iter().rev().nth(rng.usize(..2));
                let blocks = forge.grow(parent.unwrap_or(forge.genesis), rng.u64(2..5));
                rig.offer(&forge, &blocks, Source::Imported)?;
                rig.rest()?;
                if rng.u8(..4) == 0 {
                    _ = rig.chain.invalidate(BlockRef::Id(*blocks.last().unwrap()))?;
                    rig.rest()?;
                }
            }
            if rng.u8(..3) == 0 {
                return rig.close().map(|_| None);
            }
            let mut blocks = forge.grow(rig.tip(), rng.u64(..6));
            blocks.extend(forge.grow(rig.tip(), rng.u64(..3)));
            rng.shuffle(&mut blocks);
            let append = |&id: &_| Append { id, bytes: Arc::new(forge.bytes(id)) };
            rig.writer.take().unwrap().append(&blocks.iter().map(append).collect::<Vec<_>>())?;
            Ok(Some(rig))
        };
        // Whatever dropping it writes comes after the kill.
        let running = run();
        let has_failed = disk.machine().failures > 0;
        assert!(running.is_ok() || has_failed, "seed {seed}: {:?}", running.as_ref().err());
        log.extend(parse(&fs::read_to_string(file).unwrap()));
        image = disk.image();
        if has_failed || rng.bool() {
            image = image.lose_power(rng.u64(..));
        }
    }
    log
}

#[test]
fn the_log_of_any_history_passes_and_so_does_any_part_that_rotation_leaves() {
    for seed in 0..knob("AUDIT_SEEDS", 20) {
        let log = simulated_log(seed, 7);
        assert_eq!(refusal(&log), None, "seed {seed}:\n{}", text(&log));
        let created = log.iter().position(|line| line["site"] == "opening_blocks").unwrap();
        for first in (created..log.len()).step_by(3) {
            let refusal = refusal(&log[first..]).filter(|rule| !rule.contains("proves nothing"));
            assert_eq!(refusal, None, "seed {seed}:\n{}", text(&log[first..]));
        }
    }
}

#[test]
fn a_power_cut_may_take_the_last_lines_of_the_log_too() {
    for log in [real_log().1, simulated_log(1, 4), simulated_log(2, 4)] {
        let starts: Vec<_> = (0..log.len()).filter(|at| log[*at]["op"] == "start").collect();
        for pair in starts.windows(2) {
            for first_lost in pair[0] + 1..pair[1] {
                let log = [&log[..first_lost], &log[pair[1]..]].concat();
                assert_eq!(refusal(&log), None, "{}", text(&log));
            }
        }
    }
}

#[test]
fn the_report_says_what_was_covered_and_what_was_taken_on_trust() {
    let (home, log) = real_log();
    home.sh("ting backup copy; ting reindex; ting compact; ting mine 1");
    home.sh("grep -q reindex.redb data/durability.log");
    let report = home.json(&["audit", home.dir.join("durability.log").to_str().unwrap()]);
    assert_eq!(
        json!(
            ["ok", "starts", "frames", "marks", "transactions", "traced_lines"]
                .map(|key| &report[key])
        ),
        json!([true, 6, 20, 1, 2, 0])
    );
    let trusted = report["trusted"].to_string();
    assert!(trusted.contains("before the cursor") && trusted.contains("no trace"), "{trusted}");
    for first in 1..log.len() {
        let refusal = refusal(&log[first..]).filter(|rule| !rule.contains("proves nothing"));
        assert_eq!(refusal, None, "{}", text(&log[first..]));
    }
    let whole = fs::read_to_string(home.dir.join("durability.log")).unwrap();
    let torn = &whole[..whole.len() - 9];
    assert!(home.ok(&["audit", &home.write("torn.log", torn)]).contains("is torn"));
}

#[test]
fn a_log_of_the_first_release_is_refused_for_saying_too_little() {
    let start = json!({ "seq": 0, "thread": "main", "op": "start" });
    assert!(refusal(&[start]).unwrap().contains("0.1.0"));
}

/// A kill may have come between a rename there and its sync, and an append would then be lost.
#[test]
fn opening_syncs_the_directory_that_each_link_leads_to() {
    let home = logging_home();
    let put = |key| {
        let node = home.start(&[]);
        home.ok(&["kv", "put", key, "value"]);
        node.stop();
    };
    put("a");
    for name in ["chain.redb", "marks.json", "deferred.json"] {
        home.sh(&format!(
            "mkdir {name}.d; mv data/{name} {name}.d; ln -s $PWD/{name}.d/{name} data"
        ));
    }
    home.sh("rm data/durability.log");
    put("b");
    let log = parse(&fs::read_to_string(home.dir.join("durability.log")).unwrap());
    let before_ack = log.iter().take_while(|line| line["op"] != "ack");
    let synced = before_ack.filter(|line| line["site"] == "opening_directory");
    let synced: Vec<_> =
        synced.filter_map(|line| line["file"].as_str()?.rsplit('/').next()).collect();
    assert_eq!(synced, [".", "chain.redb.d", "marks.json.d", "deferred.json.d"]);
    assert_eq!(refusal(&log), None);
}

#[test]
fn a_node_that_only_follows_a_peer_acknowledges_each_block() {
    let (miner, follower) = (Home::dev(), logging_home());
    let mining = miner.configure(json!({ "p2p_listen": "127.0.0.1:0" })).start(&[]);
    miner.ok(&["mine", "40"]);
    let node = follower.start(&[]);
    follower.ok(&["peers", "add", &mining.logged_address("peers can connect to ").to_string()]);
    eventually("it has followed", || (follower.status()["height"] == 40).then_some(()));
    node.stop();
    assert!(follower.sh("ting audit data/durability.log").contains("40 acknowledgements"));
}

#[test]
fn sighup_reopens_the_log() {
    let home = logging_home();
    let (node, log, rotated) =
        (home.start(&[]), home.dir.join("durability.log"), home.scratch("rotated.log"));
    home.ok(&["mine", "2"]);
    fs::rename(&log, &rotated).unwrap();
    node.signal(Signal::HUP);
    eventually("the log is made again", || log.exists().then_some(()));
    home.ok(&["mine", "3"]);
    node.stop();
    let whole =
        home.write("whole.log", [fs::read(&rotated).unwrap(), fs::read(&log).unwrap()].concat());
    assert_eq!(
        [&rotated, log.to_str().unwrap(), &whole]
            .map(|file| home.json(&["audit", file])["frames"].clone()),
        [2, 3, 5]
    );
}
