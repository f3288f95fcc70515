//! Finds the common prefix of two byte strings, 16 bytes at a time. The packer and the protobuf
//! check use it to pass over the parts in which two objects agree.

/// The number of leading bytes that `a` and `b` have in common.
#[inline]
pub(crate) fn common_length(a: &[u8], b: &[u8]) -> usize {
    let shorter = a.len().min(b.len());
    let (a, b) = (&a[..shorter], &b[..shorter]);
    let blocks = a.as_chunks::<16>().0.iter().zip(b.as_chunks::<16>().0);
    for (index, (a, b)) in blocks.enumerate() {
        let difference = u128::from_le_bytes(*a) ^ u128::from_le_bytes(*b);
        if difference != 0 {
            return 16 * index + difference.trailing_zeros() as usize / 8;
        }
    }
    match a.last_chunk::<16>().zip(b.last_chunk::<16>()) {
        // These last 16 bytes overlap the last whole block, which is known to be equal.
        Some((a, b)) => {
            let difference = u128::from_le_bytes(*a) ^ u128::from_le_bytes(*b);
            shorter - 16 + difference.trailing_zeros() as usize / 8
        }
        None => a.iter().zip(b).take_while(|(a, b)| a == b).count(),
    }
}
