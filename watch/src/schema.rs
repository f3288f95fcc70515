//! The schema of every built-in kind, parsed from `protobuf/table.txt` one message at a time, on
//! first use. JSON needs it too, for the check of types and for the fields that may be `null`.
//! It is that of Kubernetes 1.38, with the fields that releases since 1.34 had and it has dropped.
//!
//! The file is a sorted series of blocks, one for each message: a line `apiVersion:Name`, then a
//! line `number name type [flag]` for each field. A type is a scalar in lower case, or the name of
//! a message. A message of another API version is written `apiVersion:Name`. The prefix `[]` makes
//! a list, `{}` makes a map, and `+` marks a message whose JSON has `kind` and `apiVersion`. The
//! flags are the variants of [`Presence`].

#![cfg_attr(not(feature = "protobuf"), allow(dead_code))]

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, OnceLock};

use crate::model::resource::split_api_version;
#[cfg(feature = "protobuf")]
use crate::protobuf::wire::Record;

const TEXT: &str = include_str!("protobuf/table.txt");

static MESSAGES: LazyLock<Box<[Message]>> = LazyLock::new(|| {
    let blocks = TEXT.split("\n\n").skip(1);
    blocks.map(Message::from_block).collect()
});

/// Finds the message of a kind, such as `Pod`, or of a nested struct, such as `PodSpec`.
pub(crate) fn find(api_version: &str, name: &str) -> Option<&'static Message> {
    thread_local! {
        /// The last result. Every object of a stream has the same kind, so this saves most
        /// searches.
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

/// Whether the table describes this API version reliably enough to ask the server for protobuf.
///
/// That is never so for an alpha version. It may give a field number another name from one release
/// to the next, and nothing in the bytes would show it.
pub(crate) fn knows(api_version: &str) -> bool {
    let (_, version) = split_api_version(api_version);
    let found = MESSAGES.binary_search_by_key(&api_version, |message| message.api_version);
    !version.contains("alpha") && found.is_ok()
}

/// Finds the kind of a resource. The plurals of built-in kinds follow the rules of English.
pub(crate) fn find_by_plural(api_version: &str, plural: &str) -> Option<&'static Message> {
    let first = MESSAGES.partition_point(|message| message.api_version < api_version);
    let mut group = (MESSAGES[first..].iter()).take_while(|m| m.api_version == api_version);
    group.find(|message| {
        let (stem, ending) = match message.name.strip_suffix('y') {
            Some(stem) => (stem, "ies"),
            None if message.name == "Endpoints" => (message.name, ""),
            None if message.name.ends_with('s') => (message.name, "es"),
            None => (message.name, "s"),
        };
        let spelt = stem.bytes().map(|byte| byte.to_ascii_lowercase());
        plural.len() == stem.len() + ending.len()
            && plural.bytes().eq(spelt.chain(ending.bytes()))
            && message.layout().named("metadata").is_some()
    })
}

pub(crate) struct Message {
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
    pub(crate) fn layout(&self) -> &Layout {
        self.layout.get_or_init(|| Box::new(Layout::parse(self)))
    }
}

/// The fields of a message.
pub(crate) struct Layout {
    by_number: Box<[Option<Field>]>,
    /// A bit for each field number, set if the field is [`Presence::Nullable`].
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
    pub(crate) fn field(&self, number: u32) -> Option<&Field> {
        self.by_number.get(number as usize)?.as_ref()
    }

    /// The fields, in order of field number.
    #[cfg(feature = "encode")]
    pub(crate) fn fields(&self) -> impl Iterator<Item = &Field> {
        self.by_number.iter().flatten()
    }

    /// The fields as JSON has them, with those of inline structs among the rest.
    pub(crate) fn json_fields(&self) -> Vec<&Field> {
        let fields = self.by_number.iter().flatten();
        let expanded = fields.flat_map(|field| match (field.presence, field.ty) {
            (Presence::Inline, Type::Message(inner)) => inner.layout().json_fields(),
            _ => vec![field],
        });
        expanded.collect()
    }

    /// The field that a record belongs to, if its number and its wire type are known.
    #[inline]
    #[cfg(feature = "protobuf")]
    pub(crate) fn field_of(&self, record: Record<'_>) -> Option<&Field> {
        let field = self.field(record.number())?;
        (field.tag == record.tag).then_some(field)
    }

    /// Whether the table has every one of these field names, which are those of a target struct.
    ///
    /// If the server is newer than the table, this is asked for every object, so the last list that
    /// passed is remembered.
    pub(crate) fn covers(&self, names: &'static [&'static str], typed: bool) -> bool {
        // Addresses leave their top 16 bits free, and no struct has 2^15 fields.
        let id = names.as_ptr().addr() as u64 ^ (names.len() as u64) << 49 ^ u64::from(typed) << 48;
        if self.covered.load(Ordering::Relaxed) == id {
            return true;
        }
        let covered = names.iter().all(|&name| {
            self.named(name).is_some() || typed && matches!(name, "kind" | "apiVersion")
        });
        if covered {
            self.covered.store(id, Ordering::Relaxed);
        }
        covered
    }

    /// The field with this key in JSON.
    pub(crate) fn named(&self, name: &str) -> Option<&Field> {
        self.find(&|field| field.name == name)
    }

    /// Searches the fields as JSON has them, with those of inline structs among the rest.
    pub(crate) fn find(&self, wanted: &dyn Fn(&Field) -> bool) -> Option<&Field> {
        let mut fields = self.by_number.iter().flatten();
        fields.find_map(|field| match (field.presence, field.ty) {
            (Presence::Inline, Type::Message(inner)) => inner.layout().find(wanted),
            _ => wanted(field).then_some(field),
        })
    }
}

pub(crate) struct Field {
    /// The key in JSON.
    pub name: &'static str,
    pub ty: Type,
    pub tag: u32,
    pub shape: Shape,
    pub presence: Presence,
}

impl Field {
    /// Whether the field is a boolean, a number or a string whose zero differs from its absence.
    pub(crate) fn is_pointer_to_scalar(&self) -> bool {
        use Type::{Bool, Int32, Int64, IntOrString, String};
        matches!(self.presence, Presence::Pointer | Presence::Nullable)
            && self.shape == Shape::One
            && matches!(self.ty, Bool | Int32 | Int64 | IntOrString | String)
    }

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
            Some("pointer") => Presence::Pointer,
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
pub(crate) enum Shape {
    One,
    List,
    /// Entries `{1: key, 2: value}`, with string keys.
    Map,
}

/// Whether a field appears in JSON, given whether and how it appears in protobuf.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Presence {
    /// JSON has the field exactly when protobuf does.
    Same,
    /// The same, for a Go pointer to a scalar. So a zero means something else than no field.
    Pointer,
    /// JSON omits the field when it is zero, although protobuf writes it even then.
    OmitZero,
    /// JSON always has the field, as `null` when protobuf leaves it out.
    Nullable,
    /// The field is an embedded Go struct. JSON has its fields directly in the parent.
    Inline,
}

#[derive(Clone, Copy)]
pub(crate) enum Type {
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
    pub(crate) fn tag(self, number: u32) -> u32 {
        match self {
            Self::Bool | Self::Int32 | Self::Int64 => varint_tag(number),
            _ => bytes_tag(number),
        }
    }
}

/// The tag of a field that holds a varint.
pub(crate) const fn varint_tag(number: u32) -> u32 {
    number << 3
}

/// The tag of a field that holds a string, bytes or a message.
pub(crate) const fn bytes_tag(number: u32) -> u32 {
    number << 3 | 2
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
