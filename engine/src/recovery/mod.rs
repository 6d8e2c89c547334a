//! Brings a directory from whatever a crash left to a state that can be served.
//!
//! | Found | Meaning | Action |
//! | --- | --- | --- |
//! | The last journal round has an old sector | never acknowledged | drop that round |
//! | A round with a bad sector and no old one, a round after an incomplete one, or one in the wrong place | corruption | keep the journal aside; every log is damaged |
//! | A bad batch or a hole past the mark | torn | note the loss, then end the log there |
//! | A segment that ends before its mark, or is unreadable past it | corruption | change nothing; that log is damaged |
//! | A cut, a deletion or compaction's swap under way | recorded, not done | finish it |
//! | One bad copy of the state; a short index | redundant | rebuild it |
//! | No valid state beside other files of ours | corruption | keep them aside; every log is damaged |
//! | No state and no other files of ours | Kafka's directory, or a new one | adopt it |
//! | A state, and a trace that Kafka has run since | outdated | adopt it again, or refuse if that would hide anything |
//! | A newer format, a lock, Kafka's old message formats | not ours to touch | refuse, changing nothing |
//! | Any other file or directory | not ours | leave it alone |
//!
//! Nothing is dropped before the state says so, which is why a crash in here hides no loss.

mod adopt;
mod aside;
mod extend;
mod handover;
mod indexes;
mod kafka_swaps;
mod open;
mod remove;
mod replay;
mod report;
mod salvage;
mod swap;
mod trim;

pub(crate) use adopt::Adopter;
pub(crate) use extend::{Witness, extend};
pub(crate) use handover::is_outdated;
pub(crate) use kafka_swaps::kafka_swaps;
pub(crate) use open::{Opened, is_ours, open};
pub(crate) use remove::remove_log_dir;
pub use report::{Finding, Report};
pub(crate) use salvage::{Checked, casts_doubt, cut_at_first_flaw, salvage};
pub(crate) use swap::{finish_swap, swap_of};
pub(crate) use trim::{Shorten, trim};
