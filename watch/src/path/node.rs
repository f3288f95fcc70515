//! A value inside an encoded object, with one interface for JSON and protobuf. Field paths step
//! from node to node. A `null` counts as absent, and has no node.

use std::borrow::Cow;
use std::ops::ControlFlow::{self, Break, Continue};

use serde::de::{self, DeserializeOwned, Visitor};
use serde_json::Value;

use crate::json::cursor::{Cursor, text};
use crate::model::content::Content;
use crate::protobuf::node::{self as protobuf, Context};
use crate::{Encoding, Error, ErrorKind, json};

#[derive(Clone, Copy)]
pub(super) enum Node<'a> {
    /// The text from the value's first byte on, which may run past the value's end. The end is
    /// found only when needed, since stepping into the value does not need it.
    Json(&'a [u8]),
    Protobuf(protobuf::Node<'a>),
}

pub(super) type Flow = Result<ControlFlow<()>, Error>;

impl<'a> Node<'a> {
    pub(super) fn root(content: &Content<'a>, context: &'a Context<'a>) -> Result<Self, Error> {
        Ok(match content.encoding {
            Encoding::Json => Self::Json(content.bytes),
            Encoding::Protobuf => Self::Protobuf(protobuf::Node::root(content, context)?),
        })
    }

    pub(super) fn is_object(self) -> bool {
        match self {
            Self::Json(text) => text.starts_with(b"{"),
            Self::Protobuf(node) => node.is_object(),
        }
    }

    pub(super) fn is_array(self) -> bool {
        match self {
            Self::Json(text) => text.starts_with(b"["),
            Self::Protobuf(node) => node.is_array(),
        }
    }

    /// The first member with this key, if this is an object.
    pub(super) fn member(self, name: &str) -> Result<Option<Self>, Error> {
        match self {
            Self::Json(text @ [b'{', ..]) => {
                let mut cursor = Cursor::new(text);
                cursor.enter(b'{', "")?;
                while let Some(key) = cursor.member()? {
                    if *key == *name.as_bytes() {
                        return Ok(Self::json(cursor.rest()));
                    }
                    cursor.value()?;
                }
                Ok(None)
            }
            Self::Json(_) => Ok(None),
            Self::Protobuf(node) => {
                let mut found = None;
                node.members(|key, value| {
                    if key != name {
                        return Ok(Continue(()));
                    }
                    found = Self::protobuf(value)?;
                    Ok(Break(()))
                })?;
                Ok(found)
            }
        }
    }

    /// Visits the members, if this is an object.
    pub(super) fn members(
        self,
        mut visit: impl FnMut(Cow<'a, str>, Self) -> Flow,
    ) -> Result<(), Error> {
        let mut visit =
            |key, value: Option<Self>| value.map_or(Ok(Continue(())), |v| visit(key, v));
        match self {
            Self::Json(text @ [b'{', ..]) => {
                let mut cursor = Cursor::new(text);
                cursor.enter(b'{', "")?;
                while let Some(key) = cursor.member()? {
                    let key = match key {
                        Cow::Borrowed(key) => String::from_utf8_lossy(key),
                        Cow::Owned(key) => String::from_utf8_lossy(&key).into_owned().into(),
                    };
                    if visit(key, Self::json(cursor.value()?))?.is_break() {
                        break;
                    }
                }
                Ok(())
            }
            Self::Json(_) => Ok(()),
            Self::Protobuf(node) => node.members(|key, v| visit(key, Self::protobuf(v)?)),
        }
    }

    /// Visits the elements, if this is an array. A `null` among them keeps its position.
    pub(super) fn elements(self, mut visit: impl FnMut(Option<Self>) -> Flow) -> Result<(), Error> {
        match self {
            Self::Json(text @ [b'[', ..]) => {
                let mut cursor = Cursor::new(text);
                cursor.enter(b'[', "")?;
                while cursor.element()? && visit(Self::json(cursor.value()?))?.is_continue() {}
                Ok(())
            }
            Self::Json(_) => Ok(()),
            Self::Protobuf(node) => node.elements(|element| visit(Self::protobuf(element)?)),
        }
    }

    /// A string's content, or the JSON of any other value.
    pub(super) fn text(self) -> Result<Cow<'a, str>, Error> {
        let string = match self {
            Self::Json([b'"', ..]) => Some(text(self.bytes()?, "a field")?),
            Self::Json(_) => None,
            Self::Protobuf(node) => node.string()?.map(Cow::Borrowed),
        };
        string.map_or_else(|| Ok(self.decode::<Value>()?.to_string().into()), Ok)
    }

    /// Whether the bytes alone show that two nodes at the same path have the same value.
    pub(super) fn is_identical(self, other: Self) -> Result<bool, Error> {
        let is_json = |node| matches!(node, Self::Json(_));
        Ok(is_json(self) == is_json(other) && self.bytes()? == other.bytes()?)
    }

    pub(super) fn decode<V: DeserializeOwned>(self) -> Result<V, Error> {
        match self {
            Self::Json(_) => json::measure(self.bytes()?)?.decode(),
            Self::Protobuf(node) => node.decode().or_else(|error| match error.kind() {
                // The type can only be read from JSON, so convert to that first, as `Object::view`
                // does.
                ErrorKind::NeedsJson => {
                    Node::Json(node.decode::<Value>()?.to_string().as_bytes()).decode()
                }
                _ => Err(error),
            }),
        }
    }

    fn bytes(self) -> Result<&'a [u8], Error> {
        match self {
            Self::Json(text) => Cursor::new(text).last_value(),
            Self::Protobuf(node) => Ok(node.bytes()),
        }
    }

    fn json(text: &'a [u8]) -> Option<Self> {
        (!text.starts_with(b"null")).then_some(Self::Json(text))
    }

    fn protobuf(node: protobuf::Node<'a>) -> Result<Option<Self>, Error> {
        Ok(match node.embedded_json()? {
            Some(text) => Some(Self::Json(text)),
            None => (!node.is_null()).then_some(Self::Protobuf(node)),
        })
    }
}

/// Presents the lack of a node to serde as it does a missing field, which only an `Option` takes.
pub(super) struct Absent;

impl<'de> de::Deserializer<'de> for Absent {
    type Error = de::value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom(""))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        visitor.visit_none()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
        unit unit_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}
