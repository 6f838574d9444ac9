//! The scan of a block file, past damage.
//!
//! After a first byte of 0 the input is the file. Otherwise it is a list of edits to a good file,
//! since mutation cannot make a checksum.

#![no_main]

use std::ops::Range;
use std::sync::LazyLock;

use ting::internals::disk::Mode;
use ting::internals::protocol::ChainId;
use ting::internals::store::{
    FRAME_OVERHEAD_BYTES, Found, Scan, SegmentHeader, block_in, push_frame, read_frame,
    segment_header,
};
use ting_fuzz::forge::put;
use ting_fuzz::{chain, dir_with, sow};

struct Parts {
    chain_id: ChainId,
    /// The last is of a block that has frames inside it.
    frames: Vec<Vec<u8>>,
}

static PARTS: LazyLock<Parts> = LazyLock::new(|| {
    let (mut forge, mut blocks) = chain();
    blocks.push(forge.child(blocks[2], &[put("frames", forge.segment(&blocks[..2]))]));
    let frames = blocks.iter().map(|block| frame(&forge.bytes(*block))).collect();
    Parts { chain_id: forge.network.chain_id, frames }
});

libfuzzer_sys::fuzz_target!(init: sow(seeds), |input: &[u8]| {
    match input {
        [0, file @ ..] => _ = scan(file),
        [_, edits @ ..] => edited(edits),
        [] => {}
    }
});

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds =
        vec![[vec![0], segment_header(&PARTS.chain_id), PARTS.frames.concat()].concat()];
    seeds.extend((0..9).map(|edit| vec![1, 0, 0, 0, 0, 0, 0, 0, 3, edit, 5, 0, 9, 0, 0, 0, 1]));
    seeds
}

fn frame(block: &[u8]) -> Vec<u8> {
    let mut frame = vec![];
    push_frame(&mut frame, block);
    frame
}

/// Each edit is four bytes. It appends something, or harms what was appended last.
fn edited(edits: &[u8]) {
    let Parts { chain_id, frames } = &*PARTS;
    let (mut pieces, mut has_padding) = (vec![], false);
    for &[edit, low, high, byte] in edits.as_chunks().0.iter().take(24) {
        let number = usize::from(u16::from_le_bytes([low, high]));
        match (edit, pieces.last_mut()) {
            (0, _) => pieces.push(frames[usize::from(byte) % frames.len()].clone()),
            (1, _) => pieces.push(segment_header(chain_id)),
            (2, _) => pieces.push(vec![byte; number % 512]),
            // Brings what follows to the edge of what a search reads at once, or of a window.
            (3, _) if !has_padding => {
                pieces.push(vec![0; (1 << if byte == 0xa5 { 20 } else { 16 }) - number % 2048]);
                has_padding = true;
            }
            (4.., Some(last)) if !last.is_empty() => {
                let (at, end) = (number % last.len(), last.len());
                match edit {
                    4 => last[at] ^= byte,
                    5 => last.truncate(at),
                    6 => last[at..end.min(at + 4 * usize::from(byte))].fill(0),
                    7 => _ = last.drain(..at),
                    8 if end >= 40 => *last = frame(&last[8..end - 32]),
                    _ => {}
                }
            }
            _ => {}
        }
    }
    let found = scan(&pieces.concat());

    // A frame that keeps its size, and its length or else its block, says where it ends. While all
    // do, every good frame is found, and none from inside a block.
    let (mut expected, mut offset) = (vec![], 0);
    for piece in &pieces {
        let tells_its_end = |frame: &Vec<u8>| {
            frame.len() == piece.len() && (frame[..42] == piece[..42] || frame[8..] == piece[8..])
        };
        if frames.contains(piece) {
            expected.push(offset..offset + piece.len());
        } else if block_in(piece).is_some()
            || !(frames.iter().any(tells_its_end) || *piece == segment_header(chain_id))
        {
            break;
        }
        offset += piece.len();
    }
    let known: Vec<_> = found.into_iter().filter(|frame| frame.start < offset).collect();
    assert_eq!(known, expected);
}

/// Where the frames are. They and the damage must cover the file, with no gap and no overlap.
fn scan(bytes: &[u8]) -> Vec<Range<usize>> {
    let file = dir_with("segment", bytes).open("segment", Mode::Read).unwrap();
    let is_ours = SegmentHeader::read(&file, &PARTS.chain_id).unwrap() == SegmentHeader::Ours;
    assert_eq!(is_ours, bytes.starts_with(&segment_header(&PARTS.chain_id)));

    let mut scan = Scan::new(file.clone(), PARTS.chain_id, 0, Default::default()).unwrap();
    let (mut frames, mut end, mut after_damage) = (vec![], 0, false);
    while let Some(found) = scan.read_next().unwrap() {
        match found {
            Found::Frame { offset, block } => {
                assert_eq!(offset, end);
                end += block.len() as u64 + FRAME_OVERHEAD_BYTES;
                frames.push(offset as usize..end as usize);
                assert_eq!(bytes[offset as usize..end as usize], frame(&block));
                assert_eq!(read_frame(&file, offset, block.len() as u64).unwrap(), Some(block));
                after_damage = false;
            }
            Found::Damage { offset, length, tail } => {
                assert!(offset == end && length > 0 && !after_damage);
                (end, after_damage) = (end + length, true);
                assert_eq!(tail, end == bytes.len() as u64);
            }
        }
        assert_eq!(scan.offset(), end);
    }
    assert_eq!(end, bytes.len() as u64);
    frames
}
