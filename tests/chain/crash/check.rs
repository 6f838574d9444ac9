//! What must hold of a machine after any crash.

use std::collections::BTreeSet;

use ting::internals::chain::{Opening, Setup};
use ting::internals::config::GENESIS_FILE;
use ting::internals::protocol::BlockId;
use ting::internals::repair;
use ting::internals::store::Status;

use super::workloads::{BACKUP, Promises, Workload};
use crate::forge::Forge;
use crate::model::naive::Model;
use crate::rig::{self, Rig};
use crate::sim_disk::SimDisk;

/// A promise that was broken.
pub type Loss = String;

macro_rules! demand {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err(format!($($message)*));
        }
    };
}

/// Starts a node as its operator would, checks it, and has it store one more block.
pub fn recover(work: &mut Workload<'_>) -> Result<(), Loss> {
    let promises = work.promises[0].1.clone();
    let setup = rig::setup(work.forge, &work.disk, &work.settings);
    check_backup(work, &promises)?;
    match setup.dir.read(GENESIS_FILE, 32).unwrap() {
        Some(genesis) => demand!(genesis == setup.network.chain_id.0, "genesis.json is damaged"),
        None if promises.created => return Err("genesis.json is gone".into()),
        None => work.init().unwrap(),
    }
    if promises.reindexing {
        repair::reindex(&setup, false, &mut |_, _, _| ())
            .map_err(|error| format!("reindex: {error}"))?;
        work.promise(|promises| promises.reindexing = false);
    }
    let opened = work.open().or_else(|error| {
        // A block file that cannot be read is the one thing that needs the operator.
        let message = error.to_string();
        if !(message.contains("/blocks/") && message.contains("mount")) {
            return Err(error);
        }
        work.remount();
        work.open()
    });
    let mut rig = opened.map_err(|error| format!("it does not open: {error}"))?;
    rig.rest().map_err(|error| format!("it stops: {error}"))?;
    check_node(work.forge, &rig, &promises)?;
    super::sending::check(work, &mut rig, &promises.sends)?;

    let next = work.forge.grow(rig.tip(), 1);
    work.send(&mut rig, &next).map_err(|error| format!("it stores no more: {error}"))?;
    demand!(rig.tip() == next[0], "a new block is not connected");
    rig.close().map_err(|error| format!("it does not close: {error}"))?;
    work.remount();
    verify(Setup {
        dir: rig::setup(work.forge, &SimDisk::new(work.disk.image()), &work.settings).dir,
        ..setup
    })?;
    let temporary =
        work.disk.image().paths(rig::DATA).into_iter().find(|path| path.contains("replay-"));
    demand!(temporary.is_none(), "{temporary:?} was left");
    Ok(())
}

fn verify(setup: Setup) -> Result<(), Loss> {
    let damage =
        repair::verify(&setup, false, &mut |_, _, _| ()).map_err(|error| error.to_string())?.damage;
    demand!(damage.is_empty(), "verify finds {damage:?}");
    Ok(())
}

fn check_node(forge: &Forge, rig: &Rig, promises: &Promises) -> Result<(), Loss> {
    let view = rig.view();
    let marks: BTreeSet<_> = view.marks().map_err(|error| error.to_string())?.ids;
    demand!(
        marks == promises.marks || Some(&marks) == promises.next_marks.as_ref(),
        "the marks are {marks:?}"
    );

    let mut stored: Vec<BlockId> = vec![];
    let listed = view.headers(&Default::default(), |block, row| {
        assert!(
            row.status != Status::Failed || forge.blocks[&block.id].flawed,
            "valid {block} is stored as failed"
        );
        stored.push(block.id);
        Ok(std::ops::ControlFlow::Continue(()))
    });
    listed.map_err(|error| error.to_string())?;
    let missing: Vec<_> =
        promises.blocks.iter().filter(|block| !stored.contains(block)).copied().collect();
    let model = Model { stored: [stored, missing.clone()].concat(), marks, tip: rig.tip() };
    // The design lets a side branch go once it lies below the settled height.
    let settled_at_most = model
        .stored
        .iter()
        .map(|block| forge.key(*block).height)
        .max()
        .unwrap_or(0)
        .saturating_sub(rig.setup.held_blocks())
        / 64
        * 64;
    let forgettable = model.forgettable(forge, settled_at_most);
    let lost = missing.iter().find(|block| !forgettable.contains(block));
    demand!(lost.is_none(), "acknowledged {} is lost", forge.key(*lost.unwrap()));

    demand!(
        model.choice(forge).0 == rig.tip(),
        "fork choice would leave the tip, {}",
        forge.key(rig.tip())
    );
    demand!(view.metadata.state_root == forge.root(rig.tip()), "the state root is wrong");
    Ok(())
}

/// A backup is whole or absent, and once acknowledged it is whole.
fn check_backup(work: &Workload<'_>, promises: &Promises) -> Result<(), Loss> {
    let Some((blocks, acknowledged)) = &promises.backup else { return Ok(()) };
    let disk = SimDisk::new(work.disk.image());
    let mut setup = rig::setup(work.forge, &disk, &work.settings);
    setup.dir = setup.dir.at(BACKUP);
    if !setup.dir.exists(GENESIS_FILE).unwrap() {
        demand!(!acknowledged, "the backup is gone");
        return Ok(());
    }
    demand!(
        setup
            .dir
            .read(GENESIS_FILE, 32)
            .unwrap()
            .is_some_and(|genesis| genesis == setup.network.chain_id.0),
        "the backup has no genesis.json"
    );
    let rig = Rig::with(setup.clone(), &disk, Opening::Connect, 0)
        .map_err(|error| format!("the backup does not open: {error}"))?;
    check_node(work.forge, &rig, &Promises { blocks: blocks.clone(), ..Promises::default() })
        .map_err(|loss| format!("in the backup, {loss}"))?;
    rig.close().map_err(|error| error.to_string())?;
    verify(setup)
}
