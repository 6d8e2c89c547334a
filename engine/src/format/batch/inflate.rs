//! Compressed records as a bounded stream.

use std::io::{BufRead, BufReader};

use bytes::{Bytes, BytesMut};

use super::codec::{Codec, Decoder};
use super::error::RecordFlaw;
use super::layout::{Fault, Input, RECORDS_SIZE_MAX};

const BUFFER_SIZE: usize = 16 << 10;

/// Decompresses records as they are asked for, and no more than [`RECORDS_SIZE_MAX`] of them.
pub(super) struct Inflater {
    decoder: BufReader<Decoder>,
    position: usize,
    /// What has been passed and not yet taken. It grows only by bytes that the codec has produced.
    kept: Option<BytesMut>,
}

impl Inflater {
    /// An inflater that forgets what it passes, so that even a huge record costs no memory.
    pub(super) fn new(codec: Codec, compressed: Bytes) -> Result<Self, Fault> {
        let decoder = codec.decoder(compressed).map_err(Fault::Codec)?;
        Ok(Self {
            decoder: BufReader::with_capacity(BUFFER_SIZE, decoder),
            position: 0,
            kept: None,
        })
    }

    /// Keeps what is passed, for [`take`](Self::take).
    pub(super) fn keeping(mut self) -> Self {
        self.kept = Some(BytesMut::with_capacity(BUFFER_SIZE));
        self
    }

    /// The bytes kept since the last call.
    pub(super) fn take(&mut self) -> Bytes {
        let kept = self.kept.as_mut().map(BytesMut::split);
        kept.unwrap_or_default().freeze()
    }

    /// The next bytes: at least one.
    #[inline]
    fn peek(decoder: &mut BufReader<Decoder>) -> Result<&[u8], Fault> {
        match decoder.fill_buf().map_err(Fault::Codec)? {
            [] => Err(RecordFlaw::Truncated.into()),
            bytes => Ok(bytes),
        }
    }
}

impl Input for Inflater {
    #[inline]
    fn position(&self) -> usize {
        self.position
    }

    #[inline]
    fn byte(&mut self) -> Result<u8, Fault> {
        let byte = Self::peek(&mut self.decoder)?[0];
        self.skip(1)?;
        Ok(byte)
    }

    #[inline]
    fn skip(&mut self, len: usize) -> Result<(), Fault> {
        if len > RECORDS_SIZE_MAX - self.position {
            return Err(Fault::TooLarge);
        }
        let end = self.position + len;
        while self.position < end {
            let bytes = Self::peek(&mut self.decoder)?;
            let step = bytes.len().min(end - self.position);
            if let Some(kept) = &mut self.kept {
                kept.extend_from_slice(&bytes[..step]);
            }
            self.decoder.consume(step);
            self.position += step;
        }
        Ok(())
    }

    fn is_at_end(&mut self) -> Result<bool, Fault> {
        Ok(self.decoder.fill_buf().map_err(Fault::Codec)?.is_empty())
    }
}
