//! Compaction by key.

mod copying;
mod crashes;
mod kafka_leftovers;
mod model;
mod racing;
mod rig;
mod rules;
