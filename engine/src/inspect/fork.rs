//! Where two copies of a log part.

use std::ops::Range;

use crate::epochs::Epochs;
use crate::ids::Offset;

/// The first of the offsets `shared`, which two copies of a log both span, where they hold
/// different records. Copies with the same epoch at an offset agree up to there.
pub fn find_fork(one: &Epochs, other: &Epochs, shared: Range<Offset>) -> Option<Offset> {
    let starts = one.iter().chain(other.iter()).map(|(_, start)| start);
    let changes = starts.chain([shared.start]);
    changes
        .filter(|offset| shared.contains(offset) && one.at(*offset) != other.at(*offset))
        .min()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::Epoch;

    fn epochs(starts: &[(u32, u64)]) -> Epochs {
        let mut epochs = Epochs::default();
        for &(epoch, start) in starts {
            epochs.note(Epoch::new(epoch), Offset::new(start));
        }
        epochs
    }

    #[test]
    fn copies_part_where_their_epochs_first_differ() {
        let one = epochs(&[(0, 0), (2, 4), (5, 8)]);
        for (other, shared, fork) in [
            (&[(0, 0), (2, 4), (5, 8)][..], 0..10, None),
            (&[(2, 6)], 6..8, None),
            (&[(0, 0), (2, 4), (3, 8)], 0..8, None),
            (&[(0, 0), (2, 4), (3, 7)], 0..10, Some(7)),
            (&[(0, 0), (3, 6), (6, 9)], 0..10, Some(4)),
            (&[(1, 5)], 5..7, Some(5)),
        ] {
            let shared = Offset::new(shared.start)..Offset::new(shared.end);
            let found = find_fork(&one, &epochs(other), shared);
            assert_eq!(found.map(Offset::get), fork, "{other:?}");
        }
    }
}
