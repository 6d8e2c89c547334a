//! Snappy as Kafka's clients write it: one raw block, or many in the xerial library's framing.

use std::io::{self, Cursor, Read};

use bytes::{Buf, Bytes};

use crate::format::batch::layout::RECORDS_SIZE_MAX;

const MAGIC: &[u8; 8] = b"\x82SNAPPY\0";
/// The framing's version, then the oldest version that can read it.
const VERSIONS: &[u8; 8] = &[0, 0, 0, 1, 0, 0, 0, 1];
const BLOCK_SIZE: usize = 32 << 10;
/// Snappy's densest element spends 3 bytes on 64.
const EXPANSION_MAX: usize = 64_usize.div_ceil(3);

pub(super) fn compress(records: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    out.extend_from_slice(MAGIC);
    out.extend_from_slice(VERSIONS);
    let mut encoder = snap::raw::Encoder::new();
    let mut block = vec![0; snap::raw::max_compress_len(records.len().min(BLOCK_SIZE))];
    for chunk in records.chunks(BLOCK_SIZE) {
        let len = encoder.compress(chunk, &mut block)?;
        out.extend_from_slice(&(len as u32).to_be_bytes());
        out.extend_from_slice(&block[..len]);
    }
    Ok(())
}

/// Holds one block at a time: a block can refer back to any of its own output.
pub(super) struct Decoder {
    /// Blocks yet to be decompressed, each behind its length.
    framed: Bytes,
    block: Cursor<Vec<u8>>,
}

impl Decoder {
    pub(super) fn new(compressed: Bytes) -> io::Result<Self> {
        let mut decoder = Self {
            framed: Bytes::new(),
            block: Cursor::default(),
        };
        let header_len = MAGIC.len() + VERSIONS.len();
        if compressed.starts_with(MAGIC) && compressed.len() >= header_len {
            decoder.framed = compressed.slice(header_len..);
        } else {
            decoder.load(&compressed)?;
        }
        Ok(decoder)
    }

    fn load(&mut self, block: &[u8]) -> io::Result<()> {
        let len = snap::raw::decompress_len(block)?;
        let len_max = RECORDS_SIZE_MAX.min(block.len().saturating_mul(EXPANSION_MAX));
        if len > len_max {
            return Err(io::Error::other(format!(
                "a block states {len} bytes, and may hold at most {len_max}"
            )));
        }
        self.block.set_position(0);
        self.block.get_mut().resize(len, 0);
        snap::raw::Decoder::new().decompress(block, self.block.get_mut())?;
        Ok(())
    }
}

impl Read for Decoder {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        while !self.block.has_remaining() && !self.framed.is_empty() {
            let block = match self.framed.try_get_u32() {
                Ok(len) if len as usize <= self.framed.len() => self.framed.split_to(len as usize),
                _ => return Err(io::Error::other("a block is cut short")),
            };
            self.load(&block)?;
        }
        self.block.read(buf)
    }
}
