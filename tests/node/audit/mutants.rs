//! Single lines of real logs are deleted, moved and altered. The audit may pass a mutant only if a
//! naive disk, which shares nothing with it, also keeps every promise.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::honest::simulated_log;
use super::{Log, real_log, refusal, renumbered, text};
use crate::rig::knob;

/// Bytes of a file from one offset to another, and the block or the line that put them there.
type Piece = (u64, u64, String);

#[derive(Default)]
struct Inode {
    cached: Vec<Piece>,
    on_disk: Vec<Piece>,
}

#[derive(Default)]
struct Disk {
    inodes: Vec<Inode>,
    /// What each name leads to now, and what it would after a power cut.
    names: BTreeMap<String, (Option<usize>, Option<usize>)>,
}

impl Disk {
    /// A file that is first met is older than the log.
    fn inode(&mut self, name: &str) -> &mut Inode {
        let fresh = self.inodes.len();
        self.inodes.push(Inode::default());
        let names = self.names.entry(name.into()).or_insert((Some(fresh), Some(fresh)));
        &mut self.inodes[*names.0.get_or_insert(fresh)]
    }

    /// A change may reach the disk at once.
    fn spoil(&mut self, name: &str, from: u64, to: u64) {
        let inode = self.inode(name);
        for pieces in [&mut inode.cached, &mut inode.on_disk] {
            pieces.retain(|piece| piece.1 <= from || piece.0 >= to);
        }
    }

    /// Whether the file has such a piece after a power cut, whichever of its names survives.
    fn keeps(&self, name: &str, is_it: impl Fn(&Piece) -> bool) -> bool {
        let has = |inode: Option<usize>| {
            inode.is_some_and(|at| self.inodes[at].on_disk.iter().any(&is_it))
        };
        self.names.get(name).is_some_and(|(now, later)| has(*now) && has(*later))
    }
}

/// Cuts the power after every line, and looks for all that has been promised.
fn is_harmless(log: &[Value]) -> bool {
    let (mut disk, mut promised) = (Disk::default(), Vec::<(String, Option<Piece>)>::new());
    let (mut database, mut cursor, mut steps) = (String::new(), (String::new(), 0), String::new());
    let (mut answered, mut synced) = (vec![], vec![]);
    for (number, line) in log.iter().enumerate() {
        let word = |key: &str| line[key].as_str().unwrap_or_default().to_owned();
        let (file, offset) = (word("file"), line["offset"].as_u64().unwrap_or(0));
        let end = offset.saturating_add(line["length"].as_u64().unwrap_or(0));
        match &word("op")[..] {
            "open" => {
                // One without genesis is being created, under another name.
                let new = disk.names.iter().find(|(name, (now, _))| {
                    offset < 382 && name.ends_with(".redb.new") && now.is_some()
                });
                database = new.map_or(word("to"), |(name, _)| name.clone());
                (cursor, steps) = ((file, offset), String::new());
            }
            "start" => synced.clear(),
            // An earlier process wrote it, whether or not it lived to say so.
            "found" if !disk.inode(&file).cached.contains(&(offset, end, word("block"))) => {
                disk.spoil(&file, offset, end);
                let (inode, piece) = (disk.inode(&file), (offset, end, word("block")));
                inode.on_disk.extend(synced.contains(&file).then(|| piece.clone()));
                inode.cached.push(piece);
            }
            "create" => {
                disk.names.entry(file.clone()).or_default();
                disk.spoil(&file, 0, u64::MAX);
            }
            "truncate" | "resize" => disk.spoil(&file, offset, u64::MAX),
            "modify" if file == database => {
                let is_header = end < 4096 && line["writes"] == 1;
                steps = (steps + if is_header { "H" } else { "P" }).replace("HH", "H");
            }
            "write" | "modify" => {
                disk.spoil(&file, offset, end);
                let author = line["block"].as_str().map_or(number.to_string(), String::from);
                disk.inode(&file).cached.push((offset, end, author));
            }
            "sync" => {
                let inode = disk.inode(&file);
                inode.on_disk = inode.cached.clone();
                for (name, (now, later)) in &mut disk.names {
                    if name.rsplit_once('/').map_or(".", |(dir, _)| dir) == file {
                        *later = *now;
                    }
                }
                steps += if file == database { "S" } else { "" };
                synced.push(file);
            }
            op @ ("rename" | "remove") => {
                disk.inode(&file);
                let moved = disk.names.get_mut(&file).unwrap().0.take();
                if op == "rename" {
                    disk.names.entry(word("to")).or_default().0 = moved;
                    promised.retain(|(name, piece)| {
                        *name != word("to") || piece.is_none() || name.starts_with("blocks/")
                    });
                }
            }
            "commit" => {
                let next = (file.clone(), offset);
                // Only the genesis frame may be older than the log.
                let is_durable = next == cursor
                    || next <= ("blocks/00000000.dat".into(), 382)
                    || disk.keeps(&file, |piece| piece.0 == offset || piece.1 == offset);
                let has_phases =
                    steps.rsplit_once("SHS").is_some_and(|(before, _)| before.contains('P'))
                        && !steps.ends_with('H');
                let is_named = disk.names.get(&database).is_none_or(|(now, later)| now == later);
                if next < cursor
                    || !is_durable
                    || (line["forced"] == true && !has_phases)
                    || (database == "chain.redb" && !is_named)
                {
                    return false;
                }
                // Pages may be written long before the commit that forces them.
                steps = if line["forced"] == true { "" } else { "P" }.into();
                cursor = next;
            }
            "ack" if line["block"].is_string() => {
                promised.push((file, Some((offset, end, word("block")))))
            }
            "ack" => {
                let newest = disk.inode(&file).cached.last().cloned();
                if newest.is_none() || answered.contains(&newest) {
                    return false;
                }
                answered.push(newest.clone());
                promised.extend([(file.clone(), newest), (file, None)]);
            }
            _ => {}
        }
        let is_kept = |(file, piece): &(String, Option<Piece>)| {
            disk.keeps(file, |kept| piece.as_ref().is_none_or(|piece| piece == kept))
        };
        if !promised.iter().all(is_kept) {
            return false;
        }
    }
    true
}

fn mutate(log: &Log, at: usize, rng: &mut Rng) -> (Log, String) {
    let mut mutant = log.clone();
    let near = at.saturating_add_signed(rng.isize(-8..=8)).min(log.len() - 1);
    let how = match rng.u8(..4) {
        0 => format!("deleted {}", mutant.remove(at)),
        1 => {
            let (line, to) =
                (mutant.remove(at), if rng.u8(..4) == 0 { rng.usize(..log.len()) } else { near });
            mutant.insert(to, line);
            format!("moved to {to}")
        }
        _ => {
            let keys = log[at].as_object().unwrap().keys().filter(|key| *key != "seq");
            let key = rng.choice(keys.collect::<Vec<_>>()).unwrap();
            let others: Vec<_> = log.iter().filter_map(|line| line.get(key)).collect();
            mutant[at][key] = match (&log[at][key], rng.u8(..8)) {
                (_, 0) => Value::Null,
                (Value::Number(_), 1) => json!(rng.choice([0, 1 << 32, u64::MAX]).unwrap()),
                (Value::Number(number), 2 | 3) => {
                    json!(number.as_u64().unwrap() ^ (1 << rng.u8(..13)))
                }
                _ => rng.choice(others).unwrap().clone(),
            };
            format!("altered to {}", mutant[at])
        }
    };
    (renumbered(mutant), format!("line {} {how}", at + 1))
}

#[test]
fn each_mutant_is_refused_or_harmless() {
    let (count, mut harmful, mut refused) = (knob("AUDIT_MUTANTS", 1_000), 0, 0);
    let logs = [real_log().1, simulated_log(1, 4), simulated_log(2, 4)];
    for (log, seed) in logs.iter().zip(0..) {
        assert!(refusal(log).is_none() && is_harmless(log), "{}", text(log));
        let (rng, mut missed) = (&mut Rng::with_seed(seed), vec![]);
        for _ in 0..count {
            let at = rng.usize(..log.len());
            let (mutant, how) = mutate(log, at, rng);
            let (is_refused, is_harmless) = (refusal(&mutant).is_some(), is_harmless(&mutant));
            if !is_refused && !is_harmless {
                missed.push(format!("log {seed}, {how}; it was {}", log[at]));
            }
            (harmful, refused) =
                (harmful + u64::from(!is_harmless), refused + u64::from(is_refused));
        }
        assert!(missed.is_empty(), "{}\n{}", missed.join("\n"), text(log));
    }
    println!("{} mutants: {refused} refused, {harmful} harmful", 3 * count);
    assert!(harmful > count / 2, "the naive disk notices too little");
}
