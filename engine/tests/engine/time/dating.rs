//! The timestamps that a log accepts, and those that it gives.

use strandline_engine::{Batch, Codec, Error, LogConfig, Marker, TimestampType};

use super::{HOUR, span, tens};
use crate::fixture::timed::{CODECS, NOW, Timed, dated};
use crate::fixture::{assert_matches, at};

fn within_an_hour() -> LogConfig {
    let limit = Some(span(HOUR));
    tens()
        .timestamp_before_max(limit)
        .timestamp_after_max(limit)
}

fn dated_by_the_log() -> LogConfig {
    within_an_hour().timestamp_type(TimestampType::LogAppendTime)
}

#[test]
fn one_record_outside_the_limits_refuses_its_batch() {
    let mut timed = Timed::new(within_an_hour());
    for codec in [Codec::None, Codec::Lz4] {
        for bad in [NOW - HOUR - 1, NOW + HOUR + 1] {
            let error = timed.place(&dated(codec, &[NOW, bad, NOW])).unwrap_err();
            assert_matches!(error, Error::TimestampOutOfRange { timestamp, .. } if timestamp == bad);
            assert!(error.kafka_code() == 32 && !error.is_retriable());
        }
    }
    assert_eq!(timed.span(), (0, 0));
    let allowed = dated(Codec::None, &[NOW - HOUR, -1, NOW + HOUR]);
    assert_eq!(timed.log.try_append(&allowed).unwrap().append_time, None);
    timed
        .place(&Batch::marker(Marker::abort(1, 0, 0).timestamp(0)))
        .unwrap();
}

#[test]
fn the_log_dates_every_record_and_a_follower_keeps_those_bytes() {
    let mut leader = Timed::new(dated_by_the_log());
    for codec in CODECS {
        leader.advance(5);
        leader.place(&dated(codec, &[i64::MAX, 3, -1])).unwrap();
    }
    leader.settle();
    let expected: Vec<_> = (0..15)
        .map(|offset| (offset, NOW + 5 + offset as i64 / 3 * 5))
        .collect();
    assert_eq!(leader.records, expected);

    let mut follower = Timed::new(dated_by_the_log());
    follower.advance(9 * HOUR);
    while follower.span().1 < 15 {
        let from = follower.log.bounds().end;
        let sent = leader.log.read(from, 1).unwrap();
        follower
            .log
            .try_append_copied(from, sent.bytes().clone())
            .unwrap();
        follower.settle();
        assert_eq!(follower.log.read(from, 1).unwrap().bytes(), sent.bytes());
    }
    follower.records = expected;
    for timed in [&mut leader, &mut follower] {
        timed.lose_power();
        timed.check_every_search();
        let read = timed.log.read(at(0), usize::MAX).unwrap();
        assert!(
            read.batches()
                .all(|batch| batch.unwrap().header().is_log_append_time())
        );
        drop(read);
        timed.close_and_check_files();
    }
}

#[test]
fn a_retry_gets_the_time_of_the_first_try() {
    let mut timed = Timed::new(dated_by_the_log());
    let batch = Batch::builder()
        .producer(7, 0, 0)
        .record(None, None)
        .build()
        .unwrap();
    assert_eq!(timed.log.try_append(&batch).unwrap().append_time, Some(NOW));
    timed.settle();
    for _ in ["running", "recovered"] {
        timed.advance(5);
        let retry = timed.log.try_append(&batch).unwrap();
        assert_eq!((retry.is_duplicate, retry.append_time), (true, Some(NOW)));
        timed.lose_power();
    }
}
