//! The supported filesystems, each on a loop device of its own. `tools/filesystem-test` runs these.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::mounts::Mounts;
use crate::process::{Home, Ran};

const SHUTDOWNS: usize = 50;

fn init_on(home: &Home, filesystem: &str) {
    home.sh(&format!(
        "truncate -s 400M image; mkfs.{filesystem} -q image; mkdir data; mount image data; ting init"
    ));
    home.configure(json!({ "rest_listen": null, "p2p_listen": null, "min_free_disk_mib": 0 }));
    home.sh("ting key new; ting key new shop");
    let key = home.json(&["key", "show"])["public_key"].clone();
    home.configure(json!({ "reward_to": key })).sh("ting mine 1; sync -f data");
}

/// A shutdown drops all that the filesystem has not written to its device, as a power failure does.
fn shut_down_under_load(filesystem: &str) {
    let (home, mut rng) = (Home::empty(), fastrand::Rng::with_seed(0));
    let _mounts = Mounts(&home, "data");
    init_on(&home, filesystem);
    let (mut paid, mut blocks) = (0, 0);
    for _ in 0..SHUTDOWNS {
        let node = home.start(&[]);
        let load = home.shell(
            "while true; do for n in 1 2 3; do ting coin send shop 1 >&2; echo sent; done; ting mine 1 --json; done",
        );
        let load = std::thread::spawn(|| Ran::of(load));
        std::thread::sleep(Duration::from_millis(rng.u64(20..500)));
        // With no power it could not answer, and ext4 may report success for a sync that a shutdown cuts off.
        node.signal(Signal::STOP);
        home.sh("xfs_io -x -c shutdown data");
        node.kill();
        let Ran { stdout: answers, stderr, .. } = load.join().unwrap();
        home.sh("umount data; mount image data; ting verify");

        let (sent, mined) = (answers.matches("sent").count(), answers.replace("sent", ""));
        for block in serde_json::Deserializer::from_str(&mined).into_iter::<Value>() {
            let id = block.unwrap()["tip"].clone();
            assert_eq!(home.json(&["block", id.as_str().unwrap()])["canonical"], true);
            blocks += 1;
        }
        home.ok(&["mine", "1"]);
        let balance = home.json(&["coin", "balance", "shop"])["balance"].to_string();
        let balance: usize = balance.trim_matches('"').parse().unwrap();
        // The send that was cut off may have been stored.
        let due = paid + sent;
        assert!([due, due + 1].contains(&balance), "{balance} of {due}: {stderr}");
        paid = balance;
    }
    assert!(blocks > 0);
    println!("{filesystem}: {SHUTDOWNS} shutdowns, {blocks} blocks, {paid} payments");
}

#[test]
#[ignore = "needs root, loop devices and xfsprogs"]
fn ext4_keeps_every_acknowledged_block_and_payment_through_shutdowns() {
    shut_down_under_load("ext4");
}

#[test]
#[ignore = "needs root, loop devices and xfsprogs"]
fn xfs_keeps_every_acknowledged_block_and_payment_through_shutdowns() {
    shut_down_under_load("xfs");
}

#[test]
#[ignore = "needs root and loop devices"]
fn an_ext4_that_an_error_made_read_only_can_be_backed_up() {
    let home = Home::empty();
    let _mounts = Mounts(&home, "data");
    init_on(&home, "ext4");
    home.sh("touch data/other; umount data; debugfs -w -R 'clri other' image");
    home.sh("mount -o errors=remount-ro image data");
    home.sh_fails("cat data/other", "Structure needs cleaning");
    home.sh_fails("ting mine 1", "Read-only file system");
    home.sh("ting verify; ting backup copy; ting block 1 --datadir copy");
}
