//! Compaction by key.

mod copying;
mod crashes;
mod kafka_leftovers;
mod lost_drafts;
mod model;
mod racing;
mod rig;
mod rules;
