//! Gives batches their places. Every refusal comes before a batch has an offset.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::budget::Origin;
use super::checks::{check_epoch, check_order, check_room, check_size};
use super::core::{LogCore, Rouse};
use super::incoming::Incoming;
use super::reserve::Slot;
use super::shared::Shared;
use super::state::LogState;
use super::status::Appended;
use super::timestamps;
use crate::config::{Durability, within};
use crate::error::{Error, Result};
use crate::ids::{Epoch, Offset};
use crate::producer::Event;
use crate::record::{Batch, Batches};
use crate::state::LogRecord;
use crate::ticket::Promise;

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
            Incoming::copied(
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
