//! Gives batches their places. Every refusal comes before a batch has an offset.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::budget::Origin;
use super::core::{LogCore, Rouse};
use super::shared::Shared;
use super::state::{Appended, LogState};
use super::tail::STAMP_BYTES;
use super::timestamps;
use super::writer::Writer;
use crate::config::{BATCH_BYTES_MAX, Durability, LogConfig, within};
use crate::disk::Access;
use crate::error::{Error, Result};
use crate::ids::{Epoch, Offset};
use crate::producer::Event;
use crate::record::{Batch, Batches, StoredBatch};
use crate::segment::{Segment, log_path};
use crate::state::{LogRecord, Outline};
use crate::ticket::Promise;

/// A reservation doubles with its segment, by steps within these bounds.
const RESERVE_STEP: std::ops::RangeInclusive<u32> = 64 << 10..=32 << 20;

/// A batch that has been checked against the log, which cannot change meanwhile.
struct Incoming {
    origin: Origin,
    base: Offset,
    end: Offset,
    epoch: Option<Epoch>,
    timestamp: Option<i64>,
    stamp: [u8; STAMP_BYTES],
    bytes: Bytes,
    event: Option<Event>,
}

/// Where the next batch goes.
#[derive(Clone, Copy)]
struct Slot {
    generation: u64,
    config: LogConfig,
    segment: Offset,
    position: u32,
    rolls: bool,
}

impl Slot {
    fn next(record: &LogRecord, batch: &Incoming) -> Self {
        let LogRecord {
            generation,
            config,
            ref active,
            ..
        } = *record;
        let is_full =
            active.len > 0 && active.len + batch.bytes.len() as u32 > config.segment_bytes;
        let rolls = is_full || !Segment::reaches(active.base, batch.end);
        let (segment, position) = match record.outline.end {
            _ if !rolls => (active.base, active.len),
            // Named for the log's end, a segment shows that nothing before it is missing.
            end if Segment::reaches(end, batch.end) && end > active.base => (end, 0),
            _ => (batch.base, 0),
        };
        Self {
            generation,
            config,
            segment,
            position,
            rolls,
        }
    }
}

impl LogCore {
    /// Appends a producer's batch in the latest epoch. `promise` hears when it is durable.
    pub fn append(
        self: &Arc<Self>,
        shared: &Shared,
        batch: &Batch,
        promise: Option<Promise<Appended>>,
        rouse: Rouse,
    ) -> Result<Appended> {
        let mut writer = self.writer.lock_to_append();
        let now = shared.unix_millis();
        let state = self.state();
        let LogRecord {
            config, outline, ..
        } = &state.record;
        check_size(batch.header().size(), config)?;
        if config.cleanup.compacts() {
            batch.check_keys()?;
        }
        check_room(shared, &state, Origin::Producer)?;
        let base = outline.end;
        let event = Event::offered(batch, base, || now)?;
        if let Some(event) = &event
            && let Some(retry) = state.check_producer(event)?
        {
            drop(state);
            if let Some(promise) = promise {
                self.change(shared, |state| state.wait_again(retry, promise));
            }
            return Ok(retry);
        }
        let end = Offset::new(base.get() + u64::from(batch.header().offset_count()));
        if end > Offset::MAX {
            return Err(Error::OffsetsExhausted);
        }
        let epoch = outline
            .epochs
            .latest()
            .or(outline.last_epoch)
            .unwrap_or_default();
        let stamp = batch.header().stamp(base, epoch);
        let mut incoming = Incoming {
            origin: Origin::Producer,
            base,
            end,
            epoch: Some(epoch),
            timestamp: batch.header().newest_timestamp(),
            stamp,
            bytes: batch.bytes().clone(),
            event,
        };
        let mut appended = Appended {
            base_offset: base,
            end_offset: end,
            log_start: outline.start,
            append_time: None,
            is_duplicate: false,
        };
        let slot = Slot::next(&state.record, &incoming);
        drop(state);

        if let Some(dated) = timestamps::date(batch, &slot.config, now)? {
            (incoming.stamp, incoming.timestamp) = (dated.stamp(base, epoch), Some(now));
            appended.append_time = Some(now);
            incoming.event = event.map(|event| event.with_append_time(now));
        }
        self.reserve(shared, &mut writer, slot, incoming.bytes.len() as u32)?;
        let write_is_due = self.change_rousing(shared, rouse, |state| {
            let waiter = promise.map(|promise| (appended, promise));
            place(shared, state, slot, incoming, now).inspect(|_| state.waiters.extend(waiter))
        })?;
        if write_is_due {
            self.write_behind(shared, writer);
        }
        Ok(appended)
    }

    /// Appends a leader's batches as they are. Returns the new end.
    pub fn append_copied(
        self: &Arc<Self>,
        shared: &Shared,
        follows: Offset,
        batches: Bytes,
    ) -> Result<Offset> {
        let batches = Batches::new(batches).map(|batch| {
            // The leader may have joined into one filler what this log has only the start of.
            let batch = batch?;
            incoming(
                shared,
                &batch.clipped(follows..Offset::MAX).unwrap_or(batch),
            )
        });
        let batches = batches.collect::<Result<Vec<_>>>()?;
        let mut writer = self.writer.lock_to_append();
        {
            let state = self.state();
            check_room(shared, &state, Origin::Leader)?;
            check_order(&state.record.outline, follows, &batches)?;
        }
        let end = batches.last().map_or(follows, |batch| batch.end);
        let (now, mut write_is_due) = (shared.unix_millis(), false);
        let placed = batches.into_iter().try_for_each(|batch| {
            let slot = Slot::next(&self.state().record, &batch);
            self.reserve(shared, &mut writer, slot, batch.bytes.len() as u32)?;
            // Roused once, below, so that the batches share a round.
            write_is_due = self.change_rousing(shared, Rouse::Nobody, |state| {
                place(shared, state, slot, batch, now)
            })?;
            Ok(())
        });
        if shared.settings.durability == Durability::Fsync {
            shared.agenda.committer.ring();
        }
        if write_is_due {
            self.write_behind(shared, writer);
        }
        placed.map(|()| end)
    }

    /// Notes that `epoch` starts at the log's end, which is returned.
    pub fn begin_epoch(self: &Arc<Self>, shared: &Shared, epoch: Epoch) -> Result<Offset> {
        within("epoch", epoch.get().into(), 0..=Epoch::MAX.get().into())?;
        let _writer = self.writer.lock();
        self.change(shared, |state| {
            state.check_online()?;
            if state.cuts_pending > 0 {
                return Err(Error::Busy);
            }
            let outline = &mut state.record.outline;
            check_epoch(outline, Some(epoch))?;
            outline.epochs.note(epoch, outline.end);
            state.changed = true;
            Ok(outline.end)
        })
    }

    /// Whether an append would be refused as busy.
    pub fn is_busy(&self, shared: &Shared, origin: Origin) -> bool {
        matches!(check_room(shared, &self.state(), origin), Err(Error::Busy))
    }

    /// Makes sure that the slot's file exists and has space for `size` more bytes.
    fn reserve(&self, shared: &Shared, writer: &mut Writer, slot: Slot, size: u32) -> Result<()> {
        let needed = slot.position + size;
        if !slot.rolls && needed <= writer.reserved {
            return Ok(());
        }
        let file = match slot.rolls {
            true => shared
                .files
                .open(&log_path(&self.dir, slot.segment), Access::Create)?,
            false => shared
                .files
                .file(self.segment(slot.generation, slot.segment))?,
        };
        let step = needed.clamp(*RESERVE_STEP.start(), *RESERVE_STEP.end());
        let ample = (needed + step).min(slot.config.segment_bytes).max(needed);
        let reserve = |end: u32| file.reserve(slot.position.into()..end.into()).map(|()| end);
        match reserve(ample).or_else(|_| reserve(needed)) {
            Ok(reserved) => writer.reserved = reserved,
            Err(error) => {
                if slot.rolls {
                    // If it stays, recovery passes over an empty file.
                    let _ = shared.disk.remove_file(file.path());
                }
                return Err(error);
            }
        }
        Ok(())
    }
}

fn incoming(shared: &Shared, batch: &StoredBatch) -> Result<Incoming> {
    let (header, bytes) = (batch.header(), batch.bytes().clone());
    if header.size() > BATCH_BYTES_MAX as usize {
        return Err(Error::BatchTooLarge {
            size: header.size(),
            limit: BATCH_BYTES_MAX,
        });
    }
    batch.verify()?;
    let mut stamp = [0; STAMP_BYTES];
    stamp.copy_from_slice(&bytes[..STAMP_BYTES]);
    let (base, end) = (header.base_offset(), header.end_offset());
    Ok(Incoming {
        origin: Origin::Leader,
        base,
        end,
        epoch: header.epoch(),
        timestamp: header.newest_timestamp(),
        stamp,
        bytes,
        event: Event::stored(batch, || shared.unix_millis()),
    })
}

fn check_size(size: usize, config: &LogConfig) -> Result<()> {
    match *config {
        LogConfig {
            max_batch_bytes: limit,
            ..
        } if size > limit as usize => Err(Error::BatchTooLarge { size, limit }),
        LogConfig {
            segment_bytes: limit,
            ..
        } if size > limit as usize => Err(Error::BatchExceedsSegment { size, limit }),
        _ => Ok(()),
    }
}

/// The limits are checked before an append, so each may be passed by one append a thread.
fn check_room(shared: &Shared, state: &LogState, origin: Origin) -> Result<()> {
    state.check_online()?;
    if shared.is_closing() {
        return Err(Error::Closed);
    }
    let is_busy = state.cuts_pending > 0
        || state.usage.queued >= shared.settings.max_queued_bytes_per_log
        || !(shared.budget.total()).admits(origin, shared.settings.max_queued_bytes);
    if is_busy { Err(Error::Busy) } else { Ok(()) }
}

fn check_epoch(outline: &Outline, epoch: Option<Epoch>) -> Result<()> {
    match outline.last_epoch {
        Some(latest) if outline.check_rises(outline.end, epoch).is_err() => {
            Err(Error::StaleEpoch { epoch, latest })
        }
        _ => Ok(()),
    }
}

fn check_order(outline: &Outline, follows: Offset, batches: &[Incoming]) -> Result<()> {
    if follows != outline.end {
        return Err(Error::OutOfOrder {
            offset: follows,
            end: outline.end,
        });
    }
    let mut outline = outline.clone();
    for batch in batches {
        if batch.base < outline.end {
            return Err(Error::OutOfOrder {
                offset: batch.base,
                end: outline.end,
            });
        }
        check_epoch(&outline, batch.epoch)?;
        (outline.end, outline.last_epoch) = (batch.end, batch.epoch);
    }
    Ok(())
}

/// Returns whether enough has gathered to be written to the segments.
fn place(
    shared: &Shared,
    state: &mut LogState,
    slot: Slot,
    batch: Incoming,
    now: i64,
) -> Result<bool> {
    state.check_online()?;
    let Incoming {
        origin,
        base,
        end,
        epoch,
        timestamp,
        stamp,
        bytes,
        event,
    } = batch;
    let record = &mut state.record;
    if record.outline.check_continues(base, epoch).is_err() {
        state.boundary = Some(record.outline.end);
    }
    if slot.rolls {
        record.roll(slot.segment);
    }
    record.outline.push(base, end, epoch);
    record
        .active
        .push(end, bytes.len(), timestamp, &record.config);
    record.active.note_written(now);
    if let Some(event) = event {
        state.producers.push(&mut record.producers, event);
    }

    shared.counters.appends.add(1);
    let total = shared.counters.appended_bytes.add(bytes.len());
    if (total - bytes.len() as u64..total).contains(&shared.checkpoint_at_bytes.load(Relaxed)) {
        shared.agenda.upkeep.ring();
    }
    state.tail.push(stamp, bytes, record.end());
    (state.origin, state.changed) = (origin, true);
    Ok(shared.settings.durability == Durability::PageCache
        || state.tail.bytes_after(state.written.offset) >= shared.settings.piece_bytes())
}
