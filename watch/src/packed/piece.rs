//! One step of a [diff](super::diff): some new bytes, and then a run copied from the base.
//!
//! A pod has about fifty pieces, so the encoding is compact. In order:
//!
//! - A varint, the *head*. Bit 0 says whether there is a jump, bits 1 to 3 hold the literal's
//!   length up to 7, and the higher bits hold the run's length.
//! - If the literal has 7 bytes or more, a varint with the rest of its length, whose bit 0 says
//!   whether the literal is hex digits stored two to a byte.
//! - If there is a jump, a zigzag varint with its distance.
//! - The literal.

use crate::varint;

pub(super) struct Piece<'a> {
    pub(super) literal: &'a [u8],
    pub(super) run: usize,
    /// Where the run starts in the base, relative to the end of the previous run plus the literal's
    /// length.
    pub(super) jump: i64,
}

/// In the head, this literal length means "this many or more".
const LONG: usize = 7;
const HEX: &[u8; 16] = b"0123456789abcdef";

impl Piece<'_> {
    #[inline(always)]
    pub(super) fn write(self, out: &mut Vec<u8>) {
        let Self { literal, run, jump } = self;
        varint::push(
            out,
            (run << 4 | literal.len().min(LONG) << 1 | usize::from(jump != 0)) as u64,
        );
        // Container ids and digests are a third of a pod's new bytes, and two hex digits fit in a
        // byte.
        let is_hex = literal.len() >= LONG
            && (literal.iter()).fold(true, |all, b| all & matches!(b, b'0'..=b'9' | b'a'..=b'f'));
        if literal.len() >= LONG {
            varint::push(
                out,
                ((literal.len() - LONG) << 1 | usize::from(is_hex)) as u64,
            );
        }
        if jump != 0 {
            varint::push(out, (jump << 1 ^ jump >> 63).cast_unsigned());
        }
        if !is_hex {
            return out.extend_from_slice(literal);
        }
        let value = |digit: u8| (digit & 15) + 9 * (digit >> 6);
        let (pairs, odd) = literal.as_chunks();
        out.extend(
            pairs
                .iter()
                .map(|&[high, low]| value(high) << 4 | value(low)),
        );
        out.extend_from_slice(odd);
    }

    /// Takes a piece off `diff`, appends its literal to `object`, and returns its run and its jump.
    #[inline(always)]
    pub(super) fn read(diff: &mut &[u8], object: &mut Vec<u8>) -> Option<(usize, i64)> {
        let mut number = || varint::split(diff).map(|(value, rest)| (value, *diff = rest).0);
        let head = number()? as usize;
        let long = if head >> 1 & 7 == LONG {
            number()? as usize
        } else {
            0
        };
        let zigzag = if head & 1 == 1 { number()? } else { 0 };
        let mut length = (head >> 1 & 7) + (long >> 1);
        if long & 1 == 1 {
            let digits = |&byte: &u8| [byte >> 4, byte & 15].map(|value| HEX[usize::from(value)]);
            object.extend(diff.split_off(..length / 2)?.iter().flat_map(digits));
            length %= 2;
        }
        object.extend_from_slice(diff.split_off(..length)?);
        let jump = (zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed();
        Some((head >> 4, jump))
    }
}
