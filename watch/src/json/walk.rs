//! A serde `Deserializer` that walks objects and arrays itself, and leaves the rest to serde_json.
//!
//! It has two advantages over serde_json alone. Fields that the type ignores are skipped at the
//! speed of [`scan`](super::scan), which checks only their structure. And arrays report their
//! length in advance, so vectors get no spare capacity, which would be a fifth of the memory of a
//! k8s-openapi pod.

use serde::de::value::{BorrowedStrDeserializer, StringDeserializer};
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, Error as _, MapAccess, SeqAccess, Visitor,
};
use serde_json::de::StrRead;
use serde_json::{Error, Result};

use super::token::{Token, skip_whitespace};

/// Returns `None` on any failure. The text may still be valid, so the caller tries serde_json next.
pub(super) fn walk<T: DeserializeOwned>(text: &str, count_elements: bool) -> Option<T> {
    let mut walker = Walker {
        rest: text,
        count_elements,
        has_failed: false,
    };
    let value = T::deserialize(&mut walker).ok()?;
    (!walker.has_failed && walker.peek().is_none()).then_some(value)
}

pub(super) fn serde_json(text: &str) -> serde_json::Deserializer<StrRead<'_>> {
    let mut deserializer = serde_json::Deserializer::from_str(text);
    deserializer.disable_recursion_limit();
    deserializer
}

#[derive(Clone, Copy)]
struct Walker<'de> {
    rest: &'de str,
    count_elements: bool,
    /// Records a failure separately from the returned error, which a lenient `Deserialize` may
    /// ignore.
    has_failed: bool,
}

impl<'de> Walker<'de> {
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        let first = *self.rest.as_bytes().first()?;
        if first > b' ' {
            return Some(first);
        }
        let left = skip_whitespace(self.rest.as_bytes());
        self.rest = &self.rest[self.rest.len() - left.len()..];
        left.first().copied()
    }

    #[inline]
    fn eat(&mut self, ascii: u8) -> bool {
        let is_next = self.peek() == Some(ascii);
        if is_next {
            self.rest = &self.rest[1..];
        }
        is_next
    }

    /// Takes the next value if it is a string without escapes.
    #[inline]
    fn plain_string(&mut self) -> Option<&'de str> {
        self.peek()?;
        let inner = self.rest.strip_prefix('"')?;
        let (text, rest) = inner.split_at(plain_length(inner.as_bytes()));
        self.rest = rest.strip_prefix('"')?;
        Some(text)
    }

    /// Takes the next value's text.
    fn value(&mut self) -> Result<&'de str> {
        let token = self.peek().and_then(|first| Token::start(first).ok());
        let end = token.and_then(|mut token| token.advance(self.rest.as_bytes()).ok()?);
        let (value, rest) = end
            .and_then(|end| self.rest.split_at_checked(end))
            .ok_or_else(|| self.fail())?;
        self.rest = rest;
        Ok(value)
    }

    #[inline]
    fn skip(&mut self) -> Result<()> {
        match self.plain_string() {
            Some(_) => Ok(()),
            None => self.value().map(drop),
        }
    }

    #[cold]
    fn fail(&mut self) -> Error {
        self.has_failed = true;
        Error::custom("not plain JSON")
    }

    fn delegate<T>(
        &mut self,
        read: impl FnOnce(&mut serde_json::Deserializer<StrRead<'de>>) -> Result<T>,
    ) -> Result<T> {
        let mut json = serde_json(self.value()?);
        let result = read(&mut json);
        self.has_failed |= result.is_err() || json.end().is_err();
        result
    }

    /// Visits an object or array whose opening bracket has been taken.
    #[inline]
    fn inside<T>(
        &mut self,
        close: u8,
        visit: impl FnOnce(Items<'_, 'de>) -> Result<T>,
    ) -> Result<T> {
        let result = visit(Items {
            walker: self,
            close,
            is_first: true,
        });
        self.has_failed |= result.is_err() || !self.eat(close);
        result
    }

    /// Records a failure in `has_failed`, and passes the result on.
    #[inline]
    fn noting<T>(&mut self, result: Result<T>) -> Result<T> {
        self.has_failed |= result.is_err();
        result
    }
}

/// The number of bytes before the first quote, backslash or control character.
#[inline]
fn plain_length(bytes: &[u8]) -> usize {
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

macro_rules! delegated {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value> {
            self.delegate(|json| json.$method($($argument,)* visitor))
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Walker<'de> {
    type Error = Error;

    delegated! {
        deserialize_bool() deserialize_char() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_unit() deserialize_unit_struct(name: &'static str)
        deserialize_bytes() deserialize_byte_buf() deserialize_identifier()
        deserialize_tuple(length: usize) deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.peek() {
            Some(b'{') => self.deserialize_map(visitor),
            Some(b'[') => self.deserialize_seq(visitor),
            Some(b'"') => self.deserialize_str(visitor),
            _ => self.delegate(|json| json.deserialize_any(visitor)),
        }
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.plain_string() {
            Some(text) => self.noting(visitor.visit_borrowed_str(text)),
            None => self.delegate(|json| json.deserialize_str(visitor)),
        }
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_str(visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.peek() != Some(b'n') {
            return visitor.visit_some(self);
        }
        self.rest = self.rest.strip_prefix("null").ok_or_else(|| self.fail())?;
        visitor.visit_none()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        // serde_json's `RawValue` is recognised by its reserved name, and only serde_json can fill
        // it.
        match name.starts_with("$serde_json::") {
            true => self.delegate(|json| json.deserialize_newtype_struct(name, visitor)),
            false => visitor.visit_newtype_struct(self),
        }
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.eat(b'[') {
            true => self.inside(b']', |items| visitor.visit_seq(items)),
            false => Err(self.fail()),
        }
    }

    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.eat(b'{') {
            true => self.inside(b'}', |items| visitor.visit_map(items)),
            false => Err(self.fail()),
        }
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_map(visitor)
    }

    #[inline]
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.skip()?;
        visitor.visit_unit()
    }
}

/// The members of an object, or the elements of an array.
struct Items<'w, 'de> {
    walker: &'w mut Walker<'de>,
    close: u8,
    is_first: bool,
}

impl Items<'_, '_> {
    #[inline]
    fn advance(&mut self) -> Result<bool> {
        if self.walker.peek() == Some(self.close) {
            return Ok(false);
        }
        match std::mem::take(&mut self.is_first) || self.walker.eat(b',') {
            true => Ok(true),
            false => Err(self.walker.fail()),
        }
    }

    fn count(mut self) -> Option<usize> {
        let mut count = 0;
        while self.advance().ok()? {
            self.walker.skip().ok()?;
            count += 1;
        }
        Some(count)
    }
}

impl<'de> MapAccess<'de> for Items<'_, 'de> {
    type Error = Error;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        if !self.advance()? {
            return Ok(None);
        }
        let key = match self.walker.plain_string() {
            Some(key) => seed.deserialize(BorrowedStrDeserializer::new(key)),
            None => serde::Deserialize::deserialize(&mut *self.walker)
                .and_then(|key| seed.deserialize(StringDeserializer::new(key))),
        };
        self.walker.has_failed |= !self.walker.eat(b':');
        self.walker.noting(key).map(Some)
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        seed.deserialize(&mut *self.walker)
    }
}

impl<'de> SeqAccess<'de> for Items<'_, 'de> {
    type Error = Error;

    #[inline]
    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        match self.advance()? {
            true => seed.deserialize(&mut *self.walker).map(Some),
            false => Ok(None),
        }
    }

    fn size_hint(&self) -> Option<usize> {
        let walker = &mut Some(*self.walker).filter(|walker| walker.count_elements)?;
        Items { walker, ..*self }.count()
    }
}
