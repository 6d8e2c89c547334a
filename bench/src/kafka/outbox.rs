//! The bytes that wait for a socket.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Write};

use bytes::{Buf, Bytes, BytesMut};

const SLICES_PER_WRITE: usize = 256;
/// A copy of this much costs less than a slice of its own in the system call.
const COPIED_BYTES_MAX: usize = 1 << 10;

/// Small parts are gathered in one buffer, and large ones are written from where they are.
#[derive(Default)]
pub struct Outbox {
    parts: VecDeque<Bytes>,
    /// It follows `parts`.
    gathered: BytesMut,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty() && self.gathered.is_empty()
    }

    /// Where to put what comes next.
    pub fn end(&mut self) -> &mut BytesMut {
        &mut self.gathered
    }

    pub fn push(&mut self, part: Bytes) {
        if part.len() <= COPIED_BYTES_MAX {
            return self.gathered.extend_from_slice(&part);
        }
        self.seal();
        self.parts.push_back(part);
    }

    /// Writes once, and forgets what `sink` has taken.
    pub fn write_to(&mut self, mut sink: impl Write) -> io::Result<()> {
        self.seal();
        let parts = self.parts.iter().take(SLICES_PER_WRITE);
        let slices: Vec<_> = parts.map(|part| IoSlice::new(part)).collect();
        let mut written = sink.write_vectored(&slices)?;
        while let Some(part) = self.parts.pop_front_if(|part| part.len() <= written) {
            written -= part.len();
        }
        if let Some(part) = self.parts.front_mut() {
            part.advance(written);
        }
        Ok(())
    }

    fn seal(&mut self) {
        if !self.gathered.is_empty() {
            self.parts.push_back(self.gathered.split().freeze());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_of_any_size_leave_in_order_through_short_writes() {
        let (mut outbox, mut expected, mut written) = (Outbox::default(), Vec::new(), Vec::new());
        let mut write_some = |outbox: &mut Outbox| {
            let mut room = [0; 700];
            let mut rest = &mut room[..];
            outbox.write_to(&mut rest).unwrap();
            let taken = 700 - rest.len();
            written.extend_from_slice(&room[..taken]);
        };
        for (byte, len) in (1..).zip([3, 5000, 1, COPIED_BYTES_MAX, COPIED_BYTES_MAX + 1, 0, 9]) {
            outbox.push(vec![byte; len].into());
            expected.extend(vec![byte; len]);
            write_some(&mut outbox);
        }
        while !outbox.is_empty() {
            write_some(&mut outbox);
        }
        assert_eq!(written, expected);
    }
}
