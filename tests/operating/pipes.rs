//! Every file argument takes a pipe and `-`.

use std::process::Stdio;

use rustix::process::Signal;

use crate::process::{Home, Running, eventually};
use crate::served::Served;

#[test]
fn a_value_an_input_and_a_program_come_whole_through_a_pipe() {
    let Served { home, node: _node, .. } = &Served::dev();
    for (number, file) in ["-", "/dev/stdin", "<(cat)"].into_iter().enumerate() {
        home.sh(&format!("seq {number} 50000 | ting kv put k --value-file {file}; ting mine 1"));
        home.sh(&format!("ting kv get k | cmp - <(seq {number} 50000)"));
    }
    home.sh_fails(r"printf '\x09' | ting call kv --input-file -", "would trap");
    home.sh(r#"echo '(module (func (export "call")))' | ting deploy -"#);
    home.sh(&format!(
        "cat {}/tests/fixtures/programs/counter.wasm | ting deploy -",
        env!("CARGO_MANIFEST_DIR")
    ));
    home.sh_fails("echo '(module)' | ting deploy - --input-file /dev/stdin", "only once");
    home.sh_fails("ting kv put k --value-file /dev/zero", "which is the limit");
}

#[test]
fn a_genesis_an_export_and_a_log_go_through_pipes() {
    let home = Home::dev();
    home.configure(serde_json::json!({ "durability_log": "log" }));
    home.ok(&["mine", "5"]);
    home.sh("cat data/genesis.json | ting init --genesis - --datadir new");
    home.sh("ting export - | gzip > chain.gz; zcat chain.gz | ting import - --datadir new");
    assert_eq!(home.sh("ting block 5 --datadir new"), home.ok(&["block", "5"]));
    home.sh("ting export file.dat; ting export /dev/stdout --json | cmp - file.dat");
    home.sh("mkfifo fifo; ting export fifo & cmp fifo file.dat; wait $!");
    assert!(home.sh("cat data/log | ting audit -").contains("5 acknowledgements"));
    home.sh_fails("ting audit - < /dev/null", "nothing was checked");
    home.sh_fails("ting export /dev/full", "is not whole");

    for command in ["import", "audit", "deploy", "init --datadir other --genesis"] {
        home.sh_fails(&format!("ting {command} chain.gz"), "compressed or packed, with gzip");
        home.sh_fails(&format!("cat chain.gz | ting {command} -"), "with gzip");
    }
}

#[test]
fn a_pipe_gives_what_the_same_file_gives_whatever_its_order_or_damage() {
    let mut forge = crate::forge::Forge::dev();
    let (blocks, side) = (forge.grow(forge.genesis, 9), forge.grow(forge.genesis, 1));
    let joined =
        [&blocks[6..], &blocks[..3], &[], &blocks[3..6]].map(|part| forge.segment(part)).concat();
    let mut damaged = forge.segment(&[&blocks[5..], &side, &blocks[..5]].concat());
    damaged[forge.segment(&blocks[5..]).len() + 1] ^= 0x10;
    for (bytes, code) in [(joined, 0), (damaged, 1)] {
        let [from_file, from_pipe] = ["ting import in --json", "cat in | ting import - --json"]
            .map(|line| {
                let home = Home::dev();
                home.write("in", &bytes);
                let ran = crate::process::Ran::of(home.shell(line));
                assert_eq!(
                    (ran.code, home.status()["height"].as_u64()),
                    (Some(code), Some(9)),
                    "{ran:?}"
                );
                ran.stdout.replace("\"in,", "\"-,")
            });
        assert_eq!(from_file, from_pipe);
    }
}

#[test]
fn sigterm_ends_an_import_whose_pipe_is_idle() {
    let (home, mut forge) = (Home::dev(), crate::forge::Forge::dev());
    // More than a batch, so that the node has been opened.
    let large = forge.child(forge.genesis, &[crate::forge::put("a", vec![1; 9 << 20])]);
    let mut command = home.command(&["import", "-"]);
    command.stdin(Stdio::piped());
    let mut import = Running::spawn(command, home.scratch("").as_ref());
    std::io::Write::write_all(import.child.stdin.as_mut().unwrap(), &forge.segment(&[large]))
        .unwrap();
    eventually("the block is stored", || {
        (home.dir.join("blocks/00000000.dat").metadata().unwrap().len() > 9 << 20).then_some(())
    });
    import.signal(Signal::TERM);
    assert_eq!(import.wait().code(), Some(1));
}

#[test]
fn an_export_says_so_when_stored_blocks_are_not_connected_yet() {
    let home = Home::dev();
    let node = home.start(&[]);
    home.ok(&["mine", "5"]);
    node.kill();
    home.configure(serde_json::json!({ "min_free_disk_mib": 1u64 << 30 }));
    home.sh("ting export - 2>said >blocks; grep 'yet to connect up to 5' said");
}
