//! Finds the end of one JSON value of any type, even if the value spans several chunks. Objects and
//! arrays are left to [`Scan`].

use super::scan::Scan;
use crate::Error;

/// The state of the search for one value's end, which is kept from one chunk to the next.
pub(crate) enum Token {
    Container(Scan),
    String { escaping: bool },
    Scalar,
}

impl Token {
    /// Starts a value at its first byte, which must then be passed to `advance` too. Both are inlined, since
    /// moving a `Token` out of a `Result` takes longer than passing over a short string.
    #[inline(always)]
    pub(crate) fn start(first: u8) -> Result<Self, Error> {
        match first {
            b'{' | b'[' => Ok(Self::Container(Scan::default())),
            // Treating the opening quote as escaped steps over it.
            b'"' => Ok(Self::String { escaping: true }),
            b'-' | b'0'..=b'9' | b't' | b'f' | b'n' => Ok(Self::Scalar),
            _ => Err(unexpected(first, "a value")),
        }
    }

    /// Returns the offset in `bytes` just past the value, if it ends there.
    #[inline(always)]
    pub(crate) fn advance(&mut self, bytes: &[u8]) -> Result<Option<usize>, Error> {
        match self {
            Self::Container(scan) => scan.advance(bytes),
            Self::String { escaping } => Ok(string_end(bytes, escaping)),
            Self::Scalar => Ok(bytes
                .iter()
                .position(|byte| !byte.is_ascii_alphanumeric() && !b"+-.".contains(byte))),
        }
    }

    pub(crate) fn unusual_depth(&self) -> usize {
        match self {
            Self::Container(scan) => scan.unusual_depth(),
            _ => 0,
        }
    }
}

fn string_end(bytes: &[u8], escaping: &mut bool) -> Option<usize> {
    let mut at = 0;
    while at < bytes.len() {
        at += usize::from(std::mem::take(escaping));
        at += memchr::memchr2(b'"', b'\\', &bytes[at..])? + 1;
        if bytes[at - 1] == b'"' {
            return Some(at);
        }
        *escaping = true;
    }
    None
}

pub(crate) fn skip_whitespace(mut bytes: &[u8]) -> &[u8] {
    while let [b' ' | b'\t' | b'\r' | b'\n', rest @ ..] = bytes {
        bytes = rest;
    }
    bytes
}

pub(crate) fn unexpected(byte: u8, expected: &str) -> Error {
    Error::malformed(format_args!(
        "expected {expected} in JSON, found '{}'",
        byte.escape_ascii()
    ))
}
