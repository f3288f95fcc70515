//! A serde `Deserializer` that presents protobuf as serde_json would present the server's JSON.

use std::borrow::Cow;
use std::cell::Cell;

use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeOwned, Deserializer, Error as _, IntoDeserializer as _, Visitor};
use serde_json::de::StrRead;

use super::gap::{Fault, Gap, needs_json};
use super::leaf::{self, Leaf};
use super::members::{Elements, Members};
use super::table::{Message, Type};
use crate::Error;

/// What all the values of one object share.
#[derive(Default)]
pub(super) struct Context {
    /// Kept apart from the error, which a lenient `Deserialize` may swallow.
    pub gap: Cell<Option<Gap>>,
}

impl Context {
    #[cold]
    pub(super) fn fail(&self, gap: Gap) -> Fault {
        self.gap.set(Some(gap));
        Fault::custom(gap)
    }

    /// serde_json's `RawValue` announces itself by a reserved newtype name.
    #[inline]
    pub(super) fn refuse_raw_value(&self, newtype: &str) -> Result<(), Fault> {
        if newtype.starts_with("$serde_json::") {
            return Err(self.fail(Gap::RawValue));
        }
        Ok(())
    }
}

/// A value that is located but not read, so that ignoring it is free.
#[derive(Clone, Copy)]
pub(super) struct Value<'de, 'c> {
    pub form: Form,
    /// For a list or a map, the type of what it holds.
    pub ty: Type,
    /// One record's content, or the whole run of a list's or a map's records.
    pub bytes: &'de [u8],
    /// The number of records in a run.
    pub count: u32,
    /// The number of objects around it.
    pub depth: u8,
    pub context: &'c Context,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Null,
    One,
    List,
    Map,
}

/// Decodes a whole object, with its `kind` and `apiVersion`.
pub(super) fn decode<T: DeserializeOwned>(
    kind: &'static Message,
    bytes: &[u8],
) -> Result<T, Error> {
    let context = Context::default();
    let result = T::deserialize(&Value {
        form: Form::One,
        ty: Type::Typed(kind),
        bytes,
        count: 0,
        depth: 0,
        context: &context,
    });
    match (result, context.gap.get()) {
        (Ok(value), None) => Ok(value),
        (Ok(_), Some(gap)) => Err(needs_json(gap)),
        (Err(fault), gap) => Err(fault.explain(gap)),
    }
}

type JsonDeserializer<'de> = serde_json::Deserializer<StrRead<'de>>;

impl<'de> Value<'de, '_> {
    fn leaf(&self) -> Result<Leaf<'de>, Fault> {
        match self.form {
            Form::Null => Ok(Leaf::Null),
            _ => Leaf::read(self.ty, self.bytes).map_err(|gap| self.context.fail(gap)),
        }
    }

    #[inline]
    fn is_null(&self) -> bool {
        match (self.form, self.ty) {
            (Form::Null, _) => true,
            (Form::One, Type::Time | Type::MicroTime) => self.bytes.is_empty(),
            (Form::One, Type::Json) => matches!(self.leaf(), Ok(Leaf::Null)),
            _ => false,
        }
    }

    #[inline]
    fn is_json(&self) -> bool {
        matches!((self.form, self.ty), (Form::One, Type::Json))
    }

    /// The text of a value that is a string in JSON.
    fn text(&self) -> Result<Option<Cow<'de, str>>, Fault> {
        let nested = matches!(self.ty, Type::Message(_) | Type::Typed(_) | Type::Strings);
        if self.form != Form::One || nested {
            return Ok(None);
        }
        Ok(match self.leaf()? {
            Leaf::Text(bytes) => Some(leaf::text(bytes)),
            Leaf::Base64(bytes) => Some(leaf::base64(bytes).into()),
            Leaf::Time(time) => Some(time.format(&mut [0; _]).to_owned().into()),
            _ => None,
        })
    }

    /// Hands embedded JSON to serde_json.
    fn embedded<T>(
        &self,
        read: impl FnOnce(&mut JsonDeserializer<'de>) -> serde_json::Result<T>,
    ) -> Result<T, Fault> {
        let text = match self.leaf()? {
            Leaf::Json(text) => str::from_utf8(text),
            _ => Ok("null"),
        };
        let text = text.map_err(|_| self.context.fail(Gap::EmbeddedNotJson))?;
        let mut json = JsonDeserializer::from_str(text);
        read(&mut json)
            .and_then(|value| json.end().map(|()| value))
            .map_err(|error| {
                if error.is_data() {
                    Fault::custom(error)
                } else {
                    self.context.fail(Gap::EmbeddedNotJson)
                }
            })
    }

    /// Visits a value that is not embedded JSON.
    #[inline]
    fn visit<V: Visitor<'de>>(
        &self,
        wanted: Option<&'static [&'static str]>,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        if let Some(members) = &mut Members::of(*self, wanted) {
            return visitor.visit_map(members);
        }
        if let Some(elements) = &mut Elements::of(*self).map_err(|gap| self.context.fail(gap))? {
            let value = visitor.visit_seq(&mut *elements)?;
            if !elements.is_done() {
                return Err(Fault::custom("the list is longer than the type"));
            }
            return Ok(value);
        }
        match self.leaf()? {
            Leaf::Null => visitor.visit_unit(),
            Leaf::Bool(value) => visitor.visit_bool(value),
            Leaf::Integer(value @ ..0) => visitor.visit_i64(value),
            Leaf::Integer(value) => visitor.visit_u64(value.cast_unsigned()),
            Leaf::Text(bytes) => visit_text(bytes, visitor),
            Leaf::Base64(bytes) => visitor.visit_string(leaf::base64(bytes)),
            Leaf::Time(time) => visitor.visit_str(time.format(&mut [0; _])),
            Leaf::Json(_) => Err(self.context.fail(Gap::EmbeddedNotJson)),
        }
    }
}

#[inline]
fn visit_text<'de, V: Visitor<'de>>(bytes: &'de [u8], visitor: V) -> Result<V::Value, Fault> {
    match leaf::text(bytes) {
        Cow::Borrowed(text) => visitor.visit_borrowed_str(text),
        Cow::Owned(text) => visitor.visit_string(text),
    }
}

/// Methods whose hint changes nothing, except to serde_json.
macro_rules! unhinted {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Fault> {
            if self.is_json() {
                return self.embedded(|json| json.$method($($argument,)* visitor));
            }
            self.visit(None, visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for &Value<'de, '_> {
    type Error = Fault;

    unhinted! {
        deserialize_any() deserialize_bool() deserialize_char() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_unit() deserialize_unit_struct(name: &'static str)
        deserialize_seq() deserialize_map() deserialize_identifier()
        deserialize_tuple(length: usize) deserialize_tuple_struct(name: &'static str, length: usize)
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match (self.form, self.ty) {
            (Form::One, Type::String) => visit_text(self.bytes, visitor),
            _ => self.deserialize_any(visitor),
        }
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.text()? {
            Some(text) => visitor.visit_bytes(text.as_bytes()),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.deserialize_bytes(visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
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
    ) -> Result<V::Value, Fault> {
        self.context.refuse_raw_value(name)?;
        visitor.visit_newtype_struct(self)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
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
    ) -> Result<V::Value, Fault> {
        if self.is_json() {
            return self.embedded(|json| json.deserialize_enum(name, variants, visitor));
        }
        if let Some(text) = self.text()? {
            return visitor.visit_enum(text.into_deserializer());
        }
        let Some(members) = &mut Members::of(*self, None) else {
            return self.visit(None, visitor);
        };
        let value = visitor.visit_enum(MapAccessDeserializer::new(&mut *members))?;
        match members.advance()? {
            None => Ok(value),
            Some(_) => Err(Fault::custom("an enum needs an object with a single key")),
        }
    }

    #[inline]
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        visitor.visit_unit()
    }
}
