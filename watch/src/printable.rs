//! Makes text from the network safe to show.

use std::fmt::{self, Write};

/// Displays untrusted text as one line of bounded length. Control characters are escaped, so the
/// text cannot send commands to a terminal.
pub(crate) struct Printable<'a>(pub(crate) &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_CHARS: usize = 1024;
        let mut chars = self.0.chars();
        for c in chars.by_ref().take(MAX_CHARS) {
            if c.is_control() {
                write!(f, "{}", c.escape_default())?;
            } else {
                f.write_char(c)?;
            }
        }
        chars.next().map_or(Ok(()), |_| f.write_str("..."))
    }
}
