//! Reads a JSON number exactly. serde_json's reading depends on Cargo features, which any crate in
//! a program can turn on: without `float_roundtrip` it misses the last bit of some floats, and with
//! `arbitrary_precision` it presents a float as a map.

use std::str::FromStr;

use serde::de::{Error as _, Visitor};

use crate::decode_error::DecodeError;

/// Text that keeps to JSON's grammar of numbers.
#[derive(Clone, Copy)]
pub(super) struct Number<'a> {
    text: &'a str,
    is_integer: bool,
}

impl<'a> Number<'a> {
    /// Splits off the number that `text` starts with.
    #[inline]
    pub(super) fn split(text: &'a str) -> Option<(Self, &'a str)> {
        fn after_digits(bytes: &[u8]) -> Option<&[u8]> {
            let count = bytes.iter().take_while(|b| b.is_ascii_digit()).count();
            (count > 0).then(|| &bytes[count..])
        }
        let after_integer = match text.as_bytes() {
            [b'-', b'0', rest @ ..] | [b'0', rest @ ..] => rest,
            [b'-', digits @ ..] | digits => after_digits(digits)?,
        };
        let mut rest = after_integer;
        if let [b'.', digits @ ..] = rest {
            rest = after_digits(digits)?;
        }
        if let [b'e' | b'E', b'+' | b'-', digits @ ..] | [b'e' | b'E', digits @ ..] = rest {
            rest = after_digits(digits)?;
        }
        let is_integer = rest.len() == after_integer.len();
        let (text, rest) = text.split_at(text.len() - rest.len());
        Some((Self { text, is_integer }, rest))
    }

    /// Gives a 64-bit integer if it is one, and otherwise the nearest `f64`, as the API server does.
    #[inline]
    pub(super) fn visit<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        if self.is_integer {
            if let Ok(integer) = self.text.parse() {
                return visitor.visit_u64(integer);
            }
            // Only a float has the sign of `-0`.
            if let Ok(integer @ ..0) = self.text.parse() {
                return visitor.visit_i64(integer);
            }
        }
        visitor.visit_f64(self.float()?)
    }

    /// Like `visit`, for a type that has asked for an `N`, which may be wider or narrower.
    pub(super) fn visit_as<'de, N: Width, V: Visitor<'de>>(
        self,
        visitor: V,
    ) -> Result<V::Value, DecodeError> {
        match self.text.parse::<N>() {
            Ok(number) => number.visit(visitor),
            Err(_) => self.visit(visitor),
        }
    }

    fn float(self) -> Result<f64, DecodeError> {
        let float = (self.text.parse().ok()).filter(|float: &f64| float.is_finite());
        let float = float.ok_or_else(out_of_range)?;
        // Go writes a float below 1e21 without an exponent, in the fewest digits that identify it.
        // An integer with more digits than that is no float, and would lose them.
        let digits = |text: &str| text.trim_end_matches('0').len();
        if self.is_integer
            && digits(self.text) > digits(&float.to_string())
            && self.text != format!("{float:.0}")
        {
            return Err(DecodeError::custom(
                "an integer of over 64 bits would be rounded",
            ));
        }
        Ok(float)
    }
}

/// A type of number that is parsed from the text, since going through 64 bits could change it.
pub(super) trait Width: FromStr {
    fn visit<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError>;
}

macro_rules! widths {
    ($($type:ty => $method:ident),*) => {$(
        impl Width for $type {
            fn visit<'de, V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
                // A float's parser gives infinity for a number that is too large.
                match (<$type>::MIN..=<$type>::MAX).contains(&self) {
                    true => visitor.$method(self),
                    false => Err(out_of_range()),
                }
            }
        }
    )*};
}

widths!(f32 => visit_f32, f64 => visit_f64, i128 => visit_i128, u128 => visit_u128);

fn out_of_range() -> DecodeError {
    DecodeError::custom("number out of range")
}
