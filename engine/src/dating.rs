//! Settles between the engine's clock and a producer's, either of which may be wrong.

/// Whether a producer's `timestamp` can be believed at the time of day `now`, for something that
/// the engine's clock dated `written`.
///
/// A timestamp far in the future is not, or a producer could put a removal off for ever. Far means
/// further ahead than `written` lies behind. A nearer one may well be right, and have been
/// written under a clock that was behind and has since been set forward.
pub(crate) fn is_credible(timestamp: i64, written: i64, now: i64) -> bool {
    timestamp.saturating_sub(now) <= now.saturating_sub(written).max(0)
}

/// `written`, or the producer's timestamp if that is later and [credible](is_credible).
pub(crate) fn latest_date(timestamp: Option<i64>, written: i64, now: i64) -> i64 {
    let credible = timestamp.filter(|&timestamp| is_credible(timestamp, written, now));
    credible.map_or(written, |timestamp| timestamp.max(written))
}
