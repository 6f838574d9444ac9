//! Power cuts on real filesystems, each on a loop device of its own. `tools/power-test` runs these.
//!
//! `TING_SEED` fixes the load, and how far into it each cut is aimed. Where one lands is up to the
//! machine. A broken promise is an `Err`, and a fault of the test itself is a panic.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use crossbeam::channel::{Sender, unbounded};
use fastrand::Rng;
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::{Value, json};
use ting::internals::protocol::{BlockId, CheckedBlock};
use ting::programs::kv::Op;

use crate::forge::put;
use crate::mounts::Mounts;
use crate::process::{Home, Ran, Running, eventually, try_request};
use crate::served::{Served, parse};

/// No activity takes this long.
const HANG: Duration = Duration::from_secs(120);

fn make_filesystem(home: &Home, filesystem: &str, place: &str) {
    home.sh(&format!(
        "truncate -s 1G {place}.image; mkfs.{filesystem} -q {place}.image; mkdir {place}; mount {place}.image {place}"
    ));
}

fn init_on(home: &Home, filesystem: &str) {
    make_filesystem(home, filesystem, "data");
    home.sh("ting init");
    home.configure(
        json!({ "rest_listen": "127.0.0.1:0", "p2p_listen": null, "min_free_disk_mib": 0 }),
    );
    home.sh("ting key new; ting key new shop");
    let key = home.json(&["key", "show"])["public_key"].clone();
    home.configure(json!({ "reward_to": key })).sh("sync -f data");
}

/// What was acknowledged.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Ack {
    /// With all of its ancestors.
    Block(BlockId),
    Mark,
    Payment,
    Backup,
}

/// What a whole activity takes.
#[derive(Clone, Copy)]
struct Extent {
    time: Duration,
    commits: usize,
}

/// When the power is cut.
#[derive(Clone, Copy, PartialEq)]
enum Aim {
    /// After a share of the time.
    Time,
    /// After a share of the commits, which come in bursts that the clock would seldom hit.
    Commits,
    /// Right after an answer, before a later sync can make up for one that was left out.
    Answer,
}

/// A node that loses power, and a reference node that never does.
struct Machine {
    home: Home,
    reference: Served,
    /// Where the filesystems are mounted.
    places: &'static str,
    syncs: bool,
    rng: Rng,
    /// Until this is known, the cut waits for the end of the activity.
    whole: Option<Extent>,
    /// The acknowledged blocks that were found after a cut.
    kept: BTreeSet<BlockId>,
    /// The acknowledged marks, payments and backups that were.
    others_kept: usize,
    paid: usize,
    /// The cuts that came in the middle of the activity.
    midway: usize,
}

impl Drop for Machine {
    fn drop(&mut self) {
        drop(Mounts(&self.home, self.places));
    }
}

impl Machine {
    fn new(filesystem: &str, activity: &Activity, syncs: bool, rng: Rng) -> Self {
        let reference = Served::with(json!({ "p2p_listen": "127.0.0.1:0" }));
        let machine = Self {
            home: Home::empty(),
            reference,
            places: activity.places,
            syncs,
            rng,
            whole: None,
            kept: BTreeSet::new(),
            others_kept: 0,
            paid: 0,
            midway: 0,
        };
        let home = &machine.home;
        init_on(home, filesystem);
        activity.places.split(' ').skip(1).for_each(|at| make_filesystem(home, filesystem, at));
        // The log is on another disk, so it tells how far the node had come. Some reorganizations
        // go deeper than the window, and need a replay.
        home.configure(json!({ "durability_log": home.scratch("log"), "undo_window": 120 }));
        if activity.has_peer {
            let peer = machine.reference.node.logged_address("peers can connect to ");
            home.configure(json!({ "peers": [peer] }));
        }
        home.sh("sync -f data");
        machine
    }

    /// Starts the command whose syncs are on trial.
    fn spawn(&self, args: &[&str]) -> Running {
        let mut command = self.home.command(args);
        if !self.syncs {
            command.env("LD_PRELOAD", "libeatmydata.so");
        }
        Running::spawn(command, self.home.scratch("").as_ref())
    }

    fn grow(&mut self, mut parent: BlockId, count: usize) -> Vec<BlockId> {
        let (rng, forge) = (&mut self.rng, &mut self.reference.forge);
        let block = |_| {
            let op = |_| match rng.u8(..10) {
                0 => Op::Delete { key: vec![rng.u8(..40)] },
                1 => Op::Add { key: "sum".into(), amount: 1 },
                _ => put([rng.u8(..40)], vec![rng.u8(..); rng.usize(..1_000)]),
            };
            parent = forge.child(parent, &(0..8).map(op).collect::<Vec<_>>());
            parent
        };
        (0..count).map(block).collect()
    }

    /// Cuts the power at some moment of `work`, kills the node and the client that writes beside it,
    /// and mounts the disks again. Returns what had been acknowledged.
    fn cut_power_during(
        &mut self,
        node: Running,
        client: Option<&Mutex<Running>>,
        work: impl FnOnce(&Home, &Sender<Ack>) -> Result<()> + Send,
    ) -> Vec<Ack> {
        let (home, (sender, heard)) = (&self.home, unbounded());
        let share = self.rng.f64();
        let aim = self.rng.choice([Aim::Time, Aim::Commits, Aim::Commits, Aim::Answer]).unwrap();
        let commits = || {
            memchr::memmem::find_iter(&fs::read(home.scratch("log")).unwrap(), b"\"commit\"")
                .count()
        };
        let before = commits();
        // Started beforehand, or a sync under way would be over by the time of the shutdown.
        let switch = |place| {
            let mut xfs_io = Command::new("xfs_io");
            xfs_io.args(["-x", &home.scratch(place)]).stdin(Stdio::piped()).stdout(Stdio::null());
            xfs_io.spawn().unwrap()
        };
        let mut switches: Vec<_> = self.places.split(' ').map(switch).collect();

        let acks = std::thread::scope(|scope| {
            let began = Instant::now();
            let worker = scope.spawn(move || (work(home, &sender), began.elapsed()));
            let (whole, mut acks) = (self.whole, vec![]);
            let is_due = |whole: Extent| match aim {
                Aim::Commits => (commits() - before) as f64 >= whole.commits as f64 * share,
                Aim::Time | Aim::Answer => began.elapsed() >= whole.time.mul_f64(share),
            };
            while !worker.is_finished() && !whole.is_some_and(is_due) && began.elapsed() < HANG {
                std::thread::sleep(Duration::from_micros(100));
            }
            if aim == Aim::Answer {
                acks.extend(heard.try_iter());
                // With a client, the answer that counts is its own, which is the last.
                while let Ok(ack) = heard.recv_timeout(HANG) {
                    acks.push(ack);
                    if client.is_none() {
                        break;
                    }
                }
            }
            let cut_at = began.elapsed();

            // With no power they could not answer, and ext4 may report success for a sync that a
            // shutdown cuts off.
            let mut client = client.map(|client| client.lock());
            if let Some(client) = &mut client
                && client.child.try_wait().unwrap().is_none()
            {
                client.signal(Signal::STOP);
            }
            freeze(&node);
            // A shutdown drops all that the filesystem has not written to its device.
            for switch in &mut switches {
                switch.stdin.take().unwrap().write_all(b"shutdown\n").unwrap();
            }
            switches.iter_mut().for_each(|switch| _ = switch.wait().unwrap());
            // What a command says once the node is gone, it says of a disk that has no power.
            acks.extend(heard.try_iter());
            node.kill();
            if let Some(mut client) = client {
                client.child.kill().unwrap();
                client.wait();
            }
            let (outcome, took) = worker.join().unwrap();
            assert!(cut_at < HANG, "the activity hangs");
            if took <= cut_at {
                outcome.expect("the activity failed with the power on");
                self.whole = Some(Extent { time: took, commits: commits() - before });
            }
            acks
        });
        for place in self.places.split(' ') {
            let written = fs::write(home.scratch(&format!("{place}/probe")), "");
            assert!(written.is_err(), "this kernel cannot shut the filesystem down");
            // A process that another test is starting holds our open files for a moment.
            eventually("the disk is unmounted", || {
                (Ran::of(home.shell(&format!("umount {place}"))).code == Some(0)).then_some(())
            });
            home.sh(&format!("mount {place}.image {place}"));
        }
        acks
    }

    /// The blocks in the durability log's lines of one kind, since the log was last removed.
    fn logged(&self, op: &str) -> Vec<BlockId> {
        let log = fs::read_to_string(self.home.scratch("log")).unwrap();
        let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let lines = lines.filter(|line| line["op"] == op && line["block"].is_string());
        lines.map(|line| parse(&line["block"])).collect()
    }

    /// Starts the node, looks for the acknowledged blocks, and lets `check` look for the rest.
    fn recover(
        &mut self,
        acks: &[Ack],
        check: impl FnOnce(&mut Self, &Running) -> Result<()>,
    ) -> Result<Running> {
        // Or it would supply what was lost.
        freeze(&self.reference.node);
        let verified = ask(&self.home, &["verify"]);
        let mut node = self.home.spawn(&[]);
        let opened = eventually("the node is ready, or exits", || {
            let is_ready = node.log().contains("ready, with the tip");
            (is_ready || node.child.try_wait().unwrap().is_some()).then_some(is_ready)
        });
        opened.then_some(()).with_context(|| node.log()).context("the node does not open")?;
        for ack in acks {
            let Ack::Block(mut id) = *ack else { continue };
            while id != self.reference.forge.genesis && !self.kept.contains(&id) {
                let block = CheckedBlock::decode(node.get(&format!("/v1/blocks/{id}/raw")).body);
                let block = block.ok().filter(|block| block.id() == id);
                let parent = block.context(id).context("a block is lost")?.header.parent;
                self.kept.insert(std::mem::replace(&mut id, parent));
            }
        }
        check(self, &node)?;
        verified.context("verify finds damage after the cut")?;
        self.others_kept += acks.iter().filter(|ack| !matches!(ack, Ack::Block(_))).count();
        self.reference.node.signal(Signal::CONT);
        Ok(node)
    }

    fn agree_with_the_reference(&self, node: Running) -> Result<()> {
        let state = |node| ["tip", "state_root", "marks"].map(|key| status(node)[key].clone());
        eventually("the node has the reference's tip, root and marks", || {
            (state(&node) == state(&self.reference.node)).then_some(())
        });
        node.stop();
        fs::remove_file(self.home.scratch("log")).unwrap();
        ask(&self.home, &["verify"]).map(drop).context("verify finds damage after recovery")
    }
}

/// Once the main thread has stopped, no other comes back from the system call that it is in.
fn freeze(node: &Running) {
    node.signal(Signal::STOP);
    let stat = format!("/proc/{}/stat", node.child.id());
    loop {
        let stat = fs::read_to_string(&stat).unwrap();
        assert!(!stat.contains(") Z "), "the node exited: {}", node.log());
        if stat.contains(") T ") {
            return;
        }
        std::thread::yield_now();
    }
}

fn status(node: &Running) -> Value {
    node.get("/v1/status").ok()
}

fn ask(home: &Home, args: &[&str]) -> Result<Value> {
    let ran = home.run(&[args, &["--json"]].concat());
    ensure!(ran.code == Some(0), "{args:?}: {ran:?}");
    Ok(serde_json::from_str(&ran.stdout).unwrap())
}

/// Mines and pays, and tells the reference of each block as a peer.
fn mining(machine: &mut Machine) -> Result<()> {
    let counts = [(); 4].map(|()| machine.rng.u8(1..20).to_string());
    let node = machine.spawn(&["run"]).ready();
    eventually("the peer is connected", || (status(&node)["peers"] == 1).then_some(()));
    // Its reward pays for the rest.
    let funded = parse(&machine.home.json(&["mine", "1"])["tip"]);
    let mut acks = machine.cut_power_during(node, None, |home, acks| {
        for count in &counts {
            for _ in 0..3 {
                ask(home, &["coin", "send", "shop", "1"])?;
                acks.send(Ack::Payment)?;
            }
            acks.send(Ack::Block(parse(&ask(home, &["mine", count])?["tip"])))?;
        }
        Ok(())
    });
    let sent = acks.iter().filter(|ack| **ack == Ack::Payment).count();
    let has_begun = machine.logged("write").last() != Some(&funded);
    machine.midway += usize::from(has_begun && acks.len() - sent < counts.len());
    acks.extend([funded, machine.reference.tip()].map(Ack::Block));

    let node = machine.recover(&acks, |machine, node| {
        for ack in &acks {
            let Ack::Block(id) = ack else { continue };
            let block = node.get(&format!("/v1/blocks/{id}")).json();
            ensure!(block["canonical"] == true, "a mined block is not canonical");
        }
        machine.home.ok(&["mine", "1"]);
        let balance = machine.home.ok(&["coin", "balance", "shop"]).trim().parse().unwrap();
        // The send that was cut off may have been stored.
        let due = std::mem::replace(&mut machine.paid, balance) + sent;
        ([due, due + 1].contains(&balance).then_some(()))
            .context(format!("{balance} of {due}"))
            .context("a payment is lost, or paid twice")
    })?;
    machine.agree_with_the_reference(node)
}

/// Catches up with the reference. Each tip that the node shows counts as acknowledged.
fn syncing(machine: &mut Machine) -> Result<()> {
    let mut shown = machine.reference.tip();
    let blocks = machine.grow(shown, 1_000);
    let goal = *blocks.last().unwrap();
    machine.reference.import(&blocks);
    let node = machine.spawn(&["run"]).ready();
    let rest = node.rest();
    let acks = machine.cut_power_during(node, None, |_, acks| {
        while shown != goal {
            let answer = try_request(rest, "GET /v1/status", &[], &[])?;
            let tip = parse(&serde_json::from_slice::<Value>(&answer.body)?["tip"]);
            if std::mem::replace(&mut shown, tip) != tip {
                acks.send(Ack::Block(tip))?;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(())
    });
    let has_begun = !machine.logged("write").is_empty();
    machine.midway += usize::from(has_begun && machine.logged("commit").last() != Some(&goal));

    let node = machine.recover(&acks, |machine, node| {
        let Some(Ack::Block(shown)) = acks.last() else { return Ok(()) };
        let height = machine.reference.forge.key(*shown).height;
        eventually("the tip is back", || {
            (status(node)["height"].as_u64()? >= height).then_some(())
        });
        Ok(())
    })?;
    machine.agree_with_the_reference(node)
}

/// Moves to a longer branch, off it and back along the old one by marks, and onto it again.
fn reorganizing(machine: &mut Machine) -> Result<()> {
    let (fork, depth) = (machine.reference.tip(), machine.rng.usize(70..140));
    let (own, rival) = (machine.grow(fork, depth), machine.grow(fork, depth + 2));
    let (own_tip, rival_tip) = (own[depth - 1], rival[depth + 1]);
    let [own_file, rival_file] = [("own.dat", &own), ("rival.dat", &rival)]
        .map(|(name, blocks)| machine.home.write(name, machine.reference.forge.segment(blocks)));
    let moves = [
        ("import", rival_file, Ack::Block(rival_tip)),
        ("invalidate", rival[0].to_string(), Ack::Mark),
        ("invalidate", own[1].to_string(), Ack::Mark),
        ("reconsider", rival[0].to_string(), Ack::Mark),
    ];
    // The reference's status before the moves, and after each.
    let reference = &machine.reference;
    reference.home.ok(&["import", &own_file]);
    let mut stages = vec![status(&reference.node)];
    for (command, argument, _) in &moves {
        reference.home.ok(&[command, argument]);
        stages.push(status(&reference.node));
    }

    let node = machine.spawn(&["run"]).ready();
    machine.home.ok(&["import", &own_file]);
    let mut acks = machine.cut_power_during(node, None, |home, acks| {
        moves.iter().try_for_each(|(command, argument, ack)| {
            ask(home, &[command, argument])?;
            Ok(acks.send(*ack)?)
        })
    });
    let (done, tip) = (acks.len(), json!(machine.logged("commit").last()));
    machine.midway += usize::from(stages.iter().all(|stage| stage["tip"] != tip));
    acks.push(Ack::Block(own_tip));

    let node = machine.recover(&acks, |_, node| {
        // The move that was cut off may have been stored.
        let marks = status(node)["marks"].clone();
        let is_kept = stages[done..].iter().take(2).any(|stage| stage["marks"] == marks);
        is_kept.then_some(()).context(marks).context("a mark is lost")
    })?;
    moves[done..]
        .iter()
        .for_each(|(command, argument, _)| _ = machine.home.ok(&[command, argument]));
    machine.agree_with_the_reference(node)
}

/// Backs up to a second disk while blocks arrive. The node itself always syncs here.
fn backing_up(machine: &mut Machine) -> Result<()> {
    let blocks = machine.grow(machine.reference.tip(), 100);
    let (before, meanwhile) = blocks.split_at(60);
    let (stored, copy) = (before[59], machine.home.scratch("vault/copy"));
    machine.reference.import(&blocks);
    let forge = &machine.reference.forge;
    let arriving: Vec<_> = meanwhile.iter().map(|id| (*id, forge.bytes(*id))).collect();
    let node = machine.home.start(&[]);
    machine.home.ok(&["import", &machine.home.write("before.dat", forge.segment(before))]);
    // A directory that exists is filled in place, and a new one gets its name last.
    let making = if machine.rng.bool() { "mkdir vault/copy" } else { "true" };
    machine.home.sh(&format!("rm -rf vault/copy; {making}; sync -f vault"));

    let (rest, backup) = (node.rest(), Mutex::new(machine.spawn(&["backup", &copy])));
    let mut acks = machine.cut_power_during(node, Some(&backup), |_, acks| {
        let mut arriving = arriving.iter();
        loop {
            if let Some(exit) = backup.lock().child.try_wait()? {
                ensure!(exit.success(), "the backup ended with {exit}");
                return Ok(acks.send(Ack::Backup)?);
            }
            if let Some((id, bytes)) = arriving.next() {
                let binary = ["Content-Type: application/octet-stream"];
                ensure!(try_request(rest, "POST /v1/blocks", &binary, bytes)?.status == 200);
                acks.send(Ack::Block(*id))?;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    });
    acks.push(Ack::Block(stored));

    let is_whole = |machine: &Machine, dir: &str| {
        let report = ask(&machine.home, &["verify", "--datadir", dir])?;
        let tip = ask(&machine.home, &["block", &report["height"].to_string(), "--datadir", dir])?;
        ensure!(blocks[59..].contains(&parse(&tip["id"])), "it is older than the command");
        let same = format!("for name in keys config.json; do diff -r data/$name {dir}/$name; done");
        ensure!(Ran::of(machine.home.shell(&same)).code == Some(0), "a small file differs");
        Ok(())
    };
    let is_refused = |machine: &Machine, dir: &str| {
        let ran = machine.home.run(&["status", "--datadir", dir]);
        ["never finished", "no genesis.json"].iter().any(|words| ran.stderr.contains(words))
    };
    let partial = format!("{copy}.partial");
    let is_unfinished = |dir| Path::new(dir).join("genesis.json.partial").exists();
    machine.midway += usize::from(is_unfinished(&copy) || is_unfinished(&partial));
    let is_done = acks.contains(&Ack::Backup) || !is_refused(machine, &copy);
    if acks.contains(&Ack::Backup) {
        is_whole(machine, &copy).context("an acknowledged backup is not whole")?;
    } else if is_done {
        is_whole(machine, &copy).context("a backup is neither whole nor refused")?;
    }
    ensure!(is_refused(machine, &partial), "a partial backup is not refused");

    let node = machine.recover(&acks, |_, _| Ok(()))?;
    if !is_done {
        ask(&machine.home, &["backup", &copy])
            .and_then(|_| is_whole(machine, &copy))
            .context("the next backup does not replace an unfinished one")?;
    }
    let remaining = machine.reference.forge.segment(meanwhile);
    machine.home.ok(&["import", &machine.home.write("meanwhile.dat", remaining)]);
    machine.agree_with_the_reference(node)
}

struct Activity {
    name: &'static str,
    /// Runs it once, with a cut, and checks the recovery.
    run: fn(&mut Machine) -> Result<()>,
    has_peer: bool,
    places: &'static str,
}

const ACTIVITIES: [Activity; 4] = [
    Activity { name: "mining", run: mining, has_peer: true, places: "data" },
    Activity { name: "sync", run: syncing, has_peer: true, places: "data" },
    Activity { name: "reorganization", run: reorganizing, has_peer: false, places: "data" },
    Activity { name: "backup", run: backing_up, has_peer: false, places: "data vault" },
];

/// All of them, unless `TING_ACTIVITY` names one.
fn activities() -> Vec<&'static Activity> {
    let name = std::env::var("TING_ACTIVITY").unwrap_or_default();
    let chosen: Vec<_> = ACTIVITIES.iter().filter(|each| each.name.starts_with(&name)).collect();
    assert!(!chosen.is_empty(), "no activity is called {name}");
    chosen
}

fn knob(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn keeps_every_promise(filesystem: &str) {
    let (cuts, seed) = (knob("TING_CUTS", 20), knob("TING_SEED", 0));
    for activity in activities() {
        let what = format!("{filesystem}, {}, seed {seed}", activity.name);
        let mut machine = Machine::new(filesystem, activity, true, Rng::with_seed(seed));
        for cut in 1..=cuts {
            (activity.run)(&mut machine).unwrap_or_else(|why| panic!("{what}, cut {cut}: {why:#}"));
        }
        let (midway, blocks, others) = (machine.midway, machine.kept.len(), machine.others_kept);
        println!(
            "{what}: {cuts} cuts, {midway} midway; kept {blocks} blocks and {others} payments, marks or backups"
        );
        assert!(midway > 0, "{what}: no cut came in the middle of it");
        assert!(blocks > 0, "{what}: nothing was acknowledged");
    }
}

/// Shows that the cuts drop what was not synced, and that the checks notice.
fn breaks_promises_without_syncs(filesystem: &str) {
    let (cuts, seed) = (knob("TING_CUTS", 20), knob("TING_SEED", 0));
    for activity in activities() {
        let what = format!("{filesystem} without syncs, {}, seed {seed}", activity.name);
        let (mut rng, mut whole) = (Rng::with_seed(seed), None);
        let mut broken = BTreeMap::<String, u64>::new();
        for _ in 0..cuts {
            // A new one each time, so that no loss is counted twice.
            let mut machine = Machine::new(filesystem, activity, false, rng.fork());
            machine.whole = whole;
            if let Err(why) = (activity.run)(&mut machine) {
                *broken.entry(why.to_string()).or_default() += 1;
            }
            whole = machine.whole;
        }
        println!(
            "{what}: {cuts} cuts, {} broke a promise: {broken:?}",
            broken.values().sum::<u64>()
        );
        assert!(!broken.is_empty(), "{what}: nothing was lost. Is eatmydata installed?");
    }
}

#[test]
#[ignore = "needs root, loop devices and xfsprogs"]
fn ext4_keeps_all_that_was_acknowledged_through_power_cuts() {
    keeps_every_promise("ext4");
}

#[test]
#[ignore = "needs root, loop devices and xfsprogs"]
fn xfs_keeps_all_that_was_acknowledged_through_power_cuts() {
    keeps_every_promise("xfs");
}

#[test]
#[ignore = "needs root, loop devices, xfsprogs and btrfs-progs"]
fn btrfs_keeps_all_that_was_acknowledged_through_power_cuts() {
    keeps_every_promise("btrfs");
}

#[test]
#[ignore = "needs root, loop devices, xfsprogs and eatmydata"]
fn ext4_loses_what_was_acknowledged_once_syncs_are_disabled() {
    breaks_promises_without_syncs("ext4");
}

#[test]
#[ignore = "needs root, loop devices, xfsprogs and eatmydata"]
fn xfs_loses_what_was_acknowledged_once_syncs_are_disabled() {
    breaks_promises_without_syncs("xfs");
}

#[test]
#[ignore = "needs root, loop devices, xfsprogs, btrfs-progs and eatmydata"]
fn btrfs_loses_what_was_acknowledged_once_syncs_are_disabled() {
    breaks_promises_without_syncs("btrfs");
}

#[test]
#[ignore = "needs root and loop devices"]
fn ext4_that_an_error_made_read_only_can_be_backed_up() {
    let home = Home::empty();
    let _mounts = Mounts(&home, "data");
    init_on(&home, "ext4");
    home.sh("ting mine 1; touch data/other; umount data; debugfs -w -R 'clri other' data.image");
    home.sh("mount -o errors=remount-ro data.image data");
    home.sh_fails("cat data/other", "Structure needs cleaning");
    home.sh_fails("ting mine 1", "Read-only file system");
    home.sh("ting verify; ting backup copy; ting block 1 --datadir copy");
}
