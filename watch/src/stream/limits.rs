//! What both framers need to know: which kind of response they read, and how much they may hold.

use crate::{Error, ErrorKind};

/// Which kind of response is being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Response {
    List,
    Watch,
}

/// If a large object has grown a framer's buffer beyond this, the buffer is freed once the input has
/// run out between two objects. A watch may then be quiet for hours.
pub(crate) const KEPT_CAPACITY: usize = 32 << 10;

/// Refuses a `Status`, a bookmark or a list's metadata that is far larger than any server sends.
/// These are decoded in full, and their lists and maps take many times more memory than their
/// bytes.
pub(crate) fn small<'a>(bytes: &'a [u8], what: &str) -> Result<&'a [u8], Error> {
    const MAX_BYTES: usize = 256 << 10;
    if bytes.len() > MAX_BYTES {
        let message = format_args!("{what} is larger than the limit of {MAX_BYTES} bytes");
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    Ok(bytes)
}
