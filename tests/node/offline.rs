//! Commands that open the directory themselves: who waits for them, and what ends them.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use rustix::io::ioctl_fionbio;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::forge::{Forge, put};
use crate::process::{Home, Running, eventually};

#[test]
fn a_node_waits_for_a_command_that_has_the_directory_and_then_starts() {
    let (home, mut forge) = (Home::dev(), Forge::dev());
    // More than a batch, so that the import opens the directory before its input ends.
    let large = forge.child(forge.genesis, &[put("a", vec![1; 9 << 20])]);
    let mut command = home.command(&["import", "-"]);
    command.stdin(Stdio::piped());
    let mut import = Running::spawn(command, home.scratch("").as_ref());
    let mut input = import.child.stdin.take().unwrap();
    input.write_all(&forge.segment(&[large])).unwrap();
    eventually("the block is stored", || {
        (home.dir.join("blocks/00000000.dat").metadata().ok()?.len() > 9 << 20).then_some(())
    });

    let mut node = home.spawn(&[]);
    eventually("the node says that it waits", || {
        assert!(node.child.try_wait().unwrap().is_none(), "{}", node.log());
        node.log().contains("waiting for another ting process").then_some(())
    });
    drop(input);
    assert!(import.wait().success(), "{}", import.log());
    let node = node.ready();
    assert_eq!(node.get("/v1/status").ok()["tip"], json!(large));
    node.stop();
}

#[test]
fn a_second_signal_ends_a_command_that_the_first_could_not() {
    let home = Home::dev();
    home.ok(&["mine", "3"]);
    // Whatever the command has to say, it waits for good to say it.
    let (_reader, mut full) = std::io::pipe().unwrap();
    ioctl_fionbio(&full, true).unwrap();
    while full.write(&[0; 4_096]).is_ok() {}
    ioctl_fionbio(&full, false).unwrap();
    let mut command = home.command(&["verify"]);
    let mut verify = command.stdout(full.try_clone().unwrap()).stderr(full).spawn().unwrap();

    let pid = Pid::from_child(&verify);
    let status = || std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let signals = |status: &str, set: &str| {
        let hex = status.lines().find_map(|line| line.strip_prefix(set)).unwrap();
        u64::from_str_radix(hex.trim(), 16).unwrap()
    };
    eventually("it catches signals", || {
        let all = [Signal::INT, Signal::TERM, Signal::HUP].map(|signal| 1 << (signal.as_raw() - 1));
        all.iter().all(|bit| signals(&status(), "SigCgt:") & bit != 0).then_some(())
    });
    kill_process(pid, Signal::INT).unwrap();
    eventually("it has taken the first, and waits again", || {
        assert_eq!(verify.try_wait().unwrap(), None);
        (signals(&status(), "ShdPnd:") == 0 && status().contains("(sleeping)")).then_some(())
    });
    kill_process(pid, Signal::TERM).unwrap();
    let exit = eventually("it ends", || verify.try_wait().unwrap());
    assert_eq!(exit.signal(), Some(Signal::TERM.as_raw()));
    assert_eq!(home.json(&["verify"])["height"], 3);
}
