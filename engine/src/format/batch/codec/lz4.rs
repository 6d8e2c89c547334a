//! LZ4 as Kafka's clients read it: exactly one frame, of independent blocks.

use std::io::{self, Read, Write};

use bytes::buf::Reader;
use bytes::{Buf, Bytes};
use lz4_flex::frame::{BlockMode, BlockSize, FrameDecoder, FrameEncoder, FrameInfo};

const MAGIC: &[u8; 4] = &[0x04, 0x22, 0x4d, 0x18];
const INDEPENDENT_BLOCKS: u8 = 1 << 5;
const BLOCK_CHECKSUMS: u8 = 1 << 4;
const CONTENT_SIZE: u8 = 1 << 3;
const CONTENT_CHECKSUM: u8 = 1 << 2;
/// Set in the length of a block that is stored as it is.
const UNCOMPRESSED: u32 = 1 << 31;

pub(super) fn compress(records: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let frame = FrameInfo::new()
        .block_mode(BlockMode::Independent)
        .block_size(BlockSize::Max64KB);
    let mut encoder = FrameEncoder::with_frame_info(frame, out);
    encoder.write_all(records)?;
    encoder.finish()?;
    Ok(())
}

pub(super) struct Decoder(FrameDecoder<Reader<Bytes>>);

impl Decoder {
    /// Refuses first what the library lets pass and a Java consumer would be stuck on for good.
    pub(super) fn new(compressed: Bytes) -> io::Result<Self> {
        let reason = match compressed.strip_prefix(MAGIC) {
            Some([flags, ..]) if flags & INDEPENDENT_BLOCKS == 0 => "its blocks are linked",
            Some([flags, rest @ ..]) => match after_frame(*flags, rest) {
                Some([]) => return Ok(Self(FrameDecoder::new(compressed.reader()))),
                Some(_) => "bytes follow the frame",
                None => "the frame is cut short",
            },
            _ => "it is not a frame",
        };
        Err(io::Error::other(reason))
    }
}

impl Read for Decoder {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        // The library reports an empty block as if it were the end.
        loop {
            let len = self.0.read(buf)?;
            if len > 0 || buf.is_empty() || self.0.get_ref().get_ref().is_empty() {
                return Ok(len);
            }
        }
    }
}

/// What follows the frame that has `flags` and goes on with `rest`, if the frame is whole.
fn after_frame(flags: u8, mut rest: &[u8]) -> Option<&[u8]> {
    let optional = |flag: u8, len: usize| if flags & flag == 0 { 0 } else { len };
    // The block size and the header's checksum take a byte each.
    rest = rest.get(2 + optional(CONTENT_SIZE, 8)..)?;
    loop {
        let len = match rest.try_get_u32_le().ok()? {
            0 => return rest.get(optional(CONTENT_CHECKSUM, 4)..),
            len => (len & !UNCOMPRESSED) as usize,
        };
        rest = rest.get(len + optional(BLOCK_CHECKSUMS, 4)..)?;
    }
}
