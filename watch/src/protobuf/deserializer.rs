//! A serde `Deserializer` that presents protobuf as the server's JSON would be presented.

use std::iter::empty;

use serde::de::value::{
    BorrowedStrDeserializer, MapAccessDeserializer, MapDeserializer, SeqDeserializer,
};
use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, Error as _, MapAccess, SeqAccess, Visitor,
};

use super::key::Key;
use super::leaf::{self, Leaf};
use super::members::{Elements, Members};
use super::unsupported::Unsupported;
use super::value::{Context, Form, Value};
use crate::decode_error::DecodeError;
use crate::json::{self, Walker};
use crate::lender::Lending;
use crate::schema::{Message, Type};
use crate::{Error, ErrorKind};

/// Decodes a whole object, with its `kind` and `apiVersion`.
pub(super) fn decode<'de, T: Deserialize<'de>>(
    kind: &'static Message,
    bytes: &'de [u8],
    lending: Lending<'de>,
) -> Result<T, Error> {
    let read = |omits_nulls: bool| {
        let mut context = Context::new(lending);
        context.omits_nulls = omits_nulls;
        context.convert(T::deserialize(&Value::object(kind, bytes, &context)))
    };
    match read(false) {
        // As in JSON, a field that is `null` may be one that the type takes only when it is absent.
        Err(error) if error.kind() == ErrorKind::Undecodable => read(true),
        result => result,
    }
}

/// Embedded JSON that nests deeper needs the stack that is reserved for a deep object in JSON.
const MAX_EMBEDDED_DEPTH: usize = 128;

impl<'de> Value<'_, 'de> {
    /// Hands embedded JSON to the deserializer of JSON.
    fn embedded<T>(
        &self,
        read: impl FnOnce(&mut Walker<'de>) -> Result<T, DecodeError>,
    ) -> Result<T, DecodeError> {
        let text = match self.leaf()? {
            Leaf::Json(text) => str::from_utf8(text),
            _ => Ok("null"),
        };
        let text = text.map_err(|_| self.context.fail(Unsupported::EmbeddedNotJson))?;
        Walker::read(text, MAX_EMBEDDED_DEPTH, self.context.lending, read).map_err(|error| {
            let is_shallow =
                json::measure(text.as_bytes()).is_ok_and(|json| json.depth <= MAX_EMBEDDED_DEPTH);
            match is_shallow && json::is_valid(text).is_ok() {
                true => error,
                false => self.context.fail(Unsupported::EmbeddedNotJson),
            }
        })
    }

    #[inline]
    fn visit_text<V: Visitor<'de>>(
        &self,
        bytes: &'de [u8],
        visitor: V,
    ) -> Result<V::Value, DecodeError> {
        visitor.visit_borrowed_str(self.context.lending.lender.lend(leaf::text(bytes)))
    }

    /// Visits a value that is not embedded JSON.
    #[inline]
    fn visit<V: Visitor<'de>>(
        &self,
        wanted: Option<&'static [&'static str]>,
        visitor: V,
    ) -> Result<V::Value, DecodeError> {
        if let Some(members) = &mut Members::of(*self, wanted) {
            return visitor.visit_map(members);
        }
        if let Some(elements) =
            &mut Elements::of(*self).map_err(|reason| self.context.fail(reason))?
        {
            let value = visitor.visit_seq(&mut *elements)?;
            if !elements.is_done() {
                return Err(DecodeError::custom("the list is longer than the type"));
            }
            return Ok(value);
        }
        match self.leaf()? {
            Leaf::Null => visitor.visit_unit(),
            Leaf::Bool(value) => visitor.visit_bool(value),
            Leaf::Integer(value @ ..0) => visitor.visit_i64(value),
            Leaf::Integer(value) => visitor.visit_u64(value.cast_unsigned()),
            Leaf::Text(bytes) => self.visit_text(bytes, visitor),
            Leaf::Base64(_) | Leaf::Time(_) => {
                visitor.visit_borrowed_str(self.text()?.unwrap_or_default())
            }
            Leaf::Json(_) => Err(self.context.fail(Unsupported::EmbeddedNotJson)),
        }
    }
}

/// Defines the methods that ignore serde's type hint, except to pass it on for embedded JSON.
macro_rules! unhinted {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, DecodeError> {
            if self.is_json() {
                return self.embedded(|json| json.$method($($argument,)* visitor));
            }
            self.visit(None, visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for &Value<'_, 'de> {
    type Error = DecodeError;

    unhinted! {
        deserialize_any() deserialize_bool() deserialize_char() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_unit() deserialize_unit_struct(name: &'static str)
        deserialize_identifier()
        deserialize_tuple(length: usize) deserialize_tuple_struct(name: &'static str, length: usize)
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        match (self.form, self.ty) {
            (Form::One, Type::String) => self.visit_text(self.bytes, visitor),
            _ => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        match (self.form, self.ty) {
            (Form::One, Type::Bytes) => visitor.visit_string(leaf::base64(self.bytes)),
            _ => self.deserialize_str(visitor),
        }
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        match self.is_null() {
            true => visitor.visit_seq(SeqDeserializer::new(empty::<()>())),
            false => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        match self.is_null() {
            true => visitor.visit_map(MapDeserializer::new(empty::<((), ())>())),
            false => self.deserialize_any(visitor),
        }
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        match self.text()? {
            Some(text) => visitor.visit_borrowed_bytes(text.as_bytes()),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        self.deserialize_bytes(visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        if self.is_null() {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, DecodeError> {
        self.context.refuse_raw_value(name)?;
        visitor.visit_newtype_struct(self)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, DecodeError> {
        if self.is_json() {
            return self.embedded(|json| json.deserialize_struct(name, fields, visitor));
        }
        self.visit(Some(fields), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, DecodeError> {
        if self.is_json() {
            return self.embedded(|json| json.deserialize_enum(name, variants, visitor));
        }
        if let Some(text) = self.text()? {
            return visitor.visit_enum(BorrowedStrDeserializer::new(text));
        }
        let Some(members) = &mut Members::of(*self, None) else {
            return self.visit(None, visitor);
        };
        let value = visitor.visit_enum(MapAccessDeserializer::new(&mut *members))?;
        match members.advance()? {
            None => Ok(value),
            Some(_) => Err(DecodeError::custom(
                "an enum needs an object with a single key",
            )),
        }
    }

    #[inline]
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, DecodeError> {
        visitor.visit_unit()
    }
}

impl<'de> MapAccess<'de> for Members<'_, 'de> {
    type Error = DecodeError;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, DecodeError> {
        let (is_field, context) = (self.are_fields(), self.value.context);
        match self.advance()? {
            Some(text) => seed
                .deserialize(Key {
                    text,
                    is_field,
                    context,
                })
                .map(Some),
            None => Ok(None),
        }
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(
        &mut self,
        seed: V,
    ) -> Result<V::Value, DecodeError> {
        seed.deserialize(&self.value)
            .map_err(|error| error.in_member(self.key))
    }

    fn size_hint(&self) -> Option<usize> {
        self.remaining()
    }
}

impl<'de> SeqAccess<'de> for Elements<'_, 'de> {
    type Error = DecodeError;

    #[inline]
    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, DecodeError> {
        if !self.advance()? {
            return Ok(None);
        }
        seed.deserialize(&self.value)
            .map(Some)
            .map_err(|error| error.in_element(self.taken as usize - 1))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.remaining())
    }
}
