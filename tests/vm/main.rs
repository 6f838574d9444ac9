//! Programs, through `ting::vm`'s public interface. One binary, to link once.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod coin;
mod kv;
mod world;
