//! Faults that have stopped other logs, or cost them records.

#![allow(clippy::unwrap_used)]

mod checkpoints;
mod child;
mod descriptors;
#[allow(dead_code, reason = "the other test binary uses the rest")]
#[path = "../engine/fixture/mod.rs"]
mod fixture;
mod flipped_bits;
mod full_disk;
mod hidden_rot;
mod indexes;
mod io_uring;
mod mappings;
mod offsets;
mod strangers;
mod timestamps;

use strandline_engine::Engine;

use self::fixture::records::{Contents, contents, fill};

/// Two partitions of several segments each. Returns what they acknowledged.
fn populate(engine: &Engine) -> Vec<Contents> {
    let filled = ["a-0", "a-1"].map(|name| fill(&fixture::create(engine, name), 200));
    filled.into()
}

fn all_contents(engine: &Engine) -> Vec<Contents> {
    engine.logs().iter().map(contents).collect()
}
