//! The grammar of one record, shared by validation and reading, compressed or not.

use std::io;
use std::ops::Range;

use super::error::{BatchError, RecordFlaw};
use super::header::BatchHeader;
use super::varint;

/// The most that one batch's records may take uncompressed.
pub(super) const RECORDS_SIZE_MAX: usize = 256 << 20;

/// A batch's records, uncompressed, read from front to back.
pub(super) trait Input {
    /// How many bytes have been passed.
    fn position(&self) -> usize;
    fn byte(&mut self) -> Result<u8, Fault>;
    fn skip(&mut self, len: usize) -> Result<(), Fault>;
    fn is_at_end(&mut self) -> Result<bool, Fault>;

    /// Checks that nothing follows the records that `header` counts.
    fn finish(&mut self, header: &BatchHeader) -> Result<(), BatchError> {
        let count = header.record_count();
        match self.is_at_end() {
            Ok(true) => Ok(()),
            Ok(false) => Err(BatchError::ExcessRecords { count }),
            Err(fault) => Err(fault.in_record(count, header)),
        }
    }
}

/// Why an [`Input`] gave no record.
#[derive(Debug)]
pub(super) enum Fault {
    Record(RecordFlaw),
    Codec(io::Error),
    TooLarge,
}

impl Fault {
    #[cold]
    pub(super) fn in_record(self, index: u32, header: &BatchHeader) -> BatchError {
        match self {
            Self::Record(flaw) => BatchError::BadRecord { index, flaw },
            Self::Codec(error) => BatchError::Compression {
                codec: header.codec(),
                reason: error.to_string(),
            },
            Self::TooLarge => BatchError::RecordsTooLarge {
                limit: RECORDS_SIZE_MAX,
            },
        }
    }
}

impl From<RecordFlaw> for Fault {
    fn from(flaw: RecordFlaw) -> Self {
        Self::Record(flaw)
    }
}

/// Records that are in memory as they are.
pub(super) struct Plain<'a> {
    len: usize,
    rest: &'a [u8],
}

impl<'a> Plain<'a> {
    #[inline]
    pub(super) fn new(records: &'a [u8]) -> Self {
        Self {
            len: records.len(),
            rest: records,
        }
    }
}

impl Input for Plain<'_> {
    #[inline]
    fn position(&self) -> usize {
        self.len - self.rest.len()
    }

    #[inline]
    fn byte(&mut self) -> Result<u8, Fault> {
        Ok(*self.rest.split_off_first().ok_or(RecordFlaw::Truncated)?)
    }

    #[inline]
    fn skip(&mut self, len: usize) -> Result<(), Fault> {
        self.rest = self.rest.get(len..).ok_or(RecordFlaw::Truncated)?;
        Ok(())
    }

    fn is_at_end(&mut self) -> Result<bool, Fault> {
        Ok(self.rest.is_empty())
    }
}

/// Where a byte string lies, counted from the start of its record. It fits a register, which an
/// `Option<Range<usize>>` does not.
#[derive(Clone, Copy)]
pub(super) struct Span {
    start: u32,
    /// -1 if the string is null.
    len: i32,
}

impl Span {
    /// `None` if the string is null.
    #[inline]
    pub(super) fn range(self) -> Option<Range<usize>> {
        let (start, len) = (self.start as usize, usize::try_from(self.len).ok()?);
        Some(start..start + len)
    }
}

/// A well-formed record's numbers, and where its byte strings lie.
pub(super) struct Layout {
    pub(super) timestamp_delta: i64,
    pub(super) offset_delta: i32,
    pub(super) key: Span,
    pub(super) value: Span,
    /// The headers run from here to the record's end.
    pub(super) headers_start: usize,
}

impl Layout {
    /// Passes over the next record of `input`.
    #[inline(always)]
    pub(super) fn read(input: &mut impl Input) -> Result<Self, Fault> {
        let start = input.position();
        let len = non_negative(int(input)?)?;
        let record = start..input.position() + len;

        let _unused_attributes = input.byte()?;
        let timestamp_delta = long(input, varint::I64_LEN_MAX)?;
        let offset_delta = int(input)?;
        let key = string(input, &record)?;
        let value = string(input, &record)?;
        let header_count = non_negative(int(input)?)?;
        let headers_start = input.position() - start;
        for _ in 0..header_count {
            read_header(input, &record)?;
        }
        if input.position() != record.end {
            return Err(RecordFlaw::Length.into());
        }
        Ok(Self {
            timestamp_delta,
            offset_delta,
            key,
            value,
            headers_start,
        })
    }
}

/// Passes over one of the headers of the record that lies at `record`, giving its key and value.
#[inline]
pub(super) fn read_header(
    input: &mut impl Input,
    record: &Range<usize>,
) -> Result<(Range<usize>, Span), Fault> {
    let key = string(input, record)?
        .range()
        .ok_or(RecordFlaw::Negative(-1))?;
    Ok((key, string(input, record)?))
}

#[inline(always)]
fn string(input: &mut impl Input, record: &Range<usize>) -> Result<Span, Fault> {
    let len = int(input)?;
    let start = (input.position() - record.start) as u32;
    if len != -1 {
        let len = non_negative(len)?;
        if input.position() + len > record.end {
            return Err(RecordFlaw::Length.into());
        }
        input.skip(len)?;
    }
    Ok(Span { start, len })
}

#[inline(always)]
fn long(input: &mut impl Input, len_max: u32) -> Result<i64, Fault> {
    Ok(varint::read(len_max, || input.byte())?.ok_or(RecordFlaw::Varint)?)
}

#[inline(always)]
fn int(input: &mut impl Input) -> Result<i32, Fault> {
    let value = long(input, varint::I32_LEN_MAX)?;
    Ok(i32::try_from(value).map_err(|_| RecordFlaw::Varint)?)
}

#[inline(always)]
fn non_negative(value: i32) -> Result<usize, RecordFlaw> {
    usize::try_from(value).map_err(|_| RecordFlaw::Negative(value))
}
