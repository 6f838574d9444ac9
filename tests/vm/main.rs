//! Programs, through `ting::internals::vm`'s public interface. One binary, to link once.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod blocks;
mod charges;
mod coin;
mod compilers;
mod host;
mod kv;
mod limits;
mod spec;
mod vectors;
mod world;
