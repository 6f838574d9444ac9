//! No output may land on a file of a data directory, or become one, by whatever path.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::home::{Home, LOCK_FILE};
use crate::chain::MARKS_FILE;
use crate::config::{CONFIG_FILE, GENESIS_FILE, KEYS_DIR, KEYS_LOCK_FILE, PEERS_FILE};
use crate::disk::Dir;
use crate::mempool::DEFERRED_FILE;
use crate::repair::REINDEX_FILE;
use crate::store::{BLOCKS_DIR, DATABASE_FILE, segment_number};
use crate::{control, rest};

const DIRECTORIES: [&str; 2] = [BLOCKS_DIR, KEYS_DIR];
const FILES: [&str; 11] = [
    DATABASE_FILE,
    REINDEX_FILE,
    GENESIS_FILE,
    CONFIG_FILE,
    MARKS_FILE,
    DEFERRED_FILE,
    PEERS_FILE,
    LOCK_FILE,
    KEYS_LOCK_FILE,
    control::SOCKET_FILE,
    rest::SOCKET_FILE,
];

/// Whether the node uses this name, for a file or for what lies beside one for a while.
fn is_reserved(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    let beside =
        [".new", ".open", ".corrupt", ".partial"].iter().find_map(|end| name.strip_suffix(end));
    DIRECTORIES.contains(&&*name)
        || FILES.contains(&beside.unwrap_or(&name))
        || (name.starts_with("replay-") && name.contains(".redb"))
}

/// The same for every name of one file, through links and mounts.
fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|found| (found.dev(), found.ino()))
}

/// Whether a path is taken in any node's directory, as far as its own surroundings show.
fn is_any_nodes(path: &Path) -> bool {
    let Some((parent, name)) = path.parent().zip(path.file_name()) else { return false };
    let is_data_dir = |dir: &Path| {
        dir.join(GENESIS_FILE).exists() && dir.join(BLOCKS_DIR).symlink_metadata().is_ok()
    };
    let is_inner = |dir: &Path| {
        DIRECTORIES.iter().any(|name| dir.ends_with(name)) && dir.parent().is_some_and(is_data_dir)
    };
    let is_segment = name.to_str().and_then(segment_number).is_some();
    (is_reserved(name) && is_data_dir(parent))
        || is_inner(parent)
        || parent.canonicalize().is_ok_and(|real| is_inner(&real))
        || (is_segment && parent.join("00000000.dat").exists())
}

/// Whether a path leads to this node's files, wherever the operator keeps those.
fn is_this_nodes(dir: &Dir, path: &Path) -> bool {
    let (own, parent) = (identity(path), path.parent().and_then(identity));
    let is_in = |name: &&str| parent.is_some() && identity(&dir.path(name)) == parent;
    let inner =
        DIRECTORIES.iter().filter_map(|name| dir.path(name).read_dir().ok()).flatten().flatten();
    let mut files = FILES
        .iter()
        .chain(&DIRECTORIES)
        .map(|name| dir.path(name))
        .chain(inner.map(|entry| entry.path()));
    let is_beside_database = ["new", REINDEX_FILE]
        .iter()
        .any(|end| dir.resolve(DATABASE_FILE).with_added_extension(end) == path);
    DIRECTORIES.iter().any(is_in)
        || is_beside_database
        || (own.is_some() && files.any(|file| identity(&file) == own))
}

/// What writing to `path` makes or changes: the first part of it that is not there, or else itself.
fn first_changed(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    path.ancestors().take_while(|part| !part.exists()).last().unwrap_or(&path).into()
}

pub(super) fn check(dir: &Dir, path: &Path) -> Result<()> {
    let places = [first_changed(path), first_changed(&dir.at("").resolve(path))];
    ensure!(
        !places.iter().any(|place| is_any_nodes(place) || is_this_nodes(dir, place)),
        "{} is one of a node's own files, or would be taken for one; choose another place",
        path.display()
    );
    Ok(())
}

impl Home {
    /// Refuses a path for an export or a backup.
    pub fn check_output(&self, path: &Path) -> Result<()> {
        let log = self.config.durability_log.as_ref().map(|log| first_changed(&self.dir.path(log)));
        ensure!(
            log != Some(first_changed(path)),
            "{} is the node's durability log; choose another place",
            path.display()
        );
        check(&self.dir, path)
    }
}
