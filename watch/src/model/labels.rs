//! An object's labels, kept compactly.

use std::fmt;

use super::texts::Texts;

/// An immutable set of labels, sorted by key.
///
/// Collect one from any pairs of strings; the last value of a repeated key wins.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Labels(pub(super) Texts);

impl Labels {
    /// The value of a label.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|pair| pair.0 == key).map(|pair| pair.1)
    }

    /// Every key and value, in key order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut texts = self.0.iter();
        std::iter::from_fn(move || texts.next().zip(texts.next()))
    }

    /// Sorts the pairs, and returns each key followed by its value.
    pub(super) fn flatten(
        pairs: &mut Vec<(impl AsRef<str>, impl AsRef<str>)>,
    ) -> impl Iterator<Item = &str> + Clone {
        // The API server sends them sorted.
        if !pairs.is_sorted_by(|a, b| a.0.as_ref() < b.0.as_ref()) {
            pairs.reverse();
            pairs.sort_by(|a, b| a.0.as_ref().cmp(b.0.as_ref()));
            pairs.dedup_by(|a, b| a.0.as_ref() == b.0.as_ref());
        }
        pairs.iter().flat_map(|(k, v)| [k.as_ref(), v.as_ref()])
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(Texts::new(Self::flatten(&mut pairs.into_iter().collect())))
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
