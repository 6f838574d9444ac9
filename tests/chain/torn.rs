//! A damaged frame's bytes are never taken for frames, and what follows it is not lost.

use ting::internals::chain::Source;
use ting::internals::protocol::BlockId;
use ting::internals::store::segment_header;

use crate::branches::node;
use crate::forge::{Forge, Recipe, put};
use crate::image::{File, Image, Node};
use crate::restarts::{appended, frames, open};
use crate::rig::{self, Rig};
use crate::sim_disk::SimDisk;
use crate::tamper::FIRST_SEGMENT;

const YEARS_MS: u64 = 1 << 40;

/// A closed node, its tip, and the frame of a next block whose value is `inner`'s frame.
fn with_inner_frame(forge: &mut Forge, inner: Recipe, after: &[u8]) -> (Image, BlockId, Vec<u8>) {
    let (rig, own) = node(forge, 1, 0);
    let inner = forge.make(own[0], inner);
    let outer = forge.child(own[0], &[put("file", [&frames(forge, &[inner]), after].concat())]);
    (rig.closed(), own[0], frames(forge, &[outer]))
}

#[test]
fn a_frame_inside_a_torn_one_is_no_frame_wherever_the_tear_is() {
    let mut forge = Forge::dev();
    let (image, tip, frame) = with_inner_frame(&mut forge, Recipe::default(), &[0; 50]);
    let headless = [&[0; 64], &frame[64..frame.len() - 80]].concat();
    let wrong_length = [&[0xff; 2], &frame[2..]].concat();
    let cuts = (600..frame.len()).step_by(3).map(|end| frame[..end].to_vec());
    for tail in cuts.chain([headless, wrong_length]) {
        let rig = open(&forge, &appended(&image, &tail));
        assert_eq!((rig.tip(), rig.summary().recovery.truncated_bytes), (tip, tail.len() as u64));
    }
}

#[test]
fn a_frame_that_only_a_search_finds_must_pass_the_clock() {
    let mut forge = Forge::dev();
    let ahead = Recipe { gap_ms: YEARS_MS, ..Recipe::default() };
    let (image, tip, frame) = with_inner_frame(&mut forge, ahead, &[]);
    // The tear is exactly at the inner frame's end, and the outer one has lost its start too.
    let end =
        frame.windows(10).position(|bytes| bytes == [46, 1, 0, 0, 0, 0, 0, 0, 1, 0]).unwrap() + 342;
    let rig = open(&forge, &appended(&image, &[&[0; 64], &frame[64..end]].concat()));
    assert_eq!((rig.tip(), rig.summary().recovery.passed_over_frames), (tip, 1));
}

#[test]
fn good_frames_after_any_damage_are_found_and_none_inside_it() {
    let mut forge = Forge::dev();
    let (image, tip, frame) = with_inner_frame(&mut forge, Recipe::default(), &[]);
    let blocks = forge.grow(tip, 2);
    for harmed in [0..1, 3..4, 12..13, 0..64, 296..310, frame.len() - 1..frame.len()] {
        let mut tail = [frame.clone(), frames(&forge, &blocks)].concat();
        tail[harmed.clone()].iter_mut().for_each(|byte| *byte = !*byte);
        let rig = open(&forge, &appended(&image, &tail));
        assert_eq!(
            (rig.tip(), rig.summary().recovery.replayed_frames),
            (blocks[1], 2),
            "{harmed:?}"
        );
    }
}

#[test]
fn a_damaged_length_is_seen_through_soon_after_a_block_that_does_not_decode() {
    let mut forge = Forge::dev();
    let (image, blocks) =
        (Rig::new(&forge, &rig::settings()).closed(), forge.grow(forge.genesis, 30));
    let (mut first, mut second) = (frames(&forge, &blocks[..1]), frames(&forge, &blocks[1..2]));
    // The length of its producer data now reaches over the next frames, and so does that one's own.
    first[8 + ting::internals::protocol::HEADER_BYTES + 1] ^= 8;
    second[2] ^= 1;
    let rig = open(&forge, &appended(&image, &[first, second, frames(&forge, &blocks)].concat()));
    assert_eq!((rig.tip(), rig.summary().recovery.truncated_bytes), (blocks[29], 0));
}

#[test]
fn bytes_that_look_like_frames_are_read_only_a_few_times_and_a_stop_ends_the_search() {
    let mut forge = Forge::dev();
    let (rig, own) = node(&mut forge, 1, 0);
    let head = [&(2u64 << 20).to_le_bytes()[..], &[1, 0], &forge.network.chain_id.0].concat();
    let tail = [vec![0; 64], head.repeat(100_000)].concat();
    let image = appended(&rig.closed(), &tail);
    let disk = SimDisk::new(image.clone());
    disk.machine().trace = Some(vec![]);
    assert_eq!(Rig::open(&forge, &disk, &rig::settings(), 0).unwrap().tip(), own[0]);
    let trace = disk.machine().trace.take().unwrap();
    let reads = trace.iter().filter(|line| line.starts_with("read") && line.contains(".dat"));
    let bytes: usize =
        reads.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum();
    assert!(bytes < 6 * tail.len(), "{bytes}");

    let mut files = rig::setup(&forge, &SimDisk::new(image), &rig::settings()).block_files();
    files.stop = std::sync::Arc::new(true.into());
    let found = files.scan(0, segment_header(&files.chain_id).len() as u64).unwrap().read_next();
    assert!(found.unwrap_err().to_string().contains("stopping"));
}

#[test]
fn what_cannot_be_read_is_not_cut_and_the_remedy_works() {
    let mut forge = Forge::dev();
    let (mut rig, own) = node(&mut forge, 1, 0);
    let large = forge.child(own[0], &[put("large", [1; 20_000])]);
    rig.chain.accept(forge.arrival(large), Source::Imported).unwrap();
    let mut refusals = 0;
    for seed in 0..16 {
        let mut image = rig.disk.image();
        let Ok(Node::File(file)) = image.find(FIRST_SEGMENT.as_ref()) else { panic!() };
        let length = image.files[file].seen.length;
        image.files[file]
            .change(crate::image::Change::Write(length, frames(&forge, &[large]).into()));
        image.files[file].fail_sync(&mut fastrand::Rng::with_seed(seed));
        let (disk, length) = (SimDisk::new(image.clone()), image.files[file].seen.length);
        let Err(error) = Rig::open(&forge, &disk, &rig::settings(), 0) else { continue };
        assert!(error.to_string().contains("mount it again"), "{error}");
        assert_eq!(disk.image().files[file].seen.length, length);
        disk.machine().image.files.iter_mut().for_each(File::remount);
        assert_eq!(Rig::open(&forge, &disk, &rig::settings(), 0).unwrap().tip(), own[0]);
        refusals += 1;
    }
    assert!(refusals > 0);
}
