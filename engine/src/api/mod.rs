//! The handles that users hold.

mod builder;
mod claim;
mod duplicates;
mod engine;
mod log;
mod metrics;
mod moves;
mod opening;
mod shared;
mod submit;
mod survey;
mod volumes;

pub use builder::EngineBuilder;
pub use claim::Claim;
pub use engine::{Engine, NewLog};
pub use log::{Log, ReplicaLog};
pub use metrics::Metrics;
pub use submit::Submit;
pub use volumes::DiskStatus;
