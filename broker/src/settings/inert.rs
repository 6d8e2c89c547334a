//! A topic's settings that only tune Kafka's own workings. They are checked, kept and shown.

use super::kind::Kind;
use super::value::{self, INT, LONG, Parsed, choice, list, number};

pub struct Inert {
    pub name: &'static str,
    pub kind: Kind,
    /// `None` if it is shown only when it is set.
    pub default: Option<&'static str>,
    pub check: fn(&str) -> Parsed<()>,
}

const fn inert(
    name: &'static str,
    kind: Kind,
    default: Option<&'static str>,
    check: fn(&str) -> Parsed<()>,
) -> Inert {
    Inert {
        name,
        kind,
        default,
        check,
    }
}

const NEVER: Option<&str> = Some("9223372036854775807");

#[rustfmt::skip]
pub const INERT: &[Inert] = &[
    inert("compression.gzip.level", Kind::Int, Some("-1"), within::<-1, 9>),
    inert("compression.lz4.level", Kind::Int, Some("9"), within::<1, 17>),
    inert("compression.zstd.level", Kind::Int, Some("3"), within::<-131_072, 22>),
    inert("errors.deadletterqueue.group.enable", Kind::Boolean, None, switch),
    inert("file.delete.delay.ms", Kind::Long, Some("60000"), within::<0, LONG>),
    inert("flush.messages", Kind::Long, NEVER, within::<1, LONG>),
    inert("flush.ms", Kind::Long, NEVER, within::<0, LONG>),
    inert("follower.replication.throttled.replicas", Kind::List, Some(""), replicas),
    inert("internal.segment.bytes", Kind::Int, None, within::<0, INT>),
    inert("leader.replication.throttled.replicas", Kind::List, Some(""), replicas),
    inert("local.retention.bytes", Kind::Long, Some("-2"), within::<-2, LONG>),
    inert("local.retention.ms", Kind::Long, Some("-2"), within::<-2, LONG>),
    inert("max.decompressed.message.bytes", Kind::Int, None, within::<1, INT>),
    inert("message.downconversion.enable", Kind::Boolean, None, switch),
    inert("message.format.version", Kind::String, None, |_| Ok(())),
    inert("message.timestamp.difference.max.ms", Kind::Long, None, within::<0, LONG>),
    inert("preallocate", Kind::Boolean, Some("false"), switch),
    inert("remote.copy.lag.bytes", Kind::Long, None, within::<-1, LONG>),
    inert("remote.copy.lag.ms", Kind::Long, None, within::<-1, LONG>),
    inert("remote.log.copy.disable", Kind::Boolean, Some("false"), switch),
    inert("remote.log.delete.on.disable", Kind::Boolean, Some("false"), switch),
    // A client hears no warnings, and one that asks for tiered storage counts on it.
    inert("remote.storage.enable", Kind::Boolean, Some("false"), |v| choice(v, &[("false", ())])),
    inert("segment.index.bytes", Kind::Int, Some("10485760"), within::<4, INT>),
    inert("segment.jitter.ms", Kind::Long, Some("0"), within::<0, LONG>),
];

pub fn within<const MIN: i64, const MAX: i64>(text: &str) -> Parsed<()> {
    number::<i64>(text, MIN..=MAX).map(drop)
}

fn switch(text: &str) -> Parsed<()> {
    value::switch(text).map(drop)
}

/// `*`, or a list of `PARTITION:NODE`.
fn replicas(text: &str) -> Parsed<()> {
    let numbers = list(text).filter(|_| text != "*").flat_map(|pair| {
        let (partition, node) = pair.split_once(':').unwrap_or((pair, ""));
        [partition, node]
    });
    numbers.into_iter().try_for_each(within::<0, INT>)
}
