//! Iterates over a protobuf message or map as the members of a JSON object, and over a repeated
//! field as the elements of an array. The deserializer and field paths both use these iterators.

use std::borrow::Cow;

use super::leaf::text;
use super::unsupported::Unsupported;
use super::value::{Form, Value};
use super::wire::{Records, bytes_tag, exactly};
use crate::decode_error::DecodeError;
use crate::schema::{Layout, Message, Presence, Shape, Type};

/// The deepest nesting of messages that is decoded. It is far above that of any built-in kind, and
/// far below what would exhaust a stack.
pub(super) const MAX_DEPTH: u8 = 32;

pub(super) struct Members<'c, 'de> {
    source: Origin<'de>,
    /// The member whose key was given out last.
    pub(super) key: &'de [u8],
    pub(super) value: Value<'c, 'de>,
}

// Messages and maps share one iterator type, so that each serde visitor is compiled only once.
enum Origin<'de> {
    Message(Fields<'de>),
    Map {
        entries: Records<'de>,
        left: u32,
        ty: Type,
    },
}

struct Fields<'de> {
    message: &'static Message,
    /// Whether the message's JSON has `kind` and `apiVersion`.
    typed: bool,
    /// How many of `kind` and `apiVersion` are still to come.
    type_keys: u8,
    /// The field names of the target struct. `None` if the target takes every field, as a map does.
    wanted: Option<&'static [&'static str]>,
    cursor: Cursor<'de>,
    /// The cursors to return to at the end of an inline struct. The table's generator checks that
    /// inline structs nest at most two deep.
    outer: [Option<Cursor<'de>>; 2],
}

#[derive(Clone, Copy)]
struct Cursor<'de> {
    layout: &'static Layout,
    records: Records<'de>,
    /// A bit for each nullable field that has not been seen. These are given as `null` at the end.
    missing: u64,
    last_number: u32,
}

impl<'de> Cursor<'de> {
    #[inline]
    fn new(message: &'static Message, bytes: &'de [u8]) -> Self {
        let layout = message.layout();
        Self {
            layout,
            records: Records(bytes),
            missing: layout.nullable,
            last_number: 0,
        }
    }
}

impl<'c, 'de> Members<'c, 'de> {
    /// Returns `None` if the value is not an object in JSON.
    #[inline]
    pub(super) fn of(
        value: Value<'c, 'de>,
        wanted: Option<&'static [&'static str]>,
    ) -> Option<Self> {
        let source = match (value.form, value.ty) {
            (Form::Map, ty) => Origin::Map {
                entries: Records(value.bytes),
                left: value.count,
                ty,
            },
            (Form::One, Type::Message(message) | Type::Typed(message)) => {
                let typed = matches!(value.ty, Type::Typed(_));
                Origin::Message(Fields {
                    message,
                    typed,
                    type_keys: if typed { 2 } else { 0 },
                    wanted,
                    cursor: Cursor::new(message, value.bytes),
                    outer: [None; 2],
                })
            }
            _ => return None,
        };
        let depth = value.depth + 1;
        Some(Self {
            source,
            key: &[],
            value: Value { depth, ..value },
        })
    }

    #[inline]
    pub(super) fn are_fields(&self) -> bool {
        matches!(self.source, Origin::Message(_))
    }

    /// How many members are left. That is known only for a map.
    #[inline]
    pub(super) fn remaining(&self) -> Option<usize> {
        match self.source {
            Origin::Message(_) => None,
            Origin::Map { left, .. } => Some(left as usize),
        }
    }

    /// Moves to the next member and returns its key.
    pub(super) fn advance(&mut self) -> Result<Option<Cow<'de, str>>, DecodeError> {
        let context = self.value.context;
        if self.value.depth > MAX_DEPTH {
            return Err(context.fail(Unsupported::TooDeep));
        }
        match &mut self.source {
            Origin::Message(fields) => match fields.advance(&mut self.value) {
                Ok(Some(_)) if context.omits_nulls && self.value.is_null() => self.advance(),
                Ok(name) => {
                    self.key = name.unwrap_or_default().as_bytes();
                    Ok(name.map(Cow::Borrowed))
                }
                Err(reason) => Err(context.fail(reason)),
            },
            Origin::Map { entries, left, ty } => {
                let Some(entry) = entries.next().map_err(|reason| context.fail(reason))? else {
                    return Ok(None);
                };
                let (key, bytes) =
                    split_entry(entry.bytes, *ty).map_err(|reason| context.fail(reason))?;
                *left -= 1;
                self.key = key;
                self.value.ty = *ty;
                self.value.form = bytes.map_or(Form::Null, |_| Form::One);
                self.value.bytes = bytes.unwrap_or_default();
                Ok(Some(text(key)))
            }
        }
    }
}

/// Splits a map entry into its key and value. Go omits the value only if it is a nil byte slice,
/// which is `null` in JSON.
#[inline(always)]
pub(super) fn split_entry(entry: &[u8], ty: Type) -> Result<(&[u8], Option<&[u8]>), Unsupported> {
    match exactly(entry, [bytes_tag(1), ty.tag(2)])? {
        [Some(key), value] if value.is_some() || matches!(ty, Type::Bytes) => Ok((key, value)),
        _ => Err(Unsupported::Malformed),
    }
}

impl<'de> Fields<'de> {
    /// Points `value` at the next member and returns its name.
    #[inline(always)]
    fn advance(&mut self, value: &mut Value<'_, 'de>) -> Result<Option<&'static str>, Unsupported> {
        if self.type_keys > 0 {
            self.type_keys -= 1;
            let (name, text) = match self.type_keys {
                1 => ("kind", self.message.name),
                _ => ("apiVersion", self.message.api_version),
            };
            (value.form, value.ty, value.bytes) = (Form::One, Type::String, text.as_bytes());
            return Ok(Some(name));
        }
        loop {
            let cursor = &mut self.cursor;
            let start = cursor.records.0;
            let Some(record) = cursor.records.next()? else {
                if let Some(field) = cursor.layout.field(cursor.missing.trailing_zeros()) {
                    cursor.missing &= cursor.missing - 1;
                    value.form = Form::Null;
                    return Ok(Some(field.name));
                }
                let [outermost, inner] = &mut self.outer;
                match inner.take().or_else(|| outermost.take()) {
                    Some(outer) => self.cursor = outer,
                    None => return Ok(None),
                }
                continue;
            };
            let Some(field) = cursor.layout.field_of(record) else {
                self.skip_unknown(record.number())?;
                continue;
            };
            if record.number() <= cursor.last_number {
                return Err(Unsupported::Unordered);
            }
            cursor.last_number = record.number();

            match field.presence {
                Presence::Same | Presence::Pointer => {}
                Presence::OmitZero => {
                    let zero: &[u8] = if record.tag & 7 == 0 { &[0] } else { &[] };
                    if record.bytes.len() == zero.len() && record.bytes.first() == zero.first() {
                        continue;
                    }
                }
                Presence::Nullable => cursor.missing &= !(1 << record.number()),
                Presence::Inline => {
                    self.enter(field.ty, record.bytes)?;
                    continue;
                }
            }

            value.ty = field.ty;
            if field.shape == Shape::One {
                (value.form, value.bytes) = (Form::One, record.bytes);
            } else {
                value.count = 1;
                while cursor.records.take(record.tag)?.is_some() {
                    value.count += 1;
                }
                value.bytes = &start[..start.len() - cursor.records.0.len()];
                value.form = match field.shape {
                    Shape::Map => Form::Map,
                    _ => Form::List,
                };
            }
            return Ok(Some(field.name));
        }
    }

    fn enter(&mut self, inline: Type, bytes: &'de [u8]) -> Result<(), Unsupported> {
        let free = self.outer.iter_mut().find(|slot| slot.is_none());
        let (Some(slot), Type::Message(message)) = (free, inline) else {
            return Err(Unsupported::TooDeep);
        };
        *slot = Some(self.cursor);
        self.cursor = Cursor::new(message, bytes);
        Ok(())
    }

    /// Skips a field that the table lacks, if the target cannot want it. Such a field is new, so
    /// its name is not in the table either. If every field of the target struct is in the table,
    /// the unknown field is none of them. Otherwise it might be one, and only JSON can tell.
    #[cold]
    fn skip_unknown(&self, number: u32) -> Result<(), Unsupported> {
        let retyped = self.cursor.layout.field(number).is_some();
        match self.wanted {
            Some(names) if !retyped && self.message.layout().covers(names, self.typed) => Ok(()),
            _ => Err(Unsupported::UnknownField(number)),
        }
    }
}

pub(super) struct Elements<'c, 'de> {
    records: Records<'de>,
    pub(super) taken: u32,
    count: u32,
    pub(super) value: Value<'c, 'de>,
}

impl<'c, 'de> Elements<'c, 'de> {
    /// Returns `None` if the value is not an array in JSON.
    #[inline]
    pub(super) fn of(value: Value<'c, 'de>) -> Result<Option<Self>, Unsupported> {
        let (ty, count) = match (value.form, value.ty) {
            (Form::List, ty) => (ty, value.count),
            (Form::One, Type::Strings) => (Type::String, count_strings(value.bytes)?),
            _ => return Ok(None),
        };
        let form = Form::One;
        Ok(Some(Self {
            records: Records(value.bytes),
            taken: 0,
            count,
            value: Value { ty, form, ..value },
        }))
    }

    #[inline]
    pub(super) fn remaining(&self) -> usize {
        (self.count - self.taken) as usize
    }

    pub(super) fn is_done(&self) -> bool {
        self.taken == self.count
    }

    pub(super) fn advance(&mut self) -> Result<bool, DecodeError> {
        let next = self.records.next();
        let Some(record) = next.map_err(|reason| self.value.context.fail(reason))? else {
            return Ok(false);
        };
        self.value.bytes = record.bytes;
        self.taken += 1;
        Ok(true)
    }
}

/// Checks a [`Type::Strings`] and returns its length.
pub(super) fn count_strings(bytes: &[u8]) -> Result<u32, Unsupported> {
    let mut records = Records(bytes);
    let mut count = 0;
    while records.take(bytes_tag(1))?.is_some() {
        count += 1;
    }
    exactly(records.0, []).map(|[]| count)
}
