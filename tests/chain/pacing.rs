//! History rows bound a step, also one that changes no record.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use ting::internals::chain::{Settings, Source};
use ting::internals::protocol::BlockId;
use ting::programs::kv::Op;

use crate::forge::Forge;
use crate::rig::{self, Rig};

/// An event this long has a topic, and so a row that may fall anywhere in its table.
const WITH_TOPIC: usize = 32;
const WITHOUT_TOPIC: usize = 31;

/// Stores 12 blocks on the tip that do nothing but emit events, and leaves them for the next step.
fn store_events(rig: &mut Rig, forge: &mut Forge, events: usize, length: usize) -> Vec<BlockId> {
    let (mut tip, mut rng) = (rig.tip(), fastrand::Rng::with_seed(0));
    let next = |_| {
        let emit = |_| Op::Emit { payload: (0..length).map(|_| rng.u8(..)).collect() };
        tip = forge.child(tip, &(0..events).map(emit).collect::<Vec<_>>());
        tip
    };
    let blocks: Vec<_> = (0..12).map(next).collect();
    rig.offer(forge, &blocks, Source::Imported).unwrap();
    blocks
}

/// How many of the blocks one step connects. Later steps must connect the rest.
fn first_step(mut rig: Rig, blocks: &[BlockId]) -> usize {
    rig.step().unwrap();
    let connected = blocks.iter().position(|block| *block == rig.tip()).unwrap() + 1;
    rig.rest().unwrap();
    assert_eq!(Some(&rig.tip()), blocks.last());
    connected
}

#[test]
fn a_step_takes_no_more_history_than_its_memory_holds() {
    let [small, large] = [1 << 20, 64 << 20].map(|cache_bytes| {
        let (mut forge, mut settings) = (Forge::dev(), rig::settings());
        settings.store.cache_bytes = cache_bytes;
        let mut rig = Rig::new(&forge, &settings);
        let blocks = store_events(&mut rig, &mut forge, 2_000, WITH_TOPIC);
        first_step(rig, &blocks)
    });
    assert!(small < 12 && large == 12, "{small} and {large}");
}

#[test]
fn a_step_takes_no_more_scattered_history_than_the_disk_has_pages_for() {
    let [scattered, in_order] = [WITH_TOPIC, WITHOUT_TOPIC].map(|length| {
        let mut forge = Forge::dev();
        let mut rig = Rig::new(&forge, &Settings { min_free_bytes: 0, ..rig::settings() });
        let blocks = store_events(&mut rig, &mut forge, 2_000, length);
        // The rows themselves fit many times over. A page for each does not.
        rig.disk.machine().free_bytes = 64 << 20;
        first_step(rig, &blocks)
    });
    assert!(scattered < 12 && in_order == 12, "{scattered} and {in_order}");
}

#[test]
fn after_history_was_slow_to_write_a_step_takes_less_of_it() {
    let [slow, fast] = [60, 0].map(|secs| {
        let mut forge = Forge::dev();
        let mut rig = Rig::new(&forge, &rig::settings());
        let blocks = store_events(&mut rig, &mut forge, 500, WITH_TOPIC);
        // A step asks after each block that it executes, and then as it writes.
        let (disk, asked) = (rig.disk.clone(), AtomicUsize::new(0));
        let operator_waits = || {
            if asked.fetch_add(1, Ordering::Relaxed) == blocks.len() {
                disk.machine().uptime += Duration::from_secs(secs);
            }
            false
        };
        rig.chain.step(&operator_waits).unwrap();
        assert_eq!(rig.tip(), blocks[11]);

        let blocks = store_events(&mut rig, &mut forge, 8_000, WITH_TOPIC);
        first_step(rig, &blocks)
    });
    assert!(slow < 12 && fast == 12, "{slow} and {fast}");
}
