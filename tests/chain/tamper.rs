//! Changing a closed database's rows, as a fault or another release might have.

use borsh::{BorshDeserialize, BorshSerialize};
use redb::{ReadableTable, TableDefinition};
use ting::internals::protocol::encode;
use ting::internals::store::{BlockKey, Metadata, Table};

use crate::image::Image;

pub const DATABASE: &str = "/data/chain.redb";
pub const FIRST_SEGMENT: &str = "/data/blocks/00000000.dat";

pub struct Rows<'a>(&'a redb::WriteTransaction);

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
        self.put(
            table,
            key,
            &[payload, &crc32fast::hash(&[key, payload].concat()).to_le_bytes()].concat(),
        );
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
