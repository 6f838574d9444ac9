//! What an operator looks at: metrics, health, the page, logs and help.

use std::os::unix::fs::MetadataExt;

use serde_json::json;

use crate::process::{Home, eventually};
use crate::served::Served;

#[test]
fn metrics_follow_what_the_node_does() {
    let mut served = Served::dev();
    let (syncs, forced) =
        (served.metric("fsync_seconds_count"), served.metric("forced_commit_seconds_count"));
    let first = served.extend(&[]);
    served.grow(first, 6);
    served.grow(first, 9);
    served.await_metric("reorganization_blocks_count", |count| count == 1.0);
    served.await_metric("unforced_age_seconds", |age| age >= 1.0);

    let length = |name| served.home.dir.join(name).metadata().unwrap().len() as f64;
    for (name, expected) in [
        ("height", 10.0),
        ("best_header_height", 10.0),
        ("caught_up", 1.0),
        ("branches", 2.0),
        ("forced_height", 1.0),
        ("reorganization_blocks_sum", 6.0),
        ("reorganization_blocks_bucket{le=\"5.0\"}", 0.0),
        ("forced_commit_seconds_count", forced + 1.0),
        ("peers", 0.0),
        ("db_cache_limit_bytes", f64::from(256 << 20)),
        ("database_bytes", length("chain.redb")),
        ("block_files_bytes", length("blocks/00000000.dat")),
    ] {
        assert_eq!(served.metric(name), expected, "{name}");
    }
    assert!(served.metric("fsync_seconds_count") >= syncs + 4.0);
    for name in [
        "unforced_commit_seconds_sum",
        "block_cache_bytes",
        "program_cache_bytes",
        "disk_free_bytes",
    ] {
        assert!(served.metric(name) > 0.0, "{name}");
    }
}

#[test]
fn a_node_without_room_is_alive_but_not_ready() {
    let served = Served::with(json!({ "min_free_disk_mib": 1 << 30 }));
    served.node.get("/healthz").ok();
    served.node.get("/readyz").error(503, "too full");
    assert_eq!((served.metric("storing"), served.metric("warnings")), (0.0, 1.0));
}

#[test]
fn the_page_is_one_file_that_may_load_nothing_else() {
    let page = Served::dev().node.get("/");
    let nonce = page.head.split("script-src 'nonce-").nth(1).unwrap().split('\'').next().unwrap();
    assert!(page.head.contains("text/html") && page.head.contains("default-src 'none'"));
    assert!(String::from_utf8(page.body).unwrap().contains(&format!("<script nonce=\"{nonce}\">")));
}

#[test]
fn the_log_has_a_line_for_each_block_at_the_tip_and_few_for_a_backlog() {
    let mut served = Served::dev();
    let backlog = served.grow(served.forge.genesis, 500);
    let at_the_tip = [(); 3].map(|()| served.extend(&[]));
    let log = served.node.stop();
    for (block, height) in at_the_tip.iter().zip(501..) {
        assert_eq!(
            log.matches(&format!("INFO ] connected block {block} at height {height}")).count(),
            1,
            "{log}"
        );
    }
    assert!(log.lines().count() < backlog.len() / 10, "{log}");
}

#[test]
fn a_long_way_to_the_best_header_is_logged_as_progress() {
    let mut served = Served::dev();
    let first = served.grow(served.forge.genesis, 200)[0].to_string();
    // Progress is logged once in a few seconds, and one such move is over sooner.
    eventually("progress is logged", || {
        served.home.ok(&["invalidate", &first]);
        std::thread::sleep(std::time::Duration::from_millis(500));
        served.home.ok(&["reconsider", &first]);
        served.node.log().contains(", heading for height 200").then_some(())
    });
}

#[test]
fn the_journal_gets_priorities_and_no_second_time() {
    let home = Home::dev();
    let journal = std::fs::File::create(home.scratch("journal")).unwrap();
    let stream = journal.metadata().map(|file| format!("{}:{}", file.dev(), file.ino())).unwrap();
    let mut command = home.command(&["run"]);
    let mut node = command.env("JOURNAL_STREAM", stream).stderr(journal).spawn().unwrap();
    let log = || std::fs::read_to_string(home.scratch("journal")).unwrap();
    eventually("the node is ready", || log().contains("ready, with").then_some(()));
    node.kill().unwrap();
    node.wait().unwrap();
    assert!(log().lines().all(|line| line.starts_with("<6>")), "{}", log());
}

#[test]
fn text_from_the_chain_cannot_steer_a_terminal_or_forge_a_line() {
    let home = Home::init(&["--set", "name=a\u{1b}[2J\u{9b}\u{202e}\nforged\r"]);
    let node = home.start(&[]);
    let module = r#"(module (import "a\1b[2J\nforged" "b" (func)) (func (export "call")))"#;
    let refused = home.fails(&["deploy", &home.write("a.wat", module)], 1, &["[2J"]).stderr;
    let (status, json) = (home.ok(&["status"]), home.ok(&["status", "--json"]));
    assert_eq!(home.status()["network"], "a\u{1b}[2J\u{9b}\u{202e}\nforged\r");
    for text in [status, json, refused, node.stop()] {
        assert!(text.contains("forged") && !text.contains("\nforged"), "{text:?}");
        assert!(!text.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r']), "{text:?}");
    }
}

#[test]
fn every_command_has_help_a_completion_and_a_place_in_the_manual() {
    let (home, manual) = (Home::empty(), include_str!("../../docs/cli.md"));
    let (help, scripts) = (
        home.ok(&["--help"]),
        ["bash", "zsh", "fish"].map(|shell| home.ok(&["completions", shell])),
    );
    let listed = help
        .split("Commands:\n")
        .nth(1)
        .unwrap()
        .lines()
        .map_while(|line| line.split_whitespace().next());
    let commands: Vec<_> = listed.filter(|&command| command != "help").collect();
    assert!(commands.len() > 20 && help.contains("Examples:"), "{help}");
    for command in commands {
        assert!(home.ok(&[command, "--help"]).contains(&format!("Usage: ting {command}")));
        assert!(scripts.iter().all(|script| script.contains(command)), "{command}");
        assert!(manual.contains(&format!("`{command}")), "docs/cli.md lacks {command}");
    }
    home.fails(&["stauts"], 2, &["status"]);
    assert!(!home.dir.exists());
}
