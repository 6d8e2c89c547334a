//! Sizes, counts and times as people type them.

use std::ops::RangeInclusive;
use std::time::Duration;

use parse_size::{ByteSuffix, Config};

pub const DURATION_MAX: Duration = Duration::from_secs(1_000_000);

/// As `dd` takes them: `4k` and `4KiB` are 4096, and `4kB` is 4000.
pub fn parse_bytes(text: &str, range: RangeInclusive<u64>) -> Result<u64, String> {
    let config = match text.trim().ends_with(['b', 'B']) {
        true => Config::new().with_decimal(),
        false => Config::new().with_binary(),
    };
    whole(config, text, &range).ok_or_else(|| {
        let (least, most) = range.into_inner();
        format!("expected a size such as 100, 4k or 2G, from {least} to {most} bytes")
    })
}

/// `20k` is 20,000.
pub fn parse_count(text: &str, what: &str, range: RangeInclusive<u32>) -> Result<u32, String> {
    let (least, most) = range.into_inner();
    let config = Config::new().with_byte_suffix(ByteSuffix::Deny);
    let count = whole(config, text, &(least.into()..=most.into())).map(|count| count as u32);
    count.ok_or_else(|| format!("expected a whole number of {what}, from {least} to {most}"))
}

fn whole(config: Config, text: &str, range: &RangeInclusive<u64>) -> Option<u64> {
    // It would be rounded, where `1.000` may have meant a thousand.
    let is_bare_fraction = text.contains('.') && text.trim().parse::<f64>().is_ok();
    let value = config.parse_size(text.trim()).ok();
    value.filter(|value| !is_bare_fraction && range.contains(value))
}

/// Values with commas between them.
pub fn parse_list<T>(text: &str, parse: fn(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
    let is_thousands = |item: &str| item.len() == 3 && item.starts_with('0');
    match text.split(',').skip(1).any(is_thousands) {
        true => Err("a comma separates the values of a list; write a number without".to_owned()),
        false => text.split(',').map(parse).collect(),
    }
}

/// A bare number counts seconds.
pub fn parse_seconds_or_zero(text: &str) -> Result<Duration, String> {
    let time = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text.trim()).ok(),
    };
    time.filter(|&time| time <= DURATION_MAX).ok_or_else(|| {
        "expected a number of seconds up to 1000000, or a time such as 500ms, 10m or 1h".to_owned()
    })
}

pub fn parse_seconds(text: &str) -> Result<Duration, String> {
    match parse_seconds_or_zero(text)? {
        Duration::ZERO => Err("expected a number of seconds above 0".to_owned()),
        time => Ok(time),
    }
}

/// It needs a unit, since a bare latency means milliseconds to some and seconds to others.
pub fn parse_latency(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text.trim()).ok();
    time.filter(|time| (Duration::from_nanos(1)..=DURATION_MAX).contains(time))
        .ok_or_else(|| {
            "expected a time above 0 with its unit, such as 800us, 10ms or 1s".to_owned()
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_unless_they_end_in_a_decimal_unit_and_counts_are_decimal() {
        let bytes = |text| parse_bytes(text, 0..=1 << 40).ok();
        let texts = [
            "0", "100", "100B", "4k", "4K", "4 KiB", "4kB", "1.5m", "2GB",
        ];
        let sizes = [0, 100, 100, 4096, 4096, 4096, 4000, 3 << 19, 2_000_000_000];
        assert_eq!(texts.map(bytes), sizes.map(Some));
        assert_eq!(["", "k", "-1", "1.000", "4x", "2T"].map(bytes), [None; 6]);

        let count = |text| parse_count(text, "things", 1..=2_000_000).ok();
        let counts = [7, 20_000, 1_500_000].map(Some);
        assert_eq!(["7", "20k", "1.5M"].map(count), counts);
        assert_eq!(["0", "1.5", "3M", "5MB", "20,000"].map(count), [None; 5]);
    }

    #[test]
    fn a_thousands_separator_is_not_taken_for_a_list() {
        let list = |text| parse_list(text, |item| parse_bytes(item, 0..=1 << 20)).ok();
        assert_eq!(list("100, 1k,0"), Some(vec![100, 1024, 0]));
        assert_eq!(["1,024", "16,000", "1,", ""].map(list), [const { None }; 4]);
    }

    #[test]
    fn times_take_units_and_a_latency_needs_one() {
        let millis = |text| parse_seconds(text).ok().map(|time| time.as_millis());
        let texts = ["5", "0.25", "500ms", "10m", "1.5h", "1h 30min"];
        let times = [5000, 250, 500, 600_000, 5_400_000, 5_400_000];
        assert_eq!(texts.map(millis), times.map(Some));
        assert_eq!(["0", "0s", "-1", "nan", "inf", "1y"].map(millis), [None; 6]);

        let micros = |text| parse_latency(text).ok().map(|time| time.as_micros());
        let latencies = [800, 800, 2500].map(Some);
        assert_eq!(["800us", "800µs", "2.5ms"].map(micros), latencies);
        assert_eq!(["10", "0ms"].map(micros), [None; 2]);
    }
}
