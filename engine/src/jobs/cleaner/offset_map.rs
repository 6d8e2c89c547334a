//! The newest offset of each key, in a fixed amount of memory.

use siphasher::sip128::SipHasher24;

use crate::ids::Offset;

/// Two words of a key's digest, and its offset plus one. A slot of zeros is free.
type Slot = [u64; 3];

/// Keeps digests, not keys. They have 128 bits and the hash is keyed with a secret, so two keys
/// share one neither by chance nor by a producer's design.
pub(super) struct OffsetMap {
    hasher: SipHasher24,
    slots: Vec<Slot>,
    /// How many more keys fit. A quarter of the slots stay free, to keep searches short.
    room: usize,
}

impl OffsetMap {
    /// A map of at most `bytes`, and no larger than `keys` keys need.
    pub fn new(secret: [u64; 2], bytes: usize, keys: u64) -> Self {
        let needed = usize::try_from(keys.saturating_mul(2)).unwrap_or(usize::MAX);
        let count = needed.min(bytes / size_of::<Slot>()).max(2);
        Self {
            hasher: SipHasher24::new_with_keys(secret[0], secret[1]),
            slots: vec![[0; 3]; count],
            room: count - count.div_ceil(4),
        }
    }

    /// Notes a key's next offset. Returns false, and changes nothing, if the key does not fit.
    pub fn put(&mut self, key: &[u8], offset: Offset) -> bool {
        let (index, [high, low]) = self.find(key);
        if self.slots[index][2] == 0 {
            let Some(room) = self.room.checked_sub(1) else {
                return false;
            };
            self.room = room;
        }
        self.slots[index] = [high, low, offset.get() + 1];
        true
    }

    pub fn newest(&self, key: &[u8]) -> Option<Offset> {
        let [.., stored] = self.slots[self.find(key).0];
        stored.checked_sub(1).map(Offset::new)
    }

    /// The slot that holds `key` or is free for it, and the key's digest.
    fn find(&self, key: &[u8]) -> (usize, [u64; 2]) {
        let digest: [u64; 2] = self.hasher.hash(key).as_u64().into();
        let mut index = (digest[0] % self.slots.len() as u64) as usize;
        while self.slots[index][2] != 0 && self.slots[index][..2] != digest {
            index = (index + 1) % self.slots.len();
        }
        (index, digest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_map_refuses_new_keys_and_still_follows_old_ones() {
        let mut map = OffsetMap::new([1, 2], 24 * 100, u64::MAX);
        let key = |number: u64| number.to_be_bytes();
        let fitted = (0..).take_while(|&number| map.put(&key(number), Offset::new(number)));
        assert_eq!(fitted.count(), 75);
        assert!(map.put(&key(3), Offset::new(99)));
        for number in 0..200 {
            let expected = (number < 75).then_some(if number == 3 { 99 } else { number });
            assert_eq!(map.newest(&key(number)), expected.map(Offset::new));
        }
    }
}
