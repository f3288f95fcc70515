//! The schema of every built-in kind, parsed from `table.txt` one message at a time, on first use.
//!
//! The file is sorted blocks: a line `apiVersion:Name`, then a line `number name type [flag]` per
//! field. A type is a leaf in lower case, or a message, which needs no `apiVersion:` within its
//! own. `[]` before it makes a list, `{}` a map, and `+` adds `kind` and `apiVersion` to a message.
//! The flags are the variants of [`Presence`].

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, OnceLock};

use super::wire::{Record, bytes_tag, varint_tag};

const TEXT: &str = include_str!("table.txt");

static MESSAGES: LazyLock<Box<[Message]>> = LazyLock::new(|| {
    let blocks = TEXT.split("\n\n").skip(1);
    blocks.map(Message::from_block).collect()
});

/// Finds a kind, or a part of one.
pub(super) fn find(api_version: &str, name: &str) -> Option<&'static Message> {
    thread_local! {
        /// A stream asks for the same kind for every object.
        static LAST: Cell<Option<&'static Message>> = const { Cell::new(None) };
    }
    let id = |message: &Message| (message.api_version, message.name);
    if LAST
        .get()
        .is_none_or(|last| id(last) != (api_version, name))
    {
        let index = MESSAGES
            .binary_search_by_key(&(api_version, name), id)
            .ok()?;
        LAST.set(Some(&MESSAGES[index]));
    }
    LAST.get()
}

pub(super) fn has_api_version(api_version: &str) -> bool {
    let found = MESSAGES.binary_search_by_key(&api_version, |message| message.api_version);
    found.is_ok()
}

pub(super) struct Message {
    pub api_version: &'static str,
    pub name: &'static str,
    lines: &'static str,
    layout: OnceLock<Box<Layout>>,
}

impl Message {
    fn from_block(block: &'static str) -> Self {
        let (title, lines) = block.split_once('\n').unwrap_or((block, ""));
        let (api_version, name) = title.split_once(':').expect(GENERATED);
        Self {
            api_version,
            name,
            lines,
            layout: OnceLock::new(),
        }
    }

    #[inline]
    pub(super) fn layout(&self) -> &Layout {
        self.layout.get_or_init(|| Box::new(Layout::parse(self)))
    }
}

/// The fields of a message.
pub(super) struct Layout {
    by_number: Box<[Option<Field>]>,
    /// A bit per number, for the [`Presence::Nullable`] fields.
    pub nullable: u64,
    /// The address and length of the last list of names that [`Self::covers`] accepted.
    covered: AtomicU64,
}

impl Layout {
    fn parse(message: &Message) -> Self {
        let mut by_number = Vec::new();
        let mut nullable = 0;
        for line in message.lines.lines() {
            let field = Field::parse(line, message.api_version).expect(GENERATED);
            let number = field.tag >> 3;
            nullable |= u64::from(field.presence == Presence::Nullable) << number;
            by_number.resize_with(number as usize, || None);
            by_number.push(Some(field));
        }
        Self {
            by_number: by_number.into(),
            nullable,
            covered: AtomicU64::new(0),
        }
    }

    #[inline]
    pub(super) fn field(&self, number: u32) -> Option<&Field> {
        self.by_number.get(number as usize)?.as_ref()
    }

    /// The field that a record belongs to, if its number and its wire type are known.
    #[inline]
    pub(super) fn field_of(&self, record: Record<'_>) -> Option<&Field> {
        let field = self.field(record.number())?;
        (field.tag == record.tag).then_some(field)
    }

    /// Whether a struct with these names can only take fields that are in the table.
    ///
    /// A newer server makes this a question for every object, so the last yes is remembered.
    pub(super) fn covers(&self, names: &'static [&'static str], typed: bool) -> bool {
        // Addresses leave their top 16 bits free, and no struct has 2^15 fields.
        let id = names.as_ptr().addr() as u64 ^ (names.len() as u64) << 49 ^ u64::from(typed) << 48;
        if self.covered.load(Ordering::Relaxed) == id {
            return true;
        }
        let covered = names
            .iter()
            .all(|&name| self.has(name) || typed && matches!(name, "kind" | "apiVersion"));
        if covered {
            self.covered.store(id, Ordering::Relaxed);
        }
        covered
    }

    fn has(&self, name: &str) -> bool {
        let mut fields = self.by_number.iter().flatten();
        fields.any(|field| match (field.presence, field.ty) {
            (Presence::Inline, Type::Message(inner)) => inner.layout().has(name),
            _ => field.name == name,
        })
    }
}

pub(super) struct Field {
    /// The key in JSON.
    pub name: &'static str,
    pub ty: Type,
    pub tag: u32,
    pub shape: Shape,
    pub presence: Presence,
}

impl Field {
    fn parse(line: &'static str, api_version: &str) -> Option<Self> {
        let mut words = line.split(' ');
        let (number, name, ty) = (words.next()?.parse().ok()?, words.next()?, words.next()?);
        let (shape, ty) = match ty.split_at_checked(2) {
            Some(("[]", element)) => (Shape::List, element),
            Some(("{}", element)) => (Shape::Map, element),
            _ => (Shape::One, ty),
        };
        let ty = Type::parse(ty, api_version)?;
        let presence = match words.next() {
            None => Presence::Same,
            Some("omitzero") => Presence::OmitZero,
            Some("nullable") => Presence::Nullable,
            Some("inline") => Presence::Inline,
            Some(_) => return None,
        };
        let tag = match shape {
            Shape::Map => bytes_tag(number),
            Shape::One | Shape::List => ty.tag(number),
        };
        Some(Self {
            name,
            ty,
            tag,
            shape,
            presence,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    One,
    List,
    /// Entries `{1: key, 2: value}`, with string keys.
    Map,
}

/// When JSON has a field, given what protobuf has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Presence {
    /// Whenever protobuf does.
    Same,
    /// Not when it is zero, though protobuf writes it even then.
    OmitZero,
    /// Always: as `null` when protobuf leaves it out.
    Nullable,
    /// Never. Its fields stand among those of its parent.
    Inline,
}

#[derive(Clone, Copy)]
pub(super) enum Type {
    String,
    Bool,
    Int32,
    Int64,
    /// Base64 in JSON.
    Bytes,
    /// `{1: seconds}`; RFC 3339 in JSON.
    Time,
    /// `{1: seconds, 2: nanoseconds}`; RFC 3339 with microseconds in JSON.
    MicroTime,
    /// `{1: text}`.
    Quantity,
    /// `{1: which, 2: number, 3: text}`.
    IntOrString,
    /// `{1: JSON text}`: `RawExtension` and `FieldsV1`.
    Json,
    /// `{1: repeated text}`; a bare array in JSON.
    Strings,
    Message(&'static Message),
    /// A message whose JSON also has `kind` and `apiVersion`.
    Typed(&'static Message),
}

impl Type {
    fn parse(text: &str, api_version: &str) -> Option<Self> {
        let message = |name: &str| {
            let (api_version, name) = name.split_once(':').unwrap_or((api_version, name));
            find(api_version, name)
        };
        Some(match text {
            "string" => Self::String,
            "bool" => Self::Bool,
            "int32" => Self::Int32,
            "int64" => Self::Int64,
            "bytes" => Self::Bytes,
            "time" => Self::Time,
            "microtime" => Self::MicroTime,
            "quantity" => Self::Quantity,
            "intorstring" => Self::IntOrString,
            "json" => Self::Json,
            "strings" => Self::Strings,
            _ => match text.strip_prefix('+') {
                Some(name) => Self::Typed(message(name)?),
                None => Self::Message(message(text)?),
            },
        })
    }

    /// The tag that a value of this type has as field `number`.
    #[inline]
    pub(super) fn tag(self, number: u32) -> u32 {
        match self {
            Self::Bool | Self::Int32 | Self::Int64 => varint_tag(number),
            _ => bytes_tag(number),
        }
    }
}

const GENERATED: &str = "the table is generated, and a test parses all of it";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_message_parses_and_can_be_found() {
        for message in MESSAGES.iter() {
            let fields = message.layout().by_number.iter().flatten();
            assert_eq!(fields.count(), message.lines.lines().count());
            let found = find(message.api_version, message.name).unwrap();
            assert!(std::ptr::eq(found, message));
        }
    }
}
