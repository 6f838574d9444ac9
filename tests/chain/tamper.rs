//! Changing a closed database's rows, as a fault or another release might have.

use borsh::{BorshDeserialize, BorshSerialize};
use redb::{ReadableTable, TableDefinition};
use ting::internals::protocol::{RecordKey, encode};
use ting::internals::store::{BlockKey, Metadata, Table};
use ting::internals::tree::Half;

use crate::image::Image;

pub const DATABASE: &str = "/data/chain.redb";
pub const FIRST_SEGMENT: &str = "/data/blocks/00000000.dat";

pub struct Rows<'a>(pub &'a redb::WriteTransaction);

fn definition(table: Table) -> TableDefinition<'static, &'static [u8], &'static [u8]> {
    TableDefinition::new(table.name())
}

pub fn key(block: BlockKey) -> Vec<u8> {
    [&block.height.to_be_bytes()[..], &block.id.0].concat()
}

pub fn tamper(mut image: Image, change: impl FnOnce(&Rows<'_>)) -> Image {
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    std::fs::write(&file, image.bytes(DATABASE)).unwrap();
    let database = redb::Database::open(&file).unwrap();
    let transaction = database.begin_write().unwrap();
    change(&Rows(&transaction));
    transaction.commit().unwrap();
    database.close().unwrap();
    image.put(DATABASE, &std::fs::read(&file).unwrap());
    image
}

impl Rows<'_> {
    pub fn get(&self, table: Table, key: &[u8]) -> Vec<u8> {
        self.0.open_table(definition(table)).unwrap().get(key).unwrap().unwrap().value().into()
    }

    pub fn put(&self, table: Table, key: &[u8], value: &[u8]) {
        self.0.open_table(definition(table)).unwrap().insert(key, value).unwrap();
    }

    pub fn remove(&self, table: Table, key: &[u8]) {
        self.0.open_table(definition(table)).unwrap().remove(key).unwrap().unwrap();
    }

    pub fn drop_table(&self, table: Table) {
        assert!(self.0.delete_table(definition(table)).unwrap());
    }

    /// Flips the last bit of a row.
    pub fn flip(&self, table: Table, key: &[u8]) {
        let mut row = self.get(table, key);
        *row.last_mut().unwrap() ^= 1;
        self.put(table, key, &row);
    }

    /// Writes a row with a checksum that is right.
    pub fn seal(&self, table: Table, key: &[u8], payload: &[u8]) {
        let mut crc = crc32fast::Hasher::new_with_initial(table as u32);
        crc.update(key);
        let of_key = (crc.clone().finalize() as u16).to_le_bytes();
        crc.update(payload);
        self.put(table, key, &[payload, &of_key, &crc.finalize().to_le_bytes()].concat());
    }

    /// A row of the table that every release reads.
    pub fn put_plain(&self, key: &[u8], value: &[u8]) {
        let definition = TableDefinition::<&[u8], &[u8]>::new("metadata");
        self.0.open_table(definition).unwrap().insert(key, value).unwrap();
    }

    /// Flips a bit of a record's key or short value, counted from the key's start, behind a checksum that is right.
    fn alter(&self, (table, row): (Table, &[u8]), record: &RecordKey, byte: usize) {
        let mut bytes = self.get(table, row);
        let at = bytes.windows(32).position(|found| found == record.0).unwrap();
        bytes[at + byte] ^= 1;
        self.seal(table, row, &bytes[..bytes.len() - 6]);
    }

    /// In a state so small that its buckets are the root's children.
    pub fn alter_record(&self, record: &RecordKey, byte: usize) {
        self.alter((Table::tree(Half::of(record)), &[4, record.0[0] & 0xf0]), record, byte);
    }

    /// The value in a small block's undo or redo data.
    pub fn alter_kept(&self, table: fn(Half) -> Table, block: BlockKey, record: &RecordKey) {
        self.alter((table(Half::of(record)), &[key(block), vec![1]].concat()), record, 33);
    }

    pub fn edit<T: BorshSerialize + BorshDeserialize>(
        &self,
        table: Table,
        key: &[u8],
        change: impl FnOnce(&mut T),
    ) {
        let mut value = T::deserialize(&mut &self.get(table, key)[..]).unwrap();
        change(&mut value);
        self.seal(table, key, &encode(&value));
    }

    pub fn metadata(&self, change: impl FnOnce(&mut Metadata)) {
        self.edit(Table::Metadata, b"state", change);
    }
}
