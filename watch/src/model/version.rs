//! Resource versions, and when two of them can be compared.

use std::cmp::Ordering;
use std::fmt;

use serde::{Serialize, Serializer};
use smol_str::SmolStr;

use crate::printable::Printable;

/// A point in the history of one resource.
///
/// There is no `Ord`: versions of different resources are unrelated, and an aggregated API
/// server may use any text. Use [`compare`](Self::compare).
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ResourceVersion(SmolStr);

impl ResourceVersion {
    pub(crate) const EMPTY: Self = Self(SmolStr::new_inline(""));

    /// The version as the server wrote it.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Orders two versions of the same resource.
    ///
    /// Returns `None` unless both are positive decimal numbers, of any length, without a
    /// leading zero.
    #[doc(alias = "CompareResourceVersion")]
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        Some(self.magnitude()?.cmp(&other.magnitude()?))
    }

    /// The version as a number, if it is one that [`compare`](Self::compare) takes, and fits.
    pub fn number(&self) -> Option<u128> {
        self.magnitude().and_then(|_| self.0.parse().ok())
    }

    fn magnitude(&self) -> Option<(usize, &[u8])> {
        let digits = self.0.as_bytes();
        (*digits.first()? != b'0' && digits.iter().all(u8::is_ascii_digit))
            .then_some((digits.len(), digits))
    }
}

impl From<&str> for ResourceVersion {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl Serialize for ResourceVersion {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

impl fmt::Display for ResourceVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&Printable(&self.0).to_string())
    }
}

impl fmt::Debug for ResourceVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}
