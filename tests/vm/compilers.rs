//! Modules as three compilers make them. Each one's source is beside it.

use ting::internals::vm::Trap;

use crate::world::{World, call};

pub const COUNTER: &[u8] = include_bytes!("../fixtures/programs/counter.wasm");
pub const GREETER: &[u8] = include_bytes!("../fixtures/programs/greeter.wasm");
pub const WORDS: &[u8] = include_bytes!("../fixtures/programs/words.wasm");

#[test]
fn a_program_from_clang_runs() {
    let mut world = World::new();
    let counter = world.deploy(COUNTER);
    world.send(call(counter, []));
    let outcome = world.send(call(counter, "anything"));
    let two = 2u64.to_le_bytes();
    assert_eq!(outcome.output, two);
    assert_eq!(outcome.receipt.events[0].payload, two);
    assert_eq!(world.record(&counter, b"count"), Some(&two[..]));
}

#[test]
fn a_program_from_assemblyscript_starts_runs_and_aborts() {
    let mut world = World::new();
    let greeter = world.deploy(GREETER);
    assert_eq!(world.send(call(greeter, "Ada")).output, b"Hello, Ada!");
    let why = world.send(call(greeter, "")).trap.unwrap();
    assert_eq!(why, "the program aborted: at line 14, column 3");
}

#[test]
fn a_program_from_rust_allocates_formats_floats_and_panics() {
    let mut world = World::new();
    let words = world.deploy(WORDS);
    let output = world.send(call(words, "to be or not to be")).output;
    assert_eq!(output, b"be 2 0.33\nnot 1 0.17\nor 1 0.17\nto 2 0.33\n");
    assert_eq!(world.send(call(words, [0xff])).receipt.status, Trap::Aborted as u8);
}
