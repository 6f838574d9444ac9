//! One flipped bit anywhere in a small data directory. `TING_FLIPS` is the number of trials.

use std::collections::BTreeMap;
use std::ops::Range;
use std::process::{Command, Stdio};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use fastrand::Rng;
use ting::internals::chain::{BlockRef, Source};
use ting::internals::protocol::{BlockId, Hash};
use ting::internals::query::{self, Answer, EventFilter, Kind, Page};
use ting::internals::repair;
use ting::internals::store::{Status, View, set_panic_hook};
use ting::programs::kv::Op;

use crate::damage::{add, read};
use crate::forge::{Forge, put};
use crate::format::dump;
use crate::image::Image;
use crate::process::Home;
use crate::rig::{self, DATA, Rig, knob};
use crate::sim_disk::SimDisk;
use crate::tamper::{DATABASE, FIRST_SEGMENT};

/// redb panicked while unwinding from a panic, which only ending the process can answer.
const GAVE_UP: &str = "the process has to exit";
const GAVE_UP_STATUS: i32 = 3;

/// The directory before any flip.
struct Subject {
    forge: Forge,
    image: Image,
    canonical: Vec<BlockId>,
    /// Heavier, once all of it has come. The move to it uses undo data, redo data and execution.
    rival: Vec<BlockId>,
    answers: BTreeMap<String, Answer<String>>,
    rows: String,
}

/// Everything that a client can ask of the subject.
pub fn answers(forge: &Forge, view: &View, blocks: &[BlockId]) -> BTreeMap<String, Answer<String>> {
    fn json(answer: Answer<impl serde::Serialize>) -> Answer<String> {
        answer.map(|value| serde_json::to_string(&value).unwrap())
    }
    let mut answers = BTreeMap::new();
    for key in (0..45).map(|key| vec![key]).chain(["sum".into()]) {
        answers.insert(format!("record {key:?}"), json(read(forge, view, &key, None)));
    }
    for (height, block) in (0..).zip(blocks) {
        for key in [&b"sum"[..], b"long", b"large", b"empty", &[0], &[3]] {
            answers.insert(
                format!("record {key:?} at {height}"),
                json(read(forge, view, key, Some(height))),
            );
            // All that a record further back than any proof rests on.
            let kept = view.replaced(&forge.key(*block), &forge.kv_key(key));
            answers.insert(
                format!("undo data of {key:?} in {block}"),
                kept.map(|kept| format!("{kept:?}")).map_err(Into::into),
            );
        }
        let filter =
            EventFilter { topic: Some(Hash([height as u8; 32])), ..EventFilter::default() };
        answers.insert(
            format!("topic {height}"),
            json(query::events(view, forge.kv_id(), filter, &Page::default())),
        );
    }
    answers.insert("record list".into(), json(query::records(view, &Page::default())));
    answers.insert(
        "events".into(),
        json(query::events(view, forge.kv_id(), EventFilter::default(), &Page::default())),
    );
    for block in blocks {
        answers.insert(format!("block {block}"), json(query::block(view, BlockRef::Id(*block))));
        let id = forge.blocks[block].block.transactions[0].id();
        answers.insert(
            format!("transaction {id}"),
            json(query::occurrences(view, None, id, 0, &Page::default())),
        );
    }
    answers
}

impl Subject {
    fn new() -> Self {
        let mut forge = Forge::dev();
        let mut canonical =
            vec![forge.child(
                forge.genesis,
                &(0..40).map(|key| put([key], [key; 20])).collect::<Vec<_>>(),
            )];
        for number in 0..5 {
            canonical.push(forge.child(
                canonical[number],
                &[
                    add("sum"),
                    put([number as u8], "new"),
                    put("long", [number as u8; 50]),
                    Op::Emit { payload: vec![number as u8; 32] },
                ],
            ));
        }
        let mut rival = vec![forge.child(canonical[2], &[add("sum"), add("sum")])];
        for _ in 0..3 {
            rival.push(forge.child(
                *rival.last().unwrap(),
                &[add("sum"), Op::Get { key: vec![30] }, Op::Delete { key: vec![31] }],
            ));
        }
        let mut rig = Rig::new(&forge, &rig::settings());
        [&canonical[..3], &rival[..1], &canonical[3..]]
            .into_iter()
            .for_each(|blocks| rig.import(&forge, blocks));
        rig.invalidate(BlockId([9; 32]));
        let (answers, rows) = (answers(&forge, &rig.view(), &canonical), dump(&rig.view()));
        let disk = rig.close().unwrap();
        // Packed, so that most flips land in pages that are in use.
        repair::compact(&rig::setup(&forge, &disk, &rig::settings())).unwrap();
        Self { forge, image: disk.image(), canonical, rival, answers, rows }
    }

    /// The directory with one bit flipped, somewhere that is not a stretch of zeros.
    fn flipped(&self, trial: u64) -> Image {
        let (mut rng, mut image) = (Rng::with_seed(trial), self.image.clone());
        let path = rng
            .choice([
                DATABASE,
                DATABASE,
                DATABASE,
                DATABASE,
                DATABASE,
                DATABASE,
                FIRST_SEGMENT,
                "/data/marks.json",
            ])
            .unwrap();
        image.edit(path, |bytes| {
            let used = |at: &usize| bytes[at / 64 * 64..].iter().take(64).any(|&byte| byte != 0);
            let at = std::iter::repeat_with(|| rng.usize(..bytes.len())).find(used).unwrap();
            bytes[at] ^= 1 << rng.u8(..8);
        });
        image
    }

    /// Opens, asks everything, and reorganizes. `found` is whether `verify` found damage.
    fn exercise(&self, disk: &SimDisk, found: bool) -> &'static str {
        let mut rig = match Rig::open(&self.forge, disk, &rig::settings(), 0) {
            Ok(rig) => rig,
            Err(error) => {
                assert!(found && error.needs_operator(), "{error}");
                return "refused at opening";
            }
        };
        let given = answers(&self.forge, &rig.view(), &self.canonical);
        for (question, answer) in &given {
            // Once a damaged pointer has led past the end of the file, redb fails every read.
            let failed = answer.as_ref().is_err_and(|failure| {
                matches!(failure.kind, Kind::Damaged | Kind::Storage | Kind::NeedsOperator)
            });
            assert!(failed || *answer == self.answers[question], "{question} is {answer:?}");
        }
        assert!(
            found || (given == self.answers && dump(&rig.view()) == self.rows),
            "verify missed it"
        );
        let moved =
            rig.offer(&self.forge, &self.rival[1..], Source::Imported).and_then(|_| rig.rest());
        assert!(
            rig.chain.summary().is_none_or(|chain| chain.faults.is_empty()),
            "a valid block failed"
        );
        assert!(found || (moved.is_ok() && rig.tip() == self.rival[3]), "{moved:?}");
        match (moved.is_err() || given != self.answers, found) {
            (true, _) => "noticed while running",
            (false, true) => "found by verify alone",
            (false, false) => "harmless",
        }
    }

    fn has_a_failed_block(&self, disk: &SimDisk) -> bool {
        let setup = rig::setup(&self.forge, disk, &rig::settings());
        let reader = setup.database().inspect(false);
        let failed = |view: &View, block| {
            view.stored(&self.forge.key(block))
                .is_ok_and(|row| row.is_some_and(|row| row.status == Status::Failed))
        };
        reader
            .and_then(|reader| reader.view())
            .is_ok_and(|view| self.rival.iter().any(|block| failed(&view, *block)))
    }

    /// The real binary has to end such a trial with a message and status 3.
    fn check_exit(&self, image: &Image) {
        let home = Home::dev();
        image.paths(DATA).iter().for_each(|path| {
            std::fs::write(home.dir.join(&path[DATA.len() + 1..]), image.bytes(path)).unwrap()
        });
        home.fails(
            &["import", &home.write("rival.dat", self.forge.segment(&self.rival))],
            3,
            &["`ting reindex`"],
        );
    }
}

/// Runs trials in a child process, and starts another after each one that has to exit.
fn run(mut trials: Range<u64>) -> BTreeMap<String, u64> {
    let (subject, mut outcomes) = (Subject::new(), BTreeMap::new());
    while !trials.is_empty() {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child
            .args(["--exact", "flips::child", "--ignored", "--nocapture"])
            .stderr(Stdio::inherit());
        let output = child
            .env("TING_FLIPS_CHILD", format!("{} {}", trials.start, trials.end))
            .output()
            .unwrap();
        for line in String::from_utf8(output.stdout).unwrap().lines() {
            if let Some((_, outcome)) = line.split_once("outcome: ") {
                *outcomes.entry(outcome.to_owned()).or_default() += 1;
                trials.start += 1;
            }
        }
        if let Some(trial) = trials.next() {
            assert_eq!(output.status.code(), Some(GAVE_UP_STATUS), "trial {trial} fails");
            let image = subject.flipped(trial);
            assert_ne!(rig::damage(&subject.forge, &image, false), [""; 0], "trial {trial}");
            subject.check_exit(&image);
            println!("in trial {trial} {GAVE_UP}");
            *outcomes.entry(GAVE_UP.to_owned()).or_default() += 1;
        }
    }
    outcomes
}

#[test]
#[ignore = "the tests below run it, as their child process"]
fn child() {
    let trials = std::env::var("TING_FLIPS_CHILD").unwrap_or("0 1".into());
    let (first, end) = trials.split_once(' ').unwrap();
    set_panic_hook(|_| std::process::exit(GAVE_UP_STATUS));
    let (subject, (alive, watched)) = (Subject::new(), channel());
    std::thread::spawn(move || {
        let silence = std::iter::repeat_with(|| watched.recv_timeout(Duration::from_secs(120)))
            .find_map(Result::err);
        if silence == Some(RecvTimeoutError::Timeout) {
            eprintln!("a trial hangs");
            std::process::exit(1);
        }
    });
    for trial in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        let image = subject.flipped(trial);
        let found = !rig::damage(&subject.forge, &image, false).is_empty();
        let disk = SimDisk::new(image);
        let outcome = subject.exercise(&disk, found);
        assert!(!subject.has_a_failed_block(&disk));
        println!("outcome: {outcome}");
        alive.send(()).unwrap();
    }
}

#[test]
fn a_flipped_bit_gives_no_wrong_answer_blames_no_block_and_is_found_by_verify() {
    let (first, trials) = (knob("TING_FLIPS_FIRST", 0), knob("TING_FLIPS", 300));
    let outcomes = run(first..first + trials);
    println!("{outcomes:#?}");
    assert!(outcomes.len() >= 4 || trials < 300, "{outcomes:?}");
}

#[test]
fn a_second_panic_inside_redb_is_an_exit_with_a_message_and_no_abort() {
    assert_eq!(run(2_662..2_663), [(GAVE_UP.to_owned(), 1)].into());
}
