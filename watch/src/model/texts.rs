//! A sequence of strings in one shared allocation, in which a header keeps its labels and owners.

use std::sync::Arc;

/// Each string is preceded by its length, which is written as ASCII bytes of six bits each. The
/// whole buffer is therefore valid UTF-8, and reading a string back needs only slicing.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Texts(Arc<str>);

const BITS: u32 = 6;
const MORE: u8 = 1 << BITS;

impl Texts {
    pub(crate) fn new<'a>(texts: impl Iterator<Item = &'a str> + Clone) -> Self {
        let prefix_len = |len: usize| (len | 1).ilog2() / BITS + 1;
        let sizes = texts
            .clone()
            .map(|text| prefix_len(text.len()) as usize + text.len());
        let mut all = String::with_capacity(sizes.sum());
        for text in texts {
            for place in (0..prefix_len(text.len())).rev() {
                let digit = (text.len() >> (place * BITS)) as u8 % MORE;
                all.push(char::from(if place > 0 { digit | MORE } else { digit }));
            }
            all.push_str(text);
        }
        match all.is_empty() {
            // This one needs no allocation.
            true => Self::default(),
            false => Self(all.into()),
        }
    }

    /// Whether it holds exactly these strings.
    pub(crate) fn has<'a>(&self, texts: impl Iterator<Item = &'a str>) -> bool {
        self.iter().eq(texts)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &str> + Clone {
        let mut rest = &*self.0;
        std::iter::from_fn(move || {
            let mut len = 0;
            for (at, byte) in rest.bytes().enumerate() {
                len = len << BITS | usize::from(byte % MORE);
                if byte < MORE {
                    let text;
                    (text, rest) = rest[at + 1..].split_at(len);
                    return Some(text);
                }
            }
            None
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_of_every_prefix_length_come_back() {
        let mut strings = [0, 1, 63, 64, 65, 4095, 4096, 300_000]
            .map(|n| "x".repeat(n))
            .to_vec();
        strings.push("é\0\u{1F600}".into());
        let texts = Texts::new(strings.iter().map(String::as_str));
        assert_eq!(texts.iter().collect::<Vec<_>>(), strings);
    }
}
