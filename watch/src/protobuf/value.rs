//! A value inside a protobuf object, located but not yet read, and the state that all the values of
//! one object share. The deserializer and field paths both work on these.

use std::cell::Cell;

use serde::de::Error as _;

use super::gap::{Gap, needs_json};
use super::leaf::{self, Leaf};
use crate::Error;
use crate::fault::Fault;
use crate::lender::Lending;
use crate::schema::{Message, Type};

/// The state that all the values of one object share while it is decoded.
pub(crate) struct Context<'de> {
    /// Records a gap separately from the returned error, which a lenient `Deserialize` may ignore.
    gap: Cell<Option<Gap>>,
    pub(super) lending: Lending<'de>,
    /// Whether a message's fields that are `null` in JSON are left out.
    pub(super) omits_nulls: bool,
}

impl<'de> Context<'de> {
    pub(crate) fn new(lending: Lending<'de>) -> Self {
        Self {
            gap: Cell::new(None),
            lending,
            omits_nulls: false,
        }
    }

    #[cold]
    pub(super) fn fail(&self, gap: Gap) -> Fault {
        self.gap.set(Some(gap));
        Fault::custom(gap)
    }

    /// Converts a result to the crate's error. A recorded gap fails it even if the type ignored the
    /// error and succeeded.
    #[inline]
    pub(super) fn judge<T>(&self, result: Result<T, Fault>) -> Result<T, Error> {
        match (result, self.gap.take()) {
            (Ok(value), None) => Ok(value),
            (Ok(_), Some(gap)) => Err(needs_json(gap)),
            // The fault may only be the gap's consequence.
            (Err(fault), Some(gap)) => Err(needs_json(fault.because(gap))),
            (Err(fault), None) => Err(fault.undecodable()),
        }
    }

    /// Fails for serde_json's `RawValue`, which needs JSON text. It is recognised by its reserved
    /// newtype name.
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

    pub(super) fn leaf(&self) -> Result<Leaf<'de>, Fault> {
        match self.form {
            Form::Null => Ok(Leaf::Null),
            _ => Leaf::read(self.ty, self.bytes).map_err(|gap| self.context.fail(gap)),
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
    pub(super) fn text(&self) -> Result<Option<&'de str>, Fault> {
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
