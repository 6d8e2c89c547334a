//! Reading one value.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use strandline_engine::{Cleanup, Codec, Durability, IoMode, ReadMode, TimestampType};

use tracing::level_filters::LevelFilter;

use super::error::{Expected, nearest};
use crate::stderr::LogFormat;

pub type Parsed<T> = Result<T, Expected>;

/// Kafka's largest `int` and `long`.
pub const INT: i64 = i32::MAX as i64;
pub const LONG: i64 = i64::MAX;

pub fn number<T: TryFrom<i64>>(text: &str, range: RangeInclusive<i64>) -> Parsed<T> {
    let (min, max) = range.into_inner();
    let expected = || match max {
        LONG => Expected::new(format!("a whole number from {min} up")),
        _ => Expected::new(format!("a whole number from {min} to {max}")),
    };
    let given: i128 = text.parse().map_err(|_| expected())?;
    let allowed = given.clamp(min.into(), max.into());
    if allowed != given {
        return Err(expected().nearest(Some(allowed)));
    }
    T::try_from(allowed as i64).map_err(|_| expected())
}

pub fn millis(text: &str, range: RangeInclusive<i64>) -> Parsed<Duration> {
    number(text, range).map(Duration::from_millis)
}

pub fn seconds(text: &str) -> Parsed<Duration> {
    number(text, 1..=INT).map(Duration::from_secs)
}

pub fn minutes(text: &str) -> Parsed<Duration> {
    Ok(seconds(text)? * 60)
}

/// Kafka writes "no limit" as -1 in some settings, and as the largest number in others.
fn limit(text: &str, min: i64) -> Parsed<Option<u64>> {
    match text.parse() {
        Ok(-1 | LONG) => Ok(None),
        _ => number(text, min..=LONG).map(Some).map_err(|mut expected| {
            expected.wanted.push_str(", or -1 for no limit");
            expected
        }),
    }
}

/// As in Kafka, any negative size is no limit.
pub fn size_limit(text: &str) -> Parsed<Option<u64>> {
    match text.parse::<i64>() {
        Ok(..0) => Ok(None),
        _ => limit(text, 0),
    }
}

pub fn time_limit(text: &str, min: i64) -> Parsed<Option<Duration>> {
    Ok(limit(text, min)?.map(Duration::from_millis))
}

/// An empty value leaves the choice to the broker.
pub fn optional<T>(text: &str, parse: impl Fn(&str) -> Parsed<T>) -> Parsed<Option<T>> {
    (!text.is_empty()).then(|| parse(text)).transpose()
}

pub fn ratio(text: &str) -> Parsed<f64> {
    let expected = || Expected::new("a number from 0 to 1, such as 0.5");
    match text.parse::<f64>() {
        Ok(ratio) if (0.0..=1.0).contains(&ratio) => Ok(ratio),
        Ok(ratio) if ratio.is_finite() => Err(expected().nearest(Some(ratio.clamp(0.0, 1.0)))),
        _ => Err(expected()),
    }
}

pub fn list(text: &str) -> impl Iterator<Item = &str> {
    let items = text.split(',').map(str::trim);
    items.filter(|item| !item.is_empty())
}

pub fn rack(text: &str) -> Parsed<String> {
    // Any name would do, so a stray quote or comment would otherwise pass unseen.
    let is_plain = text.len() <= 255 && !text.contains(['"', '\'', '#', ',']);
    let name = is_plain.then(|| text.to_owned());
    name.ok_or_else(|| Expected::new("one name of up to 255 bytes"))
}

pub fn text(text: &str) -> Parsed<Option<String>> {
    optional(text, |text| {
        plain(text, "one word or list").map(str::to_owned)
    })
}

pub fn path(text: &str) -> Parsed<Option<PathBuf>> {
    optional(text, |text| {
        plain(text, "the name of a file").map(PathBuf::from)
    })
}

/// Any text would do, so a stray quote or comment would otherwise pass unseen.
fn plain<'a>(text: &'a str, wanted: &str) -> Parsed<&'a str> {
    let is_plain = !text.starts_with(['"', '\'']) && !text.contains(" #");
    is_plain
        .then_some(text)
        .ok_or_else(|| Expected::new(wanted))
}

pub fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Parsed<T> {
    let names = || choices.iter().map(|&(name, _)| name);
    let mut choices = choices.iter();
    let chosen = choices.find(|(name, _)| name.eq_ignore_ascii_case(text));
    chosen.map(|&(_, value)| value).ok_or_else(|| {
        Expected::new(names().collect::<Vec<_>>().join(" or ")).nearest(nearest(text, names()))
    })
}

pub fn switch(text: &str) -> Parsed<bool> {
    choice(text, &[("true", true), ("false", false)])
}

pub fn cleanup(text: &str) -> Parsed<Cleanup> {
    let choices = [("delete", Cleanup::Delete), ("compact", Cleanup::Compact)];
    let mut policies = list(text).map(|policy| choice(policy, &choices));
    let first = policies.next().unwrap_or_else(|| choice(text, &choices))?;
    policies.try_fold(first, |so_far, policy| match policy? == so_far {
        true => Ok(so_far),
        false => Ok(Cleanup::CompactAndDelete),
    })
}

pub fn timestamp_type(text: &str) -> Parsed<TimestampType> {
    let choices = [
        ("CreateTime", TimestampType::CreateTime),
        ("LogAppendTime", TimestampType::LogAppendTime),
    ];
    choice(text, &choices)
}

/// `None` leaves each batch in its producer's codec.
pub fn codec(text: &str) -> Parsed<Option<Codec>> {
    let choices = [
        ("producer", None),
        ("uncompressed", Some(Codec::None)),
        ("gzip", Some(Codec::Gzip)),
        ("snappy", Some(Codec::Snappy)),
        ("lz4", Some(Codec::Lz4)),
        ("zstd", Some(Codec::Zstd)),
    ];
    choice(text, &choices)
}

pub fn durability(text: &str) -> Parsed<Durability> {
    let choices = [
        ("fsync", Durability::Fsync),
        ("page-cache", Durability::PageCache),
    ];
    choice(text, &choices)
}

pub fn io(text: &str) -> Parsed<IoMode> {
    let choices = [
        ("auto", IoMode::Auto),
        ("uring", IoMode::Uring),
        ("plain", IoMode::Plain),
    ];
    choice(text, &choices)
}

pub fn read_mode(text: &str) -> Parsed<ReadMode> {
    let choices = [("mapped", ReadMode::Mapped), ("copied", ReadMode::Copied)];
    choice(text, &choices)
}

pub fn log_level(text: &str) -> Parsed<LevelFilter> {
    let choices = [
        ("error", LevelFilter::ERROR),
        ("warn", LevelFilter::WARN),
        ("info", LevelFilter::INFO),
        ("debug", LevelFilter::DEBUG),
        ("trace", LevelFilter::TRACE),
    ];
    choice(text, &choices)
}

pub fn log_format(text: &str) -> Parsed<LogFormat> {
    choice(
        text,
        &[("text", LogFormat::Text), ("json", LogFormat::Json)],
    )
}
