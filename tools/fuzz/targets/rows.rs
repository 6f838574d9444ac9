//! The database's rows. The input is a list of edits to a small database, which is then read.

#![no_main]

use std::ops::ControlFlow::Continue;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use redb::BackendError;
use serde_json::json;
use ting::internals::chain::BlockRef;
use ting::internals::disk::{Disk, File, Mode};
use ting::internals::error::StorageError;
use ting::internals::protocol::{BlockId, Hash};
use ting::internals::query::{self, Answer, EventFilter, Page, RecordRead};
use ting::internals::repair::verify;
use ting::internals::store::{Reader, Table, View};
use ting::internals::tree::{Digest, Row};
use ting_fuzz::forge::{Forge, put};
use ting_fuzz::image::Image;
use ting_fuzz::rig::{Rig, settings, setup};
use ting_fuzz::sim_disk::SimDisk;
use ting_fuzz::{chain, sow, transactions};

/// With this bit in an edit's kind, the row gets a checksum that is right.
const SEAL: u8 = 8;

struct Sound {
    forge: Forge,
    blocks: Vec<BlockId>,
    image: Image,
    /// Each table's keys and values.
    rows: Vec<Vec<(Vec<u8>, Vec<u8>)>>,
    subject: ting::TxId,
}

/// Has a branch row in its tree, undo and redo data, a side block and a mark.
static SOUND: LazyLock<Sound> = LazyLock::new(|| {
    let (mut forge, mut blocks) = chain();
    let puts: Vec<_> = (0..40).map(|number| put([number], [number])).collect();
    blocks.push(forge.child(blocks[2], &puts));
    blocks.extend(forge.grow(blocks[3], 1));
    let mut rig = Rig::new(&forge, &settings());
    rig.import(&forge, &blocks);
    let aside = blocks[4];
    blocks.extend(forge.grow(blocks[3], 2));
    rig.import(&forge, &blocks[5..]);
    let marked = forge.grow(aside, 1);
    rig.import(&forge, &marked);
    rig.invalidate(marked[0]);
    let of_table = |table| {
        let mut rows = vec![];
        let keep = |key: &[u8], value: &[u8]| {
            rows.push((key.into(), value.into()));
            Ok(Continue(()))
        };
        rig.view().raw_rows(table, &[], keep).unwrap();
        rows
    };
    let (rows, subject) = (Table::ALL.map(of_table).into(), transactions(&forge)[3].id());
    Sound { forge, blocks, image: rig.closed(), rows, subject }
});

static ANSWERS: LazyLock<Answers> =
    LazyLock::new(|| answers(&SimDisk::new(SOUND.image.clone())).unwrap());

libfuzzer_sys::fuzz_target!(init: sow(seeds), |input: &[u8]| {
    let disk = SimDisk::new(SOUND.image.clone());
    let edited = edit(&disk, input);
    if edited.is_empty() {
        return;
    }
    let setup = setup(&SOUND.forge, &disk, &settings());
    let is_sound = match verify(&setup, false, &mut |_, _, _| ()) {
        Ok(report) => report.ok,
        Err(error) => panic!("verify gave no report: {error}"),
    };
    let Some(found) = answers(&disk) else { return assert!(!is_sound) };

    // The metadata and the marks say which chain it is, so with others the answers are others.
    if !edited.contains(&Table::Metadata) && !edited.contains(&Table::OperatorMarks) {
        for (found, right) in found.proved.iter().zip(&ANSWERS.proved) {
            assert!(found.is_none() || found == right, "{found:?} for {right:?}");
        }
        // Only a deep check executes the blocks, which undo data follows from.
        if is_sound && !edited.contains(&Table::UndoLeft) && !edited.contains(&Table::UndoRight) {
            assert_eq!(found.proved, ANSWERS.proved);
            assert_eq!(found.others, ANSWERS.others);
        }
    }
});

fn seeds() -> Vec<Vec<u8>> {
    assert!(ANSWERS.proved.iter().chain(&ANSWERS.others).all(Option::is_some));
    let mut seeds = vec![];
    for table in 0..Table::ALL.len() as u8 {
        seeds.extend([0, SEAL, 1, 3, 5 | SEAL].map(|kind| vec![table, 1, kind, 1, 0, 1, 1]));
    }
    seeds
}

/// Each edit is a table, a row, a kind, a u16 offset, a length and that many bytes.
fn edit(disk: &SimDisk, mut input: &[u8]) -> Vec<Table> {
    let file = Backend(disk.open(Path::new("/data/chain.redb"), Mode::Write).unwrap());
    let database = redb::Database::builder().create_with_backend(file).unwrap();
    let (transaction, mut edited) = (database.begin_write().unwrap(), vec![]);
    while let Some((&[table, row, kind, low, high, length], rest)) = input.split_first_chunk() {
        let bytes;
        (bytes, input) = rest.split_at(rest.len().min(length.into()));
        let number = usize::from(table) % Table::ALL.len();
        let (table, rows) = (Table::ALL[number], &SOUND.rows[number]);
        let (mut key, mut value) =
            rows.get(usize::from(row) % rows.len().max(1)).cloned().unwrap_or_default();
        let definition = redb::TableDefinition::<&[u8], &[u8]>::new(table.name());
        let mut open = transaction.open_table(definition).unwrap();
        edited.push(table);

        let at = |whole: &[u8]| usize::from(u16::from_le_bytes([low, high])) % (whole.len() + 1);
        let flip = |whole: &mut [u8]| {
            let start = at(whole);
            whole[start..].iter_mut().zip(bytes).for_each(|(old, new)| *old ^= new);
        };
        let replace_end = |whole: &mut Vec<u8>| _ = whole.splice(at(whole).., bytes.to_vec());
        let sound_checksum = checksum(table, &key, &value);
        match kind % SEAL {
            0 => flip(&mut value),
            1 => replace_end(&mut value),
            2 => value = rows.get(at(&[0; 255])).map_or(vec![], |(_, other)| other.clone()),
            3 => flip(&mut key),
            4 => replace_end(&mut key),
            5 => {
                open.remove(&key[..]).unwrap();
                replace_end(&mut key);
            }
            6 => (key, value) = (bytes[..at(bytes)].into(), bytes[at(bytes)..].into()),
            _ => {
                open.remove(&key[..]).unwrap();
                continue;
            }
        }
        if let Some(row) = Row::decode(&value) {
            let mut again = vec![];
            row.encode(&mut again);
            assert_eq!(again, value);
        }
        value.extend(if kind & SEAL != 0 { checksum(table, &key, &value) } else { sound_checksum });
        open.insert(&key[..], &value[..]).unwrap();
    }
    transaction.commit().unwrap();
    database.close().unwrap();
    edited
}

fn checksum(table: Table, key: &[u8], value: &[u8]) -> Vec<u8> {
    let mut crc = crc32fast::Hasher::new_with_initial(table as u32);
    crc.update(key);
    let of_key = (crc.clone().finalize() as u16).to_le_bytes();
    crc.update(value);
    [&of_key[..], &crc.finalize().to_le_bytes()].concat()
}

/// `None` for each that failed.
struct Answers {
    /// Those that the state root vouches for.
    proved: Vec<Option<String>>,
    others: Vec<Option<String>>,
}

fn answers(disk: &SimDisk) -> Option<Answers> {
    let (Sound { forge, blocks, subject, .. }, page) = (&*SOUND, &Page::default());
    let setup = setup(forge, disk, &settings());
    let reader = setup.database().inspect(false);
    let view = match reader.as_ref().map(Reader::view) {
        Ok(Ok(view)) => view,
        Ok(Err(ref error)) | Err(&ref error) => {
            assert!(!matches!(error, StorageError::Bug(_)), "{error}");
            return None;
        }
    };
    let view: &View = &view;
    let keys = [&b"last"[..], b"absent", b"b", &[7]].map(|key| forge.kv_key(key));
    let record = |key, height| text(query::record(view, RecordRead { key, height, proof: true }));
    let events = |topic| {
        let filter = EventFilter { topic, ..EventFilter::default() };
        text(query::events(view, forge.kv_id(), filter, page))
    };

    // No hash covers the lengths in the list of records.
    let hashes = query::records(view, page)
        .map(|list| Vec::from_iter(list.items.iter().map(|item| (item.key, item.value_hash))));
    let mut proved = vec![text(hashes)];
    proved.extend(keys.map(|key| record(key, None)));
    for &key in forge.blocks[blocks.last().unwrap()].records.keys() {
        let value = query::whole_value(view, RecordRead { key, height: None, proof: false });
        proved.push(text(value.map(|value| value.map(|value| Digest::of(&value).hash()))));
    }
    let mut others = vec![
        text(query::records(view, page)),
        record(keys[0], Some(2)),
        record(keys[3], Some(3)),
        events(None),
        events(Some(Hash([9; 32]))),
        text(query::occurrences(view, None, *subject, 0, page)),
        text(query::feed(view, None, page)),
        text(query::feed(view, Some(blocks[4]), page)),
    ];
    others.extend(blocks[2..].iter().map(|id| text(query::block(view, BlockRef::Id(*id)))));
    Some(Answers { proved, others })
}

fn text(answer: Answer<impl serde::Serialize>) -> Option<String> {
    answer.ok().map(|answer| json!(answer).to_string())
}

struct Backend(Arc<dyn File>);

impl std::fmt::Debug for Backend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a simulated file")
    }
}

impl redb::StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.length()?)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.0.read_at(offset, out)?)
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        Ok(self.0.set_length(length)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        Ok(self.0.write_at(offset, bytes)?)
    }
}
