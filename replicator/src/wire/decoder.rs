//! Splits a byte stream into frames.

use std::io::{self, Read};
use std::mem;

use bytes::{Bytes, BytesMut};

use super::frame::{Frame, LENGTH_BYTES};
use super::seal::WireError;

const FRAME_BYTES_MAX: usize = 100 << 20;
/// A stranger gets no more memory than a hello needs.
const FIRST_FRAME_BYTES_MAX: usize = 256;
/// A frame that fits is a slice of the connection's buffer, which is used again once no such slice is
/// left. A larger one is read into a buffer of its own. Neither is copied.
pub const SLICED_BYTES_MAX: usize = 256 << 10;
/// The buffer doubles from this size whenever a read fills it, so it stays small for control frames.
const BUFFER_BYTES_MIN: usize = 4 << 10;
/// How far a large frame's buffer may run ahead of the bytes that have come, at first.
const FIRST_RESERVE_BYTES: usize = 2 << 20;

/// Call [`fill`](Self::fill), then [`next_frame`](Self::next_frame) until it has none.
#[derive(Default)]
pub struct Decoder {
    buffer: Bytes,
    /// The part of the buffer that is read and not yet decoded.
    start: usize,
    end: usize,
    large: Option<Large>,
    is_greeted: bool,
}

struct Large {
    length: usize,
    bytes: Vec<u8>,
}

/// How a read went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filled {
    /// The source may have more.
    Full,
    /// It had less than was asked for.
    Short,
    /// It has ended.
    Ended,
}

impl Decoder {
    /// Reads once from `source`. After an error, what was read before it is kept.
    pub fn fill(&mut self, source: &mut impl Read) -> io::Result<Filled> {
        if let Some(Large { length, bytes }) = &mut self.large {
            if bytes.len() == bytes.capacity() || bytes.capacity() <= SLICED_BYTES_MAX {
                let step = bytes.len().max(FIRST_RESERVE_BYTES);
                bytes.reserve_exact(step.min(*length - bytes.len()));
            }
            let wanted = bytes.capacity().min(*length) - bytes.len();
            let read = source.take(wanted as u64).read_to_end(bytes)?;
            return Ok(if read == wanted {
                Filled::Full
            } else {
                Filled::Ended
            });
        }
        let size = match self.is_greeted {
            false => LENGTH_BYTES + FIRST_FRAME_BYTES_MAX,
            true if self.end < self.buffer.len() => self.buffer.len().max(BUFFER_BYTES_MIN),
            true => (2 * self.buffer.len()).clamp(BUFFER_BYTES_MIN, SLICED_BYTES_MAX),
        };
        let mut buffer = match mem::take(&mut self.buffer).try_into_mut() {
            Ok(mut unshared) => {
                unshared.copy_within(self.start..self.end, 0);
                unshared
            }
            Err(shared) => BytesMut::from(&shared[self.start..self.end]),
        };
        (self.start, self.end) = (0, self.end - self.start);
        buffer.resize(size, 0);

        let read = source.read(&mut buffer[self.end..]);
        self.buffer = buffer.freeze();
        let read = read?;
        self.end += read;
        Ok(match read {
            0 => Filled::Ended,
            _ if self.end < size => Filled::Short,
            _ => Filled::Full,
        })
    }

    /// The next frame, if all of it has come. After an error the stream is beyond use.
    pub fn next_frame(&mut self) -> Result<Option<Frame>, WireError> {
        if let Some(large) = &mut self.large {
            if large.bytes.len() < large.length {
                return Ok(None);
            }
            let bytes = Bytes::from(mem::take(&mut large.bytes));
            self.large = None;
            return Frame::decode(&bytes, |batches| bytes.slice(batches..)).map(Some);
        }
        let Some((length, rest)) = self.buffer[self.start..self.end].split_first_chunk() else {
            return Ok(None);
        };
        let length = u32::from_le_bytes(*length) as usize;
        let limit = if self.is_greeted {
            FRAME_BYTES_MAX
        } else {
            FIRST_FRAME_BYTES_MAX
        };
        if length > limit {
            return Err(WireError::TooLarge {
                bytes: length,
                limit,
            });
        }
        if let Some(bytes) = rest.get(..length) {
            self.start += LENGTH_BYTES + length;
            self.is_greeted = true;
            return Frame::decode(bytes, |at| self.buffer.slice_ref(&bytes[at..])).map(Some);
        }
        if LENGTH_BYTES + length > SLICED_BYTES_MAX {
            self.large = Some(Large {
                length,
                bytes: rest.to_vec(),
            });
            self.start = self.end;
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use strandline_engine::{Epoch, LogId, Offset};

    use super::*;
    use crate::protocol::{Body, Message, Push, SessionId};

    fn message(body: Body) -> Frame {
        let (log_id, session) = (LogId::new(u128::MAX), SessionId::new(u64::MAX));
        Frame::Message(Message {
            log_id,
            epoch: Epoch::MAX,
            session,
            body,
        })
    }

    fn push(bytes: usize) -> Frame {
        let [follows, log_start, high_watermark] = [Offset::MAX; 3];
        let batches = (0..bytes).map(|at| at as u8).collect();
        message(Body::Push(Push {
            follows,
            log_start,
            high_watermark,
            batches,
        }))
    }

    fn encode(frames: &[Frame]) -> Vec<u8> {
        let mut stream = Vec::new();
        for frame in frames {
            let batches = frame.encode(&mut stream);
            stream.extend_from_slice(batches);
        }
        stream
    }

    fn feed(decoder: &mut Decoder, mut bytes: &[u8]) -> Result<Vec<Frame>, WireError> {
        let mut frames = Vec::new();
        while !bytes.is_empty() {
            decoder.fill(&mut bytes).unwrap();
            while let Some(frame) = decoder.next_frame()? {
                frames.push(frame);
            }
        }
        Ok(frames)
    }

    #[test]
    fn frames_survive_any_split() {
        let sizes = [
            0,
            1,
            61,
            SLICED_BYTES_MAX - 100,
            SLICED_BYTES_MAX,
            5 << 20,
            300,
        ];
        let frames: Vec<_> = [Frame::Stopping]
            .into_iter()
            .chain(sizes.map(push))
            .collect();
        let stream = encode(&frames);
        for piece in [7, 1000, SLICED_BYTES_MAX + 1, stream.len()] {
            let mut decoder = Decoder::default();
            let decoded = stream
                .chunks(piece)
                .flat_map(|bytes| feed(&mut decoder, bytes).unwrap());
            assert!(decoded.eq(frames.iter().cloned()), "in pieces of {piece}");
        }
    }

    #[test]
    fn the_buffer_is_used_again_only_once_no_push_is_left_in_it() {
        let mut decoder = Decoder::default();
        feed(&mut decoder, &encode(&[Frame::Stopping])).unwrap();
        let mut receive = |bytes| match feed(&mut decoder, &encode(&[push(bytes)])).unwrap().pop() {
            Some(Frame::Message(message)) => message.body.payload().unwrap().clone(),
            other => panic!("{other:?}"),
        };
        receive(200);
        let held = receive(200);
        let later = receive(100).as_ptr();
        assert_eq!(receive(100).as_ptr(), later);
        assert_ne!(held.as_ptr(), later);
        assert!(held.iter().copied().eq(0..200));
    }

    #[test]
    fn a_stated_length_buys_little_memory() {
        let mut decoder = Decoder::default();
        let mut stream = encode(&[Frame::Stopping]);
        stream.extend((FRAME_BYTES_MAX as u32).to_le_bytes());
        stream.extend([0; 1000]);
        assert_eq!(feed(&mut decoder, &stream), Ok(vec![Frame::Stopping]));
        assert!(decoder.large.unwrap().bytes.capacity() < 2 * FIRST_RESERVE_BYTES);
    }

    #[test]
    fn oversized_frames_are_refused_by_their_length() {
        let first = feed(&mut Decoder::default(), &257u32.to_le_bytes());
        assert_eq!(
            first,
            Err(WireError::TooLarge {
                bytes: 257,
                limit: 256
            })
        );
        let later = [encode(&[Frame::Stopping]), u32::MAX.to_le_bytes().to_vec()].concat();
        assert!(matches!(
            feed(&mut Decoder::default(), &later),
            Err(WireError::TooLarge { .. })
        ));
    }

    #[test]
    fn no_flipped_bit_of_a_head_or_a_batch_stamp_goes_unnoticed() {
        let stream = encode(&[push(17)]);
        for bit in LENGTH_BYTES * 8..stream.len() * 8 {
            let mut damaged = stream.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(
                feed(&mut Decoder::default(), &damaged).is_err(),
                "bit {bit}"
            );
        }
    }

    #[test]
    fn an_offset_beyond_kafkas_range_is_refused() {
        let stream = encode(&[message(Body::Ack(Offset::new(u64::MAX)))]);
        assert!(matches!(
            feed(&mut Decoder::default(), &stream),
            Err(WireError::Malformed(_))
        ));
    }
}
