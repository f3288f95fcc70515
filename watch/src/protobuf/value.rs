//! A value inside a protobuf object, located but not yet read, and the state that all the values of
//! one object share. The deserializer and field paths both work on these.

use std::cell::Cell;

use serde::de::Error as _;

use super::leaf::{self, Leaf};
use super::unsupported::{Unsupported, needs_json};
use crate::Error;
use crate::decode_error::DecodeError;
use crate::lender::Lending;
use crate::schema::{Message, Type};

/// The state that all the values of one object share while it is decoded.
pub(crate) struct Context<'de> {
    /// Kept separately from the returned error, which a lenient `Deserialize` may ignore.
    unsupported: Cell<Option<Unsupported>>,
    pub(super) lending: Lending<'de>,
    /// Whether a message's fields that are `null` in JSON are left out.
    pub(super) omits_nulls: bool,
}

impl<'de> Context<'de> {
    pub(crate) fn new(lending: Lending<'de>) -> Self {
        Self {
            unsupported: Cell::new(None),
            lending,
            omits_nulls: false,
        }
    }

    #[cold]
    pub(super) fn fail(&self, reason: Unsupported) -> DecodeError {
        self.unsupported.set(Some(reason));
        DecodeError::custom(reason)
    }

    /// Converts a result to the crate's error. Anything unsupported fails it, even if the type
    /// ignored that error and succeeded.
    #[inline]
    pub(super) fn convert<T>(&self, result: Result<T, DecodeError>) -> Result<T, Error> {
        match (result, self.unsupported.take()) {
            (Ok(value), None) => Ok(value),
            (Ok(_), Some(reason)) => Err(needs_json(reason)),
            // The type may have failed only for want of the unsupported value.
            (Err(error), Some(reason)) => Err(needs_json(error.because(reason))),
            (Err(error), None) => Err(error.undecodable()),
        }
    }

    /// Fails for serde_json's `RawValue`, which needs JSON text. It is recognised by its reserved
    /// newtype name.
    #[inline]
    pub(super) fn refuse_raw_value(&self, newtype: &str) -> Result<(), DecodeError> {
        if newtype.starts_with("$serde_json::") {
            return Err(self.fail(Unsupported::RawValue));
        }
        Ok(())
    }
}

/// A value that is located but not read, so that ignoring it is free.
#[derive(Clone, Copy)]
pub(super) struct Value<'c, 'de> {
    pub form: Form,
    /// For a list or a map, the type of what it holds.
    pub ty: Type,
    /// The content of one record, or all the consecutive records of a list or a map.
    pub bytes: &'de [u8],
    /// For a list or a map, the number of its records.
    pub count: u32,
    /// The number of objects around it.
    pub depth: u8,
    pub context: &'c Context<'de>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    Null,
    One,
    List,
    Map,
}

impl<'c, 'de> Value<'c, 'de> {
    pub(super) fn object(
        kind: &'static Message,
        bytes: &'de [u8],
        context: &'c Context<'de>,
    ) -> Self {
        Self {
            form: Form::One,
            ty: Type::Typed(kind),
            bytes,
            count: 0,
            depth: 0,
            context,
        }
    }

    pub(super) fn leaf(&self) -> Result<Leaf<'de>, DecodeError> {
        match self.form {
            Form::Null => Ok(Leaf::Null),
            _ => Leaf::read(self.ty, self.bytes).map_err(|reason| self.context.fail(reason)),
        }
    }

    #[inline]
    pub(super) fn is_null(&self) -> bool {
        match (self.form, self.ty) {
            (Form::Null, _) => true,
            (Form::One, Type::Time | Type::MicroTime) => self.bytes.is_empty(),
            (Form::One, Type::Json) => matches!(self.leaf(), Ok(Leaf::Null)),
            _ => false,
        }
    }

    #[inline]
    pub(super) fn is_json(&self) -> bool {
        matches!((self.form, self.ty), (Form::One, Type::Json))
    }

    /// The text of a value that is a string in JSON.
    pub(super) fn text(&self) -> Result<Option<&'de str>, DecodeError> {
        let nested = matches!(self.ty, Type::Message(_) | Type::Typed(_) | Type::Strings);
        if self.form != Form::One || nested {
            return Ok(None);
        }
        Ok(match self.leaf()? {
            Leaf::Text(bytes) => Some(self.context.lending.lender.lend(leaf::text(bytes))),
            Leaf::Base64(bytes) => {
                Some(self.context.lending.lender.lend(leaf::base64(bytes).into()))
            }
            Leaf::Time(time) => Some(self.context.lending.lender.copy(time.format(&mut [0; _]))),
            _ => None,
        })
    }
}
