//! The handles that users hold, and the threads behind them.

mod builder;
mod claim;
mod engine;
mod log;
mod metrics;
mod submit;
mod workers;

pub use builder::EngineBuilder;
pub use claim::Claim;
pub use engine::{Engine, NewLog};
pub use log::{Log, ReplicaLog};
pub use metrics::Metrics;
pub use submit::Submit;
