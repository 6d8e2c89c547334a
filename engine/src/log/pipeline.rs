//! Which I/O a log needs next: a place in the journal, a write of its segment, or a sync.
//!
//! Each of the three is under way at most once, and they overlap. Both ways to durability begin at
//! the durable end, so what is durable has no holes.

use super::ends::{Ends, LogEnd};
use crate::config::{Durability, Settings};
use crate::fs::BLOCK;

/// What a log's volume is doing at the moment.
#[derive(Clone, Copy)]
pub(crate) struct Load {
    /// All the bytes that its logs have been given.
    pub appended_bytes: u64,
    /// Those that are not durable yet.
    pub queued_bytes: usize,
    /// From this size on, a sync of its own costs a log less than writing its bytes twice.
    pub break_even_bytes: usize,
}

impl Load {
    /// How many journalled bytes gather before they are written to their segment. A write delays the
    /// appends that wait for the device, so while there are any, the writes are fewer and larger.
    fn piece_bytes(self, settings: &Settings) -> usize {
        match self.queued_bytes {
            0 => settings.piece_bytes(),
            _ => 4 * settings.piece_bytes(),
        }
    }
}

/// The I/O to start.
#[derive(Clone, Copy, Default)]
pub(crate) struct Io {
    pub journal: bool,
    pub write: bool,
    pub sync: bool,
}

/// How the batches past the durable end are being made durable.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Commit {
    Idle,
    /// The log is in the journal's queue, or in the round under way.
    Journal,
    /// They are to be synced in their segment.
    Segment,
}

pub(super) struct Pipeline {
    commit: Commit,
    /// The journal has none of the batches after this.
    journalled: LogEnd,
    sync_goal: LogEnd,
    /// The journal is skipped until this many bytes are durable.
    unjournalled_bytes: u64,
    write_goal_bytes: u64,
    /// No write starts until this many bytes are synced.
    writes_wait_for_bytes: u64,
    is_writing: bool,
    was_last_write_direct: bool,
    is_syncing: bool,
    /// The process had no descriptor to spare, and a timer is running.
    is_postponed: bool,
    share: Share,
}

/// A running estimate of one log's part in its volume's queue. If the log skipped the journal, that
/// much would gather for each of its syncs.
#[derive(Default)]
struct Share {
    bytes: f32,
    /// The log's last batch, and the volume's total after it.
    last_batch_bytes: usize,
    volume_bytes: u64,
}

impl Share {
    /// Bytes count for less as the volume's queue turns over.
    fn push(&mut self, batch_bytes: usize, load: Load) {
        let queued = load.queued_bytes as f32;
        let since = load.appended_bytes.saturating_sub(self.volume_bytes) + batch_bytes as u64;
        self.bytes = (self.bytes + self.last_batch_bytes as f32) * queued / (queued + since as f32);
        self.last_batch_bytes = batch_bytes;
        self.volume_bytes = load.appended_bytes + batch_bytes as u64;
    }
}

impl Pipeline {
    pub fn new(ends: &Ends) -> Self {
        Self {
            commit: Commit::Idle,
            journalled: *ends.end(),
            sync_goal: *ends.end(),
            unjournalled_bytes: 0,
            write_goal_bytes: 0,
            writes_wait_for_bytes: 0,
            is_writing: false,
            was_last_write_direct: false,
            is_syncing: false,
            is_postponed: false,
            share: Share::default(),
        }
    }

    /// Follows a truncation. A round of the journal may still be under way.
    pub fn restart(&mut self, ends: &Ends) {
        (self.journalled, self.sync_goal) = (*ends.end(), *ends.end());
    }

    /// `load` is from before the batch.
    pub fn note_append(&mut self, batch_bytes: usize, load: Load) {
        self.share.push(batch_bytes, load);
    }

    /// Says what to start, and takes it as started.
    pub fn poll(&mut self, ends: &Ends, load: Load, settings: &Settings) -> Io {
        let mut io = Io::default();
        match settings.durability {
            Durability::Fsync => io.journal = self.choose_commit(ends, load),
            Durability::PageCache => {
                self.want_written(ends.end().bytes);
                if ends.has_unrecorded_discontinuity() {
                    self.want_synced(ends.end());
                }
            }
        }
        if !self.is_postponed {
            let (written, synced) = (ends.written(), ends.synced());
            let unwritten = (ends.end().bytes - written.bytes) as usize;
            io.write = !self.is_writing
                && synced.bytes >= self.writes_wait_for_bytes
                && (written.bytes < self.write_goal_bytes
                    || written.is_before(&self.sync_goal)
                    || unwritten >= load.piece_bytes(settings));
            io.sync =
                !self.is_syncing && synced.is_before(&self.sync_goal) && synced.is_before(written);
            self.is_writing |= io.write;
            self.is_syncing |= io.sync;
        }
        io
    }

    /// Returns whether the log is to join the journal's queue.
    fn choose_commit(&mut self, ends: &Ends, load: Load) -> bool {
        if self.commit == Commit::Segment && ends.durable().bytes >= self.sync_goal.bytes {
            self.commit = Commit::Idle;
        }
        let past_goal = (ends.end().bytes - self.sync_goal.bytes) as usize;
        match self.commit {
            Commit::Idle if ends.queued_bytes() == 0 => {}
            Commit::Idle if self.is_bulk(ends, load) => self.skip_journal(ends),
            Commit::Idle => {
                self.commit = Commit::Journal;
                return true;
            }
            // The next write overlaps the sync of the last.
            Commit::Segment if past_goal >= load.break_even_bytes => self.want_synced(ends.end()),
            Commit::Segment | Commit::Journal => {}
        }
        false
    }

    pub fn is_bulk(&self, ends: &Ends, load: Load) -> bool {
        // Less than a block would need a write of the manifest too.
        let share = if ends.queued_bytes() >= BLOCK {
            self.share.bytes as usize
        } else {
            0
        };
        ends.queued_bytes().max(share) >= load.break_even_bytes
            || ends.durable().bytes < self.unjournalled_bytes
    }

    pub fn keep_from_journal(&mut self, ends: &Ends) {
        self.unjournalled_bytes = ends.end().bytes;
    }

    pub fn is_in_journal(&self) -> bool {
        self.commit == Commit::Journal
    }

    pub fn is_skipping_journal(&self) -> bool {
        self.commit == Commit::Segment
    }

    pub fn skip_journal(&mut self, ends: &Ends) {
        self.commit = Commit::Segment;
        self.want_synced(ends.end());
    }

    pub fn journalled(&self) -> &LogEnd {
        &self.journalled
    }

    pub fn note_journalled(&mut self, end: &LogEnd) {
        self.journalled = *end;
    }

    pub fn leave_journal(&mut self) {
        self.commit = Commit::Idle;
    }

    pub fn want_written(&mut self, bytes: u64) {
        self.write_goal_bytes = self.write_goal_bytes.max(bytes);
    }

    pub fn want_synced(&mut self, end: &LogEnd) {
        if self.sync_goal.is_before(end) {
            self.sync_goal = *end;
        }
    }

    /// So that the file which was just written is closed before another is opened.
    pub fn sync_before_writing(&mut self, end: &LogEnd) {
        self.want_synced(end);
        self.writes_wait_for_bytes = end.bytes;
    }

    pub fn note_written(&mut self, was_direct: bool) {
        self.was_last_write_direct = was_direct;
    }

    pub fn was_last_write_direct(&self) -> bool {
        self.was_last_write_direct
    }

    pub fn end_write(&mut self) {
        self.is_writing = false;
    }

    pub fn end_sync(&mut self) {
        self.is_syncing = false;
    }

    pub fn set_postponed(&mut self, is_postponed: bool) {
        self.is_postponed = is_postponed;
    }

    /// Whether no write or sync is queued or under way.
    pub fn is_quiet(&self) -> bool {
        !self.is_writing && !self.is_syncing
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The estimate for one of `logs` that take turns to append `batch` bytes.
    fn share_of(logs: u64, batch: usize, queued_bytes: usize) -> f32 {
        let mut share = Share::default();
        for turn in 0..1000 {
            let load = Load {
                appended_bytes: turn * logs * batch as u64,
                queued_bytes,
                break_even_bytes: 0,
            };
            share.push(batch, load);
        }
        share.bytes
    }

    #[test]
    fn a_logs_share_is_what_it_appends_while_the_queue_turns_over() {
        for (logs, batch, queued) in [(300, 16 << 10, 96 << 20), (1, 1024, 65_536), (64, 99, 0)] {
            let (expected, found) = (queued as f32 / logs as f32, share_of(logs, batch, queued));
            assert!((found - expected).abs() <= expected / 100.0, "{found}");
        }
    }
}
