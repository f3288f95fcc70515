//! The serde `Deserializer` of JSON. It leaves only `\u` escapes and `RawValue`s to serde_json.
//!
//! Its results depend on none of serde_json's Cargo features. Fields that the type ignores are
//! skipped at the speed of [`scan`](super::scan), which checks only their structure. And arrays
//! report their length in advance, so vectors get no spare capacity, which would be a fifth of the
//! memory of a k8s-openapi pod.

use std::borrow::Cow;
use std::iter::empty;

use serde::de::value::{
    CowStrDeserializer, MapAccessDeserializer, MapDeserializer, SeqDeserializer,
};
use serde::de::{DeserializeSeed, Deserializer, Error as _, MapAccess, SeqAccess, Visitor};
use serde::forward_to_deserialize_any;

use super::key::Key;
use super::number::Number;
use super::scan::ORDINARY_DEPTH;
use super::string::{plain_length, unescape};
use super::token::{Token, skip_whitespace};
use crate::decode_error::DecodeError;
use crate::lender::Lending;

type Result<T> = std::result::Result<T, DecodeError>;

#[derive(Clone, Copy)]
pub(crate) struct Walker<'de> {
    rest: &'de str,
    lending: Lending<'de>,
    /// How many objects and arrays are open, and how many may be.
    depth: usize,
    max_depth: usize,
    /// Records broken JSON separately from the returned error, which a lenient `Deserialize` may
    /// ignore.
    is_broken: bool,
}

impl<'de> Walker<'de> {
    /// Reads `text`, which must be one value, with `read`.
    #[inline]
    pub(crate) fn read<T>(
        text: &'de str,
        max_depth: usize,
        lending: Lending<'de>,
        read: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let mut walker = Self {
            rest: text,
            lending,
            depth: 0,
            max_depth,
            is_broken: false,
        };
        let value = read(&mut walker)?;
        match walker.is_broken || walker.peek().is_some() {
            true => Err(walker.fail()),
            false => Ok(value),
        }
    }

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

    #[inline]
    fn literal(&mut self, word: &str) -> Result<()> {
        self.rest = self.rest.strip_prefix(word).ok_or_else(|| self.fail())?;
        Ok(())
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

    #[inline]
    fn string(&mut self) -> Result<Cow<'de, str>> {
        match self.plain_string() {
            Some(text) => Ok(Cow::Borrowed(text)),
            None => self.escaped_string(),
        }
    }

    fn escaped_string(&mut self) -> Result<Cow<'de, str>> {
        let text = self.unescaped()?;
        Ok(self.lending.offer(text.into()))
    }

    fn unescaped(&mut self) -> Result<String> {
        if let Some((text, rest)) = self.rest.strip_prefix('"').and_then(unescape) {
            self.rest = rest;
            return Ok(text);
        }
        serde_json::from_str(self.value()?).map_err(|_| {
            self.is_broken = true;
            DecodeError::custom("a string is not valid Unicode")
        })
    }

    fn number(&mut self) -> Result<Number<'de>> {
        let number;
        (number, self.rest) = Number::split(self.rest).ok_or_else(|| self.fail())?;
        Ok(number)
    }

    /// Takes the next value's text.
    fn value(&mut self) -> Result<&'de str> {
        let token = self.peek().and_then(|first| Token::start(first).ok());
        let end = token.and_then(|mut token| {
            let end = token.advance(self.rest.as_bytes()).ok()?;
            end.or(matches!(token, Token::Scalar).then_some(self.rest.len()))
        });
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
    fn fail(&mut self) -> DecodeError {
        self.is_broken = true;
        DecodeError::custom("the JSON is broken, or the type did not read all of a value")
    }

    /// Visits the object or array whose opening bracket is next.
    #[inline]
    fn inside<T>(
        &mut self,
        close: u8,
        is_struct: bool,
        visit: impl FnOnce(Items<'_, 'de>) -> Result<T>,
    ) -> Result<T> {
        let start = self.rest;
        if self.depth == self.max_depth {
            return Err(self.fail());
        }
        self.rest = &start[1..];
        self.depth += 1;
        let result = visit(Items {
            walker: self,
            close,
            is_struct,
            taken: 0,
            key: "",
        });
        self.depth -= 1;
        match result {
            Ok(value) if self.eat(close) => Ok(value),
            unfit => Err(self.abandon(start, unfit.err())),
        }
    }

    /// Steps over the value at `start`, so that a type which ignores the error can go on after it.
    #[cold]
    fn abandon(&mut self, start: &'de str, error: Option<DecodeError>) -> DecodeError {
        self.rest = start;
        drop(self.value());
        error.unwrap_or_else(|| {
            DecodeError::custom("the value has more entries than the type takes")
        })
    }
}

/// Defines the methods for numbers that are not read as 64-bit integers.
macro_rules! numbers {
    ($($method:ident($type:ty))*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            match self.peek() {
                Some(b'-' | b'0'..=b'9') => self.number()?.visit_as::<$type, V>(visitor),
                _ => self.deserialize_any(visitor),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Walker<'de> {
    type Error = DecodeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.peek() {
            Some(b'{') => self.inside(b'}', false, |items| visitor.visit_map(items)),
            Some(b'[') => self.inside(b']', false, |items| visitor.visit_seq(items)),
            Some(b'"') => match self.string()? {
                Cow::Borrowed(text) => visitor.visit_borrowed_str(text),
                Cow::Owned(text) => visitor.visit_string(text),
            },
            Some(b'n') => self.literal("null").and_then(|()| visitor.visit_unit()),
            Some(b't') => self.literal("true").and_then(|()| visitor.visit_bool(true)),
            Some(b'f') => self
                .literal("false")
                .and_then(|()| visitor.visit_bool(false)),
            _ => self.number()?.visit(visitor),
        }
    }

    forward_to_deserialize_any! {
        bool char i8 i16 i32 i64 u8 u16 u32 u64 unit unit_struct tuple tuple_struct identifier
    }

    numbers! {
        deserialize_f32(f32) deserialize_f64(f64) deserialize_i128(i128) deserialize_u128(u128)
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.plain_string() {
            Some(text) => visitor.visit_borrowed_str(text),
            None => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.peek() != Some(b'"') {
            return self.deserialize_any(visitor);
        }
        match self.string()? {
            Cow::Borrowed(text) => visitor.visit_borrowed_bytes(text.as_bytes()),
            Cow::Owned(text) => visitor.visit_byte_buf(text.into_bytes()),
        }
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_bytes(visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.peek() != Some(b'n') {
            return visitor.visit_some(self);
        }
        self.literal("null")?;
        visitor.visit_none()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        // serde_json's `RawValue` is recognised by its reserved name, and only serde_json can fill
        // it.
        if !name.starts_with("$serde_json::") {
            return visitor.visit_newtype_struct(self);
        }
        let mut json = serde_json::Deserializer::from_str(self.value()?);
        let raw = json.deserialize_newtype_struct(name, visitor);
        (raw.and_then(|raw| json.end().map(|()| raw))).map_err(|_| self.fail())
    }

    /// Go writes a list without elements as `null`.
    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.peek() {
            Some(b'[') => self.inside(b']', false, |items| visitor.visit_seq(items)),
            Some(b'n') => {
                self.literal("null")?;
                visitor.visit_seq(SeqDeserializer::new(empty::<()>()))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    /// Go writes a map without entries as `null`.
    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.peek() {
            Some(b'{') => self.inside(b'}', false, |items| visitor.visit_map(items)),
            Some(b'n') => {
                self.literal("null")?;
                visitor.visit_map(MapDeserializer::new(empty::<((), ())>()))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match self.peek() {
            Some(b'{') => self.inside(b'}', true, |items| visitor.visit_map(items)),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match self.peek() {
            Some(b'"') => visitor.visit_enum(CowStrDeserializer::new(self.string()?)),
            Some(b'{') => self.inside(b'}', false, |items| {
                visitor.visit_enum(MapAccessDeserializer::new(items))
            }),
            _ => self.deserialize_any(visitor),
        }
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
    is_struct: bool,
    taken: usize,
    /// The last key as the JSON spells it, for the path of an error.
    key: &'de str,
}

impl Items<'_, '_> {
    #[inline(always)]
    fn advance(&mut self) -> Result<bool> {
        if self.walker.peek() == Some(self.close) {
            return Ok(false);
        }
        if self.taken > 0 && !self.walker.eat(b',') {
            return Err(self.walker.fail());
        }
        self.taken += 1;
        Ok(true)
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
    type Error = DecodeError;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        if !self.advance()? {
            return Ok(None);
        }
        let text = match self.walker.plain_string() {
            Some(key) => {
                self.key = key;
                Cow::Borrowed(key)
            }
            None => {
                let start = self.walker.rest;
                let key = self.walker.escaped_string()?;
                self.key = &start[..start.len() - self.walker.rest.len()];
                key
            }
        };
        if !self.walker.eat(b':') {
            return Err(self.walker.fail());
        }
        let (is_field, lending) = (self.is_struct, self.walker.lending);
        seed.deserialize(Key {
            text,
            is_field,
            lending,
        })
        .map(Some)
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        (seed.deserialize(&mut *self.walker)).map_err(|error| error.in_member(self.key.as_bytes()))
    }
}

impl<'de> SeqAccess<'de> for Items<'_, 'de> {
    type Error = DecodeError;

    #[inline]
    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        if !self.advance()? {
            return Ok(None);
        }
        (seed.deserialize(&mut *self.walker).map(Some))
            .map_err(|error| error.in_element(self.taken - 1))
    }

    fn size_hint(&self) -> Option<usize> {
        // Counting scans each byte once for every array around it, which is too slow for deeply
        // nested JSON.
        let walker = &mut Some(*self.walker).filter(|walker| walker.depth <= ORDINARY_DEPTH)?;
        Items { walker, ..*self }.count()
    }
}
