//! An object as runs copied from a base, and the bytes between them.
//!
//! LZ4 with the base as its dictionary hashes that base anew for every object, and searches again
//! after every changed value. Siblings mostly differ in values of equal length, so this looks first
//! at the same place in the base, and needs its index only after a value has grown or shrunk.
//!
//! A diff is the object's length, then for each run: the length of the literal before it, that
//! literal, and the run's length. If the lowest bit of that is set, a last number says how far the
//! run lies from where the one before would have gone on.

use crate::varint;

/// A shorter run saves no more than it costs to describe.
const SHORTEST_RUN: usize = 5;

/// Where some of a base's 8-byte sequences are.
pub(super) struct Index {
    positions: Box<[u16]>,
    stride: usize,
}

impl Index {
    pub(super) fn of(base: &[u8]) -> Self {
        let stride = base.len().div_ceil(1 << u16::BITS).max(8);
        let size = (base.len() / stride).next_power_of_two();
        let mut positions: Box<[u16]> = vec![0; size].into();
        for position in 0..=u16::MAX {
            let Some(word) = word(base, usize::from(position) * stride) else {
                break;
            };
            positions[hash(word) & (size - 1)] = position;
        }
        Self { positions, stride }
    }

    fn guess(&self, word: u64) -> usize {
        usize::from(self.positions[hash(word) & (self.positions.len() - 1)]) * self.stride
    }
}

/// Appends a diff to `out`, unless that would grow past `limit` bytes.
pub(super) fn encode(
    object: &[u8],
    base: &[u8],
    index: &Index,
    limit: usize,
    out: &mut Vec<u8>,
) -> Option<()> {
    varint::push(out, object.len() as u64);
    // How much of the object is described, and where the last run ended in the base.
    let (mut done, mut base_done) = (0, 0);
    let mut at = 0;
    while let Some(wanted) = word(object, at) {
        let in_line = base_done + (at - done);
        let agrees = |from, bytes: usize| {
            word(base, from).is_some_and(|word| (word ^ wanted) << (64 - 8 * bytes) == 0)
        };
        let mut from = in_line;
        if !agrees(from, SHORTEST_RUN) {
            from = index.guess(wanted);
            if !agrees(from, 8) {
                at += 1;
                if out.len() + (at - done) > limit {
                    return None;
                }
                continue;
            }
        }
        let end = at + common_length(&object[at..], &base[from..]);
        let jump = from.wrapping_sub(in_line).cast_signed() as i64;
        while at > done && from > 0 && object[at - 1] == base[from - 1] {
            (at, from) = (at - 1, from - 1);
        }
        push_run(out, &object[done..at], end - at, jump);
        (done, base_done, at) = (end, from + (end - at), end);
    }
    if done < object.len() {
        push_run(out, &object[done..], 0, 0);
    }
    (out.len() <= limit).then_some(())
}

/// Fails only if `diff` was not made by `encode` from this base.
pub(super) fn decode(diff: &[u8], base: &[u8]) -> Option<Vec<u8>> {
    let (length, mut rest) = varint::split(diff)?;
    let (mut object, mut from) = (Vec::with_capacity(length as usize), 0);
    while !rest.is_empty() {
        let (literal_length, tail) = varint::split(rest)?;
        let (literal, tail) = tail.split_at_checked(literal_length as usize)?;
        let (run, tail) = varint::split(tail)?;
        let (zigzag, tail) = if run & 1 == 1 {
            varint::split(tail)?
        } else {
            (0, tail)
        };
        let run = run >> 1;
        let jump = (zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed();
        from = usize::wrapping_add_signed(from + literal.len(), jump as isize);
        object.extend_from_slice(literal);
        if run > 0 {
            object.extend_from_slice(base.get(from..)?.get(..run as usize)?);
        }
        (from, rest) = (from + run as usize, tail);
    }
    Some(object)
}

fn push_run(out: &mut Vec<u8>, literal: &[u8], run: usize, jump: i64) {
    varint::push(out, literal.len() as u64);
    out.extend_from_slice(literal);
    varint::push(out, (run as u64) << 1 | u64::from(jump != 0));
    if jump != 0 {
        varint::push(out, (jump << 1 ^ jump >> 63).cast_unsigned());
    }
}

#[inline]
fn common_length(a: &[u8], b: &[u8]) -> usize {
    let blocks = a.as_chunks::<32>().0.iter().zip(b.as_chunks::<32>().0);
    let mut length = 32 * blocks.take_while(|(a, b)| a == b).count();
    while let Some((a, b)) = word(a, length).zip(word(b, length)) {
        if a != b {
            return length + (a ^ b).trailing_zeros() as usize / 8;
        }
        length += 8;
    }
    length
        + a[length..]
            .iter()
            .zip(&b[length..])
            .take_while(|(a, b)| a == b)
            .count()
}

#[inline]
fn word(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

#[inline]
fn hash(word: u64) -> usize {
    (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_edits_come_back_exactly_and_cost_little_more_than_their_bytes() {
        for seed in 0..3000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let symbols = rng.choice([1, 3, 255]).unwrap();
            let length = if seed == 0 {
                600_000
            } else {
                rng.usize(..2000)
            };
            let base: Vec<u8> = (0..length).map(|_| rng.u8(..=symbols)).collect();
            let (mut object, edits) = (base.clone(), rng.usize(..6));
            for _ in 0..edits {
                let start = rng.usize(..=object.len());
                let end = object.len().min(start + rng.usize(..20));
                let new: Vec<u8> = (0..rng.usize(..20)).map(|_| rng.u8(..)).collect();
                object.splice(start..end, new);
            }
            let (index, mut diff) = (Index::of(&base), Vec::new());
            encode(&object, &base, &index, usize::MAX, &mut diff).unwrap();
            assert!(decode(&diff, &base).unwrap() == object, "seed {seed}");
            assert!(
                symbols < 255 || diff.len() <= 16 + 100 * edits,
                "seed {seed}"
            );
            let cramped = encode(&object, &base, &index, diff.len() - 1, &mut Vec::new());
            assert_eq!(cramped, None, "seed {seed}");
        }
    }
}
