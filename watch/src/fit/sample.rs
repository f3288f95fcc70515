//! [`Sample`], a made-up object, and the serde `Deserializer` that gives it to a type and notes what
//! the type does with it.

use std::cell::Cell;
use std::fmt::{self, Display};
use std::iter::once;

use serde::de::value::{
    BorrowedStrDeserializer, MapAccessDeserializer, MapDeserializer, SeqDeserializer,
};
use serde::de::{
    self, DeserializeSeed, Deserializer, Expected, IntoDeserializer, MapAccess, Unexpected, Visitor,
};
use serde::forward_to_deserialize_any;

use crate::schema::{Field, Message, Shape, Type};

/// A tree of entries, each of which comes after its parent. The first is the whole object.
///
/// An object gives its newest member first, so that a type meets it before anything else can fail.
/// That member hides any older one with the same key.
pub(super) struct Sample<'de>(pub Vec<Entry<'de>>);

pub(super) struct Entry<'de> {
    pub parent: usize,
    pub key: &'de str,
    pub value: Value<'de>,
}

pub(super) enum Value<'de> {
    /// An object, or a list or a map with one object. Its members are the entry's children.
    Object(Shape, &'static Message),
    /// The least value of any other field: a zero, or an empty list or map.
    Least(&'static Field),
    Text(&'de str),
    Null,
    /// Bytes that are not UTF-8. Nearly every type refuses them, and says what it expected. That
    /// shows which type reads a key, even after `flatten` has buffered it.
    Poison,
}

impl Sample<'_> {
    /// The members of an object, newest first.
    pub(super) fn members(&self, object: usize) -> Vec<usize> {
        let mut members: Vec<usize> = Vec::new();
        for (id, entry) in self.0.iter().enumerate().skip(object + 1).rev() {
            if entry.parent == object && members.iter().all(|&m| self.0[m].key != entry.key) {
                members.push(id);
            }
        }
        members
    }
}

/// What a type did with a sample, apart from its result.
#[derive(Default)]
pub(super) struct Trace {
    /// The object that the next three fields are about.
    pub object: usize,
    /// The names of its fields, if it was read as a struct.
    pub names: Cell<Option<&'static [&'static str]>>,
    /// Whether that struct accepted it.
    pub is_accepted: Cell<bool>,
    /// Whether the type asked for a member after the last.
    pub is_read_to_end: Cell<bool>,
    /// Whether the type did more with the poison than to skip it.
    pub has_read_poison: Cell<bool>,
    /// The innermost entry for which the type returned an error.
    pub failed_at: Cell<Option<usize>>,
}

/// A type's error. It leaves out what was given, so that the errors for two keys can be compared.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    Missing(&'static str),
    UnknownField,
    /// What was expected.
    WrongType(String),
    /// What was expected in place of one of the sample's strings.
    WrongText(String),
    Other(String),
}

impl Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(name) => write!(f, "it requires the field {name:?}"),
            Self::UnknownField => f.write_str("it denies unknown fields"),
            Self::WrongType(wanted) | Self::WrongText(wanted) => write!(f, "it expects {wanted}"),
            Self::Other(message) => write!(f, "it says {message:?}"),
        }
    }
}

impl std::error::Error for Refusal {}

impl de::Error for Refusal {
    fn custom<T: Display>(message: T) -> Self {
        Self::Other(message.to_string())
    }

    fn invalid_type(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::WrongType(expected.to_string())
    }

    fn invalid_value(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        match found {
            Unexpected::Str(text) if !text.is_empty() => Self::WrongText(expected.to_string()),
            _ => Self::Other(format!("expected {expected}")),
        }
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self::WrongText(expected.join(" or "))
    }

    fn unknown_field(_: &str, _: &'static [&'static str]) -> Self {
        Self::UnknownField
    }

    fn missing_field(name: &'static str) -> Self {
        Self::Missing(name)
    }
}

/// Gives one entry to a type.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a, 'de> {
    sample: &'a Sample<'de>,
    trace: &'a Trace,
    id: usize,
    /// Whether this is the object in the entry's list or map, and not that list or map.
    is_element: bool,
}

impl<'a, 'de> Reader<'a, 'de> {
    pub(super) fn new(sample: &'a Sample<'de>, trace: &'a Trace) -> Self {
        Self {
            sample,
            trace,
            id: 0,
            is_element: false,
        }
    }

    fn value(self) -> &'a Value<'de> {
        &self.sample.0[self.id].value
    }

    /// Returns `None` if this is no object.
    fn members(self) -> Option<Members<'a, 'de>> {
        let is_object = self.is_element || matches!(self.value(), Value::Object(Shape::One, _));
        is_object.then(|| Members {
            object: self,
            left: self.sample.members(self.id).into_iter(),
            current: self.id,
        })
    }
}

impl<'de> IntoDeserializer<'de, Refusal> for Reader<'_, 'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Reader<'_, 'de> {
    type Error = Refusal;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Refusal> {
        if let Some(members) = self.members() {
            return visitor.visit_map(members);
        }
        let is_element = true;
        let element = Self { is_element, ..self };
        // All lists have one type, and all maps, so that each visitor is compiled only for that.
        let list = |length| SeqDeserializer::new(once(element).take(length));
        let map = |length| MapDeserializer::new(once(("key", element)).take(length));
        match self.value() {
            Value::Object(Shape::List, _) => visitor.visit_seq(list(1)),
            Value::Object(..) => visitor.visit_map(map(1)),
            Value::Least(field) => match (field.shape, field.ty) {
                (Shape::List, _) | (Shape::One, Type::Strings) => visitor.visit_seq(list(0)),
                (Shape::Map, _) | (_, Type::Json | Type::Message(_) | Type::Typed(_)) => {
                    visitor.visit_map(map(0))
                }
                (_, Type::Bool) => visitor.visit_bool(false),
                (_, Type::Int32 | Type::Int64 | Type::IntOrString) => visitor.visit_u64(0),
                (_, Type::Time) => visitor.visit_borrowed_str("2000-01-01T00:00:00Z"),
                (_, Type::MicroTime) => visitor.visit_borrowed_str("2000-01-01T00:00:00.000000Z"),
                (_, Type::Bytes) => visitor.visit_borrowed_str(""),
                (_, Type::String | Type::Quantity) => visitor.visit_borrowed_str("0"),
            },
            Value::Text(text) => visitor.visit_borrowed_str(text),
            Value::Null => visitor.visit_unit(),
            Value::Poison => {
                self.trace.has_read_poison.set(true);
                visitor.visit_borrowed_bytes(b"\xff")
            }
        }
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
        unit unit_struct seq tuple tuple_struct map identifier
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Refusal> {
        match self.value() {
            Value::Null => return visitor.visit_none(),
            Value::Poison => self.trace.has_read_poison.set(true),
            _ => {}
        }
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Refusal> {
        if !name.starts_with("$serde_json::") {
            return visitor.visit_newtype_struct(self);
        }
        // A `RawValue` takes anything, but only from serde_json.
        self.deserialize_any(de::IgnoredAny)?;
        let raw =
            serde_json::Deserializer::from_str("{}").deserialize_newtype_struct(name, visitor);
        raw.map_err(de::Error::custom)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Refusal> {
        let result = self.deserialize_any(visitor);
        if self.id == self.trace.object {
            self.trace.names.set(Some(names));
            self.trace.is_accepted.set(result.is_ok());
        }
        result
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Refusal> {
        if let Some(members) = self.members() {
            return visitor.visit_enum(MapAccessDeserializer::new(members));
        }
        match (self.value(), variants.first()) {
            (Value::Text(text), _) => visitor.visit_enum(BorrowedStrDeserializer::new(text)),
            (Value::Least(_), Some(any)) => visitor.visit_enum(BorrowedStrDeserializer::new(any)),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Refusal> {
        visitor.visit_unit()
    }
}

struct Members<'a, 'de> {
    object: Reader<'a, 'de>,
    left: std::vec::IntoIter<usize>,
    current: usize,
}

impl<'de> MapAccess<'de> for Members<'_, 'de> {
    type Error = Refusal;

    fn next_key_seed<K>(&mut self, seed: K) -> Result<Option<K::Value>, Refusal>
    where
        K: DeserializeSeed<'de>,
    {
        let Reader {
            sample, trace, id, ..
        } = self.object;
        let Some(member) = self.left.next() else {
            (trace.is_read_to_end).update(|was| was || id == trace.object);
            return Ok(None);
        };
        self.current = member;
        seed.deserialize(Key(sample.0[member].key)).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Refusal> {
        let member = Reader {
            id: self.current,
            is_element: false,
            ..self.object
        };
        let note = |_: &Refusal| (member.trace.failed_at).update(|at| at.or(Some(member.id)));
        seed.deserialize(member).inspect_err(note)
    }
}

/// Unlike serde's deserializer of a string, this fits a key that is a newtype or an `Option`.
struct Key<'de>(&'de str);

impl<'de> Deserializer<'de> for Key<'de> {
    type Error = Refusal;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Refusal> {
        visitor.visit_borrowed_str(self.0)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Refusal> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Refusal> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Refusal> {
        visitor.visit_enum(BorrowedStrDeserializer::new(self.0))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
        unit unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}
