//! Holds the names, field managers and paths that `diff` and `top` take from the cluster.

use std::fmt;
use std::sync::Arc;

use crate::text::escape;

/// A map's key, and so a path, can be as long as its object. No valid name or label key is this long.
const MAX_BYTES: usize = 512;

/// Text from the cluster that is short enough to keep, and that displays with its control characters escaped.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Name(Arc<str>);

impl Name {
    /// Without escapes: for comparing, and for output that has its own.
    pub(crate) fn raw(&self) -> &str {
        &self.0
    }
}

/// Cuts the middle out of a text that is too long.
impl From<&str> for Name {
    fn from(text: &str) -> Self {
        if text.len() <= MAX_BYTES {
            return Self(text.into());
        }
        let head = text.floor_char_boundary(MAX_BYTES / 2);
        let tail = text.ceil_char_boundary(text.len() - MAX_BYTES / 2);
        Self(format!("{}…{}", &text[..head], &text[tail..]).into())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&escape(&self.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_keeps_its_ends() {
        let name = Name::from(&*format!("<{}>", "日本".repeat(100_000)));
        let kept = name.raw();
        assert!(kept.len() <= MAX_BYTES + '…'.len_utf8());
        assert!(kept.starts_with("<日本") && kept.ends_with("日本>"));
    }
}
