//! The genesis programs: their modules, and their inputs as types. The source is in `programs/`.

pub mod coin;
pub mod kv;
