//! A log's newest batches, as they belong in its segments.
//!
//! A batch is copied here once, with its offset and epoch. The journal, the segment and every reader
//! take those same bytes. It stays until it is written and durable, and then for as long as the
//! engine's cache has room.

use std::cell::Cell;
use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use bytes::Bytes;

use super::ends::LogEnd;
use super::incoming::Origin;
use super::meta::LogPosition;
use crate::config::Settings;
use crate::format::batch::BatchHeader;
use crate::fs::{BLOCK, Buffer, padded_block};
use crate::ids::Offset;

/// Well below the kernel's limit on the buffers of one write.
const WRITE_CHUNKS_MAX: usize = 256;
const CHUNK_BYTES_MIN: usize = 256;
/// A chunk makes room ahead to list no more batches than this, in case its first is a small one.
const EXPECTED_BATCHES_MAX: usize = 64;
/// A reader gets a copy of anything smaller, as a view keeps a whole slab in memory.
const VIEW_BYTES_MIN: usize = 256 << 10;

/// Numbers the cache's slabs, from the oldest up.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SlabId(pub u64);

/// What a tail asks of the cache.
#[derive(Clone, Copy)]
pub(crate) struct BufferRequest {
    pub needed: usize,
    pub wanted: usize,
    pub is_aligned: bool,
    pub stay: Stay,
}

/// How long batches stay in the cache. Each kind has slabs of its own, so that those of the brief
/// kind are soon free again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stay {
    /// Until they are written and durable.
    Brief,
    /// For as long as there is room.
    Long,
}

/// Consecutive batches of one segment, in one buffer.
struct Chunk {
    buffer: Buffer,
    slab: SlabId,
    /// The place in the segment of the buffer's first byte.
    origin: u32,
    layout: Layout,
    /// The end of the batch before its first.
    start: LogPosition,
    /// Where each batch ends, in the log and in the segment.
    batches: Vec<(Offset, u32)>,
    end: LogEnd,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    /// The buffer begins with the first batch. It is too small to be worth a direct write.
    Packed,
    /// The buffer's blocks are the file's, but the start of the first one was not in memory.
    Aligned,
    /// The same, with the start of the first block copied from the chunks before.
    WholeBlocks,
}

impl Chunk {
    fn in_buffer(&self, range: Range<u32>) -> Range<usize> {
        (range.start - self.origin) as usize..(range.end - self.origin) as usize
    }

    fn slice(&self, range: Range<u32>) -> &[u8] {
        &self.buffer.as_slice()[self.in_buffer(range)]
    }

    fn view(&self, range: Range<u32>) -> Option<Bytes> {
        (!range.is_empty()).then(|| self.buffer.view(self.in_buffer(range)))
    }

    /// The positions of its batches.
    fn range(&self) -> Range<u32> {
        self.start.position..self.end.position.position
    }

    /// The positions of its batches that come after `end`, which lies before its own.
    fn range_after(&self, end: &LogEnd) -> Range<u32> {
        let Range { start, end: own } = self.range();
        let later = (self.end.bytes - end.bytes).min((own - start).into());
        own - later as u32..own
    }

    /// Its batches from the one that holds `offset`, and the position of the first.
    fn batches_from(&self, offset: Offset) -> (u32, &[(Offset, u32)]) {
        let skipped = self.batches.partition_point(|&(end, _)| end <= offset);
        let (before, batches) = self.batches.split_at(skipped);
        (
            before.last().map_or(self.start.position, |&(_, to)| to),
            batches,
        )
    }

    fn segment(&self) -> Offset {
        self.start.segment
    }
}

fn block_start(position: u32) -> u32 {
    position - position % BLOCK as u32
}

/// Bytes that belong at a position in a segment.
#[derive(Default)]
pub(crate) struct Piece {
    pub position: u32,
    pub buffers: Vec<Bytes>,
}

/// The next write of a log's segment. Either piece may be empty.
pub(super) struct Unwritten {
    pub buffered: Piece,
    /// Whole blocks that follow `buffered`. The last is padded with zeros.
    pub direct: Piece,
    pub end: LogEnd,
}

/// Batches that were found in memory.
#[derive(Default)]
pub(crate) struct Cached(Vec<Bytes>);

impl Cached {
    /// It may copy, so call it once the log's lock is released.
    pub fn into_bytes(mut self) -> Bytes {
        match &self.0[..] {
            [only] if only.len() >= VIEW_BYTES_MIN => self.0.swap_remove(0),
            pieces => pieces.concat().into(),
        }
    }
}

#[derive(Default)]
pub(super) struct Tail {
    /// None is empty.
    chunks: VecDeque<Chunk>,
    bytes: usize,
    /// The cache wants its slabs back up to this one.
    evicted: SlabId,
    /// How many bytes the log had taken when it was last read.
    read_at_bytes: Cell<Option<u64>>,
}

impl Tail {
    /// What must be allocated before a batch of `size` can be pushed at `at`, if anything.
    /// Chunks grow with the log's part in the cache, and from `aligned_min` on they are aligned.
    pub fn needs(
        &self,
        at: LogPosition,
        size: usize,
        aligned_min: usize,
        stay: Stay,
    ) -> Option<BufferRequest> {
        let is_open = |last: &Chunk| last.segment() == at.segment && last.slab > self.evicted;
        if (self.chunks.back()).is_some_and(|last| is_open(last) && last.buffer.room() >= size) {
            return None;
        }
        let wanted = size.max(self.bytes / 2).max(CHUNK_BYTES_MIN);
        Some(match wanted >= aligned_min {
            true => {
                let lead = at.position as usize % BLOCK;
                BufferRequest {
                    needed: lead + size,
                    wanted: (lead + wanted).next_multiple_of(BLOCK),
                    is_aligned: true,
                    stay,
                }
            }
            false => BufferRequest {
                needed: size,
                wanted,
                is_aligned: false,
                stay,
            },
        })
    }

    /// Begins a chunk at `at`. A [`push`](Self::push) must follow.
    pub fn grow(
        &mut self,
        (mut buffer, slab): (Buffer, SlabId),
        is_aligned: bool,
        at: LogPosition,
        end: LogEnd,
    ) {
        let (mut origin, mut layout) = (at.position, Layout::Packed);
        if is_aligned {
            origin = block_start(at.position);
            layout = self.copy_block_start(&mut buffer, at);
        }
        self.chunks.push_back(Chunk {
            buffer,
            slab,
            origin,
            layout,
            start: at,
            batches: Vec::new(),
            end,
        });
    }

    /// Fills `buffer` with what lies before `at` in its block.
    fn copy_block_start(&self, buffer: &mut Buffer, at: LogPosition) -> Layout {
        let mut lead = [0; BLOCK];
        let (origin, mut known_from) = (block_start(at.position), at.position);
        for chunk in self.chunks.iter().rev() {
            if known_from == origin || chunk.segment() != at.segment {
                break;
            }
            let from = match chunk.layout {
                Layout::WholeBlocks => origin,
                _ => chunk.start.position.max(origin),
            };
            let target = (from - origin) as usize..(known_from - origin) as usize;
            lead[target].copy_from_slice(chunk.slice(from..known_from));
            known_from = from;
        }
        buffer.extend(&lead[..(at.position - origin) as usize]);
        match known_from == origin {
            true => Layout::WholeBlocks,
            false => Layout::Aligned,
        }
    }

    /// Adds `batch`, with `stamp` in the place of its first bytes. The log now ends at `end`.
    pub fn push(&mut self, stamp: &[u8; BatchHeader::STAMP_LEN], batch: &[u8], end: &LogEnd) {
        if let Some(last) = self.chunks.back_mut() {
            if last.batches.is_empty() {
                // The batches that follow are mostly of the same size.
                let expected = last.buffer.room() / batch.len();
                last.batches.reserve(expected.min(EXPECTED_BATCHES_MAX));
            }
            last.buffer.extend(stamp);
            last.buffer.extend(&batch[stamp.len()..]);
            last.batches.push((end.offset(), end.position.position));
            last.end = *end;
            self.bytes += batch.len();
        }
    }

    /// The chunks with batches after `end`. The usual answer is the last one.
    fn chunks_after(&self, end: &LogEnd) -> impl Iterator<Item = &Chunk> + Clone {
        let is_before = |chunk: &Chunk| chunk.end.bytes <= end.bytes;
        let first = match self.chunks.iter().rev().take(3).position(is_before) {
            Some(later) => self.chunks.len() - later,
            None => self.chunks.partition_point(is_before),
        };
        self.chunks.range(first..)
    }

    /// The batches after `end`, in runs, each with its segment and position.
    pub fn runs_after(&self, end: &LogEnd) -> impl Iterator<Item = (Offset, u32, &[u8])> + Clone {
        self.chunks_after(end).map(|chunk| {
            let range = chunk.range_after(end);
            (chunk.segment(), range.start, chunk.slice(range))
        })
    }

    /// What comes after `written` in one segment, in whole chunks until there are `enough` bytes.
    /// As much as can be is direct, if that is `direct_min` or more.
    pub fn unwritten(
        &self,
        written: &LogEnd,
        enough: usize,
        direct_min: usize,
    ) -> Option<Unwritten> {
        let mut chunks: Vec<&Chunk> = Vec::new();
        for chunk in self.chunks_after(written).take(WRITE_CHUNKS_MAX) {
            let is_enough = |last: &&Chunk| {
                last.segment() != chunk.segment()
                    || (last.end.bytes - written.bytes) as usize >= enough
            };
            if chunks.last().is_some_and(is_enough) {
                break;
            }
            chunks.push(chunk);
        }
        let (first, last) = (chunks.first()?, chunks.last()?);
        let range = first.range_after(written).start..last.range().end;

        let cut = chunks
            .iter()
            .rposition(|it| it.layout != Layout::WholeBlocks);
        let direct_from = match cut.map(|index| (index, chunks[index])) {
            None => block_start(range.start),
            Some((index, chunk)) if chunk.layout == Layout::Packed => {
                let next = chunks.get(index + 1);
                next.map_or(range.end, |next| next.origin.max(block_start(range.start)))
            }
            Some((_, chunk)) => {
                (chunk.start.position.next_multiple_of(BLOCK as u32)).max(block_start(range.start))
            }
        };
        let is_direct = range.end.saturating_sub(direct_from) as usize >= direct_min.max(1);
        let buffered_end = if is_direct { direct_from } else { range.end };
        let buffered = chunks.iter().filter_map(|chunk| {
            let own = chunk.range();
            chunk.view(own.start.max(range.start)..own.end.min(buffered_end))
        });
        let buffered = Piece {
            position: range.start,
            buffers: buffered.collect(),
        };
        let mut direct = Piece::default();
        if is_direct {
            // The block in which a chunk ends is whole in the next.
            let aligned = chunks.iter().filter(|it| it.layout != Layout::Packed);
            let blocks = aligned.filter_map(|chunk| {
                chunk.view(chunk.origin.max(direct_from)..block_start(chunk.range().end))
            });
            // A copy, as appends go on filling that block.
            let rest = last.slice(block_start(range.end)..range.end);
            let padded = (!rest.is_empty()).then(|| padded_block(rest));
            (direct.position, direct.buffers) = (direct_from, blocks.chain(padded).collect());
        }
        Some(Unwritten {
            buffered,
            direct,
            end: last.end,
        })
    }

    /// Whether every batch that ends after `offset` is here, in a log that ends at `end`.
    pub fn covers(&self, offset: Offset, end: Offset) -> bool {
        offset >= self.chunks.front().map_or(end, |first| first.start.offset)
    }

    /// The batches of one segment, from the one that holds `offset`, that end by `limit`: as many
    /// as fit `max_bytes`, and at least one. Also where they end, if there are any.
    pub fn read(
        &self,
        offset: Offset,
        limit: Offset,
        max_bytes: usize,
    ) -> (Cached, Option<Offset>) {
        let mut end = None;
        let pieces = self.pieces(offset, limit, max_bytes).map(|(piece, to)| {
            end = Some(to);
            piece
        });
        (Cached(pieces.collect()), end)
    }

    /// The first piece that a [`read`](Self::read) with no limit would give, and where it ends.
    pub fn view(&self, offset: Offset, max_bytes: usize) -> Option<(Bytes, Offset)> {
        self.pieces(offset, Offset::MAX, max_bytes).next()
    }

    /// What a [`read`](Self::read) takes from each chunk, and where that ends.
    fn pieces(
        &self,
        offset: Offset,
        limit: Offset,
        max_bytes: usize,
    ) -> impl Iterator<Item = (Bytes, Offset)> {
        let first = (self.chunks).partition_point(|chunk| chunk.end.offset() <= offset);
        // There is no room at all once a batch has been left out.
        let (mut room, mut count_min) = (Some(max_bytes), 1);
        self.chunks.range(first..).map_while(move |chunk| {
            let left = room.filter(|_| chunk.segment() == self.chunks[first].segment())?;
            let (from, batches) = chunk.batches_from(offset);
            let visible = batches.partition_point(|&(end, _)| end <= limit);
            let fitting = batches.partition_point(|&(_, to)| (to - from) as usize <= left);
            let count = visible.min(fitting.max(mem::take(&mut count_min)));
            let &(end, to) = batches[..count].last()?;
            room = (count == batches.len()).then(|| left.saturating_sub((to - from) as usize));
            Some((chunk.view(from..to)?, end))
        })
    }

    /// Notes that the log was read when it ended at `end`.
    pub fn note_read(&self, end: &LogEnd) {
        self.read_at_bytes.set(Some(end.bytes));
    }

    /// Most followers are never read, and leave the cache to the logs that are.
    pub fn stay(&self, origin: Origin, end: &LogEnd, settings: &Settings) -> Stay {
        let reach = settings.cache_bytes as u64;
        let is_lately = |read_at: u64| end.bytes <= read_at.saturating_add(reach);
        match origin == Origin::Producer || self.read_at_bytes.get().is_some_and(is_lately) {
            true => Stay::Long,
            false => Stay::Brief,
        }
    }

    /// Gives up the slabs through `slab`, once their batches are done with. Returns where those end.
    pub fn evict(&mut self, slab: SlabId) -> Option<u64> {
        self.evicted = self.evicted.max(slab);
        let evicted = self.chunks.iter().take_while(|chunk| chunk.slab <= slab);
        evicted.last().map(|chunk| chunk.end.bytes)
    }

    /// Of the chunks that end by `done_bytes`, frees those that are evicted or beyond `kept_bytes`.
    pub fn release(&mut self, done_bytes: u64, kept_bytes: usize) {
        while let Some(first) = self.chunks.front()
            && first.end.bytes <= done_bytes
            && (first.slab <= self.evicted || (self.bytes > kept_bytes && self.chunks.len() > 1))
        {
            self.pop();
        }
    }

    /// Frees the chunks of the segments below `base`, which are written and durable.
    pub fn release_below(&mut self, base: Offset) {
        while (self.chunks.front()).is_some_and(|first| first.segment() < base) {
            self.pop();
        }
    }

    fn pop(&mut self) {
        self.bytes -= self.chunks.pop_front().map_or(0, |it| it.range().len());
        // Ten thousand idle logs must not each keep the capacity of their busiest moment.
        if self.chunks.is_empty() {
            self.chunks.shrink_to(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fs::{Slab, Spares};

    fn end_at(batches: u64, position: u32) -> LogEnd {
        LogEnd {
            position: LogPosition {
                offset: Offset::new(batches),
                epoch: None,
                segment: Offset::ZERO,
                position,
            },
            peak: None,
            bytes: position.into(),
            batches,
        }
    }

    fn put(file: &mut Vec<u8>, piece: &Piece) {
        let (from, bytes) = (piece.position as usize, piece.buffers.concat());
        assert!(bytes.is_empty() || from <= file.len(), "a hole");
        file.resize(file.len().max(from + bytes.len()), 0);
        file[from..from + bytes.len()].copy_from_slice(&bytes);
    }

    #[test]
    fn writes_and_reads_give_the_bytes_that_were_pushed() {
        let mut direct_writes = 0;
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut slab = Slab::new(8 << 20, &Spares::new(0)).unwrap();
            let (mut tail, mut ends) = (Tail::default(), vec![end_at(0, 0)]);
            let (mut log, mut file, mut written) = (Vec::new(), Vec::new(), ends[0]);
            let (size_max, aligned_min) = (rng.usize(100..9000), rng.usize(..9000));
            for id in 1..60 {
                let batch = vec![id as u8; rng.usize(BatchHeader::LEN..size_max)];
                let before = ends[ends.len() - 1];
                if let Some(it) = tail.needs(before.position, batch.len(), aligned_min, Stay::Long)
                {
                    let buffer = slab.take(it.needed, it.wanted, it.is_aligned).unwrap();
                    tail.grow((buffer, SlabId(id)), it.is_aligned, before.position, before);
                }
                log.extend(&batch);
                ends.push(end_at(id, log.len() as u32));
                tail.push(batch.first_chunk().unwrap(), &batch, &ends[id as usize]);

                if rng.u8(..4) == 0 {
                    let write = tail
                        .unwritten(&written, usize::MAX, rng.usize(..5000))
                        .unwrap();
                    let is_whole =
                        |it: &Bytes| (it.as_ptr().addr() | it.len()).is_multiple_of(BLOCK);
                    assert!(write.direct.buffers.iter().all(is_whole));
                    assert_eq!(write.direct.position as usize % BLOCK, 0);
                    direct_writes += usize::from(!write.direct.buffers.is_empty());
                    put(&mut file, &write.buffered);
                    put(&mut file, &write.direct);
                    written = write.end;
                    assert!(file[..log.len()] == log, "seed {seed}");
                    assert!(file[log.len()..].iter().all(|&byte| byte == 0));
                }
                if rng.u8(..6) == 0 {
                    tail.evict(SlabId(rng.u64(..=id)));
                }
                tail.release(written.bytes, usize::MAX);

                let (from, max_bytes) = (&ends[rng.usize(..id as usize)], rng.usize(..30_000));
                if tail.covers(from.offset(), Offset::new(id)) {
                    let (cached, end) = tail.read(from.offset(), Offset::MAX, max_bytes);
                    let fits = |it: &&LogEnd| it.bytes <= from.bytes + max_bytes as u64;
                    let last = ends.iter().rfind(fits).unwrap().batches;
                    let last = &ends[last.max(from.batches + 1) as usize];
                    assert_eq!(end, Some(last.offset()));
                    assert!(cached.into_bytes() == log[from.bytes as usize..last.bytes as usize]);

                    let (view, end) = tail.view(from.offset(), max_bytes).unwrap();
                    let to = &ends[end.get() as usize];
                    assert!(from.bytes < to.bytes && to.bytes <= last.bytes);
                    assert!(view == log[from.bytes as usize..to.bytes as usize]);
                }
            }
        }
        assert!(direct_writes > 1000);
    }
}
