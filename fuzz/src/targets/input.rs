//! Reads a fuzzer's bytes as choices and edits. Past their end, every number is 0.

pub(super) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn flag(&mut self) -> bool {
        self.byte() % 2 == 1
    }

    pub fn pick<'b, T>(&mut self, choices: &'b [T]) -> &'b T {
        &choices[usize::from(self.byte()) % choices.len()]
    }

    /// A length, then up to that many bytes.
    pub fn piece(&mut self) -> &'a [u8] {
        let len = usize::from(self.byte()).min(self.0.len());
        self.0.split_off(..len).unwrap_or_default()
    }

    fn position(&mut self, len: usize) -> usize {
        usize::from(u16::from_le_bytes([self.byte(), self.byte()])) % (len + 1)
    }

    /// Takes the rest of the input as edits to `bytes`.
    pub fn edit(mut self, bytes: &[u8]) -> Vec<u8> {
        let mut bytes = bytes.to_vec();
        while !self.is_empty() {
            let (kind, at) = (self.byte(), self.position(bytes.len()));
            let (removed, inserted) = match kind % 8 {
                0 => (usize::MAX, Vec::new()),
                1 => (self.byte().into(), Vec::new()),
                2 => (0, self.piece().to_vec()),
                3 => (self.byte().into(), self.piece().to_vec()),
                4 => {
                    let source = &bytes[self.position(bytes.len())..];
                    let len = source.len().min(2 * usize::from(self.byte()) + 2);
                    (len, source[..len].to_vec())
                }
                5 => (1, vec![self.byte()]),
                _ => {
                    let piece = self.piece();
                    (piece.len(), piece.to_vec())
                }
            };
            let end = at.saturating_add(removed).min(bytes.len());
            bytes.splice(at..end, inserted);
        }
        bytes
    }
}
