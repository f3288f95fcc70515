//! A cursor over complete JSON text, which reads some members and skips the rest. The metadata
//! reader and field paths use it to avoid decoding a whole object.

use std::borrow::Cow;

use super::string::plain_length;
use super::token::{Token, skip_whitespace, unexpected};
use crate::{Error, ErrorKind};

/// A position in JSON text. `null` reads as the empty value of every type, as it does in Go.
pub(crate) struct Cursor<'a> {
    len: usize,
    rest: &'a [u8],
    /// Whether the last thing read was an opening bracket, so that no comma is due.
    opened: bool,
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self {
            len: bytes.len(),
            rest: bytes,
            opened: false,
        }
    }

    pub(crate) fn offset(&self) -> usize {
        self.len - self.rest.len()
    }

    /// The text from the next value on.
    pub(crate) fn rest(&self) -> &'a [u8] {
        skip_whitespace(self.rest)
    }

    /// Steps into an object (`{`) or an array (`[`), or over `null`, which gives false.
    pub(crate) fn enter(&mut self, bracket: u8, field: &str) -> Result<bool, Error> {
        if self.peek()? == bracket {
            self.rest = &self.rest[1..];
            self.opened = true;
            return Ok(true);
        }
        match self.value()? {
            b"null" => Ok(false),
            _ => Err(wrong_type(field)),
        }
    }

    /// Moves to the next member's value and returns its key, or steps out of the object.
    pub(crate) fn member(&mut self) -> Result<Option<Cow<'a, [u8]>>, Error> {
        if !self.next(b'}')? {
            return Ok(None);
        }
        if let Some(plain) = self.plain_string() {
            self.expect(b':', "':'")?;
            return Ok(Some(Cow::Borrowed(plain)));
        }
        let key = match self.value()? {
            [b'"', plain @ .., b'"'] if !plain.contains(&b'\\') => Cow::Borrowed(plain),
            // A key with a broken escape becomes the empty key, which no caller looks for.
            escaped @ [b'"', ..] => text(escaped, "")
                .unwrap_or_default()
                .into_owned()
                .into_bytes()
                .into(),
            _ => return Err(Error::malformed("a JSON key is not a string")),
        };
        self.expect(b':', "':'")?;
        Ok(Some(key))
    }

    /// Moves to the next element, or steps out of the array.
    pub(crate) fn element(&mut self) -> Result<bool, Error> {
        self.next(b']')
    }

    /// Steps over a value and returns its text.
    pub(crate) fn value(&mut self) -> Result<&'a [u8], Error> {
        let end = Token::start(self.peek()?)?.advance(self.rest)?;
        let value;
        (value, self.rest) = self.rest.split_at(end.ok_or_else(unbalanced)?);
        Ok(value)
    }

    /// Like `value`, but also accepts a number or a literal that runs to the end of the text.
    /// `value` needs a delimiter after those to see where they end.
    #[cfg(feature = "packed")]
    pub(crate) fn last_value(mut self) -> Result<&'a [u8], Error> {
        match Token::start(self.peek()?)? {
            mut scalar @ Token::Scalar => {
                Ok(&self.rest[..scalar.advance(self.rest)?.unwrap_or(self.rest.len())])
            }
            _ => self.value(),
        }
    }

    pub(crate) fn string(&mut self, field: &str) -> Result<Cow<'a, str>, Error> {
        match self.plain_string().map(str::from_utf8) {
            Some(plain) => plain.map(Cow::Borrowed).map_err(|_| wrong_type(field)),
            None => text(self.value()?, field),
        }
    }

    /// Takes the next value if it is a string without escapes, as nearly every key and name is.
    #[inline]
    fn plain_string(&mut self) -> Option<&'a [u8]> {
        let inner = self.rest.strip_prefix(b"\"")?;
        let (plain, rest) = inner.split_at(plain_length(inner));
        self.rest = rest.strip_prefix(b"\"")?;
        Some(plain)
    }

    fn next(&mut self, close: u8) -> Result<bool, Error> {
        let first = std::mem::take(&mut self.opened);
        if self.peek()? == close {
            self.rest = &self.rest[1..];
            return Ok(false);
        }
        if !first {
            self.expect(b',', "','")?;
        }
        Ok(true)
    }

    fn expect(&mut self, byte: u8, name: &str) -> Result<(), Error> {
        match self.peek()? {
            found if found == byte => self.rest = &self.rest[1..],
            found => return Err(unexpected(found, name)),
        }
        Ok(())
    }

    fn peek(&mut self) -> Result<u8, Error> {
        self.rest = skip_whitespace(self.rest);
        self.rest.first().copied().ok_or_else(unbalanced)
    }
}

/// Reads a whole value as a string.
pub(crate) fn text<'a>(value: &'a [u8], field: &str) -> Result<Cow<'a, str>, Error> {
    match value {
        b"null" => Some(Cow::Borrowed("")),
        [b'"', plain @ .., b'"'] if !plain.contains(&b'\\') => {
            str::from_utf8(plain).ok().map(Cow::Borrowed)
        }
        _ => serde_json::from_slice(value).ok().map(Cow::Owned),
    }
    .ok_or_else(|| wrong_type(field))
}

pub(crate) fn wrong_type(field: &str) -> Error {
    Error::new(
        ErrorKind::Undecodable,
        format_args!("{field} has a value of the wrong type"),
    )
}

fn unbalanced() -> Error {
    Error::malformed("the brackets of a JSON object do not match")
}
