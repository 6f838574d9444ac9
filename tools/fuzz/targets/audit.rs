//! Durability logs. After a first byte of 0 the input is the log. Otherwise its lines are numbered
//! again first, since a gap would end nearly every audit at the first change.

#![no_main]

use std::io::BufReader;
use std::sync::Arc;

use ting::internals::chain::Opening;
use ting::internals::disk::DurabilityLog;
use ting::internals::repair::audit;
use ting_fuzz::image::Image;
use ting_fuzz::rig::{Rig, settings, setup};
use ting_fuzz::sim_disk::SimDisk;
use ting_fuzz::{chain, sow};

libfuzzer_sys::fuzz_target!(init: sow(seeds), |input: &[u8]| {
    match input {
        [0, log @ ..] => check(log),
        [_, log @ ..] => check(&renumbered(log)),
        [] => {}
    }
});

/// The log of a new chain that stores blocks, marks one and starts again.
fn seeds() -> Vec<Vec<u8>> {
    let ((forge, blocks), disk) = (chain(), SimDisk::new(Image::default()));
    let file = tempfile::NamedTempFile::new().unwrap();
    setup(&forge, &disk, &settings()).dir.create_dir(".").unwrap();
    let mut seeds = vec![];
    for blocks in [&blocks[..2], &blocks[2..]] {
        let mut setup = setup(&forge, &disk, &settings());
        setup.dir = setup.dir.with_log(Arc::new(DurabilityLog::open(file.path().into()).unwrap()));
        let mut rig = Rig::with(setup, &disk, Opening::Connect, 0).unwrap();
        rig.import(&forge, blocks);
        rig.invalidate(blocks[0]);
        rig.reconsider(blocks[0]);
        rig.close().unwrap();
        let log = std::fs::read(&file).unwrap();
        assert!(audit(&log[..], None).unwrap().ok);
        seeds.extend([0, 1].map(|first| [&[first], &log[..]].concat()));
    }
    seeds
}

fn renumbered(log: &[u8]) -> Vec<u8> {
    let (mut lines, mut seq) = (vec![], 0);
    for line in log.split_inclusive(|&byte| byte == b'\n') {
        let Some(rest) = line.strip_prefix(br#"{"seq":"#) else { continue };
        let rest = &rest[rest.iter().take_while(|byte| byte.is_ascii_digit()).count()..];
        seq = if rest.windows(7).any(|bytes| bytes == br#""start""#) { 0 } else { seq + 1 };
        lines.extend(format!(r#"{{"seq":{seq}"#).bytes().chain(rest.iter().copied()));
    }
    lines
}

fn check(log: &[u8]) {
    let report = audit(log, None).unwrap();
    let in_pieces = audit(BufReader::with_capacity(61, log), None).unwrap();
    assert_eq!(serde_json::to_string(&in_pieces).unwrap(), serde_json::to_string(&report).unwrap());
    assert!(!report.ok || report.violation.is_none());

    // A violation is the first one: the lines before it have none.
    let Some(violation) = report.violation.filter(|violation| violation.line > 1) else { return };
    let before = log.split_inclusive(|&byte| byte == b'\n').take(violation.line as usize - 1);
    let earlier = audit(&log[..before.map(<[u8]>::len).sum()], None).unwrap().violation;
    let earlier = earlier.filter(|earlier| !earlier.rule.contains("proves nothing"));
    assert!(earlier.is_none(), "{earlier:?} comes before {violation:?}");
}
