//! The rows that set three of our brokers against three of another make, each a process.

mod apache;
mod ledger;
mod load;
mod meter;
mod perf_test;
mod small;
mod trials;

pub use apache::{Apache, Options};
pub use small::Small;
