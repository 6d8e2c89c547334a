//! Idempotent producers and transactions, in a simulated engine.

mod idempotence;
mod model;
mod persistence;
mod random_runs;
mod rig;
mod transactions;
