//! [`Lender`], which keeps the strings that a type may borrow although an object's bytes do not have
//! them: a formatted time, base64, or JSON text without its escapes.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::OnceLock;

use foldhash::fast::RandomState;

/// A set of strings that only grows, so each stays borrowed for as long as the set is.
///
/// Equal strings are kept once, so reading an object again takes no more memory. The set is a tree
/// in which the bits of a string's hash choose the branches. That needs no lock, and no rebalancing.
#[derive(Default)]
pub(crate) struct Lender {
    root: OnceLock<Box<Node>>,
}

struct Node {
    text: Box<str>,
    branches: [Lender; 2],
}

/// How one decode treats the strings that the bytes lack.
#[derive(Clone, Copy)]
pub(crate) struct Lending<'de> {
    pub(crate) lender: &'de Lender,
    /// Whether the type may borrow any string. If not, an unescaped one is given to it to keep, which
    /// saves a copy.
    pub(crate) is_view: bool,
}

impl<'de> Lending<'de> {
    #[cfg(feature = "packed")]
    pub(crate) fn to_view(lender: &'de Lender) -> Self {
        let is_view = true;
        Self { lender, is_view }
    }

    pub(crate) fn to_owner(lender: &'de Lender) -> Self {
        let is_view = false;
        Self { lender, is_view }
    }

    /// The form in which the type is given `text`.
    #[inline]
    pub(crate) fn offer(self, text: Cow<'de, str>) -> Cow<'de, str> {
        match self.is_view {
            true => self.lender.lend(text).into(),
            false => text,
        }
    }
}

impl Lender {
    #[inline]
    pub(crate) fn lend<'a>(&'a self, text: Cow<'a, str>) -> &'a str {
        match text {
            Cow::Borrowed(text) => text,
            Cow::Owned(text) => self.copy(&text),
        }
    }

    pub(crate) fn copy(&self, text: &str) -> &str {
        static HASHER: OnceLock<RandomState> = OnceLock::new();
        let mut hash = HASHER.get_or_init(RandomState::default).hash_one(text);
        let mut branch = self;
        loop {
            let node = branch.root.get_or_init(|| {
                Box::new(Node {
                    text: text.into(),
                    branches: Default::default(),
                })
            });
            if *node.text == *text {
                return &node.text;
            }
            branch = &node.branches[(hash & 1) as usize];
            hash = hash.rotate_right(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_string_comes_back_and_is_kept_once() {
        let lender = Lender::default();
        let first: Vec<&str> = (0..5000).map(|n| lender.copy(&n.to_string())).collect();
        for (n, text) in first.into_iter().enumerate() {
            assert_eq!(text, n.to_string());
            assert!(std::ptr::eq(text, lender.copy(&n.to_string())));
        }
    }
}
