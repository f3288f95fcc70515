//! Walks a message or a map as the members of a JSON object, and a repeated field as an array.

use std::borrow::Cow;

use serde::de::{DeserializeSeed, MapAccess, SeqAccess};

use super::gap::{Fault, Gap};
use super::key::Key;
use super::leaf::text;
use super::table::{Layout, Message, Presence, Shape, Type};
use super::value::{Form, Value};
use super::wire::{Records, bytes_tag, exactly};

/// Far above any built-in kind, and far below what would exhaust a stack.
pub(super) const MAX_DEPTH: u8 = 32;

pub(super) struct Members<'de, 'c> {
    source: Source<'de>,
    /// The member whose key was given out last.
    key: &'de [u8],
    value: Value<'de, 'c>,
}

// Both are one type so that each visitor is compiled once.
enum Source<'de> {
    Message(Fields<'de>),
    Map {
        entries: Records<'de>,
        left: u32,
        ty: Type,
    },
}

struct Fields<'de> {
    message: &'static Message,
    typed: bool,
    /// How many of `kind` and `apiVersion` are still to come.
    type_keys: u8,
    /// The names that the target takes, if it says.
    wanted: Option<&'static [&'static str]>,
    cursor: Cursor<'de>,
    /// Where to go on after an inline struct. The generator checks that two are enough.
    outer: [Option<Cursor<'de>>; 2],
}

#[derive(Clone, Copy)]
struct Cursor<'de> {
    layout: &'static Layout,
    records: Records<'de>,
    /// A bit per nullable field that has not been seen.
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

impl<'de, 'c> Members<'de, 'c> {
    /// Returns `None` if the value is not an object in JSON.
    #[inline]
    pub(super) fn of(
        value: Value<'de, 'c>,
        wanted: Option<&'static [&'static str]>,
    ) -> Option<Self> {
        let source = match (value.form, value.ty) {
            (Form::Map, ty) => Source::Map {
                entries: Records(value.bytes),
                left: value.count,
                ty,
            },
            (Form::One, Type::Message(message) | Type::Typed(message)) => {
                let typed = matches!(value.ty, Type::Typed(_));
                Source::Message(Fields {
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

    /// Moves to the next member and returns its key.
    pub(super) fn advance(&mut self) -> Result<Option<Cow<'de, str>>, Fault> {
        let context = self.value.context;
        if self.value.depth > MAX_DEPTH {
            return Err(context.fail(Gap::TooDeep));
        }
        match &mut self.source {
            Source::Message(fields) => match fields.advance(&mut self.value) {
                Ok(name) => {
                    self.key = name.unwrap_or_default().as_bytes();
                    Ok(name.map(Cow::Borrowed))
                }
                Err(gap) => Err(context.fail(gap)),
            },
            Source::Map { entries, left, ty } => {
                let Some(entry) = entries.next().map_err(|gap| context.fail(gap))? else {
                    return Ok(None);
                };
                let (key, bytes) =
                    split_entry(entry.bytes, *ty).map_err(|gap| context.fail(gap))?;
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

/// A map entry's key and value. Go leaves out only a value that is nil bytes, which is `null`.
#[inline(always)]
pub(super) fn split_entry(entry: &[u8], ty: Type) -> Result<(&[u8], Option<&[u8]>), Gap> {
    match exactly(entry, [bytes_tag(1), ty.tag(2)])? {
        [Some(key), value] if value.is_some() || matches!(ty, Type::Bytes) => Ok((key, value)),
        _ => Err(Gap::Malformed),
    }
}

impl<'de> Fields<'de> {
    /// Points `value` at the next member and returns its name.
    #[inline(always)]
    fn advance(&mut self, value: &mut Value<'de, '_>) -> Result<Option<&'static str>, Gap> {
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
                return Err(Gap::Unordered);
            }
            cursor.last_number = record.number();

            match field.presence {
                Presence::Same => {}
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

    fn enter(&mut self, inline: Type, bytes: &'de [u8]) -> Result<(), Gap> {
        let free = self.outer.iter_mut().find(|slot| slot.is_none());
        let (Some(slot), Type::Message(message)) = (free, inline) else {
            return Err(Gap::TooDeep);
        };
        *slot = Some(self.cursor);
        self.cursor = Cursor::new(message, bytes);
        Ok(())
    }

    /// A field that the table lacks has a name that the table lacks. So it may be skipped exactly
    /// when the target asks for no such name.
    #[cold]
    fn skip_unknown(&self, number: u32) -> Result<(), Gap> {
        let retyped = self.cursor.layout.field(number).is_some();
        match self.wanted {
            Some(names) if !retyped && self.message.layout().covers(names, self.typed) => Ok(()),
            _ => Err(Gap::UnknownField(number)),
        }
    }
}

impl<'de> MapAccess<'de> for Members<'de, '_> {
    type Error = Fault;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Fault> {
        let context = self.value.context;
        match self.advance()? {
            Some(text) => seed.deserialize(Key { text, context }).map(Some),
            None => Ok(None),
        }
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Fault> {
        seed.deserialize(&self.value)
            .map_err(|fault| fault.in_member(self.key))
    }

    fn size_hint(&self) -> Option<usize> {
        match self.source {
            Source::Message(_) => None,
            Source::Map { left, .. } => Some(left as usize),
        }
    }
}

pub(super) struct Elements<'de, 'c> {
    records: Records<'de>,
    taken: u32,
    count: u32,
    value: Value<'de, 'c>,
}

impl<'de, 'c> Elements<'de, 'c> {
    /// Returns `None` if the value is not an array in JSON.
    #[inline]
    pub(super) fn of(value: Value<'de, 'c>) -> Result<Option<Self>, Gap> {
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

    pub(super) fn is_done(&self) -> bool {
        self.taken == self.count
    }

    fn advance(&mut self) -> Result<bool, Fault> {
        let next = self.records.next();
        let Some(record) = next.map_err(|gap| self.value.context.fail(gap))? else {
            return Ok(false);
        };
        self.value.bytes = record.bytes;
        self.taken += 1;
        Ok(true)
    }
}

/// Checks a [`Type::Strings`] and returns its length.
pub(super) fn count_strings(bytes: &[u8]) -> Result<u32, Gap> {
    let mut records = Records(bytes);
    let mut count = 0;
    while records.take(bytes_tag(1))?.is_some() {
        count += 1;
    }
    exactly(records.0, []).map(|[]| count)
}

impl<'de> SeqAccess<'de> for Elements<'de, '_> {
    type Error = Fault;

    #[inline]
    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Fault> {
        if !self.advance()? {
            return Ok(None);
        }
        seed.deserialize(&self.value)
            .map(Some)
            .map_err(|fault| fault.in_element(self.taken - 1))
    }

    fn size_hint(&self) -> Option<usize> {
        Some((self.count - self.taken) as usize)
    }
}
