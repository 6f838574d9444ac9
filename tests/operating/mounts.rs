//! Real mounts and other users. These need root, in a mount namespace of their own, as `.ci/run`
//! gives them. Each unmounts what it mounted.

use serde_json::json;

use crate::process::{Home, Ran};

/// Unmounts its places, which are in a scratch directory, when it is dropped.
pub struct Mounts<'a>(pub &'a Home, pub &'a str);

impl Drop for Mounts<'_> {
    fn drop(&mut self) {
        Ran::of(self.0.shell(&format!("umount -l {}", self.1)));
    }
}

#[test]
#[ignore = "needs root"]
fn every_reading_command_works_on_a_read_only_mount_and_no_other_pretends_to() {
    let home = Home::dev();
    home.configure(json!({ "durability_log": "log" }));
    let node = home.start(&[]);
    home.sh(
        "ting key new; ting mine 1; ting kv put a b; ting mine 2; ting backup copy; ting mine 1",
    );
    node.kill();
    let _mounts = Mounts(&home, "data copy");
    home.sh("for dir in data copy; do mount --bind -o ro $dir $dir; done");
    for (dir, height) in [("copy", 3), ("data", 4)] {
        let each = format!(
            "export TING_DATADIR={dir}; ting block {height}; ting tips; ting peers; ting events kv; ting db stats; \
             ting kv get a; ting key show; ting coin balance; ting deferred list; ting query kv; ting verify --deep; \
             ting export {dir}.dat; ting backup {dir}.again; ting block {height} --datadir {dir}.again"
        );
        home.sh(&each);
        for command in ["mine 1", "invalidate 1", "peers add 127.0.0.1:1", "key new b", "compact"] {
            home.sh_fails(&format!("ting --datadir {dir} {command}"), "Read-only file system");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn the_reserve_holds_on_each_disk_that_is_written() {
    for part in ["blocks", "chain.redb"] {
        let home = Home::dev();
        let _mounts = Mounts(&home, "disk");
        home.sh(&format!("mkdir disk; mount -t tmpfs -o size=24m tmpfs disk; mv data/{part} disk; ln -s ../disk/{part} data"));
        let node = home.configure(json!({ "min_free_disk_mib": 8 })).start(&[]);
        let fill = "for n in $(seq 40); do head -c 900000 /dev/urandom | ting kv put $n --value-file -; ting mine 1; done";
        home.sh_fails(fill, "min_free_disk_mib");
        node.get("/readyz").error(503, part);
        assert!(
            home.sh("df --output=avail -k disk | tail -1").trim().parse::<u64>().unwrap()
                >= 8 << 10
        );
        node.stop();

        let node = home.start(&[]);
        home.sh("mount -o remount,size=200m disk");
        crate::process::eventually("it is ready", || {
            (node.get("/readyz").status == 200).then_some(())
        });
        home.ok(&["mine", "1"]);
    }
}

#[test]
#[ignore = "needs root"]
fn a_backup_goes_onto_a_mount_point_and_leaves_one_that_is_too_small_empty() {
    let home = Home::dev();
    let (_node, _mounts) = (home.start(&[]), Mounts(&home, "usb"));
    home.sh("head -c 3000000 /dev/urandom | ting kv put a --value-file -; ting mine 1; mkdir usb; mount -t tmpfs -o size=5m tmpfs usb");
    home.sh_fails("ting backup usb", "no room for the copy");
    home.sh("test -z \"$(ls usb)\"; mount -o remount,size=40m usb; ting backup usb; ting verify --datadir usb");
}

#[test]
#[ignore = "needs root"]
fn the_database_and_the_config_may_be_mounts_of_single_files() {
    let home = Home::empty();
    let _mounts = Mounts(&home, "data/chain.redb data/config.json");
    home.sh(r#"mkdir data; touch db data/{chain.redb,config.json}; echo '{"min_free_disk_mib": 0}' > config"#);
    home.sh("mount --bind db data/chain.redb; mount --bind config data/config.json; ting init --peer 127.0.0.1:1; grep -q :1 config");
    home.sh("ting mine 3; ting reindex; ting reindex --discard; ting mine 1; ting verify; cmp db data/chain.redb");
    assert_eq!(home.status()["height"], 4);
}

#[test]
#[ignore = "needs root"]
fn root_is_refused_a_directory_that_another_user_owns_and_leaves_no_file_in_it() {
    let home = Home::dev();
    home.sh("rm -f data/lock; chown -R 4242 data");
    let before = home.files();
    for command in [&["mine", "1"][..], &["verify"], &["reindex"], &["key", "new"], &["run"]] {
        home.fails(command, 1, &["belongs to user 4242", "run this command as its owner"]);
    }
    assert_eq!(home.files(), before);
}

#[test]
#[ignore = "needs root"]
fn a_group_writable_volume_under_a_parent_that_cannot_be_read_serves_its_user_and_not_root() {
    // Another user may not be able to reach the target directory.
    let (home, open) = (Home::empty(), tempfile::tempdir().unwrap());
    let top = open.path().display();
    home.sh(&format!("cd {top}; chmod 711 .; cp $(which ting) .; mkdir volume; chown 0:4242 volume; chmod 2775 volume"));
    let user = format!(
        "cd {top}; setpriv --reuid 4242 --regid 4242 --clear-groups ./ting --datadir volume"
    );
    ["init", "mine 1", "key new", "verify"]
        .iter()
        .for_each(|command| _ = home.sh(&format!("{user} {command}")));
    home.sh_fails(&format!("ting --datadir {top}/volume mine 1"), "run this command as its owner");
}

#[test]
#[ignore = "needs root"]
fn on_a_disk_that_is_really_full_compact_and_reindex_refuse_or_succeed_and_the_node_still_opens() {
    let home = Home::empty();
    let _mounts = Mounts(&home, "data");
    home.sh("mkdir data; mount -t tmpfs -o size=200m tmpfs data; ting init");
    home.configure(json!({ "rest_listen": null, "p2p_listen": null, "min_free_disk_mib": 0 }));
    let node = home.start(&[]);
    home.sh("for key in $(seq 30); do head -c 300000 /dev/urandom | ting kv put $((key % 9)) --value-file -; ting mine 1; done");
    node.stop();
    home.configure(json!({ "min_free_disk_mib": 512 }));
    for command in ["reindex --discard", "compact", "reindex --discard"] {
        let succeeds = |free_mib: &u64| {
            home.sh(&format!("rm -f data/filler; cat /dev/zero > data/filler || truncate -s -{free_mib}M data/filler"));
            let ran = home.run(&command.split(' ').collect::<Vec<_>>());
            assert!(ran.code == Some(0) || ran.stderr.contains("needs about"), "{ran:?}");
            assert_eq!(home.status()["height"], 30);
            ran.code == Some(0)
        };
        assert!([0, 1, 2, 5, 10, 20, 40, 80].iter().find(|free_mib| succeeds(free_mib)) > Some(&0));
    }
}
