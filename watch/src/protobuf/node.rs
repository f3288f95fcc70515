//! A value inside a protobuf object, with the operations that a [`FieldPath`](crate::FieldPath)
//! needs to step into it.

use std::borrow::Cow;
use std::ops::ControlFlow;

use serde::de::DeserializeOwned;

use super::envelope::find_kind;
use super::leaf::Leaf;
use super::members::{Elements, Members};
use super::unsupported::needs_json;
pub(crate) use super::value::Context;
use super::value::{Form, Value};
use crate::Error;
use crate::decode_error::DecodeError;
use crate::model::content::Content;
use crate::schema::Type;

#[derive(Clone, Copy)]
pub(crate) struct Node<'a>(Value<'a, 'a>);

impl<'a> Node<'a> {
    pub(crate) fn root(content: &Content<'a>, context: &'a Context<'a>) -> Result<Self, Error> {
        let kind = find_kind(content.api_version, content.kind)?;
        Ok(Self(Value::object(kind, content.bytes, context)))
    }

    pub(crate) fn bytes(self) -> &'a [u8] {
        self.0.bytes
    }

    pub(crate) fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub(crate) fn is_object(self) -> bool {
        matches!(
            (self.0.form, self.0.ty),
            (Form::Map, _) | (Form::One, Type::Message(_) | Type::Typed(_))
        )
    }

    pub(crate) fn is_array(self) -> bool {
        matches!(
            (self.0.form, self.0.ty),
            (Form::List, _) | (Form::One, Type::Strings)
        )
    }

    /// The text of a value that protobuf carries as JSON, such as `fieldsV1`.
    pub(crate) fn embedded_json(self) -> Result<Option<&'a [u8]>, Error> {
        if !self.0.is_json() {
            return Ok(None);
        }
        Ok(match self.convert(self.0.leaf())? {
            Leaf::Json(text) => Some(text),
            _ => None,
        })
    }

    /// Visits an object's members.
    pub(crate) fn members(
        self,
        mut visit: impl FnMut(Cow<'a, str>, Self) -> Result<ControlFlow<()>, Error>,
    ) -> Result<(), Error> {
        if let Some(members) = &mut Members::of(self.0, None) {
            while let Some(key) = self.convert(members.advance())?
                && visit(key, Self(members.value))?.is_continue()
            {}
        }
        Ok(())
    }

    pub(crate) fn elements(
        self,
        mut visit: impl FnMut(Self) -> Result<ControlFlow<()>, Error>,
    ) -> Result<(), Error> {
        if let Some(elements) = &mut Elements::of(self.0).map_err(needs_json)? {
            while self.convert(elements.advance())? && visit(Self(elements.value))?.is_continue() {}
        }
        Ok(())
    }

    /// The content of a value that is a string in JSON.
    pub(crate) fn string(self) -> Result<Option<&'a str>, Error> {
        self.convert(self.0.text())
    }

    pub(crate) fn decode<V: DeserializeOwned>(self) -> Result<V, Error> {
        self.convert(V::deserialize(&self.0))
    }

    #[inline]
    fn convert<T>(self, result: Result<T, DecodeError>) -> Result<T, Error> {
        self.0.context.convert(result)
    }
}
