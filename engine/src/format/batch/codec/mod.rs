//! Kafka's compression codecs, each in the framing that its clients use.

mod lz4;
mod snappy;

use std::fmt;
use std::io::{self, Read, Write};

use bytes::{Buf, Bytes};

/// A window of 128 MiB, which zstd's highest level asks for. The decoder touches only as much of
/// it as it has produced.
const ZSTD_WINDOW_LOG_MAX: u32 = 27;

/// How a batch's records are compressed. Displayed as Kafka's name for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Codec {
    /// Not compressed.
    #[default]
    None = 0,
    /// Gzip.
    Gzip = 1,
    /// Snappy: written in the Java client's framing, and read with or without it.
    Snappy = 2,
    /// One LZ4 frame of independent blocks.
    Lz4 = 3,
    /// Zstandard.
    Zstd = 4,
}

pub(super) type Decoder = Box<dyn Read + Send>;

impl Codec {
    #[inline]
    pub(super) fn from_id(id: u8) -> Option<Self> {
        let by_id = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];
        by_id.get(usize::from(id)).copied()
    }

    /// Appends `records` to `out`, compressed.
    pub(super) fn compress(self, records: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::None => out.write_all(records),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(out, Default::default());
                encoder.write_all(records)?;
                encoder.try_finish()
            }
            Self::Snappy => snappy::compress(records, out),
            Self::Lz4 => lz4::compress(records, out),
            Self::Zstd => out.write_all(&zstd::bulk::compress(
                records,
                zstd::DEFAULT_COMPRESSION_LEVEL,
            )?),
        }
    }

    /// A stream of the records in `compressed`. It ends cleanly only if all of that was sound.
    pub(super) fn decoder(self, compressed: Bytes) -> io::Result<Decoder> {
        Ok(match self {
            Self::None => Box::new(compressed.reader()),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(compressed.reader())),
            Self::Snappy => Box::new(snappy::Decoder::new(compressed)?),
            Self::Lz4 => Box::new(lz4::Decoder::new(compressed)?),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(compressed.reader())?;
                decoder.window_log_max(ZSTD_WINDOW_LOG_MAX)?;
                Box::new(decoder)
            }
        })
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        })
    }
}
