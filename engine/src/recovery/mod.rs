//! Brings a directory from whatever a crash left to one that can be served.
//!
//! [`plan`] only reads, and decides by this table. The other files carry its plans out.
//!
//! | Found | Meaning | Action |
//! | --- | --- | --- |
//! | The last journal round has an old sector | never acknowledged | drop that round |
//! | A round with a bad sector and no old one, a round after an incomplete one, or one in the wrong place | corruption | keep the journal aside; every log is damaged |
//! | A bad batch or a hole past the recovery point | torn | note the loss, then end the log there |
//! | A segment that ends before its recovery point, or is unreadable past it | corruption | change nothing; that log is damaged |
//! | A truncation, a deletion or compaction's swap under way | recorded, not done | finish it |
//! | One bad copy of the manifest; a short index | redundant | rebuild it |
//! | No valid manifest beside other files of ours | corruption | keep them aside; every log is damaged |
//! | No manifest and no other files of ours | Kafka's directory, or a new one | adopt it |
//! | A manifest, and a trace that Kafka has run since | outdated | adopt it again, or refuse if that would hide anything |
//! | A newer format, a lock, Kafka's old message formats | not ours to touch | refuse, changing nothing |
//! | Any other file or directory | not ours | leave it alone |
//!
//! Nothing is dropped before the manifest says so, which is why a crash in here hides no loss.

mod adopt;
mod again;
mod aside;
mod indexes;
mod open;
pub(crate) mod plan;
mod remove;
mod replay;
mod root;
mod salvage;
mod threads;
mod trim;
mod unsynced;

pub(crate) use again::recover_again;
pub(crate) use aside::{note_aside_files, set_entries_aside};
pub(crate) use open::{Opened, open};
pub(crate) use plan::{Checked, casts_doubt, swap_of};
pub(crate) use remove::remove_log_dir;
pub(crate) use replay::finish_swap;
pub(crate) use salvage::{salvage, truncate_at_first_flaw};
pub(crate) use trim::{Shorten, trim};
