//! Finds the end of a JSON object or array, 64 bytes at a time.
//!
//! Each block becomes bit masks of its quotes, backslashes and brackets. Arithmetic on the
//! masks drops the brackets that are inside strings, and most blocks then cost two popcounts.

#[cfg(feature = "simd")]
use fearless_simd::{Level, dispatch, prelude::*, u8x64};

use crate::Error;

const BLOCK: usize = 64;

/// Nesting up to this depth is ordinary, and is not measured.
pub(super) const ORDINARY_DEPTH: usize = 32;

/// A resumable scan that starts at an opening bracket.
#[derive(Clone, Copy, Default)]
pub(crate) struct Scan {
    depth: usize,
    deepest: usize,
    // State that carries over from the last byte of one block to the next block. Each is 0 or 1.
    in_string: u64,
    escaping: u64,
    after_close: u64,
    after_close_and_newline: u64,
}

/// One bit for each byte of a block, the first byte lowest.
#[derive(Clone, Copy)]
#[cfg_attr(test, derive(Debug, PartialEq))]
struct Masks {
    quote: u64,
    backslash: u64,
    newline: u64,
    open: u64,
    close: u64,
}

enum Stop {
    End(usize),
    BrokenLine,
}

impl Scan {
    /// Continues the scan through `bytes`. Returns the offset just past the closing bracket, or
    /// `None` if the value goes on in the next chunk.
    pub(crate) fn advance(&mut self, bytes: &[u8]) -> Result<Option<usize>, Error> {
        #[cfg(feature = "simd")]
        let stop = dispatch!(Level::new(), simd => self.blocks(
            bytes,
            #[inline(always)]
            |block| Masks::of(simd, block)
        ));
        #[cfg(not(feature = "simd"))]
        let stop = self.blocks(bytes, Masks::bytewise);
        match stop {
            None => Ok(None),
            Some(Stop::End(end)) => Ok(Some(end)),
            Some(Stop::BrokenLine) => Err(Error::malformed("a line ends inside an object")),
        }
    }

    /// The greatest depth seen if it is more than ordinary, or else 0.
    pub(crate) fn unusual_depth(&self) -> usize {
        self.deepest
    }

    #[inline(always)]
    fn blocks(&mut self, bytes: &[u8], masks: impl Fn(&[u8; BLOCK]) -> Masks) -> Option<Stop> {
        // Working on a local copy lets the compiler keep the state in registers.
        let mut scan = *self;
        let (blocks, tail) = bytes.as_chunks::<BLOCK>();
        let stop = 'scan: {
            for (index, block) in blocks.iter().enumerate() {
                if let Some(stop) = scan.block(masks(block), index * BLOCK, BLOCK) {
                    break 'scan Some(stop);
                }
            }
            if tail.is_empty() {
                break 'scan None;
            }
            let mut padded = [b' '; BLOCK];
            padded[..tail.len()].copy_from_slice(tail);
            scan.block(masks(&padded), blocks.len() * BLOCK, tail.len())
        };
        *self = scan;
        stop
    }

    #[inline(always)]
    fn block(&mut self, masks: Masks, offset: usize, len: usize) -> Option<Stop> {
        let last = |mask: u64| mask >> (len - 1) & 1;

        let escapes = escapes(masks.backslash & !self.escaping);
        let quotes = masks.quote & !(escapes << 1 | self.escaping);
        let strings = prefix_xor(quotes) ^ self.in_string.wrapping_neg();
        let (open, close) = (masks.open & !strings, masks.close & !strings);

        // If an event is cut short, its brackets never close, and all later events would silently
        // count as part of it. The newline that ends each event reveals this, because valid JSON
        // has no newline in a string, and no "}\n{" anywhere.
        let close_and_newline = (close << 1 | self.after_close) & masks.newline;
        let glued = (close_and_newline << 1 | self.after_close_and_newline) & open;
        let broken = glued | masks.newline & strings;

        self.escaping = last(escapes);
        self.in_string = last(strings);
        self.after_close = last(close);
        self.after_close_and_newline = last(close_and_newline);

        let (opens, closes) = (open.count_ones() as usize, close.count_ones() as usize);
        if self.depth > closes && self.depth + opens <= ORDINARY_DEPTH && broken == 0 {
            self.depth = self.depth + opens - closes;
            return None;
        }
        let mut marks = open | close | broken;
        while marks != 0 {
            let at = marks.trailing_zeros();
            if broken >> at & 1 == 1 {
                return Some(Stop::BrokenLine);
            }
            self.depth = self.depth + 2 * (open >> at & 1) as usize - 1;
            if self.depth == 0 {
                return Some(Stop::End(offset + at as usize + 1));
            }
            if self.depth > ORDINARY_DEPTH {
                self.deepest = self.deepest.max(self.depth);
            }
            marks &= marks - 1;
        }
        None
    }
}

impl Masks {
    #[cfg(any(test, not(feature = "simd")))]
    fn bytewise(block: &[u8; BLOCK]) -> Self {
        let mask = |one, other| {
            let bits = block
                .iter()
                .map(|&byte| u64::from(byte == one || byte == other));
            bits.rev().fold(0, |mask, bit| mask << 1 | bit)
        };
        Self {
            quote: mask(b'"', b'"'),
            backslash: mask(b'\\', b'\\'),
            newline: mask(b'\n', b'\n'),
            open: mask(b'{', b'['),
            close: mask(b'}', b']'),
        }
    }

    #[cfg(feature = "simd")]
    #[inline(always)]
    fn of<S: Simd>(simd: S, block: &[u8; BLOCK]) -> Self {
        let bytes = u8x64::from_slice(simd, block);
        // Setting this bit turns `[` into `{` and `]` into `}`.
        let folded = bytes | 0x20;
        Self {
            quote: bytes.simd_eq(b'"').to_bitmask(),
            backslash: bytes.simd_eq(b'\\').to_bitmask(),
            newline: bytes.simd_eq(b'\n').to_bitmask(),
            open: folded.simd_eq(b'{').to_bitmask(),
            close: folded.simd_eq(b'}').to_bitmask(),
        }
    }
}

/// The backslashes that escape the byte after them: the first, third and so on of each run.
#[inline(always)]
fn escapes(backslashes: u64) -> u64 {
    const EVEN: u64 = 0x5555_5555_5555_5555;
    let starts = backslashes & !(backslashes << 1);
    // Adding a run's lowest bit clears the whole run.
    let odd_runs = backslashes & backslashes.wrapping_add(starts & EVEN);
    backslashes & (EVEN ^ odd_runs)
}

/// Sets each bit to the parity of the bits up to it, which fills the span between two quotes.
#[inline(always)]
fn prefix_xor(mut bits: u64) -> u64 {
    for shift in [1, 2, 4, 8, 16, 32] {
        bits ^= bits << shift;
    }
    bits
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A simple scanner that reads one byte at a time, to check the fast one against.
    fn model(bytes: &[u8]) -> Result<Option<(usize, usize)>, ()> {
        let (mut depth, mut deepest, mut in_string, mut escaped) = (0, 0, false, false);
        for (at, &byte) in bytes.iter().enumerate() {
            match byte {
                b'"' if !escaped => in_string = !in_string,
                b'\n' if in_string => return Err(()),
                _ if in_string => {}
                b'{' | b'[' if matches!(bytes[..at], [.., b'}' | b']', b'\n']) => return Err(()),
                b'{' | b'[' => depth += 1,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            escaped = byte == b'\\' && !escaped;
            if depth > ORDINARY_DEPTH {
                deepest = deepest.max(depth);
            }
            if depth == 0 {
                return Ok(Some((at + 1, deepest)));
            }
        }
        Ok(None)
    }

    #[test]
    #[cfg(feature = "simd")]
    fn a_block_has_the_same_masks_without_simd() {
        for first in 0..=u8::MAX {
            let block = &std::array::from_fn(|at| first.wrapping_add(at as u8));
            let fast = dispatch!(Level::new(), simd => Masks::of(simd, block));
            assert_eq!(fast, Masks::bytewise(block));
        }
    }

    #[test]
    fn any_bytes_in_any_chunks_scan_as_they_do_one_at_a_time() {
        let mut ended = 0;
        for seed in 0..20_000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let alphabet: &[u8] = [&b"{[}]}\"\\\\a"[..], b"{}}]]\"\\aaaaaaaa\n"][rng.usize(..2)];
            let mut bytes = vec![b'{'; rng.usize(1..40)];
            bytes.extend((0..rng.usize(..600)).map(|_| alphabet[rng.usize(..alphabet.len())]));

            let (mut scan, mut offset, mut found) = (Scan::default(), 0, Ok(None));
            for chunk in bytes.chunks(rng.usize(1..200)) {
                let end = scan.advance(chunk).map_err(drop);
                found = end.map(|end| end.map(|end| (offset + end, scan.unusual_depth())));
                if found != Ok(None) {
                    break;
                }
                offset += chunk.len();
            }
            assert_eq!(found, model(&bytes), "seed {seed}");
            ended += usize::from(matches!(found, Ok(Some(_))));
        }
        assert!(ended > 2_000, "only {ended} inputs had an end");
    }
}
