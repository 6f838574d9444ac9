//! Runs the shell blocks of `docs/network.md`. Each says in its first line which server it is for.

use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::process::{Home, Running};
use crate::server::{address, balance, public_key, status, until};

#[test]
fn the_walk_through_starts_a_network_joins_it_and_pays() {
    let homes = [Home::empty(), Home::empty()];
    for home in &homes {
        // The two servers are one machine here, so they cannot both have the default ports.
        std::fs::create_dir(&home.dir).unwrap();
        home.configure(json!({ "rest_listen": "127.0.0.1:0", "p2p_listen": "127.0.0.1:0", "min_free_disk_mib": 0 }));
    }
    let programs = Path::new(env!("CARGO_BIN_EXE_ting")).parent().unwrap().display();
    let path = format!("{programs}:{}", std::env::var("PATH").unwrap());
    let (mut nodes, mut variables) = (Vec::<Running>::new(), vec![("PATH", path)]);
    let mut printed = String::new();

    let blocks = include_str!("../../docs/network.md").split("```sh\n").skip(1);
    for block in blocks.map(|rest| rest.split("```").next().unwrap()) {
        let server =
            ["# On the first", "# On the second"].iter().position(|it| block.starts_with(it));
        let home = &homes[server.unwrap()];
        for line in block.lines().skip(1) {
            let mut shell = Command::new("sh");
            shell
                .current_dir(homes[0].scratch(""))
                .env("TING_DATADIR", &home.dir)
                .envs(variables.clone());
            if let Some(background) = line.strip_suffix(" &") {
                shell.args(["-c", &format!("exec {background}")]).env_remove("TING_LOG");
                nodes.push(Running::spawn(shell, home.scratch("").as_ref()).ready());
                variables.push(match server {
                    Some(0) => ("FIRST", address(&nodes[0]).to_string()),
                    _ => ("SECOND_KEY", public_key(home)),
                });
            } else {
                let output = shell.args(["-c", line]).output().unwrap();
                assert!(output.status.success(), "{line}: {output:?}");
                printed += &String::from_utf8_lossy(&output.stdout);
            }
            // A reader is slower than the network.
            let height = |node| status(node)["height"].as_u64().unwrap();
            if let [first, second] = &nodes[..] {
                let reached = height(first);
                until("the second keeps up", || {
                    height(second) >= reached && status(second)["peers"] == 1
                });
            }
        }
    }
    assert!(printed.contains("\n5000\n") && printed.contains("configured"), "{printed}");
    assert_eq!(balance(&homes[0], &public_key(&homes[1])), 5_000 - 1_000 - 10);
    // Together, so that neither goes on dialling a port that the other has given up.
    nodes.iter().for_each(|node| node.signal(Signal::TERM));
    assert!(nodes.iter_mut().all(|node| node.wait().success()));
}
