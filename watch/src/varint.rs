//! Protobuf's varints: numbers in groups of seven bits, the lowest group first. The packer's diffs
//! use them too.

/// The most bytes that a varint can take.
pub(crate) const MAX_LEN: usize = 10;

/// Splits a varint off the front of `bytes`, or returns `None` if it is cut short or too long.
#[inline]
pub(crate) fn split(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().take(MAX_LEN).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((value, &bytes[index + 1..]));
        }
    }
    None
}

#[inline]
pub(crate) fn push(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}
