//! Reads cold segments from the device in the background, so that rot is found while other
//! replicas still have the records.
//!
//! The [`scrubber`] sets the pace, and gives each log a [`turn`], in which a [`walk`] checks one
//! segment after another.

mod cursor;
mod scrubber;
mod thread;
mod turn;
mod walk;

#[cfg(feature = "sim")]
pub(crate) use scrubber::Scrubber;
pub(crate) use thread::ScrubThread;
