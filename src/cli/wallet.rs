//! The two genesis programs, without hex.

use std::io::IsTerminal;

use anyhow::{Result, ensure};
use serde_json::json;

use super::args::{Coin, Kv};
use super::connection::Connection;
use super::{Context, keys, output, send};
use crate::api::{AccountJson, Public, Request};
use crate::programs::coin::Purpose;
use crate::programs::kv::{self, Op};
use crate::protocol::{Action, Hash, Hex, RecordKey};
use crate::query::{Record, RecordRead};

pub fn kv(context: &Context, command: Kv) -> Result<()> {
    let home = context.home()?;
    let program = send::program(&home, "kv")?;
    let (op, sending) = match command {
        Kv::Get { key, height } => {
            let read =
                RecordRead { key: RecordKey::of(&program, key.as_bytes()), height, proof: false };
            let record = context.connect(&home, |node| whole_record(node, read))?;
            return print_value(context, &key, record);
        }
        Kv::Put { key, value, value_file, sending } => {
            let value = match value_file {
                Some(path) => send::read_file(context, &path)?,
                None => value.unwrap_or_default().into(),
            };
            (Op::Put { key: key.into(), value }, sending)
        }
        Kv::Delete { key, sending } => (Op::Delete { key: key.into() }, sending),
    };
    send::send_action(context, &home, Action::Call { program, input: kv::input(&[op]) }, &sending)
}

/// A record with its value, however long that is.
fn whole_record(node: &mut Connection, read: RecordRead) -> Result<Record> {
    let mut record: Record = node.read(Public::Record(read))?;
    if let (None, Some(length)) = (&record.value, record.length) {
        let mut value = vec![];
        while (value.len() as u64) < length {
            let part =
                Public::RecordPart { read, pin: record.pin(read), offset: value.len() as u64 };
            let bytes = node.request(Request::Public(part))?.bytes;
            ensure!(!bytes.is_empty(), "the record changed while it was being read");
            value.extend(bytes);
        }
        record.value = Some(Hex(value));
    }
    Ok(record)
}

/// A pipe gets the value's bytes and nothing else; a terminal gets them as a line of text.
fn print_value(context: &Context, key: &str, record: Record) -> Result<()> {
    match &record.value {
        _ if context.output.json => context.output.report(&record, |_| String::new())?,
        Some(value) if std::io::stdout().is_terminal() => {
            context.output.report(&(), |()| String::from_utf8_lossy(&value.0).into())?
        }
        Some(value) => output::write(&value.0)?,
        None => {}
    }
    ensure!(record.value.is_some(), "there is no record {key:?} at height {}", record.height);
    Ok(())
}

pub fn coin(context: &Context, command: Coin) -> Result<()> {
    let home = context.home()?;
    send::program(&home, "coin")?;
    match command {
        Coin::Balance { public_key, key } => {
            let owner = match public_key {
                Some(text) => keys::resolve(&home.dir, &text)?,
                None => keys::public(&home.dir, &key)?,
            };
            let AccountJson { at_tip, height, .. } =
                context.connect(&home, |node| node.read(Public::Account(Hash(owner.0))))?;
            let report = json!({ "public_key": owner, "balance": at_tip.balance.0, "nonce": at_tip.nonce, "height": height });
            context.output.report(&report, |_| at_tip.balance.to_string())
        }
        Coin::Send { to, amount, sending } => {
            let purpose =
                Purpose::Transfer { recipient: keys::resolve(&home.dir, &to)?.0, amount: amount.0 };
            send::send_transfer(context, &home, purpose, &sending)
        }
    }
}
