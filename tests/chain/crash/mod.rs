//! Crashes at every I/O operation, on the real code and a simulated disk.
//!
//! `tools/crash-test` runs the long set. `TING_CRASH_FIRST` and `TING_CRASH_SEEDS` choose the seeds.

mod check;
mod sending;
mod workloads;

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use check::Loss;
use fastrand::Rng;
use ting::internals::chain::Settings;
use ting::internals::disk::Site;
use ting::internals::error::Result;
use workloads::{Promises, Script, WORKLOADS, Workload};

use crate::forge::Forge;
use crate::image::Image;
use crate::rig::baton::CHANGES_OVER;
use crate::rig::{self, Rig, knob};
use crate::sim_disk::{Fault, SimDisk};

/// A moment at which to crash: the machine, and what had been promised by then.
type Moment = (u64, Image, Promises);

#[derive(Debug, Default)]
struct Counts {
    power_failures: u64,
    kills: u64,
    /// Power failures inside a recovery, or after it.
    second_crashes: u64,
    failed_operations: u64,
    /// The syncs that were reached.
    sites: BTreeSet<Site>,
}

struct Explorer {
    seed: u64,
    rng: Rng,
    forge: Forge,
    settings: Settings,
    omit: Option<Site>,
    keeps_cache: bool,
    syncs_only: bool,
    /// How many of a workload's moments are tried, and how many of each recovery's.
    moments: usize,
    inner_moments: usize,
    counts: Counts,
}

impl Explorer {
    fn new(seed: u64, moments: usize, inner_moments: usize) -> Self {
        let (rng, forge, settings) = (Rng::with_seed(seed), workloads::forge(), rig::settings());
        Self {
            seed,
            rng,
            forge,
            settings,
            omit: None,
            keeps_cache: false,
            syncs_only: false,
            moments,
            inner_moments,
            counts: Counts::default(),
        }
    }

    fn workload(&mut self, image: Image, promises: Promises, record: bool) -> Workload<'_> {
        let disk = SimDisk::new(image);
        disk.machine().moments = record.then(Vec::new);
        disk.machine().omit = self.omit;
        disk.machine().seed = self.seed;
        disk.machine().keeps_cache = self.keeps_cache;
        disk.machine().syncs_only = self.syncs_only || self.omit.is_some() || self.keeps_cache;
        let (settings, rng) = (self.settings.clone(), Rng::with_seed(self.seed));
        Workload {
            forge: &mut self.forge,
            disk,
            settings,
            rng,
            promises: vec![(0, promises)],
            from: 0,
        }
    }

    /// Runs a script from the start. Returns how it ended, its moments, and its operations' numbers.
    fn play(
        &mut self,
        script: Script,
        fault: Option<Fault>,
    ) -> (Result<()>, Vec<Moment>, std::ops::Range<u64>, u64) {
        (self.forge, self.settings) = (workloads::forge(), rig::settings());
        // A small cache makes redb write pages in the middle of a transaction.
        self.settings.store.cache_bytes = [32 << 10, 4 << 20][self.seed as usize % 2];
        // These steps are small, so half of the seeds give even the smallest a helper.
        self.settings.store.helper_changes = [1, 64][self.seed as usize / 2 % 2];
        let mut work = self.workload(Image::default(), Promises::default(), fault.is_none());
        work.disk.machine().fault = fault;
        let ended = script(&mut work);
        let (operations, failures) = {
            let machine = work.disk.machine();
            assert_eq!(machine.retries, 0, "a write or a sync follows {fault:?}");
            (work.from..machine.operations, machine.failures)
        };
        let (moments, settings, sites) =
            (moments(&work), work.settings.clone(), work.disk.machine().synced.clone());
        self.settings = settings;
        self.counts.sites.extend(sites);
        (ended, moments, operations, failures)
    }

    /// At most `count` of `items`, in order.
    fn sample<T>(&mut self, mut items: Vec<T>, count: usize) -> Vec<T> {
        while items.len() > count {
            items.remove(self.rng.usize(..items.len()));
        }
        items
    }

    /// Recovers, and then loses power at moments of that recovery and of what follows it.
    fn recover(&mut self, image: Image, promises: Promises) -> Result<(), Loss> {
        let (count, rng) = (self.inner_moments, self.rng.fork());
        let mut work = self.workload(image, promises, true);
        work.disk.machine().sample = Some((count, rng));
        check::recover(&mut work)?;
        let (mut moments, sites) = (moments(&work), work.disk.machine().synced.clone());
        // The moment after the last operation is always there, and must not crowd the others out.
        if self.rng.u8(..32) > 0 {
            moments.pop();
        }
        self.counts.sites.extend(sites);
        for (operation, image, promises) in self.sample(moments, self.inner_moments) {
            self.counts.second_crashes += 1;
            let image = image.lose_power(self.rng.u64(..));
            check::recover(&mut self.workload(image, promises, false)).map_err(|loss| {
                format!("{loss}, after a second crash at operation {operation} of the recovery")
            })?;
        }
        Ok(())
    }

    fn crash(&mut self, (name, script): (&str, Script)) -> Result<(), Loss> {
        let (ended, moments, ..) = self.play(script, None);
        ended.unwrap();
        for (operation, image, promises) in self.sample(moments, self.moments) {
            let seed = self.seed;
            let place = |how| {
                move |loss| format!("{loss}: {how} at operation {operation} of {name}, seed {seed}")
            };
            self.counts.power_failures += 1;
            let failed = image.clone().lose_power(self.rng.u64(..));
            self.recover(failed, promises.clone()).map_err(place("power failure"))?;
            self.counts.kills += 1;
            self.recover(image, promises).map_err(place("kill"))?;
        }
        Ok(())
    }

    /// Fails operations, starts the node again on the same machine, and loses power later.
    fn fail(&mut self, workload: (&str, Script)) -> Result<(), Loss> {
        // The other half is among the operations that change something, which reads would crowd out.
        self.fail_at(workload, self.moments / 2)
    }

    /// As `fail`, with `any` of the operations picked among all of them.
    fn fail_at(&mut self, (name, script): (&str, Script), any: usize) -> Result<(), Loss> {
        let (_, moments, operations, _) = self.play(script, None);
        let changes =
            self.sample(moments.into_iter().map(|(at, ..)| at).collect(), self.moments - any);
        let any = self.sample(operations.collect(), any);
        for at in changes.into_iter().chain(any) {
            let fault = Fault { at, for_good: self.rng.bool(), no_space: self.rng.u8(..3) == 0 };
            let place = format!("{fault:?} in {name}, seed {}", self.seed);
            let (ended, mut moments, _, failures) = self.play(script, Some(fault));
            if let Err(error) = ended {
                let message = error.to_string();
                let named = ["Input/output error", "No space left", "Previous I/O error"]
                    .iter()
                    .any(|cause| message.contains(cause));
                assert!(
                    named && !message.contains("reindex`"),
                    "{place} is reported as: {message}"
                );
            }
            self.counts.failed_operations += failures.min(1);
            let (_, image, promises) = moments.pop().unwrap();
            self.recover(image, promises).map_err(|loss| format!("{loss}: {place}"))?;
        }
        Ok(())
    }
}

/// The moments that a workload recorded, and the one after its last operation.
fn moments(work: &Workload<'_>) -> Vec<Moment> {
    let mut machine = work.disk.machine();
    let images = machine
        .moments
        .take()
        .into_iter()
        .flatten()
        .chain([(machine.operations, machine.image.clone())]);
    let promised =
        |operation| work.promises.iter().rfind(|(after, _)| *after <= operation).unwrap().1.clone();
    images
        .filter(|(operation, _)| *operation >= work.from || *operation == machine.operations)
        .map(|(operation, image)| (operation, image, promised(operation)))
        .collect()
}

fn explore(
    default_moments: u64,
    explore: impl Fn(&mut Explorer, (&str, Script)) -> Result<(), Loss>,
) {
    let first = knob("TING_CRASH_FIRST", 0);
    let (moments, inner) =
        (knob("TING_CRASH_MOMENTS", default_moments), knob("TING_CRASH_INNER_MOMENTS", 1));
    for seed in first..first + knob("TING_CRASH_SEEDS", 2) {
        let mut explorer = Explorer::new(seed, moments as usize, inner as usize);
        WORKLOADS.into_iter().for_each(|workload| {
            explore(&mut explorer, workload).unwrap_or_else(|loss| panic!("{loss}"))
        });
        let Counts { power_failures, kills, second_crashes, failed_operations, .. } =
            explorer.counts;
        println!(
            "seed {seed}: {power_failures} power failures, {kills} kills, {failed_operations} failed operations, {second_crashes} second crashes"
        );
        assert!(second_crashes > 0, "no crash hit a recovery");
        assert!(CHANGES_OVER.load(Ordering::Relaxed) > 0, "no step ran on two threads");
    }
}

#[test]
fn no_crash_loses_what_was_acknowledged() {
    explore(12, Explorer::crash);
}

#[test]
fn no_failed_operation_loses_what_was_acknowledged_or_blames_a_block() {
    explore(12, Explorer::fail);
}

/// The test above could pass by checking too little. Here it has to find a loss for each sync.
#[test]
fn leaving_out_any_sync_is_noticed() {
    let cases = [
        (Site::Frames, "mining"),
        (Site::FullSegment, "roll-over"),
        (Site::NewSegment, "roll-over"),
        (Site::Database, "mining"),
        (Site::Deferred, "sending"),
        (Site::OpeningDeferred, "sending"),
        (Site::Replacement, "creation"),
        (Site::Rename, "marks"),
        (Site::NewDirectory, "creation"),
        (Site::OpeningDirectory, "creation"),
        (Site::OpeningSegment, "roll-over"),
        (Site::OpeningBlocks, "roll-over"),
        (Site::CopiedFile, "backup"),
        (Site::CopiedDirectory, "backup"),
    ];
    for (site, name) in cases {
        let explorer = |seed| Explorer { omit: Some(site), ..Explorer::new(seed, usize::MAX, 3) };
        let loss = (0..4).find_map(|seed| explorer(seed).crash(workload(name)).err());
        println!("without {site:?}: {}", loss.unwrap_or_else(|| panic!("{site:?} is not needed")));
    }

    let mut explorer = Explorer::new(0, 8, 0);
    WORKLOADS.into_iter().for_each(|workload| explorer.crash(workload).unwrap());
    let tried: BTreeSet<_> =
        cases.iter().map(|(site, _)| *site).chain([Site::Mended, Site::OpeningDatabase]).collect();
    assert!(
        explorer.counts.sites.is_subset(&tried),
        "every sync that the node makes needs its case"
    );
}

/// A crash tears only the last segment, whose next sync covers the mend too. This sync matters
/// for a segment that the cursor then leaves behind, as beside an older database.
#[test]
fn leaving_out_the_sync_of_a_mend_loses_the_mend() {
    let mut forge = Forge::dev();
    let (blocks, mut image) =
        (forge.grow(forge.genesis, 2), Rig::new(&forge, &rig::settings()).closed());
    let mended = "/data/blocks/00000001.dat";
    image.put(mended, &forge.segment(&blocks[..1]));
    image.edit(mended, |bytes| bytes[..40].fill(0));
    image.put("/data/blocks/00000002.dat", &forge.segment(&blocks[1..]));
    let is_lost = |omit| {
        let disk = SimDisk::new(image.clone());
        disk.machine().omit = omit;
        Rig::open(&forge, &disk, &rig::settings(), 0).unwrap();
        (0..8)
            .any(|seed| disk.image().lose_power(seed).bytes(mended) != forge.segment(&blocks[..1]))
    };
    assert_eq!([is_lost(None), is_lost(Some(Site::Mended))], [false, true]);
}

#[test]
fn trusting_the_page_cache_after_a_failed_sync_is_noticed() {
    let explorer = |seed| Explorer { keeps_cache: true, ..Explorer::new(seed, 60, 3) };
    let loss = (0..4).find_map(|seed| explorer(seed).fail(workload("mining")).err());
    println!("with the page cache kept: {}", loss.expect("a loss"));
}

/// After a failed sync the same step is taken again, and writes the same pages. Whatever the
/// cache shows of them then, and whether or not they can be read, the disk must get them.
#[test]
fn a_step_that_is_repeated_after_a_failed_sync_reaches_the_disk() {
    let loss = |omit| {
        let explorer = |seed: u64| Explorer {
            syncs_only: true,
            omit,
            ..Explorer::new(2 * seed, usize::MAX, 0)
        };
        (0..24).find_map(|seed| explorer(seed).fail_at(workload("spilling"), 0).err())
    };
    assert_eq!(loss(None), None);
    println!("without OpeningDatabase: {}", loss(Some(Site::OpeningDatabase)).expect("a loss"));
}

#[test]
fn a_write_that_fails_under_a_reader_is_not_retried() {
    Explorer::new(0, usize::MAX, 0).fail_at(workload("reading"), 0).unwrap();
}

fn workload(name: &str) -> (&'static str, Script) {
    WORKLOADS.into_iter().find(|(found, _)| *found == name).unwrap()
}
