//! The node's real threads, on a disk whose sync does not return.

use std::sync::{Arc, Barrier};
use std::time::Duration;

use ting::internals::chain::Opening;
use ting::internals::node::{Home, Lock, Node, Purpose};

use crate::forge::Forge;
use crate::process::eventually;
use crate::rig;
use crate::sim_disk::SimDisk;

#[test]
fn a_node_is_not_ready_while_a_sync_has_hung_for_two_minutes() {
    let (forge, disk) = (Forge::dev(), SimDisk::new(Default::default()));
    let dir = rig::setup(&forge, &disk, &rig::settings()).dir;
    dir.create_dir(".").unwrap();
    let lock = Lock::try_take(&dir).unwrap().unwrap();
    let home = Home {
        clock: Arc::new(disk.clone()),
        ..Home::new(dir, Default::default(), forge.network.clone())
    };
    let node =
        Node::start(&home, lock, Purpose::Command(Opening::Connect), Arc::default()).unwrap();
    node.api().mine().unwrap();

    let hang = Arc::new(Barrier::new(2));
    disk.machine().hang = Some(hang.clone());
    let api = node.api().clone();
    let mining = std::thread::spawn(move || api.mine());
    hang.wait();
    disk.machine().uptime += Duration::from_secs(119);
    // `chain` turns each second while `blockfile` hangs, and that must not count as progress.
    std::thread::sleep(Duration::from_millis(1200));
    let before = node.api().unready();
    disk.machine().uptime += Duration::from_secs(1);
    let after = node.api().unready();
    hang.wait();
    assert_eq!(before, None);
    assert!(after.unwrap().contains("the disk hangs"));

    assert_eq!(mining.join().unwrap().unwrap().height, 2);
    eventually("it is ready again", || node.api().unready().is_none().then_some(()));
    node.shut_down().unwrap();
}
