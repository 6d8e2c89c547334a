//! Simulations that try to make Strandline break its promises, and the runner that they share.

pub mod campaign;
mod child;
pub mod cluster;
pub mod crash;
mod findings;
pub mod processes;
pub mod real;
pub mod targets;
