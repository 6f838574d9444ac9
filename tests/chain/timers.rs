//! What the node's real threads do as time passes, on a clock that the test moves.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use ting::internals::chain::{Opening, Source};
use ting::internals::clock::Clock;
use ting::internals::config;
use ting::internals::node::{Home, Lock, Node, Purpose};

use crate::forge::Forge;
use crate::process::eventually;
use crate::rig;
use crate::sim_disk::SimDisk;

/// A node that has mined two blocks. Only the first is forced.
fn start(forge: &Forge, disk: &SimDisk, clock: Arc<dyn Clock>, config: &str) -> Node {
    let dir = rig::setup(forge, disk, &rig::settings()).dir;
    dir.create_dir(".").unwrap();
    let lock = Lock::try_take(&dir).unwrap().unwrap();
    let config = config::parse(config.as_bytes()).unwrap();
    let home = Home { clock, ..Home::new(dir, config, forge.network.clone()) };
    let node =
        Node::start(&home, lock, Purpose::Command(Opening::Connect), Arc::default()).unwrap();
    (0..2).for_each(|_| _ = node.api().mine().unwrap());
    assert_eq!(forced_height(&node), 1);
    node
}

fn forced_height(node: &Node) -> u64 {
    node.api().status().durability.forced_height
}

#[test]
fn a_node_that_is_offered_nothing_notices_a_disk_that_fills_and_one_that_has_room_again() {
    let (forge, disk) = (Forge::dev(), SimDisk::new(Default::default()));
    let node = start(&forge, &disk, Arc::new(disk.clone()), "{}");
    let leave_free = |bytes| {
        let mut machine = disk.machine();
        machine.free_bytes = bytes;
        machine.uptime += Duration::from_secs(1);
    };
    leave_free(100 << 20);
    assert!(eventually("it is not ready", || node.api().unready()).contains("full"));
    assert_eq!(forced_height(&node), 2);

    leave_free(1 << 40);
    eventually("it is ready again", || node.api().unready().is_none().then_some(()));
    node.shut_down().unwrap();
}

/// Lets a second pass in the middle of a step, and holds the step until the flusher has seen that.
struct SlowStep {
    disk: SimDisk,
    has_held: AtomicBool,
    flusher_looks: AtomicU64,
}

impl SlowStep {
    /// Whether a few blocks have been read since the trace began, as only executing does here.
    fn is_executing(&self) -> bool {
        let is_block = |line: &&String| line.starts_with("read") && line.contains("/blocks/");
        self.disk.machine().trace.iter().flatten().filter(is_block).count() >= 5
    }
}

impl Clock for SlowStep {
    fn time_ms(&self) -> u64 {
        self.disk.time_ms()
    }

    fn uptime(&self) -> Duration {
        let looks = || self.flusher_looks.load(Ordering::SeqCst);
        match std::thread::current().name() {
            Some("flusher") => _ = self.flusher_looks.fetch_add(1, Ordering::SeqCst),
            Some("chain") if self.is_executing() && !self.has_held.swap(true, Ordering::SeqCst) => {
                self.disk.machine().uptime += Duration::from_secs(1);
                // By its second look it has acted on the first.
                let enough = looks() + 2;
                eventually("the flusher has looked", || (looks() >= enough).then_some(()));
            }
            _ => {}
        }
        self.disk.uptime()
    }
}

#[test]
fn an_interval_that_ends_in_the_middle_of_a_step_does_not_cut_it_short() {
    let (mut forge, disk) = (Forge::dev(), SimDisk::new(Default::default()));
    let (has_held, flusher_looks) = Default::default();
    let clock = Arc::new(SlowStep { disk: disk.clone(), has_held, flusher_looks });
    let node = start(&forge, &disk, clock.clone(), r#"{"commit_interval_secs": 1}"#);
    let (shared, heights) = (node.api().shared.clone(), Arc::new(Mutex::new(vec![])));
    let listener = node.api().shared.chain.changed.listen({
        let heights = heights.clone();
        move || heights.lock().push(shared.chain.get().metadata.tip.height)
    });

    // More than the block cache holds, so that the first are read from the disk.
    let blocks = forge.grow(forge.genesis, 4_200);
    disk.machine().trace = Some(vec![]);
    let arrivals = blocks.iter().map(|block| forge.arrival(*block)).collect();
    node.api().accept(arrivals, Source::Imported).unwrap();
    eventually("all are connected", || heights.lock().contains(&4_200).then_some(()));
    drop(listener);
    assert!(clock.has_held.load(Ordering::SeqCst));
    assert!(!heights.lock().iter().any(|height| (3..4_200).contains(height)), "{heights:?}");
    assert_eq!(forced_height(&node), 4_200);
    node.shut_down().unwrap();
}
