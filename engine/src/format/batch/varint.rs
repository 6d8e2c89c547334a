//! Zigzag integers of seven bits a byte, lowest bits first.

/// The most bytes that an `i32` takes.
pub(super) const I32_LEN_MAX: u32 = 5;
/// The most bytes that an `i64` takes.
pub(super) const I64_LEN_MAX: u32 = 10;

const MORE: u8 = 0x80;

/// Reads one integer from `next_byte`, or `None` if it goes on past `len_max` bytes.
#[inline(always)]
pub(super) fn read<E>(
    len_max: u32,
    mut next_byte: impl FnMut() -> Result<u8, E>,
) -> Result<Option<i64>, E> {
    let mut bits = 0;
    for index in 0..len_max {
        let byte = next_byte()?;
        bits |= u64::from(byte & !MORE) << (7 * index);
        if byte & MORE == 0 {
            return Ok(Some((bits >> 1).cast_signed() ^ -(bits & 1).cast_signed()));
        }
    }
    Ok(None)
}

#[inline]
pub(super) fn write(out: &mut Vec<u8>, value: i64) {
    let mut bits = zigzag(value);
    while bits >= u64::from(MORE) {
        out.push(bits as u8 | MORE);
        bits >>= 7;
    }
    out.push(bits as u8);
}

/// How many bytes [`write()`] takes for `value`.
#[inline]
pub(super) fn len(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[inline]
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)).cast_unsigned()
}
