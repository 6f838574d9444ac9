//! Importing signed transfers: the time, against checking their signatures and nothing else, and
//! the space that their history takes.

use ed25519_zebra::VerificationKey;
use ting::programs::coin::{self, SigningKey};

use crate::Target::AtMost;
use crate::homes::{assert_at, copy, loaded};
use crate::inputs::{self, ACCOUNTS, TRANSFERS};
use crate::support::process::Home;
use crate::support::{cool, seconds, sizes, timed};
use crate::{is_large, millions, row, timed_row};

/// What a transfer's signature covers.
const MESSAGE_BYTES: usize = 185;
/// Nothing is kept from one check to the next, so more keys would take no longer each.
const KEYS: u64 = 1_000;
const HISTORY: [&str; 3] = ["transaction_occurrences", "program_events", "program_event_topics"];

pub fn run() {
    sizes(&ACCOUNTS).into_iter().for_each(among);
}

fn among(accounts: u64) {
    let (inputs, large) = (inputs::transfers(accounts), is_large(accounts, ACCOUNTS));
    let home = loaded(&[&inputs.bystanders, &inputs.funding]);
    let (start, history_before) = (copy(&home), history_bytes(&home));
    let import = |home: &Home| {
        let alone = signatures_alone();
        if large {
            cool(&home.dir);
        }
        let import = timed(home, &["import", &inputs.measured.blocks]).seconds;
        assert_at(home, &inputs.measured);
        let [ours, theirs] = [import, alone].map(|time| time * 1e6 / TRANSFERS as f64);
        (format!("{ours:.1} µs each; its signature alone {theirs:.1}"), import / alone)
    };
    let (how, most) = if large { (", from a cold start", 2.0) } else { ("", 1.5) };
    let work = format!("Importing `coin` transfers among {} accounts{how}", millions(accounts));
    timed_row(&work, "×", AtMost(most), import(&home), || import(&copy(&start)));

    let grown = history_bytes(&home) - history_before;
    let figures = format!("{:.1} MiB for {TRANSFERS} transfers", grown / f64::from(1 << 20));
    row("Their history rows, each", &figures, (grown / TRANSFERS as f64, " bytes"), AtMost(100.0));
}

/// The seconds that as many signatures as there are transfers take.
fn signatures_alone() -> f64 {
    let message = [7; MESSAGE_BYTES];
    let key = |number: u64| SigningKey::from(*blake3::hash(&number.to_le_bytes()).as_bytes());
    let signed: Vec<_> =
        (0..KEYS).map(key).map(|key| (coin::public_key(&key), key.sign(&message))).collect();
    seconds(|| {
        for (key, signature) in signed.iter().cycle().take(TRANSFERS) {
            VerificationKey::try_from(*key).unwrap().verify(signature, &message).unwrap();
        }
    })
}

fn history_bytes(home: &Home) -> f64 {
    let stats = home.json(&["db", "stats"]);
    let bytes = |name: &str| {
        let table = stats["tables"].as_array().unwrap().iter().find(|it| it["name"] == name);
        table.unwrap_or_else(|| panic!("no table is named {name}"))["disk_bytes"].as_f64().unwrap()
    };
    HISTORY.into_iter().map(bytes).sum()
}
