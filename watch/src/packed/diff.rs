//! The packer's compression: an object is written as *runs*, which are copied from a base, and
//! *literals*, which are the new bytes between the runs.
//!
//! LZ4 with the base as its dictionary would hash the base again for every object, and search again
//! after every changed value. Objects of one owner mostly differ in values of equal length. So this
//! encoder first looks *in line*, at the corresponding position in the base, and needs the base's
//! [`Index`] only after a value has grown or shrunk.
//!
//! A diff is the object's length, then a [`Piece`] for each run.

use super::piece::Piece;
use crate::prefix::common_length;
use crate::varint;

/// A shorter run saves no more than it costs to describe.
const SHORTEST_RUN: usize = 5;

/// How many bytes ahead the encoder looks for a run in line before it uses the index. This is
/// enough to get past a changed container id, which has 64 digits.
const IN_LINE_REACH: usize = 72;

/// With every so many bytes of a literal, the search for its end takes longer steps.
const HURRY_AFTER: usize = 128;

/// A hash table from a sample of a base's 8-byte sequences to their positions.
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
    // How many bytes of the object have been encoded, and where in the base the last run ended.
    let (mut done, mut base_done) = (0, 0);
    let mut at = 0;
    loop {
        if at == done
            && let Some(rest) = base.get(base_done..)
        {
            at += next_run_in_line(&object[at..], rest).unwrap_or(0);
        }
        let Some(wanted) = word(object, at) else {
            break;
        };
        let in_line = base_done + (at - done);
        let agrees = |from, bytes: usize| {
            word(base, from).is_some_and(|word| (word ^ wanted) << (64 - 8 * bytes) == 0)
        };
        let mut from = in_line;
        if !agrees(from, SHORTEST_RUN) {
            from = index.guess(wanted);
            if !agrees(from, 8) {
                // Hurry through unlike content. The step is odd, so that it still meets the positions
                // that the index has, and a run that it lands in is extended backwards.
                at += 1 + 2 * ((at - done) / HURRY_AFTER);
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
        let (literal, run) = (&object[done..at], end - at);
        Piece { literal, run, jump }.write(out);
        (done, base_done, at) = (end, from + (end - at), end);
    }
    if done < object.len() {
        let (literal, run, jump) = (&object[done..], 0, 0);
        Piece { literal, run, jump }.write(out);
    }
    (out.len() <= limit).then_some(())
}

/// Fails only if `diff` was not made by `encode` from this base.
pub(super) fn decode(diff: &[u8], base: &[u8]) -> Option<Vec<u8>> {
    let (length, mut rest) = varint::split(diff)?;
    let (mut object, mut from) = (Vec::with_capacity(length as usize), 0);
    while !rest.is_empty() {
        let before = object.len();
        let (run, jump) = Piece::read(&mut rest, &mut object)?;
        from = usize::wrapping_add_signed(from + (object.len() - before), jump as isize);
        if run > 0 {
            object.extend_from_slice(base.get(from..)?.get(..run)?);
        }
        from += run;
    }
    Some(object)
}

/// The first offset at which `object` and `base` agree for at least `SHORTEST_RUN` bytes, if there
/// is one within `IN_LINE_REACH`.
#[inline]
fn next_run_in_line(object: &[u8], base: &[u8]) -> Option<usize> {
    let mut at = 0;
    while at < IN_LINE_REACH {
        let difference = (word(object, at)? ^ word(base, at)?) << (64 - 8 * SHORTEST_RUN);
        if difference == 0 {
            return Some(at);
        }
        // A run cannot include a byte that differs, so continue after the last such byte.
        at += SHORTEST_RUN - difference.leading_zeros() as usize / 8;
    }
    None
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
                let new: Vec<u8> = match rng.bool() {
                    true => (0..rng.usize(..20)).map(|_| rng.u8(..)).collect(),
                    false => (0..rng.usize(..70))
                        .map(|_| b"0123456789abcdef"[rng.usize(..16)])
                        .collect(),
                };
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
