//! A front-end that makes every call of the library, and holds each answer against all the others.
//! The cluster simulation gives it a share of its seeds.

mod counter;
mod cursor;
mod echo;
mod logs;
mod writes;

use std::future::Future;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{Either, select};
use strandline_replicator::Replicated;

use self::counter::{Counter, Counts};
use self::cursor::Saves;
use self::echo::Echoes;
use self::logs::Logs;
use self::writes::Writer;
use crate::kit::{FrontEnd, Host, Outcome};

/// The situations that a long run must meet.
pub(crate) const CASES: &[&str] = &[
    "atomic_append_committed",
    "atomic_append_failed",
    "conditional_append_refused",
    "conditional_append_taken",
    "cursor_loaded",
    "cursor_race_lost",
    "late_write_fenced",
    "late_write_unverified",
    "lone_log_replicated",
    "machine_called",
    "machine_outcome_unknown",
    "participant_deleted",
    "reader_skipped_deleted",
    "read_backwards",
    "read_last_records",
    "read_since_time",
    "read_tail",
    "replicas_backed_up",
    "request_answered",
    "request_lost",
    "send_acknowledged",
    "swap_withdrawn",
    "transaction_timed_out",
];

#[derive(Default)]
pub(crate) struct Library {
    logs: Logs,
    counts: Counts,
    saves: Saves,
    echoes: Rc<Echoes>,
}

pub(crate) struct Server {
    writer: Writer,
    counter: Replicated<Counter>,
}

impl FrontEnd for Library {
    type Server = Server;

    /// So that every partition has a node that is no replica of it.
    const NODES: usize = 4;

    async fn start(&self, host: &Host) -> Outcome<Server> {
        let writer = Writer::open(host).await?;
        let counter = host.node().open_partition("counter", 3).await?;
        let counter = counter.state_machine(Counter::default)?;
        self.echoes.serve(host)?;
        Ok(Server { writer, counter })
    }

    async fn request(&self, server: &Server, host: &Host) -> Outcome {
        let (writer, logs) = (&server.writer, &self.logs);
        match host.random(23) {
            0..4 => writer.send(logs, host).await,
            4..6 => writer.append_at(logs, host).await,
            6..9 => writer.append_atomically(logs, host).await,
            9 => writer.run_transaction(logs, host).await,

            10..14 => logs.read(writer.partitions(), host).await,
            14..17 => self.counts.call(&server.counter, host).await,
            17..19 => self.saves.use_cursor(&writer.partitions()[0], host).await,
            19 => writer.delete_before(logs, host).await,
            20 | 21 => self.saves.race(&writer.partitions()[0], host).await,
            _ => self.echoes.request(host).await,
        }
    }

    async fn check(&self, server: &Server, host: &Host) -> Outcome {
        self.logs.check(server.writer.partitions(), host).await?;
        self.counts.check(&server.counter).await?;
        self.saves.load(&server.writer.partitions()[0], host).await
    }
}

/// What a client has been told of a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Told {
    /// Nothing yet, or that the outcome is unknown.
    Nothing,
    Done,
    Refused,
}

impl Told {
    fn of<T>(result: &Result<T, strandline_replicator::Error>) -> Self {
        match result {
            Ok(_) => Self::Done,
            Err(error) if error.may_be_present() => Self::Nothing,
            Err(_) => Self::Refused,
        }
    }
}

/// `None` if `span` is over first.
async fn within<T>(host: &Host, span: Duration, work: impl Future<Output = T>) -> Option<T> {
    match select(pin!(work), pin!(host.sleep(span))).await {
        Either::Left((done, _)) => Some(done),
        Either::Right(_) => None,
    }
}

/// The number that a value begins with.
fn number_in(bytes: &[u8]) -> Outcome<u64> {
    Ok(u64::from_be_bytes(
        *bytes.first_chunk().ok_or("a value is too short")?,
    ))
}
