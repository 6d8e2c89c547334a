//! Batches on their way into a log, and why it may refuse them. Nothing here changes it.

use super::meta::{LogMeta, LogOffsets};
use super::producer::{Event, Producers};
use super::status::Appended;
use crate::config::{BATCH_BYTES_MAX, LogConfig, TimestampType};
use crate::error::{Error, Result};
use crate::format::batch::{Batch, BatchHeader, StoredBatch};
use crate::ids::{Epoch, Offset};

/// Where a log's batches come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Producer,
    Leader,
}

/// A batch with its offsets and epoch.
#[derive(Clone)]
pub(crate) struct Incoming<'a> {
    pub(super) origin: Origin,
    pub(super) base: Offset,
    pub(super) end: Offset,
    pub(super) epoch: Option<Epoch>,
    pub(super) timestamp: Option<i64>,
    /// What takes the place of its first bytes.
    pub(super) stamp: [u8; BatchHeader::STAMP_LEN],
    pub(super) bytes: &'a [u8],
    pub(super) event: Option<Event>,
}

impl<'a> Incoming<'a> {
    /// A leader's batch, as it is. This checks its CRC.
    pub fn copied(batch: &'a StoredBatch, now: i64) -> Result<Self> {
        let (header, bytes) = (batch.header(), batch.bytes());
        if header.size() > BATCH_BYTES_MAX as usize {
            return Err(Error::BatchTooLarge {
                size: header.size(),
                limit: BATCH_BYTES_MAX,
            });
        }
        batch.verify()?;
        let mut stamp = [0; BatchHeader::STAMP_LEN];
        stamp.copy_from_slice(&bytes[..BatchHeader::STAMP_LEN]);
        Ok(Self {
            origin: Origin::Leader,
            base: header.base_offset(),
            end: header.end_offset(),
            epoch: header.epoch(),
            timestamp: header.newest_timestamp(),
            stamp,
            bytes,
            event: Event::stored(batch, || now),
        })
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn end(&self) -> Offset {
        self.end
    }
}

/// Whether a leader's `batches` can be appended to a log that should end at `follows`.
pub(crate) fn check_order(
    offsets: &LogOffsets,
    follows: Offset,
    batches: &[Incoming],
) -> Result<()> {
    let out_of_order = |offset, end| Err(Error::OutOfOrder { offset, end });
    if follows != offsets.end {
        return out_of_order(follows, offsets.end);
    }
    let mut offsets = offsets.clone();
    for batch in batches {
        if batch.base < offsets.end {
            return out_of_order(batch.base, offsets.end);
        }
        check_epoch(&offsets, batch.epoch)?;
        (offsets.end, offsets.last_epoch) = (batch.end, batch.epoch);
    }
    Ok(())
}

pub(super) fn check_epoch(offsets: &LogOffsets, epoch: Option<Epoch>) -> Result<()> {
    match offsets.last_epoch {
        Some(latest) if offsets.check_rises(offsets.end, epoch).is_err() => {
            Err(Error::StaleEpoch { epoch, latest })
        }
        _ => Ok(()),
    }
}

/// A producer's batch, after the checks that need only the log's settings. Those may decompress
/// it, so they are made before the log is locked.
pub(crate) struct Produced<'a> {
    batch: &'a Batch,
    /// A retry is answered whatever its timestamps, so this verdict waits.
    timeliness: Result<()>,
}

/// What a leader does with a producer's batch.
pub(crate) enum Admission<'a> {
    Append(Incoming<'a>, Appended),
    /// It was appended before, there.
    Duplicate(Appended),
}

impl<'a> Produced<'a> {
    pub fn check(batch: &'a Batch, config: &LogConfig, now: i64) -> Result<Self> {
        // No limit and no clock may keep a transaction from ending.
        if !batch.header().is_control() {
            check_size(batch.header().size(), config)?;
        }
        if config.cleanup.compacts() {
            batch.check_keys()?;
        }
        let is_checked =
            config.timestamp_type == TimestampType::CreateTime && !batch.header().is_control();
        let timeliness = match is_checked {
            true => check_skew(batch, config, now),
            false => Ok(()),
        };
        Ok(Self { batch, timeliness })
    }

    /// Gives the batch the next offsets, in the latest epoch.
    pub(super) fn admit(
        &self,
        meta: &LogMeta,
        producers: &Producers,
        now: i64,
    ) -> Result<Admission<'a>> {
        let (batch, offsets) = (self.batch, &meta.offsets);
        let (mut header, base) = (*batch.header(), offsets.end);
        let mut event = Event::offered(batch, base, || now)?;
        if let Some(event) = &event {
            let is_partial = offsets.is_partial()
                || meta.compacted.clean_to > Offset::ZERO
                || meta.config.replaces_deleted;
            if let Some(first) = producers.check(event, is_partial, meta.high_watermark)? {
                return Ok(Admission::Duplicate(Appended {
                    base_offset: first.base,
                    end_offset: first.end(),
                    log_start: offsets.start,
                    append_time: first.append_time,
                    is_duplicate: true,
                }));
            }
        }
        let end = Offset::new(base.get() + u64::from(header.offset_count()));
        if end > Offset::MAX {
            return Err(Error::OffsetsExhausted);
        }
        self.timeliness.clone()?;

        let is_dated = meta.config.timestamp_type == TimestampType::LogAppendTime;
        let append_time = is_dated.then_some(now);
        if is_dated {
            header = header.with_append_time(now, batch.bytes());
            event = event.map(|event| event.with_append_time(now));
        }
        let epoch = (offsets.epochs.latest().or(offsets.last_epoch)).unwrap_or_default();
        let incoming = Incoming {
            origin: Origin::Producer,
            base,
            end,
            epoch: Some(epoch),
            timestamp: append_time.or(header.newest_timestamp()),
            stamp: header.stamp(base, epoch),
            bytes: batch.bytes(),
            event,
        };
        let appended = Appended {
            base_offset: base,
            end_offset: end,
            log_start: offsets.start,
            append_time,
            is_duplicate: false,
        };
        Ok(Admission::Append(incoming, appended))
    }
}

fn check_size(size: usize, config: &LogConfig) -> Result<()> {
    match (config.max_batch_bytes, config.segment_bytes) {
        (limit, _) if size > limit as usize => Err(Error::BatchTooLarge { size, limit }),
        (_, limit) if size > limit as usize => Err(Error::BatchExceedsSegment { size, limit }),
        _ => Ok(()),
    }
}

fn check_skew(batch: &Batch, config: &LogConfig, now: i64) -> Result<()> {
    let (before, after) = (
        config.timestamp_before_max_ms,
        config.timestamp_after_max_ms,
    );
    let min = before.map_or(i64::MIN, |limit| now.saturating_sub(limit));
    let max = after.map_or(i64::MAX, |limit| now.saturating_add(limit));
    let check = |timestamp: Option<i64>| match timestamp {
        Some(timestamp) if !(min..=max).contains(&timestamp) => Err(Error::TimestampOutOfRange {
            timestamp,
            min,
            max,
        }),
        _ => Ok(()),
    };
    match before {
        // Only the greatest timestamp is in the header.
        Some(_) => batch
            .records()
            .try_for_each(|record| check(record?.timestamp())),
        None => check(batch.header().max_timestamp()),
    }
}
