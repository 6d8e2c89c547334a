//! A lean client of Kafka's protocol, for loading Kafka and Strandline alike.
//!
//! It starts no thread, copies no batch over 1 KiB and retries nothing: a benchmark that loses a
//! leader has no figure worth having, so any refusal is an error.

mod admin;
mod connection;
mod fetcher;
mod outbox;
mod producer;
mod session;

use std::time::Duration;

use anyhow::{Result, bail};
use kafka_protocol::ResponseError;

pub use admin::{Admin, NewTopic, Topic};
pub use fetcher::Fetcher;
pub use producer::{Producer, Shape};
pub use session::FetchSession;

/// How long a broker may take over a request.
const WAIT_LIMIT: Duration = Duration::from_secs(60);

fn check(code: i16, message: Option<&str>) -> Result<()> {
    match (ResponseError::try_from_code(code), message) {
        (None, _) => Ok(()),
        (Some(error), Some(message)) => bail!("the broker says {error}: {message}"),
        (Some(error), None) => bail!("the broker says {error}"),
    }
}
