//! The frames that nodes exchange.

use crc32c::{crc32c, crc32c_append};
use strandline_replicator::sim::{Decoder, Frame, WireError};

use super::input::Input;

const VERSION: u8 = 2;
/// The bytes of a batch that the frame's head vouches for.
const STAMP_BYTES: usize = 17;

/// A stream decodes the same however it is split, and each frame survives being encoded again.
pub fn frames(input: &[u8]) {
    let mut input = Input(input);
    let piece_bytes = usize::from(input.byte()) + 1;
    let mut stream = Vec::new();
    while !input.is_empty() {
        match input.byte() % 8 {
            0 => stream.extend(input.piece()),
            kind => {
                let (value, mut batches) = (input.piece(), input.piece().to_vec());
                // Large frames take a path of their own.
                if kind == 1 && stream.len() < 1 << 17 {
                    batches.resize(70_000, 0x7f);
                }
                stream.extend(sealed(value, &batches));
            }
        }
    }

    let whole = decode(&stream, usize::MAX);
    assert_eq!(decode(&stream, piece_bytes), whole);
    let mut again = Vec::new();
    for frame in &whole.0 {
        let batches = frame.encode(&mut again);
        again.extend(batches);
    }
    assert_eq!(decode(&again, usize::MAX), (whole.0, None));
}

/// A frame with the right length and checksums, whatever `value` encodes.
fn sealed(value: &[u8], batches: &[u8]) -> Vec<u8> {
    let (mut stamps, mut rest) = (0, batches);
    while let Some(stamp) = rest.first_chunk::<STAMP_BYTES>() {
        stamps = crc32c_append(stamps, stamp);
        let length = u32::from_be_bytes(stamp[8..12].try_into().unwrap());
        rest = rest.get(12 + length as usize..).unwrap_or_default();
    }
    // A map of the checksum and, as `value` has them, the kind and the session.
    let checksum = [&[2, 0x1a][..], &stamps.to_be_bytes()].concat();
    let body = [&[0xa3][..], &checksum, &[1], value].concat();
    let head = [&[VERSION][..], &crc32c(&body).to_le_bytes(), &body].concat();
    let length = (2 + head.len() + batches.len()) as u32;
    [
        &length.to_le_bytes()[..],
        &(head.len() as u16).to_le_bytes(),
        &head,
        batches,
    ]
    .concat()
}

/// The frames up to the first error, and that error.
fn decode(stream: &[u8], piece_bytes: usize) -> (Vec<Frame>, Option<WireError>) {
    let (mut decoder, mut frames) = (Decoder::default(), Vec::new());
    for mut piece in stream.chunks(piece_bytes) {
        while !piece.is_empty() {
            decoder.fill(&mut piece).unwrap();
            while let Some(frame) = decoder.next_frame().transpose() {
                match frame {
                    Ok(frame) => frames.push(frame),
                    Err(error) => return (frames, Some(error)),
                }
            }
        }
    }
    (frames, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_frame_passes_the_checksums() {
        let stopping = [0x82, 2, 0xa0, 3, 0xf6];
        let stream = [sealed(&stopping, &[]), sealed(&stopping, &[7; 40])].concat();
        let refusal = WireError::Malformed("this frame carries no payload");
        assert_eq!(decode(&stream, 3), (vec![Frame::Stopping], Some(refusal)));
    }
}
