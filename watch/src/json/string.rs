//! Reads the inside of a JSON string.

/// The number of bytes before the first quote, backslash or control character.
#[inline]
pub(super) fn plain_length(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    // Sets the top bit of the first byte that is below `bound`, and of no earlier one.
    let below = |word: u64, bound: u64| word.wrapping_sub(ONES * bound) & !word & (ONES << 7);
    let (words, tail) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let stops = equal(b'"') | equal(b'\\') | below(word, 0x20);
        if stops != 0 {
            return 8 * index + stops.trailing_zeros() as usize / 8;
        }
    }
    8 * words.len()
        + tail
            .iter()
            .take_while(|byte| !matches!(byte, b'"' | b'\\' | ..0x20))
            .count()
}

/// Reads a string from just after its opening quote, and returns it with the text after its closing
/// one. Returns `None` if it is broken or has a `\u` escape.
///
/// The keys of `managedFields` are full of `\"`, for which serde_json would allocate twice.
pub(super) fn unescape(text: &str) -> Option<(String, &str)> {
    let (bytes, mut end, mut escapes) = (text.as_bytes(), 0, 0);
    loop {
        end += plain_length(&bytes[end..]);
        match bytes[end..] {
            [b'"', ..] => break,
            [b'\\', code, ..] if escaped(code).is_some() => {
                end += 2;
                escapes += 1;
            }
            _ => return None,
        }
    }
    let (mut unescaped, mut at) = (String::with_capacity(end - escapes), 0);
    for _ in 0..escapes {
        let backslash = at + plain_length(&bytes[at..]);
        unescaped.push_str(&text[at..backslash]);
        unescaped.push(escaped(bytes[backslash + 1])?);
        at = backslash + 2;
    }
    unescaped.push_str(&text[at..end]);
    Some((unescaped, &text[end + 1..]))
}

fn escaped(code: u8) -> Option<char> {
    match code {
        b'"' | b'\\' | b'/' => Some(code.into()),
        b'b' => Some('\x08'),
        b'f' => Some('\x0c'),
        b'n' => Some('\n'),
        b'r' => Some('\r'),
        b't' => Some('\t'),
        _ => None,
    }
}
