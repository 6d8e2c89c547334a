//! The handles that users hold.

mod builder;
mod claim;
mod engine;
mod log;
mod metrics;
mod shared;
mod submit;

pub use builder::EngineBuilder;
pub use claim::Claim;
pub use engine::{Engine, NewLog};
pub use log::{Log, ReplicaLog};
pub use metrics::Metrics;
pub use submit::Submit;
